"""The recurring labels that get no rule, and the status note that says why."""

import pytest

from bayes import Trajectory
from bayes.label_prevalence import UNTESTED_EDITS_KEY
from sidecar import Sidecar
from sidecar.project.config import Config
from tests.support.repository import make_failure_record, make_success_record

UNTESTED_LABEL = "no_test_after_last_edit"
with_each_policy = pytest.mark.parametrize("policy", ["trial", "paper"])


def evolve_labels(sidecar, *labels, **fields):
    """Record two failed tasks for each of `labels`, evolve, and return the skill's status."""
    for label in labels:
        for number in (1, 2):
            sidecar.record(Trajectory(**make_success_record(f"pass {label} {number}")))
            sidecar.record(Trajectory(**make_failure_record(f"{label} {number}", label, **fields)))
    sidecar.evolve()
    return sidecar.status()[0]


@with_each_policy
@pytest.mark.parametrize(
    "label",
    [
        *("verifier:failed", "verifier:silent", "verifier:wrong value", "go:failed"),
        *("verifier:failing tests", "verifier:should sum the prices", "tsc:TS2589"),
        *("pytest:TypeError", "pytest:assert list == list", "jest:toContain"),
        *("pytest:are missing", "pytest:command returned", "verifier:order total must be"),
        *("tests_failed", "unknown", "3 failed", "test_total", "tests/test_cart.py::test_total"),
    ],
)
def test_unspecific_label_gets_note_and_no_rule(policy, label):
    status = evolve_labels(Sidecar.in_memory(policy=policy), label, feedback="2 failed")
    assert status.rules == []
    (note,) = status.notes
    assert note.startswith("no rule, because the label names no specific mistake")
    assert label in note


def test_labels_with_one_cause_share_note():
    status = evolve_labels(Sidecar.in_memory(), "pytest:OSError", "pytest:TypeError")
    (note,) = status.notes
    assert note.endswith("pytest:OSError seen on 2 tasks; pytest:TypeError seen on 2 tasks")


def test_placeholder_label_with_specific_feedback_gets_rule():
    feedback = "The invoice has no currency column."
    (rule,) = evolve_labels(Sidecar.in_memory(), "failed", feedback=feedback).rules
    assert feedback in rule.text


@pytest.mark.parametrize("source", ["guardrail", "catalogue", "writer"])
def test_other_source_supplies_rule_for_unspecific_label(source):
    text = "Convert the price before you add it."
    config = Config(catalogue={"pytest:TypeError": [text]} if source == "catalogue" else {})
    writer = (lambda request: text) if source == "writer" else None
    guardrail = text if source == "guardrail" else ""
    sidecar = Sidecar.in_memory(config=config, writer=writer)
    (rule,) = evolve_labels(sidecar, "pytest:TypeError", guardrail=guardrail).rules
    assert (rule.text, rule.source) == (text, source)


@with_each_policy
@pytest.mark.parametrize(
    "labels",
    [
        ("pytest:KeyError", "python:KeyError"),
        ("mypy:name-defined", "ruff:F821"),
        ("pytest:header row is missing", "python:header row is missing"),
        ("blank output", "blank_output"),
    ],
)
def test_near_duplicate_gets_note_and_no_rule(policy, labels):
    sidecar = Sidecar.in_memory(policy=policy)
    evolve_labels(sidecar, *labels)
    sidecar.evolve()
    (status,) = sidecar.status()
    assert [rule.failure_mode for rule in status.rules] == [labels[0]]
    assert f"no rule, because it would repeat another rule: {labels[1]}" in status.notes[0]


def record_untested_runs(sidecar, untested_pass_count):
    """Record ten passes and ten failures, of which six had untested edits, and evolve."""
    for number in range(10):
        for record, is_untested in (
            (make_success_record(f"pass-{number}"), number < untested_pass_count),
            (make_failure_record(f"fail-{number}", f"unique_{number}"), number < 6),
        ):
            record["metadata"] = {"ending": "finished"}
            if is_untested:
                record["metadata"][UNTESTED_EDITS_KEY] = True
                if record["outcome"] == "failure":
                    record["failure_mode"] = UNTESTED_LABEL
            sidecar.record(Trajectory(**record))
    sidecar.evolve()
    return sidecar.status()[0]


@pytest.mark.parametrize("writer", [None, lambda request: "Run the tests."])
def test_label_common_in_passes_gets_no_rule(writer):
    status = record_untested_runs(Sidecar.in_memory(writer=writer), untested_pass_count=4)
    assert status.rules == []
    assert f"also common in runs that pass: {UNTESTED_LABEL}" in status.notes[0]


def test_label_rare_in_passes_gets_rule():
    status = record_untested_runs(Sidecar.in_memory(), untested_pass_count=3)
    assert [rule.failure_mode for rule in status.rules] == [UNTESTED_LABEL]
