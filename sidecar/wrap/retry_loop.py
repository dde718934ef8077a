"""One `ba-wrap` call: an attempt at the task, and the retries after a failed verification."""

import errno
import os
import shutil
import tempfile
from pathlib import Path

from sidecar.verify.baseline import VerifierBaseline
from sidecar.verify.feedback import format_feedback
from sidecar.verify.snapshot import TreeSnapshot, capture_snapshot
from sidecar.verify.verifier import CommandVerifier
from sidecar.wrap.attempt import AgentAttempt
from sidecar.wrap.options import WrapOptions
from sidecar.wrap.project_client import ProjectClient
from sidecar.wrap.stdin_replay import create_stdin_rewinder
from wrappers.harnesses.base import AgentHarness
from wrappers.process import ProcessResult


class RetryLoop:
    """Runs the agent until an attempt does not fail verification, or no retries remain."""

    def __init__(self, options: WrapOptions, harness: AgentHarness, preview: bool = False) -> None:
        if not preview:
            _check_executable(options.command[0])
        self.options = options
        self.harness = harness
        self.task_id = options.task.strip() or f"task-{os.urandom(6).hex()}"
        self.client = ProjectClient(options, preview)
        # Create the verifier before the agent starts, so that the agent cannot replace it.
        self.verifier = self._create_verifier()

    def run_attempts(self) -> tuple[ProcessResult, str]:
        """Run the attempts, and return the process result and the outcome of the last one."""
        retry_count = 0 if self.harness.batch_directory else self.options.retry
        rewind_stdin = create_stdin_rewinder() if retry_count else None
        feedback = ""
        baseline = None
        initial_snapshot = None
        for attempt_index in range(retry_count + 1):
            if rewind_stdin:
                rewind_stdin()
            with tempfile.TemporaryDirectory(prefix="ba-", ignore_cleanup_errors=True) as directory:
                attempt = self._create_attempt(Path(directory), feedback)
                with self.client.suppress_and_log("there is no baseline"):
                    baseline = baseline or self._create_baseline()
                    if baseline and baseline.fingerprints is None and attempt_index == 0:
                        interrupted_result = attempt.capture_baseline(baseline)
                        if interrupted_result:
                            return interrupted_result, "error"
                if attempt_index == 0:
                    initial_snapshot = self._capture_snapshot()
                attempt.initial_snapshot = initial_snapshot
                result, verdict = attempt.run_and_verify(baseline)
            if verdict.outcome != "failure":
                break
            feedback = format_feedback(verdict, attempt.output_path)
        self.client.evolve_skills()
        return result, verdict.outcome

    def format_preview(self) -> str:
        """Return the output of `--dry-run`."""
        with tempfile.TemporaryDirectory(prefix="ba-") as directory:
            return self._create_attempt(Path(directory), feedback="").format_preview()

    def _capture_snapshot(self) -> TreeSnapshot | None:
        """Return a snapshot of the files that the verifier checks, if it checks the work tree."""
        if self.verifier and not self.harness.batch_directory:
            with self.client.suppress_and_log("the agent's changes are unknown"):
                directory = self.verifier.working_directory
                root = self.client.root
                return capture_snapshot(root if directory.is_relative_to(root) else directory)
        return None

    def _create_baseline(self) -> VerifierBaseline | None:
        if not (self.options.baseline and self.verifier) or self.harness.batch_directory:
            return None
        baseline = VerifierBaseline(self.client.root, self.verifier, self.client.list_managed_paths)
        baseline.read_cached_fingerprints()
        return baseline

    def _create_attempt(self, temp_directory: Path, feedback: str) -> AgentAttempt:
        offers = self.client.choose_offers(f"{self.harness.task_text} {self.options.task}")
        return AgentAttempt(
            self.task_id, self.harness, self.client, self.verifier, offers, temp_directory, feedback
        )

    def _create_verifier(self) -> CommandVerifier | None:
        """Return the verifier of `--verify`, or else that of the config, if any.

        A batch does not use the config's verifier, which checks the project's working tree.
        """
        config = self.client.config
        timeout = self.options.verify_timeout or config.verify_timeout
        if command := self.options.verify.strip():
            return CommandVerifier(command, Path.cwd(), timeout)
        if config.verify.strip() and not self.harness.batch_directory:
            return CommandVerifier(config.verify, self.client.root, timeout)
        return None


def _check_executable(program: str) -> None:
    """Raise the `OSError` that a shell would report if `program` cannot be executed."""
    if shutil.which(program):
        return
    if "/" in program and os.path.exists(program):
        raise PermissionError(errno.EACCES, "not executable", program)
    raise FileNotFoundError(errno.ENOENT, "command not found", program)
