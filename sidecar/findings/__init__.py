"""Extract findings from a failed verifier's output, with labels that recur across tasks."""

from collections.abc import Sequence

lazy from sidecar.findings.diagnostic import Diagnostic
lazy from sidecar.findings.parsers import (
    dispatch,
    fallback,
    json_output,
    junit,
    other_checks,
    sarif,
)
lazy from sidecar.findings.preprocessing import strip_escape_sequences, truncate_lines
lazy from sidecar.findings.runner_prefixes import strip_runner_prefixes

__all__ = ["Diagnostic", "extract_findings"]


def extract_findings(output: str, junit_reports: Sequence[bytes] = ()) -> list[Diagnostic]:
    """Return a diagnostic for each error in `output`, in order. There is always at least one."""
    text = strip_runner_prefixes(strip_escape_sequences(output))
    if diagnostics := json_output.parse_json_output(text):
        return diagnostics
    diagnostics = sarif.parse_sarif_output(text)  # before truncation: it may be one long line
    text = truncate_lines(text)
    diagnostics += junit.merge_junit_reports(dispatch.parse_tool_output(text), junit_reports)
    diagnostics += dispatch.parse_hook_output(text)
    return (
        diagnostics or other_checks.parse_check_output(text) or fallback.parse_unknown_output(text)
    )
