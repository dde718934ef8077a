"""Ask a model for the lasting instructions in typed messages, and for their restatements."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import batched
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from sidecar.core import redaction
from sidecar.core.errors import SidecarError
from sidecar.corrections.rule_text import CODE_SPAN_PATTERN, format_rule_text
from sidecar.llm.session import InvalidReplyError, ModelSession
from sidecar.project.templates import render_template
from wrappers.episode import UserMessage

log = logging.getLogger("sidecar")

MAX_BATCH_MESSAGES = 100  # with more, a model overlooks instructions
MAX_MERGED_RULES = 40  # new rules in one request
MIN_QUOTE_LENGTH = 8


class Instruction(NamedTuple):
    """An instruction that a model found, with a quotation that `message` contains."""

    rule: str
    quote: str
    message: UserMessage


class SearchResult(NamedTuple):
    """The instructions that were found, and the messages that need no further request."""

    instructions: list[Instruction]
    searched_messages: list[UserMessage]


class _ReportedInstruction(Struct):
    message: int
    quote: str
    rule: str


class _SearchReply(Struct):
    instructions: list[_ReportedInstruction]


class _Duplicate(Struct):
    rule: int
    same_as: int


class _MergeReply(Struct):
    duplicates: list[_Duplicate]


def redact_message(message: UserMessage) -> UserMessage:
    """Return `message` with its text and its context each on one line, without secrets."""
    text = redaction.redact_secrets(redaction.normalize_whitespace(message.text))
    return structs.replace(message, text=text, context=redaction.sanitize_line(message.context))


def split_into_batches(
    messages: Sequence[UserMessage], session: ModelSession
) -> list[list[UserMessage]]:
    """Split `messages` into the fewest consecutive batches that each fit in one request."""
    max_length = session.max_prompt_length - len(_render_search_prompt([]))
    batches: list[list[UserMessage]] = []
    length = 0
    for message in messages:
        message_length = len(message.text) + len(message.context) + 80
        length += message_length
        if not batches or length > max_length or len(batches[-1]) == MAX_BATCH_MESSAGES:
            batches.append([])
            length = message_length
        batches[-1].append(message)
    return batches


def search_messages(messages: Sequence[UserMessage], session: ModelSession) -> SearchResult:
    """Search `messages`, which are in time order. If the budget is short, search the latest."""
    batches = split_into_batches(messages, session)
    remaining_calls = session.caller.budget.count_remaining_calls()
    batches = batches[-max(1, remaining_calls - 1) :]  # one call merges the results
    result = SearchResult([], [])
    reason = "the call limit was reached"
    replies = session.map_concurrently(partial(_search_batch, session), batches)
    for batch, reply in zip(batches, replies, strict=True):
        if isinstance(reply, InvalidReplyError):
            # The same request would be rejected again.
            log.warning(f"corrections: a reply of the model was rejected, because {reply}")
            result.searched_messages.extend(batch)
        elif isinstance(reply, SidecarError):
            reason = redaction.sanitize_line(str(reply))
        else:
            result.instructions.extend(reply)
            result.searched_messages.extend(batch)
    if unread_count := len(messages) - len(result.searched_messages):
        log.warning(
            f"corrections: the model has not read {unread_count:,} of {len(messages):,} messages, "
            f"which a later run sends: {reason}"
        )
    return result


def match_restatements(
    new_rules: Sequence[str], known_rules: Sequence[str], session: ModelSession
) -> dict[str, str]:
    """Map each of `new_rules` that restates a known or an earlier rule to that rule."""
    rules = list(known_rules)
    matches = {}
    unknown_rules = [rule for rule in dict.fromkeys(new_rules) if rule not in known_rules]
    for batch in batched(unknown_rules, MAX_MERGED_RULES, strict=False):
        rules += batch
        if len(rules) < 2:
            break
        shown_rules = list(rules)
        while True:
            first_new = len(shown_rules) - len(batch) + 1
            prompt = render_template(
                "merge_corrections.prompt.j2", None, rules=shown_rules, first_new=first_new
            )
            if len(prompt) <= session.max_prompt_length or first_new == 1:
                break
            del shown_rules[0]
        try:
            reply = session.request_json(prompt, _MergeReply)
        except SidecarError as error:
            log.warning(f"corrections: restatements were merged by their words only: {error}")
            break
        for duplicate in reply.duplicates:
            earlier, later = sorted((duplicate.same_as, duplicate.rule))
            if 1 <= earlier < later and first_new <= later <= len(shown_rules):
                matches[shown_rules[later - 1]] = shown_rules[earlier - 1]
    return matches


def _render_search_prompt(messages: Sequence[UserMessage]) -> str:
    """Return the prompt for `messages`. Each is one JSON line, so none can imitate another."""
    lines = [
        msgspec.json.encode(
            {"message": number, "kind": item.kind, "agent": item.context, "developer": item.text}
        ).decode()
        for number, item in enumerate(messages, 1)
    ]
    return render_template("corrections.prompt.j2", None, lines=lines)


def _search_batch(session: ModelSession, messages: Sequence[UserMessage]) -> list[Instruction]:
    redacted_messages = list(map(redact_message, messages))
    reply = session.request_json(_render_search_prompt(redacted_messages), _SearchReply)
    return list(_verify_instructions(reply, messages, redacted_messages))


def _verify_instructions(
    reply: _SearchReply, messages: Sequence[UserMessage], redacted_messages: Sequence[UserMessage]
) -> Iterator[Instruction]:
    """Yield the instructions in `reply` whose quotation and code spans are in their message."""
    for reported in reply.instructions:
        if not 1 <= reported.message <= len(messages):
            continue
        sent = redacted_messages[reported.message - 1]
        quote = redaction.normalize_whitespace(reported.quote)
        rule = redaction.normalize_whitespace(reported.rule)
        spans = CODE_SPAN_PATTERN.findall(rule)
        if (
            len(quote) >= MIN_QUOTE_LENGTH
            and quote in sent.text
            and MIN_QUOTE_LENGTH <= len(rule) < redaction.MAX_LINE_LENGTH
            and all(span in sent.text or span in sent.context for span in spans)
        ):
            quote = redaction.truncate_text(quote, redaction.MAX_LINE_LENGTH)
            yield Instruction(format_rule_text(rule), quote, messages[reported.message - 1])
