"""Send one prompt to the configured endpoint or command."""

import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from sidecar.core.errors import SidecarError, format_error
from sidecar.llm.budget import CallBudget
from sidecar.project.config import WriterConfig
from wrappers.harnesses.writer_command import build_writer_command
from wrappers.llm import OPENAI_BASE_URL
from wrappers.llm.completion import ModelError
lazy from wrappers.llm.client import ModelClient


class TruncatedReplyError(SidecarError):
    """The model stopped at its token limit."""


class ModelCaller:
    """Calls the model of `config`, and charges each call to `budget`. Threads may share it."""

    def __init__(self, config: WriterConfig, root: Path, budget: CallBudget) -> None:
        self.config = config
        self.root = root
        self.budget = budget
        self._process_ids: set[int] = set()

    @property
    def name(self) -> str:
        return self.config.name

    def request_text(self, prompt: str, temperature: float | None = None) -> str:
        """Return the reply to `prompt`, without reasoning. Raise `SidecarError` if a call fails."""
        if self.config.command:
            try:
                reply = self._run_command(prompt)
            except OSError as error:
                raise SidecarError(format_error(error)) from None
        else:
            reply = self._call_endpoint(prompt, temperature)
        return reply.rpartition("</think>")[2]

    def kill_commands(self) -> None:
        """Kill the commands that other threads are waiting for."""
        for process_id in list(self._process_ids):
            _kill_process_group(process_id)

    def _call_endpoint(self, prompt: str, temperature: float | None) -> str:
        """Return the model's reply to `prompt`, from an OpenAI-compatible endpoint."""
        api_key = os.environ.get("OPENAI_API_KEY", "").strip()
        base_url = os.environ.get("OPENAI_BASE_URL", "").strip()
        if not api_key and not base_url:
            raise SidecarError("set OPENAI_API_KEY, or OPENAI_BASE_URL for a local model")
        self.budget.charge_call()
        client = ModelClient(
            self.config.model,
            base_url or OPENAI_BASE_URL,
            api_key,
            should_retry=self.budget.allows_retries,
            timeout_seconds=self.config.timeout,
            temperature=temperature,
        )
        try:
            with closing(client):
                reply = client.request_completion([{"role": "user", "content": prompt}])
        except ModelError as error:
            raise SidecarError(str(error)) from None
        if reply.is_truncated:
            raise TruncatedReplyError(
                "its reply was truncated; increase the model's context length"
            )
        return str(reply.message.get("content") or "")

    def _run_command(self, prompt: str) -> str:
        """Run the configured command with `prompt` on stdin, and return its stdout.

        It runs in an empty temporary directory, so its transcript is not attributed to the project.
        """
        arguments = list(map(self._resolve_argument, shlex.split(self.config.command)))
        with tempfile.TemporaryDirectory(prefix="ba-writer-") as working_directory:
            try:
                command = build_writer_command(arguments, os.environ, Path(working_directory))
            except ValueError as error:
                raise SidecarError(str(error)) from None
            self.budget.charge_call()
            with subprocess.Popen(
                command,
                cwd=working_directory,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            ) as process:
                self._process_ids.add(process.pid)
                try:
                    stdout, stderr = process.communicate(
                        prompt.encode(errors="replace"), self.config.timeout
                    )
                except subprocess.TimeoutExpired:
                    raise SidecarError(f"no reply within {self.config.timeout:g} s") from None
                finally:
                    _kill_process_group(process.pid)
                    self._process_ids.discard(process.pid)
        if process.returncode:
            output = stderr.strip() or stdout.strip()
            last_line = output.rpartition(b"\n")[2].decode(errors="replace")
            raise SidecarError(f"exit {process.returncode}: {last_line}")
        return stdout.decode(errors="replace")

    def _resolve_argument(self, argument: str) -> str:
        """Expand `~` in `argument`, and make it absolute if it names a file in the project."""
        argument = os.path.expanduser(argument)
        path = self.root / argument
        # Path.is_file would raise on a long argument, such as a system prompt.
        return str(path) if os.path.isfile(path) else argument


def _kill_process_group(process_id: int) -> None:
    with suppress(OSError):
        os.killpg(process_id, signal.SIGKILL)
