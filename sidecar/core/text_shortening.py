"""Shorten text to a length, keeping its start, its end and its error lines."""

import re
import string
from collections.abc import Sequence

OMISSION_MARKER = "[...]"
MIN_LENGTH_FOR_ERROR_LINES = 400
MAX_ERROR_LINE_LENGTH = 240
ERROR_LINE_PATTERN = re.compile(
    r"^E {2,}\S|\b(?:FAILED|FAIL|ERROR|Traceback|\w*(?:Error|Exception))\b|\b(?:error|fatal)\b:"
    r"|\b(?:not found|No such file|denied|timed out)\b"
    r"|\b(?:exit|return) ?(?:code|status)\W{1,3}[1-9]"
)


def shorten_text(text: str, max_length: int) -> str:
    """Return about `max_length` characters of `text`. No word is split, so no secret is either."""
    if len(text) <= max_length:
        return text
    part_length = max_length // 2
    error_lines: list[str] = []
    if max_length >= MIN_LENGTH_FOR_ERROR_LINES:
        third = max_length // 3
        error_lines = _select_error_lines(text[third:-third], third)
        part_length -= sum(len(line) + 1 for line in error_lines) // 2
    part_length = max(1, part_length - len(OMISSION_MARKER) - 2)
    head = _drop_last_word(text[:part_length])
    tail = _drop_last_word(text[-part_length:][::-1])[::-1]
    middle = [OMISSION_MARKER, *error_lines, OMISSION_MARKER] if error_lines else [OMISSION_MARKER]
    return "\n".join([head, *middle, tail])


def allocate_lengths(lengths: Sequence[int], weights: Sequence[float], total: int) -> list[int]:
    """Divide `total` in proportion to `weights`, up to the limits in `lengths`."""
    allocations = list(lengths)
    remaining_weight = sum(weights)
    for index in sorted(range(len(lengths)), key=lambda index: lengths[index] / weights[index]):
        share = int(max(0, total) * weights[index] / remaining_weight)
        allocations[index] = min(lengths[index], share)
        total -= allocations[index]
        remaining_weight -= weights[index]
    return allocations


def _drop_last_word(text: str) -> str:
    """Return `text` without its last word, path or token, which may be incomplete."""
    return text.rstrip(f"{string.ascii_letters}{string.digits}+/=._@:-")


def _select_error_lines(text: str, max_length: int) -> list[str]:
    """Return the last distinct error lines of `text` that fit in `max_length` characters."""
    selected: list[str] = []
    # The first and last lines are partial.
    for line in reversed(text.split("\n")[1:-1]):
        if len(line) > MAX_ERROR_LINE_LENGTH:
            line = _drop_last_word(line[:MAX_ERROR_LINE_LENGTH])
        if ERROR_LINE_PATTERN.search(line) and line not in selected:
            max_length -= len(line) + 1
            if max_length < 0:
                break
            selected.append(line)
    return selected[::-1]
