"""Analyze a batch of runs in memory, as a project would, without changing any project."""

import logging
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from bayes.ledger_entries import RuleEntry
from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.api.backends import MemoryBackend
from sidecar.api.diagnosis_setup import create_diagnosis_service
from sidecar.api.failure_modes import FailureModeSummary, summarize_failure_modes
from sidecar.api.model_access import ModelAccess
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import format_count
from sidecar.core.shared_directory import GITIGNORE_PATH
from sidecar.llm.budget import BudgetExhaustedError
from sidecar.llm.session import ModelSession
from sidecar.project.config import Config
from sidecar.project.directory import ProjectDirectory
from sidecar.store import run_sources
from sidecar.store.base import RUN_BATCH_SIZE
from sidecar.writers.model_writer import ModelWriter
from sidecar.writers.rule_generator import RuleGenerator
from wrappers.reader_protocol import ParsedRun

log = logging.getLogger("sidecar")

MAX_RULES = 12
CALLS_PER_RULE = 2  # to propose candidates, and to review them


class BatchAnalysis:
    """Finds the failure modes of `runs`, and proposes a rule for each that recurs.

    With a `session`, failures are diagnosed and the model writes the rules.
    """

    def __init__(
        self,
        runs: Sequence[ParsedRun],
        config: Config,
        root: Path,
        session: ModelSession | None,
    ) -> None:
        self.error: SidecarError | None = None  # the error that stopped the model calls
        self.undiagnosed_count = 0
        self._config = config
        self._root = root
        self._session = session
        self._backend = MemoryBackend(config)
        self._store = self._backend.store
        self._models = ModelAccess(self._backend, writer=None)
        if runs:
            self._copy_project_texts(root)
        self._models.configure_store()
        for start_index in range(0, len(runs), RUN_BATCH_SIZE):
            self._store.add_runs(runs[start_index : start_index + RUN_BATCH_SIZE], DEFAULT_SKILL_ID)

    def find_failure_modes(self) -> list[FailureModeSummary]:
        """Return the failure modes, most frequent first."""
        if self._session:
            self._diagnose_failures(self._session)
        generator = RuleGenerator(self._models.queue, self._config.verify, self._root)
        modes = summarize_failure_modes(self._store)
        recurring_modes = [mode for mode in modes if mode.is_recurring]
        for mode in recurring_modes[:MAX_RULES] if self._session else recurring_modes:
            if not mode.rule:
                self._propose_rule(generator, mode)
        return modes

    def _copy_project_texts(self, root: Path) -> None:
        """Copy the bodies and rules of the project at `root`, without initializing one."""
        sources = ProjectDirectory(root).load_sources(())
        if (root / GITIGNORE_PATH).exists():
            with ProjectSidecar(root).open_view() as view:
                sources = view.load_sources()
                for skill in view.state.skills.values():
                    for rule in skill.rules.values():
                        self._store.append_entry(structs.replace(rule, overrule_timestamp_us=0))
        for source in sources.values():
            self._backend.add_source(source)

    def _diagnose_failures(self, session: ModelSession) -> None:
        service = create_diagnosis_service(self._backend, session)
        queued_count = len(run_sources.list_queued_keys(self._store.index))
        max_calls = session.caller.budget.count_remaining_calls()
        # The reserve is for merging failure modes, and for their rules.
        reserved_calls = min(1 + CALLS_PER_RULE * min(MAX_RULES, queued_count // 2), max_calls // 3)
        failures = service.select_failures(max_calls - reserved_calls, only_recent=False)
        call_count, token_count = service.estimate_requests(failures)
        if len(run_sources.list_queued_keys(self._store.index)) > len(failures):
            log.info("to diagnose every failure, increase --max-calls")
        cached_count = len(failures) - call_count
        if cached_count:
            log.info(f"{format_count(cached_count, 'failure')} already diagnosed")
        if call_count:
            log.info(
                f"diagnosing {call_count:,} of {format_count(queued_count, 'failure')} with "
                f"{session.caller.name}: about {format_count(call_count, 'call')} and "
                f"{token_count:,} input tokens, and up to {reserved_calls:,} calls for rules"
            )
        try:
            service.diagnose_failures(failures)
        except BudgetExhaustedError as error:
            log.warning(str(error))
        except SidecarError as error:
            self.error = error
        remaining_count = len(run_sources.list_queued_keys(self._store.index))
        self.undiagnosed_count = remaining_count + service.rejected_count
        self._models.queue.writer = ModelWriter(session.caller)
        self._models.queue.cause_writer = service.write_rule

    def _propose_rule(self, generator: RuleGenerator, mode: FailureModeSummary) -> None:
        """Set the `rule` of `mode`, or else its `note`."""
        skill = self._store.state.skills[mode.skill]
        body = self._backend.read_sources()[skill.id].body
        tried_rules = skill.group_rules_by_failure_mode().get(mode.label, [])
        if texts := self._config.get_catalogue_rules().get(mode.label):
            mode.rule = texts[0]
            return
        queue = self._models.queue
        proposal = generator.propose_rule(skill, mode.label, body, tried_rules, None)
        if queue.pending_requests and not self.error:
            log.info(f"  writing a rule for {mode.label}")
            try:
                queue.process_requests()
            except BudgetExhaustedError as error:
                mode.note = f"no rule: {error}"
                return
            except SidecarError as error:
                self.error = error
            proposal = generator.propose_rule(skill, mode.label, body, tried_rules, None)
        queue.pending_requests = {}
        if proposal:
            mode.rule, source = proposal
            self._store.append_entry(RuleEntry(skill.id, mode.label, mode.rule, source, "trial"))
        else:
            missing_text = "no rule, because the model proposed none that was acceptable"
            if self.error:
                missing_text = "no rule, because the model failed"
            mode.note = generator.describe_missing_rule(skill, mode.label, missing_text)
