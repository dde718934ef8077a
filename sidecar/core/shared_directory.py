"""The directory in git's common directory where all checkouts of a project keep its evidence."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wrappers.project_root import find_common_directory, find_git_root
lazy from bayes.hashing import compute_digest

SHARED_DIRECTORY_NAME = "ba-sidecar"
# A project that has this file keeps its entire ledger in .ba/ledger, even inside a repository.
STANDALONE_MARKER_PATH = ".ba/standalone"
# Git tracks this file, so it exists wherever a project is checked out.
GITIGNORE_PATH = ".ba/.gitignore"
# This file in a shared directory holds the project's path, relative to the checkout's root.
_PROJECT_PATH_FILE_NAME = "project-path"


def find_shared_directory(root: Path) -> Path | None:
    """Return the shared directory of the project at `root`, which may not exist yet.

    Return None if the project is standalone or outside git.
    """
    git_root = find_git_root(root)
    if not git_root or os.path.exists(root / STANDALONE_MARKER_PATH):
        return None
    common_directory = find_common_directory(git_root)
    # The .git file of a worktree or submodule that was copied elsewhere may point to nothing.
    if not os.path.lexists(common_directory / "HEAD"):
        return None
    project_path = root.relative_to(git_root).as_posix()
    key = "root" if git_root == root else compute_digest(os.fsencode(project_path).hex())
    return common_directory / SHARED_DIRECTORY_NAME / key


def initialize_shared_directory(directory: Path, root: Path) -> None:
    """Create `directory`, the shared directory of the project at `root`."""
    create_private_directory(directory.parent)
    create_private_directory(directory)
    project_path = os.path.relpath(root, find_git_root(root))
    (directory / _PROJECT_PATH_FILE_NAME).write_bytes(os.fsencode(project_path))


def iter_orphaned_directories(directory: Path, root: Path) -> Iterator[Path]:
    """Yield each sibling of `directory` whose project is not in the checkout of `root`."""
    git_root = find_git_root(root) or root
    for path_file in sorted(directory.parent.glob(f"*/{_PROJECT_PATH_FILE_NAME}")):
        project_root = git_root / os.fsdecode(path_file.read_bytes())
        # When a merge moves a project, git leaves its ignored files at the old path.
        if not (project_root / GITIGNORE_PATH).exists():
            yield path_file.parent


def create_private_directory(path: Path) -> None:
    """Create `path` with mode 0700, or remove the group's and others' permissions if it exists."""
    path.mkdir(mode=stat.S_IRWXU, parents=True, exist_ok=True)
    mode = path.stat().st_mode
    if mode & (stat.S_IRWXG | stat.S_IRWXO):
        with suppress(OSError):  # another user owns it, or the file system has no modes
            path.chmod(mode & stat.S_IRWXU)
