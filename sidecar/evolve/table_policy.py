"""Apply `policy: paper`, or any other function from a belief to an action, without trials."""

from msgspec import structs

from bayes import Choice, Policy
from bayes.ledger_entries import RuleEntry, RuleSource
from bayes.offer_selection import OfferSelection
from bayes.policy import find_recurring_failure_modes
from bayes.skill_state import SkillState
from sidecar.core.changes import SkillChange
from sidecar.evolve.base import BaseEvolver, PolicyStatus
from sidecar.writers.rule_generator import RULE_SOURCES_BY_PRIORITY


class TableEvolver(BaseEvolver):
    """Applies the choices of `policy` directly: a new rule is kept without a trial."""

    policy: Policy

    def evolve_skill(self, skill: SkillState, body: str) -> list[SkillChange]:
        held_changes = self._update_held_rules(skill)
        choice = self._choose_action(skill, context="")
        decision_changes = self._record_decision(skill, "", choice.action, choice.reason)
        if choice.action == "retire":
            return decision_changes
        changes = held_changes + self._update_rules(skill, choice, body)
        # A change to a rule already reports the patch action.
        if not (changes and choice.action == "patch"):
            changes = decision_changes + changes
        for context in self._select_split_contexts(skill, should_split=choice.action == "split"):
            action, reason, _ = self._choose_action(skill, context)
            changes += self._record_decision(skill, context, action, reason)
        if any(decision.action == "compress" for decision in skill.decisions.values()):
            self._compress_body(skill, body)
        return changes

    def select_for_disk(self, skill: SkillState, context: str, body: str) -> OfferSelection:
        action = skill.get_action(context)
        if action == "retire":
            return OfferSelection([], "none", template_name="")
        if action == "compress":
            return OfferSelection(skill.get_context_rules(context), "short", "terse.md.j2")
        return OfferSelection(skill.get_context_rules(context))

    def get_policy_status(self, skill: SkillState, context: str, body: str) -> PolicyStatus:
        if context and self._choose_action(skill, context="").action == "retire":
            return PolicyStatus("retire", "the skill that it was split from is retired")
        action, reason, labels = self._choose_action(skill, context)
        # The catalogue and a user's overrule are final, so those labels need no explanation.
        overruled_labels = {rule.failure_mode for rule in skill.overruled_rules.values()}
        reasons_by_label = {
            label: f"{label} seen {skill.get_label_count(label)} times"
            for label in labels
            if label not in self.catalogue and label not in overruled_labels
        }
        notes = self.rule_generator.explain_missing_rules(skill, reasons_by_label)
        return PolicyStatus(action, reason, notes=list(dict.fromkeys(notes.values())))

    def _choose_action(self, skill: SkillState, context: str) -> Choice:
        """Return the policy's choice, except that a pinned skill is not retired or compressed."""
        belief = skill.get_belief(context)
        choice = self.policy(belief, self.evidence_model)
        if not (skill.is_pinned and choice.action in ("retire", "compress")):
            return choice
        labels = find_recurring_failure_modes(belief)
        return Choice("patch" if labels else "explore", f"pinned, so no {choice.action}", labels)

    def _update_rules(self, skill: SkillState, choice: Choice, body: str) -> list[SkillChange]:
        """Add rules for `choice.labels`, and replace existing rules that have a better source."""
        rules_by_label = skill.group_rules_by_failure_mode()
        changes = []
        for label in sorted({*choice.labels, *rules_by_label}):
            rules = rules_by_label.get(label, [])
            failure_count = skill.get_belief().failure_modes.get(label, 0)
            required_rules = self._select_rules(skill, label, rules, body) if failure_count else {}
            current_rules = {
                rule.text: rule
                for rule in rules
                if rule.state != "dropped" and not rule.overrule_timestamp_us
            }
            for text, rule in current_rules.items():
                if text not in required_rules:
                    self.store.append_entry(structs.replace(rule, state="dropped", reason=""))
                    changes.append(SkillChange(skill.id, "patch", f"{label}: dropped: {text}"))
            for text, source in required_rules.items():
                current_rule = current_rules.get(text)
                if current_rule and current_rule.source == source and current_rule.state != "trial":
                    continue
                rule = self._append_rule(skill, label, text, source, state="kept", reason="")
                suffix = (
                    f"; {self._describe_held_rule(rule)}" if rule.state == "held" else f": {text}"
                )
                message = f"{label} seen {failure_count} times{suffix}"
                changes.append(SkillChange(skill.id, "patch", message))
        return changes

    def _select_rules(
        self, skill: SkillState, label: str, rules: list[RuleEntry], body: str
    ) -> dict[str, RuleSource]:
        """Map the text of each rule that `label` should have to its source.

        One of the existing `rules` stays until a source of higher priority provides another.
        """
        overruled_texts = {rule.text for rule in rules if rule.overrule_timestamp_us}
        if label in self.catalogue:
            texts = [text for text in self.catalogue[label] if text not in overruled_texts]
            return dict.fromkeys(texts, "catalogue")
        # Without trials, the user's overrule is final for this label.
        if overruled_texts:
            return {}
        # Two merged branches may each have written a rule.
        ranked_rules = [
            (RULE_SOURCES_BY_PRIORITY.index(rule.source), rule.timestamp_us, rule.text)
            for rule in rules
            if rule.state != "dropped" and rule.source != "catalogue"
        ]
        rank, _, current_text = min(ranked_rules, default=(0, 0, ""))
        current_source = RULE_SOURCES_BY_PRIORITY[rank] if current_text else None
        proposal = self.rule_generator.propose_rule(
            skill, label, body, tried_rules=[], baseline_source=current_source
        )
        if proposal:
            text, source = proposal
            return {text: source}
        return {current_text: current_source} if current_source else {}
