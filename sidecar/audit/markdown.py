"""Split an instruction file into passages that know their line numbers and their context."""

import re
from collections.abc import Iterator

from msgspec import Struct

from sidecar.core import code_fences
from sidecar.render.markers import BEGIN_MARKER, END_MARKER, has_checksum_line

CODE_SPAN_PATTERN = re.compile(r"(?<!`)`([^`]+)`(?!`)")

_SHELL_LANGUAGES = ("", "sh", "bash", "zsh", "shell", "console")
_HEADING_PATTERN = re.compile(r" {0,3}(#{1,6}) +(.*)")
_ITEM_PATTERN = re.compile(r"\s*(?:[-*+] |\d+[.)] |\|)")
_FRONT_MATTER_PATTERN = re.compile(r"\A\s*---[ \t]*\n.*?^---[ \t]*$", re.DOTALL | re.MULTILINE)
_EXAMPLE_HEADING_PATTERN = re.compile(
    r"(?i)\b(?:examples?|adding|creating|naming|planned|future)\b"
)
_SENTENCE_END_PATTERN = re.compile(r"(?<!e\.g)(?<!i\.e)[.!?]\**\s")


class Passage(Struct, frozen=True):
    """A heading, a paragraph, a list item, a table row, or one line of a code block."""

    line: int  # the number of its first line
    text: str
    heading: str = ""  # the nearest heading, which is its own title for a heading
    introduction: str = ""  # the paragraph that introduces its list or code block
    heading_level: int = 0  # 0 unless it is a heading
    language: str | None = None  # None outside a code block
    block_line: int = 0  # the line of its code block's opening fence

    @property
    def is_code(self) -> bool:
        return self.language is not None

    @property
    def is_shell(self) -> bool:
        return self.language in _SHELL_LANGUAGES

    def get_line_number(self, offset: int) -> int:
        """Return the number of the line that contains `text[offset]`."""
        return self.line + self.text.count("\n", 0, offset)

    def get_context(self, offset: int) -> str:
        """Return the sentence at `text[offset]` and what introduces it, without code spans."""
        ends = [match.end() for match in _SENTENCE_END_PATTERN.finditer(self.text)]
        start = max((end for end in ends if end <= offset), default=0)
        end = min((end for end in ends if end > offset), default=len(self.text))
        heading = self.heading if _EXAMPLE_HEADING_PATTERN.search(self.heading) else ""
        return CODE_SPAN_PATTERN.sub("", f"{heading} {self.introduction} {self.text[start:end]}")


def parse_passages(text: str) -> list[Passage]:
    """Return the user's passages in `text`: no front matter, comments or generated text."""
    text = _FRONT_MATTER_PATTERN.sub(lambda match: "\n" * match[0].count("\n"), text)
    return list(_iter_passages(text.split("\n")))


def _iter_passages(lines: list[str]) -> Iterator[Passage]:
    heading = introduction = previous_text = ""
    index = 0
    while index < len(lines):
        line = lines[index]
        end_index = index + 1
        if line.strip() == BEGIN_MARKER:
            end_index = _find_line(lines, index, END_MARKER) + 1
        elif line.lstrip().startswith("<!--"):
            end_index = _find_line(lines, index, "-->") + 1
        elif closing_index := code_fences.find_closing_fence(lines, index):
            language = re.split(r"[`~]{3,} *", line)[-1].strip().lower()
            for number, code in enumerate(lines[end_index:closing_index], end_index + 1):
                if code.strip():
                    yield Passage(number, code, heading, previous_text, 0, language, index + 1)
            end_index = closing_index + 1
        elif match := _HEADING_PATTERN.match(line):
            heading = match[2].strip()
            introduction = previous_text = ""
            yield Passage(index + 1, heading, heading, heading_level=len(match[1]))
        elif line.strip():
            while end_index < len(lines) and _is_continuation(lines[end_index]):
                end_index += 1
            previous_text = "\n".join(lines[index:end_index])
            is_item = bool(_ITEM_PATTERN.match(line))
            yield Passage(index + 1, previous_text, heading, introduction if is_item else "")
            if not is_item:
                introduction = previous_text if previous_text.rstrip("* ").endswith(":") else ""
        index = end_index


def is_generated(text: str) -> bool:
    """Return whether ba-sidecar rendered all of `text`, and not only a block in it."""
    return BEGIN_MARKER not in text and has_checksum_line(text.rstrip().rpartition("\n")[2])


def _find_line(lines: list[str], start_index: int, substring: str) -> int:
    """Return the index of the next line that contains `substring`, or else `start_index`."""
    indexes = range(start_index, len(lines))
    return next((index for index in indexes if substring in lines[index]), start_index)


def _is_continuation(line: str) -> bool:
    """Return whether `line` continues the paragraph or list item on the previous line."""
    content = line.strip()
    starts_passage = content.startswith(("```", "~~~", "<!--", "#")) or _ITEM_PATTERN.match(line)
    return bool(content) and not starts_passage
