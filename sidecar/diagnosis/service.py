"""Diagnose a store's queued failures, and write rules for their causes. No call holds the lock."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import batched

from msgspec import structs

from bayes.ledger_entries import Diagnosis, RunEntry
from bayes.trial.observations import WINDOW_SIZE
from sidecar.core import redaction
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import format_count
from sidecar.diagnosis import candidates, diagnoser
from sidecar.diagnosis.candidates import DiagnosedRun, RuleEvidence
from sidecar.diagnosis.case_loader import CaseLoader, find_contrast
from sidecar.diagnosis.cases import RunCase
from sidecar.diagnosis.diagnoser import DiagnosisReply, FailureMode
from sidecar.llm.budget import BudgetExhaustedError
from sidecar.llm.session import CHARACTERS_PER_TOKEN, InvalidReplyError, ModelSession
from sidecar.store import run_sources
from sidecar.store.base import StateStore
from sidecar.writers import WriterRequest

log = logging.getLogger("sidecar")

MIN_LOADED_CASES = 20  # at a time, because one file may hold many runs
MAX_OTHER_PASSES = 30  # searched for a similar task
MAX_CONSECUTIVE_ERRORS = 3
MAX_EXAMPLES = 4
MAX_PASSES = 3


class DiagnosisService:
    """Works on the runs that `store` has at its first use."""

    def __init__(self, store: StateStore, loader: CaseLoader, session: ModelSession) -> None:
        self._store = store
        self._loader = loader
        self._session = session
        self._recent_errors: list[SidecarError] = []  # of the calls since the last reply
        self.rejected_count = 0  # failures for which the model gave no valid reply

    def select_failures(self, max_calls: int, *, only_recent: bool) -> list[RunEntry]:
        """Return the queued failures that are cached or fit in `max_calls`, and dequeue stale ones.

        They are in the order of their keys, which are digests: a short budget favours no arm of a
        trial. `only_recent` leaves out the runs that are too old to count in a trial.
        """
        with self._store.open_transaction() as state:
            queued_keys = run_sources.list_queued_keys(self._store.index)
            latest_numbers = {
                skill_id: skill.observations.latest_run_number
                for skill_id, skill in state.skills.items()
            }
        entries = [self._entries[key] for key in sorted(queued_keys) if key in self._entries]
        entries = [x for x in entries if x.trajectory.outcome == "failure" and not x.diagnosis]
        if only_recent:
            entries = [entry for entry in entries if _is_recent(entry, latest_numbers)]
        stale_keys = set(queued_keys) - {entry.key for entry in entries}
        selected = []
        cases = (
            item
            for chunk in batched(entries, max(MIN_LOADED_CASES, max_calls + 1), strict=False)
            for item in self._load_cases(chunk).items()
        )
        for key, case in cases:
            if case.is_empty:
                stale_keys.add(key)
                continue
            max_calls -= not self._is_cached(case)
            if max_calls < 0:
                break
            selected.append(self._entries[key])
        with self._store.open_transaction():
            run_sources.dequeue_runs(self._store.index, stale_keys)
        return selected

    def estimate_requests(self, failures: Sequence[RunEntry]) -> tuple[int, int]:
        """Return the number of calls that diagnosing `failures` takes, and their input tokens."""
        prompts = [
            diagnoser.build_diagnosis_prompt(self._session, case, contrast, {})[0]
            for case, contrast in self._pair_with_contrasts(failures)
            if not self._is_cached(case)
        ]
        return len(prompts), sum(map(len, prompts)) // CHARACTERS_PER_TOKEN

    def diagnose_failures(self, failures: Sequence[RunEntry]) -> None:
        """Diagnose and record `failures`, then merge duplicate failure modes.

        If the budget ends or calls keep failing, raise that error. Earlier results stay recorded.
        """
        failures_by_skill = defaultdict(list)
        for entry in failures:
            failures_by_skill[entry.trajectory.skill_id].append(entry)
        concurrency = self._session.caller.config.concurrency
        done_count = 0
        for skill_id, entries in failures_by_skill.items():
            pairs = dict(
                zip((x.key for x in entries), self._pair_with_contrasts(entries), strict=True)
            )
            # Each batch sees the failure modes of the batches before it.
            for keys in batched(pairs, concurrency, strict=False):
                previous_call_count = self._session.caller.budget.call_count
                self._diagnose_batch(skill_id, {key: pairs[key] for key in keys})
                done_count += len(keys)
                has_called = self._session.caller.budget.call_count > previous_call_count
                if has_called and len(failures) > concurrency:
                    log.info(
                        f"  diagnosed {done_count:,} of {format_count(len(failures), 'failure')}"
                    )
            if self._recent_errors and len(self._recent_errors) == done_count:
                raise self._recent_errors[0]
            self._merge_duplicates(skill_id)

    def write_rule(self, request: WriterRequest) -> str | None:
        """Return a rule for the diagnosed failure mode of `request`, or None."""
        return candidates.write_rule(self._session, request, lambda: self._load_evidence(request))

    @cached_property
    def _entries(self) -> dict[str, RunEntry]:
        """The verified runs by key, in the order of their keys."""
        with self._store.open_transaction():
            entries = [x for x in self._store.iter_runs() if x.trajectory.is_evidence]
        return {entry.key: entry for entry in sorted(entries, key=lambda entry: entry.key)}

    def _is_cached(self, case: RunCase) -> bool:
        return self._session.is_cached(diagnoser.compute_diagnosis_key(self._session, case))

    def _list_skill_runs(self, skill_id: str, outcome: str) -> list[RunEntry]:
        return [
            entry
            for entry in self._entries.values()
            if entry.trajectory.outcome == outcome
            and (skill_id == entry.trajectory.skill_id or skill_id in entry.offers_by_skill)
        ]

    def _load_cases(self, entries: Sequence[RunEntry]) -> dict[str, RunCase]:
        with self._store.open_transaction():
            sources = run_sources.load_sources(self._store.index, [x.key for x in entries])
        empty_source = run_sources.RunSource()
        return self._loader.load_cases([(x, sources.get(x.key, empty_source)) for x in entries])

    def _load_passes(self, skill_id: str, task_ids: set[str]) -> list[RunCase]:
        """Return a passing run of each of `task_ids` that has one, then some of other tasks."""
        passes = sorted(self._list_skill_runs(skill_id, "success"), key=lambda x: x.run_numbers)
        latest_by_task = {entry.trajectory.task_id: entry for entry in passes}
        same_task = [entry for task, entry in latest_by_task.items() if task in task_ids]
        other_task = [entry for task, entry in latest_by_task.items() if task not in task_ids]
        cases = self._load_cases(same_task + other_task[-MAX_OTHER_PASSES:])
        return [case for case in cases.values() if case.steps]

    def _pair_with_contrasts(
        self, failures: Sequence[RunEntry]
    ) -> list[tuple[RunCase, RunCase | None]]:
        task_ids = {entry.trajectory.task_id for entry in failures}
        skill_ids = {entry.trajectory.skill_id for entry in failures}
        passes = {skill_id: self._load_passes(skill_id, task_ids) for skill_id in skill_ids}
        cases = self._load_cases(failures)
        return [
            (cases[x.key], find_contrast(cases[x.key], passes[x.trajectory.skill_id]))
            for x in failures
        ]

    def _collect_modes(self, skill_id: str) -> dict[str, FailureMode]:
        modes: dict[str, FailureMode] = {}
        for entry in self._list_skill_runs(skill_id, "failure"):
            if diagnosis := entry.diagnosis:
                modes.setdefault(diagnosis.label, FailureMode(diagnosis.description)).run_count += 1
        with self._store.open_transaction() as state:
            rules = [rule for skill in state.skills.values() for rule in skill.rules.values()]
        for rule in rules:
            if rule.failure_mode in modes:
                modes[rule.failure_mode].has_rule = True
        return modes

    def _diagnose_batch(
        self, skill_id: str, pairs: dict[str, tuple[RunCase, RunCase | None]]
    ) -> None:
        modes = self._collect_modes(skill_id)
        results = self._session.map_concurrently(
            lambda pair: diagnoser.diagnose_case(self._session, *pair, modes), pairs.values()
        )
        results_by_key = dict(zip(pairs, results, strict=True))
        diagnoses = {}
        with self._store.open_transaction():
            for key, result in results_by_key.items():
                if isinstance(result, DiagnosisReply):
                    diagnosis = result.to_diagnosis()
                    mode = modes.setdefault(diagnosis.label, FailureMode(diagnosis.description))
                    diagnoses[key] = structs.replace(diagnosis, description=mode.description)
                    run_sources.save_cause(self._store.index, key, result.cause, result.quote)
                elif isinstance(result, InvalidReplyError):
                    task_id = pairs[key][0].task_id
                    log.warning(f"task {task_id}: the diagnosis was rejected, because {result}")
                    self.rejected_count += 1
                else:
                    self._handle_failed_call(key, result)
                    continue
                self._recent_errors = []
                run_sources.dequeue_runs(self._store.index, [key])
            self._record_diagnoses(diagnoses)
        for result in results_by_key.values():
            if isinstance(result, BudgetExhaustedError):
                raise result
        if len(self._recent_errors) >= MAX_CONSECUTIVE_ERRORS:
            raise self._recent_errors[0]

    def _handle_failed_call(self, key: str, error: SidecarError) -> None:
        """Count and log `error`, which may concern only the run at `key`."""
        if isinstance(error, BudgetExhaustedError):
            return
        if not self._recent_errors:
            task_id = self._entries[key].trajectory.task_id
            log.warning(redaction.sanitize_line(f"task {task_id}: not diagnosed: {error}"))
        self._recent_errors.append(error)
        run_sources.count_failed_call(self._store.index, key)

    def _merge_duplicates(self, skill_id: str) -> None:
        modes = self._collect_modes(skill_id)
        replacements = diagnoser.find_duplicate_modes(self._session, modes)
        diagnoses = {}
        for entry in self._list_skill_runs(skill_id, "failure"):
            if entry.diagnosis and (label := replacements.get(entry.diagnosis.label)):
                is_preventable = entry.diagnosis.is_preventable
                diagnoses[entry.key] = Diagnosis(label, modes[label].description, is_preventable)
        with self._store.open_transaction():
            self._record_diagnoses(diagnoses)

    def _record_diagnoses(self, diagnoses: dict[str, Diagnosis]) -> None:
        self._store.add_diagnoses(diagnoses)
        for key, diagnosis in diagnoses.items():
            self._entries[key].diagnosis = diagnosis

    def _load_evidence(self, request: WriterRequest) -> RuleEvidence:
        """Return the latest failures of different tasks with the label of `request`, and passes."""
        failures = [
            entry
            for entry in self._list_skill_runs(request.skill_id, "failure")
            if entry.diagnosis and entry.diagnosis.label == request.failure_mode
        ]
        failures.sort(
            key=lambda x: (bool(x.diagnosis and x.diagnosis.is_preventable), x.run_numbers)
        )
        by_task = {entry.trajectory.task_id: entry for entry in failures}
        examples = list(by_task.values())[-MAX_EXAMPLES:]
        with self._store.open_transaction():
            sources = run_sources.load_sources(self._store.index, [x.key for x in examples])
        diagnosed_runs = [
            DiagnosedRun(case, sources[key].cause if key in sources else "")
            for key, case in self._load_cases(examples).items()
        ]
        all_passes = self._load_passes(request.skill_id, set(by_task))
        contrasts = [find_contrast(run.case, all_passes) for run in diagnosed_runs]
        passes = list(dict.fromkeys(filter(None, [*contrasts, *all_passes])))[:MAX_PASSES]
        user_text = self._loader.get_user_text(examples[0]) if examples else ""
        return RuleEvidence(diagnosed_runs, passes, user_text)


def _is_recent(entry: RunEntry, latest_numbers: dict[str, int]) -> bool:
    """Return whether `entry` is in the observation window of any of its skills."""
    return any(
        run_number > latest_numbers.get(run.skill_id, 0) - WINDOW_SIZE
        for run, run_number in zip(entry.split_by_skill(), entry.run_numbers, strict=False)
    )
