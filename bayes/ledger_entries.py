"""The entry types of the ledger. All other state is derived by replaying them."""

from typing import Literal

from msgspec import Struct, field, structs

from bayes.hashing import compute_digest
from bayes.policy import PolicyAction
from bayes.trajectory import STUMBLE_PREFIX, FailureFinding, Trajectory
from bayes.trial.candidates import BodyState, BodyVariant, RuleState, ShortBodyState

OfferChannel = Literal["disk", "drawn for disk", "run"]
RuleSource = Literal["catalogue", "guardrail", "writer", "advice", "feedback", "excerpt", "label"]
RuleOrigin = Literal[RuleSource, "person", "import"]
SkillOverride = Literal["retired", "pinned", "free"]  # free: the policy decides
OverruleAction = Literal["add", "approve", "pin", "drop", "retire", "restore", "forget", "undo"]

_PAST_PARTICIPLES: dict[OverruleAction, str] = {
    "add": "added",
    "approve": "approved",
    "pin": "pinned",
    "drop": "dropped",
    "retire": "retired",
    "restore": "restored",
    "forget": "forgotten",
    "undo": "undone",
}


class LedgerHeader(Struct, tag="ledger"):
    """The first line of every ledger file."""

    format: int


class LedgerEntry(Struct, kw_only=True, omit_defaults=True):
    """The base class of every line after the header."""

    # Microseconds since the Unix epoch. Greater than that of every entry that the process had read.
    timestamp_us: int = field(default=0, name="at")


class AppliedGrade(Struct):
    """The benchmark grade that gave a run its verdict, which a later file may invalidate."""

    id: str  # empty after the verdict is withdrawn
    replaced_verdict: Trajectory


class Diagnosis(Struct, frozen=True):
    """The failure mode that a model assigned to a failed run. It holds nothing from the task."""

    label: str  # starts with `CAUSE_PREFIX`
    description: str  # of the failure mode, not of this run
    is_preventable: bool = field(name="preventable")  # by an instruction to the agent


class RunEntry(LedgerEntry, tag="run"):
    """A redacted run. A late verdict is a second entry with the same key."""

    key: str
    trajectory: Trajectory = field(name="run")
    # The id of the source record, if it differs from `key`.
    record_id: str = field(default="", name="record")
    revision: int = 0
    # Each skill that the run received, with its offer id if known.
    offers_by_skill: dict[str, str] = field(default={}, name="offers")
    # Each skill that the run could have loaded, and whether it did.
    loaded_by_skill: dict[str, bool] = field(default={}, name="loads")
    # The key of the run of which this one is a duplicate or a fragment.
    merged_into_key: str = field(default="", name="into")
    # Its sequence number among the verified runs of each of its skills.
    run_numbers: tuple[int, ...] = field(default=(), name="numbers")
    # Its sequence number among each skill's runs that have stumble data.
    stumble_run_numbers: tuple[int, ...] = field(default=(), name="stumble_numbers")
    grade: AppliedGrade | None = None
    # Whether "unverified" is the verifier's verdict, and not the absence of one.
    is_verdict_withheld: bool = field(default=False, name="withheld")
    diagnosis: Diagnosis | None = None  # only of a failure

    @property
    def diagnosed_trajectory(self) -> Trajectory:
        """`trajectory`, with the label of `diagnosis` before its own labels."""
        run = self.trajectory
        if not (self.diagnosis and run.outcome == "failure"):
            return run
        return structs.replace(
            run,
            failure_mode=self.diagnosis.label,
            failure_modes=(self.diagnosis.label, *run.failure_modes),
            feedback=self.diagnosis.description,
            guardrail="",
            findings=(FailureFinding(run.failure_mode, run.feedback, run.guardrail), *run.findings),
        )

    def split_by_skill(self) -> list[Trajectory]:
        """Return one trajectory for each skill that the run received, or none if it was merged."""
        if self.merged_into_key:
            return []
        run = self.diagnosed_trajectory if self.diagnosis else self.trajectory
        if not self.offers_by_skill:
            return [run]
        return [
            structs.replace(run, skill_id=skill_id, offer_id=offer_id)
            for skill_id, offer_id in self.offers_by_skill.items()
        ]

    @property
    def precedence(self) -> tuple[bool, bool, int, int, str, tuple[int, ...], str]:
        """The sort key among entries with the same `key`. Only the greatest is counted."""
        has_verdict = self.trajectory.outcome != "unverified" or self.grade is not None
        return (
            bool(self.merged_into_key),
            has_verdict or self.is_verdict_withheld,
            self.revision,
            self.timestamp_us,
            self.record_id,
            self.run_numbers + self.stumble_run_numbers,
            repr(self.diagnosis) if self.diagnosis else "",
        )


class RuleEntry(LedgerEntry, tag="rule"):
    """A new rule, or a change in a rule's state."""

    skill_id: str
    failure_mode: str
    text: str
    source: RuleOrigin
    state: RuleState
    # The number of the skill's latest verified run when the rule was written.
    written_after_run: int = field(default=0, name="after")
    # The reason for `state`. If empty, see `is_replaced` and `is_from_table_policy`.
    reason: str = ""
    # Like `written_after_run`, among the runs that have stumble data.
    written_after_stumble_run: int = field(default=0, name="after_stumbles")
    # The timestamp of the overrule from which this state derives, if any.
    overrule_timestamp_us: int = field(default=0, name="overrule")
    # Whether runs that received the rule up to `written_after_run` are excluded from its trial.
    ignores_prior_runs: bool = field(default=False, name="afresh")
    # The probability that the rule helped in the project from which it was imported.
    imported_benefit_probability: float | None = field(default=None, name="elsewhere")

    @property
    def id(self) -> str:
        return compute_digest(self.failure_mode, self.text, size_bytes=6)

    @property
    def is_active(self) -> bool:
        """Return whether the rule can be included in an offer."""
        return self.state not in ("dropped", "held")

    @property
    def is_replaced(self) -> bool:
        """Return whether the rule was dropped without a trial decision or an overrule against it.

        Ledger format 1 encodes this as a dropped rule with an empty `reason`.
        """
        return self.state == "dropped" and not self.reason

    @property
    def is_from_table_policy(self) -> bool:
        """Return whether a table policy wrote the rule, and no trial decision or overrule followed.

        Ledger format 1 encodes this as an empty `reason` in any state except dropped.
        """
        return self.state != "dropped" and not self.reason

    @property
    def is_known(self) -> bool:
        """Return whether the rule counts as an existing one when rules are imported or reviewed."""
        is_table_proposal = self.state == "held" and self.is_from_table_policy
        return not (self.is_replaced or is_table_proposal)

    @property
    def is_stumble_rule(self) -> bool:
        return self.failure_mode.startswith(STUMBLE_PREFIX)


class OverruleEntry(LedgerEntry, tag="overrule"):
    """A user's decision. It takes precedence over the policy on every branch until it is undone."""

    action: OverruleAction = field(name="verb")
    author: str = field(default="", name="by")
    comment: str = field(default="", name="why")
    # The affected rules and skills, in their resulting states.
    rules: tuple[RuleEntry, ...] = ()
    skill_overrides: dict[str, SkillOverride] = field(default={}, name="skills")
    forgotten_run_keys: tuple[str, ...] = field(default=(), name="runs")
    # The timestamp of the overrule that this one undoes.
    undo_target_timestamp_us: int = field(default=0, name="undoes")

    @property
    def reason(self) -> str:
        summary = f"{_PAST_PARTICIPLES[self.action]} by {self.author or 'hand'}"
        return f"{summary}: {self.comment}" if self.comment else summary


class AdoptionEntry(LedgerEntry, tag="custody"):
    """The adoption of a skill from a user's file, or its ejection."""

    skill_id: str
    path: str = ""  # the adopted file, which is then rendered in place
    is_ejected: bool = field(default=False, name="ejected")
    # The paths of the user's other copies of the file.
    duplicate_paths: tuple[str, ...] = field(default=(), name="copies")


class BodyTextEntry(LedgerEntry, tag="bodytext"):
    """One revision of a skill's body, stored to show the history of its text."""

    skill_id: str
    body_digest: str = field(name="body")
    text: str


class DecisionEntry(LedgerEntry, tag="decision"):
    """A change of policy action, for a skill or for its variant in one context."""

    skill_id: str
    action: PolicyAction
    reason: str
    algorithm: str
    context: str = ""


class ShortBodyEntry(LedgerEntry, tag="shortbody"):
    """A writer's shortened version of one revision of a skill's body."""

    skill_id: str
    body_digest: str = field(name="body")  # of the full revision, not of `text`
    text: str


class BodyTrialEntry(LedgerEntry, tag="bodytrial"):
    """A change in the trial state of one revision of a skill's body."""

    skill_id: str
    body_digest: str = field(name="body")
    state: BodyState
    short_body_state: ShortBodyState = field(name="short")
    reason: str


class DrawEntry(LedgerEntry, tag="draw"):
    """The rules and body variant assigned to a skill's rendered files until the next draw."""

    skill_id: str
    rule_ids: tuple[str, ...] = field(name="rules")
    body_variant: BodyVariant = field(name="body")
    context: str = ""
    is_random: bool = False
    # A digest of the rule and body states at the time of the draw.
    state_digest: str = field(default="", name="basis")
    drawn_after_run: int = field(default=0, name="after")


class OfferEntry(LedgerEntry, tag="offered"):
    """An exact text that a run could receive: a revision of the body and a set of rules."""

    id: str
    skill_id: str
    body_digest: str = field(name="body")
    rule_ids: tuple[str, ...] = field(name="rules")
    context: str = ""
    body_variant: BodyVariant = field(default="full", name="shown")
    channel: OfferChannel = "disk"


class RenderEntry(LedgerEntry, tag="rendered"):
    """The new content of one rendered file. An empty checksum means that it was removed."""

    path: str
    # Whether only a marked block of the file is managed.
    is_block: bool = field(default=False, name="block")
    checksum: str = ""
    offer_ids: tuple[str, ...] = field(default=(), name="offers")
    # The digests of the lines that were never rendered before.
    line_digests: tuple[str, ...] = field(default=(), name="lines")


SkillEntry = (
    RuleEntry
    | DecisionEntry
    | ShortBodyEntry
    | BodyTextEntry
    | BodyTrialEntry
    | AdoptionEntry
    | DrawEntry
    | OfferEntry
)
StateEntry = SkillEntry | OverruleEntry | RenderEntry
AnyLedgerEntry = RunEntry | StateEntry
