"""The experiment of `make bench-local`, with a SCRIPTED model."""

import json
import os
import re
import subprocess
import sys

import pytest

from bench.local.families import FAMILIES
from tests.support.repository import SOURCE_ROOT
from tests.support.scripted_chat import ScriptedChatServer, make_tool_call, make_tool_call_message
from tests.support.scripted_diagnosis import make_candidates, make_diagnosis

# For each family, a substitution that removes its convention from an expected answer.
VIOLATIONS = {
    "queries": (" AND deleted_at IS NULL", ""),
    "refunds": (r"(\d\d)$", r".\1"),
    "dates": (r"\.", "/"),
    "lists": (" ORDER BY name", ""),
    "settings": ("^APP_", ""),
    "contacts": ("(.*), (.*)", r"\2 \1"),
    "previews": (" LIMIT 5", ""),
}
QUERIES = FAMILIES["queries"]
# It is a valid reply to each kind of request: diagnosis, candidates and review.
WRITER_REPLY = (
    make_diagnosis(quote="deleted_at IS NULL", failure_mode="includes_deleted_rows")
    | make_candidates("Keep only rows where deleted_at IS NULL.")
    | {"problems": []}
)


def remove_convention(family_name, answer):
    return re.sub(*VIOLATIONS[family_name], answer)


def build_reply(request):
    """Answer a task of the queries family, correctly only if the skill states the convention."""
    if "tools" not in request:
        return {"content": json.dumps(WRITER_REPLY)}
    prompt = request["messages"][1]["content"]
    (answer,) = (task.answer for task in QUERIES.list_tasks() if task.question in prompt)
    if "deleted_at IS NULL" not in prompt:
        answer = remove_convention("queries", answer)
    return make_tool_call_message(make_tool_call("file_write", path="query.sql", content=answer))


@pytest.fixture
def chat():
    with ScriptedChatServer() as server:
        server.build_reply = build_reply
        yield server


def run_benchmark(chat, directory, *options):
    command = [sys.executable, "-m", "bench.local", "--model", "scripted"]
    command += ["--out", directory / "out", "--family", "queries", "--unseen", "1", *options]
    env = os.environ | {"OPENAI_BASE_URL": chat.url, "XDG_CACHE_HOME": str(directory / "cache")}
    return subprocess.run(command, cwd=SOURCE_ROOT, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("name", FAMILIES)
def test_tasks_are_unique_and_require_convention(name):
    family = FAMILIES[name]
    tasks = family.list_tasks()
    assert len({task.question for task in tasks}) == 14 + 25
    for task in tasks:
        assert family.is_equivalent(task.answer, task.answer)
        for wrong_answer in ("", "Done.", remove_convention(name, task.answer)):
            assert not family.is_equivalent(wrong_answer, task.answer)


def test_verifier_prints_only_expected_result(tmp_path):
    command = [sys.executable, "-m", "bench.local.families", "settings", "0"]
    env = os.environ | {"PYTHONPATH": str(SOURCE_ROOT)}
    options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
    expected = FAMILIES["settings"].list_tasks()[0].answer
    failure = subprocess.run(command, **options)
    assert (failure.returncode, failure.stdout + failure.stderr) == (1, f"expected: {expected}\n")
    (tmp_path / "settings.env").write_text(f"{expected}\n")
    success = subprocess.run(command, **options)
    assert (success.returncode, success.stdout + success.stderr) == (0, "")


def test_control_arms_resume_without_learning(chat, tmp_path):
    chat.build_reply = lambda request: (
        (401, {}) if len(chat.requests) == 2 else build_reply(request)
    )
    options = ["--arm", "none", "--arm", "placebo"]
    assert "provider error" in run_benchmark(chat, tmp_path, *options).stderr
    report = run_benchmark(chat, tmp_path, *options).stdout
    assert "| all | 0/1 (0% to 79%) | 0/1 (0% to 79%) | not run |" in report
    assert len(chat.requests) == 2 + 1
    assert f"- {QUERIES.placebo_rule}\n" in chat.get_initial_prompt()
    assert not (tmp_path / "out/queries/.ba").exists()


def test_learned_arm_is_compared_with_saved_control_arm(chat, tmp_path):
    run_benchmark(chat, tmp_path, "--arm", "none")
    report = run_benchmark(chat, tmp_path, "--arm", "learned", "--learning", "2").stdout
    assert "- Learning: 0/2 passed, 220 agent tokens" in report
    writer_call_count = sum("tools" not in request for request in chat.requests)
    assert f"- Model calls for diagnoses and rules: {writer_call_count}\n" in report
    assert "| all | 0/1 (0% to 79%) | not run | 1/1 (21% to 100%) | +1 -0, p = 1 |" in report
    assert sum("tools" in request for request in chat.requests) == 1 + 2 + 1
