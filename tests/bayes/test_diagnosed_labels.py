"""Trials of rules for diagnosed causes, in SIMULATED runs."""

from random import Random

from bayes import Trajectory
from bayes.trial import Assignment, ObservationWindow, RuleCandidate
from bayes.trial.sample import build_sample


def test_cause_does_not_disappear_when_diagnosis_stops():
    rng = Random(0)
    window = ObservationWindow()
    for run_number in range(1, 401):
        cause = rng.choice(("cause:units", "cause:order"))
        labels = (cause, "verifier:failed") if run_number <= 200 else ("verifier:failed",)
        offer_id = "" if run_number <= 200 else "treated"
        run = Trajectory(f"t{run_number}", success=run_number % 2 == 0, offer_id=offer_id)
        run.failure_modes = labels
        window.add_run(run, run_number)
    rule = RuleCandidate(id="r", label="cause:units", written_after_run=200, token_count=9)
    sample = build_sample(window, {"treated": Assignment(frozenset("r"))}, [rule], False)
    assert sample.failure_categories == {"cause:units", "cause:order"}
    before, after = (
        sum("cause:units" in row.failure_categories for row in rows)
        for rows in (sample.rows[:200], sample.rows[200:])
    )
    assert before == after == sample.task_counts_by_label["cause:units"]
