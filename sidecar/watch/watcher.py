"""The watch loop, which ingests each batch of changed files and then evolves the skills."""

import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue

from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.filesystem import format_relative_path
from sidecar.core.formatting import OUTCOME_LABELS, format_count
from sidecar.corrections import live
from sidecar.ingest.discovery import find_candidate_files
from sidecar.ingest.inferred_verdicts import VerdictInferrer, create_verdict_inferrer
from sidecar.project.config_edits import resolve_trusted_config
from sidecar.verify.verifier import CommandVerifier
lazy from sidecar.ingest.deferred_verification import DeferredVerifier
lazy from sidecar.watch.file_events import FileEventHandler

log = logging.getLogger("sidecar")

POLL_INTERVAL_SECONDS = 0.5  # between checks of the config, the skills and the roots
DEBOUNCE_SECONDS = 0.03  # lets a write finish, so that its events are handled together
MIN_SCAN_INTERVAL_SECONDS = 2.0
MAX_SCAN_INTERVAL_SECONDS = 60.0
SCAN_CPU_FRACTION = 0.005  # of one core; sets the scan interval between those limits
STALE_FILE_SECONDS = 600  # the age at which `run_forever` reports an incomplete file
MAX_INCOMPLETE_FILE_WARNINGS = 5  # per scan; a long history has hundreds of incomplete files


class DirectoryWatcher:
    """Ingests the runs under `roots`, and passes the report of each `evolve` to `on_report`.

    Runs that name no skill count for `skill_id`. If `verify_command` is not empty, it verifies
    the runs that have no verdict.
    """

    def __init__(
        self,
        sidecar: ProjectSidecar,
        roots: Iterable[str],
        skill_id: str,
        verify_command: str,
        on_report: Callable[[EvolveReport], None],
    ) -> None:
        self.sidecar = sidecar
        self.roots = list(dict.fromkeys(map(os.path.abspath, roots)))
        self.on_report = on_report
        verifier = self._create_verifier(verify_command) if verify_command else None
        self.ingester = sidecar.create_ingester(skill_id, verifier)
        self._verify_command = verify_command
        self.sidecar.set_verify_option(verify_command)
        self._apply_config()
        self._event_paths: SimpleQueue[str] = SimpleQueue()
        self._next_scan_time = 0.0
        self._evolved_signatures: list[object] | None = None  # as of the last `evolve`

    @property
    def is_stopped(self) -> bool:
        """Whether a stop was requested, or the verifier was interrupted."""
        return self.ingester.is_stopped

    def request_stop(self) -> None:
        """Make the watcher stop. This is safe to call from a signal handler."""
        self.ingester.is_stopped = True
        self._event_paths.put("")  # wakes `_wait_for_events`

    def run_once(self) -> bool:
        """Ingest the existing files and render. Return whether that completed without errors."""
        self._warn_missing_roots("no such directory")
        self.ingester.checkpoints.reload_if_stale()
        if not self._ingest_files(self._scan_roots()):
            log.info("no new runs")
        self._warn_incomplete_files(min_age_seconds=0)
        if self.is_stopped:
            return False
        report = self._evolve_skills(wait=True)
        live.search_queue(self.sidecar.root, self.sidecar.load_config())
        return not report.problems and not self.ingester.error_count

    def run_forever(self) -> None:
        """Ingest files as they change, and render, until `request_stop` is called."""
        self.sidecar.background_writer.inherits_output = True
        handlers = [FileEventHandler(root, self._event_paths.put) for root in self.roots]
        log.info(f"watching {', '.join(map(format_relative_path, self.roots))}; Ctrl-C stops")
        self._warn_missing_roots("no such directory yet; waiting for it")
        event_paths: set[str] = set()
        last_error_message = ""
        try:
            while not self.is_stopped:
                try:
                    self._process_changes(event_paths)
                    last_error_message = ""
                except (SidecarError, OSError) as error:
                    # A half-saved config or a full disk is transient, so scan again soon.
                    message = format_error(error)
                    if message != last_error_message:
                        log.error(message)
                    last_error_message = message
                    retry_time = time.monotonic() + MIN_SCAN_INTERVAL_SECONDS
                    self._next_scan_time = min(self._next_scan_time, retry_time)
                # Observers start after the first scan, because their threads disable prefetching.
                for handler in handlers:
                    handler.refresh_observer()
                event_paths = self._wait_for_events()
        finally:
            self.sidecar.background_writer.terminate_process()
            for handler in handlers:
                handler.stop_observer()

    def _apply_config(self) -> None:
        """Reload the config, and apply it to the ingester."""
        config = resolve_trusted_config(self.sidecar.root, self.sidecar.load_config())
        self.sidecar.configure_store()
        inferrer: VerdictInferrer | None
        if self._verify_command:
            inferrer = VerdictInferrer(self._verify_command, os.getcwd())
        else:
            inferrer = create_verdict_inferrer(config, self.sidecar.root)
        self.ingester.apply_settings(config, inferrer)
        self.ingester.on_episodes = partial(live.record_episodes, self.sidecar.root, config)

    def _create_verifier(self, command: str) -> DeferredVerifier:
        config = resolve_trusted_config(self.sidecar.root, self.sidecar.load_config())
        verifier = CommandVerifier(command, Path.cwd(), config.verify_timeout)
        return DeferredVerifier(verifier, self.sidecar.root, self._list_ignored_paths)

    def _list_ignored_paths(self) -> set[str]:
        """Return the managed paths and the roots, whose changes are not the agent's work."""
        watched_paths = {
            os.path.relpath(os.path.realpath(root), self.sidecar.root) for root in self.roots
        }
        return self.sidecar.list_managed_paths() | watched_paths

    def _process_changes(self, event_paths: set[str]) -> None:
        """Ingest `event_paths`, or all roots if a scan is due. Then evolve if anything changed."""
        self.sidecar.directory.check_initialized()
        checkpoints = self.ingester.checkpoints
        if checkpoints.reload_if_stale() or time.monotonic() >= self._next_scan_time:
            self._ingest_files(self._scan_roots())
            self._warn_incomplete_files(min_age_seconds=STALE_FILE_SECONDS)
        elif event_paths:
            paths: list[str] = []
            for event_path in sorted(event_paths):
                paths += self._list_files(event_path)
            self._ingest_files(checkpoints.find_changed_files(paths))
        if not self.is_stopped:
            signatures = self._read_input_signatures() + self._read_output_signatures()
            if signatures != self._evolved_signatures:
                self._evolve_skills(wait=False)
        self.sidecar.background_writer.is_required |= live.is_search_due(self.sidecar.root)
        self.sidecar.background_writer.poll_process()

    def _wait_for_events(self) -> set[str]:
        """Wait up to `POLL_INTERVAL_SECONDS` for file events, and return their paths."""
        paths = set()
        with suppress(Empty):
            paths.add(self._event_paths.get(timeout=POLL_INTERVAL_SECONDS))
            time.sleep(DEBOUNCE_SECONDS)
        for _ in range(self._event_paths.qsize()):
            paths.add(self._event_paths.get())
        return paths

    def _scan_roots(self) -> dict[str, filesystem.FileSignature]:
        """Return the signature of each changed file under the roots, and schedule the next scan."""
        start_time = time.monotonic()
        changed_files: dict[str, filesystem.FileSignature] = {}
        for root in self.roots:
            paths = self._list_files(root)
            changed_files |= self.ingester.checkpoints.find_changed_files(paths)
            self.ingester.checkpoints.remove_missing_paths(root, set(paths))
        interval = (time.monotonic() - start_time) / SCAN_CPU_FRACTION
        interval = min(max(interval, MIN_SCAN_INTERVAL_SECONDS), MAX_SCAN_INTERVAL_SECONDS)
        self._next_scan_time = start_time + interval
        return changed_files

    def _list_files(self, root: str) -> list[str]:
        mappings = self.ingester.file_reader.mappings
        return list(find_candidate_files(root, self.ingester.report_read_error, mappings))

    def _ingest_files(self, changed_files: dict[str, filesystem.FileSignature]) -> int:
        """Ingest `changed_files`, and return the number of new or updated runs."""
        outcome_counts = self.ingester.ingest_files(changed_files)
        run_count = outcome_counts.total()
        if outcome_counts:
            if self.ingester.store.diagnosis_filter:
                outcome_counts["failure"] += outcome_counts.pop("unlabelled", 0)
            summary = _format_outcomes(outcome_counts)
            log.info(f"recorded {format_count(run_count, 'run')}: {summary}")
        return run_count

    def _evolve_skills(self, *, wait: bool) -> EvolveReport:
        """Evolve and report. If `wait` is false, the writer runs in the background."""
        # Read the inputs first, so that an edit made during `evolve` is detected afterwards.
        input_signatures = self._read_input_signatures()
        report = self.sidecar.evolve() if wait else self.sidecar.evolve_in_background()
        self._apply_config()
        self._evolved_signatures = input_signatures + self._read_output_signatures()
        self.on_report(report)
        return report

    def _read_input_signatures(self) -> list[object]:
        """Return the path and signature of each project file that the user edits."""
        return [
            (path, filesystem.get_file_signature(f"{self.sidecar.root}/{path}"))
            for path in self.sidecar.directory.list_input_paths()
        ]

    def _read_output_signatures(self) -> list[object]:
        """Return the ledger's checksum and the signatures of the output files.

        Another process may append to the ledger, and git may change the output files.
        """
        root = self.sidecar.root
        signatures = [
            filesystem.get_file_signature(f"{root}/{path}") for path in self.sidecar.output_paths
        ]
        return [self.sidecar.ledger_checksum, *signatures]

    def _warn_missing_roots(self, message: str) -> None:
        for root in self.roots:
            if not os.path.exists(root):
                log.warning(f"{format_relative_path(root)}: {message}")

    def _warn_incomplete_files(self, min_age_seconds: float) -> None:
        """Warn once about each incomplete file that is at least `min_age_seconds` old."""
        warnings = []
        for path, error in list(self.ingester.incomplete_files.items()):
            if signature := filesystem.get_file_signature(path):
                _, modified_at_ns, _, _ = signature
                if abs(time.time() - modified_at_ns / 1e9) < min_age_seconds:
                    continue
                message = error.format_message(format_relative_path(path))
                warnings.append(f"{message}; it will be read once it is complete")
            del self.ingester.incomplete_files[path]
        for warning in warnings[-MAX_INCOMPLETE_FILE_WARNINGS:]:
            log.warning(warning)
        omitted_count = len(warnings) - MAX_INCOMPLETE_FILE_WARNINGS
        if omitted_count > 0:
            omitted_files = format_count(omitted_count, "older file")
            log.warning(f"also incomplete: {omitted_files}; ba-sidecar read lists them")


def _format_outcomes(outcome_counts: Counter[str]) -> str:
    labels = OUTCOME_LABELS | {"unlabelled": "failed with no failure_mode (rules need one)"}
    labels["unverified"] += " (give an outcome, a NAME.verdict.json or --verify)"
    return ", ".join(
        f"{outcome_counts[outcome]:,} {label}"
        for outcome, label in labels.items()
        if outcome_counts[outcome]
    )
