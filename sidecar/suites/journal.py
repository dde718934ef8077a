"""The output directory and its log of finished runs, from which a suite resumes."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import DecodeError, Struct, field, json, structs

from bayes import Trajectory
from bayes.hashing import compute_digest
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.locking import LockTimeoutError, acquire_lock
from sidecar.core.skill_names import slugify_skill_id
from sidecar.suites.plan import RETRY_ARMS, PlannedRun, SuitePlan
from sidecar.suites.suite_file import compute_task_fingerprint
from sidecar.suites.task_files import JOURNAL_PATH
from wrappers.transcript import Transcript


class JournalEntry(Struct):
    """One line of the journal: a finished run, and the settings that it ran with."""

    planned_run: PlannedRun = field(name="step")
    run: Trajectory
    settings: dict[str, str]
    fingerprint: str  # of the task
    rule_count: int = field(name="rules", default=0)  # in the run's offer
    error_reason: str = field(name="reason", default="")
    format: int = 1


class SuiteJournal:
    """The append-only log of every finished run in `output_directory`."""

    def __init__(self, output_directory: Path, plan: SuitePlan) -> None:
        self.output_directory = output_directory
        self.completed_entries: dict[PlannedRun, JournalEntry] = {}
        self.error_entries: list[JournalEntry] = []
        self.total_tokens = 0
        self._plan = plan
        self._path = output_directory / JOURNAL_PATH
        self._local_directory = output_directory / "local"

    def open_file(self) -> None:
        """Create or open the journal file, lock it, and load its entries."""
        if not self._path.exists():
            for name in ("results.json", "summary.md", "local"):
                self._reject_existing_path(name)
            self._local_directory.mkdir(parents=True)
        # The file stays open so that the lock is held until the process exits.
        self._file = open(self._path, "a+b")  # noqa: SIM115
        try:
            acquire_lock(self._file.fileno(), timeout=0)
        except LockTimeoutError:
            raise SidecarError(
                f"{self.output_directory}: locked by another run; use another --out"
            ) from None
        filesystem.write_atomically(self._local_directory / ".gitignore", b"*\n", durable=False)
        self._recover_entries()
        if conflict := self._find_plan_conflict():
            raise SidecarError(
                f"{self.output_directory}: {conflict}; use another --out, or delete the directory"
            )

    def append_entry(self, entry: JournalEntry, log_text: str) -> Path:
        """Append `entry` durably, write `log_text` to its log file, and return that file's path."""
        self._file.write(json.encode(entry) + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())
        self._index_entry(entry)
        log_path = self.get_local_path(entry.planned_run, ".log")
        filesystem.write_atomically(log_path, log_text.encode(), durable=False)
        return log_path

    def save_transcript(self, run: Trajectory, transcript: Transcript) -> None:
        """Store the `transcript` of `run`, which a later arm may diagnose."""
        path = self._get_transcript_path(run)
        filesystem.write_atomically(path, json.encode(transcript), durable=False)

    def load_transcript(self, run: Trajectory) -> Transcript | None:
        """Return the stored transcript of `run`, or None if it is missing or incomplete."""
        with suppress(FileNotFoundError, ValueError):
            return json.decode(self._get_transcript_path(run).read_bytes(), type=Transcript)
        return None

    def _get_transcript_path(self, run: Trajectory) -> Path:
        return self._local_directory / "transcripts" / f"{compute_digest(run.run_id)}.json"

    def list_models(self) -> list[str]:
        return sorted({entry.run.model for entry in self.completed_entries.values()} - {""})

    def find_verified_run(self, planned_run: PlannedRun) -> Trajectory | None:
        """Return the run with a verdict for `planned_run`, from the journal or from --baseline."""
        if planned_run.arm == "baseline" and self._plan.baseline_paths:
            return self._plan.baseline_runs.get((planned_run.suite, planned_run.task))
        entry = self.completed_entries.get(planned_run)
        return entry.run if entry else None

    def find_baseline_run(self, planned_run: PlannedRun) -> Trajectory | None:
        """Return the baseline's verified run of the same task and repeat as `planned_run`."""
        return self.find_verified_run(structs.replace(planned_run, arm="baseline"))

    def is_run_required(self, planned_run: PlannedRun) -> bool:
        """Return whether to execute `planned_run`. A retry requires a failed baseline run."""
        if planned_run.arm not in RETRY_ARMS:
            return True
        baseline_run = self.find_baseline_run(planned_run)
        return baseline_run is not None and not baseline_run.success

    def get_local_path(self, planned_run: PlannedRun, suffix: str) -> Path:
        """Return the path under local/ of the file of `planned_run` that has `suffix`."""
        arm_directory = self._local_directory / planned_run.directory_name
        file_name = slugify_skill_id(planned_run.task) + suffix
        return arm_directory / slugify_skill_id(planned_run.suite) / file_name

    def acquire_arm_directory(self, directory_name: str) -> Path:
        """Mark an arm's directory as managed, and return its path.

        The marker is a directory of the same name in local/.
        """
        marker_directory = self._local_directory / directory_name
        if not marker_directory.exists():
            self._reject_existing_path(directory_name)
            marker_directory.mkdir()
        return self.output_directory / directory_name

    def _reject_existing_path(self, name: str) -> None:
        """Raise `SidecarError` if `name` exists, so that no user-owned file is overwritten."""
        path = self.output_directory / name
        if path.exists():
            raise SidecarError(f"{path}: exists, but is not from a suite run; use another --out")

    def _index_entry(self, entry: JournalEntry) -> None:
        self.total_tokens += entry.run.total_tokens
        if entry.run.is_evidence:
            self.completed_entries[entry.planned_run] = entry
        else:
            self.error_entries.append(entry)

    def _recover_entries(self) -> None:
        """Index the entries in the file, and truncate a partial last line."""
        self._file.seek(0)
        *lines, partial_line = self._file.read().split(b"\n")
        self._file.truncate(self._file.tell() - len(partial_line))
        for line_number, line in enumerate(lines, 1):
            try:
                self._index_entry(json.decode(line, type=JournalEntry))
            except DecodeError:
                raise SidecarError(
                    f"{self._path}:{line_number}: invalid entry; delete the line to rerun its task"
                ) from None

    def _find_plan_conflict(self) -> str | None:
        """Describe the first difference between the plan and a completed run, if there is one.

        Runs without a verdict are ignored, so the user can fix a wrong model name or verifier.
        """
        suites = self._plan.suites
        fingerprints = {
            (suite.name, task.id): compute_task_fingerprint(task)
            for suite in suites.values()
            for task in suite.tasks
        }
        get_arm_settings = cache(self._plan.get_arm_settings)
        for planned_run, entry in self.completed_entries.items():
            suite_name = planned_run.suite
            if suite_name not in suites:
                return f"contains results of {suite_name}"
            if fingerprints.get((suite_name, planned_run.task)) != entry.fingerprint:
                return f"task {planned_run.task} of {suite_name} has changed since it was run"
            for name, value in get_arm_settings(planned_run.arm, suite_name).items():
                recorded_value = entry.settings.get(name)
                if recorded_value == value:
                    continue
                conflict = f"contains results with a different {name}"
                # The other settings are digests.
                if name in ("harness", "model"):
                    conflict += f" ({recorded_value or 'the default'})"
                return conflict
        return None
