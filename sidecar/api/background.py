"""Call the config's writer from a separate process, so that no command has to wait for it."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

from sidecar.api.facade import Sidecar
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.formatting import format_change
from sidecar.core.locking import hold_lock
from sidecar.core.logging_setup import configure_logging
from sidecar.project.directory import ProjectDirectory
from sidecar.store.disk import LOCAL_DIRECTORY
lazy from sidecar.corrections import live

MIN_BACKOFF_SECONDS = 5.0
MAX_BACKOFF_SECONDS = 3600.0


class BackgroundEvolveProcess:
    """Runs `Sidecar.evolve` with the writer in a child process, and backs off after a failure."""

    def __init__(self, root: Path, algorithm: str | None) -> None:
        self.is_required = False  # some text is still to be written
        self.inherits_output = False  # the child prints to this process's stdout and stderr
        # -P: the project may have modules with the same names as these packages.
        self._command = [sys.executable, "-P", "-m", __name__, str(root), algorithm or ""]
        self._process: subprocess.Popen[bytes] | None = None
        self._output_file: IO[bytes] | None = None
        self._backoff_seconds = 0.0
        self._next_start_time = 0.0

    def poll_process(self) -> None:
        """Reap the child if it has exited, or start one if it is required and due."""
        if not self._process:
            if self.is_required and time.monotonic() >= self._next_start_time:
                self._start_process()
            return
        exit_code = self._process.poll()
        if exit_code is None:
            return
        self._process = None
        if exit_code:
            doubled_seconds = max(2 * self._backoff_seconds, MIN_BACKOFF_SECONDS)
            self._backoff_seconds = min(doubled_seconds, MAX_BACKOFF_SECONDS)
        else:
            self._backoff_seconds = 0.0
            self.is_required = False
        self._next_start_time = time.monotonic() + self._backoff_seconds

    def wait_for_output(self, timeout: float) -> list[str] | None:
        """Return the lines that the child printed, or None after `timeout` seconds."""
        if not (self._process and self._output_file):
            return []
        try:
            self._process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        with self._output_file as file:
            file.seek(0)
            return file.read().decode(errors="replace").splitlines()

    def terminate_process(self) -> None:
        """Stop the child, if there is one."""
        if self._process:
            self._process.terminate()
            self._process.wait()

    def _start_process(self) -> None:
        if not self.inherits_output:
            self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 - the child may outlive us
        self._process = subprocess.Popen(
            self._command,
            stdin=subprocess.DEVNULL,
            stdout=self._output_file,
            stderr=self._output_file,
            start_new_session=True,
        )


def main(root: str, algorithm: str) -> None:
    """Evolve the project at `root`. Exit with status 1 if some text is still to be written."""
    configure_logging()
    # Exit through an exception, so that the writer's command is terminated too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        # The lock keeps parallel runs from each calling the writer for the same rule.
        lock_path = filesystem.resolve_project_path(Path(root), f"{LOCAL_DIRECTORY}/writer.lock")
        with hold_lock(lock_path):
            report = Sidecar(root, algorithm=algorithm or None).evolve()
            if live.is_search_due(Path(root)):
                live.search_queue(Path(root), ProjectDirectory(Path(root)).load_config())
    except (SidecarError, OSError) as error:
        sys.exit(format_error(error))
    for change in report.changes:
        print(format_change(change))
    sys.exit(report.is_writer_pending)


if __name__ == "__main__":
    main(*sys.argv[1:])
