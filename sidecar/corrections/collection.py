"""Add the corrections in typed messages to a project's store."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sidecar.core import redaction
from sidecar.corrections.store import edit_store, load_store
from wrappers.episode import Episode, UserMessage
lazy from sidecar.corrections import model_search
lazy from sidecar.corrections.explicit import find_explicit_instructions, split_sentences
lazy from sidecar.corrections.rule_text import format_rule_text
lazy from sidecar.llm.session import ModelSession

MIN_SEARCHED_LENGTH = 12  # characters; a shorter message is an answer, such as "yes, do it"


def list_user_messages(episodes: Iterable[Episode | None]) -> list[UserMessage]:
    """Return the distinct messages of `episodes` in time order, except benchmark prompts."""
    messages = {
        message.key: message
        for episode in episodes
        if episode and not episode.task_id
        for message in episode.user_messages
    }
    return sorted(messages.values(), key=lambda message: message.timestamp)


def collect_explicit(root: Path, messages: Sequence[UserMessage]) -> None:
    """Store the explicit instructions in `messages`, and count restatements of stored ones."""
    instructions = [
        (format_rule_text(rule), redaction.sanitize_line(quote), message)
        for message in messages
        for rule, quote in find_explicit_instructions(message.text)
    ]
    if not (instructions or (messages and load_store(root).corrections)):
        return
    with edit_store(root) as store:
        for rule, quote, message in instructions:
            store.add_instruction(rule, quote, message)
        for message in messages:
            for sentence in split_sentences(message.text):
                for correction in store.corrections.values():
                    if "?" not in sentence and correction.is_restated_by(sentence):
                        correction.add_occurrence(message)


def collect_implicit(root: Path, messages: Sequence[UserMessage], session: ModelSession) -> None:
    """Store the instructions that a model finds in those `messages` that it has not yet read."""
    messages = list_unsearched_messages(root, messages, session.caller.name)
    if not messages:
        return
    instructions, searched_messages = model_search.search_messages(messages, session)
    if not searched_messages:
        return
    known_rules = [correction.rule for correction in load_store(root).corrections.values()]
    new_rules = [instruction.rule for instruction in instructions]
    matches = model_search.match_restatements(new_rules, known_rules, session)
    with edit_store(root) as store:
        for rule, quote, message in instructions:
            store.add_instruction(rule, quote, message, same_as=matches.get(rule, ""))
        searched_keys = store.searched_keys.setdefault(session.caller.name, set())
        searched_keys.update(message.key for message in searched_messages)


def estimate_call_count(root: Path, messages: Sequence[UserMessage], session: ModelSession) -> int:
    """Estimate the calls of `collect_implicit`: one for each batch, and one to merge results."""
    messages = list_unsearched_messages(root, messages, session.caller.name)
    batch_count = len(model_search.split_into_batches(messages, session))
    return batch_count + 1 if batch_count else 0


def list_unsearched_messages(
    root: Path, messages: Sequence[UserMessage], model_name: str
) -> list[UserMessage]:
    """Return the `messages` that may hold an instruction, and that the model has not read."""
    searched_keys = load_store(root).searched_keys.get(model_name, set())
    return [
        message
        for message in messages
        if len(message.text) >= MIN_SEARCHED_LENGTH and message.key not in searched_keys
    ]
