"""Parse the output of tools that have error codes: ruff, mypy, tsc, ESLint and others."""

import re
from collections.abc import Iterator

from sidecar.core.answer_masking import MASK_PLACEHOLDER
from sidecar.findings.diagnostic import Diagnostic, OutputSpan, build_diagnostic
from sidecar.findings.normalization import classify_message

MAX_BLOCK_LENGTH = 4000  # the characters after a diagnostic that may contain its help text

_RUFF_RULE = (
    r"(?P<code>[A-Z]{1,5}\d{3,4}|(?:[a-z]+(?:-[a-z0-9]+)+|unformatted|SyntaxError)(?=:)):?"
    r" (?:\[\*] )?(?P<message>.+)"
)
_RUFF_FILE = r"(?P<file>[^\n:]+\.(?:pyi?|ipynb|toml|md))(?::cell \d+)?:\d+:\d+"
_RUFF_ERRORS = (
    rf"^{_RUFF_RULE}\n *--> {_RUFF_FILE}",
    rf"^{_RUFF_FILE}: {_RUFF_RULE}",
    r"^(?P<message>(?P<code>Would reformat): (?P<file>.+))",
)
_RUFF_GROUP = r"^(?P<file>\S.*\.(?:pyi?|ipynb)):\n(?P<lines>(?: +\d+:\d+ .*\n)++)"
_RUFF_CODE_ALIASES = {
    "Would reformat": "format",
    "unformatted": "format",
    "SyntaxError": "invalid-syntax",
}

_MYPY_ERROR = r"^([^\n:]+\.pyi?)(?::\d+){0,4}: error:(.*)"
# With --pretty a message wraps, and its code may be some lines further down.
_MYPY_WRAPPED = r"(?P<continuation>(?:\n(?![^\n:]+\.pyi?:)\S.*){0,6}?)\s\[(?P<code>[a-z-]+)]$"

_TSC_ERROR = (
    r"^(?:(?P<file>[^\n:]+)(?:\(\d+,\d+\):|:\d+:\d+ -) )?"
    r"error (?P<code>TS\d{4,5}): (?P<message>.+)"
)

_ESLINT_FILE = r"^(?P<file>\S.*)\n(?P<lines>(?: +\d+:\d+ +(?:error|warning) +\S.*\n)++)"

_PRETTIER_FILE = r"^\[warn] (?P<file>[^\n:]+\.\w+)$"

# The help text in the block that follows a diagnostic, for ruff, oxlint, ty and Biome.
_HELP = re.compile(
    r"(?:\n[ \d].*)*?\n *(?:= )?help: (?P<help>.+)"
    r"|(?:\n .*|\n(?=\n ))*?\n +[i\u2139] (?:Safe|Unsafe) fix: (?P<fix>.+)"
)
_XO_FILE = r"^  (?P<file>\S+?)(?::\d+:\d+)?\n(?P<lines>(?:  [✖⚠] +\d+:\d+ +\S.*\n)++)"
_OXLINT_REPORT = (
    r"^  {severity} [\w-]+\((?P<code>[\w/-]+)\): (?P<message>.+)\n"
    r" +(?:,-|╭─)\[(?P<file>.+):\d+:\d+]"
)
_BIOME_REPORT = (
    r"^(?: at )?(?P<file>\S+?)(?::\d+:\d+ (?:lint|assist)/\w+/| (?=format ━))"
    r"(?P<code>\w+) .*\n\n +{severity} (?P<message>.+)"
)
# By tool: a pattern for a summary which shows that warnings failed the check, and for a warning.
_FATAL_WARNINGS = {
    "biome": (r"Some warnings were emitted", _BIOME_REPORT.format(severity="[!⚠]")),
    "oxlint": (
        r"Exceeded maximum number of warnings|oxlint .*--deny-warnings"
        r"| and 0 errors\.\nFinished in .*\s*\Z",
        _OXLINT_REPORT.format(severity="[!⚠]"),
    ),
}
_OTHER_LINTER_ERRORS = {
    "oxlint": _OXLINT_REPORT.format(severity=r"[x\xd7]"),
    "pylint": r"^(?P<file>[^\n:]+\.pyi?):\d+:\d+: [CRWEF]\d{4}: (?P<message>.+) "
    r"\((?P<code>[a-z-]+)\)$",
    "ty": r"^(?=error\[.*\n *--> (?P<file>[^\n:]+\.pyi?):)"
    r"error\[(?P<code>[a-z-]+)]: (?P<message>.+)",
    "biome": _BIOME_REPORT.format(severity=r"[\xd7✖]"),
    # The code ends the last line of the message. Its other lines are indented further.
    "pyright": r"^ ++(?P<file>[^\n:]+\.pyi?):\d+:\d+ - error: (?P<message>.+?)"
    r"(?:\n {2}[ \xa0]{2}.*?)* \((?P<code>report\w+)\)$",
    # Go's own tools print no caret. A task runner may put its tag before each line.
    "golangci": r"^(?:\[\S+] )?(?P<file>[^\s:]+\.go):\d+(?::\d+)?: (?P<message>.+) "
    r"\((?!typecheck)(?P<code>[a-z]\w+)\)\n.*\n.*\^$",
}


def parse_other_linter_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each error of the tools in `_OTHER_LINTER_ERRORS`, and fatal warning."""
    patterns = list(_OTHER_LINTER_ERRORS.items())
    for tool, (summary, warning) in _FATAL_WARNINGS.items():
        if re.search(summary, text):
            patterns.append((tool, warning))
    for tool, pattern in patterns:
        for match in re.finditer(pattern, text, re.M):
            diagnostic = build_diagnostic(tool, match["code"], _append_help(match), match["file"])
            yield OutputSpan(*match.span(), [diagnostic])


def parse_ruff_output(text: str) -> Iterator[OutputSpan]:
    """Yield the spans of ruff's full, concise and grouped formats, and of `ruff format --check`."""
    for pattern in _RUFF_ERRORS:
        for match in re.finditer(pattern, text, re.M):
            yield OutputSpan(*match.span(), [_build_ruff_diagnostic(match, match["file"])])
    for group in re.finditer(_RUFF_GROUP, text, re.M):
        matches = re.finditer(rf"^ +\d+:\d+ +{_RUFF_RULE}", group["lines"], re.M)
        diagnostics = [_build_ruff_diagnostic(match, group["file"]) for match in matches]
        yield OutputSpan(*group.span(), diagnostics)


def _build_ruff_diagnostic(match: re.Match[str], file: str) -> Diagnostic:
    code = _RUFF_CODE_ALIASES.get(match["code"], match["code"])
    return build_diagnostic("ruff", code, _append_help(match), file)


def _append_help(match: re.Match[str]) -> str:
    """Return the message of `match`, followed by the tool's help text if it printed any."""
    block = _HELP.match(match.string, match.end(), match.end() + MAX_BLOCK_LENGTH)
    if not block:
        return match["message"]
    return f"{match['message'].removesuffix('.')}. {block['help'] or block['fix']}"


def parse_mypy_output(text: str) -> Iterator[OutputSpan]:
    for match in re.finditer(_MYPY_ERROR, text, re.M):
        file, message = match.groups()
        if code_suffix := re.search(r" \[([a-z-]+)]$", message):
            code = code_suffix[1]
            message = message[: code_suffix.start()]
        elif wrapped := re.compile(_MYPY_WRAPPED, re.M).match(text, match.end()):
            code = wrapped["code"]
            message += wrapped["continuation"]
        else:
            code = classify_message(message)
        yield OutputSpan(*match.span(), [build_diagnostic("mypy", code, message, file)])


def parse_tsc_output(text: str) -> Iterator[OutputSpan]:
    for match in re.finditer(_TSC_ERROR, text, re.M):
        diagnostic = build_diagnostic("tsc", match["code"], match["message"], match["file"] or "")
        yield OutputSpan(*match.span(), [diagnostic])


def parse_eslint_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each file. Warnings count only if they exceeded --max-warnings."""
    include_warnings = "ESLint found too many warnings" in text
    matches = [*re.finditer(_ESLINT_FILE, text, re.M), *re.finditer(_XO_FILE, text, re.M)]
    for match in matches:
        diagnostics = []
        for line in match["lines"].split("\n")[:-1]:
            *position_and_severity, description = line.split(maxsplit=2)
            if {"error", "✖"}.intersection(position_and_severity) or include_warnings:
                diagnostics.append(_build_eslint_diagnostic(description, match["file"]))
        yield OutputSpan(*match.span(), diagnostics)


def parse_prettier_output(text: str) -> Iterator[OutputSpan]:
    """Yield a span for each file that `prettier --check` would reformat."""
    # Other tools also print "[warn]", so only the text before Prettier's summary is searched.
    report = text.rpartition("[warn] Code style issues found in ")[0]
    for match in re.finditer(_PRETTIER_FILE, report, re.M):
        diagnostic = build_diagnostic("prettier", "format", "Code style issues", match["file"])
        yield OutputSpan(*match.span(), [diagnostic])


def _build_eslint_diagnostic(description: str, file: str) -> Diagnostic:
    """Parse `description`, which is a message, optionally followed by a rule name."""
    # An ellipsis of the tool's own, as in "for…of", is not a masked value.
    message, _, rule = description.replace(MASK_PLACEHOLDER, "...").rpartition("  ")
    if message and re.fullmatch(r"[\w@/-]+", rule):
        return build_diagnostic("eslint", rule, message, file)
    kind = "syntax" if description.startswith("Parsing error") else classify_message(description)
    return build_diagnostic("eslint", kind, description, file)
