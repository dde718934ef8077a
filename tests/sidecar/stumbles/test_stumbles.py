"""Tests for stumble detection, and for the labels, rules and costs that it yields."""

import json
import re
from random import Random

import pytest

from bayes.trajectory import StumbleRecord
from sidecar.ingest.batch import read_batch
from sidecar.ingest.inferred_verdicts import VerdictInferrer
from sidecar.stumbles import detect_stumbles
from tests.sidecar.stumbles.cases import (
    HARMLESS_CASES,
    NO_PACKAGE_OUTPUT,
    STUMBLE_CASES,
    UNQUOTABLE_CASES,
    UV_RULES,
)
from tests.support.conversations import (
    PROJECT_DIRECTORY,
    STUMBLE_RULE,
    STUMBLE_STEPS,
    CommandStep,
    EditStep,
    make_claude_transcript,
    make_codex_transcript,
    make_not_found_step,
)
from tests.support.repository import SAMPLES_DIRECTORY, to_jsonl
from wrappers.episode import merge_episodes
from wrappers.reader_protocol import ReadCursor
from wrappers.readers.claude_code import read_episodes

NON_STUMBLE_CASES = HARMLESS_CASES | UNQUOTABLE_CASES


def read_directory_runs(directory):
    return read_batch([str(directory)], pass_mark=1).runs


def write_history(repo, *conversations, working_directory=None):
    """Write `conversations` to the Claude Code history of `repo`, and return its directory."""
    for turns in conversations:
        text = make_claude_transcript(*turns, working_directory=working_directory or str(repo.root))
        session_id = json.loads(text.partition("\n")[0])["sessionId"]
        repo.write_file(f"../home/.claude/projects/-project/{session_id}.jsonl", text)
    return f"{repo.env['HOME']}/.claude/projects"


@pytest.fixture(params=[make_claude_transcript, make_codex_transcript])
def read_turns(request, tmp_path):
    """Return a function that writes `turns` as a transcript and returns the runs in it."""

    def read_turns(*turns):
        (tmp_path / "a.jsonl").write_text(request.param(*turns))
        return read_directory_runs(tmp_path)

    return read_turns


@pytest.mark.parametrize("name", STUMBLE_CASES)
def test_stumble_has_label_and_rule(read_turns, name):
    case = STUMBLE_CASES[name]
    (run,) = read_turns(case.steps)
    rules = {
        stumble.failure_mode.removeprefix("stumble:"): stumble.guardrail for stumble in run.stumbles
    }
    assert rules == case.expected_rules


@pytest.mark.parametrize("name", NON_STUMBLE_CASES)
def test_harmless_or_unquotable_failure_is_not_stumble(read_turns, name):
    assert read_turns(NON_STUMBLE_CASES[name])[0].stumbles == ()


def test_fuzzed_commands_yield_only_plain_rules(tmp_path):
    rng = Random(0)
    step_lists = [*(case.steps for case in STUMBLE_CASES.values()), *UNQUOTABLE_CASES.values()]
    noise = [*"'\"`$(){}|&;<>\\\n\0 @é", "cd ", "cd /\0 && ", "export ", "sudo ", "&& "]

    def mutate_step(step):
        if isinstance(step, EditStep) or rng.random() < 0.5:
            return step
        command = step.command
        index = rng.choice([0, rng.randrange(len(command)), len(command)])
        return step._replace(command=command[:index] + rng.choice(noise) + command[index:])

    turns = [list(map(mutate_step, rng.choice(step_lists))) for _ in range(1000)]
    (tmp_path / "a.jsonl").write_text(make_claude_transcript(*turns))
    inferrer = VerdictInferrer("pytest", PROJECT_DIRECTORY)
    batch = read_batch([str(tmp_path)], pass_mark=1, inferrer=inferrer)
    rules = {stumble.guardrail for run in batch.runs for stumble in run.stumbles}
    assert batch.problems == []
    assert len(batch.runs) == 1000
    assert len(rules) > 10
    unsafe_pattern = r"""sudo|[^\w ./:=&`;,'"-]"""
    assert [rule for rule in rules if re.search(unsafe_pattern, rule, re.ASCII)] == []


def test_each_model_call_is_charged_once(read_turns):
    steps = [
        make_not_found_step("pytest"),
        CommandStep("python3 -m pytest", 1, "/usr/bin/python3: No module named pytest"),
        CommandStep("cat Makefile"),
        CommandStep("make test"),
        CommandStep("ls"),
    ]
    (run,) = read_turns(steps)
    assert [(stumble.calls, stumble.tokens) for stumble in run.stumbles] == [(1, 1000), (2, 2000)]
    assert run.stumbles[1].guardrail == "Run `make test`; `python3 -m pytest` is not found here."


def test_conversation_is_one_task_until_commit(read_turns):
    commit = CommandStep("git commit -am done")
    first, second, third = read_turns([EditStep()], [commit], [EditStep()])
    assert first.task_id == second.task_id
    assert second.task_id != third.task_id


def test_merged_turns_keep_call_costs(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text(make_claude_transcript([CommandStep("ls")] * 3, STUMBLE_STEPS))
    episode = merge_episodes(list(read_episodes(path, ReadCursor())))
    (stumble,) = detect_stumbles(episode)
    expected_rule = UV_RULES["pytest not found"]
    assert stumble == StumbleRecord("stumble:pytest not found", expected_rule, calls=1, tokens=1000)


@pytest.mark.parametrize("fields", [{"run_in_background": True}, {"backgroundTaskId": "b1"}])
def test_background_command_is_not_replacement(tmp_path, fields):
    rows = [json.loads(line) for line in make_claude_transcript(STUMBLE_STEPS).splitlines()]
    tool_use_row, tool_result_row = rows[-3:-1]
    tool_use_row["message"]["content"][0]["input"] |= fields
    tool_result_row["toolUseResult"] = fields
    (tmp_path / "a.jsonl").write_text(to_jsonl(*rows))
    assert read_directory_runs(tmp_path)[0].stumbles == ()


@pytest.mark.parametrize(
    "sample",
    [
        "mini-swe-agent/success.traj.json",
        "mini-swe-agent/v1_success.traj.json",
        "gemini-cli/success.session.jsonl",
    ],
)
def test_stumble_is_detected_in_other_harnesses(tmp_path, sample):
    text = (SAMPLES_DIRECTORY / sample).read_text()
    text = text.replace("cat: missing.txt: No such file or directory", "sh: 1: pytest: not found")
    text = text.replace("cat missing.txt", "pytest")
    text = text.replace("echo hello > out.txt", "uv run pytest")
    (tmp_path / sample.partition("/")[2]).write_text(text)
    (run,) = read_directory_runs(tmp_path)
    (stumble,) = run.stumbles
    assert stumble.guardrail == UV_RULES["pytest not found"]
    assert stumble.calls == 1
    assert 0 < stumble.tokens < run.total_tokens


@pytest.mark.parametrize(
    "sample", ["claude-code/headless-stream.jsonl", "codex/headless-exec.jsonl"]
)
def test_stumble_is_detected_in_headless_output(tmp_path, sample):
    text = (SAMPLES_DIRECTORY / sample).read_text().replace("F     ", "sh: 1: pytest: not found\\n")
    before, after = re.split(r"(?=\.       )", text, maxsplit=1)
    index = before.rindex("pytest -q")
    (tmp_path / "a.jsonl").write_text(f"{before[:index]}uv run {before[index:]}{after}")
    stumbles = read_directory_runs(tmp_path)[0].stumbles
    assert [stumble.guardrail for stumble in stumbles] == list(UV_RULES.values())


def test_stumble_is_detected_in_genericagent_log(tmp_path):
    text = next((SAMPLES_DIRECTORY / "genericagent/success").glob("model_responses*")).read_text()
    text = text.replace("cat: missing.txt: No such file or directory", "sh: 1: pytest: not found")
    text = text.replace("cat missing.txt", "pytest").replace("echo hello > out.txt", "tox")
    (tmp_path / "model_responses_1.txt").write_text(text)
    (stumble,) = read_directory_runs(tmp_path)[0].stumbles
    assert stumble.guardrail == "Run `tox`; `pytest` is not found here."
    assert stumble.calls == 1


def test_rule_names_directory_relative_to_project_root(repo):
    steps = [CommandStep("npm test", 254, NO_PACKAGE_OUTPUT), CommandStep("cd ../web && npm test")]
    write_history(repo, [steps], [steps], working_directory=f"{repo.root}/docs")
    assert "Run 'npm test' from the folder 'web';" in repo.run_sidecar("stumbles").stdout


def test_deleted_worktree_is_treated_as_project_root(repo):
    steps = STUMBLE_CASES["wrong directory"].steps
    write_history(repo, [steps], [steps], working_directory=f"{repo.root}/.claude/worktrees/two")
    assert "Run 'npm test' from the folder 'web';" in repo.run_sidecar("stumbles").stdout


def test_stumbles_are_unknown_without_exit_statuses():
    assert read_directory_runs(SAMPLES_DIRECTORY / "harbor/success")[0].stumbles is None


def test_stumbles_command_reports_history_without_writing(repo):
    lint_steps = STUMBLE_CASES["lint error"].steps
    search_steps = STUMBLE_CASES["missing search tool"].steps
    write_history(repo, [lint_steps], [lint_steps], working_directory="/elsewhere")
    history_directory = write_history(
        repo, [STUMBLE_STEPS, STUMBLE_STEPS], [STUMBLE_STEPS], [search_steps]
    )
    files_before = repo.read_all_files()
    result = repo.run_sidecar("stumbles")
    assert result.stdout == (
        "4 runs: 1 recurring stumble, and 1 seen on one task only\n\n"
        "pytest not found: 3 runs of 2 tasks, 3 calls, 3,000 tokens, last 2026-09-21\n"
        f"  {STUMBLE_RULE}\n"
        "Tokens include cached input.\n"
    )
    summary = json.loads(repo.run_sidecar("stumbles", history_directory, "--json").stdout)
    (row,) = summary["stumbles"]
    assert row["failure_mode"] == "stumble:pytest not found"
    assert row["tasks"] == 2
    assert row["rule"] == STUMBLE_RULE
    assert repo.read_all_files() == files_before
    suggested_arguments = re.search("ba-sidecar (watch .*)", result.stderr)[1].split()
    repo.run_sidecar(*suggested_arguments)
    assert [rule["text"] for rule in repo.get_skills()["project"]["rules"]] == [STUMBLE_RULE]


def test_costliest_single_stumbles_are_shown_if_nothing_recurs(repo):
    slow_steps = [make_not_found_step("rg x"), CommandStep("ls"), CommandStep("grep -r x .")]
    write_history(repo, [STUMBLE_STEPS], [slow_steps])
    result = repo.run_sidecar("stumbles")
    assert result.stdout.splitlines()[2:6] == [
        "Nothing recurs. The costliest single stumbles:",
        "rg not found: 1 run of 1 task, 2 calls, 2,000 tokens, last 2026-09-21",
        "  Run 'grep'; 'rg' is not found here.",
        "pytest not found: 1 run of 1 task, 1 call, 1,000 tokens, last 2026-09-21",
    ]
    assert "on trial" not in result.stderr


def test_generic_stumble_is_listed_last_and_gets_no_rule(repo):
    generic_steps = STUMBLE_CASES["test regression"].steps
    history_directory = write_history(repo, *[[generic_steps], [STUMBLE_STEPS]] * 3)
    summary = json.loads(repo.run_sidecar("stumbles", "--json").stdout)
    assert [(row["failure_mode"], row["rule"]) for row in summary["stumbles"]] == [
        ("stumble:pytest not found", STUMBLE_RULE),
        ("stumble:pytest:NameError", ""),
    ]
    repo.watch_once(history_directory)
    assert [rule["text"] for rule in repo.get_skills()["project"]["rules"]] == [STUMBLE_RULE]


def test_missing_history_error_lists_searched_directories(repo):
    assert ".codex/sessions; name a directory" in repo.run_sidecar("stumbles", code=2).stderr


def test_harmless_failures_and_single_conversation_yield_no_rule(repo):
    harmless_conversations = [[steps] for steps in HARMLESS_CASES.values()] * 3
    history_directory = write_history(repo, *harmless_conversations, [STUMBLE_STEPS] * 3)
    for name in "abc":
        text = (SAMPLES_DIRECTORY / "claude-code/api-error.jsonl").read_text()
        repo.write_file(f"runs/{name}.jsonl", re.sub(r'"(id|uuid)":"', rf'"\1":"{name}', text))
    repo.watch_once(history_directory)
    skill = repo.get_skills()["project"]
    assert skill["rules"] == []
    assert skill["errors"] == 3
    assert skill["unverified"] == len(harmless_conversations) + 3
