"""Verify a turn that has stopped, and return a failure to the agent."""

import os
import tempfile
from pathlib import Path

from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import redaction, worktree
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.hooks.event import HookEvent, HookResponse
from sidecar.hooks.turn_state import TurnState
from sidecar.hooks.turn_verdicts import TurnVerdict, append_verdict
from sidecar.ingest.red_branch import exclude_inherited_failure
from sidecar.project import config_edits
from sidecar.render.file_sync import get_managed_paths
from sidecar.stumbles.shell_parser import is_read_only
from sidecar.verify.attribution import ChangeVerifier
from sidecar.verify.baseline import VerifierBaseline
from sidecar.verify.feedback import format_feedback, save_output_log
from sidecar.verify.stale_findings import StaleFindingFilter
from sidecar.verify.verifier import CommandVerifier, RunVerdict
from wrappers.episode import Episode
from wrappers.reader_protocol import ReadCursor
from wrappers.readers import read_run_file
lazy from sidecar.verify.control_run import run_control

LOCK_TIMEOUT_SECONDS = 10
PREEXISTING_NOTICE = (
    "\nThese findings predate your changes. If they are not part of the task, say so and stop.\n"
)


def verify_turn(store: ConversationStore, event: HookEvent, directory: Path) -> HookResponse:
    """Run the trusted verifier in `directory` if the turn changed files, and store the verdict."""
    turn = store.load_record(TurnState)
    if not turn or turn.is_finished:
        return HookResponse()
    response = HookResponse()
    try:
        turn.hold_agent_edits(store.root)
        response = _TurnVerifier(store, event, directory, turn).build_response()
    finally:
        if not response.block_reason:
            turn.mark_finished()
        with store.hold_lock():
            store.save_record(turn)
    return response


class _TurnVerifier:
    """Verifies one attempt of `turn`, and updates `turn`."""

    def __init__(
        self, store: ConversationStore, event: HookEvent, directory: Path, turn: TurnState
    ) -> None:
        self.store = store
        self.event = event
        self.turn = turn
        self.sidecar = ProjectSidecar(store.root, lock_timeout=LOCK_TIMEOUT_SECONDS)
        config = config_edits.resolve_trusted_config(store.root, self.sidecar.load_config())
        self.verifier = CommandVerifier(
            config.verify, directory, config.verify_timeout, timeout_setting="verify_timeout"
        )
        self.episode = _read_last_episode(event.transcript_path)
        self.run_id = self.episode.run_id if self.episode else os.urandom(10).hex()
        self.env = os.environ | {
            "BA_RUN_ID": self.run_id,
            "BA_TASK_ID": event.session_id,
            "BA_TRAJECTORY": event.transcript_path or "",
        }

    def build_response(self) -> HookResponse:
        """Return the feedback for the agent if it has a retry, or else a message for the user."""
        turn = self.turn
        root = self.store.root
        if not (self.verifier.command.strip() and (turn.retry_index or self._has_changed_files())):
            return HookResponse(user_message=self._format_user_message(""))
        with tempfile.TemporaryDirectory(prefix="ba-") as temp_directory:
            stopped_at = worktree.get_filesystem_time(Path(temp_directory))
        change_verifier = ChangeVerifier(self.verifier, turn.snapshot, self.env)
        verdict = change_verifier.run_verifier(stopped_at)
        if verdict.process_result and verdict.process_result.interrupted:
            return HookResponse()
        self._update_baseline(verdict, change_verifier.changed_paths)
        recorded_verdict = self._attribute_findings(verdict, stopped_at)
        is_preexisting = recorded_verdict.outcome != "failure"
        has_unreported_findings = not verdict.diagnostics.keys() <= turn.reported_fingerprints
        is_retried = (
            verdict.outcome == "failure"
            and turn.retry_index < self.event.options.retry_count
            and (has_unreported_findings or not is_preexisting)
        )
        append_verdict(self.store, TurnVerdict(stopped_at, recorded_verdict, is_retried))
        log_path = save_output_log(root, self.run_id, verdict.output) if verdict.output else ""
        if not is_retried:
            summary = _format_summary(recorded_verdict, log_path)
            return HookResponse(user_message=self._format_user_message(summary))
        turn.retry_index += 1
        turn.reported_fingerprints |= verdict.diagnostics.keys()
        if is_preexisting:
            return HookResponse(
                block_reason=format_feedback(verdict, log_path) + PREEXISTING_NOTICE
            )
        return HookResponse(block_reason=format_feedback(recorded_verdict, log_path))

    def _has_changed_files(self) -> bool:
        """Return whether files have changed since the prompt, and the agent may be the cause."""
        episode = self.episode
        if episode and not episode.helped_until and all(map(is_read_only, episode.actions)):
            return False
        managed_paths = get_managed_paths(self.sidecar.load_state())
        directory = self.verifier.working_directory
        return worktree.read_last_change_time(directory, managed_paths) >= self.turn.prompted_at

    def _attribute_findings(self, verdict: RunVerdict, stopped_at: float) -> RunVerdict:
        """Return `verdict` without the findings that predate the turn.

        A failure that has no other findings becomes unverified. It is never a success, because the
        task may have been to fix them.
        """
        root = self.store.root
        baseline = VerifierBaseline(root, self.verifier, self.sidecar.list_managed_paths)
        baseline.fingerprints = self.turn.baseline_fingerprints or None
        filtered = baseline.filter_findings(verdict)
        if filtered.outcome == verdict.outcome:
            stale_filter = StaleFindingFilter(root, self.verifier.working_directory)
            filtered = stale_filter.filter_findings(filtered, self.turn.prompted_at, stopped_at)
            filtered = exclude_inherited_failure(root, self.run_id, filtered)
        if filtered.outcome != verdict.outcome:
            return RunVerdict("unverified", "the verifier fails as it did before this turn")
        return filtered

    def _update_baseline(self, verdict: RunVerdict, changed_paths: list[str]) -> None:
        """Store the findings of a control run without `changed_paths`, once `verdict` needs them.

        A finding without a location is omitted, since it does not identify what failed.
        """
        turn = self.turn
        has_location = any(diagnostic.location for diagnostic in verdict.diagnostics.values())
        if turn.baseline_fingerprints is None and turn.snapshot and has_location:
            control = run_control(self.verifier, turn.snapshot, changed_paths, self.env)
            diagnostics = control.diagnostics if control else {}
            turn.baseline_fingerprints = {key for key in diagnostics if diagnostics[key].location}

    def _format_user_message(self, summary: str) -> str:
        """Return `summary` and a notice of any config edit that awaits approval, or ""."""
        notice = config_edits.describe_pending_edits(self.store.root, self.sidecar.load_config())
        if notice:
            notice += f": {config_edits.APPROVE_CONFIG_COMMAND}"
        message = "; ".join(filter(None, (summary, notice)))
        return f"ba-sidecar: {message}" if message else ""


def _format_summary(verdict: RunVerdict, log_path: str) -> str:
    """Return one line with the outcome of `verdict` and `log_path`, or "" for a success."""
    if verdict.outcome == "success":
        return ""
    reason = redaction.sanitize_line(verdict.reason)
    summary = ": ".join(filter(None, (f"the turn's verdict is {verdict.outcome}", reason)))
    return f"{summary}; see {log_path}" if log_path else summary


def _read_last_episode(transcript_path: str | None) -> Episode | None:
    items = read_run_file(transcript_path, ReadCursor()) if transcript_path else ()
    episodes = [item for item in items if isinstance(item, Episode)]
    return episodes[-1] if episodes else None
