"""Get new text for a skill from the best available source."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from bayes.label_prevalence import is_common_in_passes
from bayes.ledger_entries import RuleEntry, RuleSource
from bayes.skill_state import MAX_EXAMPLES, SkillState
from bayes.trajectory import CAUSE_PREFIX
from bayes.trial.sample import MIN_DOMINANT_SHARE
from sidecar.core import redaction
from sidecar.writers import WriterRequest
from sidecar.writers.request_queue import WriterRequestQueue
lazy from sidecar.findings.advice import get_advice_key, get_builtin_rule, get_remedy
lazy from sidecar.writers.fallback_rules import build_fallback_rule
lazy from sidecar.writers.validation import normalize_words

RULE_SOURCES_BY_PRIORITY: tuple[RuleSource, ...] = get_args(RuleSource)
# The sources whose text ba-sidecar generates without a model.
FALLBACK_SOURCES = RULE_SOURCES_BY_PRIORITY[RULE_SOURCES_BY_PRIORITY.index("advice") :]
RECENT_RUN_COUNT = 30
UNPREVENTABLE_NOTE = "no rule, because no instruction could have prevented it"

_ALTERNATIVES = "add a guardrail, a catalogue entry or a writer"


class RuleGenerator:
    """Proposes rules from the verifier's guardrails, the writer, or built-in fallback text."""

    def __init__(
        self, request_queue: WriterRequestQueue, verifier: str = "", directory: Path | None = None
    ) -> None:
        self._verifier = (verifier, directory)  # a command, and the directory in which it runs
        self._request_queue = request_queue
        # Set while runs await diagnosis. Given a label and whether it has a guardrail, it returns
        # whether a diagnosis would replace that label.
        self.awaits_diagnosis: Callable[[str, bool], bool] | None = None

    @property
    def has_writer(self) -> bool:
        return self._request_queue.writer is not None

    def propose_rule(
        self,
        skill: SkillState,
        label: str,
        body: str,
        tried_rules: Sequence[RuleEntry],
        baseline_source: RuleSource | None,
    ) -> tuple[str, RuleSource] | None:
        """Return the text and source of a rule for `label` that is not in `tried_rules`, or None.

        If `baseline_source` is given, only sources of higher priority are used.
        """
        if self._describe_diagnosis_obstacle(skill, label):
            return None
        sources = RULE_SOURCES_BY_PRIORITY
        if baseline_source:
            sources = sources[: sources.index(baseline_source)]
        labels = [label] if label else _get_recent_labels(skill)
        tried_texts = tuple(rule.text for rule in tried_rules)
        if "guardrail" in sources and (text := _find_guardrail(skill, labels, tried_texts)):
            return text, "guardrail"
        if self._is_uninformative(skill, label):
            return None
        if self._request_queue.writer:
            if "writer" not in sources:
                return None
            task_ids, examples = _collect_feedback(skill, labels)
            current_rules = [rule for rule in skill.get_context_rules() if rule.state != "dropped"]
            request = WriterRequest(
                kind="patch",
                skill_id=skill.id,
                body=body,
                failure_mode=label,
                feedback=examples[0] if examples else "",
                examples=examples,
                tried=tried_texts,
                rules=tuple(rule.text for rule in current_rules),
                excerpts=self._request_queue.excerpt_loader(skill.id, labels),
                tasks=task_ids,
            )
            text = self._request_queue.pop_reply_or_enqueue(request)
            return (text, "writer") if text else None
        # Without a writer, each label gets only one fallback rule.
        has_tried_fallback = any(
            rule.source in FALLBACK_SOURCES and rule.source != baseline_source
            for rule in tried_rules
        )
        if not label or has_tried_fallback:
            return None
        proposal = _build_rule_without_writer(skill, label, *self._verifier)
        if not proposal or _is_duplicate(skill, label, proposal[0]):
            return None
        text, source = proposal
        return (text, source) if source in sources and text not in tried_texts else None

    def request_short_body(self, skill: SkillState, body: str) -> str:
        """Return the writer's shorter version of `body`, or "" if there is none yet."""
        # The writer gets only redacted text, so its version would lose the secrets.
        if redaction.redact_secrets(body) != body:
            return ""
        return self._request_queue.pop_reply_or_enqueue(WriterRequest("compress", skill.id, body))

    def explain_missing_rules(
        self, skill: SkillState, reasons_by_label: Mapping[str, str]
    ) -> dict[str, str]:
        """Return a note for each nominated label in `reasons_by_label` that has no live rule.

        Labels that lack a rule for the same cause share one note.
        """
        covered_labels = {
            rule.failure_mode for rule in skill.rules.values() if rule.state != "dropped"
        }
        labels_by_cause: dict[str, list[str]] = {}
        for label in reasons_by_label:
            if label not in covered_labels:
                cause = self.describe_missing_rule(skill, label)
                labels_by_cause.setdefault(cause, []).append(label)
        notes: dict[str, str] = {}
        for cause, labels in labels_by_cause.items():
            reasons = "; ".join(reasons_by_label[label] for label in labels)
            notes |= dict.fromkeys(labels, f"{cause}: {reasons}")
        return notes

    def _describe_diagnosis_obstacle(self, skill: SkillState, label: str) -> str:
        """Return why diagnosis rules out a rule for `label`, or "" if it does not."""
        if label in skill.symptom_counts:
            return "no rule, because the diagnosed causes of these failures get rules"
        if self.awaits_diagnosis and self.awaits_diagnosis(label, label in skill.guardrails):
            return "waiting for diagnosis"
        if not skill.is_preventable(label):
            return UNPREVENTABLE_NOTE
        if label.startswith(CAUSE_PREFIX) and not self.has_writer:
            return "no rule, because a diagnosed cause needs a writer"
        return ""

    def describe_missing_rule(
        self, skill: SkillState, label: str, writer_note: str = "waiting for the writer"
    ) -> str:
        """Return why `propose_rule` has no rule for `label`, or `writer_note` for a writer."""
        if obstacle := self._describe_diagnosis_obstacle(skill, label):
            return obstacle
        if self._is_uninformative(skill, label):
            return "no rule, because it is also common in runs that pass"
        if self.has_writer:
            return writer_note
        proposal = _build_rule_without_writer(skill, label, *self._verifier) if label else None
        if not proposal:
            return f"no rule, because the label names no specific mistake ({_ALTERNATIVES})"
        if _is_duplicate(skill, label, proposal[0]):
            return "no rule, because it would repeat another rule"
        return f"no rule text is available ({_ALTERNATIVES})"

    def _is_uninformative(self, skill: SkillState, label: str) -> bool:
        """Return whether `label` does not distinguish failures from passes."""
        belief = skill.get_belief()
        if not is_common_in_passes(belief, label):
            return False
        # A dominant label stands for any failure, so a writer needs it to get a request at all.
        label_total = sum(belief.failure_modes.values())
        is_dominant = skill.get_label_count(label) >= MIN_DOMINANT_SHARE * label_total
        return not (self.has_writer and is_dominant)


def _get_recent_labels(skill: SkillState) -> list[str]:
    """Return the labels of recent failures, latest first, for use when no label recurs."""
    labels: list[str] = []
    for run in skill.get_recent_observations(RECENT_RUN_COUNT):
        if run.failed:
            labels += run.labels or [""]
    return list(dict.fromkeys(labels))


def _find_guardrail(skill: SkillState, labels: Sequence[str], tried_texts: Sequence[str]) -> str:
    """Return the most common guardrail for `labels` that is not in `tried_texts`, or ""."""
    guardrails = [text for label in labels for text in skill.guardrails.get(label, {}).values()]
    # Sorting breaks ties between equally common guardrails.
    for guardrail, _ in Counter(sorted(guardrails)).most_common():
        text = redaction.escape_directives(guardrail)
        if text not in tried_texts:
            return text
    return ""


def _collect_feedback(
    skill: SkillState, labels: Sequence[str]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return up to `MAX_EXAMPLES` task ids for `labels`, and the verifier's message for each."""
    examples = []
    for label in labels:
        examples += sorted(skill.feedback.get(label, {}).items())
    del examples[MAX_EXAMPLES:]
    task_ids = tuple(task_id for task_id, _ in examples)
    messages = tuple(message for _, message in examples)
    return task_ids, messages


def _build_rule_without_writer(
    skill: SkillState, label: str, verifier: str, directory: Path | None
) -> tuple[str, RuleSource] | None:
    """Return the built-in rule for `label`, else one from the verifier's feedback, else None."""
    _, examples = _collect_feedback(skill, [label])
    if builtin_text := get_builtin_rule(label, examples, verifier, directory):
        return redaction.escape_directives(builtin_text), "advice"
    if redaction.DERIVED_LABEL_PATTERN.fullmatch(label):
        return None
    proposal = build_fallback_rule(label, examples)
    return proposal and (redaction.escape_directives(proposal[0]), proposal[1])


def _is_duplicate(skill: SkillState, label: str, text: str) -> bool:
    """Return whether a rule for another label already gives the advice in `text`.

    A rule that lost its trial, or that a user dropped, counts too.
    """
    advice_key = get_advice_key(label)
    wordings = [normalize_words(wording) for wording in (text, get_remedy(label)) if wording]
    return any(
        normalize_words(rule.text) in wordings
        or (rule.source == "advice" and get_advice_key(rule.failure_mode) == advice_key)
        for rule in skill.rules.values()
        if rule.failure_mode != label and not rule.is_replaced
    )
