"""Keep corrections in .ba/local, because they quote what a person typed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from bayes.hashing import compute_digest
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.locking import hold_lock
from sidecar.core.shared_directory import create_private_directory
from sidecar.corrections.similarity import is_restatement
from wrappers.episode import UserMessage
from wrappers.project_root import is_home_directory

DIRECTORY = ".ba/local/corrections"
STORE_PATH = f"{DIRECTORY}/corrections.json"
ID_PREFIX = "c-"


class Occurrence(Struct):
    """A message that states a correction."""

    conversation_id: str
    timestamp: float


class Correction(Struct):
    """A lasting instruction. Only the user changes `rule`, so an id approves the text shown."""

    id: str
    rule: str
    quote: str
    state: Literal["pending", "approved", "rejected"] = "pending"
    approved_at: float = 0
    wordings: list[str] = []  # every rule that was merged into this one, including the first
    occurrences: dict[str, Occurrence] = {}  # by message key

    def count_conversations(self, after: float = -1) -> int:
        """Count the conversations that state this correction later than the Unix time `after`."""
        occurrences = self.occurrences.values()
        return len({item.conversation_id for item in occurrences if item.timestamp > after})

    def is_restated_by(self, text: str) -> bool:
        return any(is_restatement(text, wording) for wording in (self.rule, *self.wordings))

    def add_occurrence(self, message: UserMessage) -> None:
        """Count `message`, unless a copy of it is counted."""
        occurrence = Occurrence(message.conversation_id, message.timestamp)
        self.occurrences.setdefault(message.key, occurrence)


class CorrectionStore(Struct):
    """Every correction of a checkout. Rejected ones stay, so that they are not proposed again."""

    corrections: dict[str, Correction] = {}  # by id, oldest first
    searched_keys: dict[str, set[str]] = {}  # of the messages that a model has read, by its name

    def add_instruction(
        self, rule: str, quote: str, message: UserMessage, same_as: str = ""
    ) -> Correction:
        """Merge `rule` into the correction that it restates, or else add one. Return that one.

        `same_as` is a wording that a model judged to be the same instruction.
        """
        key = message.key
        corrections = self.corrections.values()
        matches = (
            correction
            for correction in corrections
            if correction.is_restated_by(rule)
            or same_as in (correction.rule, *correction.wordings)
            or (key in correction.occurrences and _is_overlapping(quote, correction.quote))
        )
        correction = next(matches, None)
        if not correction:
            correction_id = ID_PREFIX + compute_digest(rule, size_bytes=4)
            correction = self.corrections[correction_id] = Correction(correction_id, rule, quote)
        if rule not in correction.wordings:
            correction.wordings.append(rule)
        correction.add_occurrence(message)
        return correction


def load_store(root: Path) -> CorrectionStore:
    """Return the corrections of the project at `root`."""
    return load_file(root, STORE_PATH, CorrectionStore) or CorrectionStore()


def load_file[T](root: Path, path: str, value_type: type[T]) -> T | None:
    """Return the JSON file at the relative `path` as `value_type`, or None if it is missing."""
    content = filesystem.read_bytes_if_exists(filesystem.resolve_project_path(root, path))
    try:
        return None if content is None else msgspec.json.decode(content, type=value_type)
    except ValueError as error:
        raise SidecarError(f"{path}: {error}; repair or delete it") from None


@contextmanager
def edit_store(root: Path) -> Iterator[CorrectionStore]:
    """Lock the files in `DIRECTORY`, yield the store, and save it if it has changed.

    This creates no file that git sees, even in a project that has no .ba/.gitignore.
    """
    if is_home_directory(root) and not (root / ".ba").is_dir():
        yield CorrectionStore()  # creating .ba/ would make the home directory a project
        return
    directory = filesystem.resolve_project_path(root, DIRECTORY)
    create_private_directory(directory)
    with hold_lock(directory, create=False):
        if not (directory / ".gitignore").exists():
            filesystem.write_atomically(directory / ".gitignore", b"*\n")
        store = load_store(root)
        old_content = msgspec.json.encode(store, order="deterministic")
        yield store
        if msgspec.json.encode(store, order="deterministic") != old_content:
            path = filesystem.resolve_project_path(root, STORE_PATH)
            filesystem.write_atomically(path, msgspec.json.encode(store))


def _is_overlapping(quote: str, other_quote: str) -> bool:
    """Return whether one quotation is most of the other."""
    shorter, longer = sorted((quote.lower(), other_quote.lower()), key=len)
    return shorter in longer and 2 * len(shorter) > len(longer)
