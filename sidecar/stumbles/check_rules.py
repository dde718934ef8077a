"""Build the rule for a failed check. A rule states a convention of the project, or is empty."""

import re

from sidecar.core.answer_masking import MASK_PLACEHOLDER
from sidecar.findings import Diagnostic
from sidecar.findings.advice import MAX_QUOTE_LENGTH, MIN_QUOTE_WORDS, get_builtin_rule, get_remedy
from sidecar.findings.messages import count_informative_words, mask_tool_message
from sidecar.stumbles.recovery import is_quotable
from sidecar.stumbles.shell_parser import AUTOFIX_FLAGS, ShellInvocation

MAX_MESSAGE_MASKS = 2  # a message with more consists of values

LINTERS = ("ruff", "eslint", "clippy", "biome", "golangci")
TYPE_CHECKERS = ("mypy", "pyright", "tsc", "go", "rustc")

# What a type checker reports only if the project has chosen a strict setting.
_STRICTNESS_LABELS = (
    "mypy:no-untyped-def",
    "mypy:no-any-return",
    "mypy:type-arg",
    "tsc:TS6133",
    "tsc:TS7006",
)
# Linters also report undefined names and syntax errors, which are wrong in every project.
_GENERIC_REMEDIES = (get_remedy("go:undefined"), get_remedy("go:syntax"))
_FORMATTING_CODES = ("format", "organizeImports")
# The directories of a Go import path, as in `os/exec.Command`, which would be masked as a file.
_IMPORT_DIRECTORY_PATTERN = re.compile(r"(?<![\w./-])(?:[\w.-]+/)+(?=[a-z]\w*\.[A-Z][a-z])")


def get_tool_name(diagnostic: Diagnostic) -> str:
    return diagnostic.label.partition(":")[0]


def is_static_diagnostic(diagnostic: Diagnostic) -> bool:
    return get_tool_name(diagnostic) in LINTERS + TYPE_CHECKERS


def is_recognized_diagnostic(diagnostic: Diagnostic) -> bool:
    """Return whether the label of `diagnostic` names one kind of mistake in every task."""
    tool_name, _, code = diagnostic.label.partition(":")
    if tool_name in ("verifier", "junit"):
        # No tool-specific parser recognized this output.
        return False
    if get_remedy(diagnostic.label) or code == "format":
        return True
    # A `code` with spaces is an excerpt of a message, not a diagnostic code.
    return is_static_diagnostic(diagnostic) and " " not in code


def build_diagnostic_rule(
    diagnostic: Diagnostic, autofix: ShellInvocation | None
) -> dict[str, str]:
    """Return {label: rule} for `diagnostic`. `autofix` is the fixer that ran next, if any.

    All the formatting that one fixer repairs has one label, so that its rule has one trial.
    """
    label = diagnostic.label
    if label.partition(":")[2] not in _FORMATTING_CODES:
        return {label: _build_convention_rule(diagnostic)}
    autofix_rule = build_autofix_rule(autofix) if autofix else {}
    return autofix_rule or {label: get_builtin_rule(label, ()) or ""}


def _build_convention_rule(diagnostic: Diagnostic) -> str:
    """Return the rule for `diagnostic`, or "" if it would only say to write correct code.

    The agent already runs the check, so only the remedy part of a built-in rule is used.
    """
    label = diagnostic.label
    tool_name, _, code = label.partition(":")
    if tool_name not in LINTERS and label not in _STRICTNESS_LABELS:
        return ""
    if remedy := get_remedy(label):
        return "" if remedy in _GENERIC_REMEDIES else f"{remedy}."
    if message := _extract_message(diagnostic):
        return f'Avoid what {tool_name} reports as {code}, such as "{message}".'
    return ""


def build_autofix_rule(autofix: ShellInvocation) -> dict[str, str]:
    """Return {label: rule} for running `autofix`, or {} if its command is not safe to quote."""
    arguments = [
        argument
        for argument in autofix.arguments
        if argument in AUTOFIX_FLAGS or argument in ("--", "check", "format", "run")
    ]
    command = " ".join([autofix.command_prefix, *arguments])
    if not is_quotable(command):
        return {}
    return {f"needs {command}": f"After your edits, run `{command}` before you check them."}


def _extract_message(diagnostic: Diagnostic) -> str:
    """Return the tool's message without its values, or "" if the rest is no use in a rule."""
    message = _IMPORT_DIRECTORY_PATTERN.sub("", diagnostic.feedback)
    message = mask_tool_message(diagnostic.label, message).rstrip(".")
    # With no second task to compare, a number may be specific to this one.
    message = re.sub(r"(?<![\w=])\d+\b", MASK_PLACEHOLDER, message)
    if message.count(MASK_PLACEHOLDER) > MAX_MESSAGE_MASKS or len(message) > MAX_QUOTE_LENGTH:
        return ""
    if count_informative_words(message) < MIN_QUOTE_WORDS:
        return ""
    return message.replace(MASK_PLACEHOLDER, "...")
