"""The types of the lines in a Codex rollout."""

from typing import Any

from msgspec import Struct

from wrappers.episode import TokenCounts


class TokenUsage(Struct):
    """The token usage of one model call, or a running total."""

    input_tokens: int = 0  # includes cached tokens
    output_tokens: int = 0

    def get_token_counts(self) -> TokenCounts:
        return self.input_tokens, self.output_tokens


class TokenCountInfo(Struct):
    """The content of a token_count event."""

    total_token_usage: TokenUsage
    last_token_usage: TokenUsage


class RolloutItem(Struct):
    """The content of an item_completed event, such as a command or a file change."""

    type: str = ""
    id: Any = None
    command: Any = None
    cwd: Any = None
    status: Any = None
    exit_code: Any = None
    aggregated_output: Any = None
    changes: Any = None
    content: Any = None


class RolloutPayload(Struct):
    """The payload of a rollout line. It has the fields of every line type that the reader uses."""

    type: str = ""
    role: str = ""
    id: str | None = None
    session_id: str | None = None
    forked_from_id: str | None = None
    cwd: str = ""
    model: str | None = None
    turn_id: str | None = None
    root_turn_id: str | None = None
    response_id: str | None = None
    usage: TokenUsage | None = None
    thread_token_usage: TokenUsage | None = None
    info: TokenCountInfo | None = None
    item: RolloutItem | None = None
    started_at_ms: float | None = None
    error: Any = None
    history_mode: Any = None
    message: Any = None
    # The fields of a tool call, of its output and of an exec_command_end event.
    call_id: Any = None
    namespace: Any = None
    name: Any = None
    arguments: Any = None
    input: Any = None
    output: Any = None
    status: Any = None
    exit_code: Any = None
    aggregated_output: Any = None

    @property
    def is_subagent(self) -> bool:
        return self.session_id not in (None, self.id)


class RolloutLine(Struct):
    """One line of a rollout."""

    type: str
    payload: RolloutPayload
    timestamp: Any = None
