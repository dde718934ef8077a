"""`ProjectTree`: the paths that a project has now, and those that git remembers."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import batched, islice
from pathlib import Path, PurePosixPath

from sidecar.core.worktree import run_git

MAX_HISTORY_COMMITS = 3000
MAX_WALKED_FILES = 50_000  # outside git, where nothing excludes dependencies and caches
MAX_RENAME_STEPS = 5

_ARGUMENT_BATCH_SIZE = 500


class PathIndex:
    """A set of files and their directories, searchable by the end of a path."""

    def __init__(self, files: Collection[str]) -> None:
        self.files = set(files)
        self.directories: set[str] = set()
        for path in files:
            while (path := posixpath.dirname(path)) and path not in self.directories:
                self.directories.add(path)
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self.files | self.directories):
            self._paths_by_name[posixpath.basename(path)].append(path)

    def find_by_suffix(self, suffix: str) -> list[str]:
        """Return the paths whose last segments are `suffix`."""
        paths = self._paths_by_name.get(posixpath.basename(suffix), [])
        return [path for path in paths if f"/{path}".endswith(f"/{suffix}")]


class ProjectTree:
    """Answers questions about the paths under `root`. Its properties and methods run git."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def current(self) -> PathIndex:
        """The files that exist and that git does not ignore."""
        paths = self._list_paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        paths = paths or list(islice(self._walk_files(), MAX_WALKED_FILES))
        deleted_paths = set(self._list_paths("ls-files", "-z", "--deleted"))
        return PathIndex([path.rstrip("/") for path in paths if path not in deleted_paths])

    @cached_property
    def deleted(self) -> PathIndex:
        """The files that recent commits deleted or renamed."""
        if not self._has_local_history:
            return PathIndex([])
        # With a filter, --max-count would count only the commits that delete a file.
        oldest = run_git(self.root, "rev-list", "-1", f"--skip={MAX_HISTORY_COMMITS}", "HEAD")
        revisions = f"{oldest.strip()}..HEAD" if oldest else "HEAD"
        options = ("-z", "--format=", "--name-only", "--relative", "--no-renames")
        return PathIndex(self._list_paths("log", *options, "--diff-filter=D", revisions, "--"))

    def has_path(self, path: str) -> bool:
        """Return whether `path` is on disk, or is tracked but outside a sparse checkout."""
        is_listed = path in self.current.files or path in self.current.directories
        return is_listed or os.path.lexists(os.path.join(self.root, path))

    def is_opaque(self, path: str) -> bool:
        """Return whether `path` is below a submodule or a symbolic link, and so is not listed."""
        return any(str(parent) in self.current.files for parent in PurePosixPath(path).parents)

    def query_ignored_paths(self, paths: Collection[str]) -> set[str]:
        """Return those of `paths` that git would ignore, as a file or as a directory."""
        arguments = [path + end for path in paths if not self.is_opaque(path) for end in ("", "/")]
        ignored_paths = set()
        for batch in batched(arguments, _ARGUMENT_BATCH_SIZE, strict=False):
            output = run_git(self.root, "-c", "core.quotePath=false", "check-ignore", "--", *batch)
            ignored_paths |= {path.rstrip("/") for path in output.splitlines()}
        return ignored_paths

    def query_mentioned_names(self, names: Collection[str]) -> set[str]:
        """Return those of `names` that occur in a file other than documentation."""
        mentioned_names = set()
        for batch in batched(sorted(names), _ARGUMENT_BATCH_SIZE, strict=False):
            patterns = [f"-e{name}" for name in batch]
            output = run_git(
                self.root, "grep", "--untracked", "-IohwF", *patterns, "--", ":!*.md", ":!*.mdc"
            )
            mentioned_names |= set(output.splitlines())
        return mentioned_names

    def query_new_path(self, deleted_path: str) -> str:
        """Return the current path of the file that git renamed from `deleted_path`, or ""."""
        path = deleted_path
        for _ in range(MAX_RENAME_STEPS):
            commit = run_git(self.root, "rev-list", "-1", "HEAD", "--", f":(literal){path}").strip()
            options = ("-z", "--format=", "--name-status", "--relative", "-M", "--diff-filter=R")
            fields = self._list_paths("show", *options, commit) if commit else []
            path = dict(zip(fields[1::3], fields[2::3], strict=False)).get(path, "")
            if not path or path in self.current.files:
                return path
        return ""

    def query_creation_time(self, path: str) -> float:
        """Return when the file at `path` was committed, or else when it was last modified."""
        options = ("-1", "--format=%ct", "--diff-filter=A", "--", f":(literal){path}")
        output = run_git(self.root, "log", *options) if self._has_local_history else ""
        return float(output or (self.root / path).stat().st_mtime)

    @cached_property
    def _has_local_history(self) -> bool:
        """False for a partial clone, in which reading old commits would contact the remote."""
        return not run_git(self.root, "config", "--get-regexp", r"^remote\..*\.promisor$")

    def _list_paths(self, *arguments: str) -> list[str]:
        return [path for path in run_git(self.root, *arguments).split("\0") if path]

    def _walk_files(self) -> Iterator[str]:
        for directory, subdirectories, names in self.root.walk():
            subdirectories[:] = sorted(set(subdirectories) - {".git", ".venv", "node_modules"})
            for name in names:
                yield (directory / name).relative_to(self.root).as_posix()
