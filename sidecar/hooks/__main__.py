"""The hooks' entry point. The harness blocks on it, so it imports little and never fails."""

import json
import os
import sys
import time
lazy import subprocess

lazy from sidecar.hooks.handlers import handle_event


def main() -> None:
    """Handle the hook event on stdin, and print any output for the harness as JSON."""
    event_time = time.time()
    content = sys.stdin.buffer.read()
    event = json.loads(content)
    if os.environ.get("BA_RUN_ID"):  # ba-wrap has made the offer, and records the run
        return
    arguments = sys.argv[1:]
    retry_count = int(arguments[arguments.index("--retry") + 1]) if "--retry" in arguments else 0
    is_stop = event["hook_event_name"] == "Stop"
    is_recording = event["hook_event_name"] == "SessionEnd" or (is_stop and not retry_count)
    if is_recording and not _detach_process():
        return
    is_codex = "--codex" in arguments
    output = handle_event(event, event_time, is_codex=is_codex, retry_count=retry_count)
    if output:
        print(json.dumps(output))
    if is_stop and retry_count and "decision" not in output:
        # A new process records the turn, because a fork must not inherit an SQLite connection.
        subprocess.run([sys.executable, "-P", "-m", "sidecar.hooks"], input=content, check=False)


def _detach_process() -> bool:
    """Fork a daemon process. Return True in the daemon, and False in the calling process.

    The daemon holds none of the pipes that the harness waits on.
    """
    if child_pid := os.fork():
        # Wait until the daemon has left this process group, which the harness may signal.
        os.waitpid(child_pid, 0)
        return False
    os.setsid()
    if os.fork():
        os._exit(0)
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null_descriptor, descriptor)
    return True


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # noqa: BLE001 - the harness would show the traceback
        print(f"ba-sidecar: {error!r}", file=sys.stderr)
