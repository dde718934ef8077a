"""One launch of the agent, from its offers to its verdict."""

import errno
import logging
import os
import shlex
import shutil
from collections import Counter
from pathlib import Path

import msgspec

from sidecar.core import redaction, worktree
from sidecar.ingest.launch import AgentLaunch, classify_agent_error
from sidecar.ingest.red_branch import exclude_inherited_failure
from sidecar.project.config_edits import track_config_edits
from sidecar.render.offers import SkillOffer
from sidecar.verify.attribution import ChangeVerifier
from sidecar.verify.baseline import VerifierBaseline
from sidecar.verify.snapshot import TreeSnapshot
from sidecar.verify.stale_findings import StaleFindingFilter
from sidecar.verify.verifier import CommandVerifier, RunVerdict
from sidecar.wrap import messages
from sidecar.wrap.project_client import ProjectClient
from wrappers.episode import Episode
from wrappers.harnesses.base import AgentHarness
from wrappers.process import ProcessResult, run_attached
lazy from sidecar.ingest.launch_transcripts import load_launch_transcript

log = logging.getLogger("sidecar")


class AgentAttempt(AgentLaunch):
    """Runs the agent once with `offers`, verifies its work, and records the run."""

    def __init__(
        self,
        task_id: str,
        harness: AgentHarness,
        client: ProjectClient,
        verifier: CommandVerifier | None,
        offers: list[SkillOffer],
        temp_directory: Path,
        feedback: str,
    ) -> None:
        self.harness = harness
        self.client = client
        self.options = client.options
        self.verifier = verifier
        self.output_path = ""  # the file that holds the verifier's output
        self.initial_snapshot: TreeSnapshot | None = None  # the files before the first attempt
        self.offers = offers
        skill_text = "\n".join(offer.text for offer in self.offers if offer.text)
        offer_ids = " ".join(offer.id for offer in self.offers)
        super().__init__(task_id, skill_text, offer_ids, feedback, temp_directory)

    def format_preview(self) -> str:
        """Return the output of `--dry-run`."""
        assignments = [
            f"{name}={shlex.quote(value)}" for name, value in self.environment_variables.items()
        ]
        return (
            f"harness: {self.harness.name}\n"
            f"verifier: {self.verifier.command if self.verifier else 'none'}\n"
            f"skills: {', '.join(offer.skill_id for offer in self.offers)}\n"
            f"environment: {' '.join(assignments)}\n"
            f"command: {shlex.join(self._build_command())}\n\n{self.context.injected_text}"
        )

    def capture_baseline(self, baseline: VerifierBaseline) -> ProcessResult | None:
        """Run the verifier and update `baseline`. Return its process result if interrupted."""
        verdict = self._run_verifier(self.environment_variables, self.get_current_time())
        if verdict.outcome != "error":
            baseline.record_verdict(verdict)
        elif verdict.process_result and verdict.process_result.interrupted:
            return verdict.process_result
        else:
            log.warning(redaction.sanitize_line(f"no baseline: {verdict.reason}"))
        return None

    def run_and_verify(self, baseline: VerifierBaseline | None) -> tuple[ProcessResult, RunVerdict]:
        """Run the agent and the verifier, and record the run.

        Return the agent's process result, or the verifier's if it was interrupted, and the verdict.
        """
        client = self.client
        stale_filter = None
        snapshot = None
        with client.suppress_and_log("old findings count as new"):
            if self.verifier and not self.harness.batch_directory:
                stale_filter = StaleFindingFilter(client.root, self.verifier.working_directory)
            if self.verifier and not self.harness.is_headless and os.isatty(0) and os.isatty(1):
                snapshot = self._capture_snapshot()
        if self.offers and not self.harness.batch_directory:
            # Record the offers first, because the agent may write a record that has this run id.
            episode = Episode("", shows_text=True)
            self._record_run(episode, RunVerdict("unverified"), is_finished=False)
        self.mark_started()
        with track_config_edits(client.root):
            result = self._run_agent(self._build_command())
        verdict = RunVerdict("unverified")
        with client.suppress_and_log("the run has no verdict"):
            if self.harness.batch_directory:
                verdict = self._finish_batch(result)
            else:
                is_idle = (
                    result.has_user_input
                    and snapshot is not None
                    and snapshot == self._capture_snapshot()
                )
                verdict = self._finish_run(result, baseline, stale_filter, is_idle=is_idle)
        if verdict.process_result and verdict.process_result.interrupted:
            return verdict.process_result, verdict
        return result, verdict

    def _build_command(self) -> list[str]:
        """Return the command that passes the skills to the agent, or the original on an error."""
        with self.client.suppress_and_log("running without skills"):
            return self.harness.build_command(self.context)
        return self._reset_to_original_command()

    def _reset_to_original_command(self) -> list[str]:
        """Clear the offer ids, switch to the generic harness, and return the user's command."""
        self.offers = [msgspec.structs.replace(offer, id="") for offer in self.offers]
        self.harness = AgentHarness(list(self.options.command), [], os.environ)
        return self.harness.program

    def _run_agent(self, command: list[str]) -> ProcessResult:
        """Run `command`. If it cannot start, record an error and raise the `OSError`."""
        environment = {**os.environ, **self.environment_variables}
        timeout = self.options.timeout
        try:
            return run_attached(
                command, environment, timeout=timeout, allow_pty=not self.harness.is_headless
            )
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell would run
                script_path = shutil.which(command[0]) or command[0]
                return self._run_agent(["/bin/sh", script_path, *command[1:]])
            if error.errno == errno.E2BIG and command != list(self.options.command):
                log.warning("the skills are too long for a command line (running without skills)")
                return self._run_agent(self._reset_to_original_command())
            self._record_run(Episode(""), RunVerdict("error"))
            raise

    def _finish_run(
        self,
        result: ProcessResult,
        baseline: VerifierBaseline | None,
        stale_filter: StaleFindingFilter | None,
        *,
        is_idle: bool,
    ) -> RunVerdict:
        """Verify, record and log the run that ended with `result`, and return its verdict.

        `is_idle` means that it was an interactive conversation that changed no file.
        """
        # An empty episode is the fallback if the transcript cannot be read.
        (episode,) = self.harness.merge_turns([], result.exit_code, is_resumed=True)
        with self.client.suppress_and_log("the run's tokens are unknown"):
            (episode,) = self.harness.collect_episodes(self.context, result.exit_code)
        end_time = self.get_current_time()
        agent_error = classify_agent_error(result, episode, end_time)
        if is_idle and not result.interrupted:
            verdict = RunVerdict("unverified", "the conversation changed nothing")
        elif agent_error:
            verdict = RunVerdict("error", agent_error)
        else:
            variables = self.environment_variables | {"BA_TRAJECTORY": episode.trajectory}
            verdict = self._verify_changes(variables, end_time, baseline)
        with self.client.suppress_and_log("old findings count as new"):
            if baseline:
                baseline.save_for_worktree()
            if stale_filter:
                verdict = stale_filter.filter_findings(verdict, self.context.started_at, end_time)
        recorded_verdict = verdict
        with self.client.suppress_and_log("old findings count as new"):
            recorded_verdict = exclude_inherited_failure(self.client.root, self.task_id, verdict)
        skill_ids = self._record_run(episode, recorded_verdict, result.elapsed_seconds)
        if verdict.output:
            self.output_path = self.client.save_verifier_output(self.context.run_id, verdict.output)
        retired_ids = {offer.owner for offer in self.offers if not offer.text}
        skills = [
            f"{skill_id} (retired, so not offered)" if skill_id in retired_ids else skill_id
            for skill_id in skill_ids
        ]
        log.info(messages.format_verdict_line(skills, verdict, episode, result, self.output_path))
        return verdict

    def _finish_batch(self, result: ProcessResult) -> RunVerdict:
        """Verify and record each run of a batch, and return a verdict with the worst outcome.

        Each run gets the id that `watch` would give it, so that a later verdict matches it.
        """
        outcome_counts: Counter[str] = Counter()
        last_result = result
        for episode in self.harness.collect_episodes(self.context, result.exit_code):
            episode.id = episode.id or f"{self.context.run_id} {episode.task_id}"
            if episode.is_aborted or episode.ending == "unfinished":
                verdict = RunVerdict("error")
            elif last_result.interrupted:
                verdict = RunVerdict("unverified")
            else:
                variables = self.environment_variables | {
                    "BA_RUN_ID": episode.run_id,
                    "BA_TASK_ID": episode.task_id,
                    "BA_TRAJECTORY": os.path.abspath(episode.trajectory),
                }
                verdict = self._run_verifier(variables, self.get_current_time())
                last_result = verdict.process_result or last_result
            self._record_run(episode, verdict, max(0, episode.ended - episode.started))
            outcome_counts[verdict.outcome] += 1
        log.info(messages.format_batch_line(outcome_counts))
        return RunVerdict(_find_worst_outcome(outcome_counts), process_result=last_result)

    def _run_verifier(self, variables: dict[str, str], now: float) -> RunVerdict:
        """Run the verifier with the environment `variables`. Without one, return "unverified"."""
        if not self.verifier:
            return RunVerdict("unverified", messages.format_verifier_hint(self.client.root))
        return self.verifier.run_verifier({**os.environ, **variables}, now)

    def _verify_changes(
        self, variables: dict[str, str], now: float, baseline: VerifierBaseline | None
    ) -> RunVerdict:
        """Return the verdict on the changes since `initial_snapshot`, relative to `baseline`."""
        if not self.verifier:
            return self._run_verifier(variables, now)
        env = {**os.environ, **variables}
        filter_verdict = baseline.filter_findings if baseline else None
        change_verifier = ChangeVerifier(self.verifier, self.initial_snapshot, env, filter_verdict)
        return change_verifier.run_verifier(now)

    def _record_run(
        self,
        episode: Episode,
        verdict: RunVerdict,
        process_seconds: float = 0,
        *,
        is_finished: bool = True,
    ) -> list[str]:
        """Record the run, and return the ids of the skills that it counts for."""
        stamps = episode.stamps if episode.shows_text else None
        offer_ids_by_skill = self.client.attribute_run(self.offers, stamps)
        run = self.to_trajectory(self.harness.name, episode, verdict, process_seconds)
        if self.harness.batch_directory and episode.id:
            run.run_id = episode.run_id
            run.task_id = episode.task_id or self.task_id
        offer_contexts = (offer.context for offer in self.offers if offer.context)
        run.context = next(offer_contexts, self.options.context)
        alias_ids = list(episode.alias_ids)
        if episode.id:
            alias_ids.insert(0, episode.run_id)
        is_verified = bool(is_finished and self.verifier and not self.harness.batch_directory)
        transcript = None
        if self.client.config.diagnose and run.is_evidence:
            with self.client.suppress_and_log("the run cannot be diagnosed"):
                transcript = load_launch_transcript(episode, self.harness.task_text, verdict)
        self.client.record_run(
            run,
            offer_ids_by_skill,
            alias_ids,
            is_finished=is_finished,
            is_verified=is_verified,
            transcript=transcript,
        )
        return list(offer_ids_by_skill)

    def _capture_snapshot(self) -> object:
        return worktree.capture_snapshot(self.client.root, self.client.list_managed_paths())


def _find_worst_outcome(outcome_counts: Counter[str]) -> str:
    """Return the worst outcome in `outcome_counts`, or "unverified" if it is empty."""
    for outcome in ("failure", "error", "unverified"):
        if outcome_counts[outcome]:
            return outcome
    return "success" if outcome_counts else "unverified"
