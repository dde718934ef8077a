"""Find the messages that a person typed in a Claude Code transcript."""

import re

import msgspec

from wrappers.episode import Episode
from wrappers.parsing.chat_messages import extract_text
from wrappers.readers.claude_code_messages import INTERRUPT_PREFIX, ContentBlock, TranscriptLine
from wrappers.readers.user_messages import UserMessageTracker

_REJECTION_MARKER = re.compile(rb"To tell you how to proceed, the user said:")
# Claude Code may append a note for the model.
_REJECTION_PATTERN = re.compile(
    r"(?:The user doesn't want to|Permission for this tool use)[^\n]*the user said:\s"
    r"(.*?)(?:\n\nNote: The user|\Z)",
    re.DOTALL,
)


class ClaudeMessageTracker(UserMessageTracker):
    """Collects prompts, messages typed during a turn, and reasons for rejecting a tool call."""

    def record_line(self, line: TranscriptLine, episode: Episode, is_prompt: bool) -> None:
        """Apply `line`, which belongs to `episode`. If `is_prompt`, it is the first line."""
        if line.is_sidechain:
            return
        if not line.message:
            attachment = line.attachment
            if attachment and attachment.type == "queued_command" and not attachment.is_meta:
                text = extract_text(attachment.prompt)
                self.add_message(episode, text, line.session_id, line.timestamp)
            return
        blocks = line.message.get_blocks()
        if line.type == "assistant":
            for block in blocks:
                self._record_reply_block(block)
        elif is_prompt:
            if line.turn_origin != "scheduled":
                text = "\n".join(str(block.text) for block in blocks)
                self.add_message(episode, text, line.session_id, line.timestamp)
        else:
            for block in blocks:
                if block.is_error and (reason := _extract_rejection_reason(block)):
                    self.add_message(episode, reason, line.session_id, line.timestamp, "rejection")
                elif block.text and str(block.text).startswith(INTERRUPT_PREFIX):
                    self.is_interrupted = True

    def _record_reply_block(self, block: ContentBlock) -> None:
        if block.type == "text":
            self.record_agent_text(str(block.text))
        elif block.type == "tool_use":
            command = getattr(block.input, "command", None)
            self.record_tool_call(block.name, command or getattr(block.input, "file_path", None))


def _extract_rejection_reason(block: ContentBlock) -> str:
    """Return the person's message in the tool result `block`, or "" if it has none."""
    if not _REJECTION_MARKER.search(block.content):
        return ""
    content = msgspec.json.decode(str(block.content, errors="replace"))
    match = _REJECTION_PATTERN.match(extract_text(content))
    return match[1] if match else ""
