"""Convert a batch of parsed runs to ledger entries, so that each run is counted once."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from functools import cache, cached_property

from msgspec import structs

from bayes import Trajectory
from bayes.hashing import compute_digest
from bayes.ledger_entries import AppliedGrade, RunEntry
from bayes.trajectory import DEFAULT_CONTEXT, MANAGED_RUN_ID_PREFIX
from bayes.trajectory_merge import extract_verdict, merge_trajectories, replace_verdict
from sidecar.core import redaction
from sidecar.core.skill_names import resolve_skill_id
from sidecar.store.attribution import attribute_episode, attribute_record
from sidecar.store.limits import CardinalityLimits
from sidecar.store.revisions import can_revise, has_same_content
from sidecar.store.run_numbers import RunNumberAllocator
from sidecar.store.sanitization import sanitize_trajectory
from sidecar.store.state import ProjectState
from wrappers.reader_protocol import ParsedRun

# A file with more new runs than this is a bulk import: its modification time dates none of them.
BULK_IMPORT_THRESHOLD = 20
_TOKEN_FIELDS = ("input_tokens", "output_tokens", "total_tokens")


class RunDeduplicator:
    """Collects in `new_entries` the entries that one batch adds to the ledger.

    A run key identifies a run. A record key is a run key followed by the id of one record about
    that run. `load_stored_entries` and `find_known_records` look these keys up in the index.
    """

    def __init__(
        self,
        state: ProjectState,
        load_stored_entries: Callable[[Sequence[str]], dict[str, RunEntry]],
        find_known_records: Callable[[Iterable[str]], set[str]],
        allocate_timestamp: Callable[[], int],
        load_source_ids: Callable[[], Container[str]],
    ) -> None:
        self._state = state
        self._load_stored_entries = load_stored_entries
        self._find_known_records = find_known_records
        self._allocate_timestamp = allocate_timestamp
        self._load_source_ids = cache(load_source_ids)
        self._current_entries: dict[str, RunEntry] = {}  # by run key, including this batch
        self._known_record_keys: set[str] = set()
        self._ingested_runs: list[tuple[ParsedRun, str]] = []  # each with its key
        # Files are identified by their modification times.
        self._mid_run_file_times: set[int] = set()
        self._bulk_import_file_times: set[int] = set()
        self._stumble_run_numbers = RunNumberAllocator(
            lambda skill_id: (
                state.get_or_create_skill(skill_id).stumble_observations.latest_run_number
            )
        )
        self.run_numbers = RunNumberAllocator(
            lambda skill_id: state.get_or_create_skill(skill_id).observations.latest_run_number
        )
        self.previous_entries: dict[str, RunEntry] = {}  # by run key, before this batch
        self.new_entries: list[RunEntry] = []
        self.failed_runs: list[tuple[RunEntry, ParsedRun]] = []
        self.limits = CardinalityLimits(state)

    @cached_property
    def _aliases(self) -> dict[str, tuple[str, str]]:
        return self._state.get_skill_aliases()

    def ingest_batch(self, batch: Sequence[ParsedRun], default_skill: str) -> None:
        """Create an entry for each run in `batch` that is new or revises a recorded run."""
        identified_runs = [
            (parsed_run, *self._identify_run(parsed_run, default_skill)) for parsed_run in batch
        ]
        keys = [key for _, key, _, _ in identified_runs]
        alias_keys = [
            compute_digest(run_id) for parsed_run in batch for run_id in parsed_run.alias_ids
        ]
        alias_keys += [run.episode.record_key for run in batch if run.episode]
        verdict_keys = [parsed.verdict_file_id for parsed in batch if parsed.verdict_file_id]
        source_keys = [parsed.record_id for parsed in batch if parsed.is_mapped]
        self._load_entries(keys + alias_keys + verdict_keys + source_keys)
        if verdict_keys:
            for parsed_run, key in zip(batch, keys, strict=True):
                self._bind_verdict_file(parsed_run, key)
        self._classify_records(batch, keys)
        for parsed_run, key, skill_id, context in identified_runs:
            if parsed_run.rejected_grade_ids:
                self._withdraw_grade(key, parsed_run.rejected_grade_ids)
            else:
                key = self._bind_mapped_record(parsed_run, key) if parsed_run.is_mapped else key
                self._ingest_run(parsed_run, key, skill_id, context)
                self._ingested_runs.append((parsed_run, key))

    def list_ingested_runs(self) -> list[tuple[ParsedRun, RunEntry]]:
        """Return each run of the batch, new or not, with the entry that now counts for it."""
        pairs = ((run, self._resolve_parent_run(key)[1]) for run, key in self._ingested_runs)
        return [(parsed_run, entry) for parsed_run, entry in pairs if entry]

    def import_runs(self, entries: Sequence[RunEntry]) -> None:
        """Add the new `entries` of another ledger, with their timestamps and local run numbers."""
        self._load_entries([entry.key for entry in entries])
        for entry in sorted(entries, key=lambda entry: entry.timestamp_us):
            entry.run_numbers = ()
            entry.stumble_run_numbers = ()
            previous = self._current_entries.get(entry.key)
            is_new = not previous or entry.precedence > previous.precedence
            if is_new and (entry.merged_into_key or self.limits.apply_limits(entry)):
                self._assign_run_numbers(entry, previous)
                self._current_entries[entry.key] = entry
                self.new_entries.append(entry)

    def find_unverified_runs(
        self, batch: Sequence[ParsedRun], default_skill: str, extended_run_keys: Container[str]
    ) -> list[ParsedRun]:
        """Return the recorded runs in `batch` that lack a verdict or are in `extended_run_keys`."""
        identities = (self._identify_run(parsed_run, default_skill) for parsed_run in batch)
        keys = [key for key, _, _ in identities]
        self._load_entries(keys)
        unverified_runs = []
        for parsed_run, key in zip(batch, keys, strict=True):
            entry = self._current_entries.get(key)
            if not entry or entry.merged_into_key or entry.is_verdict_withheld:
                continue
            if not entry.trajectory.is_evidence or entry.key in extended_run_keys:
                unverified_runs.append(parsed_run)
        return unverified_runs

    def _identify_run(self, parsed_run: ParsedRun, default_skill: str) -> tuple[str, str, str]:
        """Return the run key, skill id and context of `parsed_run`."""
        run = parsed_run.run
        skill_id = run.skill_id or default_skill
        context = ""
        if skill_id not in self._state.skills:
            skill_id, context = self._aliases.get(skill_id) or (skill_id, "")
        if not run.run_id:
            key = parsed_run.record_id
        elif run.run_id.startswith(MANAGED_RUN_ID_PREFIX):
            key = compute_digest(run.run_id)
        else:
            key = compute_digest(run.run_id, skill_id, run.task_id)
        if parsed_run.plain_run:
            key = self._find_plain_key(parsed_run.plain_run, parsed_run, default_skill) or key
        # The key uses the id as given, so that it does not depend on the redaction patterns.
        skill_id = self._resolve_skill_id(skill_id)
        return key, skill_id, context or redaction.sanitize_name(run.context) or DEFAULT_CONTEXT

    def _find_plain_key(self, run: Trajectory, parsed_run: ParsedRun, default_skill: str) -> str:
        """Return the key of `run` if the record of `parsed_run` was last stored as it, else ""."""
        key, _, _ = self._identify_run(ParsedRun(run, ""), default_skill)
        self._load_entries([key])
        entry = self._current_entries.get(key)
        return key if entry and entry.record_id.startswith(parsed_run.record_id) else ""

    def _resolve_skill_id(self, skill_id: str) -> str:
        """Return `skill_id`, redacted unless the ledger or a skill.md already has it."""
        resolved_id = resolve_skill_id(skill_id, self._state.skills)
        if resolved_id != skill_id and skill_id in self._load_source_ids():
            return skill_id
        return resolved_id

    def _bind_verdict_file(self, parsed_run: ParsedRun, key: str) -> None:
        """Record that the verdict file of `parsed_run` belongs to the run at `key`.

        The binding is a fragment of that run. If the file is already bound to another run, which
        has since been overwritten, remove the verdict from `parsed_run` instead.
        """
        unverified_run = parsed_run.unverified_run
        if not unverified_run:
            return
        binding_key = parsed_run.verdict_file_id
        if binding_key not in self._current_entries:
            self._add_entry(RunEntry(binding_key, Trajectory("-"), merged_into_key=key))
            return
        bound_key, _ = self._resolve_parent_run(binding_key)
        run_key, _ = self._resolve_parent_run(key)
        if bound_key not in (run_key, *map(compute_digest, parsed_run.alias_ids)):
            parsed_run.run = unverified_run
            parsed_run.unverified_run = None
            parsed_run.sanitized_run = None
            parsed_run.verdict_digest = ""
            parsed_run.is_rewritten = False

    def _bind_mapped_record(self, parsed_run: ParsedRun, key: str) -> str:
        """Return a key of the run that an earlier mapping made of the record, or else `key`."""
        source_key = parsed_run.record_id
        _, stored = self._resolve_parent_run(source_key)
        if not stored and key != source_key:
            self._add_entry(RunEntry(source_key, Trajectory("-"), merged_into_key=key))
        run_ids = ("", redaction.sanitize_identifier(parsed_run.run.run_id))
        return source_key if stored and stored.trajectory.run_id in run_ids else key

    def _withdraw_grade(self, key: str, grade_ids: Container[str]) -> None:
        """Restore the previous verdict of the run at `key`, if one of `grade_ids` replaced it."""
        _, previous = self._resolve_parent_run(key)
        if not (previous and previous.grade and previous.grade.id in grade_ids):
            return
        verdict = previous.grade.replaced_verdict
        entry = structs.replace(
            previous,
            trajectory=replace_verdict(previous.trajectory, verdict),
            revision=previous.revision + 1,
            grade=AppliedGrade("", verdict),
            diagnosis=None,
        )
        self._add_entry(entry)

    def _classify_records(self, batch: Sequence[ParsedRun], keys: Sequence[str]) -> None:
        """Find the known records in `batch`, and its files that are mid-run or bulk imports."""
        record_keys = []
        new_run_file_times = []
        for parsed_run, key in zip(batch, keys, strict=True):
            entry = self._current_entries.get(key)
            file_time = parsed_run.modified_at_us
            if not entry:
                new_run_file_times.append(file_time)
                continue
            record_id = parsed_run.record_id + parsed_run.verdict_digest
            if record_id != key:
                record_keys.append(key + record_id)
            # A file that is older than the verdict on one of its runs was written during that run.
            is_attributed_record = entry.offers_by_skill and not parsed_run.episode
            if is_attributed_record and 0 < file_time < entry.timestamp_us:
                self._mid_run_file_times.add(file_time)
        self._known_record_keys = self._find_known_records(record_keys)
        self._bulk_import_file_times = {
            file_time
            for file_time, run_count in Counter(new_run_file_times).items()
            if run_count > BULK_IMPORT_THRESHOLD
        }

    def _ingest_run(self, parsed_run: ParsedRun, key: str, skill_id: str, context: str) -> None:
        """Create an entry for `parsed_run`, unless it adds nothing to the recorded run."""
        record_id = parsed_run.record_id + parsed_run.verdict_digest
        previous = self._current_entries.get(key)
        is_fragment = bool(previous and previous.merged_into_key)
        if is_fragment:
            key, previous = self._resolve_parent_run(key)
            self._known_record_keys |= self._find_known_records([key + record_id])
        if record_id == key:
            record_id = ""
        # An old copy of a record must not undo a later verdict.
        is_known = key + record_id in self._known_record_keys if record_id else previous is not None
        if parsed_run.grade_id and previous and previous.grade and not previous.grade.id:
            is_known = False  # a withdrawn grade may apply again
        is_repeated = is_known and not (parsed_run.is_rewritten and record_id and previous)
        if is_repeated:
            if not (previous and can_revise(previous, parsed_run, record_id)):
                return
            skill_id = skill_id if parsed_run.run.skill_id else previous.trajectory.skill_id
        run = parsed_run.sanitized_run or sanitize_trajectory(parsed_run.run)
        parsed_run.sanitized_run = None
        run.skill_id = skill_id
        run.context = context
        entry = RunEntry(key, run, record_id, is_verdict_withheld=parsed_run.is_verdict_withheld)
        for name, offer_id in parsed_run.offers.items():
            entry.offers_by_skill[self._resolve_skill_id(name)] = offer_id
        file_time = parsed_run.modified_at_us
        has_offers = bool(parsed_run.offers)
        if not has_offers and parsed_run.episode:
            has_offers = attribute_episode(entry, parsed_run.episode, self._state, self._aliases)
        elif not has_offers and (
            run.offer_id or (self._state.rendered_offer_history and not is_repeated)
        ):
            modified_at = 0 if file_time in self._bulk_import_file_times else file_time / 1e6
            has_offers = attribute_record(entry, parsed_run, modified_at, self._state)
        if not self.limits.apply_limits(entry):
            return
        if previous:
            self._merge_previous_entry(
                entry, previous, parsed_run, is_fragment=is_fragment, has_offers=has_offers
            )
            is_only_record = is_repeated and not (run.run_id or previous.trajectory.run_id)
            if parsed_run.is_mapped and is_only_record and run.is_evidence and not is_fragment:
                entry.trajectory = run  # drops the fields that the mapping no longer has
        if not is_fragment:
            for run_id in parsed_run.alias_ids:
                self._merge_alias(entry, compute_digest(run_id))
            if parsed_run.episode and parsed_run.episode.record_key in self._current_entries:
                self._merge_alias(entry, parsed_run.episode.record_key)
        if previous and has_same_content(entry, previous):
            is_plain_transcript = parsed_run.episode and not parsed_run.verdict_digest
            if is_known or is_plain_transcript:
                return
        self._assign_run_numbers(entry, previous)
        self._add_entry(entry)
        if parsed_run.run.outcome == "failure":
            self.failed_runs.append((entry, parsed_run))

    def _merge_previous_entry(
        self,
        entry: RunEntry,
        previous: RunEntry,
        parsed_run: ParsedRun,
        *,
        is_fragment: bool,
        has_offers: bool,
    ) -> None:
        """Make `entry` the next revision of `previous`, with everything known about the run.

        `is_fragment`: `parsed_run` describes a run that was merged into this one.
        `has_offers`: `parsed_run` itself identifies the offers that the run received.
        """
        run = entry.trajectory
        previous_run = previous.trajectory
        if parsed_run.episode:
            run = structs.replace(run, task_id=previous_run.task_id)
            previous_size = (previous_run.turns, previous_run.total_tokens)
            is_longer = (run.turns, run.total_tokens) > previous_size
            # A fragment, a less detailed format or an older copy contributes only its verdict.
            if previous_run.total_tokens and (is_fragment or not is_longer):
                is_newer = is_longer or parsed_run.is_rewritten  # as for an invalidated score
                has_verdict = run.is_evidence or (run.outcome == "error" and is_newer)
                run = extract_verdict(run) if has_verdict else Trajectory(previous_run.task_id)
                has_offers = has_offers and not is_fragment
        is_attributed_record = previous.offers_by_skill and not parsed_run.episode
        is_mid_run = is_attributed_record and parsed_run.modified_at_us in self._mid_run_file_times
        if is_mid_run:
            # A record that the agent wrote during its run does not override the later verifier.
            entry.trajectory = merge_trajectories(run, previous_run)
        else:
            entry.trajectory = merge_trajectories(previous_run, run)
        if previous.is_verdict_withheld and (is_mid_run or run.outcome == "unverified"):
            entry.is_verdict_withheld = True
        if entry.is_verdict_withheld:
            entry.trajectory = replace_verdict(entry.trajectory, Trajectory("-"))
        if not has_offers and (previous.offers_by_skill or parsed_run.episode):
            entry.offers_by_skill = previous.offers_by_skill
        if is_fragment or not entry.loaded_by_skill:
            entry.loaded_by_skill = previous.loaded_by_skill
        if parsed_run.grade_id:
            grade = previous.grade or AppliedGrade("", extract_verdict(previous_run))
            entry.grade = AppliedGrade(parsed_run.grade_id, grade.replaced_verdict)
        elif run.outcome == "unverified":
            entry.grade = previous.grade
        has_same_labels = entry.trajectory.failure_modes == previous_run.failure_modes
        if entry.trajectory.outcome == "failure" and has_same_labels:
            entry.diagnosis = previous.diagnosis
        entry.revision = previous.revision + 1

    def _assign_run_numbers(self, entry: RunEntry, previous: RunEntry | None) -> None:
        """Number `entry`. A revised run keeps the numbers assigned at its first verdict."""
        run_numbers = previous.run_numbers if previous else ()
        stumble_run_numbers = previous.stumble_run_numbers if previous else ()
        if run_numbers or entry.trajectory.success is not None:
            entry.run_numbers = self.run_numbers.allocate_numbers(entry, previous, run_numbers)
        if stumble_run_numbers or entry.trajectory.stumbles is not None:
            entry.stumble_run_numbers = self._stumble_run_numbers.allocate_numbers(
                entry, previous, stumble_run_numbers
            )

    def _merge_alias(self, entry: RunEntry, alias_key: str) -> None:
        """Merge the run at `alias_key`, a duplicate or fragment, into `entry` with its verdict."""
        alias = self._current_entries.get(alias_key)
        if alias_key == entry.key or (alias and alias.merged_into_key):
            return
        if alias and alias.trajectory.is_evidence and not entry.is_verdict_withheld:
            verdict = extract_verdict(alias.trajectory)
            entry.trajectory = merge_trajectories(verdict, entry.trajectory)
        if alias and not entry.trajectory.total_tokens:
            token_counts = {name: getattr(alias.trajectory, name) for name in _TOKEN_FIELDS}
            entry.trajectory = structs.replace(entry.trajectory, **token_counts)
        placeholder = Trajectory(entry.trajectory.task_id)
        self._add_entry(RunEntry(alias_key, placeholder, merged_into_key=entry.key))

    def _resolve_parent_run(self, key: str) -> tuple[str, RunEntry | None]:
        """Follow `merged_into_key` from `key`, and return the final key and its entry."""
        visited_keys = set()
        entry = self._current_entries.get(key)
        while entry and entry.merged_into_key and key not in visited_keys:
            visited_keys.add(key)
            key = entry.merged_into_key
            self._load_entries([key])
            entry = self._current_entries.get(key)
        return key, entry

    def _add_entry(self, entry: RunEntry) -> None:
        entry.timestamp_us = self._allocate_timestamp()
        self._current_entries[entry.key] = entry
        self._known_record_keys.add(entry.key + entry.record_id)
        self.new_entries.append(entry)

    def _load_entries(self, keys: Sequence[str]) -> None:
        """Load the stored entries for those `keys` that are not loaded yet."""
        if self._current_entries:
            keys = [key for key in keys if key not in self._current_entries]
        stored_entries = self._load_stored_entries(keys)
        self.previous_entries |= stored_entries
        self._current_entries |= stored_entries
