"""Record a conversation's turns, under the run ids that `watch` would give them."""

import time
from functools import cached_property
from math import inf
from pathlib import Path

from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.worktree import read_last_change_time
from sidecar.corrections import live
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.hooks.turn_verdicts import TurnVerdict, apply_turn_verdicts, load_verdicts
from sidecar.ingest.file_reader import ItemConsumer, RunFileReader
from sidecar.ingest.inferred_verdicts import create_verdict_inferrer
from sidecar.project.config_edits import resolve_trusted_config
from sidecar.render.file_sync import get_managed_paths
from sidecar.stumbles.shell_parser import is_read_only
from wrappers.episode import Episode
from wrappers.reader_protocol import ParsedRun, ReadCursor, ReadError

# A harness writes the end of a turn only after its hooks return, and the user's hooks may be slow.
MIN_WAIT_SECONDS = 1
MAX_WAIT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.1
LOCK_TIMEOUT_SECONDS = 120


def record_turns(
    store: ConversationStore, worktree: Path, transcript_path: str, stop_time: float
) -> None:
    """Wait for the turn that ended at `stop_time` to be written, then record the turns as runs.

    `worktree` is the directory where the agent works: the project, or a git worktree of it.
    """
    sidecar = ProjectSidecar(store.root, lock_timeout=LOCK_TIMEOUT_SECONDS)
    config = resolve_trusted_config(sidecar.root, sidecar.load_config())
    reader = _TurnReader(sidecar, worktree, transcript_path, stop_time)
    while not reader.poll_transcript() and time.time() < stop_time + MAX_WAIT_SECONDS:
        time.sleep(POLL_INTERVAL_SECONDS)
    inferrer = create_verdict_inferrer(config, worktree)
    if sidecar.record_parsed_runs(reader.build_runs(load_verdicts(store)), inferrer):
        sidecar.evolve_in_background()
    live.record_episodes(sidecar.root, config, reader.episodes)
    if live.is_search_due(sidecar.root):
        sidecar.background_writer.is_required = True
        sidecar.background_writer.poll_process()


class _TurnReader(ItemConsumer):
    """Reads a growing transcript, and collects its turns in `runs`."""

    def __init__(
        self, sidecar: ProjectSidecar, worktree: Path, transcript_path: str, stop_time: float
    ) -> None:
        self.sidecar = sidecar
        self.worktree = worktree
        self.transcript_path = transcript_path
        self.stop_time = stop_time
        self.runs: dict[str, ParsedRun] = {}
        self.episodes: list[Episode | None] = []  # of every turn, for its typed messages
        self._file_reader = RunFileReader(sidecar.load_config().pass_mark, worktree)
        self._cursor = ReadCursor()
        self._last_signature: filesystem.FileSignature | None = None
        self._is_turn_incomplete = False
        self._incomplete_start_time: float | None = None

    def poll_transcript(self) -> bool:
        """Read any new content, and return whether the turn that stopped is complete."""
        signature = filesystem.get_file_signature(self.transcript_path)
        if signature and signature != self._last_signature:
            self._last_signature = signature
            self._is_turn_incomplete = False
            for item in self._file_reader.read_items(self.transcript_path, self._cursor):
                self.dispatch_item(self.transcript_path, item)
        if self._is_turn_incomplete:
            return False
        if signature:
            _, modified_at_ns, _, _ = signature
            if modified_at_ns / 1e9 > self.stop_time:
                return True
        return time.time() > self.stop_time + MIN_WAIT_SECONDS

    def build_runs(self, verdicts: list[TurnVerdict]) -> list[ParsedRun]:
        """Return the runs of the turns that did work or that have some of `verdicts`."""
        start_times = [run.episode.started for run in self.runs.values() if run.episode]
        start_times.append(self._incomplete_start_time or inf)
        runs = []
        for parsed_run in self.runs.values():
            start_time = parsed_run.episode.started if parsed_run.episode else inf
            end_time = min((other for other in start_times if other > start_time), default=inf)
            turn_verdicts = [item for item in verdicts if start_time <= item.stopped_at < end_time]
            if turn_verdicts or self._has_done_work(parsed_run):
                runs += [*apply_turn_verdicts(parsed_run, turn_verdicts), parsed_run]
        return runs

    def handle_run(self, path: str, parsed_run: ParsedRun) -> None:
        self.episodes.append(parsed_run.episode)
        self.runs[parsed_run.run.run_id] = parsed_run

    def handle_read_error(self, path: str, error: ReadError) -> None:
        if not error.is_incomplete:
            raise SidecarError(error.format_message(path))
        self._incomplete_start_time = error.run_started_at
        self._is_turn_incomplete = (error.run_started_at or 0) < self.stop_time

    def _has_done_work(self, parsed_run: ParsedRun) -> bool:
        """Return whether the turn stumbled or changed a file. No other is evidence about a rule."""
        episode = parsed_run.episode
        if not episode:
            return False
        if parsed_run.run.stumbles or any(tool_call.is_edit for tool_call in episode.actions):
            return True
        if all(map(is_read_only, episode.actions)):
            return False
        latest_time = episode.ended + filesystem.MAX_CLOCK_SKEW_SECONDS
        return episode.started <= self._last_change_time <= latest_time

    @cached_property
    def _last_change_time(self) -> float:
        return read_last_change_time(self.worktree, get_managed_paths(self.sidecar.load_state()))
