"""A job is one run of one task. It is self-contained, so any machine can execute it."""

import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import wait

from msgspec import DecodeError, Struct, json

from bayes import Trajectory
from sidecar.suites.agent_command import AgentCommand
from wrappers.transcript import Transcript

CANCELLATION_POLL_SECONDS = 0.1


class TaskFile(Struct, frozen=True):
    """A file or directory of a task, held in memory."""

    content: bytes | None  # None for a directory
    is_executable: bool
    fingerprint: str  # digest of `content` and `is_executable`; empty for a directory


class SuiteTask(Struct, frozen=True, kw_only=True):
    """A task with the suite's defaults applied and its files loaded."""

    id: str
    prompt: str
    context: str
    verify: str
    timeout: float
    verify_timeout: float
    files: dict[str, TaskFile]
    hidden_files: dict[str, TaskFile]


class SuiteJob(Struct, frozen=True):
    """The input of a worker. It has no environment: the worker uses its own machine's API keys."""

    task: SuiteTask
    agent: AgentCommand
    skill_text: str = ""
    offer_id: str = ""
    needs_transcript: bool = False  # for diagnosis


class JobResult(Struct):
    """The output of a worker."""

    run: Trajectory
    error_reason: str = ""
    log: str = ""
    transcript: Transcript | None = None  # redacted


def make_error_result(job: SuiteJob, reason: str) -> JobResult:
    return JobResult(Trajectory(job.task.id, outcome="error"), reason)


def execute_job(job: SuiteJob, is_cancelled: Callable[[], bool]) -> JobResult:
    """Execute `job` in a worker process, because a run needs a main thread and its own cwd.

    The worker terminates its agent when its stdin closes, which happens when `is_cancelled`
    returns true, or when this process is killed.
    """
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "sidecar.suites.worker"],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    )
    assert worker.stdin and worker.stdout
    with worker:
        # Unlike the unbuffered pipe, a buffered writer completes a partial write.
        with open(worker.stdin.fileno(), "wb", closefd=False) as buffered_stdin:
            buffered_stdin.write(json.encode(job) + b"\n")
        while not wait([worker.stdout.fileno()], CANCELLATION_POLL_SECONDS):
            if is_cancelled():
                worker.stdin.close()
        output = worker.stdout.read()
    try:
        return json.decode(output, type=JobResult)
    except DecodeError:
        return make_error_result(job, f"the worker process exited with code {worker.returncode}")
