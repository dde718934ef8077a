"""Submit jobs and collect their results. Only this process writes the journal and the ledgers."""

import logging
import signal
from collections import deque
from collections.abc import Sequence
from itertools import product
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import structs

from bayes import Trajectory
from sidecar.core import redaction
from sidecar.core.errors import format_error
from sidecar.suites.arm_project import ArmProject
from sidecar.suites.executors import JobExecutor, JobFuture
from sidecar.suites.job import SuiteJob, SuiteTask, make_error_result
from sidecar.suites.journal import JournalEntry, SuiteJournal
from sidecar.suites.plan import (
    LEARNING_ARMS,
    RETRY_ARMS,
    PlannedRun,
    SuitePlan,
    format_arm_directory_name,
)
from sidecar.suites.progress import ProgressReporter
from sidecar.suites.suite_file import compute_task_fingerprint

log = logging.getLogger("sidecar")

# This many errors indicate a broken API key, endpoint or verifier.
MAX_CONSECUTIVE_ERRORS = 5


class _RunningJob(NamedTuple):
    planned_run: PlannedRun
    job: SuiteJob
    rule_count: int


class JobCoordinator:
    """Execute the runs of a plan until all are complete or a stop condition is met."""

    def __init__(
        self,
        plan: SuitePlan,
        journal: SuiteJournal,
        executor: JobExecutor,
        progress: ProgressReporter,
        token_budget: int | None,
    ) -> None:
        self.stop_reason = ""  # why the remaining runs were not started
        self.stop_signal = 0  # 0 unless a signal caused the stop
        self._plan = plan
        self._journal = journal
        self._executor = executor
        self._progress = progress
        self._token_budget = token_budget
        self._consecutive_errors = 0
        self._previous_models = journal.list_models()
        self._projects: dict[str, ArmProject] = {}
        self._running_jobs: dict[JobFuture, _RunningJob] = {}
        # The signal handler puts None in this queue.
        self._finished_futures: SimpleQueue[JobFuture | None] = SimpleQueue()

    def run_plan(self) -> None:
        """Execute every run that has no verdict in the journal.

        Arms are interleaved, so that a stop leaves paired runs and model drift favours no arm.
        """
        for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, self._handle_signal)
        arms = self._plan.list_arms()
        for arm, repeat in product(arms, self._plan.repeats):
            name = format_arm_directory_name(arm, repeat)
            self._journal.acquire_arm_directory(name)
            if arm in LEARNING_ARMS:
                self._projects[name] = ArmProject.open_project(self._plan, self._journal, name)
        self._run_arms([arm for arm in arms if arm not in RETRY_ARMS])
        if "incremental" in arms and not self.stop_reason:
            for repeat in self._plan.repeats:
                self._ingest_baseline(repeat)
            self._run_arms(RETRY_ARMS)

    def count_remaining_runs(self) -> int:
        """Return the number of runs that are known to be required and have no verdict."""
        return len(self._list_pending_runs(self._plan.list_arms()))

    def _list_pending_runs(self, arms: Sequence[str]) -> list[tuple[PlannedRun, SuiteTask]]:
        pending_runs = []
        for repeat, (suite, task), arm in product(
            self._plan.repeats, self._plan.iter_tasks(), arms
        ):
            planned_run = PlannedRun(arm, repeat, suite.name, task.id)
            is_complete = planned_run in self._journal.completed_entries
            if self._journal.is_run_required(planned_run) and not is_complete:
                pending_runs.append((planned_run, task))
        return pending_runs

    def _ingest_baseline(self, repeat: int) -> None:
        """Record the baseline's verified runs in the `incremental` project of `repeat`."""
        runs = []
        for suite, task in self._plan.iter_tasks():
            planned_run = PlannedRun("baseline", repeat, suite.name, task.id)
            if run := self._journal.find_verified_run(planned_run):
                runs.append((suite.name, run))
        self._projects[format_arm_directory_name("incremental", repeat)].ingest_baseline(runs)

    def _run_arms(self, arms: Sequence[str]) -> None:
        """Execute the pending runs of `arms`, and return when no job is running."""
        pending_runs = deque(self._list_pending_runs(arms))
        self._progress.add_expected_runs(len(pending_runs))
        while True:
            while pending_runs and len(self._running_jobs) < self._executor.max_jobs:
                self._update_stop_reason()
                if self.stop_reason:
                    break
                self._submit_run(*pending_runs.popleft())
            if not self._running_jobs:
                return
            if future := self._finished_futures.get():
                self._collect_result(future)
            else:
                self._executor.cancel_jobs()

    def _update_stop_reason(self) -> None:
        """Set `stop_reason`, unless it is set, if the token budget or error limit is reached."""
        if self.stop_reason:
            return
        total_tokens = self._journal.total_tokens
        if self._token_budget is not None and total_tokens >= self._token_budget:
            self.stop_reason = (
                f"{total_tokens:,} tokens used, and --max-tokens is {self._token_budget:,}"
            )
        elif self._consecutive_errors >= MAX_CONSECUTIVE_ERRORS:
            self.stop_reason = f"{MAX_CONSECUTIVE_ERRORS} consecutive errors"

    def _submit_run(self, planned_run: PlannedRun, task: SuiteTask) -> None:
        job = SuiteJob(task, self._plan.agent, needs_transcript=self._plan.diagnoses_failures)
        rule_count = 0
        if project := self._projects.get(planned_run.directory_name):
            offer = project.prepare_offer(planned_run, task.context)
            job = structs.replace(job, skill_text=offer.text, offer_id=offer.id)
            rule_count = len(offer.template_context.rules)
        try:
            future = self._executor.submit_job(job)
        except Exception as error:  # noqa: BLE001 - Dask has no exception type for a lost scheduler
            self.stop_reason = redaction.sanitize_line(format_error(error))
            return
        self._running_jobs[future] = _RunningJob(planned_run, job, rule_count)
        future.add_done_callback(self._finished_futures.put)

    def _collect_result(self, future: JobFuture) -> None:
        """Record the result of `future` in the journal and in its arm's project."""
        planned_run, job, rule_count = self._running_jobs.pop(future)
        try:
            result = future.result()
        except Exception as error:  # noqa: BLE001 - a cluster can raise any exception
            reason = "interrupted" if self.stop_signal else format_error(error)
            result = make_error_result(job, reason)
        run = result.run
        if run.is_evidence and self._has_model_changed(run):
            run = structs.replace(run, outcome="error", success=None)
            self.stop_reason = (
                f"the model changed from {self._previous_models[0]} to {run.model}; "
                "restore it, or use another --out"
            )
            result.error_reason = self.stop_reason
        is_first_verdict = run.is_evidence and not self._journal.completed_entries
        if self._token_budget and is_first_verdict and not run.total_tokens:
            log.warning("--max-tokens: this agent reports no tokens; have it write $BA_USAGE_FILE")
        run.context = job.task.context
        run.offer_id = job.offer_id
        self._update_error_count(planned_run, run)
        entry = JournalEntry(
            planned_run=planned_run,
            run=run,
            settings=self._plan.get_arm_settings(planned_run.arm, planned_run.suite),
            fingerprint=compute_task_fingerprint(job.task),
            rule_count=rule_count,
            error_reason=result.error_reason,
        )
        if result.transcript:
            self._journal.save_transcript(run, result.transcript)
        log_path = self._journal.append_entry(entry, result.log)
        project = self._projects.get(planned_run.directory_name)
        if project and run.is_evidence:
            project.record_and_evolve(planned_run, run)
        self._progress.report_run(entry, log_path, self._journal.total_tokens)

    def _update_error_count(self, planned_run: PlannedRun, run: Trajectory) -> None:
        """Count only the first error of `planned_run`.

        Otherwise, tasks that always error would keep a resumed suite from reaching the others.
        """
        if run.is_evidence:
            self._consecutive_errors = 0
        elif all(entry.planned_run != planned_run for entry in self._journal.error_entries):
            self._consecutive_errors += 1

    def _has_model_changed(self, run: Trajectory) -> bool:
        """Return whether the harness's default model differs from that of earlier invocations.

        Without --model, only a finished `run` shows which model the harness uses.
        """
        if self._plan.agent.model or not run.model or not self._previous_models:
            return False
        return run.model not in self._previous_models

    def _handle_signal(self, signal_number: int, _frame: object) -> None:
        self.stop_signal = signal_number
        self.stop_reason = "interrupted"
        self._finished_futures.put(None)
