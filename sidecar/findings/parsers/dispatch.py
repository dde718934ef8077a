"""Run every parser on output that several tools may have written."""

from sidecar.findings.diagnostic import Diagnostic
from sidecar.findings.parsers import (
    go,
    javascript,
    jest,
    linters,
    other_checks,
    pytest,
    python,
    rust,
)

_PARSERS = (
    pytest.parse_output,
    python.parse_output,
    jest.parse_output,
    javascript.parse_node_output,
    javascript.parse_vitest_output,
    javascript.parse_tap_output,
    javascript.parse_mocha_output,
    go.parse_test_output,
    linters.parse_other_linter_output,
    go.parse_build_output,
    rust.parse_test_output,
    rust.parse_build_output,
    linters.parse_ruff_output,
    linters.parse_mypy_output,
    linters.parse_tsc_output,
    linters.parse_eslint_output,
    linters.parse_prettier_output,
    other_checks.parse_formatter_output,
)


def parse_tool_output(text: str) -> list[Diagnostic]:
    """Return the diagnostics of all known tools in `text`, in output order.

    A span that starts inside another is skipped. It is quoted text, such as a traceback that a
    test logged.
    """
    spans = [span for parser in _PARSERS for span in parser(text)]
    diagnostics: list[Diagnostic] = []
    previous_end = 0
    for span in sorted(spans, key=lambda span: span.start):
        if span.start >= previous_end:
            diagnostics += span.diagnostics
            previous_end = span.end
    return diagnostics


def parse_hook_output(text: str) -> list[Diagnostic]:
    """Return the diagnostics of the failed pre-commit hooks in which no known tool reported."""
    diagnostics: list[Diagnostic] = []
    for hook_diagnostic, output in other_checks.iter_failed_hooks(text):
        if not parse_tool_output(output):
            diagnostics += other_checks.parse_check_output(output) or [hook_diagnostic]
    return diagnostics
