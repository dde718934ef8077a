"""A hook's input and output, and what differs between the harnesses that call it."""

import mmap
import os
import re
from pathlib import Path
from typing import Any

from msgspec import Struct, field

# Claude Code counts UTF-16 code units. Codex counts 2,500 tokens, of four UTF-8 bytes each.
MAX_OUTPUT_SIZE = 10_000


class HookOptions(Struct, frozen=True):
    """The arguments of the hook's command. Release 0.1.0 installed it with none."""

    is_codex: bool = False  # the hook's entry also disables Codex's output limit
    retry_count: int = 0


class HookEvent(Struct):
    """The fields of a harness's event that the hooks use."""

    name: str = field(name="hook_event_name")
    session_id: str = ""
    transcript_path: str | None = None
    cwd: str | None = None  # in Claude Code, it follows the agent's `cd`
    session_root_dir: str | None = None
    source: str = ""
    prompt: str = ""
    agent_id: str | None = None  # set in a subagent
    agent_type: str | None = None
    tool_input: dict[str, Any] = {}
    tool_response: Any = None
    error: str = ""
    is_interrupt: bool | None = None
    options: HookOptions = HookOptions()

    @property
    def is_codex(self) -> bool:
        return self.options.is_codex or Path(self.transcript_path or "").name.startswith("rollout-")

    def is_within_output_limit(self, text: str) -> bool:
        """Return whether the harness passes all of `text` to the model."""
        if self.options.is_codex:
            return True
        size = len(text.encode()) if self.is_codex else len(text.encode("utf-16-le")) // 2
        return size <= MAX_OUTPUT_SIZE

    def get_transcript_size(self) -> int:
        """Return the transcript's size in bytes, or 0 if the harness has not written it."""
        path = self.transcript_path or ""
        return os.path.getsize(path) if os.path.isfile(path) else 0

    def search_transcript(self, pattern: bytes, offset: int = 0) -> list[str]:
        """Return the group of each match of `pattern` in the transcript, from byte `offset`."""
        if not self.get_transcript_size():
            return []
        with (
            open(self.transcript_path or "", "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
        ):
            return [match.decode() for match in re.compile(pattern).findall(content, offset)]


class HookResponse(Struct):
    """The result of handling an event."""

    context: str = ""  # text for the agent
    block_reason: str = ""  # at Stop, makes the agent continue with this text
    user_message: str = ""  # shown to the user only
    error_message: str = ""  # saved for `doctor`

    def to_output(self, event_name: str) -> dict[str, object]:
        """Return the JSON object that both harnesses accept. It is empty if there is no text."""
        output: dict[str, object] = {}
        if self.context:
            details = {"hookEventName": event_name, "additionalContext": self.context}
            output["hookSpecificOutput"] = details
        if self.block_reason:
            output |= {"decision": "block", "reason": self.block_reason}
        if self.user_message:
            output["systemMessage"] = self.user_message
        return output
