"""The process that executes one job. It reads a JSON line from stdin, and writes to stdout."""

import os
import shlex
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from msgspec import DecodeError, Struct, json, structs

from bayes.trajectory import NonNegativeInt
from sidecar.core import redaction, worktree
from sidecar.core.errors import SidecarError, format_error
from sidecar.ingest.launch import AgentLaunch, classify_agent_error
from sidecar.suites.error_classification import classify_missing_file_error
from sidecar.suites.job import JobResult, SuiteJob, make_error_result
from sidecar.suites.redaction import redact_result
from sidecar.suites.workspace import create_workspace
from sidecar.verify.attribution import ChangeVerifier
from sidecar.verify.snapshot import capture_snapshot
from sidecar.verify.verifier import CommandVerifier, RunVerdict
from wrappers.episode import Episode
from wrappers.harnesses.base import AgentHarness
from wrappers.process import ProcessResult, process_tree, run_captured
from wrappers.process.signals import signal_process_group, start_daemon_thread
lazy from sidecar.core.transcript_redaction import redact_transcript
lazy from sidecar.ingest.launch_transcripts import load_launch_transcript

MAX_LOG_SECTION_BYTES = 200_000
TERMINATION_INTERVAL_SECONDS = 0.5


class _AgentUsage(Struct):
    """The content of `$BA_USAGE_FILE`."""

    input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt = 0
    turns: NonNegativeInt = 0


class _JobRunner:
    """Runs the agent and the verifier of `job`. `cleanup` removes its files and processes."""

    def __init__(self, job: SuiteJob, cleanup: ExitStack) -> None:
        self._job = job
        self._task = job.task
        self._cleanup = cleanup

    def run_job(self) -> JobResult:
        agent = self._job.agent
        agent.ensure_runnable()  # on a cluster, only the worker can check this
        self._prepare_launch()
        harness = agent.build_harness(self._task.prompt, self._temp_directory)
        process_result, output = self._run_agent(harness)
        episode = self._collect_episode(harness, process_result.exit_code)
        verdict = self._determine_verdict(process_result, output, episode)
        run = self._launch.to_trajectory(
            harness.name, episode, verdict, process_result.elapsed_seconds
        )
        run = redact_result(run, self._task)
        run.model = run.model or agent.model
        sections = {
            "agent": output,
            "verifier": verdict.output,
            "trajectory": _read_transcript_tail(episode),
        }
        log = "".join(f"==== {title}\n{text}\n" for title, text in sections.items() if text)
        error_reason = redaction.sanitize_line(verdict.reason)
        result = JobResult(run, error_reason, redaction.redact_secrets(log))
        if self._job.needs_transcript and run.is_evidence:
            transcript = load_launch_transcript(episode, self._task.prompt, verdict)
            result.transcript = redact_transcript(transcript)
        return result

    def _prepare_launch(self) -> None:
        """Create the workspace, change to it, and build the agent's environment."""
        job = self._job
        self._workspace = create_workspace(self._task.files, self._cleanup)
        self._temp_directory = create_workspace({}, self._cleanup)
        self._initial_snapshot = capture_snapshot(self._workspace)
        os.chdir(self._workspace)
        os.environ["PWD"] = str(self._workspace)
        os.environ["OLDPWD"] = str(self._workspace)
        self._launch = AgentLaunch(
            self._task.id, job.skill_text, job.offer_id, "", self._temp_directory
        )
        prompt_path = self._temp_directory / "prompt.txt"
        prompt_path.write_text(self._task.prompt, encoding="utf-8")
        self._usage_path = self._temp_directory / "usage.json"
        self._env = {
            **os.environ,
            **self._launch.environment_variables,
            "BA_MODEL": job.agent.model,
            "BA_PROMPT_FILE": str(prompt_path),
            "BA_USAGE_FILE": str(self._usage_path),
        }

    def _run_agent(self, harness: AgentHarness) -> tuple[ProcessResult, str]:
        """Run the agent, and return its process result and its output."""
        self._launch.mark_started()
        command = shlex.join(harness.build_command(self._launch.context))
        group_id_path = self._temp_directory / "group"
        process_result, output = run_captured(
            f"echo $$ >{shlex.quote(str(group_id_path))}; exec {command}",
            self._env,
            self._workspace,
            timeout=self._task.timeout,
            max_output_bytes=MAX_LOG_SECTION_BYTES,
        )
        # The agent's processes are killed only at cleanup: the verifier may test a server.
        run_id = self._launch.context.run_id
        list_processes = partial(process_tree.list_processes_with_variable, "BA_RUN_ID", run_id)
        self._cleanup.callback(process_tree.kill_processes, list_processes, deadline=0)
        with suppress(OSError, ValueError):
            group_id = int(group_id_path.read_text())
            self._cleanup.callback(signal_process_group, group_id, signal.SIGKILL)
        return process_result, output

    def _collect_episode(self, harness: AgentHarness, exit_code: int) -> Episode:
        """Return the agent's episode. `$BA_USAGE_FILE`, if it exists, overrides its counts."""
        (episode,) = harness.collect_episodes(self._launch.context, exit_code)
        try:
            usage = json.decode(self._usage_path.read_bytes(), type=_AgentUsage)
        except FileNotFoundError:
            return episode
        except DecodeError as error:
            raise SidecarError(f"$BA_USAGE_FILE: {error}") from None
        return structs.replace(episode, **structs.asdict(usage))

    def _determine_verdict(
        self, process_result: ProcessResult, output: str, episode: Episode
    ) -> RunVerdict:
        """Return the verifier's verdict, or an error if the agent could not attempt the task."""
        last_line = "" if process_result.interrupted else output.strip().rpartition("\n")[2]
        # This is evaluated before the verifier runs, because the verifier may change files too.
        changed_files = worktree.iter_changed_files(
            self._workspace, self._launch.context.started_at
        )
        has_activity = bool(
            process_result.timed_out or episode.turns or episode.input_tokens or any(changed_files)
        )
        if reason := classify_agent_error(process_result, episode, self._launch.get_current_time()):
            return RunVerdict("error", f"{reason}: {last_line}" if last_line else reason)
        verdict = self._run_verifier(episode)
        # An agent that exits like this is misconfigured, for example without an API key.
        if verdict.outcome == "failure" and process_result.exit_code and not has_activity:
            reason = f"exit {process_result.exit_code} before any work: {last_line}"
            return RunVerdict("error", reason.strip(": "))
        return verdict

    def _run_verifier(self, episode: Episode) -> RunVerdict:
        task = self._task
        self._workspace.mkdir(exist_ok=True)
        env = self._env | {
            "BA_HIDDEN": str(create_workspace(task.hidden_files, self._cleanup)),
            "BA_PYTHON": sys.executable,
            "BA_TRAJECTORY": episode.trajectory,
        }
        verifier = CommandVerifier(
            task.verify, self._workspace, task.verify_timeout, "verify_timeout"
        )
        change_verifier = ChangeVerifier(verifier, self._initial_snapshot, env)
        verdict = change_verifier.run_verifier(self._launch.get_current_time())
        return classify_missing_file_error(verdict, task)


def _read_transcript_tail(episode: Episode) -> str:
    try:
        content = Path(episode.trajectory).read_bytes()
    except OSError:
        return ""
    return content[-MAX_LOG_SECTION_BYTES:].decode(errors="replace")


def _terminate_on_stdin_close() -> None:
    """Wait until stdin closes, then send SIGTERM to this process repeatedly.

    The signal has an effect only while the agent or the verifier is running.
    """
    os.read(0, 1)
    while True:
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(TERMINATION_INTERVAL_SECONDS)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: None)
    job = json.decode(sys.stdin.buffer.readline(), type=SuiteJob)
    start_daemon_thread(_terminate_on_stdin_close)
    with ExitStack() as cleanup:
        try:
            result = _JobRunner(job, cleanup).run_job()
        except (SidecarError, OSError, ValueError) as error:
            result = make_error_result(job, redaction.sanitize_line(format_error(error)))
    with suppress(BrokenPipeError), open(1, "wb", closefd=False) as stdout:
        stdout.write(json.encode(result))


if __name__ == "__main__":
    main()
