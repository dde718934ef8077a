"""The instruction files that Claude Code and Codex send with every request."""

import re
from pathlib import Path

CODEX_INSTRUCTIONS_PATH = "AGENTS.md"
CODEX_OVERRIDE_PATH = "AGENTS.override.md"
CODEX_MAX_INSTRUCTION_BYTES = 32_768  # the default of Codex's project_doc_max_bytes
CLAUDE_RESERVED_SKILL_PATH = ".claude/skills/synced/SKILL.md"  # Claude Code never lists it

_CLAUDE_PATHS = ("CLAUDE.md", ".claude/CLAUDE.md", "CLAUDE.local.md")
# Claude Code sends a rules file with this front matter key only after reading a matching file.
_PATHS_KEY_PATTERN = re.compile(rb"---\r?\n(?:(?!---).*\n)*paths:")


def read_codex_instructions(root: Path) -> bytes:
    """Return the part of the instruction file in `root` that Codex reads."""
    paths = (root / CODEX_OVERRIDE_PATH, root / CODEX_INSTRUCTIONS_PATH)
    path = next(filter(Path.is_file, paths), None)
    return path.read_bytes()[:CODEX_MAX_INSTRUCTION_BYTES] if path else b""


def read_claude_instructions(root: Path) -> bytes:
    """Return the instruction and rules files in `root` that Claude Code always sends."""
    paths = [root / name for name in _CLAUDE_PATHS if (root / name).is_file()]
    paths = paths or [root / CODEX_INSTRUCTIONS_PATH]
    paths += sorted(root.glob(".claude/rules/**/*.md"))
    contents = (path.read_bytes() for path in paths if path.is_file())
    return b"\n".join(content for content in contents if not _PATHS_KEY_PATTERN.match(content))
