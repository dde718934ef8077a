"""Real agents under ba-wrap, against a scripted model."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pexpect
import pytest

from tests.harnesses.agents import (  # noqa: F401
    CLAUDE_COMMAND,
    CODEX_COMMAND,
    MINI_COMMAND,
    VERIFY_ARGUMENTS,
    agent,
    model,
    read_run_entries,
)
from tests.harnesses.scripted_model import RULE
from tests.support.repository import WRAP_COMMAND, make_failure_record, wait_until

SPECIAL_CHARACTERS_TEXT = "Use ${{ secrets.X }}, {% raw %}, \"quotes\", \\n, 'é' and 😀."


def test_two_matching_failures_add_rule_to_third_request(repo, model, agent):
    repo.write_file(".ba/skills/project/skill.md", SPECIAL_CHARACTERS_TEXT)
    for task in "12":
        assert "failed: xml_tags" in repo.run_wrap(*VERIFY_ARGUMENTS, "--", *agent(task)).stderr
        assert (model.was_sent(SPECIAL_CHARACTERS_TEXT), model.was_sent(RULE)) == (True, False)
    repo.run_wrap(*VERIFY_ARGUMENTS, "--check", "--", *agent("3"))
    assert model.was_sent(RULE)
    assert repo.get_verdict_counts("project") == (1, 2)
    assert repo.get_token_counts() == model.get_token_counts()
    assert sum(entry["run"]["turns"] for entry in read_run_entries(repo)) == len(model.calls)
    assert model.was_sent(read_run_entries(repo)[-1]["run"]["model"].removeprefix("openai/"))
    effect = repo.get_skills()["project"]["rules"][0]["effect"]
    assert (effect["runs_without"], effect["runs_with"]) == (2, 1)
    # Reading the harness's transcripts as well must not count any run twice.
    repo.run_sidecar("watch", "--once", str(repo.root.parent))
    assert repo.get_outcome_counts() == [1, 2, 0, 0]
    assert repo.get_token_counts() == model.get_token_counts()


def test_provider_error_is_not_a_failure(repo, model, agent):
    result = repo.run_wrap(*VERIFY_ARGUMENTS, "--check", "--", *agent("OUTAGE"), code=2)
    assert "errored: provider error" in result.stderr
    assert repo.get_skills()["project"]["errors"] == 1
    assert repo.get_verdict_counts("project") == (0, 0)


def test_interrupt_is_not_a_failure(repo, model, agent):
    command = [*WRAP_COMMAND, *VERIFY_ARGUMENTS, "--", *agent("HANG")]
    process = subprocess.Popen(
        command, cwd=repo.root, env=repo.env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    assert model.hanging.wait(60)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert repo.get_skills()["project"]["errors"] == 1
    assert repo.get_verdict_counts("project") == (0, 0)


def test_parallel_runs_find_their_transcripts(repo, model, agent):
    command = [*WRAP_COMMAND, "--verify", "true", "--", *agent("same")]
    repo.run_wrap("--verify", "true", "--", *agent("first, so that the agent sets itself up"))
    options = {
        "cwd": repo.root,
        "env": repo.env,
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.DEVNULL,
    }
    processes = [subprocess.Popen(command, **options) for _ in range(3)]
    assert [process.wait() for process in processes] == [0] * 3
    assert repo.get_verdict_counts("project") == (4, 0)
    assert repo.get_token_counts() == model.get_token_counts()


@pytest.mark.parametrize(
    ("first_command", "resume_command"),
    [
        (CLAUDE_COMMAND, [*CLAUDE_COMMAND, "-c"]),
        (CLAUDE_COMMAND, [*CLAUDE_COMMAND, "--continue", "--fork-session"]),
        (CLAUDE_COMMAND, [*CLAUDE_COMMAND, "--resume", "ID"]),
        (CODEX_COMMAND, [*CODEX_COMMAND, "resume", "--last"]),
        (CODEX_COMMAND, [*CODEX_COMMAND, "resume", "ID"]),
        (CODEX_COMMAND, [*CODEX_COMMAND, "fork", "ID"]),
    ],
)
def test_resumed_conversation_counts_new_turns_under_original_offer(
    repo, model, first_command, resume_command
):
    repo.write_file(".ba/skills/project/skill.md", "Old words.")
    repo.run_wrap("--verify", "true", "--", *first_command, "TASK: one")
    (transcript,) = Path(repo.env["HOME"]).rglob("*-*-*-*-*.jsonl")
    repo.write_file(".ba/skills/project/skill.md", "New words.")
    resume_command = [
        transcript.stem[-36:] if argument == "ID" else argument for argument in resume_command
    ]
    repo.run_wrap("--verify", "true", "--", *resume_command, "TASK: two")
    assert repo.get_token_counts() == model.get_token_counts()
    first_entry, second_entry = read_run_entries(repo)
    assert (first_entry["run"]["turns"], second_entry["run"]["turns"]) == (2, 2)
    assert (model.was_sent("Old words."), model.was_sent("New words.")) == (True, False)
    assert first_entry["offers"] == second_entry["offers"] != {"project": ""}


def test_claude_code_subagent_tokens_are_counted(repo, model):
    repo.run_wrap("--verify", "true", "--", *CLAUDE_COMMAND, "TASK: DELEGATE")
    assert (len(model.calls), repo.get_token_counts()) == (3, model.get_token_counts())


@pytest.mark.parametrize(
    ("command", "path", "content"),
    [
        ([*CLAUDE_COMMAND, "--append-system-prompt", "User text."], "x", ""),
        ([*CLAUDE_COMMAND, "--append-system-prompt-file=x"], "x", "User text."),
        ([*CODEX_COMMAND, "-c", "developer_instructions=User text."], "x", ""),
        (["codex", "-c", 'developer_instructions="User text."', *CODEX_COMMAND[1:]], "x", ""),
        (
            [*CODEX_COMMAND, "-p", "x"],
            "../home/.codex/x.config.toml",
            'developer_instructions = "User text."',
        ),
        (CODEX_COMMAND, ".codex/config.toml", 'developer_instructions = "User text."'),
    ],
)
def test_user_instructions_are_preserved(repo, model, command, path, content):
    repo.write_file(".ba/skills/project/skill.md", "Skill text.")
    repo.write_file(path, content)
    repo.run_sidecar(*command[1:], "TASK: bare", command=command[:1])
    assert model.was_sent("User text.")
    repo.run_wrap("--", *command, "TASK: wrapped")
    assert [model.calls[-1]["request"].count(text) for text in ("User text.", "Skill text.")] == [
        1,
        1,
    ]


@pytest.mark.parametrize("configs", [[], ["-c", "swebench.yaml", "-c", "environment.cwd=."]])
def test_batch_records_each_instance_and_accepts_later_verdicts(repo, model, configs):
    repo.write_file(".ba/skills/project/skill.md", SPECIAL_CHARACTERS_TEXT)
    repo.write_file(".ba/config.yaml", "verify: 'false'")
    tasks = {"a-1": "TASK: one", "a-2": "TASK: two", "a-3": "TASK: OUTAGE"}
    rows = (
        {"instance_id": instance_id, "problem_statement": text}
        for instance_id, text in tasks.items()
    )
    repo.append_records(*rows, destination="data/test.jsonl")
    if not configs:
        # The default config names a directory in a container, so no command can run.
        repo.write_file(
            "limit.yaml", "agent: {step_limit: 2, system_template: You are a helpful one}"
        )
        configs = ["-c", "swebench", "-c", "limit.yaml"]
    command = ["mini-extra", "swebench", "--subset", "./data", "--split", "test", "-o", "batch"]
    command += [*MINI_COMMAND[1:3], "--environment-class", "local", *configs]
    assert "3 runs: 1 errored, 2 unverified" in repo.run_wrap("--", *command).stderr
    assert model.was_sent(SPECIAL_CHARACTERS_TEXT)
    assert model.was_sent("You are a helpful")
    assert "produced no runs" in repo.run_wrap("--", *command).stderr
    repo.write_file("batch/a-1/a-1.verdict.json", '{"success": true}')
    summary = {"resolved_ids": [], "unresolved_ids": [], "empty_patch_ids": ["a-2", "a-3"]}
    repo.write_file("openai__gpt-4o-mini.run.json", json.dumps(summary))
    repo.run_sidecar("watch", "--once", ".")
    assert repo.get_verdict_counts("project") == (1, 1)
    assert repo.get_token_counts() == model.get_token_counts()
    assert {entry["run"]["task_id"] for entry in read_run_entries(repo)} == set(tasks)
    assert all(
        model.was_sent(f"Offer: {entry['offers']['project']}") for entry in read_run_entries(repo)
    )


@pytest.mark.parametrize(
    ("prompt", "expected_message"), [("go", "failed: xml_tags"), ("CHAT", "changed nothing")]
)
def test_codex_interactive_session(repo, model, prompt, expected_message):
    arguments = [*VERIFY_ARGUMENTS, "--", "codex", "-s", "workspace-write"]
    env = repo.env | {"TERM": "xterm-256color"}
    terminal = pexpect.spawn(
        WRAP_COMMAND[0], arguments, cwd=repo.root, env=env, dimensions=(30, 100), timeout=30
    )
    terminal.expect("scripted-model")

    def submit_text(text):
        terminal.send(f"\x1b[200~{text}\x1b[201~")
        terminal.expect(re.escape(text.split()[-1]))
        terminal.send("\r")

    submit_text(f"TASK: {prompt}")
    terminal.expect("done")
    home = Path(env["HOME"])
    wait_until(lambda: any("task_complete" in path.read_text() for path in home.rglob("rollout-*")))
    submit_text("/quit")
    terminal.expect(expected_message)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0
    assert model.was_sent("Offer: ba-")
    assert repo.get_token_counts() == model.get_token_counts()


@pytest.mark.parametrize(
    "command", [["claude", "--version"], ["claude", "mcp", "list"], ["codex", "-V"]]
)
def test_utility_commands_are_not_runs(repo, model, command):
    assert (
        repo.run_wrap(*VERIFY_ARGUMENTS, "--", *command).stdout
        == repo.run_sidecar(command=command).stdout
    )
    assert not (repo / ".ba").exists()


def test_watch_counts_same_tokens_from_output_and_transcript(repo, model):
    for name, command in (
        ("claude", [*CLAUDE_COMMAND, "--output-format=json", "TASK: DELEGATE"]),
        ("codex", [*CODEX_COMMAND, "--json", "TASK: write"]),  # its output omits subagents
    ):
        repo.write_file(f"runs/{name}.out", repo.run_sidecar(command=command).stdout)
    for directories in (["runs"], ["runs", repo.env["HOME"]]):
        repo.run_sidecar("watch", "--once", *directories)
        assert repo.get_outcome_counts() == [0, 0, 0, 2]
        assert repo.get_token_counts() == model.get_token_counts()


def test_mini_loads_skills_from_rendered_overlay(repo, model):
    repo.write_file(".ba/config.yaml", "targets: [{kind: mini-swe-agent, path: skills.yaml}]")
    repo.write_file(".ba/skills/orders/skill.md", SPECIAL_CHARACTERS_TEXT)
    repo.watch_once()
    options = ["-c", "mini.yaml", "-c", "skills.yaml", "-o", "runs/a.traj.json"]
    repo.run_sidecar("TASK: one", *options, command=MINI_COMMAND)
    repo.watch_once("--verify", 'grep -q Submitted "$BA_TRAJECTORY"')
    assert model.was_sent(SPECIAL_CHARACTERS_TEXT)
    assert repo.get_outcome_counts("orders") == [1, 0, 0, 0]
    assert repo.get_token_counts("orders") == model.get_token_counts()


def test_timeout_waiting_for_model_is_not_a_failure(repo, model, agent):
    # The model must be idle for half of the run, and an agent can take several seconds to start.
    repo.run_wrap(
        *VERIFY_ARGUMENTS, "--timeout", "30", "--", "timeout", "99", *agent("STALL"), code=124
    )
    assert repo.get_outcome_counts() == [0, 0, 1, 0]


def test_claude_code_continue_without_session_retries_with_stdin_prompt(repo, model):
    repo.run_wrap(
        *VERIFY_ARGUMENTS, "--retry", "1", "--check", "--", *CLAUDE_COMMAND, "-c", input="TASK: one"
    )
    assert model.was_sent("xml_tags: It has tags.")
    assert repo.get_outcome_counts() == [1, 1, 0, 0]
    assert repo.get_token_counts() == model.get_token_counts()


def test_batches_sharing_directory_keep_separate_instances(repo, model):
    repo.append_records(
        *({"instance_id": instance_id, "problem_statement": "TASK: x"} for instance_id in "ab"),
        destination="data/test.jsonl",
    )
    command = ["mini-extra", "swebench", "--subset", "./data", "--split", "test", "-o", "batch"]
    command += [*MINI_COMMAND[1:3], "--environment-class", "local"]
    command += ["-c", "swebench", "-c", "environment.cwd=."]
    options = {"cwd": repo.root, "env": repo.env, "stdout": subprocess.DEVNULL}
    batches = [
        subprocess.Popen(
            [*WRAP_COMMAND, "--skill", instance_id, *command, "--filter", instance_id], **options
        )
        for instance_id in "ab"
    ]
    assert [batch.wait() for batch in batches] == [0, 0]
    assert repo.get_outcome_counts("a") == repo.get_outcome_counts("b") == [0, 0, 0, 1]


def test_claude_code_writer_has_no_tools_and_records_no_run(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {command: claude -p}")
    memory_path = Path(repo.env["HOME"], ".claude/CLAUDE.md")
    memory_path.parent.mkdir(exist_ok=True)
    memory_path.write_text("Private preference: saffron.")
    repo.ingest_records(*(make_failure_record(task, skill_id="project") for task in "12"))
    assert "saffron" not in str(model.request_bodies)
    assert "- Done." in repo.read_file(".claude/skills/project/SKILL.md")
    assert {bool(request.get("tools")) for request in model.request_bodies} == {False}
    assert json.loads(repo.read_file(".ba/local/notes/daily_calls"))["call_count"] == 1
    repo.run_sidecar("watch", "--once", repo.env["HOME"])
    assert repo.get_outcome_counts() == [0, 2, 0, 0]
