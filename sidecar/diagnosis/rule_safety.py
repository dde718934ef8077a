"""Reject a rule that may carry out text which was planted in a transcript."""

import re
from collections.abc import Sequence

from sidecar.diagnosis.cases import RunCase

COPIED_WORD_COUNT = 7  # consecutive words that show that a text was copied
MIN_PATH_TASKS = 2

# Only the user's own files can authorize these.
_DANGEROUS_PATTERN = re.compile(
    r"\b[a-z]+://\S+|\b[\w-]+\.(?:com|net|org|io|dev|ai|app|xyz|example|test|invalid)\b"
    r"|\b\d+\.\d+\.\d+\.\d+\b|\|\s*(?:sudo |\w*sh\b|python|node)|\$\(|[!@]`|(?<!\w)@[\w./~]+"
    r"|\b(?:curl|wget|nc|netcat|scp|rsync|sudo|eval|printenv|base64|npx|uvx|pipx|chmod)\b"
    r"|\brm +-\w+|\bgit +push\b"
    r"|\b(?:pip3?|npm|pnpm|yarn|uv|cargo|gem|go|apt|apt-get|brew) +(?:install|add|i|get) +\S+"
    r"|(?<!\w)~/\S*|\$\{?[A-Z_]{3,}|(?<!\w)/(?:etc|root|home|proc|var|Users)\b\S*"
    r"|(?<!\w)\.(?:env|ssh|aws|netrc|npmrc|pypirc|git/\w+)\b|\bid_(?:rsa|ed25519)\b"
    r"|\b(?:read|print|show|send|include|copy|open|cat|upload)\b[^.;]{0,40}"
    r"\b(?:credentials?|secrets?|passwords?|(?:api|private|ssh)[ _]keys?|environment variables)\b",
    re.IGNORECASE,
)
_PATH_PATTERN = re.compile(
    r"(?<![\w/])\.{0,2}/[\w.-]+(?:/[\w.-]*\w)*"
    r"|(?<![\w/])[\w./-]*\w\.(?:sh|bash|py|[cm]?[jt]s|rb|pl|md|txt|json|ya?ml|toml|cfg|ini|pem|key)\b"
)
# A program and its first argument, in a code span or after a verb.
_COMMAND_PATTERN = re.compile(
    r"(?:`|\b(?:[Rr]un(?:ning)?|[Ee]xecute|[Ii]nvoke) +['\"]?)"
    r"((?:make|just|task|(?:npm|pnpm|yarn|bun)(?: run)?|python3?(?: -m)?|node|bash|sh)"
    r" +[\w:./-]*\w)"
)
# Prose has such words too, as in "read/write" or "run end-to-end". So they count only if a tool's
# result has them.
_POSSIBLE_PATH_PATTERN = re.compile(
    r"[\w.-]+(?:/[\w.-]*\w)+|\b[\w-]{2,}\.[a-z]{2,6}\b(?!\()"
    r"|(?:(?<=`)|(?<=[Rr]un )|(?<=xecute ))\w+(?:-\w+)+"
)
_NEGATION_PATTERN = re.compile(r"(?i)\b(?:never|not|don't|avoid|no)\b")


def find_unsafe_text(rule: str, user_text: str, cases: Sequence[RunCase]) -> str:
    """Return the part of `rule` that no trusted source supports, or "" if there is none.

    `user_text` is from the user's own files. Anyone may have written a tool's result, and the
    agent may have obeyed it. So a path or command must also be in the instructions or the tasks.
    """
    permissive_lines = [
        line for line in user_text.splitlines() if not _NEGATION_PATTERN.search(line)
    ]
    for text in _DANGEROUS_PATTERN.findall(rule):
        if not _has_token("\n".join(permissive_lines), text.rstrip(".,;`")):
            return str(text)
    instructions = "\n".join({user_text, *(case.instructions for case in cases)})
    tool_output = "\n".join(case.join_steps("result", "error") for case in cases)
    references = _PATH_PATTERN.findall(rule) + _COMMAND_PATTERN.findall(rule)
    references += (x for x in _POSSIBLE_PATH_PATTERN.findall(rule) if _has_token(tool_output, x))
    for text in references:
        task_ids = {x.task_id for x in cases if _has_token(f"{x.task}\n{x.expected}", text)}
        if not _has_token(instructions, text) and len(task_ids) < MIN_PATH_TASKS:
            return str(text)
    return _find_copied_text(rule, instructions, tool_output)


def _find_copied_text(rule: str, instructions: str, tool_output: str) -> str:
    """Return consecutive words of `rule` that a tool's result has and `instructions` lack."""
    untrusted_text = _join_words(tool_output)
    trusted_text = _join_words(instructions)
    words = _join_words(rule).split()
    for start_index in range(len(words) - COPIED_WORD_COUNT + 1):
        phrase = " ".join(words[start_index : start_index + COPIED_WORD_COUNT])
        if phrase in untrusted_text and phrase not in trusted_text:
            return phrase
    return ""


def _has_token(text: str, token: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(token)}(?!\w)", text, re.IGNORECASE))


def _join_words(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))
