"""Find the words of a model's text that come from a single task."""

import re
from collections.abc import Sequence

from sidecar.core.answer_masking import QUOTED_TEXT_PATTERN
from sidecar.diagnosis.cases import RunCase

MAX_ANSWER_LENGTH = 200

# Words with a digit, and capitalized words inside a sentence.
_VALUE = r"(?<![\w.,/:-])(?=[\w.,/:-]*\d)\w[\w.,/:-]*\w|(?<=[a-z,] )[A-Z][a-z]+\b"
_VALUE_PATTERN = re.compile(rf"{QUOTED_TEXT_PATTERN}|{_VALUE}")
_UNQUOTED_VALUE_PATTERN = re.compile(_VALUE)
_IDENTIFIER_PATTERN = re.compile(r"\b\w+(?:[_./]\w+)+")
# A string in JSON that is not a key, a call's argument, or what a verifier says that it expected.
_ANSWER_PATTERN = re.compile(r'"[^"]*":|"([^"]*)"|\w=([^,()\[{\n]+)')
_STATED_ANSWER_PATTERN = re.compile(r"(?im)\bexpected: +['\"]?([^'\",\n]+)")


def find_task_values(text: str, cases: Sequence[RunCase], *, identifiers: bool) -> list[str]:
    """Return the values, names and answers in `text` that exactly one task of `cases` has.

    If `identifiers`, file and variable names count too.
    """
    texts_by_task: dict[str, str] = {}
    for case in cases:
        parts = (case.task_id, case.instructions, case.task, case.join_steps(), case.diff)
        previous_text = texts_by_task.get(case.task_id, "")
        texts_by_task[case.task_id] = "\n".join(
            (previous_text, *parts, case.evidence, case.expected)
        )
    candidates = [value.strip("\"'`") for value in _VALUE_PATTERN.findall(text)]
    candidates += _UNQUOTED_VALUE_PATTERN.findall(text)
    if identifiers:
        candidates += _IDENTIFIER_PATTERN.findall(text)
    for case in cases:
        # With a single task, only the instructions show that a word is ordinary vocabulary.
        vocabulary = case.instructions if len(texts_by_task) == 1 else ""
        candidates += (
            answer
            for answer in _list_answers(case)
            if _has_whole_words(text, answer) and not _has_whole_words(vocabulary, answer)
        )
    tool_names = "\n".join(name for case in cases for name in case.tool_names)
    return [
        value
        for value in dict.fromkeys(candidates)
        if len(value) > 1
        and not _has_whole_words(tool_names, value)
        and sum(_has_whole_words(task_text, value) for task_text in texts_by_task.values()) == 1
    ]


def _list_answers(case: RunCase) -> list[str]:
    """Return the expected result of `case`, and the values in it."""
    answers = [case.expected, *map("".join, _ANSWER_PATTERN.findall(case.expected))]
    answers += _STATED_ANSWER_PATTERN.findall(case.evidence)
    return [answer.strip() for answer in answers if 2 < len(answer.strip()) <= MAX_ANSWER_LENGTH]


def _has_whole_words(text: str, value: str) -> bool:
    """Return whether `value` occurs in `text` as whole words, in any case."""
    pattern = rf"(?<![^\W_]){re.escape(value)}(?![^\W_])"
    return bool(re.search(pattern, text, re.IGNORECASE))
