"""The weighted sample: observations joined to the assignments of their offers."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct

from bayes.trial import priors
from bayes.trial.candidates import ANY_FAILURE, Assignment, BodyVariant, RuleCandidate
from bayes.trial.diagnosed_labels import find_symptom_labels, impute_causes, remove_labels
from bayes.trial.observations import ObservationWindow, RunObservation

POOLED_CONTEXT = ""  # replaces the contexts that have too few runs to be modeled separately
MAX_CONTEXTS = 8
MIN_CONTEXT_RUNS = 3  # before a context is modeled separately
MAX_FAILURE_CATEGORIES = 20  # in addition to those that have a rule
MIN_CATEGORY_TASKS = 2  # before a label without a rule is modeled separately
MIN_NEW_MODEL_RUNS = 3  # before a model replaces those whose runs all precede it

# Labels are uninformative once enough tasks have failed, and either nearly all failures have the
# same label (it is dominant) or nearly all have different labels (they are scattered).
MIN_DOMINANT_TASKS = 5
MIN_DOMINANT_SHARE = 0.9
MIN_SCATTERED_TASKS = 8
MIN_SCATTERED_SHARE = 0.8

_EMPTY_SET: frozenset[str] = frozenset()

_TaskFailures = set[tuple[str, tuple[str, ...]]]  # distinct pairs of task digest and labels


class SampleRow(Struct):
    """One run, with its weight and its assignment."""

    run_number: int
    task_digest: str
    context: str
    has_active_model: bool  # its model has not been replaced
    weight: float
    failed: bool
    labels: tuple[str, ...]
    # The labels that have a separate rate, or ANY_FAILURE if a failed run has no such label.
    failure_categories: tuple[str, ...]
    rule_ids: frozenset[str]
    uncertain_rule_ids: frozenset[str]  # rules that it may or may not have received
    body_variant: BodyVariant
    is_randomized: bool


class WeightedSample(Struct):
    """The rows of an observation window, with statistics of their labels and models."""

    rows: list[SampleRow]
    task_counts_by_label: Counter[str]  # the number of tasks that failed with each label
    # The labels that have a separate rate. Empty if labels are uninformative.
    failure_categories: frozenset[str]
    dominant_label: str  # the label that nearly every failure has, if there is one
    uses_overall_success: bool  # labels are uninformative, so all failures are pooled
    active_models: frozenset[str]
    last_replaced_model_run: int  # the number of the last run by a replaced model

    def get_failure_category(self, label: str) -> str:
        return label if label in self.failure_categories else ANY_FAILURE


def build_sample(
    window: ObservationWindow,
    assignments: Mapping[str, Assignment],
    rules: Sequence[RuleCandidate],
    trusts_labels: bool,
) -> WeightedSample:
    """Build the sample for `window`. The arguments are those of `evaluate_trials`."""
    ruled_labels = {rule.label for rule in rules if rule.state != "dropped"}
    numbered_runs = window.list_observations()
    symptoms = find_symptom_labels(numbered_runs)
    numbered_runs = remove_labels(numbered_runs, symptoms - ruled_labels)
    runs = [run for _, run in numbered_runs]
    failures = {(run.task_digest, run.labels) for run in runs if run.failed}
    task_label_pairs = {(task, label) for task, labels in failures for label in labels}
    task_counts = Counter(label for _, label in task_label_pairs)
    dominant_label = ""
    uses_overall_success = False
    if not trusts_labels:
        dominant_label = _find_dominant_label(task_counts, failures)
        uses_overall_success = bool(dominant_label) or _has_scattered_labels(task_counts, failures)
    categories = _EMPTY_SET if uses_overall_success else _select_categories(task_counts, rules)
    active_models = _find_active_models(runs)
    rows = _build_rows(
        impute_causes(numbered_runs, categories - symptoms),
        assignments,
        rules,
        categories,
        active_models,
    )
    replaced_model_runs = [row.run_number for row in rows if not row.has_active_model]
    return WeightedSample(
        rows=rows,
        task_counts_by_label=task_counts,
        failure_categories=categories,
        dominant_label=dominant_label,
        uses_overall_success=uses_overall_success,
        active_models=active_models,
        last_replaced_model_run=max(replaced_model_runs, default=0),
    )


def _build_rows(
    numbered_runs: Sequence[tuple[int, RunObservation]],
    assignments: Mapping[str, Assignment],
    rules: Sequence[RuleCandidate],
    categories: frozenset[str],
    active_models: frozenset[str],
) -> list[SampleRow]:
    """Return a row for each run, with less weight for retries and for replaced models."""
    run_counts_by_context = Counter(run.context for _, run in numbered_runs)
    contexts = _select_most_common(run_counts_by_context, MIN_CONTEXT_RUNS, MAX_CONTEXTS)
    run_counts_by_task = Counter(run.task_digest for _, run in numbered_runs)
    rows = []
    for run_number, run in numbered_runs:
        weight = run_counts_by_task[run.task_digest] ** (priors.RETRY_WEIGHT_EXPONENT - 1)
        has_active_model = not run.model or run.model in active_models
        if not has_active_model:
            weight *= priors.REPLACED_MODEL_WEIGHT
        assignment = assignments.get(run.offer_id)
        uncertain_rule_ids = _EMPTY_SET
        if assignment is None:
            assignment = Assignment()
            uncertain_rule_ids = frozenset(
                rule.id for rule in rules if rule.written_after_run < run_number
            )
        failure_categories: tuple[str, ...] = ()
        if run.failed:
            modeled_labels = tuple(label for label in run.labels if label in categories)
            failure_categories = modeled_labels or (ANY_FAILURE,)
        row = SampleRow(
            run_number,
            run.task_digest,
            run.context if run.context in contexts else POOLED_CONTEXT,
            has_active_model,
            weight,
            run.failed,
            run.labels,
            failure_categories,
            assignment.rule_ids,
            uncertain_rule_ids,
            assignment.body_variant,
            assignment.is_randomized,
        )
        rows.append(row)
    return rows


def _select_categories(task_counts: Counter[str], rules: Sequence[RuleCandidate]) -> frozenset[str]:
    """Return the labels that get a separate rate: the most common, and those that have a rule."""
    recurring = _select_most_common(task_counts, MIN_CATEGORY_TASKS, MAX_FAILURE_CATEGORIES)
    targeted = {
        rule.label for rule in rules if rule.state != "dropped" or rule.label in task_counts
    }
    return (recurring | targeted) - {ANY_FAILURE}


def _select_most_common(counts: Counter[str], min_count: int, limit: int) -> frozenset[str]:
    """Return up to `limit` of the most common keys with `min_count`. Ties break alphabetically."""
    ranked = sorted((-count, name) for name, count in counts.items() if count >= min_count)
    return frozenset(name for _, name in ranked[:limit])


def _find_dominant_label(task_counts: Counter[str], failures: _TaskFailures) -> str:
    """Return the label that nearly all `failures` have, or "" if there is none."""
    occurrence_count = sum(len(labels) or 1 for _, labels in failures)
    threshold = max(MIN_DOMINANT_TASKS, MIN_DOMINANT_SHARE * occurrence_count)
    return min((label for label, count in task_counts.items() if count >= threshold), default="")


def _has_scattered_labels(task_counts: Counter[str], failures: _TaskFailures) -> bool:
    """Return whether most failed tasks share no label with another task."""
    failed_tasks = {task for task, _ in failures}
    if len(failed_tasks) < MIN_SCATTERED_TASKS:
        return False
    tasks_with_shared_label = {
        task for task, labels in failures if any(task_counts[label] > 1 for label in labels)
    }
    return 1 - len(tasks_with_shared_label) / len(failed_tasks) >= MIN_SCATTERED_SHARE


def _find_active_models(runs: Sequence[RunObservation]) -> frozenset[str]:
    """Return the models that have not been replaced.

    A model is replaced if its last run precedes the first run of a model with MIN_NEW_MODEL_RUNS
    runs. Models whose runs alternate are all active.
    """
    models = [run.model for run in runs if run.model]
    first_indexes = [
        models.index(model)
        for model, run_count in Counter(models).items()
        if run_count >= MIN_NEW_MODEL_RUNS
    ]
    return frozenset(models[max(first_indexes, default=0) :])
