"""What the hooks send to a conversation, to its subagents, and after a failed command."""

import json
import re
import sys
import time

import pytest

from sidecar.hooks.handlers import handle_event, load_hook_errors
from sidecar.project.hook_settings import CODEX_SETTINGS_PATH
from tests.support.conversations import (
    CommandStep,
    EditStep,
    make_claude_transcript,
    make_codex_transcript,
    make_not_found_step,
)
from tests.support.hooks import HookClient
from tests.support.repository import make_success_record
from wrappers.reader_protocol import ReadCursor
from wrappers.readers import claude_code, codex

BODY = "Number the migrations."
PROMPT = "Add a migration"
TRIAL_RULE = "Write a rollback."
STAMP = "\nOffer: ba-0123456789ab\n"


@pytest.fixture
def send(repo):
    """Add a skill, and return a function that handles an event here and returns its text."""
    repo.write_file(".ba/skills/migrations/skill.md", BODY)
    repo.run_sidecar("init", "--hooks")

    def send_event(name, **fields):
        event = {"hook_event_name": name, "cwd": str(repo.root), "session_id": "s", **fields}
        output = handle_event(event, time.time())
        return output["hookSpecificOutput"]["additionalContext"] if output else ""

    yield send_event
    assert not any(load_hook_errors(repo.root).values())


def test_matching_skill_is_sent_once_and_again_after_compaction(repo, send):
    first_text = send("SessionStart", source="startup")
    assert BODY not in first_text
    assert send("UserPromptSubmit", prompt="Fix a typo") == ""
    assert send("UserPromptSubmit", prompt=PROMPT, agent_id="a") == ""
    skill_text = send("UserPromptSubmit", prompt=PROMPT)
    assert BODY in skill_text
    repo.run_sidecar("add", "migrations", TRIAL_RULE, "--pin")
    assert send("SessionStart", source="resume") == ""
    assert send("UserPromptSubmit", prompt=PROMPT) == ""
    assert send("SubagentStart", agent_id="a") == f"{first_text}\n{skill_text}"
    assert send("SubagentStart", agent_id="b", agent_type="fork") == ""
    assert send("SessionStart", source="compact") == f"{first_text}\n{skill_text}"


def test_each_conversation_has_one_draw_that_its_subagent_shares(repo, send):
    repo.run_sidecar("add", "migrations", TRIAL_RULE, "--for", "no_rollback")
    send("SessionStart", source="startup")
    run = {
        "skill_id": "migrations",
        "offer_id": send("UserPromptSubmit", prompt=PROMPT).split()[-1],
    }
    # A new rule is in every draw until it has treated runs.
    repo.ingest_records(*(make_success_record(str(index), **run) for index in range(8)))
    arms = set()
    for index in range(500):
        session = {"session_id": f"s{index}"}
        send("SessionStart", source="startup", **session)
        text = send("UserPromptSubmit", prompt=PROMPT, **session)
        assert send("SubagentStart", agent_id="a", **session).endswith(text)
        arms.add(TRIAL_RULE in text)
        if len(arms) == 2:
            break
    assert arms == {True, False}


@pytest.mark.parametrize("key", ["requestSessionId", "forked_from_id"])
def test_fork_inherits_assignment(repo, send, key):
    parent_text = send("SessionStart", source="startup") + "\n"
    parent_text += send("UserPromptSubmit", prompt=PROMPT)
    path = repo.write_file("runs/fork.jsonl", f'{{"{key}":"s"}}')
    fork = {"session_id": "fork", "transcript_path": str(path)}
    assert send("UserPromptSubmit", prompt=PROMPT, **fork) == ""
    assert send("SubagentStart", agent_id="a", **fork) == parent_text


def test_skill_that_is_loaded_or_invoked_is_not_sent(repo, send):
    send("SessionStart", source="startup")
    assert send("UserPromptSubmit", prompt="/migrations add one") == ""
    skill_file = repo.read_file(".claude/skills/migrations/SKILL.md")
    path = repo.write_file("runs/talk.jsonl", json.dumps(skill_file))
    send("SessionStart", source="clear")
    assert send("UserPromptSubmit", prompt=PROMPT, transcript_path=str(path)) == ""


def test_only_rules_that_instruction_file_lacks_are_sent(repo, send):
    repo.write_file(".ba/config.yaml", "targets: [CLAUDE.md]")
    repo.run_sidecar("render")
    instructions = repo.read_file("CLAUDE.md")
    repo.run_sidecar("add", "migrations", TRIAL_RULE, "--pin")
    repo.write_file("CLAUDE.md", instructions)
    send("SessionStart", source="startup")
    text = send("UserPromptSubmit", prompt=PROMPT)
    assert (BODY in text, TRIAL_RULE in text, "\nOffer: ba-" in text) == (False, True, True)
    send("SessionStart", source="startup", transcript_path="rollout-1.jsonl")
    assert BODY in send("UserPromptSubmit", prompt=PROMPT)  # Codex does not read CLAUDE.md


@pytest.mark.parametrize(
    ("body", "is_sent"), [("字" * 9000, True), ("🙂" * 5000, False)], ids=["bmp", "astral"]
)
def test_claude_code_limit_is_in_utf16_code_units(repo, send, body, is_sent):
    repo.write_file(".ba/skills/migrations/skill.md", body)
    send("SessionStart", source="startup")
    text = send("UserPromptSubmit", prompt=PROMPT)
    assert (body in text, "Offer:" in text) == (is_sent, is_sent)
    assert text.startswith("Load the skill `migrations`") != is_sent


def test_text_that_harness_cut_off_has_no_stamp(repo):
    attachment = {"type": "hook_success", "content": "", "stdout": STAMP}
    line = json.dumps({"type": "attachment", "sessionId": "s", "attachment": attachment})
    path = repo.write_file("a.jsonl", f"{line}\n{make_claude_transcript([EditStep()])}")
    assert next(claude_code.read_episodes(path, ReadCursor())).stamps == []
    text = f"Whole.{STAMP}Start…542 tokens truncated…end.\nOffer: ba-ffffffffffff\n"
    payload = {"type": "message", "role": "developer", "content": [{"text": text}]}
    line = json.dumps({"type": "response_item", "payload": payload}, ensure_ascii=False)
    path = repo.write_file("b.jsonl", f"{make_codex_transcript([EditStep()])}{line}\n")
    assert next(codex.read_episodes(path, ReadCursor())).stamps == ["ba-0123456789ab"]


FAILURES = [
    (make_not_found_step("pytest -q"), CommandStep("uv run pytest -q")),
    (make_not_found_step("python -m pytest"), CommandStep("python3 -m pytest")),
    (
        CommandStep("npm test", 1, "npm error enoent Could not read package.json"),
        CommandStep("cd web && npm test"),
    ),
    (
        CommandStep("pytest --cov", 4, "pytest: error: unrecognized arguments: --cov"),
        CommandStep("pytest"),
    ),
    (
        CommandStep("ruff check", 1, "src/calc.py:1:8: F401 `os` imported but unused"),
        EditStep(),
        CommandStep("ruff check"),
    ),
]


@pytest.mark.parametrize("steps", FAILURES, ids=lambda steps: steps[0].command)
def test_learned_fix_is_sent_once_at_failure_and_never_while_on_trial(repo, send, steps):
    for name in "ab":
        repo.write_file(f"runs/{name}.jsonl", make_claude_transcript([EditStep(), *steps]))
    repo.watch_once()
    (rule,) = repo.get_skills()["project"]["rules"]
    command, status, output, *_ = steps[0]
    failure = {"tool_input": {"command": command}, "error": f"Exit code {status}\n{output}"}
    for index in range(4):
        send("SessionStart", source="startup", session_id=f"s{index}")
        assert send("PostToolUseFailure", session_id=f"s{index}", **failure) == ""
    repo.run_sidecar("pin", rule["id"])
    send("SessionStart", source="startup")
    assert send("PostToolUse", tool_input={"command": command}, tool_response="3 passed") == ""
    assert send("PostToolUse", tool_input={"command": "cat log"}, tool_response=output) == ""
    assert rule["text"] in send("PostToolUseFailure", **failure)
    assert send("PostToolUseFailure", **failure) == ""
    codex_failure = {"tool_input": {"command": command}, "tool_response": output}
    assert rule["text"] in send("PostToolUse", agent_id="a", **codex_failure)


def test_prompt_hook_loads_neither_ledger_nor_config(repo):
    """Importing them would take the hook past 200 ms."""
    repo.write_file(".ba/skills/migrations/skill.md", BODY)
    (repo / ".codex").mkdir()
    repo.run_sidecar("init", "--hooks")
    HookClient(repo, CODEX_SETTINGS_PATH).send_event("SessionStart", source="startup")
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "s", "prompt": PROMPT}
    command = [sys.executable, "-X", "importtime", "-m", "sidecar.hooks", "--retry", "1"]
    result = repo.run_sidecar(command=command, input=json.dumps(event))
    assert BODY in result.stdout
    assert not re.search(r"\| +(sqlite3|yaml|jinja2)$", result.stderr, re.MULTILINE)
