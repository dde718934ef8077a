"""Suggest a verifier command from a repository's files. The user decides whether to use it."""

import re
from pathlib import Path

from sidecar.core import filesystem

# (file name, pattern that its content must match, command)
_DETECTION_RULES = [
    ("Makefile", r"(?m)^test\b[^=\n]*:(?!=)", "make test"),
    ("package.json", r'"test"\s*:\s*"(?!echo)', "npm test"),
    ("Cargo.toml", "", "cargo test"),
    ("go.mod", "", "go test ./..."),
    ("uv.lock", 'name = "pytest"', "uv run pytest -q"),
    ("poetry.lock", 'name = "pytest"', "poetry run pytest -q"),
    ("pyproject.toml", "pytest", "pytest -q"),
    ("pytest.ini", "", "pytest -q"),
]
_COMMANDS_BY_LOCK_FILE = {
    "bun.lock": "bun run test",
    "bun.lockb": "bun run test",
    "pnpm-lock.yaml": "pnpm test",
    "yarn.lock": "yarn test",
}


def suggest_verifier(root: Path) -> str:
    """Return the likely test command of the project at `root`, or "" if there is none."""
    for filename, pattern, command in _DETECTION_RULES:
        content = filesystem.read_bytes_if_exists(root / filename)
        if content is not None and re.search(pattern.encode(), content):
            return _select_test_script_command(root) if filename == "package.json" else command
    for directory in (".", "tests", "test"):
        if any(root.glob(f"{directory}/test_*.py")):
            return "pytest -q"
    return ""


def _select_test_script_command(root: Path) -> str:
    """Return the command that runs the `test` script with the tool of the project's lock file."""
    commands = (
        command for name, command in _COMMANDS_BY_LOCK_FILE.items() if (root / name).exists()
    )
    return next(commands, "npm test")
