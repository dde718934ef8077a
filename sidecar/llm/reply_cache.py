"""Model replies, cached for the user, so that no command repeats a call that was paid for.

The cache is outside the project, because `analyze` runs where there is none.
"""

import logging
import os
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

MAX_AGE_SECONDS = 90 * 86_400


def load_reply[T](key: str, reply_type: type[T]) -> T | None:
    """Return the reply under `key` as `reply_type`, or None if it is missing or invalid."""
    try:
        return msgspec.json.decode((_get_directory() / key).read_bytes(), type=reply_type)
    except OSError, ValueError:
        return None


def save_reply(key: str, reply: object) -> None:
    """Store `reply` under `key`, in a file that only the user can read."""
    directory = _get_directory()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        _remove_old_replies(directory)
        descriptor, temp_path = tempfile.mkstemp(dir=directory)
        with open(descriptor, "wb") as file:
            file.write(msgspec.json.encode(reply))
        os.replace(temp_path, directory / key)
    except OSError as error:  # the reply has been paid for, so it is still used
        _warn_once(f"{directory}: {error.strerror}; replies are not cached: set XDG_CACHE_HOME")


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("sidecar").warning(message)


def _get_directory() -> Path:
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(cache_home, "ba-sidecar", "replies")


@cache
def _remove_old_replies(directory: Path) -> None:
    """Delete the files in `directory` that are older than `MAX_AGE_SECONDS`, once a process."""
    for path in directory.iterdir():
        with suppress(OSError):  # another process may have deleted it
            if path.stat().st_mtime < time.time() - MAX_AGE_SECONDS:
                path.unlink()
