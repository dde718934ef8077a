"""Built-in rule texts for the labels that are derived from a tool's output or from a run."""

import re
from collections.abc import Sequence
from pathlib import Path

from sidecar.core import redaction
from sidecar.core.answer_masking import MASK_PLACEHOLDER
from sidecar.findings.messages import (
    count_informative_words,
    extract_common_text,
    merge_placeholders,
)
from sidecar.findings.normalization import mask_values
from sidecar.findings.project_commands import ProjectCommands
from sidecar.findings.remedies import get_remedy
from sidecar.findings.specificity import is_complete_defect

__all__ = ["get_advice_key", "get_builtin_rule", "get_remedy"]

MAX_KIND_LENGTH = 70
MAX_QUOTE_LENGTH = 140
MIN_QUOTE_WORDS = 2
MAX_QUOTE_MASKS = 1  # more leave only a template, such as "Use ... instead of ..."

# Unlike the name of a lint, these describe nothing.
_UNSPECIFIC_KIND = re.compile(r"[A-Z]+\d+|failed|wrong value|misc")
_SENTENCE_END = re.compile(r"(?<=[^.]\.)(?<!\b[ei]\.[ge]\.) (?=[A-Z])")
_PARENTHETICAL = re.compile(r" \([^()]*\)| \[[^][]*]")
# A masked value whose removal leaves a complete sentence, and a suggested name.
_TRAILING_DETAIL = re.compile(rf": {MASK_PLACEHOLDER}\.?$|[;,]? ?(?i:did you mean) .*")

# The command that a rule tells the agent to run, by the tool prefix of its label.
_LINT_COMMANDS = {
    "ruff": "ruff check",
    "mypy": "mypy",
    "pyright": "pyright",
    "tsc": "tsc",
    "eslint": "eslint",
    "biome": "biome check",
    "prettier": "prettier --check",
    "go": "go vet",
    "golangci": "golangci-lint run",
    "rustc": "cargo check",
    "clippy": "cargo clippy",
    "sarif": "the project's linter",
    "pylint": "pylint",
    "ty": "ty check",
    "oxlint": "oxlint",
    "pre-commit": "pre-commit run --all-files",
    "lint": "the project's checks",
}
# Other programs whose output gets the labels of a tool.
_COMPATIBLE_COMMANDS = {
    "ruff": ("flake8",),
    "eslint": ("xo",),
    "pyright": ("basedpyright",),
    "tsc": ("vue-tsc", "tsgo"),
    "biome": ("biome ci", "biome lint"),
}
_TEST_COMMANDS = {
    "pytest": "pytest",
    "jest": "jest",
    "vitest": "vitest run",
    "node-test": "node --test",
    "mocha": "mocha",
    "tap": "the tests",
    "go-test": "go test",
    "cargo-test": "cargo test",
    "junit": "the tests",
    "python": "the project's checks",
    "verifier": "the project's checks",
}
_UNIDENTIFIED_TOOLS = ("lint", "sarif", "tap", "junit", "python", "verifier")
_FORMAT_COMMANDS = {
    "ruff:format": "ruff format",
    "prettier:format": "prettier --write",
    "black:format": "black",
    "isort:format": "isort",
    "oxfmt:format": "oxfmt",
    "biome:format": "biome format --write",
    "biome:organizeImports": "biome check --write",
}

_RUN_LABEL_RULES = {
    "empty_patch": "Before you submit, look at your diff and make sure that it holds your change.",
    "patch_not_applied": "Make your patch with git diff from the repository's root, and check "
    "that it applies to a clean checkout.",
    "broke_passing_tests": "Run the existing tests of the code that you change, before and after, "
    "and keep those that passed passing.",
    "limit_exceeded": "Your steps are limited: make the smallest change that does the task early, "
    "and finish before you explore further.",
    "no_test_after_last_edit": "After your last edit, run the tests or check the result before "
    "you finish.",
}


def get_builtin_rule(
    label: str, feedback: Sequence[str], verifier: str = "", directory: Path | None = None
) -> str | None:
    """Return the rule text for the derived `label`, or None if there is nothing specific to say.

    `feedback` holds the tool's messages for that label, from different tasks. `verifier` is the
    project's verify command, which runs in `directory`, and shows how it launches the tool.
    """
    tool, _, kind = label.partition(":")
    if not kind or not (tool in _LINT_COMMANDS | _TEST_COMMANDS or label in _FORMAT_COMMANDS):
        return _RUN_LABEL_RULES.get(label)
    command = _find_command(label, ProjectCommands(verifier, directory))
    if label in _FORMAT_COMMANDS:
        return f"Run {command} on the files that you changed before you finish."
    if label == "pre-commit:modified files":
        return f"Run {command} before you finish, and keep the changes that its hooks make."
    is_error_code = tool in _LINT_COMMANDS and " " not in kind
    quoted_kind = _sanitize_quote(kind.replace("@", ""), MAX_KIND_LENGTH)
    code_suffix = f" ({quoted_kind})" if is_error_code else ""
    if remedy := get_remedy(label, feedback):
        return f"{remedy}, and run {command} before you finish{code_suffix}."
    if tool in _TEST_COMMANDS:
        failure = _describe_failure(kind)
        return failure and f"Run {command} before you finish, and fix the cause of {failure}."
    if (is_error_code or tool == "lint") and (quote := _extract_common_message(feedback)):
        reported = f'"{quote}"{code_suffix}'
    elif _UNSPECIFIC_KIND.fullmatch(kind) or kind.count(MASK_PLACEHOLDER) > MAX_QUOTE_MASKS:
        return None
    else:
        reported = f'"{quoted_kind}"'
    return f"Run {command} before you finish, and fix the code wherever it reports {reported}."


def get_advice_key(label: str) -> str:
    """Return a value that is equal for labels whose built-in rules differ only in the command."""
    tool, _, kind = label.partition(":")
    return get_remedy(label) or (kind if tool in _TEST_COMMANDS else label)


def _find_command(label: str, project: ProjectCommands) -> str:
    """Return the command that the rule for `label` tells the agent to run."""
    if command := _FORMAT_COMMANDS.get(label):
        return project.add_launcher(command) or command
    tool = label.partition(":")[0]
    command = _TEST_COMMANDS.get(tool) or _LINT_COMMANDS[tool]
    # An unidentified tool may be any command of the verifier, not only one under a task runner.
    runner_command = project.get_runner_command(allow_partial=tool not in _UNIDENTIFIED_TOOLS)
    if tool in _TEST_COMMANDS:
        # The arguments of a test runner often select the tests of one task.
        return project.add_launcher(command) or runner_command or command
    for candidate in (command, *_COMPATIBLE_COMMANDS.get(tool, ())):
        if project_command := project.find_check_command(candidate):
            return project_command
    return runner_command or project.add_launcher(command) or command


def _describe_failure(kind: str) -> str | None:
    """Return a noun phrase for the test failures of `kind`, or None if it states no defect."""
    exception_name, _, message = kind.partition(" ")
    if re.fullmatch(r"[A-Z]\w+", exception_name):
        subject = exception_name
    else:
        subject = "failure"
        message = kind
    if not is_complete_defect(message):
        return None
    # Only the label is quoted: the rest of a test's message may be an answer that tasks share.
    return f'any {subject} that says "{_sanitize_quote(message, MAX_KIND_LENGTH)}"'


def _extract_common_message(feedback: Sequence[str]) -> str:
    """Return the sentences that tasks' `feedback` shares, except those that are mostly masked."""
    sentences: list[str] = []
    messages = [_remove_varying_parentheticals(message, feedback) for message in feedback]
    # The help text is a sentence of its own, and may be the same where the message differs.
    for variants in zip(*map(_SENTENCE_END.split, messages), strict=False):
        if len(variants) == 1:
            # With no second task to compare, any identifier may be specific to this one.
            text = " ".join(mask_values(variants[0]))
        else:
            text = merge_placeholders(extract_common_text(variants))
        text = _TRAILING_DETAIL.sub("", text).removesuffix(".")
        mask_count = text.count(MASK_PLACEHOLDER)
        is_informative = count_informative_words(text) >= MIN_QUOTE_WORDS + mask_count
        is_short = len(". ".join([*sentences, text])) <= MAX_QUOTE_LENGTH
        if mask_count <= MAX_QUOTE_MASKS and is_informative and (is_short or not sentences):
            sentences.append(text)
    return _sanitize_quote(". ".join(sentences), MAX_QUOTE_LENGTH)


def _remove_varying_parentheticals(message: str, feedback: Sequence[str]) -> str:
    """Remove the bracketed parts of `message` that are masked, or not in all of `feedback`."""
    for part in _PARENTHETICAL.findall(message):
        if MASK_PLACEHOLDER in part or not all(part in other for other in feedback):
            message = message.replace(part, "")
    return message


def _sanitize_quote(text: str, max_length: int) -> str:
    """Escape and truncate `text` for quotation in a rule."""
    quote = redaction.truncate_text(redaction.escape_directives(text), max_length)
    return quote.replace(MASK_PLACEHOLDER, "...")
