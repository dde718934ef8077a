"""Parse Python exceptions, and the tracebacks of scripts and of unittest."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from sidecar.core.answer_masking import QUOTED_TEXT_PATTERN
from sidecar.findings.assertions import classify_assertion
from sidecar.findings.diagnostic import Diagnostic, OutputSpan, build_diagnostic
from sidecar.findings.normalization import classify_message, find_matching_kind, summarize_message
from sidecar.findings.preprocessing import get_first_line

_EXCEPTION_PREFIX = r"(?:[\w<>]++\.)*+([A-Za-z_]\w*+)(?::[ \n]|:?$)"

_TRACEBACK = (
    r"^(?:(?:FAIL|ERROR): (?P<test>.+)\n(?:.+\n)?-{70}\n(?:ImportError: Failed to import .*\n)?)?"
    r'(?:Traceback \(most recent call last\):\n)?(?P<frames>  File ".*\n(?:  .*\n)*+)'
    r"(?P<exception>.*\n"
    r"(?:(?!={70}|-{70}|Traceback |  File |During handling |The above exc).*\n)*+)"
    r"(?P<chained>(?:During handling|The above exception) .*\n\n)?"
)
# These types cover many failure modes, which only the message distinguishes.
_GENERIC_EXCEPTIONS = {"Exception", "RuntimeError", "ValueError"}
_EXCEPTION_SUBKINDS = {
    "None": r"NoneType",
    "arguments": r"required (?:positional|keyword)|positional arguments? but|keyword argument"
    r"|multiple values for|takes no arguments",
    "operands": r"unsupported operand|can only concatenate|not supported between",
    "circular": r"partially initialized",
}
_FAILURE_KINDS = {
    "did not raise": r"^DID NOT RAISE",
    "did not warn": r"^DID NOT WARN",
    "timeout": r"^Timeout",
    "wrong error message": r"^Regex pattern did not match|^\".*\" does not match \"",
    "mock calls": r"^[Ee]xpected (?:call not found|'[^']*' to (?:not )?(?:have been|be) called)"
    r"|^Calls not found",
    "fixture not found": r"^fixture '[^']*' not found",
    "unexpected pass": r"^\[XPASS",
}
# unittest states the actual result. These rewrite it as the assertion, which pytest prints.
_UNITTEST_REWRITES = (
    (r"^\w+ not raised\b.*", "DID NOT RAISE"),
    (r"^(?:\w+ differ: )?(?=[-\d'\"\[({<]|None|True|False|b')(.+?) != ", r"assert \1 == "),
    (r"^(.+) is not true$", r"assert \1"),
    (r"^(.+) is not false$", r"assert not \1"),
    (r"^(?=[-\d'\"])(.+?) not found in (?=['\"\[({])", r"assert \1 in "),
    (r"^unexpectedly None$", "assert None is not None"),
)


def parse_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each traceback in `text`, or for the last of a chain."""
    test = ""
    for match in re.finditer(_TRACEBACK, text, re.M):
        test = match["test"] or test
        if match["chained"] or not re.match(_EXCEPTION_PREFIX, match["exception"], re.M):
            continue
        # Only unittest delimits a message. Any output may follow a script's exception.
        exception = match["exception"] if test else get_first_line(match["exception"])
        location = test or _find_innermost_file(match["frames"])
        end = match.start("exception") + len(exception)
        yield OutputSpan(match.start(), end, [parse_exception("python", exception, location)])
        test = ""


def find_last_exception(text: str) -> str:
    """Return the exception that ends the last traceback in `text`, or ""."""
    tracebacks = list(re.finditer(_TRACEBACK, text, re.M))
    return tracebacks[-1]["exception"] if tracebacks else ""


def parse_exception(
    tool: str, exception: str, location: str, task_values: Sequence[str] = ()
) -> Diagnostic:
    """Return the diagnostic for `exception`, as printed with any lines of explanation."""
    first_line = get_first_line(exception)
    name = ""
    message = first_line
    if match := re.match(_EXCEPTION_PREFIX, first_line):
        name = match[1]
        message = first_line[match.end() :]
    if name in ("", "AssertionError", "Failed"):
        kind = _classify_assertion_error(message, exception, task_values)
    elif name in _GENERIC_EXCEPTIONS:
        kind = f"{name} {summarize_message(message, task_values)}"
    elif name in ("AttributeError", "ImportError", "TypeError"):
        kind = f"{name} {find_matching_kind(message, _EXCEPTION_SUBKINDS)}"
    else:
        kind = name
    return build_diagnostic(tool, kind.strip(), first_line, location)


def _find_innermost_file(frames: str) -> str:
    """Return the last file in `frames`, preferring one that is not in an installed library."""
    files: list[str] = re.findall(r'^  File "([^"\n]*)', frames, re.M)
    project_files = [file for file in files if "/lib/python" not in file]
    return (project_files or files)[-1]


def _classify_assertion_error(message: str, exception: str, task_values: Sequence[str]) -> str:
    """Return the summary of the assertion's custom message, else the types that it compared."""
    custom_message = message
    for pattern, replacement in _UNITTEST_REWRITES:
        rewritten, match_count = re.subn(pattern, replacement, message.partition(" : ")[0], count=1)
        if match_count:
            message = rewritten
            custom_message = get_first_line(exception.partition(" : ")[2])
            break
    if kind := find_matching_kind(message, _FAILURE_KINDS):
        return kind
    assertion = re.search(r"^ *assert (.+)", f"{message}\n{exception}", re.M)
    expression = assertion[1] if assertion else ""
    literals = islice(re.finditer(QUOTED_TEXT_PATTERN, expression), 20)
    task_values = [*task_values, *(literal[0][1:-1] for literal in literals)]
    has_custom_message = not custom_message.startswith("assert ")
    if has_custom_message and (kind := summarize_message(custom_message, task_values)):
        return kind
    if expression:
        return classify_assertion(expression)
    return classify_message(message, default="assert condition", task_values=task_values)
