"""The `ba-native` command."""

import logging
import os
import pwd
import re
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bayes.hashing import compute_digest
from native.credentials import ApiCredentials
from native.memory import AgentMemory, load_skill_text
from native.tools import ToolRegistry
from native.transcript import NativeTranscript, RunStopped, create_runs_directory
from native.workspace import AgentWorkspace, escape_control_characters
from wrappers.llm.completion import ChatMessage
lazy from native.agent import AgentLimits, NativeAgent
lazy from wrappers.llm.client import ModelClient

log = logging.getLogger("native")

SYSTEM_PROMPT = "Do the task with the tools. Paths are relative. Call finish when it is done."
# A small model ignores a skill that precedes the task, and without tags copies it into its output.
TASK_WITH_SKILL_PROMPT = (
    "<task>\n{task}\n</task>\n\n<skill>\n{skill}\n</skill>\n\n"
    "Do the task, and apply every rule of the skill."
)
EXIT_CODES = {"finished": 0, "limit": 1, "provider error": 3, "crashed": 3, "interrupted": 130}
_INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_COUNT = click.IntRange(1)
_SECONDS = click.FloatRange(0, 1e7, min_open=True)
_DIRECTORY = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("task")
@click.option("--model", metavar="NAME", required=True, help="The model's name at the endpoint.")
@click.option("--max-turns", metavar="N", type=_COUNT, default=30, help="Maximum model calls.")
@click.option(
    "--max-tokens",
    metavar="N",
    type=_COUNT,
    default=1_000_000,
    help="Maximum input plus output tokens.",
)
@click.option(
    "--max-seconds", metavar="N", type=_SECONDS, default=1800, help="Time limit for the run."
)
@click.option(
    "--code-seconds",
    metavar="N",
    type=_SECONDS,
    default=120,
    help="Timeout for each code_run call.",
)
@click.option("--one-tool-call", is_flag=True, help="Execute at most one tool call a turn.")
@click.option(
    "--temperature", metavar="T", type=click.FloatRange(0), default=0, help="Sampling temperature."
)
@click.option(
    "--runs",
    "runs_directory",
    metavar="DIR",
    type=_DIRECTORY,
    default="runs",
    help="Directory for the transcript.",
)
@click.option(
    "--memory", "use_memory", is_flag=True, help="Let the model save notes for later runs."
)
@click.option(
    "--unconfined",
    is_flag=True,
    help="Run the model's code without a sandbox, with your permissions.",
)
@click.version_option(package_name="ba-sidecar", message="ba-native %(version)s")
def native(task: str, model: str, runs_directory: Path, **options: Any) -> None:
    """Run a model on TASK in the current directory. If TASK is -, read it from stdin.

    Set OPENAI_API_KEY, OPENAI_BASE_URL or both; for a deepseek-* model, DEEPSEEK_API_KEY.
    """
    task_bytes = sys.stdin.buffer.read() if task == "-" else os.fsencode(task)
    task = task_bytes.decode("utf-8-sig", errors="replace")
    _validate_arguments(task, runs_directory)
    transcript = NativeTranscript(
        run_id=re.sub(r"[^\w-]", "", os.environ.get("BA_RUN_ID", "")),
        task_id=os.environ.get("BA_TASK_ID") or f"task-{compute_digest(task, size_bytes=6)}",
        model=model,
        requested_model=model,
    )
    create_runs_directory(runs_directory)
    credentials = ApiCredentials()
    try:
        _set_interrupt_handler(signal.default_int_handler)
        _run_agent(task, transcript, runs_directory, credentials, **options)
    except RunStopped as stop:
        transcript.ending = stop.stop_reason
        transcript.reason = credentials.redact_keys(stop.detail)[:1000]
    except KeyboardInterrupt, click.Abort:
        transcript.ending = "interrupted"
    except Exception as error:  # noqa: BLE001 - the transcript is saved even after a bug
        transcript.ending = "crashed"
        transcript.reason = credentials.redact_keys(f"{type(error).__name__}: {error}")
    _set_interrupt_handler(signal.SIG_IGN)
    transcript_path = transcript.save_to_directory(runs_directory)
    _print_result(transcript, transcript_path)
    sys.exit(EXIT_CODES[transcript.ending])


def _run_agent(
    task: str,
    transcript: NativeTranscript,
    runs_directory: Path,
    credentials: ApiCredentials,
    *,
    temperature: float,
    use_memory: bool,
    unconfined: bool,
    **limits: Any,
) -> None:
    """Run `task` in the current directory, until RunStopped is raised."""
    root = Path.cwd()
    memory = AgentMemory(runs_directory / "memory", task) if use_memory else None
    transcript.messages = _build_initial_messages(task, root, memory)
    transcript.save_to_directory(runs_directory)
    base_url, api_key = credentials.resolve_endpoint(transcript.requested_model)
    # There is no timeout but --max-seconds, because a local model may take many minutes to reply.
    model_client = ModelClient(
        transcript.requested_model,
        base_url,
        api_key,
        should_retry=True,
        temperature=temperature,
        allows_parallel_tool_calls=not limits["one_tool_call"],
        report_progress=log.info,
    )
    agent = NativeAgent(
        model_client=model_client,
        workspace=AgentWorkspace(root, runs_directory, credentials, unconfined=unconfined),
        memory=memory,
        tools=ToolRegistry(use_memory=use_memory),
        credentials=credentials,
        limits=AgentLimits(**limits),
        transcript=transcript,
        runs_directory=runs_directory,
    )
    agent.run_until_stopped()


def _build_initial_messages(task: str, root: Path, memory: AgentMemory | None) -> list[ChatMessage]:
    notes = memory.format_notes() if memory else ""
    system_prompt = "\n\n".join(filter(None, (SYSTEM_PROMPT, notes)))
    skill_text = load_skill_text(root).strip()
    user_prompt = TASK_WITH_SKILL_PROMPT.format(task=task, skill=skill_text) if skill_text else task
    return [{"role": "system", "content": system_prompt}, {"role": "user", "content": user_prompt}]


def _print_result(transcript: NativeTranscript, transcript_path: Path) -> None:
    """Print the model's answer to stdout, and log a summary of the run."""
    if transcript.answer:
        click.echo(escape_control_characters(transcript.answer))
    token_count = transcript.input_tokens + transcript.output_tokens
    status = ": ".join(filter(None, (transcript.ending, transcript.reason)))
    log.info(f"{status} (turns: {transcript.turns}, tokens: {token_count:,}, {transcript_path})")


def _validate_arguments(task: str, runs_directory: Path) -> None:
    if not task.strip():
        raise click.UsageError("the task is empty")
    if runs_directory.resolve() == Path.cwd():
        raise click.UsageError(
            "--runs is the workspace, which the agent can modify; choose another directory"
        )
    # In a container, the user may have no passwd entry.
    with suppress(KeyError):
        if Path(pwd.getpwuid(os.getuid()).pw_dir).is_relative_to(Path.cwd()):
            raise click.UsageError(
                "the workspace would include your entire home directory; cd to a project"
            )


def _set_interrupt_handler(handler: Any) -> None:
    """Install `handler` for each interrupt signal, except one that is ignored, as under nohup."""
    for signal_number in _INTERRUPT_SIGNALS:
        if signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handler)


class _SingleLineFormatter(logging.Formatter):
    """Formats each log record as one line without control characters."""

    def format(self, record: logging.LogRecord) -> str:
        message = " ".join(record.getMessage().split())
        return f"ba-native: {escape_control_characters(message)}"


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        native(prog_name="ba-native")
    except OSError as error:
        log.error(f"cannot write the transcript: {error}; choose another directory with --runs")
        sys.exit(3)
