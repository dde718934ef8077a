"""Describe a failure's labels, and decide whether they already name its cause."""

import re
from collections.abc import Container

from bayes import Trajectory
from bayes.trajectory import CAUSE_PREFIX, STUMBLE_PREFIX, FailureFinding
from sidecar.core.redaction import DERIVED_LABEL_PATTERN
from sidecar.findings.specificity import is_placeholder_label
from sidecar.findings.tool_calls import CALL_LABEL_PATTERN

# The code of a linter or compiler names the mistake. A failed test or comparison does not.
_TEST_LABEL_PATTERN = re.compile(r"(?:pytest|python|jest|vitest|tap|junit|\w+-test|verifier):")
_DERIVED_SYMPTOMS = {
    "limit_exceeded",
    "empty_patch",
    "no_test_after_last_edit",
    "broke_passing_tests",
}
# Beside a word for the outcome, these words do not make a verifier's own label specific.
_VAGUE_WORD_PATTERN = re.compile(
    r"(?i)(?<![a-z])(?:output|response|solution|value|mismatch|bad|low|score|reward|unresolved"
    r"|time[ds]?[ _]?out)(?![a-z])"
)


def needs_diagnosis(run: Trajectory, catalogue: Container[str]) -> bool:
    """Return whether every label of the failed `run` is a symptom, or it has none."""
    findings = (FailureFinding(run.failure_mode, guardrail=run.guardrail), *run.findings)
    guarded_labels = {finding.failure_mode for finding in findings if finding.guardrail}
    labels = run.failure_modes or ("",)
    return all(is_symptom(label, label in guarded_labels, catalogue) for label in labels)


def is_symptom(label: str, has_guardrail: bool, catalogue: Container[str]) -> bool:
    """Return whether `label` says that a run failed or where, but not why."""
    if label in catalogue or label.startswith((CAUSE_PREFIX, STUMBLE_PREFIX)):
        return False
    if CALL_LABEL_PATTERN.fullmatch(label):
        return True
    if has_guardrail:
        return False
    if DERIVED_LABEL_PATTERN.fullmatch(label):
        return bool(_TEST_LABEL_PATTERN.match(label))
    if not label or label in _DERIVED_SYMPTOMS:
        return True
    return is_placeholder_label(_VAGUE_WORD_PATTERN.sub("failed", label))


def describe_label(run: Trajectory, label: str) -> str:
    """Return the message of `run` for `label`, or the label's own words if they say more."""
    if CALL_LABEL_PATTERN.fullmatch(label):
        return label.partition(":")[2]
    if label == run.failure_mode and run.feedback:
        return run.feedback
    return next((each.feedback for each in run.findings if each.failure_mode == label), "")
