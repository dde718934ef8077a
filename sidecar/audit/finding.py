"""`Finding`, one result of the audit, with its order and its terminal format."""

import os
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct, structs

from sidecar.core import redaction
from sidecar.core.formatting import format_count

MAX_QUOTE_LENGTH = 80

# In descending order of value.
FindingKind = Literal[
    "failing_command",
    "contradicting_rule",
    "contradiction",
    "unread_text",
    "missing_script",
    "broken_instruction",
    "missing_path",
    "missing_symbol",
    "repeating_rule",
    "large_file",
    "duplicate",
    "unused_skill",
    "token_cost",
]


class Finding(Struct, frozen=True):
    """A remark on one line of an instruction file. The field names are keys of `--json` output."""

    path: str  # relative to the project root
    line: int  # starts at 1
    kind: FindingKind
    message: str

    @property
    def location(self) -> str:
        return f"{self.path}:{self.line}"


def sort_findings(findings: Iterable[Finding]) -> list[Finding]:
    """Return the distinct `findings` by kind, most valuable first. Each kind keeps its order."""
    kinds = get_args(FindingKind)
    printable_findings = (
        structs.replace(each, path=_escape_bytes(each.path), message=_escape_bytes(each.message))
        for each in findings
    )
    return sorted(dict.fromkeys(printable_findings), key=lambda finding: kinds.index(finding.kind))


def _escape_bytes(text: str) -> str:
    """Return `text` with an escape for each byte of a file name that is not UTF-8."""
    return os.fsencode(text).decode(errors="backslashreplace")


def format_findings(findings: Sequence[Finding], max_count: int | None = None) -> list[str]:
    """Return a line for each of the first `max_count` findings, and one that counts the rest."""
    lines = [
        redaction.normalize_whitespace(f"{finding.location}: {finding.message}")
        for finding in findings[:max_count]
    ]
    if omitted_count := len(findings) - len(lines):
        lines.append(f"and {format_count(omitted_count, 'more finding')}; --all lists them")
    return lines


def format_quote(text: str) -> str:
    """Return `text` in double quotes: redacted, on one line, and at most `MAX_QUOTE_LENGTH`."""
    plain_text = redaction.sanitize_line(text.replace("**", "")).lstrip("-*+># ")
    return f'"{redaction.truncate_text(plain_text, MAX_QUOTE_LENGTH)}"'
