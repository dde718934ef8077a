"""File change detection, atomic writes, and paths that are confined to the project."""

import os
import stat
from pathlib import Path

from sidecar.core.errors import SidecarError

MAX_CLOCK_SKEW_SECONDS = 2  # between a harness's clock and the file system's

FileSignature = tuple[int, int, int, int]  # st_size, st_mtime_ns, st_ctime_ns, st_ino


def get_file_signature(path: str | Path) -> FileSignature | None:
    """Return a value that changes when the file does, or None if `path` is not a regular file."""
    try:
        file_stat = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(file_stat.st_mode):
        return None
    return file_stat.st_size, file_stat.st_mtime_ns, file_stat.st_ctime_ns, file_stat.st_ino


def resolve_project_path(root: Path, relative_path: str) -> Path:
    """Return the real path of `relative_path`. Reject one that is outside `root` or in .git.

    A cloned project may contain symbolic links to any location.
    """
    path = os.path.realpath(os.path.join(root, relative_path))
    root_prefix = os.path.join(root, "")
    is_in_project = f"{path}/".startswith(root_prefix)
    if not is_in_project or ".git" in path.removeprefix(root_prefix).lower().split("/"):
        raise SidecarError(
            f"{relative_path}: resolves to {path}, outside the project's files; "
            "use a real path inside the project"
        )
    return Path(path)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path` with `content` through a temporary file. If `durable`, fsync it first.

    The caller must hold the project lock. The temporary name is fixed, so that interrupted
    writes do not accumulate files.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f".{path.name}.ba-draft")
    temp_path.unlink(missing_ok=True)
    try:
        with open(temp_path, "xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if path.exists():
            temp_path.chmod(stat.S_IMODE(path.stat().st_mode))
        os.replace(temp_path, path)
    finally:
        temp_path.unlink(missing_ok=True)


def read_bytes_if_exists(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None


def format_relative_path(path: str) -> str:
    """Return `path` relative to the working directory if it is inside it, else unchanged."""
    relative_path = os.path.relpath(path)
    return path if relative_path.startswith("..") else relative_path
