"""The project in which one repeat of one arm learns."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from msgspec import Struct, field, json, structs

from bayes import Trajectory
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.core.shared_directory import STANDALONE_MARKER_PATH
from sidecar.core.skill_names import slugify_skill_id
from sidecar.evolve.status import SkillStatus
from sidecar.project.directory import CONFIG_PATH
from sidecar.render.offers import SkillOffer
from sidecar.suites.journal import SuiteJournal
from sidecar.suites.plan import PlannedRun, SuitePlan


class SkillSnapshot(Struct):
    """A skill's text and status at one point in a suite."""

    text: str  # includes every rule that is not dropped
    belief: SkillStatus


class TaskHistory(Struct):
    """The content of a history file: the skill before and after one task."""

    task: str
    offered_text: str = field(name="given")
    before: SkillSnapshot
    after: SkillSnapshot | None = None


class ArmProject:
    """An ordinary project inside the output directory. It is never the user's project."""

    def __init__(self, plan: SuitePlan, journal: SuiteJournal, root: Path) -> None:
        self._plan = plan
        self._journal = journal
        self._root = root
        self._sidecar = ProjectSidecar(root)

    @classmethod
    def open_project(cls, plan: SuitePlan, journal: SuiteJournal, directory_name: str) -> Self:
        """Create or resume the project in `directory_name`, under the output directory."""
        root = journal.acquire_arm_directory(directory_name)
        completed_entries = [
            entry
            for planned_run, entry in journal.completed_entries.items()
            if planned_run.directory_name == directory_name
        ]
        # A project without completed runs may have been created with other settings.
        if not completed_entries and root.exists():
            shutil.rmtree(root)
        root.mkdir(exist_ok=True)
        # A recreated project must not inherit evidence from the repository around it.
        filesystem.write_atomically(root / STANDALONE_MARKER_PATH, b"")
        if plan.config_content:
            filesystem.write_atomically(root / CONFIG_PATH, plan.config_content)
        project = cls(plan, journal, root)
        project._sidecar.initialize_project()
        for suite in plan.suites.values():
            project._sidecar.add_skill(suite.skill.id, suite.skill.description, suite.skill.body)
        # The process may have been killed between writing the journal and writing the ledger.
        for entry in completed_entries:
            if project._get_pending_history_path(entry.planned_run).exists():
                project.record_and_evolve(entry.planned_run, entry.run)
        return project

    def ingest_baseline(self, runs: Iterable[tuple[str, Trajectory]]) -> None:
        """Record `runs`, as (suite name, run) pairs, and evolve. A duplicate counts once."""
        for suite_name, run in runs:
            self._record_run(suite_name, run)
        self._sidecar.evolve()

    def prepare_offer(self, planned_run: PlannedRun, context: str) -> SkillOffer:
        """Return the offer for `planned_run`, and write its pending history file.

        A retry gets every rule, because the `control` arm is its control.
        """
        skill_id = self._plan.suites[planned_run.suite].skill.id
        complete_offer = self._sidecar.build_offer_with_all_rules(skill_id)
        if planned_run.arm == "full":
            offer = self._sidecar.offer(skill_id, context, self._plan.agent.model)
        else:
            offer = complete_offer
        history = TaskHistory(planned_run.task, offer.text, self._build_snapshot(complete_offer))
        pending_path = self._get_pending_history_path(planned_run)
        filesystem.write_atomically(pending_path, json.encode(history))
        return offer

    def record_and_evolve(self, planned_run: PlannedRun, run: Trajectory) -> None:
        """Record `run`, evolve its skill, and complete the history file of `planned_run`."""
        skill_id = self._record_run(planned_run.suite, run)
        self._sidecar.evolve([skill_id])
        pending_path = self._get_pending_history_path(planned_run)
        history = json.decode(pending_path.read_bytes(), type=TaskHistory)
        history.after = self._build_snapshot(self._sidecar.build_offer_with_all_rules(skill_id))
        path = self._root / "history" / slugify_skill_id(planned_run.suite) / pending_path.name
        filesystem.write_atomically(path, json.format(json.encode(history)) + b"\n")
        pending_path.unlink()

    def _get_pending_history_path(self, planned_run: PlannedRun) -> Path:
        return self._journal.get_local_path(planned_run, ".json")

    def _record_run(self, suite_name: str, run: Trajectory) -> str:
        """Record `run` for the skill of `suite_name`, and return that skill's id."""
        skill_id = self._plan.suites[suite_name].skill.id
        self._sidecar.record(
            structs.replace(run, skill_id=skill_id),
            {skill_id: run.offer_id},
            transcript=self._journal.load_transcript(run),
        )
        return skill_id

    def _build_snapshot(self, offer: SkillOffer) -> SkillSnapshot:
        status = next(status for status in self._sidecar.status() if status.id == offer.owner)
        return SkillSnapshot(offer.text, status)
