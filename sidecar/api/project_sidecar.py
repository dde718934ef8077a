"""The transactions that the commands need in addition to the public API."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from bayes import Policy
from bayes.ledger_entries import AnyLedgerEntry, RunEntry
from bayes.offer_selection import OfferSelection
from bayes.trajectory import DEFAULT_SKILL_ID
from bayes.trial.candidates import BodyVariant
from sidecar.api.backends import ProjectBackend
from sidecar.api.facade import Sidecar
from sidecar.core.changes import EvolveReport
from sidecar.project.config import Config
from sidecar.project.skill_source import SkillSource, SkillSourceMap
from sidecar.render.file_sync import get_managed_paths
from sidecar.render.offers import OfferBuilder, SkillOffer
from sidecar.store.ledger import is_detached_entry
from sidecar.store.state import ProjectState
from sidecar.writers import Writer
from wrappers.reader_protocol import ParsedRun
lazy from sidecar.api.background import BackgroundEvolveProcess
lazy from sidecar.api.failure_modes import FailureModeSummary, summarize_failure_modes
lazy from sidecar.api.overrules import OverruleEditor, open_editor
lazy from sidecar.ingest.deferred_verification import DeferredVerifier
lazy from sidecar.ingest.file_reader import RunFileReader
lazy from sidecar.ingest.incremental import IncrementalIngester
lazy from sidecar.ingest.inferred_verdicts import VerdictInferrer, add_runs_and_infer_verdicts
lazy from sidecar.store import export


class ProjectView:
    """Read access to a project while its lock is held."""

    def __init__(self, backend: ProjectBackend) -> None:
        self.state = backend.store.state
        self._backend = backend

    def load_sources(self) -> SkillSourceMap:
        """Return the source of each managed skill that has one."""
        return self._backend.read_sources()

    def iter_entries(self) -> Iterator[AnyLedgerEntry]:
        """Yield every ledger entry, in any order, except those about other checkouts' files."""
        return filterfalse(is_detached_entry, self._backend.store.ledger.read_entries())

    def iter_runs(self) -> Iterator[RunEntry]:
        """Yield the current entry of each run that is not forgotten."""
        return self._backend.store.iter_runs()

    def summarize_failure_modes(self) -> list[FailureModeSummary]:
        """Return the failure modes of all skills, most frequent first."""
        return summarize_failure_modes(self._backend.store)


class ProjectSidecar(Sidecar):
    """A `Sidecar` on a project's files, whose constructor writes nothing."""

    _backend: ProjectBackend

    def __init__(
        self,
        root: Path,
        *,
        lock_timeout: float | None = None,
        writer: Writer | None = None,
        policy: str | Policy | None = None,
        algorithm: str | None = None,
        seed: int | None = None,
    ) -> None:
        backend = ProjectBackend(root, lock_timeout)
        super().__init__(backend, writer=writer, policy=policy, algorithm=algorithm, seed=seed)
        self.root = backend.root
        self.directory = backend.project
        self._algorithm = algorithm

    def set_verify_option(self, command: str) -> None:
        """Name tools in new rules as the `--verify` `command` runs them, not as the config does."""
        self._models.verify_option = command.strip()

    @cached_property
    def background_writer(self) -> BackgroundEvolveProcess:
        """The process in which `evolve_in_background` calls the config's writer."""
        return BackgroundEvolveProcess(self.root, self._algorithm)

    @property
    def has_rejected_runs(self) -> bool:
        """Whether a cardinality limit has rejected a run."""
        return bool(self._store.limit_errors)

    @property
    def ledger_checksum(self) -> int:
        """The `ProjectState.entry_checksum` as of the last transaction."""
        return self._store.state.entry_checksum

    @property
    def output_paths(self) -> list[str]:
        """The paths that the last `evolve` rendered."""
        return self._backend.rendered_paths

    def initialize_project(self, verify: str = "") -> None:
        """Create the missing files of `.ba`. A new config gets `verify` as its verifier."""
        with self._store.open_transaction():
            self._backend.initialize_project(verify)

    def pop_created_paths(self) -> list[str]:
        """Return the created paths that no report has listed, and leave them out of later ones."""
        paths = self._backend.created_paths
        self._backend.created_paths = []
        return paths

    def set_lock_timeout(self, seconds: float) -> None:
        """Set how long later transactions wait for the project lock."""
        self._backend.store.lock_timeout = seconds

    def load_config(self) -> Config:
        """Return the current contents of config.yaml."""
        return self._backend.load_config()

    def configure_store(self) -> None:
        """Apply the config's `writer` and `diagnose` to the runs that are recorded from now on."""
        self._models.configure_store()

    @contextmanager
    def open_view(self) -> Iterator[ProjectView]:
        """Hold the project lock, and yield read access to the project."""
        with self._store.open_transaction():
            yield ProjectView(self._backend)

    def open_editor(self) -> AbstractContextManager[OverruleEditor]:
        """Return a context like `person`, for changes that are not overrules and are never held."""
        return open_editor(self._backend, user_name="")

    def load_state(self) -> ProjectState:
        """Return the current state. Callers must not modify it."""
        with self.open_view() as view:
            return view.state

    def list_managed_paths(self) -> set[str]:
        """Return the paths that ba-sidecar may rewrite, as of the last transaction.

        A change to one is not an agent's work. This does not wait for the project lock.
        """
        return get_managed_paths(self._store.state)

    def add_source(self, source: SkillSource) -> None:
        """Write the skill.md of `source`. Call it inside `person` or `open_editor`."""
        self._backend.add_source(source)

    def allow_overwrite(self, text: str) -> None:
        """Let `evolve` replace an output file that holds `text`, which has just been adopted."""
        self._backend.adopted_texts.add(text)

    def remove_outputs(self) -> EvolveReport:
        """Remove each rendered file and block that has no edits. Call it inside `open_editor`."""
        return self._backend.remove_outputs()

    def evolve_in_background(self, only: Collection[str] = ()) -> EvolveReport:
        """Evolve without the writer, then start `background_writer` if some text requires it."""
        report = self.evolve(only, wait=False)
        self.background_writer.is_required = report.is_writer_pending
        self.background_writer.poll_process()
        return report

    def build_offer_with_all_rules(self, skill_id: str) -> SkillOffer:
        """Return the offer of `skill_id` that has every live rule, with no randomization."""
        with self._store.open_transaction() as state:
            skill = state.get_or_create_skill(skill_id)
            rules = [rule for rule in skill.get_context_rules() if rule.is_active]
            body: BodyVariant = "none" if skill.get_action() == "retire" else "full"
            backend = self._backend
            rule_budget = backend.load_config().rule_budget
            builder = OfferBuilder(
                self._store, backend.read_sources(), rule_budget, backend.load_templates()
            )
            return builder.build_offer(skill, "", OfferSelection(rules, body, channel="run"))

    def record_parsed_runs(
        self, runs: Sequence[ParsedRun], inferrer: VerdictInferrer | None
    ) -> list[RunEntry]:
        """Record `runs` with the verdicts that `inferrer` gives, and return the new entries."""
        self.configure_store()
        with self._store.open_transaction():
            return add_runs_and_infer_verdicts(self._store, list(runs), DEFAULT_SKILL_ID, inferrer)

    def create_ingester(
        self, skill_id: str, verifier: DeferredVerifier | None
    ) -> IncrementalIngester:
        """Return an ingester for files. Runs that name no skill count for `skill_id`."""
        reader = RunFileReader(self.load_config().pass_mark, self.root)
        return IncrementalIngester(self._backend.store, reader, skill_id, verifier)

    def export_evidence(self) -> export.EvidenceExport:
        """Return the evidence that git's HEAD does not hold."""
        with self._store.open_transaction():
            return export.export_uncommitted_runs(self._backend.store)

    def import_evidence(self, evidence: export.EvidenceExport) -> list[RunEntry]:
        """Record `evidence` from another checkout, and return the runs that were new."""
        with self._store.open_transaction():
            return export.import_evidence(self._backend.store, evidence)
