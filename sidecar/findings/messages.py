"""Mask the values in a tool's messages, and extract the text that several tasks share."""

import re
from collections.abc import Sequence
from itertools import combinations
lazy from difflib import SequenceMatcher

from sidecar.core import answer_masking
from sidecar.core.answer_masking import MASK_PLACEHOLDER, QUOTED_TEXT_PATTERN
from sidecar.findings.normalization import MAX_MESSAGE_LENGTH, mask_values

# The quotation marks that each static analyzer puts around code. Others enclose a string's value.
_CODE_QUOTES_BY_TOOL = {
    "go": "",
    **dict.fromkeys(("ruff", "golangci", "rustc", "clippy", "biome", "sarif", "ty"), "`"),
    **dict.fromkeys(("tsc", "eslint", "oxlint", "lint"), "`'"),
    **dict.fromkeys(("mypy", "pyright"), '`"'),
    **dict.fromkeys(("pylint", "pre-commit"), "`'\""),
}
_QUOTATION_OR_VALUE = re.compile(
    r"(?<=\bstring )`[^`]*`"  # a raw string literal in Go
    rf"|(?P<quotation>{QUOTED_TEXT_PATTERN})"
    r"""|(?<!\w)["'`].*"""  # truncated before the closing quotation mark
    r"""|(?<![\w.])-?\d(?:[\w.,:-]*\w)?|[\w.~-]*[/\\][^\s"'`)]+"""  # a number or a path
)
# Names, types and operators. A string, a path, or a number except in `name=2`, does not match.
_CODE_WITHOUT_VALUES = re.compile(r"""(?![./~\\].)(?!.*(?<!\w)(?!(?<=\w=)\d\b)\d)[^"'`]{1,60}""")
_TOKEN_PATTERN = re.compile(rf"{QUOTED_TEXT_PATTERN}[.,;:]?|\S+")
_STOP_WORDS = {"expected", "got", "but", "the", "was", "actual", "assert", "assertionerror", "not"}


def mask_tool_message(label: str, message: str) -> str:
    """Return `message`, which has the derived `label`, without values that may be an answer.

    A static analyzer reports on source code, so the identifiers in its message are kept.
    """
    code_quotes = _CODE_QUOTES_BY_TOOL.get(label.partition(":")[0])
    if code_quotes is None:
        return answer_masking.mask_answers(" ".join(mask_values(message)))

    def mask_match(match: re.Match[str]) -> str:
        quotation = match["quotation"]
        is_code = quotation and quotation[0] in code_quotes
        if is_code and _CODE_WITHOUT_VALUES.fullmatch(quotation[1:-1]):
            return match[0]
        # A short number outside quotation marks is a count or a configured limit.
        return match[0] if re.fullmatch(r"\d{1,3}", match[0]) else MASK_PLACEHOLDER

    masked = _QUOTATION_OR_VALUE.sub(mask_match, message[:MAX_MESSAGE_LENGTH])
    return answer_masking.mask_stated_answer(masked)


def extract_common_text(messages: Sequence[str]) -> str:
    """Return the most informative text that two of `messages` share, or "" if none are similar.

    Differences are masked. Text that was reported for two tasks is not the answer to either.
    """
    common_texts = [_mask_differences(*pair) for pair in combinations(messages, 2)]
    return max(common_texts, default="", key=count_informative_words)


def merge_placeholders(text: str) -> str:
    """Replace each sequence of placeholders in `text` with one."""
    return re.sub(f"{MASK_PLACEHOLDER}( {MASK_PLACEHOLDER})+", MASK_PLACEHOLDER, text)


def count_informative_words(text: str) -> int:
    """Return the number of words of three or more letters that are not stop words."""
    words = re.findall(r"[^\W\d]{3,}", text.lower())
    return sum(word not in _STOP_WORDS for word in words)


def _mask_differences(first: str, second: str) -> str:
    first_tokens = _TOKEN_PATTERN.findall(first)
    second_tokens = _TOKEN_PATTERN.findall(second)
    matcher = SequenceMatcher(None, first_tokens, second_tokens, autojunk=False)
    if matcher.ratio() < 0.5:
        return ""
    return " ".join(
        " ".join(first_tokens[start:end]) if tag == "equal" else MASK_PLACEHOLDER
        for tag, start, end, _, _ in matcher.get_opcodes()
    )
