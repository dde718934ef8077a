"""Fitting a run into a model's context."""

from random import Random

import pytest

from bayes import Trajectory
from sidecar.core.text_shortening import shorten_text
from sidecar.core.transcript_redaction import redact_transcript
from sidecar.diagnosis.cases import build_case
from sidecar.diagnosis.condensing import format_case
from sidecar.llm.quotations import is_quoted_from
from wrappers.transcript import Message, ToolUse, Transcript, VerifierEvidence


def build_long_case(rng):
    def generate_text(max_line_count):
        return "some ordinary output\n" * rng.randint(1, max_line_count)

    tool_uses = [ToolUse("bash", {"command": "ls"}, result=generate_text(90)) for _ in range(120)]
    tool_uses[20] = ToolUse("edit_file", {"path": "rates.py"}, result="ok")
    tool_uses[40] = ToolUse("bash", {"command": "make"}, result="no compiler", is_error=True)
    messages = [Message("assistant", generate_text(3), [tool_use]) for tool_use in tool_uses]
    messages = [Message("user", "Fix the rates."), *messages, Message("assistant", "I give up.")]
    output = f"{generate_text(900)}\nE   KeyError: rate\n{generate_text(900)}"
    transcript = Transcript("", "", messages, evidence=VerifierEvidence(output, expected=[7, 11]))
    return build_case(Trajectory("a"), redact_transcript(transcript), "", str)


@pytest.mark.parametrize("max_length", [2500, 8000, 40_000])
def test_long_run_keeps_task_errors_writes_and_ending(max_length):
    rng = Random(max_length)
    for _ in range(3):
        text = format_case(build_long_case(rng), max_length)
        assert 0.6 * max_length < len(text) <= max_length
        for part in (
            "Fix the rates.",
            "rates.py",
            "no compiler",
            "I give up.",
            "KeyError",
            "[7,11]",
        ):
            assert part in text


def test_shortening_splits_no_token_and_keeps_text_without_spaces():
    for max_length in range(20, 120):
        words = shorten_text("token=abcdef123456 " * 20, max_length).split()
        assert set(words) <= {"token=abcdef123456", "[...]"}
    assert shorten_text("漢字" * 500, 100).count("漢") > 30


def test_secret_argument_is_redacted():
    tool_use = ToolUse("login", {"user": "ana", "options": {"password": "open sesame"}})
    transcript = redact_transcript(Transcript("", messages=[Message("assistant", "", [tool_use])]))
    (redacted_use,) = transcript.iter_tool_uses()
    assert redacted_use.arguments == {"user": "ana", "options": {"password": "[redacted]"}}


@pytest.mark.parametrize(
    ("quote", "is_found"),
    [
        ("the \u201cgold\u201d tier", True),
        ("You have ... no bags", True),
        ("no bags ... You have", False),
        ("the silver tier", False),
        ("...", False),
        ("", False),
    ],
)
def test_quotation(quote, is_found):
    assert is_quoted_from(quote, 'You have the "gold"\ntier, and no bags.') == is_found
