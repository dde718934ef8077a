"""The agent loop: query the model and execute its tool calls, until it finishes or hits a limit."""

import logging
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from native.credentials import ApiCredentials
from native.memory import AgentMemory
from native.tools import (
    CodeRunCall,
    FileReadCall,
    FileWriteCall,
    FinishCall,
    NativeToolCall,
    RememberCall,
    ToolRegistry,
)
from native.transcript import NativeTranscript, RunStopped
from native.workspace import AgentWorkspace
from wrappers.llm.client import ModelClient
from wrappers.llm.completion import ChatMessage, Completion, ModelError
from wrappers.llm.responses import OUTPUT_ITEMS_KEY

log = logging.getLogger("native")

MAX_MALFORMED_REPLIES = 3  # consecutive
MALFORMED_REPLY_PROMPT = "That reply was empty, cut off, or not a valid tool call. Call a tool."


class AgentLimits(Struct):
    """The values of the command-line options of the same names."""

    max_turns: int
    max_tokens: int
    max_seconds: float
    code_seconds: float
    one_tool_call: bool


class NativeAgent(Struct):
    """Runs one task, and saves `transcript` to `runs_directory` after every step."""

    model_client: ModelClient
    workspace: AgentWorkspace
    memory: AgentMemory | None
    tools: ToolRegistry
    credentials: ApiCredentials
    limits: AgentLimits
    transcript: NativeTranscript
    runs_directory: Path
    malformed_reply_count: int = 0

    def run_until_stopped(self) -> NoReturn:
        """Run steps until one raises RunStopped or a limit is reached, which also raises it."""
        while True:
            self.run_step()
            self.transcript.ended = time.time()
            self.transcript.save_to_directory(self.runs_directory)
            if limit := self._find_reached_limit():
                raise RunStopped("limit", f"reached {limit}")

    def run_step(self) -> None:
        """Query the model once, and act on its reply."""
        reply = self._query_model()
        # Send every field back, because DeepSeek rejects a tool call without its reasoning_content.
        fields = {key: value for key, value in reply.message.items() if value not in (None, [])}
        message = {"role": "assistant", "content": "", **fields}
        self.transcript.messages.append(message)
        # A valid tool call resets the count.
        self.malformed_reply_count += 1
        text = str(message["content"]).strip()
        if raw_calls := message.pop("tool_calls", None):
            if not isinstance(raw_calls, list):
                raw_calls = [raw_calls]
            # Some servers, such as llama.cpp, ignore parallel_tool_calls.
            if self.limits.one_tool_call and len(raw_calls) > 1:
                raw_calls = raw_calls[:1]
                message.pop(OUTPUT_ITEMS_KEY, None)  # it would send the dropped calls back
            message["tool_calls"] = [
                self._normalize_tool_call(call, index) for index, call in enumerate(raw_calls)
            ]
            self._execute_tool_calls(message["tool_calls"])
        elif text and not reply.is_truncated and "<tool_call>" not in text:
            self._finish_run(text)
        else:
            self.transcript.messages.append({"role": "user", "content": MALFORMED_REPLY_PROMPT})

    def _find_reached_limit(self) -> str | None:
        """Return the name of the first limit that the run has reached."""
        if self.transcript.turns >= self.limits.max_turns:
            return "--max-turns"
        if self.transcript.input_tokens + self.transcript.output_tokens >= self.limits.max_tokens:
            return "--max-tokens"
        if self._get_remaining_seconds() <= 0:
            return "--max-seconds"
        if self.malformed_reply_count >= MAX_MALFORMED_REPLIES:
            return f"{MAX_MALFORMED_REPLIES} malformed replies in a row"
        return None

    def _query_model(self) -> Completion:
        """Request the next reply, and add its model name and token usage to the transcript."""
        transcript = self.transcript
        try:
            with self._apply_time_limit():
                reply = self.model_client.request_completion(transcript.messages, self.tools.specs)
        except ModelError as error:
            if error.kind == "context overflow":
                raise RunStopped("limit", "the model's context is full") from None
            raise RunStopped("provider error", f"{self.model_client.base_url}: {error}") from None
        transcript.model = reply.model or transcript.model
        transcript.turns += 1
        transcript.input_tokens += reply.input_tokens
        transcript.output_tokens += reply.output_tokens
        transcript.costs.append(reply.input_tokens + reply.output_tokens)
        transcript.ended = time.time()
        return reply

    def _execute_tool_calls(self, tool_calls: list[ChatMessage]) -> None:
        """Execute `tool_calls` in order, and append a result message for each."""
        has_failed = False
        for tool_call in tool_calls:
            function = tool_call["function"]
            summary = self.credentials.redact_keys(f"{function['name']} {function['arguments']}")
            log.info(summary[:100])
            try:
                call = self.tools.parse_call(function["name"], function["arguments"])
                self.malformed_reply_count = 0
                output, exit_code = self._dispatch_call(call, after_failure=has_failed)
                self.transcript.statuses[len(self.transcript.messages)] = exit_code
            except (ValueError, OSError, RuntimeError) as error:
                # RuntimeError comes from a symlink loop.
                output = f"Error: {getattr(error, 'strerror', None) or error}"
                has_failed = True
                _wrap_invalid_arguments(function)
            content = self.credentials.redact_keys(output)
            self.transcript.messages.append(
                {"role": "tool", "tool_call_id": tool_call["id"], "content": content}
            )

    def _dispatch_call(self, call: NativeToolCall, *, after_failure: bool) -> tuple[str, int]:
        """Execute `call`, and return the text for the model and an exit code.

        With `after_failure`, an earlier call in the same reply failed, so `finish` is rejected.
        """
        match call:
            case FileReadCall():
                return self.workspace.read_file(call.path), 0
            case FileWriteCall():
                return self.workspace.write_file(call.path, call.content), 0
            case CodeRunCall():
                timeout = min(self.limits.code_seconds, self._get_remaining_seconds())
                return self.workspace.run_code(call.argv, timeout)
            case RememberCall() if self.memory:
                return self.memory.add_note(call.layer, call.note), 0
            case FinishCall() if not after_failure:
                self._finish_run(call.answer)
        raise ValueError("not finished, since an earlier call failed")

    def _finish_run(self, answer: str) -> NoReturn:
        self.transcript.answer = answer
        self.transcript.ended = time.time()
        raise RunStopped("finished")

    def _normalize_tool_call(self, raw_call: Any, index: int) -> ChatMessage:
        """Return `raw_call` in the standard format.

        Some servers omit the id, or send the arguments as an object instead of a string.
        """
        call = raw_call if isinstance(raw_call, dict) else {}
        function = call["function"] if isinstance(call.get("function"), dict) else {}
        arguments = function.get("arguments") or {}
        if not isinstance(arguments, str):
            arguments = msgspec.json.encode(arguments).decode()
        return call | {
            "id": call.get("id") or f"call_{self.transcript.turns}_{index}",
            "type": "function",
            "function": {"name": str(function.get("name") or "unnamed"), "arguments": arguments},
        }

    def _get_remaining_seconds(self) -> float:
        return max(0, self.transcript.started + self.limits.max_seconds - time.time())

    @contextmanager
    def _apply_time_limit(self) -> Iterator[None]:
        """Raise RunStopped inside the `with` block when --max-seconds expires.

        This uses SIGALRM, because a socket never times out while the server sends blank lines.
        """
        remaining_seconds = self._get_remaining_seconds()

        def handle_alarm(*_: object) -> None:
            if remaining_seconds > self.limits.max_seconds / 2 or not self.transcript.turns:
                detail = f"no reply in {remaining_seconds:.0f} s; see --max-seconds"
                raise RunStopped("provider error", detail)
            raise RunStopped("limit", "reached --max-seconds")

        signal.signal(signal.SIGALRM, handle_alarm)
        signal.setitimer(signal.ITIMER_REAL, max(remaining_seconds, 0.001))
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)


def _wrap_invalid_arguments(function: ChatMessage) -> None:
    """Wrap the arguments of `function` in a JSON object, unless they already are one.

    Servers reject a conversation in which a tool call has any other arguments.
    """
    try:
        msgspec.json.decode(function["arguments"], type=ChatMessage)
    except ValueError, RecursionError:
        function["arguments"] = msgspec.json.encode({"invalid": function["arguments"]}).decode()
