"""Build a trajectory from an episode and a verdict, whichever command observed the run."""

import time

from msgspec import structs

from bayes import Trajectory
from bayes.hashing import compute_digest
from bayes.label_prevalence import UNTESTED_EDITS_KEY
from bayes.trajectory import DEFAULT_CONTEXT, STOP_REASON_KEY, FailureFinding
from bayes.trajectory_merge import extract_verdict, merge_trajectories
from sidecar.core import redaction
from sidecar.verify.verifier import RunVerdict
from wrappers.episode import Episode, compute_run_id
from wrappers.reader_protocol import ParsedRun
from wrappers.transcript import VerifierEvidence
lazy from sidecar.stumbles import detect_stumbles

MAX_SUMMARY_MESSAGES = 3


def build_trajectory(
    episode: Episode, verdict: RunVerdict, process_seconds: float = 0
) -> Trajectory:
    """Return the run that `episode` describes, with the outcome and findings of `verdict`.

    `process_seconds` is used as the duration if the transcript has no timestamps.
    """
    findings = verdict.get_findings()
    failure_modes = tuple(finding.failure_mode for finding in findings)
    is_failure = verdict.outcome == "failure"
    if is_failure:
        failure_modes += derive_failure_modes(episode)
    run_id = episode.run_id
    first_run_id = compute_run_id(episode.harness, episode.follows) if episode.follows else run_id
    run = Trajectory(
        task_id=episode.task_id or f"task-{first_run_id[-12:]}",
        context=episode.context or DEFAULT_CONTEXT,
        outcome=verdict.outcome,
        failure_modes=failure_modes,
        findings=findings,
        input_tokens=episode.input_tokens,
        output_tokens=episode.output_tokens,
        turns=episode.turns,
        elapsed_seconds=round(process_seconds, 3),
        run_id=run_id,
        harness=episode.harness,
        model=episode.model,
        attempt=episode.attempt,
        arm=episode.arm,
        score=episode.score,
        summary=_summarize_failure(episode, verdict) if is_failure else "",
        stumbles=detect_stumbles(episode) if episode.shows_statuses else None,
    )
    # Without a transcript, the stop reason is only a guess.
    if episode.trajectory or episode.started:
        run.metadata = {STOP_REASON_KEY: episode.ending.replace(" ", "_")}
        if "no_test_after_last_edit" in derive_failure_modes(episode):
            run.metadata[UNTESTED_EDITS_KEY] = True
    if episode.started:
        run.created_at = time.strftime("%FT%TZ", time.gmtime(episode.started))
        run.elapsed_seconds = round(max(0.0, episode.ended - episode.started), 3)
    return run


def apply_verifier_verdict(parsed_run: ParsedRun, verdict: RunVerdict) -> None:
    """Give `parsed_run` a verifier's `verdict`, unless it already has one."""
    if parsed_run.episode:
        record = build_trajectory(parsed_run.episode, verdict)
    else:
        record = Trajectory("-", outcome=verdict.outcome, findings=verdict.get_findings())
    apply_verdict(parsed_run, record)
    parsed_run.evidence = VerifierEvidence(verdict.output) if verdict.output else None


def apply_verdict(parsed_run: ParsedRun, record: Trajectory, fingerprint: str = "") -> None:
    """Give `parsed_run` the verdict in `record`, unless it already has one.

    `fingerprint` identifies the verdict. The default is a digest of its fields.
    """
    if parsed_run.run.outcome != "unverified":
        return
    verdict = extract_verdict(record)
    verdict.task_id = parsed_run.run.task_id
    parsed_run.verdict_digest = fingerprint or compute_digest(verdict)
    episode = parsed_run.episode
    if verdict.outcome == "failure" and episode:
        verdict.summary = record.summary or _summarize_failure(episode, RunVerdict("failure"))
        if not verdict.failure_modes:
            verdict.failure_modes = derive_failure_modes(episode)
            verdict.failure_mode = next(iter(verdict.failure_modes), "")
    if record.feedback or record.expected is not None:
        parsed_run.evidence = VerifierEvidence(
            explanation=record.feedback, expected=record.expected
        )
    parsed_run.run = merge_trajectories(parsed_run.run, verdict)
    parsed_run.sanitized_run = None


def add_labels(parsed_run: ParsedRun, record: Trajectory, fingerprint: str) -> None:
    """Give `parsed_run` the labels of `record`, before its own. Its outcome does not change."""
    run = parsed_run.run
    findings = (*record.findings, *run.findings)
    if run.failure_mode and (run.feedback or run.guardrail):
        findings += (FailureFinding(run.failure_mode, run.feedback, run.guardrail),)
    parsed_run.run = structs.replace(
        run,
        failure_mode=record.failure_mode,
        failure_modes=(*record.failure_modes, *run.failure_modes),
        feedback=record.feedback if run.failure_mode else record.feedback or run.feedback,
        guardrail=record.guardrail if run.failure_mode else record.guardrail or run.guardrail,
        findings=findings,
    )
    parsed_run.verdict_digest = fingerprint
    parsed_run.sanitized_run = None


def derive_failure_modes(episode: Episode) -> tuple[str, ...]:
    """Return the failure modes of `episode` that recur even if each task fails a different test."""
    conditions = {
        "limit_exceeded": episode.ending == "limit",
        "empty_patch": episode.patch == "",
        "no_test_after_last_edit": episode.has_untested_edits and episode.ending != "limit",
    }
    return tuple(label for label, is_met in conditions.items() if is_met)


def _summarize_failure(episode: Episode, verdict: RunVerdict) -> str:
    """Return the last commands of `episode` and the first messages of `verdict`, for a writer."""
    messages = list(
        dict.fromkeys(diagnostic.feedback for diagnostic in verdict.new_diagnostics.values())
    )
    sections = {
        "It ran": episode.recent_commands,
        "The verifier said": messages[:MAX_SUMMARY_MESSAGES],
    }
    sentences = (f"{title}: {'; '.join(texts)}." for title, texts in sections.items() if any(texts))
    return redaction.redact_secrets(" ".join(sentences))
