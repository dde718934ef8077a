"""Remove from a transcript whatever shows which rules its run received."""

import re
from collections.abc import Iterable

from sidecar.core.redaction import redact_secrets

MIN_MARKER_LENGTH = 16

# Harnesses number the lines of a file that they show to the model.
_LINE_NUMBER_PATTERN = re.compile(r"^ *\d+(?:\t|→|\|)", re.MULTILINE)
_LIST_MARKER_PATTERN = re.compile(r"^(?:[-*]|\d+\.) ")
_GENERATED_LINE_PATTERN = re.compile(r"Offer: ba-[0-9a-f]{12}|<!-- ba-sidecar[ :].*")


class OfferRemover:
    """Deletes `rules` wherever they occur, and the rest of an offer from a text that holds one.

    `offer_texts` are the bodies and templates from which offers are rendered. Nothing marks a
    deletion, so the arms of a trial look alike.
    """

    def __init__(self, rules: Iterable[str] = (), offer_texts: Iterable[str] = ()) -> None:
        self._rules = sorted(map(redact_secrets, set(rules)), key=len, reverse=True)
        self._offer_lines = {
            _normalize_line(line)
            for text in (*self._rules, *map(redact_secrets, offer_texts))
            for line in text.splitlines()
        }
        # A text that has one of these holds a part of an offer.
        self._markers = [line for line in self._offer_lines if len(line) >= MIN_MARKER_LENGTH]
        self._markers.sort(key=lambda line: (-len(line), line))

    def remove_offers(self, text: str) -> str:
        # A tool's result may hold a file as a JSON string.
        unescaped_text = text.replace("\\n", "\n").replace('\\"', '"')
        if _GENERATED_LINE_PATTERN.search(text) or any(x in unescaped_text for x in self._markers):
            lines = _LINE_NUMBER_PATTERN.sub("", unescaped_text).splitlines()
            text = "\n".join(filter(self._is_kept_line, lines))
            text = _GENERATED_LINE_PATTERN.sub("", text)
            for marker in self._markers:
                text = text.replace(marker, "")
        for rule in self._rules:
            text = text.replace(rule, "")
        return text

    def _is_kept_line(self, line: str) -> bool:
        line = _normalize_line(line)
        is_generated = line in self._offer_lines or _GENERATED_LINE_PATTERN.fullmatch(line)
        return bool(line) and not is_generated


def _normalize_line(line: str) -> str:
    return _LIST_MARKER_PATTERN.sub("", line.strip())
