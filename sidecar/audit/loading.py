"""Report what the harnesses load: the text that they do not read, and the cost of the rest."""

import os
import posixpath
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from bayes.token_budget import estimate_tokens
from sidecar.audit.finding import Finding, format_quote
from sidecar.audit.history import HistoryCollector
from sidecar.audit.instruction_files import CLAUDE_CODE, CODEX, HARNESS_TITLES, InstructionFile
from sidecar.audit.markdown import is_generated
from sidecar.core.formatting import format_count

DEFAULT_CODEX_MAX_BYTES = 32_768
LARGE_FILE_TOKENS = 4000

_NAMES_BY_LOWERCASE = {name.lower(): name for name in ("CLAUDE.md", "AGENTS.md", "SKILL.md")}


def detect_unread_text(
    root: Path, files: Sequence[InstructionFile], history: HistoryCollector
) -> Iterator[Finding]:
    """Yield a finding for each file, or end of a file, that a harness does not read."""
    files_by_alias = {alias: file for file in files for alias in file.aliases}
    config = _load_codex_config(root)
    max_bytes = config.get("project_doc_max_bytes")
    yield from _detect_truncation(
        root, files, max_bytes if isinstance(max_bytes, int) else DEFAULT_CODEX_MAX_BYTES
    )
    for alias, file in files_by_alias.items():
        directory, name = posixpath.split(alias)
        expected_name = _NAMES_BY_LOWERCASE.get(name.lower(), name)
        has_expected_name = posixpath.join(directory, expected_name) in files_by_alias
        if file.harnesses and file.kind != "rule" and not has_expected_name:
            message = f"only the name {expected_name} is read on Linux; rename the file"
            yield Finding(file.path, 1, "unread_text", message)
        override = files_by_alias.get(posixpath.join(file.scope, "AGENTS.override.md"))
        is_agents_file = posixpath.basename(alias) == "AGENTS.md"
        if is_agents_file and override and _is_hidden_by(file, [override]):
            message = f"Codex reads {override.path} instead of this file; merge the two"
            yield Finding(file.path, 1, "unread_text", message)
    agents_file = files_by_alias.get("AGENTS.md")
    claude_file = files_by_alias.get("CLAUDE.md")
    claude_files = [
        file for file in files if CLAUDE_CODE in file.harnesses and file.kind != "skill"
    ]
    if agents_file and claude_file and _is_hidden_by(agents_file, [claude_file, *claude_files]):
        message = "Claude Code reads CLAUDE.md instead of this file; add the line @AGENTS.md there"
        yield Finding(agents_file.path, 1, "unread_text", message)
    codex_run_count = sum(run.harness == CODEX for run in history.runs.values())
    has_codex_file = any(CODEX in file.harnesses and file.is_always_loaded for file in files)
    has_fallback = "CLAUDE.md" in str(config.get("project_doc_fallback_filenames"))
    if codex_run_count and claude_file and not (has_codex_file or has_fallback):
        message = (
            f"Codex, which made {format_count(codex_run_count, 'run')} here, reads only "
            "AGENTS.md; create it with: ln -s CLAUDE.md AGENTS.md"
        )
        yield Finding(claude_file.path, 1, "unread_text", message)


def measure_token_costs(files: Sequence[InstructionFile]) -> Iterator[Finding]:
    """Yield the token cost of each file that a harness reads, most expensive first."""
    for file in sorted(files, key=lambda file: (not file.is_always_loaded, -len(file.text))):
        if not file.harnesses or is_generated(file.text):
            continue
        token_count = estimate_tokens(file.text)
        occasion = "once it is loaded"
        if file.is_always_loaded:
            titles = " and ".join(sorted(HARNESS_TITLES[name] for name in file.harnesses))
            occasion = f"in every request of {titles}"
        message = f"costs about {format_count(token_count, 'token')} {occasion}"
        if file.is_always_loaded and token_count >= LARGE_FILE_TOKENS:
            line, remedy = _suggest_section_to_move(file)
            yield Finding(file.path, line, "large_file", f"the file {message}; {remedy}")
        else:
            yield Finding(file.path, 1, "token_cost", message)


def _suggest_section_to_move(file: InstructionFile) -> tuple[int, str]:
    """Return the line of the largest section that is under 60% of `file`, and advice about it."""
    lines = file.text.split("\n")
    headings = [passage for passage in file.passages if passage.heading_level]
    sections = []
    for index, heading in enumerate(headings):
        end_lines = (
            h.line for h in headings[index + 1 :] if h.heading_level <= heading.heading_level
        )
        text = "\n".join(lines[heading.line - 1 : next(end_lines, len(lines) + 1) - 1])
        if len(text) < 0.6 * len(file.text):
            sections.append((estimate_tokens(text), heading.line, heading.text))
    if not sections:
        return 1, "move what few tasks need to a skill"
    token_count, line, title = max(sections)
    return (
        line,
        f"{format_quote(title)} is {token_count:,} of them: "
        "move it to a skill if few tasks need it",
    )


def _is_hidden_by(file: InstructionFile, others: list[InstructionFile]) -> bool:
    """Return whether `others` lack most of the AGENTS.md `file`, and the first does not name it."""
    lines = set(filter(str.strip, file.text.split("\n")))
    missing_lines = lines.difference(*(other.text.split("\n") for other in others))
    # A file that points to the other one has nothing of its own to miss.
    is_pointer = posixpath.basename(others[0].path) in file.text and len(lines) < 10
    is_named = "AGENTS.md" in others[0].text
    return not (is_named or is_pointer) and 2 * len(missing_lines) > len(lines)


def _detect_truncation(
    root: Path, files: Sequence[InstructionFile], max_bytes: int
) -> Iterator[Finding]:
    """Yield a finding for each file that exceeds what its ancestors leave of `max_bytes`."""
    contents = {
        file.path: (root / file.path).read_bytes()
        for file in files
        if file.kind == "memory" and CODEX in file.harnesses
    }
    codex_files = [file for file in files if file.path in contents]
    for file in codex_files:
        ancestors = [
            other
            for other in codex_files
            if len(other.scope) < len(file.scope) and other.is_loaded_with(file)
        ]
        available_bytes = max_bytes - sum(len(contents[other.path]) for other in ancestors)
        content = contents[file.path]
        # If nothing is available, the finding on an ancestor covers this file.
        if available_bytes <= 0 or not content[available_bytes:].strip():
            continue
        subject = "this file"
        if ancestors:
            subject = f"{', '.join(other.path for other in ancestors)} and this file together"
        message = (
            f"Codex reads {max_bytes:,} bytes of {subject}, and so misses the "
            f"{len(content) - available_bytes:,} bytes from this line on; "
            "shorten the text, or raise project_doc_max_bytes in .codex/config.toml"
        )
        yield Finding(
            file.path, content.count(b"\n", 0, available_bytes) + 1, "unread_text", message
        )


def _load_codex_config(root: Path) -> dict[str, object]:
    """Return the user's Codex settings, overridden by those of the project at `root`."""
    home = Path(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"))
    config: dict[str, object] = {}
    for directory in (home, root / ".codex"):
        with suppress(OSError, ValueError):
            config |= tomllib.loads((directory / "config.toml").read_text(encoding="utf-8-sig"))
    return config
