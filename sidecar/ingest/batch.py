"""Read and deduplicate the runs in a set of files and directories, without storing them."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from bayes import Trajectory
from bayes.trajectory import MANAGED_RUN_ID_PREFIX
from bayes.trajectory_merge import merge_trajectories
from sidecar.core.errors import format_error
from sidecar.core.filesystem import format_relative_path, get_file_signature
from sidecar.ingest.discovery import find_candidate_files
from sidecar.ingest.file_reader import ItemConsumer, RunFileItem, RunFileReader
from sidecar.ingest.grades import GradeMatcher, get_graded_task_id
from sidecar.ingest.inferred_verdicts import VerdictInferrer
from sidecar.ingest.prefetch import prefetch_files
from wrappers.episode import Episode
from wrappers.reader_protocol import (
    BenchmarkGrade,
    ParsedRun,
    ReadCursor,
    ReadError,
    UnrecognizedFile,
)
from wrappers.readers import read_transcripts
from wrappers.transcript import Transcript
lazy from sidecar.ingest.format_suggestions import describe_unrecognized_files
lazy from wrappers.parsing.format_mapping import FormatMapping
lazy from wrappers.readers import swebench


def read_batch(
    paths: Iterable[str],
    pass_mark: float,
    project_root: Path | None = None,
    inferrer: VerdictInferrer | None = None,
    mappings: Sequence[FormatMapping] = (),
    observers: Sequence[Callable[[ParsedRun], None]] = (),
) -> BatchReader:
    """Read the runs in the files and directories `paths`. `project_root` filters a history."""
    reader = BatchReader(RunFileReader(pass_mark, project_root, mappings), inferrer)
    reader.observers += observers
    reader.read_paths(paths)
    return reader


class BatchReader(ItemConsumer):
    """Collects `runs` from files, error messages in `problems`, and warnings in `notes`."""

    def __init__(self, file_reader: RunFileReader, inferrer: VerdictInferrer | None) -> None:
        self.runs: list[Trajectory] = []
        self.problems: list[str] = []
        self.notes: list[str] = []
        # Each gets every version of each run, before its tool calls are dropped.
        self.observers: list[Callable[[ParsedRun], None]] = []
        self._file_reader = file_reader
        self._inferrer = inferrer
        self._parsed_runs: list[ParsedRun] = []
        self._matchers: dict[str, GradeMatcher] = defaultdict(GradeMatcher)  # by task id
        self._has_items: dict[str, bool] = {}  # by the absolute path of each file that was read
        self._paths: list[str] = []  # the file of each of `_parsed_runs`
        self._unrecognized_files: dict[str, UnrecognizedFile] = {}  # by path

    def read_paths(self, paths: Iterable[str]) -> None:
        """Read `paths`, and set `runs` to the distinct runs in them."""
        for path in paths:
            self._read_tree(path)
        self.runs = self._deduplicate_runs()
        if files := self._unrecognized_files:
            has_formats = bool(self._file_reader.mappings)
            is_error = any(file.is_certain for file in files.values())
            messages = self.problems if is_error else self.notes
            messages.append(
                describe_unrecognized_files(files, set(), has_formats, self._file_reader.pass_mark)
            )

    def list_parsed_runs(self) -> list[ParsedRun]:
        """Return every version of the runs, and then their grades, for a store to deduplicate."""
        verdicts = (
            each for matcher in self._matchers.values() for each in matcher.resolve_verdicts()
        )
        return [*self._parsed_runs, *(each for each in verdicts if not isinstance(each, str))]

    def list_missing_runs(self) -> list[Trajectory]:
        """Return a run for each task that has no trajectory, but is graded in a matched file."""
        matchers = self._matchers.values()
        matched_paths = {
            grade.source_path for matcher in matchers for grade in matcher.list_matched_grades()
        }
        missing_runs = []
        for matcher in matchers:
            if matcher.submissions:
                continue
            for grade in matcher.grades.values():
                if grade.source_path in matched_paths:
                    missing_runs.append(Trajectory(grade.task_id, outcome=grade.outcome))
        return missing_runs

    def iter_episodes(self) -> Iterator[Episode]:
        """Yield the episode of every version of each run, without its tool calls."""
        return (parsed.episode for parsed in self._parsed_runs if parsed.episode)

    def iter_transcripts(self) -> Iterator[tuple[Trajectory, Transcript]]:
        """Yield each of `runs` that has a transcript, with that transcript.

        Each file is read again, one at a time. Of several files that hold a run, the one with the
        most model calls is used.
        """
        runs = {_get_run_key(run): run for run in self.runs if run.run_id}
        sources: dict[object, tuple[str, str]] = {}  # the path and the transcript's id
        pairs = zip(self._paths, self._parsed_runs, strict=True)
        for path, parsed_run in sorted(pairs, key=lambda pair: pair[1].run.turns):
            key = _get_run_key(parsed_run.run) or parsed_run.record_id
            runs.setdefault(key, parsed_run.run)
            episode = parsed_run.episode
            sources[key] = (path, episode.run_id if episode else parsed_run.record_id)
        runs_by_path: dict[str, dict[str, Trajectory]] = defaultdict(dict)
        for key, (path, transcript_id) in sources.items():
            runs_by_path[path][transcript_id] = runs[key]
        grades: dict[str, BenchmarkGrade] = {}
        for matcher in self._matchers.values():
            grades |= matcher.match_grades()[0]
        for path, runs_by_transcript_id in sorted(runs_by_path.items()):
            for transcript in read_transcripts(path, self._file_reader.mappings):
                if run := runs_by_transcript_id.pop(transcript.run_id, None):
                    transcript.run_id = run.run_id or transcript.run_id
                    if grade := grades.get(run.run_id):
                        transcript.evidence = swebench.read_evidence(grade.source_path)
                    yield run, transcript

    def handle_read_error(self, path: str, error: ReadError) -> None:
        is_note = error.is_warning or error.run_started_at is not None
        messages = self.notes if is_note else self.problems
        messages.append(error.format_message(path))

    def handle_parent_file(self, path: str, parent_path: str) -> None:
        if os.path.isfile(parent_path):
            self._consume_items(parent_path, self._read_items(parent_path))
        else:
            relative_path = format_relative_path(parent_path)
            self.notes.append(f"{path}: belongs to {relative_path}, which does not exist")

    def handle_unrecognized_file(self, path: str, file: UnrecognizedFile) -> None:
        self._unrecognized_files[path] = file

    def handle_grade(self, grade: BenchmarkGrade) -> None:
        self._matchers[grade.task_id].add_item(grade)

    def handle_run(self, path: str, parsed_run: ParsedRun) -> None:
        self._parsed_runs.append(parsed_run)
        self._paths.append(path)
        if self._inferrer:
            self._inferrer.apply_inferred_verdict(parsed_run)
        if task_id := get_graded_task_id(parsed_run):
            self._matchers[task_id].add_item(parsed_run)
        for observe_run in self.observers:
            observe_run(parsed_run)
        if parsed_run.episode:
            # The tool calls of a complete history would exhaust the memory.
            parsed_run.episode.actions = []
            parsed_run.episode.subagent_episodes = []

    def _read_tree(self, root: str) -> None:
        """Read the file `root`, or every candidate file under the directory `root`."""
        signatures = {}
        for path in find_candidate_files(root, self._report_os_error, self._file_reader.mappings):
            if signature := get_file_signature(path):
                signatures[path] = signature
        # With a single file, there is no other work to overlap with the read.
        prefetched_files = signatures if len(signatures) > 1 else {}
        with prefetch_files(self._read_items, RunFileItem, prefetched_files) as read_items:
            has_items = [self._consume_items(path, read_items(path)) for path in signatures]
        if not (os.path.isfile(root) or os.path.isdir(root)):
            self.problems.append(
                f"{root}: not a regular file or a directory; save it to a file first"
            )
        elif not any(has_items):
            self.notes.append(f"{root}: no runs found: no record with a task_id, and no transcript")

    def _read_items(self, path: str) -> Iterator[RunFileItem]:
        return self._file_reader.read_items(path, ReadCursor())

    def _consume_items(self, path: str, items: Iterator[RunFileItem]) -> bool:
        """Dispatch `items`, unless `path` was already read. Return whether `path` has any."""
        absolute_path = os.path.abspath(path)
        if absolute_path in self._has_items:
            return self._has_items[absolute_path]
        self._has_items[absolute_path] = False
        try:
            for item in items:
                self._has_items[absolute_path] = True
                self.dispatch_item(path, item)
        except OSError as error:
            self._report_os_error(error)
        return self._has_items[absolute_path]

    def _report_os_error(self, error: OSError) -> None:
        self.problems.append(format_error(error))

    def _deduplicate_runs(self) -> list[Trajectory]:
        """Return the distinct records, followed by the distinct transcript runs in time order."""
        records = _merge_records(parsed for parsed in self._parsed_runs if not parsed.episode)
        transcript_runs = [parsed for parsed in self._parsed_runs if parsed.episode]
        runs_by_id = _merge_run_versions(transcript_runs)
        for matcher in self._matchers.values():
            for verdict in matcher.resolve_verdicts():
                if isinstance(verdict, str):
                    self.problems.append(verdict)
                else:
                    run_id = verdict.run.run_id
                    runs_by_id[run_id] = merge_trajectories(runs_by_id[run_id], verdict.run)
        if self._matchers and not transcript_runs:
            self.notes.append("found only verdicts; also pass the directory of the trajectories")
        run_ids = dict.fromkeys(parsed.run.run_id for parsed in transcript_runs)
        merged_runs = [runs_by_id[run_id] for run_id in run_ids]
        return records + sorted(merged_runs, key=lambda run: run.created_at)


def _get_run_key(run: Trajectory) -> object:
    """Return what identifies `run` among the runs of a batch, or None if it has no run id."""
    if run.run_id.startswith(MANAGED_RUN_ID_PREFIX):
        return run.run_id
    return (run.run_id, run.skill_id, run.task_id) if run.run_id else None


def _merge_records(parsed_runs: Iterable[ParsedRun]) -> list[Trajectory]:
    """Merge the records that the store counts as one run: copies, and those with one run id."""
    runs: dict[object, Trajectory] = {}
    known_records = set()
    for parsed_run in parsed_runs:
        run = parsed_run.run
        key = _get_run_key(run) or parsed_run.record_id
        if key not in runs:
            runs[key] = run
        elif (parsed_run.record_id, parsed_run.verdict_digest) not in known_records:
            runs[key] = merge_trajectories(runs[key], run)
        known_records.add((parsed_run.record_id, parsed_run.verdict_digest))
    return list(runs.values())


def _merge_run_versions(parsed_runs: list[ParsedRun]) -> dict[str, Trajectory]:
    """Merge the versions of each run that several files hold, and return the runs by id.

    The most complete version takes precedence. A run id that is an alias is replaced in place.
    """
    canonical_ids = {
        alias: parsed.run.run_id for parsed in parsed_runs for alias in parsed.alias_ids
    }
    versions = [parsed.run for parsed in parsed_runs]
    versions.sort(key=lambda run: (run.run_id not in canonical_ids, run.turns, run.total_tokens))
    runs_by_id: dict[str, Trajectory] = {}
    for run in versions:
        run.run_id = canonical_ids.get(run.run_id, run.run_id)
        if run.run_id in runs_by_id:
            runs_by_id[run.run_id] = merge_trajectories(runs_by_id[run.run_id], run)
        else:
            runs_by_id[run.run_id] = run
    return runs_by_id
