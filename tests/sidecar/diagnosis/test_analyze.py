"""`ba-sidecar analyze PATH`, with no model and with a SCRIPTED one."""

import json
import shlex

import pytest

from tests.support.repository import make_failure_record
from tests.support.scripted_diagnosis import (
    DESCRIPTION,
    LABEL,
    RULE,
    SECOND_RULE,
    make_diagnosis,
    make_refund_record,
)

ARGUMENTS = ("analyze", "runs", "--model", "scripted")


@pytest.fixture
def runs(repo, model):
    """Write three failures and a pass into a repository that is not a project."""
    (repo / ".ba/config.yaml").unlink()
    (repo / ".ba").rmdir()
    repo.append_records(*map(make_refund_record, (1, 2, 3)), make_refund_record(4, success=True))


def test_printed_command_puts_same_rule_on_trial_without_more_calls(repo, model, runs):
    files_before = repo.read_all_files()
    result = repo.run_sidecar(*ARGUMENTS)
    assert repo.read_all_files() == files_before
    text = " ".join(result.stdout.split())
    assert text.startswith("4 runs: 1 passed, 3 failed 1. amount_not_in_cents: 3 runs of 3 tasks")
    assert f"cause {DESCRIPTION}" in text
    assert f"rule {RULE}" in text
    assert "diagnosing 3 of 3 failures with scripted: about 3 calls" in result.stderr
    assert "made 5 model calls" in result.stderr
    for command in result.stderr.splitlines()[-1].split("&&"):
        output = repo.run_sidecar(*shlex.split(command)[1:]).stdout
    assert f"on trial: {RULE}" in output
    assert len(model.requests) == 5


def test_json_and_call_limit(repo, model, runs):
    repo.append_records(
        *(make_refund_record(n, failure_mode=f"pytest:case {n}") for n in range(5, 12))
    )
    result = json.loads(repo.run_sidecar(*ARGUMENTS, "--max-calls", "6", "--json").stdout)
    assert len(model.requests) == 6
    assert (result["runs"], result["failures"], result["undiagnosed"]) == (11, 10, 6)
    (mode,) = result["failure_modes"]
    expected = {"label": LABEL, "description": DESCRIPTION, "runs": 4, "tasks": 4, "rule": RULE}
    assert mode.items() >= expected.items()
    assert [example["quote"] for example in mode["examples"]] == ["Refunding now."] * 3


def test_failed_call_is_error_and_next_command_resumes(repo, model, runs):
    replies = dict(model.replies)
    model.replies["candidates"] = (401, {"error": {"message": "bad key"}})
    result = repo.run_sidecar(*ARGUMENTS, code=2)
    assert "bad key" in result.stderr
    assert "amount_not_in_cents" in result.stdout
    model.replies = replies
    assert "made 2 model calls" in repo.run_sidecar(*ARGUMENTS).stderr


def test_writer_alone_is_not_called(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {model: scripted}")
    fields = {"feedback": "The cell is empty.", "guardrail": "Re-read the cell."}
    repo.append_records(*(make_failure_record(f"order-{n}", **fields) for n in "12"))
    result = repo.run_sidecar("analyze", "runs")
    assert "rule     Re-read the cell." in result.stdout
    assert result.stderr.endswith("  ba-sidecar watch --once runs\n")
    assert not model.requests


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("writer: {model: other}", "already has another writer"),
        ("{review: true}", "cannot be extended"),
    ],
)
def test_init_keeps_config_that_it_cannot_extend(repo, config, message):
    repo.write_file(".ba/config.yaml", config)
    assert message in repo.run_sidecar("init", "--model", "m", "--diagnose", code=2).stderr
    assert repo.read_file(".ba/config.yaml") == config


def test_rules_of_project_are_hidden_from_model_and_not_proposed_again(repo, model):
    repo.ingest_records(make_refund_record(1), make_refund_record(2))
    repo.run_sidecar("drop", RULE)
    partial_file = json.dumps(f"## Learned rules\n\n- {RULE}\n\n")
    repo.append_records(make_refund_record(3, tool_result=partial_file))
    result = json.loads(repo.run_sidecar("analyze", "runs", "--json").stdout)
    assert result["failure_modes"][0]["rule"] == SECOND_RULE
    for text in (RULE, "Learned rules"):
        assert text not in model.list_prompts("diagnose")[-1]


def test_rejected_diagnosis_is_counted_and_retried(repo, model, runs):
    model.replies["diagnose"] = "Please log in."
    assert "3 of the failures not diagnosed" in repo.run_sidecar(*ARGUMENTS).stdout
    model.replies["diagnose"] = make_diagnosis()
    assert "amount_not_in_cents" in repo.run_sidecar(*ARGUMENTS).stdout
