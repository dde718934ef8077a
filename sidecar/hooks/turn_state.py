"""Track a turn from its prompt to its verdict, for `--retry`."""

import time
from pathlib import Path

from msgspec import Struct

from sidecar.core import filesystem
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.verify.snapshot import TreeSnapshot, capture_snapshot
lazy from sidecar.project.config_edits import hold_config_edits

# Importing `project.directory.CONFIG_PATH` would double the time of the prompt hook.
_CONFIG_PATH = ".ba/config.yaml"


class TurnState(Struct):
    """The state of the latest turn of a conversation."""

    # The files before the changes that have no final verdict, which may span several prompts.
    snapshot: TreeSnapshot | None
    config_content: bytes  # the config file as of the last `hold_agent_edits`
    prompted_at: float
    retry_index: int = 0  # the number of failures that the agent has been given
    is_finished: bool = False
    baseline_fingerprints: set[str] | None = None  # of the findings in `snapshot`
    reported_fingerprints: set[str] = set()  # of all the findings that the agent has been given

    def hold_agent_edits(self, root: Path) -> None:
        """Hold for approval the edits that the config has had during this turn."""
        content = _read_config(root)
        if content != self.config_content and not self.is_finished:
            hold_config_edits(root, self.config_content)
        self.config_content = content

    def mark_finished(self) -> None:
        self.is_finished = True
        self.snapshot = None


def start_turn(store: ConversationStore, worktree: Path) -> None:
    """Record the files and the config at a prompt.

    A turn that was interrupted, or that is still running, keeps its snapshot.
    """
    turn = store.load_record(TurnState)
    if turn:
        turn.hold_agent_edits(store.root)
    if turn and not turn.is_finished:
        turn.prompted_at = time.time()
        turn.retry_index = 0
    else:
        turn = TurnState(
            capture_snapshot(worktree),
            _read_config(store.root),
            time.time(),
            reported_fingerprints=turn.reported_fingerprints if turn else set(),
        )
    with store.hold_lock():
        store.save_record(turn)


def end_conversation(store: ConversationStore, end_time: float) -> None:
    """Finish a last turn that had no Stop event, and hold its edits to the config."""
    with store.hold_lock():
        turn = store.load_record(TurnState)
        if turn and turn.prompted_at < end_time:  # else the conversation has been resumed
            turn.hold_agent_edits(store.root)
            turn.mark_finished()
            store.save_record(turn)


def _read_config(root: Path) -> bytes:
    return filesystem.read_bytes_if_exists(root / _CONFIG_PATH) or b""
