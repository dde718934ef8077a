"""Find and load the instruction files of a project, and determine which harness reads each."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from sidecar.audit.markdown import CODE_SPAN_PATTERN, Passage, is_generated, parse_passages
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError, format_error
from sidecar.project.skill_source import decode_text

CLAUDE_CODE = "claude-code"
CODEX = "codex"
HARNESS_TITLES = {CLAUDE_CODE: "Claude Code", CODEX: "Codex"}
PERSONAL_FILE = "CLAUDE.local.md"

FileKind = Literal["memory", "rule", "skill"]

# The kind and the harness of each path. The group is the directory to which the file applies.
_LOCATIONS: list[tuple[str, FileKind, str]] = [
    (r"(?:(.*)/)?\.claude/skills/[^/]+/SKILL\.md", "skill", CLAUDE_CODE),
    (r"(?:(.*)/)?\.(?:agents|codex)/skills/[^/]+/SKILL\.md", "skill", CODEX),
    (r"()\.ba/skills/[^/]+/skill\.md", "skill", ""),
    (r"(?:(.*)/)?\.claude/rules/.*\.md", "rule", CLAUDE_CODE),
    (r"(?:(.*?)/)??(?:\.claude/)?CLAUDE(?:\.local)?\.md", "memory", CLAUDE_CODE),
    (r"(?:(.*)/)?AGENTS(?:\.override)?\.md", "memory", CODEX),
    # A case-insensitive file system finds these too. Deeper down, they are usually documentation.
    (r"()(?:\.claude/)?(?i:claude)\.md", "memory", CLAUDE_CODE),
    (r"()(?i:agents)\.md", "memory", CODEX),
    (r"()\.claude/skills/[^/]+/(?i:skill)\.md", "skill", CLAUDE_CODE),
]
_CLAUDE_PATHS = ("CLAUDE.md", ".claude/CLAUDE.md")
_ROOT_GLOBS = (*_CLAUDE_PATHS, "AGENTS*.md", ".claude/rules/**/*.md")
# Git may ignore these, or list only the symbolic link to their directory.
_UNLISTED_GLOBS = (PERSONAL_FILE, ".claude/skills/*/SKILL.md", ".agents/skills/*/SKILL.md")
# A file in such a directory is test data, or describes another project.
_FOREIGN_DIRECTORY_PATTERN = re.compile(
    r"(?:^|/)_*(?:[\w-]*fixtures?|test_?data|[\w-]*templates?[\w-]*|examples?|samples?|assets|vendor"
    r"|third[_-]party|node_modules|\.?worktrees|skills)_*(?:/|$)"
)
_IMPORT_PATTERN = re.compile(r"(?<!\S)@((?:[\w.-]+/)*[\w.-]*\w)")


class InstructionFile(Struct):
    """One file of instructions for an agent."""

    path: str  # relative to the project root, with symbolic links resolved
    kind: FileKind
    scope: str  # the directory to which it applies; "" for the whole project
    text: str
    passages: list[Passage]  # empty if ba-sidecar generated the file
    harnesses: set[str] = set()  # those that read it
    aliases: list[str] = []  # the paths at which harnesses look for it

    @property
    def is_always_loaded(self) -> bool:
        """Whether the file is in every request of its harnesses."""
        if self.kind == "skill" or self.scope or not self.harnesses:
            return False
        return not (
            self.kind == "rule" and re.match(r"(?s)---\n(?:(?!---).*?\n)?paths:", self.text)
        )

    def is_loaded_with(self, other: InstructionFile) -> bool:
        """Return whether an agent that reads one of the two files has always read the other."""
        if self is other:
            return True
        if not self.harnesses & other.harnesses:
            return False
        return self._is_base_of(other) or other._is_base_of(self)

    def _is_base_of(self, other: InstructionFile) -> bool:
        is_ancestor = self.kind == "memory" and f"{other.scope}/".startswith(f"{self.scope}/")
        return self.is_always_loaded or is_ancestor


class InstructionLoader:
    """Loads instruction files into `files`, by path. `problems` names those that it cannot read."""

    def __init__(self, root: Path) -> None:
        self.files: dict[str, InstructionFile] = {}
        self.problems: list[str] = []
        self._root = Path(os.path.realpath(root))

    def load_root_files(self) -> list[InstructionFile]:
        """Return the shared files that apply to the whole project, without skills."""
        return self._load_paths(self._expand_globs(_ROOT_GLOBS))

    def load_all_files(self, project_paths: Iterable[str]) -> list[InstructionFile]:
        """Return the root files, the skills, and the instruction files in `project_paths`."""
        markdown_paths = sorted(path for path in project_paths if path.endswith(".md"))
        return self._load_paths(self._expand_globs(_ROOT_GLOBS + _UNLISTED_GLOBS) + markdown_paths)

    def _expand_globs(self, globs: Iterable[str]) -> list[str]:
        paths = (path for glob in globs for path in sorted(self._root.glob(glob)))
        return [path.relative_to(self._root).as_posix() for path in paths]

    def _load_paths(self, paths: list[str]) -> list[InstructionFile]:
        for path in dict.fromkeys(paths):
            for pattern, kind, harness in _LOCATIONS:
                if match := re.fullmatch(pattern, path):
                    scope = match[1] or ""
                    if not _FOREIGN_DIRECTORY_PATTERN.search(scope):
                        self._add_location(path, kind, scope, harness)
                    break
        return list(self.files.values())

    def _add_location(self, path: str, kind: FileKind, scope: str, harness: str) -> None:
        """Load the file at `path`, where `harness` looks for it."""
        file = self.load_file(path, kind, scope)
        if not file:
            return
        file.aliases.append(path)
        directory = self._root / scope
        if posixpath.basename(path) == "AGENTS.md":
            claude_paths = (
                base / name for base in (directory, self._root) for name in _CLAUDE_PATHS
            )
            if not any(map(os.path.exists, claude_paths)):
                self._add_reader(file, CLAUDE_CODE)
            if os.path.exists(directory / "AGENTS.override.md"):
                return
        if harness:
            self._add_reader(file, harness)

    def _add_reader(self, file: InstructionFile, harness: str) -> None:
        """Record that `harness` reads `file`, and for Claude Code the files that it imports."""
        if harness in file.harnesses:
            return
        file.harnesses.add(harness)
        if harness != CLAUDE_CODE or file.kind == "skill":
            return
        for _, target in iter_imports(file):
            path = posixpath.join(posixpath.dirname(file.path), target)
            if target.endswith(".md") and (imported := self.load_file(path, file.kind, file.scope)):
                self._add_reader(imported, harness)

    def load_file(self, path: str, kind: FileKind, scope: str) -> InstructionFile | None:
        """Return the file at `path`, or None if it is missing, unreadable or outside the root."""
        try:
            real_path = filesystem.resolve_project_path(self._root, path)
        except SidecarError:
            return None
        path = real_path.relative_to(self._root).as_posix()
        if path not in self.files and os.path.isfile(real_path):
            try:
                text = decode_text(real_path.read_bytes(), path)
            except (OSError, SidecarError) as error:
                self.problems.append(format_error(error))
                return None
            passages = [] if is_generated(text) else parse_passages(text)
            self.files[path] = InstructionFile(path, kind, scope, text, passages)
        return self.files.get(path)


def iter_imports(file: InstructionFile) -> Iterator[tuple[int, str]]:
    """Yield the line number and the target of each `@path` outside the code of `file`."""
    for passage in file.passages:
        if "@" in passage.text and not passage.is_code:
            text = CODE_SPAN_PATTERN.sub(lambda match: re.sub(r".", "_", match[0]), passage.text)
            for match in _IMPORT_PATTERN.finditer(text):
                yield passage.get_line_number(match.start()), match[1]
