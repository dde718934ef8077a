"""Summarize the stumbles that recur across runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec import Struct

from bayes import Trajectory
from bayes.trajectory import StumbleRecord
from bayes.trial.nomination import MIN_TASKS_TO_NOMINATE
from sidecar.core import redaction

MAX_SINGLE_STUMBLES = 3

_Occurrence = tuple[Trajectory, StumbleRecord]


class RecurringStumble(Struct):
    """The totals for one stumble label. The field names are keys of the `--json` output."""

    failure_mode: str
    rule: str  # the most common rule, as it would be rendered; empty if there is none
    tasks: int
    runs: int
    calls: int
    tokens: int  # includes cached input
    last_seen: str


class StumbleSummary(Struct):
    """The result of `ba-sidecar stumbles`. The field names are keys of the `--json` output."""

    runs: int  # the number of runs in which stumbles could be detected
    stumbles: list[RecurringStumble]  # those with a rule first, each by descending token cost
    seen_once: int  # the number of labels that occurred in only one task
    costliest_single: list[RecurringStumble]  # of those labels; empty if any stumble recurs


def summarize_stumbles(runs: Iterable[Trajectory]) -> StumbleSummary:
    eligible_runs = [run for run in runs if run.is_stumble_evidence]
    occurrences_by_label: dict[str, list[_Occurrence]] = defaultdict(list)
    for run in eligible_runs:
        for stumble in run.stumbles or ():
            occurrences_by_label[stumble.failure_mode].append((run, stumble))
    rows = [
        _summarize_label(label, occurrences)
        for label, occurrences in sorted(occurrences_by_label.items())
    ]
    rows.sort(key=lambda row: -row.tokens)
    recurring = [row for row in rows if row.tasks >= MIN_TASKS_TO_NOMINATE]
    return StumbleSummary(
        runs=len(eligible_runs),
        stumbles=sorted(recurring, key=lambda row: not row.rule),
        seen_once=len(rows) - len(recurring),
        costliest_single=[] if recurring else rows[:MAX_SINGLE_STUMBLES],
    )


def _summarize_label(label: str, occurrences: list[_Occurrence]) -> RecurringStumble:
    task_rules = {(run.task_id, stumble.guardrail) for run, stumble in occurrences}
    # Sorting breaks a tie between rules deterministically.
    rules = sorted(rule for _, rule in task_rules if rule)
    most_common_rule = max(rules, key=Counter(rules).__getitem__, default="")
    return RecurringStumble(
        failure_mode=redaction.sanitize_name(label),
        rule=redaction.escape_directives(most_common_rule),
        tasks=len({task_id for task_id, _ in task_rules}),
        runs=len(occurrences),
        calls=sum(stumble.calls for _, stumble in occurrences),
        tokens=sum(stumble.tokens for _, stumble in occurrences),
        last_seen=redaction.sanitize_name(max(run.created_at for run, _ in occurrences)),
    )
