"""Find the failures that a line's exit status masks, as in `pytest | tail` or `tsc || true`."""

import re

from msgspec import structs

from sidecar.findings import extract_findings
from sidecar.findings.startup_errors import (
    MAX_OUTPUT_LINES,
    detect_startup_error,
    match_command_error,
)
from sidecar.stumbles.shell_parser import parse_invocations
from wrappers.tool_calls import ToolCall

# The line with which a task runner or a test runner reports that it failed.
_FAILURE_SUMMARY_PATTERN = re.compile(
    r"\n(?:error: script .* exited with code|g?make\S*: \*\*\* |npm (?:error|ERR!) |FAIL\b"
    r"| ?ELIFECYCLE |error Command failed|(?:\[\S+] )?ERROR task failed|[= ]*[1-9]\d* fail)"
)
# Every diagnostic has one of these, so that most passing output skips the slow parsers.
_DIAGNOSTIC_HINT_PATTERN = re.compile(r"\.[a-z]+(?::\d+[:\n]|\(\d+,)")
_DIAGNOSTIC_KEYWORDS = ("rror", "FAIL", "not ok", "✖", "━", "eformat", "[warn]")


def unmask_failure(tool_call: ToolCall) -> ToolCall:
    """Return `tool_call`, or a copy with exit status 1 if its masked output shows a failure."""
    if _shows_failure(tool_call):
        return structs.replace(tool_call, exit_status=1, output=tool_call.masked_output)
    return tool_call


def _shows_failure(tool_call: ToolCall) -> bool:
    output = tool_call.masked_output
    is_short = output.count("\n") <= MAX_OUTPUT_LINES
    if is_short and (match_command_error(output) or detect_startup_error(1, output)):
        return True
    has_summary = bool(_FAILURE_SUMMARY_PATTERN.search(f"\n{output}"))
    if not (has_summary or _may_have_diagnostics(output)):
        return False
    if not any(invocation.is_check for invocation in parse_invocations(tool_call)):
        return False
    if has_summary:
        return True
    # Any text gives a "verifier" diagnostic, and a test that passes may log a traceback.
    return any(
        not diagnostic.label.startswith(("verifier:", "python:"))
        for diagnostic in extract_findings(output)
    )


def _may_have_diagnostics(output: str) -> bool:
    has_keyword = any(map(output.__contains__, _DIAGNOSTIC_KEYWORDS))
    return has_keyword or bool(_DIAGNOSTIC_HINT_PATTERN.search(output))
