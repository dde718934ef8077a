"""Find text that an agent reads twice, and files that are maintained as copies."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations, groupby

from sidecar.audit.claims import STRONG_DIRECTIVE_PATTERN
from sidecar.audit.finding import Finding, format_quote
from sidecar.audit.instruction_files import InstructionFile
from sidecar.audit.markdown import Passage

MIN_PASSAGE_WORDS = 8
# A shorter restatement may be deliberate: one fact about two modules, or a reminder in a skill.
MIN_RESTATED_WORDS = 40
MIN_COPIED_RATIO = 0.8


def detect_duplicates(files: Sequence[InstructionFile]) -> Iterator[Finding]:
    """Yield a finding for the passages of each file that repeat text which is loaded with it."""
    occurrences: dict[str, list[tuple[InstructionFile, Passage]]] = defaultdict(list)
    keys_by_path: dict[str, set[str]] = {}
    for file in sorted(files, key=lambda file: (not file.is_always_loaded, len(file.scope))):
        matches: list[tuple[str, Passage, Passage]] = []  # the original's path comes first
        keys_by_path[file.path] = set()
        for passage in file.passages:
            if key := _normalize_passage(passage):
                originals = (
                    (other.path, passage, original)
                    for other, original in occurrences[key]
                    if other.is_loaded_with(file)
                )
                matches.append(next(originals, ("", passage, passage)))
                occurrences[key].append((file, passage))
                keys_by_path[file.path].add(key)
        yield from _report_matches(file, matches)
    memory_files = [file for file in files if file.kind == "memory"]
    for first, second in combinations(memory_files, 2):
        if first.scope == second.scope and not first.is_loaded_with(second):
            yield from _report_copy(first, second, keys_by_path)


def _normalize_passage(passage: Passage) -> str:
    """Return the words of `passage`, or "" if it is code, a table row or too short to compare."""
    if passage.is_code or passage.heading_level or passage.text.lstrip().startswith("|"):
        return ""
    text = re.sub(r"^\s*(?:[-+*]|\d+[.)]) |[*`]", "", passage.text).lower().rstrip(". ")
    words = text.split()
    return " ".join(words) if len(words) >= MIN_PASSAGE_WORDS else ""


def _report_matches(
    file: InstructionFile, matches: list[tuple[str, Passage, Passage]]
) -> Iterator[Finding]:
    """Yield a finding for each file that has originals of `matches`."""
    matches_by_path: dict[str, list[tuple[str, Passage, Passage]]] = defaultdict(list)
    for original_path, group in groupby(matches, key=lambda match: match[0]):
        sequence = list(group)
        text = " ".join(passage.text for _, passage, _ in sequence)
        is_restatement = file.kind == "skill" or (
            original_path == file.path and not STRONG_DIRECTIVE_PATTERN.search(text)
        )
        if original_path and (not is_restatement or len(text.split()) >= MIN_RESTATED_WORDS):
            matches_by_path[original_path] += sequence
    for (original_path, passage, original), *others in matches_by_path.values():
        message = f"{format_quote(passage.text)} repeats {original_path}:{original.line}"
        if others:
            message += f" (and {len(others)} more, up to line {others[-1][1].line})"
        yield Finding(file.path, passage.line, "duplicate", f"{message}; delete one copy")


def _report_copy(
    first: InstructionFile, second: InstructionFile, keys_by_path: dict[str, set[str]]
) -> Iterator[Finding]:
    """Yield a finding if the CLAUDE.md among `first` and `second` is a copy of the AGENTS.md."""
    agents_file, claude_file = sorted((first, second), key=lambda file: file.path)
    if not (agents_file.path.endswith("AGENTS.md") and claude_file.path.endswith("CLAUDE.md")):
        return
    agents_keys = keys_by_path[agents_file.path]
    shared_count = len(agents_keys & keys_by_path[claude_file.path])
    if shared_count > 1 and shared_count >= MIN_COPIED_RATIO * len(agents_keys):
        message = (
            f"{shared_count} passages are copies from {agents_file.path}, and can diverge; "
            "replace them with the line @AGENTS.md"
        )
        yield Finding(claude_file.path, 1, "duplicate", message)
