"""The base class that the table policy and the trial policy share."""

from abc import abstractmethod
from collections.abc import Callable
from random import Random

from msgspec import Struct, structs

from bayes import EvidenceModel, PolicyAction
from bayes.hashing import compute_digest
from bayes.ledger_entries import DecisionEntry, RuleEntry, RuleSource, ShortBodyEntry
from bayes.offer_selection import OfferSelection
from bayes.skill_state import SkillState
from bayes.trial import RuleDecision
from bayes.trial.candidates import RuleState
from sidecar.core.changes import SkillChange
from sidecar.core.skill_names import format_variant_id
from sidecar.store.base import StateStore
from sidecar.writers.rule_generator import RuleGenerator

# There can be one context per task, and every split skill uses tokens in an agent's prompt.
MAX_SPLIT_CONTEXTS = 20


class PolicyStatus(Struct):
    """A policy's current action for a skill, with explanations for the user."""

    action: PolicyAction
    reason: str
    rule_decisions: dict[str, RuleDecision] = {}
    notes: list[str] = []
    is_reason_in_notes: bool = False


class BaseEvolver(Struct):
    """Applies a policy to skills.

    In each method, `body` is the user's text, and a non-empty `context` selects a split skill.
    """

    store: StateStore
    evidence_model: EvidenceModel
    rule_generator: RuleGenerator
    catalogue: dict[str, list[str]]
    requires_approval: bool  # new text is held until the user approves it
    describe_overlap: Callable[[RuleEntry], str]  # not empty if the user's text overlaps the rule

    @abstractmethod
    def evolve_skill(self, skill: SkillState, body: str) -> list[SkillChange]:
        """Append the decisions that follow from all recorded runs, and return the changes."""

    @abstractmethod
    def select_for_disk(self, skill: SkillState, context: str, body: str) -> OfferSelection:
        """Return the rules and body variant for the rendered files, without a random draw."""

    @abstractmethod
    def get_policy_status(self, skill: SkillState, context: str, body: str) -> PolicyStatus:
        """Return the current action for `skill`, without appending any entry."""

    def resolve_evolver(self, skill: SkillState) -> BaseEvolver:
        """Return this evolver, or a `WithdrawnSkillEvolver` if the user has withdrawn `skill`."""
        if not skill.is_withdrawn:
            return self
        return WithdrawnSkillEvolver(
            self.store,
            self.evidence_model,
            self.rule_generator,
            self.catalogue,
            self.requires_approval,
            self.describe_overlap,
        )

    def select_for_run(
        self, skill: SkillState, context: str, body: str, model: str, rng: Random
    ) -> OfferSelection:
        """Return the rules and body variant for one run. `context` need not have a split skill."""
        return self.select_for_disk(skill, skill.resolve_variant_context(context), body)

    def _append_rule(
        self,
        skill: SkillState,
        label: str,
        text: str,
        source: RuleSource,
        state: RuleState,
        reason: str,
    ) -> RuleEntry:
        """Append and return a new rule in `state`, or in the held state if it needs approval."""
        rule = skill.stamp_rule(RuleEntry(skill.id, label, text, source, state, reason=reason))
        if (self.requires_approval and source != "catalogue") or self.describe_overlap(rule):
            rule = structs.replace(rule, state="held")
        self.store.append_entry(rule)
        return rule

    def _update_held_rules(self, skill: SkillState) -> list[SkillChange]:
        """Hold the rules that the user's text overlaps, and release those that need not wait."""
        changes = []
        for rule in skill.rules.values():
            if rule.is_active and (overlap := self.describe_overlap(rule)):
                self.store.append_entry(structs.replace(rule, state="held"))
                changes.append(SkillChange(skill.id, "patch", f"held: {overlap}"))
            elif rule.state == "held" and not (
                self.requires_approval or self.describe_overlap(rule)
            ):
                self.store.append_entry(skill.stamp_rule(structs.replace(rule, state="trial")))
        return changes

    def _describe_held_rule(self, rule: RuleEntry) -> str:
        overlap = self.describe_overlap(rule)
        return f"held: {overlap}" if overlap else f"held for approval: {rule.text}"

    def _record_decision(
        self, skill: SkillState, context: str, action: PolicyAction, reason: str
    ) -> list[SkillChange]:
        """Append a decision and return its change, unless it repeats the previous decision."""
        algorithm = self.evidence_model.name
        previous = skill.decisions.get(context)
        if previous and previous.action == action and previous.algorithm == algorithm:
            return []
        self.store.append_entry(DecisionEntry(skill.id, action, reason, algorithm, context))
        return [SkillChange(format_variant_id(skill.id, context), action, reason)]

    def _select_split_contexts(self, skill: SkillState, *, should_split: bool) -> list[str]:
        """Return the contexts that get a split skill.

        A split is permanent, and extends to contexts that appear later.
        """
        split_contexts = skill.split_contexts
        if not (split_contexts or should_split):
            return []
        run_counts = skill.get_belief().contexts
        # Skip a context if another skill already has the id that its split skill would get.
        available_contexts = {
            context
            for context in run_counts
            if format_variant_id(skill.id, context) not in self.store.state.skills
        }
        new_contexts = sorted(
            available_contexts - set(split_contexts),
            key=lambda context: (-run_counts[context], context),
        )
        remaining_capacity = max(0, MAX_SPLIT_CONTEXTS - len(split_contexts))
        return split_contexts + new_contexts[:remaining_capacity]

    def _compress_body(self, skill: SkillState, body: str) -> bool:
        """Request a shorter `body` from the writer, and return whether this call recorded one."""
        if not body or self.requires_approval or skill.is_pinned:
            return False
        body_digest = compute_digest(body)
        if body_digest in skill.short_bodies:
            return False
        short_body = self.rule_generator.request_short_body(skill, body)
        if short_body:
            self.store.append_entry(ShortBodyEntry(skill.id, body_digest, short_body))
        return bool(short_body)


class WithdrawnSkillEvolver(BaseEvolver):
    """Changes and offers nothing, for a skill that the user has retired or ejected."""

    def evolve_skill(self, skill: SkillState, body: str) -> list[SkillChange]:
        return []

    def select_for_disk(self, skill: SkillState, context: str, body: str) -> OfferSelection:
        return OfferSelection([], "none", template_name="")

    def get_policy_status(self, skill: SkillState, context: str, body: str) -> PolicyStatus:
        return PolicyStatus("retire", skill.override_reason)
