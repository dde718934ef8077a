"""Make a trial count diagnosed causes, even if only some failures have a diagnosis."""

from collections.abc import Sequence, Set
from itertools import cycle

from msgspec import structs

from bayes.trajectory import CAUSE_PREFIX
from bayes.trial.observations import RunObservation

NumberedRuns = list[tuple[int, RunObservation]]


def find_symptom_labels(runs: NumberedRuns) -> set[str]:
    """Return the labels that accompany a diagnosed cause in any of `runs`."""
    return {label for _, run in runs if _find_cause(run.labels) for label in run.labels[1:]}


def remove_labels(runs: NumberedRuns, labels: Set[str]) -> NumberedRuns:
    """Return `runs` without `labels`."""
    if not labels:
        return runs
    return [
        (number, structs.replace(run, labels=tuple(x for x in run.labels if x not in labels)))
        for number, run in runs
    ]


def impute_causes(runs: NumberedRuns, specific_labels: Set[str]) -> NumberedRuns:
    """Return `runs`, in which each failure without a cause or a specific label has a cause.

    Otherwise a cause would seem to disappear when diagnosis stops. The causes are taken in turn
    from all diagnosed failures, whatever their rules, so this favours neither arm of a trial.
    """
    causes = [cause for _, run in runs if (cause := _find_cause(run.labels))]
    if not causes:
        return runs
    next_causes = cycle(causes)
    return [
        (number, structs.replace(run, labels=(next(next_causes), *run.labels)))
        if run.failed and not _find_cause(run.labels) and specific_labels.isdisjoint(run.labels)
        else (number, run)
        for number, run in runs
    ]


def _find_cause(labels: Sequence[str]) -> str:
    """Return the diagnosed cause in `labels`, where it comes first, or ""."""
    return labels[0] if labels and labels[0].startswith(CAUSE_PREFIX) else ""
