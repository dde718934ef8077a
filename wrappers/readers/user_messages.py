"""Collect the messages that a person typed, while a reader splits a conversation into episodes."""

from msgspec import Struct

from bayes.hashing import compute_digest
from wrappers.episode import Episode, UserMessage, UserMessageKind, parse_timestamp
from wrappers.parsing.typed_text import extract_typed_text

# In characters. Truncation is at a space, because redaction would not match a partial secret.
MAX_CONTEXT_LENGTH = 200


class UserMessageTracker(Struct):
    """The state that outlasts a turn. It is saved in the cursor between reads."""

    context: str = ""  # the agent's latest text or tool call
    is_interrupted: bool = False  # whether the person has stopped the agent since their message

    def record_agent_text(self, text: str) -> None:
        is_long = len(text) > MAX_CONTEXT_LENGTH
        self.context = text[-MAX_CONTEXT_LENGTH:].partition(" ")[2] if is_long else text

    def record_tool_call(self, name: object, argument: object) -> None:
        text = f"{name}: {argument or ''}"
        is_long = len(text) > MAX_CONTEXT_LENGTH
        self.context = text[:MAX_CONTEXT_LENGTH].rpartition(" ")[0] if is_long else text

    def add_message(
        self,
        episode: Episode,
        text: str,
        conversation_id: str,
        timestamp: object,
        kind: UserMessageKind = "prompt",
    ) -> None:
        """Append the typed part of `text`, if any, to `episode`. `timestamp` is in ISO 8601."""
        if self.is_interrupted and kind == "prompt":
            kind = "interrupt"
        self.is_interrupted = False
        if typed_text := extract_typed_text(text):
            seconds = parse_timestamp(timestamp)
            key = compute_digest(typed_text, seconds, size_bytes=8)
            message = UserMessage(typed_text, kind, self.context, conversation_id, seconds, key)
            episode.user_messages.append(message)
