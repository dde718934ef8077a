"""Redact the secrets in a transcript, and bound its size."""

from functools import partial
from typing import Any

from msgspec import structs

from sidecar.core import redaction
from sidecar.core.text_shortening import shorten_text
from wrappers.transcript import Message, ToolUse, Transcript, VerifierEvidence

MAX_TEXT_LENGTH = 30_000
MAX_TOOL_TEXT_LENGTH = 4000  # for one argument of a tool, or one of many results
MAX_RESULTS_LENGTH = 100_000  # shared by the results of a transcript that has few
MAX_MESSAGES = 400  # at each end of a transcript
MAX_DEPTH = 20  # of nested arguments


def redact_transcript(transcript: Transcript) -> Transcript:
    """Return a copy of `transcript` that may be stored locally, or sent to the user's model."""
    messages = transcript.messages
    if len(messages) > 2 * MAX_MESSAGES:
        messages = messages[:MAX_MESSAGES] + messages[-MAX_MESSAGES:]
    tool_use_count = sum(len(message.tool_uses) for message in messages)
    result_length = max(MAX_TOOL_TEXT_LENGTH, MAX_RESULTS_LENGTH // max(1, tool_use_count))
    redact_tool_use = partial(_redact_tool_use, result_length=result_length)
    return Transcript(
        transcript.run_id,
        redact_text(transcript.system_prompt),
        [
            Message(each.role, redact_text(each.text), list(map(redact_tool_use, each.tool_uses)))
            for each in messages
        ],
        redact_text(transcript.final_answer),
        redact_text(transcript.diff),
        transcript.evidence and redact_evidence(transcript.evidence),
    )


def redact_evidence(evidence: VerifierEvidence) -> VerifierEvidence:
    """Return a copy of `evidence` without secrets."""
    tool_uses = evidence.expected_tool_uses
    return structs.replace(
        evidence,
        output=redact_text(evidence.output),
        explanation=redact_text(evidence.explanation),
        expected=_redact_value(evidence.expected),
        actual=evidence.actual and redact_text(evidence.actual),
        expected_tool_uses=tool_uses and list(map(_redact_tool_use, tool_uses)),
    )


def redact_text(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    """Return about `max_length` characters of `text` as valid Unicode, without secrets."""
    text = shorten_text(text, max_length).encode(errors="replace").decode()
    return redaction.redact_secrets(text)


def _redact_tool_use(tool_use: ToolUse, result_length: int = MAX_TOOL_TEXT_LENGTH) -> ToolUse:
    return ToolUse(
        redact_text(tool_use.name),
        _redact_value(tool_use.arguments),
        result=tool_use.result and redact_text(tool_use.result, result_length),
        is_error=tool_use.is_error,
    )


def _redact_value(value: Any, depth: int = 0) -> Any:
    """Return the JSON `value` with its strings redacted, and the values of its secret keys."""
    if depth > MAX_DEPTH:
        return None
    if isinstance(value, dict):
        return {
            redact_text(str(key)): redaction.REDACTED_PLACEHOLDER
            if redaction.SECRET_NAME_PATTERN.search(str(key))
            else _redact_value(item, depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_redact_value(item, depth + 1) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = redact_text(str(value), MAX_TOOL_TEXT_LENGTH)
    return value if isinstance(value, int | float) and text == str(value) else text
