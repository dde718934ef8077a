"""Tell an agent what a failed verifier reported, and save the verifier's whole output."""

import os
from pathlib import Path

from sidecar.core import filesystem, redaction
from sidecar.verify.verifier import RunVerdict

LOGS_DIRECTORY = ".ba/local/logs"
MAX_LOG_FILES = 50
MAX_FEEDBACK_LINES = 10
FEEDBACK_HEADER = (
    "Your last attempt at this task failed verification. Fix what the verifier reported:\n\n"
)


def format_feedback(verdict: RunVerdict, output_path: str) -> str:
    """Return the text that tells the next attempt what the verifier reported."""
    lines = []
    for diagnostic in (verdict.new_diagnostics | verdict.diagnostics).values():
        location = diagnostic.location or diagnostic.label
        parts = (f"{location}:", diagnostic.feedback, diagnostic.guardrail)
        text = " ".join(part for part in parts if part)
        lines.append(f"- {redaction.escape_directives(text)}\n")
    distinct_lines = list(dict.fromkeys(lines))
    feedback = FEEDBACK_HEADER + "".join(distinct_lines[:MAX_FEEDBACK_LINES])
    if output_path:
        feedback += f"\nIts whole output is in {redaction.escape_directives(output_path)}\n"
    return feedback


def save_output_log(root: Path, run_id: str, output: str) -> str:
    """Save the redacted `output` of a run's verifier, and return the file's relative path."""
    directory = filesystem.resolve_project_path(root, LOGS_DIRECTORY)
    directory.mkdir(parents=True, exist_ok=True)
    newest_first = sorted(directory.glob("*.log"), key=_get_modified_time, reverse=True)
    for old_path in newest_first[MAX_LOG_FILES - 1 :]:
        old_path.unlink(missing_ok=True)
    path = directory / f"{run_id[-8:]}.log"
    path.write_text(redaction.redact_secrets(output), encoding="utf-8")
    return os.path.relpath(path)


def _get_modified_time(path: Path) -> int:
    """Return the modification time of `path` in nanoseconds, or 0 if it is not a file."""
    signature = filesystem.get_file_signature(path)
    if not signature:
        return 0
    _, modified_at_ns, _, _ = signature
    return modified_at_ns
