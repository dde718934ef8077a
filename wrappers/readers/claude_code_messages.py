"""The message and line types of Claude Code's transcripts and headless output."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct, structs

from wrappers.episode import Episode, TokenCounts, TokensByCall, sum_token_counts
from wrappers.tool_calls import ToolCall, normalize_command

SYNTHETIC_MODEL = "<synthetic>"  # the model name on a message that the harness generated
INTERRUPT_PREFIX = "[Request interrupted by user"

# The types in `usage.iterations` whose tokens the top-level counts exclude.
_NESTED_ITERATION_TYPES = ("advisor_message", "compaction")
_EDIT_TOOLS = {"Edit", "Write", "MultiEdit", "NotebookEdit"}
# Tools that do not modify the working tree.
_READ_ONLY_TOOLS = {
    "Read",
    "Grep",
    "Glob",
    "LS",
    "LSP",
    "WebFetch",
    "WebSearch",
    "ToolSearch",
    "Skill",
    "TodoWrite",
    "TaskCreate",
    "TaskUpdate",
    "TaskList",
    "TaskGet",
    "AskUserQuestion",
}
# Claude Code's own plan and memory files.
_INTERNAL_PATH_PATTERN = re.compile(r"/\.claude/(plans|projects)/")
_EXIT_CODE_PATTERN = re.compile(r"Exit code (\d{1,3})\b\n?")


class ClaudeUsage(Struct, gc=False):
    """The token usage of one model call."""

    input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    output_tokens: int | None = 0

    def get_token_counts(self) -> TokenCounts:
        """Return the input tokens, including cached tokens, and the output tokens."""
        cached = (self.cache_read_input_tokens or 0) + (self.cache_creation_input_tokens or 0)
        return (self.input_tokens or 0) + cached, self.output_tokens or 0


class _IterationUsage(ClaudeUsage):
    type: Any = None


class ClaudeRequestUsage(ClaudeUsage):
    """The token usage of one API request, within which the server may make other model calls."""

    iterations: list[_IterationUsage] | None = None

    def get_total_token_counts(self) -> TokenCounts:
        """Return the top-level token counts plus those of the advisor and of compaction."""
        counts = self.get_token_counts()
        for iteration in self.iterations or ():
            if iteration.type in _NESTED_ITERATION_TYPES:
                counts = sum_token_counts([counts, iteration.get_token_counts()])
        return counts


class ClaudeModelUsage(ClaudeUsage, rename="camel"):
    """The total token usage of one model, with camelCase keys.

    The fields are repeated because msgspec does not rename inherited fields.
    """

    input_tokens: int | None = 0
    cache_read_input_tokens: int | None = 0
    cache_creation_input_tokens: int | None = 0
    output_tokens: int | None = 0


class _IncompleteResultFlags(Struct, rename="camel", gc=False):
    """If any of these is set, a result that is not an error does not imply exit status 0."""

    interrupted: Any = None
    background_task_id: Any = None
    return_code_interpretation: Any = None


ToolResultDetails = _IncompleteResultFlags | str | list[Raw] | float | bool | None


class _ToolInput(Struct, gc=False):
    command: Any = None
    file_path: Any = None
    run_in_background: Any = None
    old_string: Any = None
    new_string: Any = None
    content: Any = None


class ContentBlock(Struct, gc=False):
    """One block of a message, such as text, a tool call or a tool result."""

    type: str = ""
    id: Any = None
    name: Any = None
    text: Any = ""  # a string in every known block type
    input: _ToolInput | str | list[Any] | None = None
    tool_use_id: Any = None
    is_error: Any = None
    content: Raw = Raw(b'""')  # left undecoded, because it is large and rarely needed

    def to_tool_call(self, call_number: int, working_directory: str) -> ToolCall | None:
        """Convert this tool_use block. Return None if it cannot modify the working tree."""
        tool_name = str(self.name)
        if tool_name in _READ_ONLY_TOOLS:
            return None
        arguments = self.input if isinstance(self.input, _ToolInput) else _ToolInput()
        if tool_name in _EDIT_TOOLS:
            path = str(arguments.file_path or "")
            if _INTERNAL_PATH_PATTERN.search(path):
                return None
            texts = (arguments.old_string, arguments.content or arguments.new_string)
            old_text, new_text = (text if isinstance(text, str) else None for text in texts)
            return ToolCall(
                "edit", path, str(self.id), call_number, old_text=old_text, new_text=new_text
            )
        if tool_name != "Bash":
            return ToolCall("other", model_call_number=call_number)
        # The result of a background command is only a notice. Without an id, it is never matched.
        tool_call_id = "" if arguments.run_in_background else str(self.id)
        command = normalize_command(arguments.command)
        return ToolCall(
            "command", command, tool_call_id, call_number, working_directory=working_directory
        )

    def record_tool_result(self, episode: Episode, details: ToolResultDetails) -> None:
        """Apply this tool_result block to the matching tool call in `episode`, if there is one."""
        tool_call = episode.find_tool_call(self.tool_use_id)
        if not tool_call:
            return
        if tool_call.kind == "edit":
            tool_call.exit_status = 1 if self.is_error else 0
        elif self.is_error:
            # A denied command is also an error, but has no exit code.
            output = self._decode_output()
            if match := _EXIT_CODE_PATTERN.match(output):
                tool_call.ended(int(match[1]), output[match.end() :])
        elif not (isinstance(details, _IncompleteResultFlags) and any(structs.astuple(details))):
            # The output matters only if the exit status could have masked a failure.
            needs_output = "|" in tool_call.text or tool_call.may_mask_check
            tool_call.ended(0, self._decode_output() if needs_output else "")

    def _decode_output(self) -> str:
        content = msgspec.json.decode(str(self.content, errors="replace"))
        parts = content if isinstance(content, list) else [{"text": content}]
        return "\n".join(str(part.get("text", "")) for part in parts if isinstance(part, dict))


class ClaudeMessage(Struct, gc=False):
    """A user or assistant message."""

    id: str = ""
    model: str = ""
    content: str | list[ContentBlock] | None = None
    stop_reason: str | None = None
    usage: ClaudeRequestUsage | None = None

    def get_blocks(self) -> list[ContentBlock]:
        if isinstance(self.content, str):
            return [ContentBlock("text", text=self.content)]
        return self.content or []

    def ends_with_text(self) -> bool:
        content = self.content
        return bool(content and (isinstance(content, str) or content[-1].type == "text"))

    def record_tool_calls(
        self, episode: Episode, call_number: int, working_directory: str = ""
    ) -> bool:
        """Add this reply's tool calls to `episode`, and return whether it calls any tool."""
        has_tool_calls = False
        for block in self.get_blocks():
            if block.type == "tool_use":
                has_tool_calls = True
                if tool_call := block.to_tool_call(call_number, working_directory):
                    episode.add_tool_call(tool_call)
        return has_tool_calls

    def record_usage(self, tokens_by_call: TokensByCall, call_id: str) -> bool:
        """Store this reply's usage under `call_id`, and return whether `call_id` is new.

        Each block of a reply repeats the usage, and only the last one counts all output tokens.
        """
        counts = self.usage.get_total_token_counts() if self.usage else (0, 0)
        previous_counts = tokens_by_call.get(call_id)
        if not previous_counts or counts > previous_counts:
            tokens_by_call[call_id] = counts
        return not previous_counts


class TranscriptAttachment(Struct, gc=False):
    """Context that the harness adds to a conversation, such as hook output or a skill listing."""

    type: str = ""
    names: Any = None
    prompt: Any = None  # of a message that was typed during a turn
    is_meta: Any = msgspec.field(default=None, name="isMeta")
    content: Raw = Raw(b'""')


class SubagentLine(Struct, rename="camel", gc=False):
    """A line of a subagent's transcript, as a progress line repeats it."""

    type: str = ""
    uuid: str = ""
    message: ClaudeMessage | None = None
    tool_use_result: ToolResultDetails = None


class ProgressData(Struct, rename="camel", gc=False):
    """The `data` of a progress line. That of a subagent holds a line of its transcript."""

    message: SubagentLine | str | None = None
    agent_id: Any = None


class TranscriptLine(Struct, rename="camel", gc=False):
    """One line of a transcript."""

    type: str
    subtype: Any = None
    uuid: str = ""
    timestamp: Any = None
    cwd: str | None = None
    session_id: str = ""
    request_session_id: str | None = None
    prompt_id: str | None = None
    turn_origin: Any = None
    message: ClaudeMessage | None = None
    tool_use_result: ToolResultDetails = None
    attachment: TranscriptAttachment | None = None
    data: ProgressData | str | list[Raw] | float | bool | None = None
    is_api_error_message: bool | None = None
    is_compact_summary: bool | None = None
    is_meta: bool | None = None
    is_sidechain: bool | None = None
    agent_id: Any = None
    model_usage: dict[str, ClaudeModelUsage] | None = None
