"""Detect stumbles: failed commands that the agent recovered from.

Each stumble has a label that recurs across tasks, and a rule that would have prevented it.
"""

from collections.abc import Iterator
from itertools import zip_longest

from bayes.trajectory import STUMBLE_PREFIX, StumbleRecord
from sidecar.stumbles import failed_commands
from sidecar.stumbles.command_errors import has_failed
from sidecar.stumbles.recovery import RecoverySpan
from sidecar.stumbles.shell_parser import InvocationCache
from wrappers.episode import Episode
from wrappers.tool_calls import ToolCall
lazy from sidecar.stumbles.failed_checks import FailedCheckAnalyzer
lazy from sidecar.stumbles.masked_failures import unmask_failure


def detect_stumbles(episode: Episode) -> tuple[StumbleRecord, ...] | None:
    """Return the stumbles of `episode` and its subagents, or None if it has no exit statuses."""
    if not episode.shows_statuses:
        return None
    stumbles_by_label: dict[str, StumbleRecord] = {}
    for agent_episode in (episode, *episode.subagent_episodes):
        spans = _find_recovery_spans(episode, agent_episode.actions)
        for stumble in _iter_stumbles(spans, agent_episode.costs):
            previous = stumbles_by_label.get(stumble.failure_mode) or StumbleRecord("")
            stumbles_by_label[stumble.failure_mode] = StumbleRecord(
                stumble.failure_mode,
                previous.guardrail or stumble.guardrail,
                previous.calls + stumble.calls,
                previous.tokens + stumble.tokens,
            )
    return tuple(stumbles_by_label.values())


def _iter_stumbles(spans: list[RecoverySpan], costs: list[int]) -> Iterator[StumbleRecord]:
    """Yield a record for each label of one agent's `spans`. `costs` has the tokens of each call.

    No model call is charged twice: a span ends where the next one starts, and the calls of a span
    are divided among its labels.
    """
    spans = sorted(spans, key=lambda span: span.start_call_number)
    for span, next_span in zip_longest(spans, spans[1:]):
        end_call_number = span.end_call_number
        if next_span:
            end_call_number = min(end_call_number, next_span.start_call_number)
        span_calls = range(span.start_call_number, end_call_number)
        label_count = len(span.rules_by_label)
        for label_index, (label, rule) in enumerate(span.rules_by_label.items()):
            label_calls = span_calls[label_index::label_count]
            tokens = sum(costs[call] for call in label_calls if call < len(costs))
            yield StumbleRecord(STUMBLE_PREFIX + label, rule, len(label_calls), tokens)


def _find_recovery_spans(episode: Episode, tool_calls: list[ToolCall]) -> list[RecoverySpan]:
    """Return the spans in `tool_calls`, which are those of `episode` or of one of its subagents."""
    tool_calls = [unmask_failure(call) if call.masked_output else call for call in tool_calls]
    failure_indexes = [index for index, call in enumerate(tool_calls) if has_failed(call)]
    if not failure_indexes:
        return []
    invocations = InvocationCache(tool_calls)
    spans = list(failed_commands.find_recovery_spans(episode, failure_indexes, invocations))
    if _has_check_recovery_candidate(failure_indexes, invocations):
        spans += FailedCheckAnalyzer(invocations).find_recovery_spans()
    return spans


def _has_check_recovery_candidate(failure_indexes: list[int], invocations: InvocationCache) -> bool:
    """Return whether an edit precedes a failure, a success follows one, and a check failed.

    This cheap precondition lets most runs skip `FailedCheckAnalyzer`, which parses every command.
    """
    tool_calls = invocations.tool_calls
    if not any(call.exit_status == 0 for call in tool_calls[failure_indexes[0] :]):
        return False
    if not any(call.is_edit for call in tool_calls[: failure_indexes[-1]]):
        return False
    return any(
        invocation.is_check for index in failure_indexes for invocation in invocations[index]
    )
