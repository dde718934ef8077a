"""A client for OpenAI-compatible endpoints, which adapts to what each one supports."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import openai
from msgspec import DecodeError

from wrappers.llm import OPENAI_BASE_URL, chat_completions, responses
from wrappers.llm.completion import ChatMessage, Completion, ModelError, classify_error

RETRY_DELAY_SECONDS = (0.5, 1, 2)  # for the faults that the OpenAI library does not detect
RATE_LIMIT_DELAY_SECONDS = (10, 30, 60)  # rate limits are usually per minute
CONNECT_TIMEOUT_SECONDS = 10


class ModelClient:
    """Requests completions from `model` at `base_url`.

    It uses the Responses API at OpenAI, and at a server whose error asks for it. Otherwise it uses
    Chat Completions. Without `should_retry`, it repeats only a request whose form was rejected.
    """

    def __init__(
        self,
        model: str,
        base_url: str,
        api_key: str,
        *,
        should_retry: bool,
        timeout_seconds: float | None = None,
        temperature: float | None = None,
        allows_parallel_tool_calls: bool = True,
        report_progress: Callable[[str], object] = lambda _: None,
    ) -> None:
        self.base_url = base_url
        self._parameters: dict[str, Any] = {"model": model}
        if temperature is not None:
            self._parameters["temperature"] = temperature
        if not allows_parallel_tool_calls:
            self._parameters["parallel_tool_calls"] = False
        self._should_retry = should_retry
        self._report_progress = report_progress
        self._client = openai.OpenAI(
            base_url=base_url,
            api_key=api_key or "none",  # a local server needs no key, but the library requires one
            timeout=openai.Timeout(timeout_seconds, connect=CONNECT_TIMEOUT_SECONDS),
            # The library retries HTTP errors itself, and honours Retry-After.
            max_retries=len(RETRY_DELAY_SECONDS) if should_retry else 0,
        )
        self.uses_responses = base_url.rstrip("/") == OPENAI_BASE_URL

    def close(self) -> None:
        self._client.close()

    def request_completion(
        self, messages: Sequence[ChatMessage], tools: Sequence[ChatMessage] = ()
    ) -> Completion:
        """Return the reply to `messages`. Raise `ModelError` when no retry remains."""
        delays = list(RATE_LIMIT_DELAY_SECONDS) if self._should_retry else []
        while True:
            try:
                return self._send_with_retries(messages, tools)
            except ModelError as error:
                if error.kind == "rate limit" and delays:
                    self._report_progress(f"rate limited; waiting {delays[0]} s")
                    time.sleep(delays.pop(0))
                elif error.kind == "temperature" and "temperature" in self._parameters:
                    self._report_progress("the model rejects a temperature; using its default")
                    del self._parameters["temperature"]
                elif error.kind == "needs responses" and not self.uses_responses:
                    self.uses_responses = True
                else:
                    raise

    def _send_with_retries(
        self, messages: Sequence[ChatMessage], tools: Sequence[ChatMessage]
    ) -> Completion:
        """Send a request, and repeat it if a response with status 200 reports a temporary fault."""
        delays = list(RETRY_DELAY_SECONDS) if self._should_retry else []
        while True:
            try:
                return self._send_request(messages, tools)
            except ModelError as error:
                if error.kind not in ("transient", "rate limit") or not delays:
                    raise
                time.sleep(delays.pop(0))
            except DecodeError as error:
                raise ModelError(f"sent no completion: {error}") from None
            except openai.APIStatusError as error:
                # The exception's own message omits a body that is a JSON list.
                message = f"HTTP {error.status_code}: {error.body}"
                raise ModelError(message, classify_error(error.status_code, error.body)) from None
            except openai.APIError as error:
                raise ModelError(str(error), "transient") from None

    def _send_request(
        self, messages: Sequence[ChatMessage], tools: Sequence[ChatMessage]
    ) -> Completion:
        """Send one request and decode the raw response, which the library does not validate."""
        if self.uses_responses:
            request = self._parameters | responses.build_request(messages, tools)
            response = self._client.responses.with_raw_response.create(**request)
            return responses.decode_response(response.http_response.content)
        request = self._parameters | {"messages": messages, "tools": tools or openai.omit}
        chat_response = self._client.chat.completions.with_raw_response.create(**request)
        return chat_completions.decode_response(chat_response.http_response.content)
