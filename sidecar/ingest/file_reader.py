"""Read the runs of one file, with the verdicts from that file or from its verdict file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec

from bayes.hashing import compute_digest
from sidecar.ingest import verdict_files
from sidecar.ingest.evidence import build_failure_verdict, label_record
from sidecar.ingest.trajectories import build_trajectory
from sidecar.verify.verifier import RunVerdict
from wrappers.episode import Episode
from wrappers.project_root import is_in_checkout, list_checkout_roots
from wrappers.reader_protocol import (
    BenchmarkGrade,
    ParentFileReference,
    ParsedRun,
    ReadCursor,
    ReadError,
    UnrecognizedFile,
)
from wrappers.readers import read_run_file
lazy from wrappers.parsing.format_mapping import FormatMapping

RunFileItem = ParsedRun | BenchmarkGrade | ParentFileReference | ReadError | UnrecognizedFile


class ItemConsumer(ABC):
    """Receives the items of a file, through one method for each kind."""

    def dispatch_item(self, path: str, item: RunFileItem) -> None:
        """Pass `item`, which was read from `path`, to the method for its kind."""
        match item:
            case ParsedRun():
                self.handle_run(path, item)
            case BenchmarkGrade():
                self.handle_grade(item)
            case ParentFileReference():
                self.handle_parent_file(path, item.path)
            case ReadError():
                self.handle_read_error(path, item)
            case UnrecognizedFile():
                self.handle_unrecognized_file(path, item)

    @abstractmethod
    def handle_run(self, path: str, parsed_run: ParsedRun) -> None:
        """Process one run of the file at `path`."""

    @abstractmethod
    def handle_read_error(self, path: str, error: ReadError) -> None:
        """Process an invalid or incomplete part of the file at `path`."""

    def handle_grade(self, grade: BenchmarkGrade) -> None:  # noqa: B027 - optional
        """Process a benchmark's verdict on a task."""

    def handle_parent_file(self, path: str, parent_path: str) -> None:  # noqa: B027 - optional
        """Process a file at `path` that can only be read as a part of `parent_path`."""

    def handle_unrecognized_file(self, path: str, file: UnrecognizedFile) -> None:  # noqa: B027
        """Process a file at `path` that looks like runs, but is in no known format."""


class RunFileReader(msgspec.Struct):
    """Reads run files, and converts their episodes to trajectories."""

    pass_mark: float
    project_root: Path | None = None  # if set, the runs of other projects in a history are skipped
    mappings: "Sequence[FormatMapping]" = ()  # noqa: UP037 - a Struct evaluates annotations

    def read_items(self, path: str, cursor: ReadCursor) -> Iterator[RunFileItem]:
        """Yield the items of the file at `path` from `cursor` onwards, and advance `cursor`."""
        if path.endswith(verdict_files.VERDICT_FILE_SUFFIX):
            yield from map(ParentFileReference, verdict_files.find_run_files(path))
        elif verdict_path := verdict_files.find_verdict_file(path):
            items = list(self._parse_file(path, cursor))
            yield from verdict_files.apply_verdict_file(items, path, verdict_path, self.pass_mark)
        else:
            yield from self._parse_file(path, cursor)

    def _parse_file(self, path: str, cursor: ReadCursor) -> Iterator[RunFileItem]:
        # The cache lasts for one file, because worktrees are added while `watch` runs.
        is_in_project = cache(self._is_in_project)
        absolute_path = os.path.abspath(path)
        for item in read_run_file(path, cursor, self.mappings, self.pass_mark):
            if isinstance(item, ParsedRun):
                if item.run.messages or item.run.expected is not None or item.run.feedback:
                    item.path = absolute_path
                if item.is_revisable:
                    label_record(item)
                yield item
            elif not isinstance(item, Episode):
                yield item
            elif not is_in_project(item.project):
                continue
            elif item.ending == "unfinished":
                tokens = f"{item.input_tokens:,} input and {item.output_tokens:,} output tokens"
                cause = f"a run is unfinished, after {tokens}"
                yield ReadError(0, cause, is_incomplete=True, run_started_at=item.started)
            else:
                yield self._convert_episode(item, path)

    def _is_in_project(self, directory: str) -> bool:
        """Return whether `directory` is in a checkout of `project_root`, or either is unknown."""
        if not (self.project_root and directory):
            return True
        roots = list_checkout_roots(self.project_root)
        return any(is_in_checkout(directory, root) for root in roots)

    def _convert_episode(self, episode: Episode, path: str) -> ParsedRun:
        """Return the run of `episode`, with the outcome that its stop reason or score implies."""
        episode.trajectory = os.path.abspath(path)
        outcome = "unverified"
        if episode.is_aborted:
            outcome = "error"
        elif episode.score is not None:
            outcome = "success" if episode.score >= self.pass_mark else "failure"
        is_failure = outcome == "failure"
        verdict = build_failure_verdict(episode.evidence) if is_failure else RunVerdict(outcome)
        episode.evidence = None  # it may be large, and only its labels are needed
        run = build_trajectory(episode, verdict)
        record_id = compute_digest(
            outcome, run.input_tokens, run.output_tokens, run.turns, episode.stamps
        )
        # The verdict of a scored run must follow changes to the file and to the pass mark.
        is_scored = episode.score is not None
        return ParsedRun(
            run, record_id, is_rewritten=is_scored, alias_ids=episode.alias_ids, episode=episode
        )
