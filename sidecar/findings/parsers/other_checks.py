"""Parse the output of formatters, pre-commit, and checks that have no parser of their own."""

import re
from collections.abc import Iterator

from sidecar.findings.diagnostic import Diagnostic, OutputSpan, build_diagnostic
from sidecar.findings.normalization import find_matching_kind, summarize_message

MAX_DIAGNOSTICS = 200

_UNFORMATTED_FILES = {
    "black": r"^would reformat (?P<file>.+\.(?:pyi?|ipynb))$",
    "isort": r"^ERROR: (?P<file>.+) Imports are incorrectly sorted",
    "oxfmt": r"^(?P<file>)Format issues found in above \d+ files",
    "ruff": r"^(?P<file>)(?<=\n\n)\d+ files? would be reformatted(?:, \d+ .* formatted)?$",
}
_FAILED_HOOK = (
    r"^(?P<name>.+?)(?<!\.)\.{3,}+Failed\n- hook id: (?P<id>[\w.-]+)\n(?:- [de].*\n)*+"
    r"(?P<modified>- files were modified by this hook\n)?"
)
_HOOK_RESULT = r"\.{3}(?:Passed|Failed|\(no files to check\)Skipped|Skipped)$"

# The convention of compilers, which most linters and many projects' own scripts follow.
_LOCATED_MESSAGE = (
    r"^ {0,2}(?P<file>[^\s:]*\.[A-Za-z]\w*):\d+(?::\d+)?:? (?:- )?"
    r"(?:\[?(?P<severity>(?i:error|warning|note|info))]?:? )?(?P<message>[\w`'\"\[].*)"
)
_CODES = (
    r"^error\[(?P<code>[\w-]+)]:? ",
    r"^\[?(?P<code>[A-Z]{1,5}\d{3,4})(?:/[\w/-]+|])?:? ",
    r" \[(?:\w+/)?(?:\w+\()?(?P<code>[A-Za-z][\w@/-]+)\)?]$",
    r" \((?P<code>[a-z@][\w/]*(?:-[\w/]+)+)\)$",
)
# Checks that many projects have, by a line that their tools print only for a failure.
_COMMON_CHECKS = {
    "spelling": r":\d+: \S+ ==> \w|:\d+ - (?:Unknown|Misspelled) word \("
    r"|(?:^|: )error: `\w+` should be `\w+`",
    "coverage": r"Required test coverage of .* not reached|^(?:ERROR: )?Coverage failure: "
    r"|^ERROR: Coverage for .* does not meet|^Jest: .*overage.* threshold",
    "lock file": r"(?i)\block ?file\b.* (?:needs to be updated|(?:is not up to|out of) date)"
    r"|poetry\.lock was last generated|package-lock\.json .*are in sync",
    "changelog": r"(?i)\b(?:no|missing|add an?) (?:new )?(?:change ?log|news ?fragment|changeset)"
    r"|\bchange ?log\S* (?:entry )?(?:is missing|(?:was|is|has) not (?:been )?(?:upd|chang))",
    "whitespace": r":\d+: (?:trailing whitespace|new blank line at EOF)\.$",
}


def parse_formatter_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each file, or each summary, that a formatter's check reports."""
    for tool, pattern in _UNFORMATTED_FILES.items():
        # Only with --diff is ruff's summary its one report.
        if tool == "ruff" and "\n+++ " not in text:
            continue
        for match in re.finditer(pattern, text, re.M):
            diagnostic = build_diagnostic(tool, "format", "Code style issues", match["file"])
            yield OutputSpan(*match.span(), [diagnostic])


def iter_failed_hooks(text: str) -> Iterator[tuple[Diagnostic, str]]:
    """Yield a diagnostic for each failed pre-commit hook, and the output of that hook."""
    for match in re.finditer(_FAILED_HOOK, text, re.M):
        next_result = re.compile(_HOOK_RESULT, re.M).search(text, match.end())
        output = text[match.end() : next_result.start() if next_result else len(text)]
        kind = "modified files" if match["modified"] else match["id"]
        yield build_diagnostic("pre-commit", kind, match["name"]), output


def parse_check_output(text: str) -> list[Diagnostic]:
    """Return the failures of common checks and the `file:line: message` lines in `text`.

    Warnings count only if there is no error.
    """
    errors: list[Diagnostic] = []
    warnings: list[Diagnostic] = []
    for line in text.split("\n"):
        match = re.match(_LOCATED_MESSAGE, line)
        if kind := find_matching_kind(line, _COMMON_CHECKS):
            message = match["message"] if match else line
            errors.append(build_diagnostic("lint", kind, message, match["file"] if match else ""))
        elif match and (diagnostic := _parse_located_message(match["message"], match["file"])):
            is_error = (match["severity"] or "error").lower() == "error"
            (errors if is_error else warnings).append(diagnostic)
        if len(errors) + len(warnings) == MAX_DIAGNOSTICS:
            break
    return errors or warnings


def _parse_located_message(message: str, file: str) -> Diagnostic | None:
    """Return a diagnostic labeled by the code in `message`, else by its summary, or None."""
    for pattern in _CODES:
        if code := re.search(pattern, message):
            return build_diagnostic("lint", code["code"], message.replace(code[0], "", 1), file)
    # Without a code, a line about a data file or a test may state a task's answer.
    is_source_file = re.search(r"\.(?:pyi?|[cm]?[jt]sx?|go|rs|rb|sh|java|kt|md|rst)$", file)
    if not is_source_file or re.search(r"(?i)\b(?:assert|expected|got|want)|Error\b", message):
        return None
    summary = summarize_message(message)
    return build_diagnostic("lint", summary, message, file) if summary else None
