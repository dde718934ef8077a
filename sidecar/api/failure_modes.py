"""Summarize the failure modes of a store's runs, for `analyze` and `report`."""

from collections import Counter, defaultdict

from msgspec import Struct

from bayes import Trajectory
from bayes.ledger_entries import RunEntry
from bayes.skill_state import SkillState
from bayes.trajectory import CAUSE_PREFIX
from bayes.trial.nomination import MIN_TASKS_TO_NOMINATE
from sidecar.diagnosis.eligibility import describe_label
from sidecar.store import run_sources
from sidecar.store.base import StateStore
from sidecar.writers.rule_generator import UNPREVENTABLE_NOTE

MAX_EXAMPLES = 3

_RULE_STATES_BY_PRIORITY = ("pinned", "kept", "trial", "held")


class FailureExample(Struct):
    """One failed run. Without a diagnosis, `quote` is the verifier's message."""

    task_id: str
    quote: str
    cause: str = ""
    attempt: str = ""


class FailureModeSummary(Struct):
    """One failure mode of one skill."""

    label: str
    description: str
    runs: int
    tasks: int
    rule: str  # proposed or in use; empty if there is none
    examples: list[FailureExample]
    skill: str
    note: str = ""  # why there is no rule

    @property
    def name(self) -> str:
        return self.label.removeprefix(CAUSE_PREFIX)

    @property
    def is_recurring(self) -> bool:
        return self.tasks >= MIN_TASKS_TO_NOMINATE

    @property
    def is_diagnosed(self) -> bool:
        return self.label.startswith(CAUSE_PREFIX)


def summarize_failure_modes(store: StateStore) -> list[FailureModeSummary]:
    """Return the failure modes in `store`, most frequent first. Call it in a transaction.

    A diagnosed cause replaces the labels that it explains. Beside causes, the symptoms of runs
    that await diagnosis are left out.
    """
    runs_by_mode: dict[tuple[str, str], list[tuple[RunEntry, Trajectory]]] = defaultdict(list)
    has_causes = any(map(_has_diagnosed_runs, store.state.skills.values()))
    queued_keys = set(run_sources.list_queued_keys(store.index) if has_causes else ())
    for entry in store.iter_runs():
        if entry.trajectory.outcome == "failure" and entry.key not in queued_keys:
            for run in entry.split_by_skill():
                symptoms = store.state.skills[run.skill_id].symptom_counts
                for label in run.failure_modes:
                    if label not in symptoms:
                        runs_by_mode[run.skill_id, label].append((entry, run))
    modes = [
        _summarize_mode(store, store.state.skills[skill_id], label, runs)
        for (skill_id, label), runs in runs_by_mode.items()
    ]
    return sorted(modes, key=lambda mode: (-mode.runs, -mode.tasks, mode.label))


def _has_diagnosed_runs(skill: SkillState) -> bool:
    return any(label.startswith(CAUSE_PREFIX) for label in skill.get_belief().failure_modes)


def _summarize_mode(
    store: StateStore, skill: SkillState, label: str, runs: list[tuple[RunEntry, Trajectory]]
) -> FailureModeSummary:
    runs.sort(key=lambda pair: pair[0].key)
    runs_by_task = {run.task_id: (entry, run) for entry, run in runs}
    example_runs = list(runs_by_task.values())[:MAX_EXAMPLES]
    sources = run_sources.load_sources(store.index, [entry.key for entry, _ in example_runs])
    examples = []
    for entry, run in example_runs:
        source = sources.get(entry.key, run_sources.RunSource())
        quote = source.quote if entry.diagnosis else describe_label(run, label)
        examples.append(FailureExample(run.task_id, quote, source.cause, run.attempt))
    messages = Counter(describe_label(run, label) for _, run in runs)
    rules = [rule for rule in skill.rules.values() if rule.failure_mode == label]
    texts = (x.text for state in _RULE_STATES_BY_PRIORITY for x in rules if x.state == state)
    description = max(messages, key=lambda message: (bool(message), messages[message]))
    note = "" if skill.is_preventable(label) else UNPREVENTABLE_NOTE
    return FailureModeSummary(
        label, description, len(runs), len(runs_by_task), next(texts, ""), examples, skill.id, note
    )
