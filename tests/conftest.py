"""Fixtures and process setup for all tests."""

import os
import signal

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.repository import TemporaryRepo  # noqa: E402

SLOW_PATHS = ("tests/e2e/", "tests/bench/test_local.py", "tests/bench/paper/test_make.py")

# Without cached bytecode, every subprocess would recompile the project.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Subprocesses inherit ignored signals, as under nohup, but do not inherit handlers.
for signal_number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
    if signal.getsignal(signal_number) == signal.SIG_IGN:
        signal.signal(signal_number, lambda *_: None)


def pytest_collection_modifyitems(items):
    """Mark as `slow` the tests of `SLOW_PATHS`, and each that runs commands in `repo`."""
    for item in items:
        if "repo" in item.fixturenames or item.nodeid.startswith(SLOW_PATHS):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolate_reply_cache(tmp_path_factory, monkeypatch):
    """Give each test an empty cache of model replies."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / os.urandom(6).hex()))


@pytest.fixture
def paper(repo):
    """Configure `repo` with `policy: paper`."""
    repo.write_file(".ba/config.yaml", "policy: paper\n")


@pytest.fixture
def repo(tmp_path):
    """Yield an empty git repository, then kill its daemons and check their logs."""
    repo = TemporaryRepo(tmp_path / "project")
    repo.write_file(".gitignore", "runs/\n")
    repo.run_git("init", "-q", "-b", "main")
    yield repo
    for daemon in repo.daemons:
        daemon.kill()
        daemon.wait()
        assert "Traceback" not in daemon.log()
