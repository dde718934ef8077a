"""Parse the output of `node --test`, Vitest and Mocha, and of any runner that prints TAP."""

import re
from collections.abc import Iterator

from sidecar.findings.diagnostic import Diagnostic, OutputSpan, build_diagnostic
from sidecar.findings.normalization import find_matching_kind
from sidecar.findings.parsers.jest import classify_error
from sidecar.findings.preprocessing import get_first_line

_NODE_FAILURE = (
    r"^test at (?P<file>.+):\d+:\d+\n✖ (?P<test>.+?)(?: \([\d.]+ms\))?\n"
    r"(?P<report>(?:\n|  .*\n)*+)"
)
# Tests that fail with the same error share one report.
_VITEST_FAILURE = r"^(?P<tests>(?: FAIL  .+(?: > .+| \[ .+ ])\n)++)(?P<message>.*)"
_MOCHA_FAILURE = r"^  \d+\) (?P<test>(?:.+\n {7,}){0,9}?.+):\n\n? {5,6}(?P<message>\w*Error\b.*)"
_TAP_FAILURE = (
    r"^(?P<indent> *+)not ok \d+(?: -)?(?P<test>.*)\n"
    r"(?P<report>(?P=indent) +---\n(?:\n|(?P=indent) .*\n)*+|(?:(?P=indent)#(?! Subtest).*\n)*+)"
)
_TAP_DIRECTIVE = r"(?i) # (?:todo|skip)"
_ERROR_CODE = r"^(\w*Error) \[\w+]"
_ASSERTION_KINDS = {
    "toThrow": r"^Missing expected (?:exception|rejection)|^expected .* to throw an error",
    "timeout": r"[Tt]est timed out|^Timeout of \d+ms exceeded",
    "snapshot": r"^Snapshot `.*` mismatched",
    "wrong value": r"^Expected values to be|^expected .* to (?:be|(?:deeply |strictly )?equal) ",
    "assert condition": r"^The expression evaluated to a falsy value",
}


def parse_node_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each failure that the default reporter of `node --test` lists."""
    for match in re.finditer(_NODE_FAILURE, text, re.M):
        message = get_first_line(match["report"]).strip("'")
        # A file that cannot be loaded prints its error before its first result line.
        if message == "test failed":
            message = _find_last_error(text[: text.find(f"✖ {match['test']}")]) or message
        location = f"{match['file']}::{match['test']}"
        yield OutputSpan(*match.span(), [_parse_error("node-test", message, location)])


def parse_vitest_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each error, with a diagnostic for each test that failed with it."""
    for match in re.finditer(_VITEST_FAILURE, text, re.M):
        tests = [line.removeprefix(" FAIL  ") for line in match["tests"].splitlines()]
        locations = [test.partition(" [ ")[0].replace(" > ", "::") for test in tests]
        diagnostics = [_parse_error("vitest", match["message"], name) for name in locations]
        yield OutputSpan(*match.span(), diagnostics)


def parse_mocha_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each failure that Mocha lists after its counts."""
    for match in re.finditer(_MOCHA_FAILURE, text, re.M):
        location = re.sub(r"\n +", "::", match["test"])
        yield OutputSpan(*match.span(), [_parse_error("mocha", match["message"], location)])


def parse_tap_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each failed test point, except a TODO and the parent of a failed subtest."""
    for match in re.finditer(_TAP_FAILURE, text, re.M):
        report = match["report"]
        if re.search(_TAP_DIRECTIVE, match["test"]) or "'subtestsFailed'" in report:
            continue
        message = _get_tap_field(report, "error|message") or "failed"
        if name := _get_tap_field(report, "name"):
            message = f"{name}: {message}"
        yield OutputSpan(*match.span(), [_parse_error("tap", message, match["test"])])


def _get_tap_field(report: str, key_pattern: str) -> str:
    """Return the first line of the value of `key_pattern` in the YAML block `report`, or ""."""
    field = re.search(rf"^ *+(?:{key_pattern}): (?:[|>]-?\n *)?(.+)", report, re.M)
    return field[1].strip("'\"") if field else ""


def _find_last_error(text: str) -> str:
    errors = re.findall(r"^\w*Error(?: \[\w+])?: .+", text, re.M)
    return errors[-1] if errors else ""


def _parse_error(tool: str, error: str, location: str) -> Diagnostic:
    """Return the diagnostic for `error`, the first line of a JavaScript error."""
    message = re.sub(r"^(?:Assertion)?Error: ", "", re.sub(_ERROR_CODE, r"\1", error))
    kind = find_matching_kind(message, _ASSERTION_KINDS) or classify_error(message)
    return build_diagnostic(tool, kind, message, location)
