import pytest


@pytest.fixture(autouse=True)
def isolate_codex_home(tmp_path, monkeypatch):
    """Keep the user's Codex config out of the audit."""
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex-home"))
