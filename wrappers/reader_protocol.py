"""The reader protocol: a reader's arguments, the items that it yields, and its cursor."""

from collections.abc import Iterator
from typing import Any, Protocol

from msgspec import Struct

from bayes import Trajectory
from bayes.trajectory import FailureFinding
from wrappers.episode import Episode
from wrappers.transcript import Transcript, VerifierEvidence


class ParsedRun(Struct, tag=True, omit_defaults=True):
    """A run that was read from a file."""

    run: Trajectory
    record_id: str  # identifies the run's record; the same in every copy of the file
    is_rewritten: bool = False  # the record replaced other content in a file that was already read
    modified_at_us: int = 0  # modification time of the file, in microseconds; 0 means now
    offers: dict[str, str] = {}  # as in a ledger entry
    alias_ids: list[str] = []  # the ids of this run in other files
    verdict_digest: str = ""  # set if the verdict came from outside the record
    episode: Episode | None = None
    sanitized_run: Trajectory | None = None  # the stored form of `run`, if it was precomputed
    verdict_file_id: str = ""  # identifies the write of a verdict file that gave the verdict
    unverified_run: Trajectory | None = None  # `run` without the verdict of that file
    grade_id: str = ""  # identifies the benchmark grade that gave the verdict
    rejected_grade_ids: list[str] = []  # if set, this only withdraws a verdict from these grades
    is_verdict_withheld: bool = False  # as in a ledger entry
    is_revisable: bool = False  # under other settings, the same record gives another `run`
    is_mapped: bool = False  # a mapping chose `run.run_id`, and the task and skill of the run key
    plain_run: Trajectory | None = None  # its ids without the mapping, if they include a run id
    # For diagnosis:
    path: str = ""  # the absolute path of the record's file
    grade_path: str = ""  # the file of the benchmark grade that gave the verdict
    evidence: VerifierEvidence | None = None  # from a verdict outside the record
    transcript: Transcript | None = None  # redacted, if no lasting file has it


class ReadError(Struct, tag=True):
    """A file, or one line of it, that could not be read."""

    line_number: int  # 0 means the entire file
    cause: str
    is_incomplete: bool = False  # the file may still be being written
    run_started_at: float | None = None  # set if the incomplete item is a run
    is_warning: bool = False  # no run is lost, so the command still succeeds

    def format_message(self, path: str) -> str:
        if self.line_number:
            return f"{path}:{self.line_number}: {self.cause}"
        return f"{path}: {self.cause}"


class ParentFileReference(Struct, tag=True):
    """Indicates that a file has no run of its own, and is read as part of the file at `path`."""

    path: str


class UnrecognizedFile(Struct, tag=True):
    """Indicates that a file looks like runs, but is in no known format."""

    expressions: dict[str, str]  # a suggested entry of `formats`, without `files`
    layout: tuple[str, ...]  # equal for the files that one entry can read
    is_certain: bool  # its records cannot plausibly be anything but runs
    is_read: bool = False  # its runs were read, but without their verdicts


class BenchmarkGrade(Struct, tag=True):
    """A benchmark's verdict on one attempt at a task."""

    task_id: str
    outcome: str
    labels: list[str] = []
    source_path: str = ""  # the file that contains the grade
    modified_at: float = 0
    is_detailed: bool = False
    model: str = ""  # with "__" for "/"; from a summary's file name, it also has a dotted suffix
    evaluation_id: str = ""  # MODEL.RUN
    is_model_confirmed: bool = False
    patch_digest: str | None = None  # as in `Episode.patch`
    evidence: VerifierEvidence | None = None  # of a failure; `ingest` replaces it with `findings`
    findings: tuple[FailureFinding, ...] = ()


class ReadCursor(Struct):
    """How much of a file has been read. The reader advances it as it yields items."""

    offset: int = 0  # characters in a record file, bytes in a transcript
    line_count: int = 0
    checksum: int = 0  # of the content before `offset`; distinguishes an append from a rewrite
    record_counts: dict[str, int] = {}  # occurrences of each record before `offset`
    rejected_digests: set[str] = set()  # digests of the invalid records already reported
    reader_state: bytes = b""  # any other state that the reader needs to resume


class FileHeader(Struct):
    """The start of a file, from which a reader recognises its format."""

    path: str
    text: bytes
    objects: list[dict[str, Any]]  # the first JSON lines, or the single JSON document

    def has_fields(self, *keys: str, **values: object) -> bool:
        """Return whether one of `objects` has all of `keys` and all the items of `values`."""
        required_keys = {*keys, *values}
        required_items = values.items()
        return any(
            fields.keys() >= required_keys and fields.items() >= required_items
            for fields in self.objects
        )


ReaderItem = (
    Episode | ParsedRun | BenchmarkGrade | ParentFileReference | ReadError | UnrecognizedFile
)


class FormatReader(Protocol):
    """A module that reads one file format.

    It may define `SUFFIXES` for unusual file suffixes, and `read_transcripts(head)`, which yields
    the `Transcript` of each run in the file.
    """

    def recognises(self, head: FileHeader) -> bool:
        """Return whether the file that starts with `head` is in this format."""

    def read(self, head: FileHeader, cursor: ReadCursor) -> Iterator[ReaderItem]:
        """Yield the items in the file. A reader may resume from `cursor` and advance it."""
