"""The public Python API, on which every command is built."""

import logging
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from random import Random
from typing import Self

import msgspec

from bayes import EVIDENCE_MODELS, POLICIES, Policy, Trajectory
from bayes.evidence_models import DEFAULT_EVIDENCE_MODEL
from bayes.features import to_feature_value
from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.api.backends import Backend, MemoryBackend, ProjectBackend
from sidecar.api.model_access import ModelAccess
from sidecar.api.rule_checks import RuleChecker
from sidecar.api.skill_matching import (
    find_matching_skills,
    has_user_text,
    select_offers_within_budget,
)
from sidecar.api.skill_service import SkillService, sync_skills_with_sources
from sidecar.core import redaction
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import SidecarError
from sidecar.core.skill_names import resolve_skill_id
from sidecar.evolve.base import BaseEvolver
from sidecar.evolve.status import SkillStatus
from sidecar.evolve.table_policy import TableEvolver
from sidecar.evolve.trial_policy import TrialEvolver
from sidecar.project.config import Config, resolve_choice
from sidecar.project.directory import check_implicit_root
from sidecar.project.skill_source import SkillSource, normalize_body
from sidecar.render.offers import SkillOffer
from sidecar.store.disk import DiskStore
from sidecar.store.state import ProjectState
from sidecar.writers import Writer
from wrappers.parsing.records import InvalidRecordError, parse_record
from wrappers.project_root import find_project_root
from wrappers.reader_protocol import ParsedRun
from wrappers.transcript import Transcript
lazy from sidecar.api import overrule_requests
lazy from sidecar.api.audit import format_audit
lazy from sidecar.api.overrules import OverruleEditor, open_editor
lazy from sidecar.core.transcript_redaction import redact_transcript
lazy from sidecar.ingest.evidence import label_record
lazy from wrappers.parsing.record_transcripts import build_record_transcript

log = logging.getLogger("sidecar")

DEFAULT_RANKED_BUDGET = 2000  # tokens
MAX_WRITER_ROUNDS = 2  # one text from the writer may cause a request for another


class Sidecar:
    """Records runs, evaluates the evidence, and updates skills accordingly.

    `policy` and `algorithm` override the config. `writer` generates the text of rules that neither
    the catalogue nor the verifier supplies. `seed` makes a trial's randomization reproducible.
    """

    def __init__(
        self,
        project_dir: str | os.PathLike[str] | Backend | None = None,
        *,
        writer: Writer | None = None,
        policy: str | Policy | None = None,
        algorithm: str | None = None,
        seed: int | None = None,
    ) -> None:
        self._seed = seed or 0
        self._random = Random(seed)
        self._reported_problems: list[str] = []
        self._policy = policy
        if isinstance(policy, str):
            resolve_choice(POLICIES, "policy", policy)
        self._evidence_model = (
            resolve_choice(EVIDENCE_MODELS, "algorithm", algorithm) if algorithm else None
        )
        if isinstance(project_dir, Backend):
            backend = project_dir
        else:
            backend = ProjectBackend(Path(project_dir or find_project_root()))
            if not project_dir:
                check_implicit_root(backend.root)
            with backend.store.open_transaction():
                backend.initialize_project()
        self._backend = backend
        self._store = backend.store
        self._store.load_source_ids = backend.read_sources
        self._models = ModelAccess(backend, writer)

    @classmethod
    def in_memory(
        cls,
        *,
        writer: Writer | None = None,
        policy: str | Policy | None = None,
        algorithm: str | None = None,
        seed: int | None = None,
        config: Config | None = None,
    ) -> Self:
        """Return a sidecar that writes no files."""
        backend = MemoryBackend(config or Config())
        return cls(backend, writer=writer, policy=policy, algorithm=algorithm, seed=seed)

    def add_skill(self, skill_id: str, description: str = "", body: str = "") -> None:
        """Create a skill. An existing skill keeps its skill.md, which belongs to the user."""
        skill_id = skill_id.strip()
        if not skill_id:
            raise SidecarError("add_skill: the skill's id is empty")
        with self._store.open_transaction() as state:
            self._backend.restore_sources()
            sources = self._backend.read_sources()
            skill_id = resolve_skill_id(skill_id, {*sources, *state.skills})
            source = SkillSource(skill_id, description, normalize_body(body))
            existing = sources.get(skill_id)
            if existing is None or isinstance(self._backend, MemoryBackend):
                self._backend.add_source(source)
            elif (existing.summary, existing.body) != (source.summary, source.body):
                log.warning(f"{skill_id}: keeping its skill.md, which differs; edit it there")

    def record(
        self,
        run: Trajectory,
        offers: Mapping[str, str] | None = None,
        same_as: Sequence[str] = (),
        *,
        is_verified: bool = False,
        transcript: Transcript | None = None,
    ) -> None:
        """Record `run` durably. Recording the same `run_id` again updates its verdict.

        `offers` maps skill ids to offer ids, for a run that received several skills.
        `same_as` lists the run ids under which a harness's own files hold this run.
        `is_verified` means that a verifier gave the outcome, so that even "unverified" overrides
        a verdict that the agent wrote or that its transcript implies.
        `transcript` replaces the `messages` and `expected` of `run` in its diagnosis.
        """
        if not isinstance(run, Trajectory):
            raise SidecarError(f"record: got a {type(run).__name__}; pass a bayes.Trajectory")
        fields = msgspec.structs.asdict(run)
        fields["metadata"] = {
            str(key): value
            for key, value in (run.metadata or {}).items()
            if to_feature_value(value) is not None
        }
        pass_mark = None
        if run.score is not None and run.outcome == "unverified" and not is_verified:
            del fields["outcome"]
            pass_mark = self._backend.load_config().pass_mark
        try:
            run, record_id = parse_record(fields, pass_mark)
        except InvalidRecordError as error:
            raise SidecarError(f"record: {error}") from None
        if not run.run_id:
            record_id = os.urandom(12).hex()
        parsed_run = ParsedRun(
            run, record_id, is_rewritten=True, offers=dict(offers or {}), alias_ids=list(same_as)
        )
        if run.summary or run.messages or transcript or run.outcome == "failure":
            self._models.configure_store()
            if self._store.diagnosis_filter:
                transcript = transcript or build_record_transcript(parsed_run)
                parsed_run.transcript = redact_transcript(transcript)
        label_record(parsed_run)
        parsed_run.is_verdict_withheld = is_verified and run.outcome == "unverified"
        with self._store.open_transaction():
            self._store.add_runs([parsed_run], DEFAULT_SKILL_ID)
            if limit_error := self._store.limit_errors.pop("", ""):
                raise SidecarError(limit_error)

    def evolve(self, only: Collection[str] = (), wait: bool = True) -> EvolveReport:
        """Evaluate all recorded runs, write rules, and render the output files.

        `only` limits the evaluation to those skill ids. If `wait` is false, no model is called.
        """
        if wait:
            self._models.diagnose_failures()
        report = self._evolve_once(only)
        if wait:
            for _ in range(MAX_WRITER_ROUNDS):
                if not (report.is_writer_pending and self._models.call_writer()):
                    break
                report = report.merge_with(self._evolve_once(only))
        for problem in report.problems:
            if problem not in self._reported_problems:
                log.warning(problem)
        self._reported_problems = report.problems
        return report

    def check(self) -> EvolveReport:
        """Return what `evolve` would do to the output files, without changing anything."""
        if isinstance(self._backend, MemoryBackend):
            return EvolveReport()
        backend = self._backend.copy_read_only()
        with self._store.mutex, backend.store.open_transaction():
            service = self._create_skill_service(backend)
            service.evolve_skills()
            return backend.check_outputs(service.build_disk_offers())

    def offer(
        self, skill_id: str = DEFAULT_SKILL_ID, context: str = "", model: str = ""
    ) -> SkillOffer:
        """Return the offer of `skill_id` for one run of an agent that uses `model`.

        Each call randomizes separately whatever is on trial.
        """
        with self._store.open_transaction() as state:
            service = self._create_skill_service(self._backend)
            if skill_id == DEFAULT_SKILL_ID:
                state.get_or_create_skill(skill_id)
            aliases = state.get_skill_aliases()
            variant = aliases.get(resolve_skill_id(skill_id.strip(), aliases))
            if not variant:
                raise SidecarError(f"{skill_id}: no such skill; add it, or record a run for it")
            owner_id, split_context = variant
            requests = [(owner_id, split_context or context)]
            return service.build_run_offers(requests, self._random, model)[0]

    def ranked(self, context: str = "", budget: int | None = None) -> list[SkillOffer]:
        """Return the offers of the best skills for `context` that fit in `budget` tokens.

        If `budget` is None, it is 2,000, and the best skill is offered even if it is larger.
        """
        with self._store.open_transaction():
            service = self._create_skill_service(self._backend)
            requests = [(skill_id, context) for skill_id in service.rank_skill_ids(context)]
            offers = service.build_run_offers(requests, self._random)
            eligible = [offer for offer in offers if offer.text and not offer.source.is_manual]
            if budget is not None:
                return select_offers_within_budget(eligible, budget, "the budget")
            required_ids = [offer.id for offer in eligible[:1]]
            return select_offers_within_budget(
                eligible, DEFAULT_RANKED_BUDGET, "the budget", required_ids
            )

    def choose(
        self, task: str, context: str = "", skills: Sequence[str] = (), preview: bool = False
    ) -> list[SkillOffer]:
        """Return the offers for one task.

        They are the offers of `skills`. If `skills` is empty, they are those of the skills that
        match `task`, or else that of the default skill. A `preview` adds nothing to the ledger.
        """
        with self._store.open_transaction() as state:
            service = self._create_skill_service(self._backend)
            aliases = state.get_skill_aliases()
            requests = []
            for name in skills:
                resolved_id = resolve_skill_id(name, aliases)
                skill_id, split_context = aliases.get(resolved_id, (resolved_id, ""))
                requests.append((skill_id, split_context or context))
            offers = service.build_run_offers(requests, self._random)
            if not offers:
                offers = self._build_matching_offers(service, task, context)
            if not offers:
                offers = service.build_run_offers([(DEFAULT_SKILL_ID, context)], self._random)
            if preview:
                self._store.discard_changes()
            return list({offer.owner: offer for offer in offers}.values())

    def map_offers_to_skills(self, offer_ids: Sequence[str]) -> dict[str, str]:
        """Map the id of each skill that made any of `offer_ids` to the last of those offers."""
        with self._store.open_transaction() as state:
            return state.map_offers_to_skills(offer_ids)

    def skill_text(self, context: str = "", budget: int | None = None) -> str:
        """Return the text of the offers from `ranked`, joined for use in a prompt."""
        return "\n".join(offer.text for offer in self.ranked(context, budget))

    def status(self) -> list[SkillStatus]:
        """Return the status of every skill.

        If no algorithm is configured, use the algorithm of the latest decision.
        """
        with self._store.open_transaction():
            service = self._create_skill_service(self._backend, use_latest_algorithm=True)
            return RuleChecker(self._backend).add_notes(service.compute_statuses())

    def audit(self) -> str:
        """Return a table of the posterior by feature. It is for users; never give it to agents."""
        return format_audit(self.status())

    @contextmanager
    def person(self, name: str = "", why: str = "") -> Iterator[OverruleEditor]:
        """Yield an editor that overrules the policy as the user `name`, for the reason `why`.

        Call `evolve` afterwards to render the changes. Inside a wrapped run, a project's
        overrules are not applied, but held until a person approves them.
        """
        backend = self._backend
        if isinstance(backend, ProjectBackend) and overrule_requests.is_inside_wrapped_run():
            with overrule_requests.hold_requests(backend.root, name, why) as recorder:
                yield recorder
            for pending in recorder.pending_requests:
                log.warning(pending.format_notice())
        else:
            with open_editor(backend, name, why) as editor:
                yield editor

    def seal(self) -> str | None:
        """Seal the recorded evidence for a commit, and return the new file's path, if any."""
        with self._store.open_transaction():
            return self._store.seal_ledger() if isinstance(self._store, DiskStore) else None

    def _evolve_once(self, only: Collection[str]) -> EvolveReport:
        """Evaluate and render in one transaction, and queue any requests for the writer."""
        with self._store.open_transaction() as state:
            self._backend.restore_sources()
            service = self._create_skill_service(self._backend)
            self._models.queue.pending_requests = {}
            for skill_id, skill in state.get_managed_skills().items():
                if skill_id not in service.sources:
                    source = SkillSource(skill_id)
                    service.sources[skill_id] = source
                    # An empty skill.md would conflict with the one on another branch.
                    if not skill.body_digests:
                        self._backend.add_source(source)
            changes = service.evolve_skills(only)
            report = self._backend.publish_outputs(
                service.build_disk_offers, lambda: service.compute_statuses(only)
            )
        report.changes = changes
        report.is_writer_pending = (
            bool(self._models.queue.pending_requests) or self._models.awaits_diagnosis
        )
        return report

    def _build_matching_offers(
        self, service: SkillService, task: str, context: str
    ) -> list[SkillOffer]:
        """Return the offers of the skills that match `task`.

        `offer_budget` excludes neither the best match nor a skill that has a user's text.
        """
        skills = self._store.state.skills
        ranked_skills = [skills[skill_id] for skill_id in service.rank_skill_ids(context)]
        matches = find_matching_skills(
            ranked_skills, service.sources, task, redaction.sanitize_name(context)
        )
        offers = service.build_run_offers([(skill.id, context) for skill in matches], self._random)
        required_ids = [offer.id for offer in offers[:1]]
        required_ids += [offer.id for offer in offers if has_user_text(offer, skills[offer.owner])]
        budget = service.config.offer_budget
        return select_offers_within_budget(offers, budget, "offer_budget", required_ids)

    def _create_skill_service(
        self, backend: Backend, *, use_latest_algorithm: bool = False
    ) -> SkillService:
        """Return a service for the current skills, config and constructor overrides."""
        sources = sync_skills_with_sources(backend)
        config = backend.load_config()
        algorithm = config.algorithm
        if not algorithm and use_latest_algorithm:
            algorithm = _find_latest_algorithm(backend.store.state)
        model = self._evidence_model or resolve_choice(
            EVIDENCE_MODELS, "algorithm", algorithm or DEFAULT_EVIDENCE_MODEL.name
        )
        policy = self._policy or config.policy
        table_policy = (
            resolve_choice(POLICIES, "policy", policy) if isinstance(policy, str) else policy
        )
        generator = self._models.create_rule_generator(backend, config)
        rule_settings = (
            config.get_catalogue_rules(),
            config.review,
            RuleChecker(backend).describe_overlap,
        )
        arguments = (backend.store, model, generator, *rule_settings)
        evolver: BaseEvolver
        if table_policy:
            evolver = TableEvolver(*arguments, policy=table_policy)
        else:
            evolver = TrialEvolver(*arguments, seed=self._seed, trial_bodies=config.trial_bodies)
        return SkillService(backend, sources, config, evolver)


def _find_latest_algorithm(state: ProjectState) -> str:
    """Return the algorithm of the latest decision on any skill, or "" if there is none."""
    decisions = (
        decision for skill in state.skills.values() for decision in skill.decisions.values()
    )
    latest = max(decisions, key=lambda decision: decision.timestamp_us, default=None)
    return latest.algorithm if latest else ""
