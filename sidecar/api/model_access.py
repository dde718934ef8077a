"""Configure what a `Sidecar` keeps for a model, and make its calls outside the lock."""

import logging
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from sidecar.api.backends import Backend, ProjectBackend
from sidecar.core import redaction
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.formatting import format_count
from sidecar.project.config import Config
from sidecar.store import excerpts, run_sources
from sidecar.writers import Writer
from sidecar.writers.request_queue import WriterRequestQueue
from sidecar.writers.rule_generator import RuleGenerator
lazy from sidecar.api.diagnosis_setup import create_diagnosis_service
lazy from sidecar.diagnosis.eligibility import is_symptom, needs_diagnosis
lazy from sidecar.llm.budget import DailyCallBudget
lazy from sidecar.llm.caller import ModelCaller
lazy from sidecar.llm.session import ModelSession
lazy from sidecar.project.config_edits import resolve_trusted_config

log = logging.getLogger("sidecar")


class ModelAccess:
    """The writer and diagnosis of `backend`. `writer` replaces the config's writer."""

    def __init__(self, backend: Backend, writer: Writer | None) -> None:
        self._backend = backend
        self._writer = writer
        self.verify_option = ""  # the command of `--verify`, which runs in the current directory
        self.awaits_diagnosis = False  # as of the last `create_rule_generator`
        self.queue = WriterRequestQueue(
            lambda skill_id, labels: excerpts.load_excerpts(backend.store.index, skill_id, labels)
        )

    def configure_store(self) -> None:
        """Make the store keep excerpts and sources, if a writer or diagnosis uses them."""
        store = self._backend.store
        store.keeps_excerpts = bool(self._writer)
        store.diagnosis_filter = None
        with suppress(SidecarError):  # runs are recorded even while the config is invalid
            config = self._backend.load_config()
            store.keeps_excerpts |= bool(config.writer)
            if self._has_consent(config):
                catalogue = config.get_catalogue_rules()
                store.diagnosis_filter = partial(needs_diagnosis, catalogue=catalogue)

    def create_rule_generator(self, backend: Backend, config: Config) -> RuleGenerator:
        """Return a generator that uses the constructor's writer, or else that of `config`."""
        self.queue.writer = self._writer
        self.queue.cause_writer = None
        has_consent = self._has_consent(config)
        model_writer = backend.create_writer(config.writer) if config.writer else None
        if model_writer and not self._writer:
            self.queue.writer = model_writer
            self.queue.declined_requests = model_writer
            if has_consent:
                session = ModelSession(model_writer.caller)
                get_service = cache(partial(create_diagnosis_service, backend, session))
                self.queue.cause_writer = lambda request: get_service().write_rule(request)
        root = backend.root if isinstance(backend, ProjectBackend) else None
        verifier = (self.verify_option, Path()) if self.verify_option else (config.verify, root)
        generator = RuleGenerator(self.queue, *verifier)
        is_enabled = bool(model_writer and has_consent)
        self.awaits_diagnosis = is_enabled and run_sources.has_queued_runs(backend.store.index)
        if self.awaits_diagnosis:
            generator.awaits_diagnosis = partial(is_symptom, catalogue=())
        return generator

    def call_writer(self) -> bool:
        """Process the queued requests, and return whether any got a valid reply."""
        try:
            self.queue.process_requests()
        except Exception as error:  # noqa: BLE001 - third-party code; the next evolve retries
            message = f"the writer failed, and will be retried later: {format_error(error)}"
            log.warning(redaction.sanitize_line(message))
        return self.queue.has_replies

    def diagnose_failures(self) -> None:
        """Diagnose the queued failures within today's budget. Log any error."""
        backend = self._backend
        config = backend.load_config()
        model_writer = (
            config.writer and self._has_consent(config) and backend.create_writer(config.writer)
        )
        if not (config.writer and model_writer):
            return
        with backend.store.open_transaction():
            if not run_sources.has_queued_runs(backend.store.index):
                return
        root = model_writer.caller.root
        budget = DailyCallBudget(config.writer.daily_diagnoses, "daily_diagnoses", root)
        session = ModelSession(ModelCaller(config.writer, root, budget))
        try:
            service = create_diagnosis_service(backend, session)
            # One call is reserved for merging duplicate failure modes.
            max_calls = max(0, budget.count_remaining_calls() - 1)
            service.diagnose_failures(service.select_failures(max_calls, only_recent=True))
            with backend.store.open_transaction():
                queued_count = len(run_sources.list_queued_keys(backend.store.index))
            if queued_count and budget.count_remaining_calls() <= 1:
                log.info(
                    f"{format_count(queued_count, 'failure')} not diagnosed today; "
                    "to diagnose more, increase daily_diagnoses"
                )
        except (SidecarError, OSError) as error:
            message = f"diagnosis failed, and will be retried later: {format_error(error)}"
            log.warning(redaction.sanitize_line(message))

    def _has_consent(self, config: Config) -> bool:
        """Return whether `config` enables diagnosis, and not by an agent's unapproved edit."""
        if config.diagnose and isinstance(self._backend, ProjectBackend):
            return resolve_trusted_config(self._backend.root, config).diagnose
        return config.diagnose
