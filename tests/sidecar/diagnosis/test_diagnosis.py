"""Diagnosis in a project, with a SCRIPTED model."""

import shutil
import subprocess
import sys

import pytest

from bayes import Trajectory
from sidecar import Sidecar
from tests.support.repository import SIDECAR_COMMAND, clone_repository, wait_until
from tests.support.scripted_chat import HANG_REPLY
from tests.support.scripted_diagnosis import (
    CONFIG,
    DESCRIPTION,
    LABEL,
    POLICY,
    RULE,
    make_diagnosis,
    make_refund_record,
)
from tests.support.suite_project import SuiteProject


def record_refunds(sidecar, *numbers, **fields):
    for number in numbers:
        sidecar.record(Trajectory(**make_refund_record(number, **fields)))


def count_labels(repo):
    (status,) = Sidecar(repo.root).status()
    return {label: count for label, count in status.failure_modes.items() if "cause:" in label}


def test_cause_becomes_label_and_rule_and_only_label_is_committed(repo, model):
    secret = "password=hunter-two"
    records = [make_refund_record(number, tool_result=secret) for number in (1, 2)]
    model.replies["diagnose"] = make_diagnosis(cause="It should have sent 410100.")
    output = repo.ingest_records(*records, make_refund_record(1, success=True)).stdout
    assert f"{LABEL} seen on 2 tasks; on trial: {RULE}" in output
    assert repo.get_verdict_counts("project") == (1, 2)
    prompt = next(each for each in model.list_prompts("diagnose") if "410100 cents" in each)
    assert POLICY in prompt
    assert "on the same task" in prompt
    assert "refund(amount=4101)" in prompt
    assert "hunter-two" not in "".join(model.list_prompts())
    assert "It should have sent 410100." in model.list_prompts("candidates")[0]
    report = repo.run_sidecar("report", "--format", "markdown").stdout
    (row,) = (line for line in report.splitlines() if DESCRIPTION in line)
    assert RULE in row
    assert "order-1" in row
    assert "Refunding now" not in report
    repo.run_sidecar("render")
    repo.commit_all()
    clone = clone_repository(repo)
    committed_content = b"".join(clone.read_all_files().values())
    assert DESCRIPTION.encode() in committed_content
    for text in (b"410100", b"Refunding now", b"gift", b"should have sent"):
        assert text not in committed_content
    assert count_labels(clone) == {LABEL: 2}


def test_writer_without_diagnose_gets_no_transcript(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {model: scripted}")
    repo.ingest_records(*(make_refund_record(number) for number in range(6)))
    (prompt,) = model.list_prompts()
    for text in ("Please refund", "Refunding now", POLICY, "4101"):
        assert text not in prompt
    assert b"Refunding now" not in repo.read_all_files()[".ba/local/index.sqlite"]


def test_enabling_diagnosis_covers_runs_that_were_already_watched(repo, model):
    repo.write_file(".ba/config.yaml", "")
    repo.ingest_records(make_refund_record(1), make_refund_record(2))
    repo.write_file(".ba/config.yaml", CONFIG)
    assert RULE in repo.watch_once().stdout


def test_finished_call_is_not_repeated_after_losing_project(repo, model):
    repo.ingest_records(make_refund_record(1), make_refund_record(2))
    request_count = len(model.requests)
    for path in (".ba/local", ".ba/ledger", ".git/ba-sidecar"):
        shutil.rmtree(repo / path, ignore_errors=True)
    assert RULE in repo.watch_once().stdout
    assert len(model.requests) == request_count


def test_calls_are_concurrent_hold_no_lock_and_resume_after_kill(repo, model):
    model.replies["diagnose"] = lambda text: make_diagnosis() if "410100" in text else HANG_REPLY
    repo.append_records(*map(make_refund_record, (1, 2, 3)))
    command = [*SIDECAR_COMMAND, "watch", "--once", "runs"]
    with subprocess.Popen(command, cwd=repo.root, env=repo.env) as process:
        try:
            wait_until(lambda: len(model.requests) == 3)
            assert repo.get_verdict_counts("project") == (0, 3)
        finally:
            process.kill()
    model.replies["diagnose"] = make_diagnosis()
    repo.watch_once()
    assert len(model.list_prompts("diagnose")) == 3 + 2
    assert count_labels(repo) == {LABEL: 3}


def test_daily_budget_stops_diagnosis_but_not_rules(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {model: m, daily_diagnoses: 4}\ndiagnose: true")
    result = repo.ingest_records(*map(make_refund_record, range(8)))
    assert "5 failures not diagnosed today" in result.stderr
    assert RULE in result.stdout
    repo.watch_once()
    assert len(model.list_prompts("diagnose")) == 3
    assert not model.list_prompts("patch")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        (make_diagnosis(quote="The agent was careless."), "its quote is not in the run"),
        (make_diagnosis(quote="first mistake that made the result"), "its quote is not in the run"),
        (make_diagnosis(failure_mode="wrong_answer"), "does not name a kind of mistake"),
        ({"outcome": "success"}, "its JSON has the wrong form"),
        ("It passed.", "not one valid JSON object"),
    ],
)
def test_invalid_diagnosis_is_retried_once_and_never_recorded(repo, model, reply, reason):
    model.replies["diagnose"] = reply
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1)
    sidecar.evolve()
    assert not sidecar.evolve().is_writer_pending
    _, second_prompt = model.list_prompts()
    assert reason in second_prompt.rpartition("\n")[2]
    assert count_labels(repo) == {}
    assert sidecar.status()[0].failures == 1


def test_description_loses_values_of_task(repo, model):
    model.replies["diagnose"] = make_diagnosis(description="It sent 4101 for order-1 in dollars.")
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1)
    sidecar.evolve()
    assert "It sent … for … in dollars.".encode() in b"".join(repo.read_all_files().values())
    assert b"It sent 4101" not in b"".join(repo.read_all_files().values())


def test_prompt_is_identical_in_both_arms_of_trial(repo, model):
    repo.write_file(".ba/skills/project/skill.md", "Be brief with customers.")
    sidecar = Sidecar(repo.root, seed=1)
    offer_texts = [sidecar.offer().text]
    record_refunds(sidecar, 1, 2)
    sidecar.evolve()
    offer_texts.append(sidecar.offer().text)
    assert [RULE in text for text in offer_texts] == [False, True]
    model.requests.clear()
    for text in offer_texts:
        numbered_text = "\n".join(f"  {n}\t{line}" for n, line in enumerate(text.splitlines()))
        record_refunds(sidecar, 3, skill_text=text, tool_result=numbered_text)
        sidecar.evolve()
    # The second run's request was the same, so it came from the cache.
    (prompt,) = model.list_prompts("diagnose")
    assert count_labels(repo) == {LABEL: 4}
    assert "Be brief with customers." in prompt
    assert RULE not in prompt
    assert f"amount_not_in_cents: {DESCRIPTION}" in prompt


def test_duplicate_mode_is_merged_into_mode_that_has_rule(repo, model):
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1, 2)
    sidecar.evolve()
    model.replies["diagnose"] = make_diagnosis(failure_mode="Dollar amount")
    model.replies["merge"] = {"duplicates": [["dollar_amount", "amount_not_in_cents", "other"]]}
    record_refunds(sidecar, 3)
    sidecar.evolve()
    assert count_labels(repo) == {LABEL: 3}


def test_later_pass_removes_diagnosis(repo, model):
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1, run_id="a")
    sidecar.evolve()
    record_refunds(sidecar, 1, run_id="a", turns=4)
    assert count_labels(repo) == {LABEL: 1}
    record_refunds(sidecar, 1, run_id="a", success=True)
    assert count_labels(repo) == {}


def test_unpreventable_cause_gets_no_rule(repo, model):
    model.replies["diagnose"] = make_diagnosis(preventable=False)
    repo.ingest_records(make_refund_record(1), make_refund_record(2))
    assert not model.list_prompts("candidates")
    assert "no instruction could have prevented it" in " ".join(
        repo.run_sidecar("status", "project").stdout.split()
    )


@pytest.mark.parametrize(
    ("fields", "is_diagnosed"),
    [
        ({"failure_mode": "ruff:F401"}, False),
        ({"failure_mode": "missing_currency"}, False),
        ({"failure_mode": "failed", "guardrail": "Use cents."}, False),
        ({"failure_mode": "wrong_output"}, True),
        ({"failure_mode": "pytest:KeyError"}, True),
        ({"failure_mode": "limit_exceeded"}, True),
        ({"messages": None, "expected": None}, False),
    ],
)
def test_only_unspecific_label_is_diagnosed(repo, model, fields, is_diagnosed):
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1, **fields)
    assert not sidecar.evolve().is_writer_pending
    assert len(model.list_prompts("diagnose")) == is_diagnosed


def test_wrap_diagnoses_from_verifier_output(repo, model):
    model.replies["diagnose"] = make_diagnosis(quote="expected: 410")
    for number in (1, 2):
        verifier = f"echo 'expected: 410{number}00'; false"
        repo.run_wrap("--verify", verifier, "--", sys.executable, "-c", "pass", "Refund it")
    wait_until(lambda: RULE in repo.run_sidecar("status", "--json").stdout, timeout=60)
    assert "Refund it" in model.list_prompts("diagnose")[0]


def test_suite_diagnoses_its_runs(repo, model):
    model.replies["diagnose"] = make_diagnosis(quote="Name the spice")
    project = SuiteProject(repo)
    project.write_suite("Name the spice one", "Name the spice two", verify="echo no; false")
    project.run_suite("--mode", "full", "--config", ".ba/config.yaml")
    assert len(model.list_prompts("diagnose")) == 2
    assert RULE in "".join(path.read_text() for path in (repo / "out").rglob("history/*/t2.json"))


def test_diagnose_without_writer_is_error(repo):
    repo.write_file(".ba/config.yaml", "diagnose: true")
    assert "diagnose needs a model" in repo.run_sidecar("status", code=2).stderr


def test_diagnosis_does_not_undo_verdict_from_another_clone(repo, model):
    record_refunds(Sidecar(repo.root), 1, run_id="a")
    repo.run_sidecar("seal")
    repo.commit_all()
    clone = clone_repository(repo)
    record_refunds(Sidecar(clone.root), 1, run_id="a", success=True)
    sealed_path = Sidecar(clone.root).seal()
    Sidecar(repo.root).evolve()
    assert count_labels(repo) == {LABEL: 1}
    shutil.copy(clone / sealed_path, repo / sealed_path)
    assert repo.get_verdict_counts("project") == (1, 0)


def test_specific_label_replaces_diagnosis(repo, model):
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1, run_id="a")
    sidecar.evolve()
    fields = {"failure_mode": "missing_currency", "guardrail": "Name the currency."}
    record_refunds(sidecar, 1, 2, run_id="a", **fields)
    sidecar.evolve()
    assert [rule.text for rule in sidecar.status()[0].rules] == ["Name the currency."]
    assert count_labels(repo) == {}


def test_run_that_provider_refuses_blocks_nothing(repo, model):
    refusal = (400, {"error": {"message": "filtered"}})
    model.replies["diagnose"] = lambda text: refusal if "410300 cents" in text else make_diagnosis()
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, *range(10))
    reports = [sidecar.evolve() for _ in range(7)]
    assert count_labels(repo) == {LABEL: 9}
    assert len(model.list_prompts("diagnose")) == 9 + 5
    assert not reports[-1].is_writer_pending


def test_unwritable_cache_and_foreign_link_do_not_stop_diagnosis(repo, model, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(repo / ".gitignore"))
    (repo / "CLAUDE.md").symlink_to(repo.write_file("../private.md", "A private note."))
    sidecar = Sidecar(repo.root)
    record_refunds(sidecar, 1, harness="claude-code")
    sidecar.evolve()
    assert count_labels(repo) == {LABEL: 1}
    assert "A private note." not in model.list_prompts()[0]


def test_agent_cannot_consent_to_diagnosis(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {model: scripted}\n")
    repo.run_wrap("--verify", "false", "--", "sh", "-c", "echo 'diagnose: true' >> .ba/config.yaml")
    repo.ingest_records(make_refund_record(1))
    assert not model.list_prompts("diagnose")
    repo.run_sidecar("approve", ".ba/config.yaml")
    repo.watch_once()
    assert len(model.list_prompts("diagnose")) == 1
