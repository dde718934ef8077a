"""The state of one skill, folded from ledger entries."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct, field, structs

from bayes.belief import Belief, RunTotals, update_label_count
from bayes.hashing import compute_digest
from bayes.ledger_entries import (
    AdoptionEntry,
    BodyTextEntry,
    BodyTrialEntry,
    DecisionEntry,
    Diagnosis,
    DrawEntry,
    OfferEntry,
    OverruleEntry,
    RuleEntry,
    ShortBodyEntry,
    SkillEntry,
    SkillOverride,
)
from bayes.trajectory import FailureFinding, Trajectory
from bayes.trial import BodyCandidate, ObservationWindow
from bayes.trial.observations import RunObservation

MAX_EXAMPLES = 5

ExamplesByTask = dict[str, str]  # task id -> feedback or guardrail text


class OfferCounts(Struct):
    """The counts of the verified runs that received one offer."""

    run_count: int = 0
    failure_modes: dict[str, int] = {}


class EffectCounts(Struct):
    """How often a rule's failure mode occurred with and without it, in runs with a known offer."""

    runs_with: int = 0
    seen_with: int = 0
    runs_without: int = 0
    seen_without: int = 0


class StumbleTotals(Struct):
    """The number of runs that had one stumble, and its total cost in model calls and tokens."""

    runs: int = 0
    calls: int = 0
    tokens: int = 0


class SkillState(Struct):
    """The rules, decisions, offers and run counts of one skill."""

    id: str
    beliefs: dict[str, Belief] = {}  # by context; "" covers all contexts
    # By context. A context other than "" is present only after it has been split off.
    decisions: dict[str, DecisionEntry] = {}
    policy_rules: dict[str, RuleEntry] = {}  # the policy's latest entry, by `_get_version_key`
    overruled_rules: dict[str, RuleEntry] = {}  # the state set by the latest overrule, by rule id
    override: SkillOverride = "free"
    override_reason: str = ""
    adoption: AdoptionEntry | None = None
    # The revisions whose text is in the ledger. "" stands for those of other checkouts.
    body_digests: set[str] = set()
    offers: dict[str, OfferEntry] = {}
    counts_by_offer: dict[str, OfferCounts] = {}
    feedback: dict[str, ExamplesByTask] = {}  # by failure mode
    guardrails: dict[str, ExamplesByTask] = {}  # by failure mode
    short_bodies: dict[str, str] = {}  # by body digest
    body_trials: dict[str, BodyTrialEntry] = {}  # by body digest
    draws: dict[str, DrawEntry] = {}  # by context
    observations: ObservationWindow = field(default_factory=ObservationWindow)
    listed_run_count: int = 0  # runs whose transcript lists the skill as available
    loaded_run_count: int = 0
    stumble_observations: ObservationWindow = field(default_factory=ObservationWindow)
    stumble_totals: dict[str, StumbleTotals] = {}  # by stumble label
    stumble_observation_count: int = 0  # runs that have stumble data
    has_explicit_override: bool = False  # an overrule set `override`, possibly to "free"
    # For each key of `policy_rules`, whether the rule went from "kept" back to "trial".
    reopened_by_version: dict[str, bool] = {}
    has_body_trial_consent: bool = False  # the latest overrule of the skill allows body trials
    # For each diagnosed cause, the number of runs in which no instruction could have prevented it.
    unpreventable_counts: dict[str, int] = {}
    symptom_counts: dict[str, int] = {}  # the number of diagnosed runs with each other label

    @property
    def rules(self) -> dict[str, RuleEntry]:
        """The current state of each rule, by id, with overrules applied."""
        rules = {
            rule_id: rule
            for rule_id, rule in self.policy_rules.items()
            if not rule.overrule_timestamp_us
        }
        for overruled in self.overruled_rules.values():
            if overruled.state == "dropped":
                # Also drop any rule with the same text for another failure mode.
                rules |= {
                    rule_id: structs.replace(overruled, failure_mode=rule.failure_mode)
                    for rule_id, rule in rules.items()
                    if rule.text == overruled.text
                }
        for rule_id, rule in self.overruled_rules.items():
            rules[rule_id] = self.policy_rules.get(_get_version_key(rule), rule)
        return rules

    @property
    def is_adopted(self) -> bool:
        return bool(self.adoption and self.adoption.path)

    @property
    def is_ejected(self) -> bool:
        return bool(self.adoption and self.adoption.is_ejected)

    @property
    def has_body_only_elsewhere(self) -> bool:
        """Return whether the skill has had a body, but only in other checkouts or branches."""
        return self.body_digests == {""}

    @property
    def is_withdrawn(self) -> bool:
        """Return whether a user ejected or retired the skill, which overrides the policy."""
        return self.is_ejected or self.override == "retired"

    @property
    def is_pinned(self) -> bool:
        """Return whether the body is exempt from trials. An adopted skill is pinned by default."""
        return self.override == "pinned" or (self.is_adopted and not self.has_explicit_override)

    def allows_body_trials(self, trial_bodies: bool) -> bool:
        """Return whether a trial may omit or shorten the body, given the `trial_bodies` setting."""
        return not self.is_pinned and (trial_bodies or self.has_body_trial_consent)

    def has_decision_reason(self, rule: RuleEntry) -> bool:
        """Return whether `rule.reason` came from `RuleDecision.reason`, which has run counts."""
        key = _get_version_key(rule)
        is_from_overrule = self.policy_rules.get(key) != rule
        if is_from_overrule or rule.is_replaced or rule.is_from_table_policy:
            return False
        return rule.state in ("kept", "dropped") or self.reopened_by_version.get(key, False)

    def stamp_rule(self, rule: RuleEntry) -> RuleEntry:
        """Return a copy of `rule` marked as written after the latest run."""
        return structs.replace(
            rule,
            written_after_run=self.observations.latest_run_number,
            written_after_stumble_run=self.stumble_observations.latest_run_number,
        )

    def get_label_count(self, label: str) -> int:
        """Return the number of runs that had the failure mode or stumble `label`."""
        totals = self.stumble_totals.get(label)
        return totals.runs if totals else self.get_belief().failure_modes.get(label, 0)

    def get_belief(self, context: str = "") -> Belief:
        return self.beliefs.get(context) or Belief()

    def get_action(self, context: str = "") -> str:
        """Return the latest action for `context`. Retiring a skill also retires its variants."""
        if context and self.get_action() == "retire":
            return "retire"
        return self.decisions[context].action if context in self.decisions else "explore"

    @property
    def split_contexts(self) -> list[str]:
        return sorted(filter(None, self.decisions))

    def resolve_variant_context(self, context: str) -> str:
        """Return `context` if it has been split off, or else "" for the parent skill."""
        return context if context in self.decisions else ""

    def get_context_rules(self, context: str = "") -> list[RuleEntry]:
        """Return the rules for `context`, sorted by failure mode and then oldest first.

        A variant inherits overruled rules, and those whose failure mode occurred in its context.
        """
        observed_labels = self.get_belief(context).failure_modes
        rules = (
            rule
            for rule in self.rules.values()
            if not context or rule.failure_mode in observed_labels or rule.overrule_timestamp_us
        )
        return sorted(rules, key=lambda rule: (rule.failure_mode, rule.written_after_run))

    def get_recent_observations(self, limit: int) -> list[RunObservation]:
        """Return up to `limit` verified runs, newest first."""
        return self.observations.get_recent_observations(limit)

    def group_rules_by_failure_mode(self) -> dict[str, list[RuleEntry]]:
        """Return all rules, including dropped ones, by failure mode."""
        groups: dict[str, list[RuleEntry]] = {}
        for rule in self.get_context_rules():
            groups.setdefault(rule.failure_mode, []).append(rule)
        return groups

    def get_body_candidate(self, body: str, trial_bodies: bool = False) -> BodyCandidate:
        """Return the trial state of `body`. It is keyed by digest, so an edit resets it."""
        if self.override == "pinned":
            return BodyCandidate("absent")
        body_digest = compute_digest(body)
        if entry := self.body_trials.get(body_digest):
            candidate = BodyCandidate(entry.state, entry.short_body_state)
        else:
            candidate = BodyCandidate("unquestioned" if body else "absent")
        if not self.allows_body_trials(trial_bodies):
            return structs.replace(candidate, has_consent=False)
        if candidate.short_body_state == "absent" and body_digest in self.short_bodies:
            return BodyCandidate(candidate.state, short_body_state="trial")
        return candidate

    def compute_effect_counts(self, rule: RuleEntry) -> EffectCounts:
        """Count the runs with and without `rule`, and those of each that had its failure mode."""
        effect = EffectCounts()
        rule_id = rule.id
        for offer_id in self.counts_by_offer.keys() & self.offers.keys():
            counts = self.counts_by_offer[offer_id]
            failure_count = counts.failure_modes.get(rule.failure_mode, 0)
            if rule_id in self.offers[offer_id].rule_ids:
                effect.runs_with += counts.run_count
                effect.seen_with += failure_count
            else:
                effect.runs_without += counts.run_count
                effect.seen_without += failure_count
        return effect

    def count_runs(self, runs: Iterable[tuple[Trajectory, int]], count_delta: int = 1) -> None:
        """Add `runs`, each paired with its run number, or subtract them if `count_delta` is -1."""
        groups: dict[tuple[str, str], list[Trajectory]] = defaultdict(list)
        for run, run_number in runs:
            groups[run.context, run.outcome].append(run)
            if run.is_evidence:
                self._add_observation(run, run_number, count_delta)
        for (run_context, _), group in groups.items():
            totals = RunTotals(group)
            for context in ("", run_context):
                if context not in self.beliefs:
                    self.beliefs[context] = Belief()
                self.beliefs[context].add(totals, count_delta)

    def _add_observation(self, run: Trajectory, run_number: int, count_delta: int) -> None:
        self.observations.add_run(run, run_number, count_delta)
        if run.offer_id:
            counts = self.counts_by_offer.setdefault(run.offer_id, OfferCounts())
            counts.run_count += count_delta
            for label in run.failure_modes:
                update_label_count(counts.failure_modes, label, count_delta)
        if run.failure_mode or run.feedback or run.guardrail:
            primary_finding = FailureFinding(run.failure_mode, run.feedback, run.guardrail)
            for finding in (primary_finding, *run.findings):
                _add_example(self.feedback, finding.failure_mode, run.task_id, finding.feedback)
                _add_example(self.guardrails, finding.failure_mode, run.task_id, finding.guardrail)

    def count_diagnosis(self, run: Trajectory, diagnosis: Diagnosis, count_delta: int) -> None:
        """Add the `diagnosis` of `run`, or subtract it if `count_delta` is -1."""
        if not diagnosis.is_preventable:
            update_label_count(self.unpreventable_counts, diagnosis.label, count_delta)
        for label in run.failure_modes[1:]:
            update_label_count(self.symptom_counts, label, count_delta)

    def is_preventable(self, label: str) -> bool:
        """Return False if most diagnoses of `label` say that no instruction could prevent it."""
        return 2 * self.unpreventable_counts.get(label, 0) <= self.get_label_count(label)

    def count_stumbles(self, run: Trajectory, run_number: int, count_delta: int = 1) -> None:
        """Add the stumbles of `run`, once per label, or subtract them if `count_delta` is -1."""
        self.stumble_observations.add_stumbles(run, run_number, count_delta)
        self.stumble_observation_count += count_delta
        stumbles_by_label = {stumble.failure_mode: stumble for stumble in run.stumbles or ()}
        for label, stumble in stumbles_by_label.items():
            totals = self.stumble_totals.setdefault(label, StumbleTotals())
            totals.runs += count_delta
            totals.calls += count_delta * stumble.calls
            totals.tokens += count_delta * stumble.tokens
            if not totals.runs:
                del self.stumble_totals[label]
            _add_example(self.guardrails, label, run.task_id, stumble.guardrail)

    def reset_counts(self) -> None:
        """Clear everything that is derived from runs. Run numbers are not reused."""
        self.beliefs = {}
        self.counts_by_offer = {}
        self.feedback = {}
        self.guardrails = {}
        self.observations.counts_by_run_number = {}
        self.stumble_observations.counts_by_run_number = {}
        self.stumble_totals = {}
        self.unpreventable_counts = {}
        self.symptom_counts = {}
        self.listed_run_count = 0
        self.loaded_run_count = 0
        self.stumble_observation_count = 0

    def apply_overrules(self, overrules: Iterable[OverruleEntry]) -> None:
        """Rebuild the overruled state from `overrules`: all that are not undone, oldest first."""
        self.overruled_rules = {}
        self.override = "free"
        self.override_reason = ""
        self.has_explicit_override = False
        self.has_body_trial_consent = False
        was_retired = False
        for overrule in overrules:
            for rule in overrule.rules:
                if rule.skill_id == self.id:
                    self.overruled_rules[rule.id] = rule
            if self.id in overrule.skill_overrides:
                self.override = overrule.skill_overrides[self.id]
                # A `restore` that reverses a `retire` asks for the body, not for a trial of it.
                self.has_body_trial_consent = self.override == "free" and not was_retired
                was_retired = self.override == "retired"
                self.override_reason = overrule.reason
                self.has_explicit_override = True

    def apply_entry(self, entry: SkillEntry) -> None:
        match entry:
            case RuleEntry():
                key = _get_version_key(entry)
                self.reopened_by_version[key] = self._is_reopening(entry)
                self.policy_rules[key] = entry
            case AdoptionEntry():
                self.adoption = entry
            case BodyTextEntry():
                self.body_digests.add(entry.body_digest)
            case DecisionEntry():
                self.decisions[entry.context] = entry
            case OfferEntry():
                self.offers[entry.id] = entry
            case BodyTrialEntry():
                self.body_trials[entry.body_digest] = entry
            case DrawEntry():
                self.draws[entry.context] = entry
            case ShortBodyEntry():
                self.short_bodies[entry.body_digest] = entry.text

    def _is_reopening(self, entry: RuleEntry) -> bool:
        """Return whether `entry`, not yet applied, puts a kept rule back on trial."""
        key = _get_version_key(entry)
        previous = self.policy_rules.get(key)
        if (
            entry.state != "trial"
            or previous is None
            or previous.written_after_run != entry.written_after_run
        ):
            return False
        # Two merged branches may each have reopened the rule.
        return previous.state == "kept" or self.reopened_by_version.get(key, False)


def _get_version_key(rule: RuleEntry) -> str:
    """Return the id of `rule`, plus the timestamp of the overrule that it derives from, if any."""
    return f"{rule.id} {rule.overrule_timestamp_us}" if rule.overrule_timestamp_us else rule.id


def _add_example(
    examples_by_label: dict[str, ExamplesByTask], label: str, task_id: str, text: str
) -> None:
    """Store `text` as an example of `label`.

    Only the alphabetically first MAX_EXAMPLES task ids are retained, each with its alphabetically
    first text, so the result does not depend on the order of runs.
    """
    if text:
        examples = examples_by_label.setdefault(label, {})
        examples[task_id] = min(text, examples.get(task_id, text))
        if len(examples) > MAX_EXAMPLES:
            del examples[max(examples)]
