"""Decode the responses of the Chat Completions API."""

from msgspec import Struct, json

from wrappers.llm.completion import (
    ChatMessage,
    Completion,
    ModelError,
    build_aborted_error,
    build_embedded_error,
)

_ABORTED_FINISH_REASONS = ("error", "aborted", "insufficient_system_resource", "content_filter")


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _Choice(Struct):
    message: ChatMessage
    finish_reason: str | None = None


class _ChatResponse(Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: object = None


def decode_response(content: bytes) -> Completion:
    """Return the completion in `content`. Raise `ModelError` if it is missing or aborted."""
    response = json.decode(content, type=_ChatResponse)
    if response.error:
        raise build_embedded_error(response.error)
    if not response.choices:
        raise ModelError("sent no completion: `choices` is empty")
    choice = response.choices[0]
    if choice.finish_reason in _ABORTED_FINISH_REASONS:
        raise build_aborted_error(choice.finish_reason)
    message = choice.message
    if isinstance(parts := message.get("content"), list):
        text_parts = (part for part in parts if isinstance(part, dict) and "text" in part)
        message["content"] = "".join(str(part["text"]) for part in text_parts)
    usage = response.usage or _Usage()
    return Completion(
        message,
        is_truncated=choice.finish_reason == "length",
        input_tokens=usage.prompt_tokens or 0,
        output_tokens=usage.completion_tokens or 0,
        model=response.model or "",
    )
