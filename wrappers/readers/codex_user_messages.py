"""Find the messages that a person typed in a Codex rollout."""

from wrappers.episode import Episode
from wrappers.parsing.chat_messages import extract_text
from wrappers.readers.codex_payloads import RolloutLine
from wrappers.readers.user_messages import UserMessageTracker


class CodexMessageTracker(UserMessageTracker):
    """Reads events, because the model's input also has generated text in the user's role.

    Rejecting a command interrupts the turn, so the reason is the next prompt.
    """

    def record_line(self, line: RolloutLine, episode: Episode, thread_id: str) -> None:
        """Apply `line`, which belongs to `episode`."""
        payload = line.payload
        if payload.type in ("function_call", "custom_tool_call"):
            self.record_tool_call(payload.name, payload.arguments or payload.input)
        elif line.type == "event_msg":
            item = payload.item if payload.type == "item_completed" else None
            event_type = item.type if item else payload.type
            content = item.content if item else payload.message
            if event_type in ("user_message", "UserMessage"):
                self.add_message(episode, extract_text(content), thread_id, line.timestamp)
            elif event_type in ("agent_message", "AgentMessage"):
                self.record_agent_text(extract_text(content))
            elif event_type == "turn_aborted":
                self.is_interrupted = True
