"""Find the identifiers that instruction files attribute to a source file, and that no code has."""

import re
from collections.abc import Iterator, Sequence

from sidecar.audit.claims import ABSENCE_PATTERN, HYPOTHETICAL_PATTERN
from sidecar.audit.finding import Finding
from sidecar.audit.instruction_files import InstructionFile
from sidecar.audit.markdown import CODE_SPAN_PATTERN
from sidecar.audit.missing_paths import SOURCE_FILE_PATTERN
from sidecar.audit.project_tree import ProjectTree

# A name of several words, with or without an argument list.
_SYMBOL_PATTERN = re.compile(r"(?:\w+\.)?([A-Za-z][a-z0-9]+(?:[A-Z]\w+|_[a-z]\w+))(\(.*\))?")


def detect_missing_symbols(
    files: Sequence[InstructionFile], tree: ProjectTree
) -> Iterator[Finding]:
    """Yield a finding for the first mention in each file of a name that no code has."""
    lines: dict[tuple[str, str], int] = {}  # by path and name
    for file in files:
        if file.kind != "skill":
            for name, line in _iter_symbols(file, tree):
                lines.setdefault((file.path, name), line)
    mentioned_names = tree.query_mentioned_names({name for _, name in lines})
    for (path, name), line in lines.items():
        if mentioned_names and name not in mentioned_names:
            message = f"`{name}` occurs nowhere in the code; correct or delete the reference"
            yield Finding(path, line, "missing_symbol", message)


def _iter_symbols(file: InstructionFile, tree: ProjectTree) -> Iterator[tuple[str, int]]:
    for passage in file.passages:
        # Without a source file beside it, a name may belong to a library or a tool.
        spans = [] if passage.is_code else list(CODE_SPAN_PATTERN.finditer(passage.text))
        paths = (span[1] for span in spans if SOURCE_FILE_PATTERN.search(span[1]))
        if not any(map(tree.current.find_by_suffix, paths)):
            continue
        for span in spans:
            if match := _SYMBOL_PATTERN.fullmatch(span[1]):
                context = passage.get_context(span.start())
                if not (ABSENCE_PATTERN.search(context) or HYPOTHETICAL_PATTERN.search(context)):
                    yield match[1], passage.get_line_number(span.start())
