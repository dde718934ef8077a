"""The `Trajectory` record: one run of an agent, with its verdict."""

from typing import Annotated, Any

from msgspec import Meta, Struct

DEFAULT_SKILL_ID = "project"
DEFAULT_CONTEXT = "default"
STOP_REASON_KEY = "ending"  # in the metadata of a run that was built from a transcript
# A run id with this prefix identifies a run on its own, regardless of skill and task.
MANAGED_RUN_ID_PREFIX = "ba-run-"
STUMBLE_PREFIX = "stumble:"  # the prefix of every stumble label
CAUSE_PREFIX = "cause:"  # the prefix of every label from a diagnosis
NULL_LABELS = {"none", "null", "n/a", "-"}  # compared case-insensitively

_OUTCOME_ALIASES = {
    "success": "success",
    "pass": "success",
    "passed": "success",
    "failure": "failure",
    "fail": "failure",
    "failed": "failure",
    "error": "error",
    "unverified": "unverified",
}
_OUTCOMES = ("success", "failure", "error", "unverified")
_SUCCESS_BY_OUTCOME = {"success": True, "failure": False}

NonNegativeInt = Annotated[int, Meta(ge=0, le=10**15)]


class FailureFinding(Struct, frozen=True, omit_defaults=True):
    """The verifier's feedback and guardrail for an additional failure mode of a run."""

    failure_mode: str
    feedback: str = ""
    guardrail: str = ""


class StumbleRecord(Struct, frozen=True, omit_defaults=True):
    """A command that failed during a run, and from which the agent then recovered."""

    failure_mode: Annotated[str, Meta(description="A reusable label, stored as stumble:LABEL.")]
    guardrail: Annotated[str, Meta(description="A rule that would have prevented it.")] = ""
    calls: Annotated[NonNegativeInt, Meta(description="Model calls spent on recovery.")] = 0
    tokens: NonNegativeInt = 0


class Trajectory(Struct, omit_defaults=True):
    """One run of an agent, with its verdict. Any harness can write this as JSON."""

    task_id: Annotated[str, Meta(min_length=1, description="Retries of a task share its id.")]
    skill_id: Annotated[str, Meta(max_length=1000, description="Default: project.")] = ""
    context: Annotated[str, Meta(description="The kind of task. Default: default.")] = ""
    outcome: Annotated[
        str,
        Meta(
            description="The verdict. error: the infrastructure failed. Default: unverified.",
            extra_json_schema={"enum": ["", *_OUTCOME_ALIASES]},
        ),
    ] = ""
    success: Annotated[bool | None, Meta(description="The verdict, in place of outcome.")] = None
    failure_mode: Annotated[str, Meta(description="The verifier's reusable label.")] = ""
    failure_modes: Annotated[tuple[str, ...], Meta(description="All labels, main one first.")] = ()
    feedback: Annotated[str, Meta(description="The verifier's message.")] = ""
    guardrail: Annotated[str, Meta(description="A rule supplied by the verifier.")] = ""
    input_tokens: Annotated[
        NonNegativeInt, Meta(description="All input, cached tokens included.")
    ] = 0
    output_tokens: NonNegativeInt = 0
    total_tokens: Annotated[NonNegativeInt, Meta(description="Default: input plus output.")] = 0
    turns: Annotated[NonNegativeInt, Meta(description="Model calls.")] = 0
    elapsed_seconds: Annotated[float, Meta(ge=0, le=1e12)] = 0.0
    run_id: Annotated[str, Meta(description="With skill and task, identifies one run.")] = ""
    offer_id: Annotated[str, Meta(description="The offer whose text the agent received.")] = ""
    harness: str = ""
    model: str = ""
    created_at: str = ""
    summary: Annotated[str, Meta(description="Never committed.")] = ""
    metadata: Annotated[dict[str, Any], Meta(description="Short scalars become features.")] = {}
    findings: tuple[FailureFinding, ...] = ()
    stumbles: Annotated[
        tuple[StumbleRecord, ...] | None, Meta(description="Empty: it had none. Absent: not known.")
    ] = None
    attempt: Annotated[str, Meta(description="Tells independent attempts at a task apart.")] = ""
    arm: Annotated[str, Meta(description="The experimental condition, within one model.")] = ""
    score: Annotated[float | None, Meta(description="Compared with pass_mark.")] = None
    messages: Annotated[
        list[Any] | None, Meta(description="OpenAI or Anthropic chat messages. Never committed.")
    ] = None
    expected: Annotated[Any, Meta(description="What the verifier expected. Never committed.")] = (
        None
    )

    def __post_init__(self) -> None:
        """Normalize the verdict, the labels and the token total.

        Each run is copied several times during ingestion, so normalized input takes a fast path.
        """
        if self.outcome not in _OUTCOMES or self.success not in (None, self.outcome == "success"):
            self.outcome = _normalize_outcome(self.outcome, self.success)
        self.success = _SUCCESS_BY_OUTCOME.get(self.outcome)
        if self.failure_modes or self.findings:
            labels = [self.failure_mode, *self.failure_modes]
            for finding in self.findings:
                if finding.failure_mode.lower() not in NULL_LABELS:
                    labels.append(finding.failure_mode)
            stripped_labels = map(str.strip, filter(None, labels))
            self.failure_modes = tuple(dict.fromkeys(filter(None, stripped_labels)))
            self.failure_mode = self.failure_modes[0] if self.failure_modes else ""
        elif self.failure_mode:
            self.failure_mode = self.failure_mode.strip()
            self.failure_modes = (self.failure_mode,) if self.failure_mode else ()
        if not self.total_tokens:
            try:
                # The leading 0 makes two strings raise TypeError instead of concatenating.
                self.total_tokens = 0 + self.input_tokens + self.output_tokens
            except TypeError:
                raise ValueError("input_tokens and output_tokens must be numbers") from None

    @property
    def is_evidence(self) -> bool:
        """Return whether the run passed or failed. Other runs are counted, but are not evidence."""
        return self.outcome in _SUCCESS_BY_OUTCOME

    @property
    def is_stumble_evidence(self) -> bool:
        """Return whether the run is evidence about stumbles, which does not require a verdict."""
        return self.stumbles is not None and self.outcome != "error"


def _normalize_outcome(raw_outcome: str, success: bool | None) -> str:
    """Return the canonical outcome. Raise ValueError if it is unknown or contradicts `success`."""
    if raw_outcome in ("", None):
        if success is None:
            return "unverified"
        return "success" if success else "failure"
    outcome = _OUTCOME_ALIASES.get(raw_outcome) or _OUTCOME_ALIASES.get(
        str(raw_outcome).strip().lower()
    )
    if outcome is None:
        raise ValueError(
            f"outcome is {raw_outcome!r:.40}; use success, failure, error or unverified"
        )
    if success is not None and success != (outcome == "success"):
        raise ValueError(f"outcome is {outcome} but success is {str(success).lower()}; keep one")
    return outcome
