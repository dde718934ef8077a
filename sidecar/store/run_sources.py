"""Where each run's transcript is, and which runs await diagnosis. None of this is committed."""

from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct, structs

from bayes import Trajectory
from bayes.ledger_entries import RunEntry
from sidecar.store.index import SqliteIndex
from wrappers.reader_protocol import ParsedRun
from wrappers.transcript import Transcript, VerifierEvidence
lazy from sidecar.core.transcript_redaction import redact_evidence

MAX_FILES_PER_RUN = 4
MAX_FAILED_CALLS = 5  # for one run, which the provider may always refuse
MAX_STORED_TRANSCRIPTS = 500

# Returns whether a failed run needs a diagnosis.
DiagnosisFilter = Callable[[Trajectory], bool]


class RunSource(Struct, omit_defaults=True):
    """What is known about one run, beyond its ledger entry."""

    files: list[tuple[str, str]] = []  # the path of each file, and the run's transcript id in it
    grade_path: str = ""  # the file of the benchmark's grade
    evidence: VerifierEvidence | None = None  # redacted, from outside `files`
    transcript: Transcript | None = None  # redacted, if no lasting file has it
    # From the run's diagnosis. They may state the task's answer.
    cause: str = ""
    quote: str = ""
    failed_call_count: int = 0


def save_sources(
    index: SqliteIndex, runs: Sequence[tuple[ParsedRun, RunEntry]], needs_diagnosis: DiagnosisFilter
) -> None:
    """Add each parsed run in `runs` to the source of its entry, and queue it if it needs that."""
    sources = _load_rows(index, (entry.key for _, entry in runs))
    for parsed_run, entry in runs:
        _update_source(sources.setdefault(entry.key, RunSource()), parsed_run)
        if parsed_run.transcript:
            row = msgspec.json.encode(parsed_run.transcript)
            index.put_recent_row("transcripts", entry.key, row, MAX_STORED_TRANSCRIPTS)
    _save_rows(index, sources)
    queued_keys = [
        entry.key
        for _, entry in runs
        if entry.trajectory.outcome == "failure"
        and not entry.diagnosis
        and sources[entry.key].failed_call_count < MAX_FAILED_CALLS
        and needs_diagnosis(entry.trajectory)
    ]
    index.put_rows("undiagnosed", dict.fromkeys(queued_keys, b""))


def load_sources(index: SqliteIndex, keys: Sequence[str]) -> dict[str, RunSource]:
    """Return the source of each run in `keys` that has one."""
    sources = _load_rows(index, keys)
    for key, row in index.get_rows("transcripts", sources).items():
        sources[key].transcript = msgspec.json.decode(row, type=Transcript)
    return sources


def save_cause(index: SqliteIndex, key: str, cause: str, quote: str) -> None:
    """Add the `cause` and `quote` of a diagnosis to the source of the run at `key`."""
    source = _load_rows(index, [key]).get(key, RunSource())
    _save_rows(index, {key: structs.replace(source, cause=cause, quote=quote)})


def count_failed_call(index: SqliteIndex, key: str) -> None:
    """Count a failed call for the run at `key`, and dequeue it after `MAX_FAILED_CALLS`."""
    source = _load_rows(index, [key]).get(key, RunSource())
    source.failed_call_count += 1
    _save_rows(index, {key: source})
    if source.failed_call_count >= MAX_FAILED_CALLS:
        dequeue_runs(index, [key])


def has_queued_runs(index: SqliteIndex) -> bool:
    """Return whether any run awaits diagnosis."""
    return any(
        next(each.iter_values("undiagnosed"), None) is not None
        for each in filter(None, (index, index.fallback_index))
    )


def list_queued_keys(index: SqliteIndex) -> list[str]:
    return list(index.get_all_rows("undiagnosed"))


def dequeue_runs(index: SqliteIndex, keys: Iterable[str]) -> None:
    index.delete_rows("undiagnosed", keys)


def _update_source(source: RunSource, parsed_run: ParsedRun) -> None:
    episode = parsed_run.episode
    if episode:
        location = (episode.trajectory, episode.run_id)
    else:
        location = (parsed_run.path, parsed_run.record_id)
    if location[0] and location not in source.files:
        source.files = [*source.files, location][-MAX_FILES_PER_RUN:]
    source.grade_path = parsed_run.grade_path or source.grade_path
    if parsed_run.evidence:
        source.evidence = redact_evidence(parsed_run.evidence)


def _load_rows(index: SqliteIndex, keys: Iterable[str]) -> dict[str, RunSource]:
    rows = index.get_rows("sources", keys)
    return {key: msgspec.json.decode(row, type=RunSource) for key, row in rows.items()}


def _save_rows(index: SqliteIndex, sources: dict[str, RunSource]) -> None:
    index.put_rows("sources", {key: msgspec.json.encode(row) for key, row in sources.items()})
