"""Find the paths in instruction files that do not exist.

Most text that looks like a path is an example, a branch, a module or a file that a program
creates. So a path is reported only with evidence that it should be in the repository.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from urllib.parse import unquote

from msgspec import Struct

from sidecar.audit.claims import ABSENCE_PATTERN, HYPOTHETICAL_PATTERN, split_commands
from sidecar.audit.finding import Finding
from sidecar.audit.instruction_files import InstructionFile, iter_imports
from sidecar.audit.markdown import CODE_SPAN_PATTERN, Passage
from sidecar.audit.project_tree import ProjectTree

_PATH_PATTERN = re.compile(r"(?:\.\.?/)*(?:\.?\w[\w.&+-]*/)*\.?\w[\w.-]*/?")
_LOCATION_SUFFIX_PATTERN = re.compile(r"(?:::?[\w:-]+|#[\w-]*)$")
_LINK_PATTERN = re.compile(r"\]\(([^)\s:]+)\)")
_BARE_PATH_PATTERN = re.compile(r"(?<!\S)(?:[\w.-]+/)+[\w.-]*\w(?=[.,:;)]*(?:\s|$))")
_TREE_ENTRY_PATTERN = re.compile(r"([│|\s]*[├└]─+ ?)?([\w.][\w./-]*)(?:\s.*)?")
_SOURCE_EXTENSIONS = "py|go|rs|[cm]?[jt]sx?|java|kt|rb|php|swift|c|h|cc|cpp|cs|vue|svelte|sh"
SOURCE_FILE_PATTERN = re.compile(rf"\w\.(?:{_SOURCE_EXTENSIONS})$")
_FILE_PATTERN = re.compile(
    rf"\w\.(?:{_SOURCE_EXTENSIONS}|mdx?|rst|ya?ml|toml|jsonc?|css|html|sql)$"
)
_PLACEHOLDER_PATTERN = re.compile(
    r"(?i:(?<![a-z])(?:foo|bar|baz|my|your|some|xx+|xyz|name|file(?:name)?|example|new|path/to)"
    r"(?![a-z]))|(?:^|/)(?:[Mm]y|[Yy]our|Foo|Some)[A-Z]|Example|Name(?:Here)?\b|NN|YYYY|\.\.\."
    r"|(?<![A-Za-z])v?[XN](?![A-Za-z])"
)
_UNTRACKED_PATH_PATTERN = re.compile(
    r"(?:^|/)(?:\.git|\.?venv|node_modules|dist|build|out|target|coverage|tmp|logs|generated)(?:/|$)"
    r"|\.local\b|(?:^|/)\.env|\.claude/settings|\.codex/config"
)


class _Reference(Struct):
    """A path in an instruction file."""

    file: InstructionFile
    line: int
    text: str  # as written, without a line number or an anchor
    context: str = ""  # the prose around it
    is_link: bool = False  # a link or an import, which is certain to mean a file

    @property
    def suffix(self) -> str:
        """The path without leading dot segments and without a trailing slash."""
        return re.sub(r"^(?:\.\.?/)+", "", self.text).rstrip("/")

    @property
    def resolved_paths(self) -> list[str]:
        """The path relative to the file, to the file's scope and to the root, in that order."""
        bases = dict.fromkeys([posixpath.dirname(self.file.path), self.file.scope, ""])
        return [posixpath.normpath(posixpath.join(base, self.text)) for base in bases]


def detect_missing_paths(files: Sequence[InstructionFile], tree: ProjectTree) -> list[Finding]:
    """Return a finding for the first mention in each file of each path that does not exist."""
    references = [
        reference
        for file in files
        for reference in _iter_references(file)
        if _is_checkable(reference) and not _is_present(reference, tree)
    ]
    references = [reference for reference in references if _is_expected(reference, tree)]
    ignored_paths = tree.query_ignored_paths(
        {path for reference in references for path in _list_possible_paths(reference, tree)}
    )
    # A name that the code mentions may be that of a file that the code creates.
    mentioned_names = tree.query_mentioned_names(
        {posixpath.basename(ref.suffix) for ref in references if _FILE_PATTERN.search(ref.suffix)}
    )
    findings: dict[tuple[str, str], Finding] = {}
    for reference in references:
        key = (reference.file.path, reference.suffix)
        if key in findings or ignored_paths.intersection(_list_possible_paths(reference, tree)):
            continue
        new_path = _locate_new_path(reference, tree)
        is_mentioned = posixpath.basename(reference.suffix) in mentioned_names
        is_source = SOURCE_FILE_PATTERN.search(reference.suffix)
        is_stale = reference.is_link or (is_source and _find_deleted_paths(reference, tree))
        if is_mentioned and not (is_stale or new_path):
            continue
        remedy = "correct or delete the reference"
        if new_path:
            remedy = f"change it to `{new_path}`"
        elif similar_name := _find_similar_sibling(reference, tree):
            remedy += f" (the closest is `{similar_name}`)"
        message = f"`{reference.text}` does not exist; {remedy}"
        findings[key] = Finding(reference.file.path, reference.line, "missing_path", message)
    return list(findings.values())


def _iter_references(file: InstructionFile) -> Iterator[_Reference]:
    for line, target in iter_imports(file):
        if target.endswith(".md") and file.kind != "skill":
            yield _Reference(file, line, target, is_link=True)
    yield from _iter_tree_entries(file)
    for passage in file.passages:
        if passage.is_shell:
            context = passage.get_context(0).replace(passage.text.partition("#")[0], "")
            for path in _iter_executed_paths(passage.text):
                yield _Reference(file, passage.line, path, context)
        elif not passage.is_code:
            yield from _iter_prose_references(file, passage)


def _iter_prose_references(file: InstructionFile, passage: Passage) -> Iterator[_Reference]:
    code_spans = list(CODE_SPAN_PATTERN.finditer(passage.text))
    for match in _LINK_PATTERN.finditer(passage.text):
        if not any(span.start() < match.start() < span.end() for span in code_spans):
            path = _LOCATION_SUFFIX_PATTERN.sub("", unquote(match[1]))
            yield _Reference(file, passage.get_line_number(match.start()), path, is_link=True)
    for match in _BARE_PATH_PATTERN.finditer(passage.text):
        is_in_span = any(span.start() < match.start() < span.end() for span in code_spans)
        if _FILE_PATTERN.search(match[0]) and not is_in_span:
            context = passage.get_context(match.start()).replace(match[0], "")
            yield _Reference(file, passage.get_line_number(match.start()), match[0], context)
    for match in code_spans:
        if passage.text.startswith("](", match.end()):
            continue
        context = passage.get_context(match.start())
        line = passage.get_line_number(match.start())
        for path in (_LOCATION_SUFFIX_PATTERN.sub("", match[1]), *_iter_executed_paths(match[1])):
            yield _Reference(file, line, path, context)


def _iter_executed_paths(command_line: str) -> Iterator[str]:
    """Yield the scripts and directories of `command_line`. Other arguments may be examples."""
    for command in split_commands(command_line):
        text = " ".join(command)
        launcher = r"(?:(?:uv|poetry|bun|npx|pnpm) (?:run )?)?(?:(?:python3?|bash|sh|node|tsx) )?"
        if (match := re.match(rf"{launcher}(\S*/\S+)", text)) and _FILE_PATTERN.search(match[1]):
            yield match[1]
        elif match := re.match(r"(?:cd |go (?:test|run|build) (?:-[\w=-]+ )*(?=\./))(\S+)", text):
            yield f"{match[1].removesuffix('...').rstrip('/')}/"


def _iter_tree_entries(file: InstructionFile) -> Iterator[_Reference]:
    """Yield the full path of each entry of the directory trees that `file` draws."""
    ancestors: list[tuple[int, str]] = []  # the column and the path of each
    block_line = 0
    for passage in file.passages:
        if passage.block_line != block_line:
            ancestors = []
            block_line = passage.block_line
        if not passage.is_code:
            continue
        match = _TREE_ENTRY_PATTERN.fullmatch(passage.text)
        column = len(re.split(r"[^│|├└─\s]", passage.text)[0])
        ancestors = [ancestor for ancestor in ancestors if ancestor[0] < column]
        # An entry that is not a path makes the paths of its descendants invalid too.
        name = match[2].rstrip("/") if match else "*"
        path = posixpath.join(ancestors[-1][1], name) if ancestors else name
        ancestors.append((column, path))
        if match and match[1]:
            end = "/" if match[2].endswith("/") else ""
            context = passage.get_context(0).replace(match[2], "")
            yield _Reference(file, passage.line, path + end, context)


def _is_checkable(reference: _Reference) -> bool:
    """Return whether `reference` has the form of a literal path to a tracked file."""
    return bool(
        _PATH_PATTERN.fullmatch(reference.text)
        and ("/" in reference.text or _FILE_PATTERN.search(reference.text))
        and not reference.resolved_paths[0].startswith("..")
        and not _UNTRACKED_PATH_PATTERN.search(reference.text)
        and not ABSENCE_PATTERN.search(reference.context)
    )


def _is_present(reference: _Reference, tree: ProjectTree) -> bool:
    """Return whether `reference` exists relative to any directory, with or without an extension."""
    if any(tree.has_path(path) or tree.is_opaque(path) for path in reference.resolved_paths):
        return True
    if reference.is_link:
        return False
    suffix = reference.suffix
    # TypeScript imports a .ts file by the name of its .js output.
    stem = suffix.removesuffix(".js")
    spellings = [suffix, *(f"{stem}.{extension}" for extension in ("ts", "tsx", "js", "py", "md"))]
    if any(map(tree.current.find_by_suffix, spellings)):
        return True
    # A Go or Python symbol follows the path of its package, as in `internal/store.Open`.
    package = suffix.rpartition(".")[0]
    return not _FILE_PATTERN.search(suffix) and bool(tree.current.find_by_suffix(package))


def _is_expected(reference: _Reference, tree: ProjectTree) -> bool:
    """Return whether there is evidence that `reference` means a path in this repository."""
    suffix = reference.suffix
    is_file = bool(_FILE_PATTERN.search(suffix))
    is_placeholder = _PLACEHOLDER_PATTERN.search(suffix)
    if reference.is_link:
        return is_file and not is_placeholder
    first_segment, has_directory, _ = suffix.partition("/")
    is_hidden_directory = suffix.startswith(".") and "/" in reference.text
    if is_hidden_directory and not tree.current.find_by_suffix(first_segment):
        # This is the state directory of a tool, which comes and goes.
        return False
    # A skill is often written for any project.
    is_skill = reference.file.kind == "skill"
    is_hypothetical = HYPOTHETICAL_PATTERN.search(reference.context)
    if _find_deleted_paths(reference, tree) and (has_directory or not is_skill):
        is_code = SOURCE_FILE_PATTERN.search(suffix) or not (is_file or is_skill)
        return not is_hypothetical or bool(has_directory and is_code)
    if is_hypothetical or is_placeholder or is_skill:
        return False
    if not has_directory:
        is_specific = SOURCE_FILE_PATTERN.search(suffix) and re.search(r"\w[_-]\w", suffix)
        return bool(is_specific or _find_other_spelling(suffix, tree))
    parent = posixpath.dirname(suffix)
    is_anchored = any(
        posixpath.dirname(path) in tree.current.directories for path in reference.resolved_paths
    )
    has_parent = is_anchored or bool(tree.current.find_by_suffix(parent))
    if is_file:
        return has_parent or first_segment in tree.current.directories
    # A name such as `docs/fix` may be a branch, a package or a pair of words.
    return has_parent and ("/" in parent or (is_anchored and reference.text.endswith("/")))


def _find_deleted_paths(reference: _Reference, tree: ProjectTree) -> list[str]:
    """Return the deleted paths that `reference` may mean, with exact matches alone if any."""
    paths = tree.deleted.find_by_suffix(reference.suffix)
    exact_paths = [path for path in paths if path in reference.resolved_paths]
    is_distinctive = "/" in reference.suffix or SOURCE_FILE_PATTERN.search(reference.suffix)
    return exact_paths or (paths if is_distinctive else [])


def _list_possible_paths(reference: _Reference, tree: ProjectTree) -> list[str]:
    """Return the paths inside the project at which the missing `reference` could be created."""
    parent, name = posixpath.split(reference.suffix)
    paths = [f"{directory}/{name}" for directory in tree.current.find_by_suffix(parent)]
    paths = _find_deleted_paths(reference, tree) or paths + reference.resolved_paths
    return [path for path in paths if not path.startswith("..")]


def _find_other_spelling(suffix: str, tree: ProjectTree) -> list[str]:
    """Return the paths that differ from `suffix` only by an equivalent extension."""
    stem, extension = posixpath.splitext(suffix)
    for group in ((".yml", ".yaml"), (".json", ".jsonc"), (".ts", ".tsx"), (".js", ".mjs", ".cjs")):
        if extension in group:
            return [path for other in group for path in tree.current.find_by_suffix(stem + other)]
    return []


def _locate_new_path(reference: _Reference, tree: ProjectTree) -> str:
    """Return the path that `reference` should have now, or "" unless exactly one path fits."""
    deleted_paths = _find_deleted_paths(reference, tree)
    is_one_file = len(deleted_paths) == 1 and deleted_paths[0] in tree.deleted.files
    if is_one_file and (new_path := tree.query_new_path(deleted_paths[0])):
        return new_path
    name = posixpath.basename(reference.suffix)
    candidates = _find_other_spelling(reference.suffix, tree)
    if not candidates and (deleted_paths or _FILE_PATTERN.search(name)):
        namesakes = tree.current.find_by_suffix(name)
        # A short name, such as utils.py, may belong to an unrelated file.
        cutoff = 0 if re.search(r"\w[_-]\w|[a-z][A-Z]", name) else 0.8
        expected_path = (deleted_paths or [reference.suffix])[0]
        candidates = get_close_matches(expected_path, namesakes, cutoff=cutoff)
    return candidates[0] if len(candidates) == 1 else ""


def _find_similar_sibling(reference: _Reference, tree: ProjectTree) -> str:
    """Return the most similar name in the directory in which `reference` should be, or ""."""
    for path in _list_possible_paths(reference, tree):
        directory, name = posixpath.split(path)
        siblings = {
            posixpath.splitext(sibling.name.lower())[0]: sibling.name
            for sibling in sorted((tree.root / directory).glob("*"))
            if sibling.suffix in ("", posixpath.splitext(name)[1])
        }
        if stems := get_close_matches(posixpath.splitext(name.lower())[0], siblings, cutoff=0.85):
            return siblings[stems[0]]
    return ""
