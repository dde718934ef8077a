"""Load the cases of recorded runs from their sources, and choose passing runs to contrast."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec import structs

from bayes.ledger_entries import RunEntry
from sidecar.core.transcript_redaction import redact_evidence, redact_transcript
from sidecar.diagnosis.blinding import OfferRemover
from sidecar.diagnosis.cases import RunCase, build_case
from sidecar.store.run_sources import RunSource
from wrappers.parsing.format_mapping import FormatMapping
from wrappers.readers import read_transcripts, swebench
from wrappers.transcript import Transcript

MIN_TASK_SIMILARITY = 0.4  # the share of words that a similar task has in common


class CaseLoader:
    """Builds each run's case once. `get_user_text` returns the user's instructions for a run."""

    def __init__(
        self,
        mappings: Sequence[FormatMapping],
        remover: OfferRemover,
        get_user_text: Callable[[RunEntry], str],
    ) -> None:
        self._mappings = mappings
        self._remover = remover
        self.get_user_text = get_user_text
        self._cases: dict[str, RunCase] = {}

    def load_cases(self, runs: Sequence[tuple[RunEntry, RunSource]]) -> dict[str, RunCase]:
        """Return the case of each of `runs` by run key. It is empty if its files are gone."""
        new_runs = [(entry, source) for entry, source in runs if entry.key not in self._cases]
        transcripts = self._read_files(file for _, source in new_runs for file in source.files)
        for entry, source in new_runs:
            versions = [transcripts[file] for file in source.files if file in transcripts]
            transcript = _merge_versions(versions, source)
            self._cases[entry.key] = build_case(
                entry.trajectory, transcript, self.get_user_text(entry), self._remover.remove_offers
            )
        return {entry.key: self._cases[entry.key] for entry, _ in runs}

    def _read_files(self, files: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Transcript]:
        """Return the redacted transcript at each path and id in `files`, reading a file once."""
        ids_by_path = defaultdict(set)
        for path, transcript_id in files:
            ids_by_path[path].add(transcript_id)
        transcripts = {}
        for path, transcript_ids in ids_by_path.items():
            # The file may have been deleted or overwritten since it was ingested.
            with suppress(OSError, ValueError):
                for transcript in read_transcripts(path, self._mappings):
                    if transcript.run_id in transcript_ids:
                        transcripts[path, transcript.run_id] = redact_transcript(transcript)
        return transcripts


def find_contrast(failure: RunCase, passes: Sequence[RunCase]) -> RunCase | None:
    """Return a passing run of the task of `failure`, or else of the most similar task."""
    passes = [case for case in passes if case.steps]
    if same_task := [case for case in passes if case.task_id == failure.task_id]:
        return same_task[0]
    if not passes:
        return None
    words_by_case = [_find_words(case.task) for case in passes]
    failure_words = _find_words(failure.task)
    # A long prompt template would make all tasks seem similar.
    shared_words = failure_words.intersection(*words_by_case)
    ignored_words = shared_words if len(shared_words) > 100 else set()
    similarities = [
        len((failure_words & words) - ignored_words)
        / max(1, len((failure_words | words) - ignored_words))
        for words in words_by_case
    ]
    best = max(similarities)
    return passes[similarities.index(best)] if best >= MIN_TASK_SIMILARITY else None


def _find_words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]{3,}", text.lower()))


def _merge_versions(versions: list[Transcript], source: RunSource) -> Transcript:
    """Return the most complete transcript of a run, with the most direct evidence."""
    if source.transcript:
        versions = [source.transcript, *versions]
    transcript = source.transcript if source.transcript and source.transcript.messages else None
    transcript = transcript or max(versions, key=lambda x: len(x.messages), default=Transcript(""))
    grade_evidence = None
    if source.grade_path:
        with suppress(OSError, ValueError):
            grade_evidence = swebench.read_evidence(source.grade_path)
    candidates = [
        source.evidence,
        grade_evidence and redact_evidence(grade_evidence),
        *(version.evidence for version in versions),
    ]
    return structs.replace(transcript, evidence=next(filter(None, candidates), None))
