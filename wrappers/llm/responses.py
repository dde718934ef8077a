"""Translate between Chat Completions messages and OpenAI's Responses API."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct, convert, json

from wrappers.llm.completion import (
    ChatMessage,
    Completion,
    build_aborted_error,
    build_embedded_error,
)

# The key of an assistant message that holds the original output items. They are sent back
# unchanged, because a reasoning model needs its encrypted reasoning on later turns.
OUTPUT_ITEMS_KEY = "response_output"


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _IncompleteDetails(Struct):
    reason: str | None = None


class _Response(Struct):
    status: str = "completed"
    output: list[dict[str, Any]] = []
    incomplete_details: _IncompleteDetails | None = None
    usage: _Usage | None = None
    model: str | None = None
    error: object = None


class _ContentPart(Struct):
    type: str
    text: str = ""


class _OutputItem(Struct):
    type: str
    content: list[_ContentPart] | None = None
    call_id: str = ""
    name: str = ""
    arguments: object = ""


def build_request(messages: Sequence[ChatMessage], tools: Sequence[ChatMessage]) -> dict[str, Any]:
    """Return the parameters that send `messages` and `tools` without storing the response."""
    request = {
        "input": [item for message in messages for item in _convert_message(message)],
        "store": False,
    }
    if tools:
        # Strict mode is the default here, and would make every optional argument required.
        request["tools"] = [
            {"type": "function", "strict": False, **tool["function"]} for tool in tools
        ]
    return request


def decode_response(content: bytes) -> Completion:
    """Return the completion in `content`. Raise `ModelError` if it failed or was aborted."""
    response = json.decode(content, type=_Response)
    if response.error:
        raise build_embedded_error(response.error)
    details = response.incomplete_details or _IncompleteDetails()
    is_truncated = details.reason == "max_output_tokens"
    if response.status != "completed" and not is_truncated:
        raise build_aborted_error(details.reason or response.status)
    items = convert(response.output, list[_OutputItem])
    parts = [part for item in items if item.type == "message" for part in item.content or ()]
    if any(part.type == "refusal" for part in parts):
        raise build_aborted_error("refusal")
    tool_calls = [
        {"id": item.call_id, "function": {"name": item.name, "arguments": item.arguments}}
        for item in items
        if item.type == "function_call"
    ]
    message: ChatMessage = {
        "role": "assistant",
        "content": "".join(part.text for part in parts),
        "tool_calls": tool_calls,
    }
    # The API rejects a reasoning item that no message or call follows.
    if parts or tool_calls:
        message[OUTPUT_ITEMS_KEY] = response.output
    usage = response.usage or _Usage()
    model = response.model or ""
    return Completion(message, is_truncated, usage.input_tokens, usage.output_tokens, model)


def _convert_message(message: ChatMessage) -> Iterator[dict[str, Any]]:
    """Yield the input items for `message`."""
    if OUTPUT_ITEMS_KEY in message:
        yield from message[OUTPUT_ITEMS_KEY]
    elif message["role"] == "tool":
        call_id = message["tool_call_id"]
        yield {"type": "function_call_output", "call_id": call_id, "output": message["content"]}
    else:
        if message.get("content"):
            yield {"role": message["role"], "content": message["content"]}
        for tool_call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": tool_call["id"], **tool_call["function"]}
