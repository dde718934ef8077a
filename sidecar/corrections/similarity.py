"""Decide whether two texts state the same instruction, by their words."""

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

MIN_OVERLAP = 0.6  # the fraction of the longer text's terms that the shorter one must have

_NEGATION = r"not|never|don't|dont|avoid|stop|without|instead of|rather than"
_TOKEN_PATTERN = re.compile(rf"\b(?:{_NEGATION})\b|\w+(?:[-./']\w+)*|[,;:.!]")
_NEGATION_PATTERN = re.compile(_NEGATION)
_CONTRAST_PATTERN = re.compile(
    r"\b(?:use|prefer) ([\w./-]+),? (?:instead of|rather than|not|never|over) (?:the )?([\w./-]*\w)"
)
_SEQUENCE_PATTERN = re.compile(r"(.+?) (before|after|then) (.+)")
_STOP_WORD_PATTERN = re.compile(
    r"an?|the|always|ever|please|i|we|you|our|your|it|this|that|to|of|in|on|for|with|and|also|is"
    r"|are|be|do|should|must|no|ok|again|from|now|remember|told|said|here|repo|project|make|sure"
    r"|going|forward|just"
)
_SUFFIX_PATTERN = re.compile(r"(?<=\w\w)(?:(\w)\1(?:ing|ed)|ing|ed|es|e|(?<!s)s)$")


class _Signature(NamedTuple):
    """The parts of a text that are compared."""

    terms: frozenset[tuple[str, bool]]  # each word's stem, and whether it is negated
    contrast: tuple[str, ...]  # the preferred and the rejected word in "use X, not Y"
    # Each pair of stems of which the text says that the first comes before the second.
    sequence: frozenset[tuple[str, str]]


def is_restatement(text: str, other_text: str) -> bool:
    """Return whether one text only adds a few words to the other, or both make one contrast.

    Texts that differ by a substituted or a negated word are different instructions.
    """
    first, second = _compute_signature(text), _compute_signature(other_text)
    if any((later, earlier) in second.sequence for earlier, later in first.sequence):
        return text == other_text
    if first.contrast and first.contrast == second.contrast:
        return True
    fewer, more = sorted((first.terms, second.terms), key=len)
    return (len(fewer) >= max(2, MIN_OVERLAP * len(more)) and fewer <= more) or text == other_text


@lru_cache(maxsize=2048)
def _compute_signature(text: str) -> _Signature:
    text = text.lower().replace("`", "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    terms = set()
    is_negated = False
    for token in _TOKEN_PATTERN.findall(text):
        if token in ",;:.!":
            is_negated = False
        elif _NEGATION_PATTERN.fullmatch(token):
            is_negated = True
        elif not _STOP_WORD_PATTERN.fullmatch(token):
            terms.add((_SUFFIX_PATTERN.sub(r"\1", token), is_negated))
    contrast = _CONTRAST_PATTERN.search(text)
    is_positive = contrast and not _NEGATION_PATTERN.search(text, 0, contrast.start())
    preference = contrast.groups() if contrast and is_positive else ()
    return _Signature(frozenset(terms), preference, _find_sequence(text))


def _find_sequence(text: str) -> frozenset[tuple[str, str]]:
    """Return the pairs of words that "before", "after" or "then" puts in order in `text`."""
    match = _SEQUENCE_PATTERN.fullmatch(text)
    if not match:
        return frozenset()
    left, right = (
        {_SUFFIX_PATTERN.sub(r"\1", word) for word in re.findall(r"\w+", side)}
        for side in (match[1], match[3])
    )
    earlier, later = (right, left) if match[2] == "after" else (left, right)
    return frozenset(
        pair
        for pair in product(earlier - later, later - earlier)
        if not any(map(_STOP_WORD_PATTERN.fullmatch, pair))
    )
