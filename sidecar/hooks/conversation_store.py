"""Store the state of a conversation between hook calls, each of which is a new process."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
lazy import shutil

from msgspec import msgpack

from sidecar.core import filesystem
from sidecar.core.locking import hold_lock

CONVERSATIONS_DIRECTORY = ".ba/local/conversations"
MAX_AGE_SECONDS = 30 * 86_400  # Claude Code deletes a transcript after 30 days
LOCK_TIMEOUT_SECONDS = 2


class ConversationStore:
    """The records of the conversation `session_id`: one file for each record type."""

    def __init__(self, root: Path, session_id: str) -> None:
        self.root = root
        name = re.sub(r"[^\w-]", "_", session_id) or "_"
        self._directory = filesystem.resolve_project_path(root, f"{CONVERSATIONS_DIRECTORY}/{name}")

    def load_record[T](self, record_type: type[T]) -> T | None:
        """Return the stored `record_type`, or None if it is missing or in another format."""
        with suppress(OSError, ValueError):
            content = (self._directory / record_type.__name__).read_bytes()
            return msgpack.decode(content, type=record_type, dec_hook=lambda _, path: Path(path))
        return None

    def save_record(self, record: object) -> None:
        """Replace the stored record of the same type. Call it inside `hold_lock`."""
        path = self._directory / type(record).__name__
        content = msgpack.encode(record, enc_hook=os.fspath)
        filesystem.write_atomically(path, content, durable=False)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude the conversation's other hooks, which run in parallel for parallel tool calls."""
        self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with hold_lock(self._directory, timeout=LOCK_TIMEOUT_SECONDS, create=False):
            yield

    def delete_expired_conversations(self) -> None:
        """Delete the records of each conversation that has been idle for `MAX_AGE_SECONDS`."""
        for directory in self._directory.parent.glob("*"):
            with suppress(OSError):
                if directory.lstat().st_mtime < time.time() - MAX_AGE_SECONDS:
                    shutil.rmtree(directory)
