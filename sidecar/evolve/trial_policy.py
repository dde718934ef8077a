"""Apply `policy: trial`: put new text on trial, and record the decisions of `bayes.trial`."""

from random import Random
from typing import cast

from msgspec import structs

from bayes import PolicyAction, trial
from bayes.hashing import compute_digest
from bayes.ledger_entries import BodyTrialEntry, DrawEntry, OfferChannel, RuleEntry, RuleSource
from bayes.offer_selection import OfferSelection
from bayes.skill_review import evaluate_skill
from bayes.skill_state import SkillState
from bayes.trajectory import STUMBLE_PREFIX
from bayes.trial import Assignment, SkillEvaluation
from bayes.trial.evaluation import ReasonSource
from sidecar.core.changes import SkillChange
from sidecar.core.skill_names import slugify_skill_id
from sidecar.evolve.base import BaseEvolver, PolicyStatus
from sidecar.writers.rule_generator import FALLBACK_SOURCES

# Verified runs between random draws, if the rendered files are the only channel for offers.
RUNS_PER_DRAW = 3
# The files are not the only channel if one of this many recent runs had an individual draw.
RECENT_RUN_COUNT = 10

_SPLIT_REASON = "it gets the rules that help in that context"


class TrialEvolver(BaseEvolver):
    """Keeps or drops each rule and body according to a randomized trial."""

    seed: int
    trial_bodies: bool  # the user's consent to body trials, for every skill that is not pinned

    def evolve_skill(self, skill: SkillState, body: str) -> list[SkillChange]:
        changes = self._update_held_rules(skill)
        evaluation = evaluate_skill(skill, body, self.trial_bodies)
        changes += self._apply_decisions(skill, body, evaluation)
        rule_changes = self._update_rules(skill, body, evaluation)
        was_compressed = False
        if evaluation.body_decision.needs_short_body:
            was_compressed = self._compress_body(skill, body)
        if was_compressed or rule_changes:
            evaluation = evaluate_skill(skill, body, self.trial_bodies)
            changes += rule_changes + self._apply_decisions(skill, body, evaluation)
        action, reason = _get_action_and_reason(evaluation)
        decision_changes = self._record_decision(skill, "", action, reason)
        if not any(change.action == action for change in changes):
            changes += decision_changes
        should_split = evaluation.split_reason is not None
        for context in self._select_split_contexts(skill, should_split=should_split):
            changes += self._record_decision(skill, context, "split", _SPLIT_REASON)
        self._update_draws(skill, body, evaluation)
        return changes

    def select_for_disk(self, skill: SkillState, context: str, body: str) -> OfferSelection:
        draw = skill.draws.get(context) or DrawEntry(skill.id, rule_ids=(), body_variant="full")
        channel: OfferChannel = "drawn for disk" if draw.is_random else "disk"
        # The stored draw can predate a pin, or a change of `trial_bodies`.
        body_variant = draw.body_variant if skill.allows_body_trials(self.trial_bodies) else "full"
        assignment = Assignment(frozenset(draw.rule_ids), body_variant)
        return _build_selection(skill, assignment, channel)

    def select_for_run(
        self, skill: SkillState, context: str, body: str, model: str, rng: Random
    ) -> OfferSelection:
        assignment = trial.draw_assignment(
            evaluate_skill(skill, body, self.trial_bodies), context, model, rng
        )
        return _build_selection(skill, assignment, "run")

    def get_policy_status(self, skill: SkillState, context: str, body: str) -> PolicyStatus:
        evaluation = evaluate_skill(skill, body, self.trial_bodies)
        if context:
            beneficial_decisions = {
                rule_id: decision
                for rule_id, decision in evaluation.rule_decisions.items()
                if context in decision.beneficial_contexts
            }
            return PolicyStatus("split", _SPLIT_REASON, beneficial_decisions)
        action, reason = _get_action_and_reason(evaluation)
        notes = self._collect_notes(skill, evaluation)
        return PolicyStatus(
            action,
            reason,
            rule_decisions=evaluation.rule_decisions,
            notes=list(dict.fromkeys(notes.values())),
            is_reason_in_notes=evaluation.reason_source in notes,
        )

    def _collect_notes(
        self, skill: SkillState, evaluation: SkillEvaluation
    ) -> dict[ReasonSource, str]:
        """Return the non-empty status notes, keyed by their source in `evaluation`."""
        notes = {
            ReasonSource("exhausted", label): reason
            for label, reason in evaluation.exhausted_labels.items()
        }
        notes[ReasonSource("body")] = (
            evaluation.body_decision.reason or self._format_body_recommendation(skill, evaluation)
        )
        if evaluation.body_decision.short_body_state != "absent":
            notes[ReasonSource("short_body")] = evaluation.body_decision.short_body_reason
        missing_rule_notes = self.rule_generator.explain_missing_rules(
            skill, evaluation.nominated_labels
        )
        for label, note in missing_rule_notes.items():
            notes[ReasonSource("nomination", label)] = note
        return {source: note for source, note in notes.items() if note}

    def _format_body_recommendation(self, skill: SkillState, evaluation: SkillEvaluation) -> str:
        """Return a note on the body trial that needs the user's consent, or "" if there is none."""
        recommended_trial = evaluation.body_decision.recommended_trial
        if recommended_trial == "omission":
            proposal = "most runs fail; to test the body by omitting it from some runs"
        elif recommended_trial == "short_body" and self.rule_generator.has_writer:
            proposal = "most runs pass; to test a shorter body in some runs"
        else:
            return ""
        setting = "" if skill.is_pinned else "set trial_bodies: true, or "
        return f"{proposal}, {setting}run: ba-sidecar restore {slugify_skill_id(skill.id)}"

    def _apply_decisions(
        self, skill: SkillState, body: str, evaluation: SkillEvaluation
    ) -> list[SkillChange]:
        """Append an entry for each rule, and for the body, whose state `evaluation` changes."""
        changes = []
        rules = skill.rules
        for rule_id, decision in evaluation.rule_decisions.items():
            rule = rules[rule_id]
            if decision.state != rule.state:
                updated_rule = structs.replace(rule, state=decision.state, reason=decision.reason)
                self.store.append_entry(updated_rule)
                state_text = "on trial again" if decision.state == "trial" else decision.state
                message = f"{state_text}: {rule.text} ({decision.reason})"
                changes.append(SkillChange(skill.id, "patch", message))
        return changes + self._apply_body_decision(skill, body, evaluation)

    def _apply_body_decision(
        self, skill: SkillState, body: str, evaluation: SkillEvaluation
    ) -> list[SkillChange]:
        current = skill.get_body_candidate(body, self.trial_bodies)
        decision = evaluation.body_decision
        if decision.state != current.state:
            action = "retire" if decision.state == "retired" else "explore"
            reason = decision.reason
        elif decision.short_body_state != current.short_body_state:
            action = "compress"
            reason = decision.short_body_reason
        else:
            return []
        if not current.has_consent:
            action = "explore"
            reason = "every run gets the full body again, because body trials are not enabled"
        entry = BodyTrialEntry(
            skill.id, compute_digest(body), decision.state, decision.short_body_state, reason
        )
        self.store.append_entry(entry)
        return [SkillChange(skill.id, action, reason)]

    def _update_rules(
        self, skill: SkillState, body: str, evaluation: SkillEvaluation
    ) -> list[SkillChange]:
        """Put new rules on trial for nominated labels, and replace rules that are superseded."""
        rules_by_label = skill.group_rules_by_failure_mode()
        nominations = evaluation.nominated_labels
        # A diagnosed symptom is never nominated, but the user's rule for it applies.
        symptoms = {label for label in self.catalogue if skill.symptom_counts.get(label, 0) > 1}
        other_labels = sorted((rules_by_label.keys() | symptoms) - nominations.keys())
        changes = []
        for label in [*nominations, *other_labels]:
            new_rules, replaced_rules = self._plan_rule_changes(
                skill, label, rules_by_label.get(label, []), body, is_nominated=label in nominations
            )
            for rule in replaced_rules:
                self.store.append_entry(structs.replace(rule, state="dropped", reason=""))
                changes.append(SkillChange(skill.id, "patch", f"{label}: replaced: {rule.text}"))
            for text, source in new_rules.items():
                reason = nominations.get(label, f"{label}: a better source")
                rule = self._append_rule(skill, label, text, source, state="trial", reason=reason)
                outcome = (
                    self._describe_held_rule(rule) if rule.state == "held" else f"on trial: {text}"
                )
                changes.append(SkillChange(skill.id, "patch", f"{reason}; {outcome}"))
        return changes

    def _plan_rule_changes(
        self,
        skill: SkillState,
        label: str,
        rules: list[RuleEntry],
        body: str,
        *,
        is_nominated: bool,
    ) -> tuple[dict[str, RuleSource], list[RuleEntry]]:
        """Return the new rules for `label`, as sources by text, and the `rules` to replace.

        A rule that lost its trial is never proposed again.
        """
        current_rules = [
            rule for rule in rules if rule.state != "dropped" and not rule.overrule_timestamp_us
        ]
        tried_rules = [rule for rule in rules if not rule.is_replaced]
        # The label's runs were forgotten, or their verdicts were revised.
        if label and not skill.get_label_count(label):
            return {}, current_rules
        if label in self.catalogue:
            texts = self.catalogue[label]
            tried_texts = {rule.text for rule in tried_rules}
            untried_texts = [text for text in texts if text not in tried_texts]
            replaced_rules = [rule for rule in current_rules if rule.text not in texts]
            return dict.fromkeys(untried_texts, "catalogue"), replaced_rules
        if any(rule.state == "held" for rule in current_rules):
            return {}, []
        removed_catalogue_rules = [rule for rule in current_rules if rule.source == "catalogue"]
        # Without `tried_rules`, every earlier rule was replaced before its trial ended.
        recurs_without_rule = not tried_rules and skill.get_label_count(label) > 1
        # A fallback rule can be replaced from a better source until it is kept.
        fallback_rules = [
            rule
            for rule in current_rules
            if rule.state == "trial" and rule.source in FALLBACK_SOURCES
        ]
        baseline_source: RuleSource | None
        if is_nominated or recurs_without_rule or removed_catalogue_rules:
            # Only a stumble's own guardrail or a writer can provide a rule for it.
            baseline_source = "advice" if label.startswith(STUMBLE_PREFIX) else None
        elif fallback_rules:
            baseline_source = cast(RuleSource, fallback_rules[0].source)
        else:
            return {}, []
        proposal = self.rule_generator.propose_rule(
            skill, label, body, tried_rules, baseline_source
        )
        if not proposal:
            return {}, removed_catalogue_rules
        text, source = proposal
        return {text: source}, removed_catalogue_rules + fallback_rules

    def _update_draws(self, skill: SkillState, body: str, evaluation: SkillEvaluation) -> None:
        """Choose the content of each variant's rendered files, and append it if it is due.

        If runs get individual draws, the files contain nothing that is on trial.
        """
        is_random = evaluation.has_active_trial and not _has_recent_individual_draw(skill)
        state_digest = compute_digest(
            {rule_id: decision.state for rule_id, decision in evaluation.rule_decisions.items()},
            body,
            evaluation.body_decision.state,
            evaluation.body_decision.short_body_state,
            is_random,
            size_bytes=6,
        )
        run_count = skill.observations.latest_run_number
        if any(rule.is_stumble_rule and rule.state == "trial" for rule in skill.rules.values()):
            run_count += skill.stumble_observations.latest_run_number
        for context in ("", *skill.split_contexts):
            previous_draw = skill.draws.get(context)
            if previous_draw and previous_draw.state_digest != state_digest:
                previous_draw = None
            if is_random:
                if previous_draw and run_count < previous_draw.drawn_after_run + RUNS_PER_DRAW:
                    continue
                rng = Random(compute_digest(self.seed, skill.id, context, run_count, state_digest))
                assignment = trial.draw_assignment(evaluation, context or None, "", rng)
                rule_ids = tuple(sorted(assignment.rule_ids))
            else:
                assignment = trial.get_default_assignment(evaluation)
                rule_ids = _select_beneficial_rule_ids(evaluation, assignment, context)
                if previous_draw and previous_draw.rule_ids == rule_ids:
                    continue
            draw = DrawEntry(
                skill.id,
                rule_ids,
                assignment.body_variant,
                context,
                is_random=is_random,
                state_digest=state_digest,
                drawn_after_run=run_count,
            )
            self.store.append_entry(draw)


def _has_recent_individual_draw(skill: SkillState) -> bool:
    """Return whether a recent run received an offer that was drawn for that run alone."""
    recent_runs = (
        *skill.observations.get_recent_observations(RECENT_RUN_COUNT),
        *skill.stumble_observations.get_recent_observations(RECENT_RUN_COUNT),
    )
    offers = (skill.offers.get(run.offer_id) for run in recent_runs)
    return any(offer and offer.channel == "run" for offer in offers)


def _select_beneficial_rule_ids(
    evaluation: SkillEvaluation, assignment: Assignment, context: str
) -> tuple[str, ...]:
    """Return the sorted ids of the assigned rules that help in `context`, or all if it is empty."""
    return tuple(
        rule_id
        for rule_id in sorted(assignment.rule_ids)
        if not context or context in evaluation.rule_decisions[rule_id].beneficial_contexts
    )


def _get_action_and_reason(evaluation: SkillEvaluation) -> tuple[PolicyAction, str]:
    """Return the action and its reason. Report compress as explore until a short body exists."""
    if evaluation.action == "compress" and evaluation.body_decision.short_body_state == "absent":
        return "explore", f"{evaluation.reason}, if a writer has one"
    return evaluation.action, evaluation.reason


def _build_selection(
    skill: SkillState, assignment: Assignment, channel: OfferChannel
) -> OfferSelection:
    rules = [rule for rule in skill.get_context_rules() if rule.id in assignment.rule_ids]
    is_empty = assignment.body_variant == "none" and not rules
    is_withdrawn = is_empty and skill.get_action() == "retire"
    template_name = "" if is_withdrawn else "SKILL.md.j2"
    return OfferSelection(rules, assignment.body_variant, template_name, channel)
