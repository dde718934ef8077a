"""Ingest the new content of changed files into the store."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator

import msgspec

from bayes import Trajectory
from bayes.ledger_entries import RunEntry
from sidecar.core import filesystem
from sidecar.core.filesystem import format_relative_path
from sidecar.core.formatting import format_count
from sidecar.ingest import verdict_files
from sidecar.ingest.checkpoints import CheckpointStore, ReadCheckpoint, is_signature_stable
from sidecar.ingest.file_reader import ItemConsumer, RunFileItem, RunFileReader
from sidecar.ingest.grade_buffer import GradeBuffer
from sidecar.ingest.inferred_verdicts import VerdictInferrer, add_runs_and_infer_verdicts
from sidecar.ingest.prefetch import ReadFunction, is_large_backlog, prefetch_files
from sidecar.project.config import Config
from sidecar.store.base import RUN_BATCH_SIZE
from sidecar.store.disk import DiskStore
from sidecar.store.sanitization import sanitize_trajectory
from wrappers.episode import Episode
from wrappers.reader_protocol import (
    BenchmarkGrade,
    ParsedRun,
    ReadCursor,
    ReadError,
    UnrecognizedFile,
)
from wrappers.readers.records import BROKEN_MAPPING_MARKER
lazy from sidecar.ingest.deferred_verification import DeferredVerifier
lazy from sidecar.ingest.format_suggestions import LayoutKey, describe_unrecognized_files
lazy from wrappers.readers.claude_code import IDLE_TIMEOUT_SECONDS

log = logging.getLogger("sidecar")

COMMIT_INTERVAL_BYTES = 15_000_000  # so that little work remains after the last file
PROGRESS_INTERVAL_SECONDS = 2.0
MAX_REREAD_BYTES = 20_000_000  # a larger transcript is resumed when a subagent's file changes

IngestItem = RunFileItem | ReadCheckpoint


class IncrementalIngester(ItemConsumer):
    """Reads each file from its checkpoint, and records its runs in batches.

    Runs that name no skill count for `default_skill_id`. `verifier` is run on those that have no
    verdict from any other source.
    """

    def __init__(
        self,
        store: DiskStore,
        file_reader: RunFileReader,
        default_skill_id: str,
        verifier: DeferredVerifier | None,
    ) -> None:
        self.store = store
        self.file_reader = file_reader
        self.default_skill_id = default_skill_id
        self.verifier = verifier
        self.inferrer: VerdictInferrer | None = None
        self.on_episodes: Callable[[Iterable[Episode | None]], None] = lambda _: None
        self.is_stopped = False  # set to abandon the current files; a signal handler may do so
        self.error_count = 0
        self.incomplete_files: dict[str, ReadError] = {}
        self.checkpoints = CheckpointStore(store)
        self._unreadable_paths: set[str] = set()
        self._unrecognized_files: dict[str, UnrecognizedFile] = {}  # by path; not yet reported
        self._suggested_layouts: dict[str, set[LayoutKey]] = {}  # by the config's `formats`
        self._batch: list[ParsedRun] = []
        self._batch_tool_call_count = 0  # tool calls use more memory than their runs
        self._outcomes: dict[str, str] = {}  # by run key
        self._grade_buffer = GradeBuffer()
        self._unverified_runs: list[tuple[str, ParsedRun]] = []  # each with the path of its file
        self._extended_run_keys: set[str] = set()  # runs that grew, possibly after their verdict
        self._fully_read_paths: set[str] = set()  # read from the start in this `ingest_files` call
        self._file_number = 0
        self._file_count = 0
        self._next_progress_time = 0.0

    def apply_settings(self, config: Config, inferrer: VerdictInferrer | None) -> None:
        """Set how verdicts are derived. Files that were read under other settings are reread."""
        self.file_reader.pass_mark = config.pass_mark
        self.file_reader.mappings = config.compile_formats()
        self.inferrer = inferrer
        command = inferrer.command if inferrer else ""
        self.checkpoints.set_read_settings(
            config.pass_mark, config.formats, command, bool(self.verifier), config.diagnose
        )

    def ingest_files(self, changed_files: dict[str, filesystem.FileSignature]) -> Counter[str]:
        """Record the new runs and verdicts in `changed_files`, and count them by outcome."""
        self._outcomes = {}
        self._batch = []
        self.checkpoints.clear_pending()
        self._grade_buffer = GradeBuffer()
        self._unverified_runs = []
        self._fully_read_paths = set()
        self._extended_run_keys = set()
        if not changed_files:
            return Counter()
        # Read the oldest file first, because the latest verdict takes precedence.
        signatures = _sort_by_modification_time(changed_files)
        cursors = self.checkpoints.load_cursors(signatures)
        is_backlog = is_large_backlog(signatures)
        if is_backlog:
            log.info(f"reading a backlog of {format_count(len(signatures), 'file')}")

        def read_file(path: str) -> Iterator[IngestItem]:
            for item in self._read_items(path, signatures[path], cursors.get(path)):
                # Sanitize here, so that a prefetch worker does it instead of the store.
                if is_backlog and isinstance(item, ParsedRun):
                    item.sanitized_run = sanitize_trajectory(item.run)
                yield item

        with prefetch_files(read_file, IngestItem, signatures) as read_items:
            self._ingest_in_order(signatures, read_items, resumed_paths=cursors)
        self._report_unrecognized_files()
        self._commit_batch(is_last=not self.is_stopped)
        self._verify_runs()
        return Counter(self._outcomes.values())

    def report_read_error(self, error: OSError) -> None:
        """Log `error` once per path, although every scan retries the path."""
        path = str(error.filename)
        if not isinstance(error, FileNotFoundError) and path not in self._unreadable_paths:
            self._unreadable_paths.add(path)
            self._report_error(f"{format_relative_path(path)}: {error.strerror}")

    def handle_run(self, path: str, parsed_run: ParsedRun) -> None:
        if parsed_run.episode:
            self._grade_buffer.add_item(parsed_run)
            self._batch_tool_call_count += len(parsed_run.episode.actions)
        # The store may discard the verdict of a verdict file.
        if self.verifier and (parsed_run.unverified_run or parsed_run.run).outcome == "unverified":
            self._unverified_runs.append((path, parsed_run))
        self._batch.append(parsed_run)
        if len(self._batch) + self._batch_tool_call_count >= RUN_BATCH_SIZE:
            self._commit_batch()
        if time.monotonic() > self._next_progress_time:
            self._next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
            runs = format_count(len(self._outcomes), "run")
            log.info(f"  file {self._file_number:,} of {self._file_count:,}, {runs} so far")

    def handle_grade(self, grade: BenchmarkGrade) -> None:
        self._grade_buffer.add_item(grade)

    def handle_read_error(self, path: str, error: ReadError) -> None:
        if error.is_incomplete:
            self.incomplete_files[path] = error
        elif error.is_warning:
            log.warning(error.format_message(format_relative_path(path)))
        else:
            self._report_error(error.format_message(format_relative_path(path)))

    def handle_unrecognized_file(self, path: str, file: UnrecognizedFile) -> None:
        self._unrecognized_files[path] = file

    def handle_parent_file(self, path: str, parent_path: str) -> None:
        """Read `parent_path` again, since the change to `path` may concern any of its runs."""
        if parent_path in self._fully_read_paths:
            return
        signature = filesystem.get_file_signature(parent_path)
        if not signature:
            return
        size_bytes, _, _, _ = signature
        has_new_verdict = path.endswith(verdict_files.VERDICT_FILE_SUFFIX)
        can_resume = size_bytes > MAX_REREAD_BYTES and not has_new_verdict
        cursors = self.checkpoints.load_cursors([parent_path], rewind=not can_resume)
        cursor = cursors.get(parent_path)
        self._ingest_file(
            parent_path,
            signature,
            self._read_items(parent_path, signature, cursor),
            is_from_start=not (can_resume and cursor),
            has_new_verdict=has_new_verdict,
        )

    def _ingest_in_order(
        self,
        signatures: dict[str, filesystem.FileSignature],
        read_items: ReadFunction[IngestItem],
        resumed_paths: Container[str],
    ) -> None:
        """Ingest each file in `signatures`, and commit after every `COMMIT_INTERVAL_BYTES`."""
        self._file_count = len(signatures)
        self._next_progress_time = time.monotonic() + PROGRESS_INTERVAL_SECONDS
        uncommitted_bytes = 0
        for file_number, (path, signature) in enumerate(signatures.items(), 1):
            self._file_number = file_number
            if path in self._fully_read_paths:
                continue
            is_from_start = path not in resumed_paths
            self._ingest_file(path, signature, read_items(path), is_from_start=is_from_start)
            if self.is_stopped:
                return
            size_bytes, _, _, _ = signature
            uncommitted_bytes += size_bytes
            if uncommitted_bytes >= COMMIT_INTERVAL_BYTES:
                self._commit_batch()
                uncommitted_bytes = 0

    def _read_items(
        self, path: str, signature: filesystem.FileSignature, encoded_cursor: bytes | None
    ) -> Iterator[IngestItem]:
        """Yield the items of `path` from `encoded_cursor` onwards, then the new checkpoint."""
        if encoded_cursor:
            cursor = msgspec.msgpack.decode(encoded_cursor, type=ReadCursor)
        else:
            cursor = ReadCursor()
        was_stable = is_signature_stable(signature)
        _, modified_at_ns, _, _ = signature
        age_seconds = time.time() - modified_at_ns / 1e9
        for item in self.file_reader.read_items(path, cursor):
            if isinstance(item, ReadError) and item.is_incomplete and cursor.reader_state:
                # A run with no stop marker finishes by timeout, without a change to its file.
                was_stable = was_stable and abs(age_seconds) > IDLE_TIMEOUT_SECONDS
            yield item
        # Every `watch` reports a broken mapping, until it is corrected.
        is_durable = BROKEN_MAPPING_MARKER not in cursor.rejected_digests
        yield ReadCheckpoint(msgspec.msgpack.encode(cursor), was_stable, is_durable)

    def _ingest_file(
        self,
        path: str,
        signature: filesystem.FileSignature,
        items: Iterator[IngestItem],
        *,
        is_from_start: bool,
        has_new_verdict: bool = False,
    ) -> None:
        """Dispatch the `items` of `path`. If `is_from_start`, they begin at its first byte."""
        if is_from_start:
            self._fully_read_paths.add(path)
        self.incomplete_files.pop(path, None)
        _, modified_at_ns, _, _ = signature
        modified_at_us = modified_at_ns // 1000
        for item in self._suppress_read_errors(path, items):
            # The checkpoint is the last item, so all the runs before it are in a batch.
            if isinstance(item, ReadCheckpoint):
                self.checkpoints.add_pending(path, signature, item)
                continue
            if isinstance(item, ParsedRun):
                item.modified_at_us = modified_at_us
                if has_new_verdict and item.verdict_digest:
                    item.is_rewritten = True
            self.dispatch_item(path, item)
            if self.is_stopped:
                return

    def _suppress_read_errors(self, path: str, items: Iterator[IngestItem]) -> Iterator[IngestItem]:
        """Yield `items` until reading `path` fails. An error in storing them propagates."""
        try:
            yield from items
        except OSError as error:
            error.filename = path
            self.report_read_error(error)

    def _report_error(self, message: str) -> None:
        self.error_count += 1
        log.error(message)

    def _report_unrecognized_files(self) -> None:
        """Log one message for the pending files. It is an error if any certainly holds runs."""
        files, self._unrecognized_files = self._unrecognized_files, {}
        if not files:
            return
        entries = [mapping.entry for mapping in self.file_reader.mappings]
        suggested_layouts = self._suggested_layouts.setdefault(repr(entries), set())
        message = describe_unrecognized_files(
            files, suggested_layouts, bool(entries), self.file_reader.pass_mark
        )
        if any(file.is_certain for file in files.values()):
            self._report_error(message)
        else:
            log.warning(message)

    def _verify_runs(self) -> None:
        """Run the verifier on the runs that still have no verdict, without holding the lock.

        This is the last step, because a verdict from any other source takes precedence.
        """
        if not (self.verifier and self._unverified_runs):
            return
        paths = {id(parsed_run): path for path, parsed_run in self._unverified_runs}
        runs = [parsed_run for _, parsed_run in self._unverified_runs]
        runs = [parsed_run for parsed_run in runs if parsed_run.run.outcome == "unverified"]
        with self.store.open_transaction():
            runs = self.store.find_unverified_runs(
                runs, self.default_skill_id, self._extended_run_keys
            )
        runs_by_id = {parsed.run.run_id or parsed.record_id: parsed for parsed in runs}
        distinct_runs = [(paths[id(parsed)], parsed) for parsed in runs_by_id.values()]
        for parsed_run in self.verifier.verify_runs(distinct_runs):
            parsed_run.modified_at_us = 0
            self._batch = [parsed_run]
            self._commit_batch()
        self.is_stopped |= self.verifier.was_interrupted
        if self.is_stopped:
            # Make the next watch read these files again, and verify the remaining runs.
            self.checkpoints.remove_paths(list(set(paths.values())))

    def _commit_batch(self, *, is_last: bool = False) -> None:
        """Record the batch, and the buffered grades too if `is_last`.

        Runs and checkpoints are saved in one transaction, so a crash can only cause a reread.
        """
        self.on_episodes(parsed_run.episode for parsed_run in self._batch)
        with self.store.open_transaction():
            if is_last:
                self._flush_grades()
            entries = add_runs_and_infer_verdicts(
                self.store, self._batch, self.default_skill_id, self.inferrer
            )
            can_save_checkpoints = not self._grade_buffer.pending_matchers
            if can_save_checkpoints:
                self.checkpoints.save_pending()
        if can_save_checkpoints:
            self.checkpoints.mark_saved()
        self._outcomes.update({entry.key: _classify_outcome(entry.trajectory) for entry in entries})
        if self.verifier:
            self._track_extended_runs(entries)
        self._batch = []
        self._batch_tool_call_count = 0

    def _flush_grades(self) -> None:
        """Add the verdicts of the buffered grades to the batch."""
        for verdict in self._grade_buffer.flush_verdicts(self.store.index):
            if isinstance(verdict, str):
                self._report_error(verdict)
            else:
                self._batch.append(verdict)

    def _track_extended_runs(self, entries: list[RunEntry]) -> None:
        """Remember the transcript runs in `entries` that the batch changed without a verdict."""
        verified_ids = {
            parsed.run.run_id for parsed in self._batch if parsed.run.outcome != "unverified"
        }
        transcript_ids = {parsed.run.run_id for parsed in self._batch if parsed.episode}
        extended_ids = transcript_ids - verified_ids
        self._extended_run_keys |= {
            entry.key for entry in entries if entry.trajectory.run_id in extended_ids
        }


def _sort_by_modification_time(
    signatures: dict[str, filesystem.FileSignature],
) -> dict[str, filesystem.FileSignature]:
    times = {path: modified_at_ns for path, (_, modified_at_ns, _, _) in signatures.items()}
    return {path: signatures[path] for path in sorted(times, key=times.__getitem__)}


def _classify_outcome(run: Trajectory) -> str:
    """Return the outcome of `run`, or "unlabelled" for a failure with no failure mode."""
    return "unlabelled" if run.outcome == "failure" and not run.failure_mode else run.outcome
