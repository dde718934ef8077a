"""Label the difference between the tool calls that a verifier expected and those of a run."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sidecar.findings.diagnostic import Diagnostic

# A call that changes nothing cannot be the difference in an outcome. Only its name can tell.
_READ_ONLY_NAME = re.compile(
    r"(?i:get|list|search|find|read|look_?up|fetch|query|view|describe|check|calculate|think)"
    r"(?![a-z])"
)
# A name from a transcript is untrusted, and becomes part of a label and a rule.
_SAFE_NAME = re.compile(r"[A-Za-z][\w.-]{0,47}", re.ASCII)
# The labels of this module, which name a symptom and not its cause.
CALL_LABEL_PATTERN = re.compile(r"verifier:(?:(?:unexpected|missing) call to|wrong \S+ in) \S+")


class NamedCall(NamedTuple):
    """A tool's name, and the arguments of one call."""

    name: str
    arguments: Any


def compare_tool_calls(
    expected_calls: Sequence[NamedCall], actual_calls: Sequence[NamedCall]
) -> list[Diagnostic]:
    """Return a diagnostic for each call that is unexpected, missing or has a wrong argument.

    Order and read-only calls are ignored. Diagnostics hold names, and never argument values.
    """
    unexpected = [call for call in actual_calls if _is_compared(call)]
    unmatched = []
    for expected in filter(_is_compared, expected_calls):
        equal_calls = (
            call
            for call in unexpected
            if call.name == expected.name and not _list_differences(expected, call)
        )
        if match := next(equal_calls, None):
            unexpected.remove(match)
        else:
            unmatched.append(expected)
    diagnostics = []
    for expected in unmatched:
        candidates = [call for call in unexpected if call.name == expected.name]
        if not candidates:
            diagnostics.append(_report_missing_call(expected.name))
            continue
        closest = min(candidates, key=lambda call: len(_list_differences(expected, call)))
        unexpected.remove(closest)
        for argument in _list_differences(expected, closest):
            diagnostics.append(_report_wrong_argument(expected.name, argument))
    return [_report_unexpected_call(call.name) for call in unexpected] + diagnostics


def _is_compared(call: NamedCall) -> bool:
    return bool(_SAFE_NAME.fullmatch(call.name)) and not is_read_only_tool(call.name)


def is_read_only_tool(name: str) -> bool:
    """Return whether `name` suggests a tool that changes nothing."""
    # An MCP tool's name starts with that of its server.
    return bool(_READ_ONLY_NAME.match(re.split(r"__|\.", name)[-1]))


def _list_differences(expected: NamedCall, actual: NamedCall) -> list[str]:
    """Return the names of the expected arguments that `actual` lacks or gives another value."""
    if _is_satisfied(expected.arguments, actual.arguments) or expected.arguments is None:
        return []
    if not (isinstance(expected.arguments, dict) and isinstance(actual.arguments, dict)):
        return ["arguments"]
    return [
        name if _SAFE_NAME.fullmatch(name) else "arguments"
        for name, value in expected.arguments.items()
        if not _is_satisfied(value, actual.arguments.get(name))
    ]


def _is_satisfied(expected: object, actual: object) -> bool:
    """Return whether `actual` equals `expected`, apart from additional keys in its objects."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return all(_is_satisfied(value, actual.get(key)) for key, value in expected.items())
    if isinstance(expected, list) and isinstance(actual, list):
        return len(expected) == len(actual) and all(
            map(_is_satisfied, expected, actual, strict=True)
        )
    return expected == actual


def _report_unexpected_call(tool: str) -> Diagnostic:
    return Diagnostic(
        f"verifier:unexpected call to {tool}",
        f"The run called {tool}, which the verifier does not expect.",
        f"Before you call {tool}, check that the task needs it and your instructions allow it.",
    )


def _report_missing_call(tool: str) -> Diagnostic:
    return Diagnostic(
        f"verifier:missing call to {tool}",
        f"The verifier expects a call to {tool}, which the run did not make.",
        f"Before you finish, check whether the task still needs a call to {tool}.",
    )


def _report_wrong_argument(tool: str, argument: str) -> Diagnostic:
    return Diagnostic(
        f"verifier:wrong {argument} in {tool}",
        f"The run called {tool} with another {argument} than the verifier expects.",
        f"Before you call {tool}, check {argument} against the task and your instructions.",
    )
