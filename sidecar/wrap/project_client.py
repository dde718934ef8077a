"""`ba-wrap`'s access to the project. No error here may prevent or abort the agent's run."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bayes import Trajectory
from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.api.facade import Sidecar
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import redaction
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import format_error
from sidecar.core.formatting import format_change, format_count
from sidecar.project.config import Config
from sidecar.project.config_edits import resolve_trusted_config
from sidecar.project.directory import ProjectDirectory, check_implicit_root
from sidecar.render.offers import SkillOffer
from sidecar.verify.feedback import save_output_log
from sidecar.wrap.options import WrapOptions
from wrappers.project_root import find_project_root
from wrappers.transcript import Transcript

log = logging.getLogger("sidecar")

WRITER_SECONDS = 8  # how long the user waits for the writer to produce a new rule
PRE_RUN_LOCK_TIMEOUT_SECONDS = 10
POST_RUN_LOCK_TIMEOUT_SECONDS = 120


class ProjectClient:
    """Gets offers from the project and records runs, logging errors instead of raising them."""

    def __init__(self, options: WrapOptions, preview: bool) -> None:
        self.options = options
        self.preview = preview
        self.root = find_project_root(Path.cwd()).resolve()
        self.config = Config()
        self._logged_errors: set[str] = set()
        self._recorded_skill_ids: set[str] = set()
        self._sidecar: ProjectSidecar | None = None
        with self.suppress_and_log("running without the config"):
            # Reading the config does not require the project lock.
            config = ProjectDirectory(self.root).load_config()
            self.config = resolve_trusted_config(self.root, config)

    @contextmanager
    def suppress_and_log(self, consequence: str) -> Iterator[None]:
        """Suppress any exception, and log each distinct one once with its `consequence`."""
        try:
            yield
        except Exception as error:  # noqa: BLE001 - even a bug must not abort the agent's run
            message = format_error(error)
            if message not in self._logged_errors:
                self._logged_errors.add(message)
                log.warning(redaction.normalize_whitespace(f"{message} ({consequence})"))

    def choose_offers(self, task: str) -> list[SkillOffer]:
        """Return the offers for `task`, or an empty list on an error."""
        options = self.options
        with self.suppress_and_log("running without skills"):
            is_new_project = not (self.root / ".ba").is_dir()
            if self.preview and is_new_project:
                sidecar = Sidecar.in_memory()
            else:
                sidecar = self._open_sidecar(PRE_RUN_LOCK_TIMEOUT_SECONDS)
            return sidecar.choose(task, options.context, options.skills, preview=self.preview)
        return []

    def attribute_run(
        self, offers: list[SkillOffer], stamps: Sequence[str] | None
    ) -> dict[str, str]:
        """Map each skill that a run counts for to the id of the offer that it received, or "".

        `stamps` lists the offer ids in the run's transcript. It is None if the transcript does
        not show them, and the run is then assumed to have received `offers`.
        """
        if stamps:
            with self.suppress_and_log("the run's offer is unknown"):
                sidecar = self._open_sidecar(POST_RUN_LOCK_TIMEOUT_SECONDS)
                if offer_ids_by_skill := sidecar.map_offers_to_skills(stamps):
                    return offer_ids_by_skill
        if not offers:
            return dict.fromkeys(self.options.skills or [DEFAULT_SKILL_ID], "")
        if stamps is None:
            return {offer.owner: offer.id for offer in offers}
        return {offer.owner: "" for offer in offers}

    def record_run(
        self,
        run: Trajectory,
        offer_ids_by_skill: dict[str, str],
        alias_ids: list[str],
        *,
        is_finished: bool = True,
        is_verified: bool = False,
        transcript: Transcript | None = None,
    ) -> None:
        """Record `run` for each skill in `offer_ids_by_skill`.

        Unless the run `is_finished`, the agent is waiting to start, so the lock timeout is short.
        """
        with self.suppress_and_log("the run is not recorded"):
            self._recorded_skill_ids.update(offer_ids_by_skill)
            run.skill_id = next(iter(offer_ids_by_skill))
            if is_finished:
                lock_timeout = POST_RUN_LOCK_TIMEOUT_SECONDS
            else:
                lock_timeout = PRE_RUN_LOCK_TIMEOUT_SECONDS
            sidecar = self._open_sidecar(lock_timeout)
            sidecar.record(
                run, offer_ids_by_skill, alias_ids, is_verified=is_verified, transcript=transcript
            )

    def evolve_skills(self) -> None:
        """Evolve the skills of the recorded runs, and wait `WRITER_SECONDS` for the writer."""
        with self.suppress_and_log("the skills are not updated"):
            sidecar = self._open_sidecar(POST_RUN_LOCK_TIMEOUT_SECONDS)
            report = sidecar.evolve_in_background(self._recorded_skill_ids)
            if summary := _summarize_report(report):
                log.info(summary)
            output_lines = sidecar.background_writer.wait_for_output(WRITER_SECONDS)
            if output_lines is None:
                log.info("the writer continues in the background")
            elif output_lines:
                log.info("; ".join(output_lines))

    def list_managed_paths(self) -> set[str]:
        """Return the paths that a parallel run may rewrite."""
        return self._sidecar.list_managed_paths() if self._sidecar else set()

    def save_verifier_output(self, run_id: str, output: str) -> str:
        """Save the redacted `output` to a log file, and return its path, or "" on an error."""
        with self.suppress_and_log("the verifier's output is not saved"):
            check_implicit_root(self.root)
            return save_output_log(self.root, run_id, output)
        return ""

    def _open_sidecar(self, lock_timeout: float) -> ProjectSidecar:
        """Return the project's sidecar, and initialize the project on the first call."""
        if not self._sidecar:
            check_implicit_root(self.root)
            sidecar = ProjectSidecar(self.root, lock_timeout=lock_timeout)
            sidecar.set_verify_option(self.options.verify)
            sidecar.initialize_project()
            self._sidecar = sidecar
        self._sidecar.set_lock_timeout(lock_timeout)
        return self._sidecar


def _summarize_report(report: EvolveReport) -> str:
    """Return the changes in `report` as one line, or "" if there are none."""
    changes = [change for change in report.changes if change.action != "explore"]
    parts = []
    if changes:
        parts.append(format_change(changes[0]))
    if len(changes) > 1:
        parts.append(f"and {format_count(len(changes) - 1, 'more change')}: see ba-sidecar status")
    if report.created:
        parts.append(f"created {', '.join(report.created)}")
    return "; ".join(parts)
