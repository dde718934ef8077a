"""Check that a model's quotation comes from its input."""

import re

MIN_QUOTED_LENGTH = 6

# Models change escapes, quotation marks, emphasis and line breaks when they copy text.
_IGNORED_PATTERN = re.compile(r"""\\[nt]|[\s\\"'`*\u2018\u2019\u201c\u201d]""")
_ELLIPSIS_PATTERN = re.compile(r"\[?(?:\.\.\.|…)]?")


def is_quoted_from(quote: str, text: str) -> bool:
    """Return whether the parts of `quote` between ellipses occur in `text`, in order."""
    parts = [_normalize_text(part).strip(".") for part in _ELLIPSIS_PATTERN.split(quote)]
    remaining_text = _normalize_text(text)
    for part in filter(None, parts):
        _, found, remaining_text = remaining_text.partition(part)
        if not found:
            return False
    return max(map(len, parts)) >= MIN_QUOTED_LENGTH


def _normalize_text(text: str) -> str:
    return _IGNORED_PATTERN.sub("", text).casefold()
