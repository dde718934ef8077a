"""The in-memory store, which folds ledger entries into the project state."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice

import msgspec
from msgspec import structs

from bayes.ledger_entries import Diagnosis, OverruleEntry, RenderEntry, RunEntry, StateEntry
from sidecar.store import excerpts, run_sources
from sidecar.store.deduplication import RunDeduplicator
from sidecar.store.index import open_index
from sidecar.store.state import ProjectState
from wrappers.reader_protocol import ParsedRun

log = logging.getLogger("sidecar")

RUN_BATCH_SIZE = 10_000  # runs held in memory at a time
MAX_EXCERPTS_PER_BATCH = 100

encode_json = msgspec.json.Encoder().encode
_decode_run = msgspec.json.Decoder(RunEntry).decode


class StateStore:
    """Folds entries into `state` and counts each run once. `DiskStore` adds persistence."""

    def __init__(self) -> None:
        self.state = ProjectState()
        self.index = open_index(":memory:")
        self.keeps_excerpts = False
        self.diagnosis_filter: run_sources.DiagnosisFilter | None = None  # None keeps no sources
        self.load_source_ids: Callable[[], Container[str]] = frozenset  # skills with a skill.md
        self.limit_errors: dict[str, str] = {}  # the message for each limit that was reached
        self.mutex = threading.RLock()
        self._dirty_skill_ids: set[str] = set()  # skills with unsaved changes
        self._is_file_state_dirty = False

    @contextmanager
    def open_transaction(self) -> Iterator[ProjectState]:
        """Lock the store and yield its state. Call all other methods inside a transaction."""
        with self.mutex:
            yield self.state

    def append_entry(self, entry: StateEntry) -> None:
        """Timestamp `entry`, apply it to the state, and queue it for the ledger."""
        entry.timestamp_us = self._allocate_timestamp()
        previously_forgotten_keys = self.state.forgotten_run_keys
        if isinstance(entry, OverruleEntry):
            entry.rules = tuple(
                structs.replace(rule, overrule_timestamp_us=entry.timestamp_us)
                for rule in entry.rules
            )
        self.state.apply_entry(entry)
        if isinstance(entry, OverruleEntry):
            self._dirty_skill_ids = set(self.state.skills)
            self._is_file_state_dirty = True
            if previously_forgotten_keys != self.state.forgotten_run_keys:
                self._rebuild_counts()
        elif isinstance(entry, RenderEntry):
            self._is_file_state_dirty = True
        else:
            self._dirty_skill_ids.add(entry.skill_id)
        self._enqueue_ledger_lines([encode_json(entry)])

    def iter_runs(self) -> Iterator[RunEntry]:
        """Yield the current entry of each run that is not merged or forgotten, in any order."""
        entries = map(_decode_run, self.index.iter_values("runs"))
        return (
            entry
            for entry in entries
            if not entry.merged_into_key and entry.key not in self.state.forgotten_run_keys
        )

    def add_runs(self, batch: Sequence[ParsedRun], default_skill: str) -> list[RunEntry]:
        """Record the new and revised runs in `batch`, and return their entries."""
        deduplicator = self._create_deduplicator()
        deduplicator.ingest_batch(batch, default_skill)
        if self.keeps_excerpts:
            for entry, parsed_run in deduplicator.failed_runs[-MAX_EXCERPTS_PER_BATCH:]:
                if parsed_run.run.summary:
                    excerpts.save_excerpt(self.index, entry, parsed_run.run.summary)
        if self.diagnosis_filter:
            runs = deduplicator.list_ingested_runs()
            run_sources.save_sources(self.index, runs, self.diagnosis_filter)
        return self._append_new_runs(deduplicator)

    def add_diagnoses(self, diagnoses_by_key: Mapping[str, Diagnosis]) -> None:
        """Record the diagnosis of each run in `diagnoses_by_key` that is still a failure.

        It supersedes only the entry that it copies, and so no verdict from another clone.
        """
        current_entries = self._load_run_entries(list(diagnoses_by_key))
        entries = [
            structs.replace(
                entry,
                diagnosis=diagnoses_by_key[key],
                timestamp_us=entry.timestamp_us + 1,
            )
            for key, entry in current_entries.items()
            if entry.trajectory.outcome == "failure" and entry.diagnosis != diagnoses_by_key[key]
        ]
        lines = list(map(encode_json, entries))
        self._fold_runs(entries, lines, current_entries)
        self._enqueue_ledger_lines(lines)

    def import_runs(self, entries: Sequence[RunEntry]) -> list[RunEntry]:
        """Record those `entries` of another ledger that are new here, and return them."""
        deduplicator = self._create_deduplicator()
        deduplicator.import_runs(entries)
        return self._append_new_runs(deduplicator)

    def find_unverified_runs(
        self, batch: Sequence[ParsedRun], default_skill: str, extended_run_keys: Container[str]
    ) -> list[ParsedRun]:
        """Return the recorded runs in `batch` that lack a verdict or are in `extended_run_keys`."""
        deduplicator = self._create_deduplicator()
        return deduplicator.find_unverified_runs(batch, default_skill, extended_run_keys)

    def flush_changes(self) -> None:
        """Make the queued entries durable. This does nothing in a store without a ledger."""

    def discard_changes(self) -> None:
        """Drop the queued entries. This does nothing in a store without a ledger."""

    def _enqueue_ledger_lines(self, lines: Sequence[bytes]) -> None:
        """Queue `lines` for the ledger. This does nothing in a store without a ledger."""

    def _create_deduplicator(self) -> RunDeduplicator:
        return RunDeduplicator(
            self.state,
            self._load_run_entries,
            self._find_known_records,
            self._allocate_timestamp,
            self.load_source_ids,
        )

    def _append_new_runs(self, deduplicator: RunDeduplicator) -> list[RunEntry]:
        """Fold and queue the new entries of `deduplicator`. Return those that are not merged."""
        for limit_key, message in deduplicator.limits.errors_by_limit.items():
            if limit_key not in self.limit_errors:
                log.error(message)
            self.limit_errors[limit_key] = message
        lines = list(map(encode_json, deduplicator.new_entries))
        for skill_id, run_number in deduplicator.run_numbers.last_assigned.items():
            self.state.get_or_create_skill(skill_id).observations.move_window(run_number)
        self._fold_runs(deduplicator.new_entries, lines, deduplicator.previous_entries)
        forgotten_keys = self.state.forgotten_run_keys
        if forgotten_keys and any(run.key in forgotten_keys for run in deduplicator.new_entries):
            self._rebuild_counts()  # a late verdict gives a forgotten run its number
            self._dirty_skill_ids = set(self.state.skills)
        self._enqueue_ledger_lines(lines)
        return [entry for entry in deduplicator.new_entries if not entry.merged_into_key]

    def _load_run_entries(self, keys: Sequence[str]) -> dict[str, RunEntry]:
        return {key: _decode_run(row) for key, row in self.index.get_rows("runs", keys).items()}

    def _find_known_records(self, record_keys: Iterable[str]) -> set[str]:
        return set(self.index.get_rows("records", record_keys))

    def _fold_runs(
        self, entries: list[RunEntry], lines: list[bytes], current_entries: dict[str, RunEntry]
    ) -> None:
        """Add `entries`, whose encodings are `lines`, to the counts and the index.

        Every entry is counted and every superseded entry is subtracted, so the result does not
        depend on their order. `current_entries` maps run keys to entries, and is updated in place.
        """
        current_lines = {}
        superseded_entries = []
        for entry, line in zip(entries, lines, strict=True):
            if competitor := current_entries.get(entry.key):
                superseded = min(entry, competitor, key=lambda version: version.precedence)
                superseded_entries.append(superseded)
                if superseded is entry:
                    continue
            current_entries[entry.key] = entry
            current_lines[entry.key] = line
        self._update_counts(entries, weight=1)
        self._update_counts(superseded_entries, weight=-1)
        self.state.latest_timestamp_us = max(
            [self.state.latest_timestamp_us, *(entry.timestamp_us for entry in entries)]
        )
        self.state.update_checksum(entry.timestamp_us for entry in entries)
        self.index.put_rows("runs", current_lines)
        record_rows = {entry.key + entry.record_id: b"" for entry in entries if entry.record_id}
        self.index.put_rows("records", record_rows)

    def _rebuild_counts(self) -> None:
        """Recount all runs.

        Subtracting a forgotten run would leave its text among the examples for new rules.
        """
        for skill in self.state.skills.values():
            skill.reset_counts()
        self._exclude_forgotten_runs()
        runs = self.iter_runs()
        while batch := list(islice(runs, RUN_BATCH_SIZE)):
            self._update_counts(batch, weight=1)

    def _exclude_forgotten_runs(self) -> None:
        """Make the observation windows skip the numbers of forgotten runs."""
        run_numbers = defaultdict(list)
        stumble_run_numbers = defaultdict(list)
        for entry in self._load_run_entries(list(self.state.forgotten_run_keys)).values():
            runs = entry.split_by_skill()
            for run, run_number in zip(runs, entry.run_numbers, strict=False):
                run_numbers[run.skill_id].append(run_number)
            for run, run_number in zip(runs, entry.stumble_run_numbers, strict=False):
                stumble_run_numbers[run.skill_id].append(run_number)
        for skill_id, skill in self.state.skills.items():
            skill.observations.set_forgotten_runs(run_numbers[skill_id])
            skill.stumble_observations.set_forgotten_runs(stumble_run_numbers[skill_id])

    def _update_counts(self, entries: Iterable[RunEntry], weight: int) -> None:
        """Add `entries` to their skills' counts if `weight` is 1, or subtract them if it is -1."""
        state = self.state
        runs_by_skill = defaultdict(list)
        for entry in entries:
            if entry.key in state.forgotten_run_keys:
                continue
            runs = entry.split_by_skill()
            if entry.stumble_run_numbers and entry.trajectory.is_stumble_evidence:
                for run, run_number in zip(runs, entry.stumble_run_numbers, strict=False):
                    state.get_or_create_skill(run.skill_id).count_stumbles(run, run_number, weight)
            if entry.diagnosis:
                for run in runs:
                    skill = state.get_or_create_skill(run.skill_id)
                    skill.count_diagnosis(run, entry.diagnosis, weight)
            for index, run in enumerate(runs):
                run_number = entry.run_numbers[index] if index < len(entry.run_numbers) else 0
                runs_by_skill[run.skill_id].append((run, run_number))
            for skill_id, was_loaded in entry.loaded_by_skill.items():
                skill = state.get_or_create_skill(skill_id)
                skill.listed_run_count += weight
                if was_loaded:
                    skill.loaded_run_count += weight
                self._dirty_skill_ids.add(skill_id)
        for skill_id, numbered_runs in runs_by_skill.items():
            state.get_or_create_skill(skill_id).count_runs(numbered_runs, weight)
            self._dirty_skill_ids.add(skill_id)

    def _allocate_timestamp(self) -> int:
        """Return a strictly increasing time in microseconds, even if the clock is set back."""
        self.state.latest_timestamp_us = max(
            time.time_ns() // 1000, self.state.latest_timestamp_us + 1
        )
        return self.state.latest_timestamp_us
