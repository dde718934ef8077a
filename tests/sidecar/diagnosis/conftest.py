"""Fixtures for diagnosis."""

import pytest

from tests.support.scripted_diagnosis import CONFIG, ScriptedDiagnosisServer


@pytest.fixture
def model(repo, monkeypatch):
    """Yield a scripted model, and enable diagnosis with it in `repo`."""
    with ScriptedDiagnosisServer() as server:
        repo.env["OPENAI_BASE_URL"] = server.url
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        repo.write_file(".ba/config.yaml", CONFIG)
        yield server
