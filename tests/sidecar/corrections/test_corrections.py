"""Corrections from transcripts to pinned rules, through `watch`, the hooks and the commands."""

import itertools
import json
import shlex
import sys
import time
import uuid

import pexpect
import pytest

from sidecar.commands.corrections import (
    collect_corrections,
    estimate_correction_calls,
)
from sidecar.corrections.live import QUEUE_PATH
from sidecar.corrections.store import STORE_PATH
from sidecar.hooks.handlers import handle_event
from sidecar.ingest.batch import read_batch
from sidecar.llm.budget import CallBudget
from sidecar.llm.caller import ModelCaller
from sidecar.llm.session import ModelSession
from sidecar.project.config import WriterConfig
from sidecar.reporting.status_corrections import format_proposal
from tests.support import codex_rollouts
from tests.support.conversations import format_timestamp
from tests.support.repository import SIDECAR_COMMAND, clone_repository, to_jsonl, wait_until
from wrappers.reader_protocol import ReadCursor
from wrappers.readers import claude_code, codex

SKILL_PATH = ".claude/skills/project/SKILL.md"
CORRECTION = "The zebra build broke. From now on, use `pnpm` instead of npm."
RULE = "Use `pnpm` instead of npm."
REJECTION_PREFIX = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected. "
    "To tell you how to proceed, the user said:\n"
)
# A model that replies from findings.json, and merges every rule that mentions mocks.
MODEL_SCRIPT = """
import json, pathlib, re, sys
directory = pathlib.Path(__file__).parent
prompt = sys.stdin.read()
with open(directory / "prompts.jsonl", "a") as file:
    print(json.dumps(prompt), file=file)
if '"duplicates"' in prompt:
    first, *others = map(int, re.findall(r"(?m)^(\\d+)\\. .*(?:mock|fake)", prompt) or [0])
    print(json.dumps({"duplicates": [{"rule": other, "same_as": first} for other in others]}))
else:
    findings = json.loads((directory / "findings.json").read_text())
    messages = [json.loads(line) for line in prompt.splitlines() if line.startswith('{"message"')]
    print(json.dumps({"instructions": [
        {"message": message["message"], **findings[message["developer"]]}
        for message in messages if message["developer"] in findings
    ]}))
"""
FINDINGS = {
    "ugh, mocks again": {"quote": "mocks again", "rule": "Do not use mocks in tests."},
    "I dislike all these fakes": {"quote": "dislike all these fakes", "rule": "Avoid fakes."},
    "rename the helper": {"quote": "always deploy on Friday", "rule": "Deploy on Friday."},
    "clean up afterwards": {"quote": "clean up afterwards", "rule": "Run `rm -rf out` at the end."},
}
_clock = itertools.count(1_790_000_000)


def make_user_row(content, **fields):
    return {"type": "user", "message": {"role": "user", "content": content}, **fields}


def make_reply_row(block=None, stop_reason="end_turn"):
    content = [block or {"type": "text", "text": "Done."}]
    message = {"id": uuid.uuid4().hex, "content": content, "stop_reason": stop_reason}
    return {"type": "assistant", "message": message}


def format_conversation(rows, timestamp=None):
    fields = {
        "sessionId": uuid.uuid4().hex,
        "timestamp": format_timestamp(timestamp or next(_clock)),
    }
    return to_jsonl(*(row | fields | {"uuid": uuid.uuid4().hex} for row in rows))


def write_conversation(repo, *prompts, timestamp=None):
    rows = [row for prompt in prompts for row in (make_user_row(prompt), make_reply_row())]
    return repo.write_file(f"runs/{uuid.uuid4().hex}.jsonl", format_conversation(rows, timestamp))


def get_status(repo):
    return json.loads(repo.run_sidecar("status", "--json").stdout)


def analyze_history(repo, session=None):
    return collect_corrections(read_batch([str(repo / "runs")], 1.0), repo.root, session)


def read_tracked_text(repo):
    """Return the content of every file that `git add -A` would stage."""
    paths = repo.run_git("ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    return "".join(map(repo.read_file, paths))


class ScriptedModel:
    """A `command` writer that replies with `FINDINGS`."""

    def __init__(self, directory):
        directory.mkdir()
        (directory / "model.py").write_text(MODEL_SCRIPT)
        (directory / "findings.json").write_text(json.dumps(FINDINGS))
        self.command = shlex.join([sys.executable, str(directory / "model.py")])
        self._log_path = directory / "prompts.jsonl"
        self._log_path.touch()

    def list_prompts(self):
        return list(map(json.loads, self._log_path.read_text().splitlines()))

    def create_session(self, repo, max_calls=10):
        budget = CallBudget(max_calls, "--max-calls")
        return ModelSession(ModelCaller(WriterConfig(command=self.command), repo.root, budget))

    def configure_project(self, repo, diagnose=True):
        config = {"writer": {"command": self.command}, "diagnose": diagnose}
        repo.write_file(".ba/config.yaml", json.dumps(config))


@pytest.fixture
def model(tmp_path):
    return ScriptedModel(tmp_path / "model")


def test_claude_reader_yields_only_typed_messages(tmp_path):
    call = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "npm install"}}
    result = {"type": "tool_result", "tool_use_id": "t", "is_error": True}
    rows = [
        make_user_row([{"type": "text", "text": "<ide_selection>x</ide_selection>\nAdd zod."}]),
        make_user_row("A skill's body.", isMeta=True),
        make_user_row("A subagent's prompt.", isSidechain=True),
        make_reply_row(call, "tool_use"),
        make_user_row([result | {"content": f"Exit code 1\n{REJECTION_PREFIX}A file's text."}]),
        make_user_row([result | {"content": f"{REJECTION_PREFIX}Use pnpm."}]),
        {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Be quick."}},
        make_reply_row({"type": "text", "text": "Pushing."}, None),
        make_user_row("[Request interrupted by user]"),
        make_user_row("Do not push."),
        make_reply_row(),
        make_user_row("A summary.", isCompactSummary=True),
        make_user_row("A scheduled prompt.", turnOrigin="scheduled"),
        make_reply_row(),
    ]
    path = tmp_path / "talk.jsonl"
    cursor = ReadCursor()
    episodes = {}
    for line in format_conversation(rows).splitlines(keepends=True):
        with path.open("a") as file:
            file.write(line)
        episodes |= {episode.id: episode for episode in claude_code.read_episodes(path, cursor)}
    messages = [message for episode in episodes.values() for message in episode.user_messages]
    assert [(message.kind, message.context, message.text) for message in messages] == [
        ("prompt", "", "Add zod."),
        ("rejection", "Bash: npm install", "Use pnpm."),
        ("prompt", "Bash: npm install", "Be quick."),
        ("interrupt", "Pushing.", "Do not push."),
    ]


@pytest.mark.parametrize("is_paginated", [False, True])
def test_codex_reader_yields_only_typed_messages(tmp_path, is_paginated):
    def make_event(legacy_type, item_type, text):
        if not is_paginated:
            return codex_rollouts.make_row("event_msg", type=legacy_type, message=text)
        item = {"type": item_type, "content": [{"type": "text", "text": text}]}
        return codex_rollouts.make_row("event_msg", type="item_completed", item=item)

    first_turn = codex_rollouts.make_turn(
        1,
        codex_rollouts.make_message("user", "# AGENTS.md instructions\nNever use sudo."),
        codex_rollouts.make_message("user", "Add zod."),
        make_event("user_message", "UserMessage", "Add zod."),
        make_event("agent_message", "AgentMessage", "Running npm."),
    )
    first_turn[-1] = codex_rollouts.make_row("event_msg", type="turn_aborted")
    second_turn = codex_rollouts.make_turn(2, make_event("user_message", "UserMessage", "No npm."))
    path = tmp_path / "rollout.jsonl"
    path.write_text(codex_rollouts.make_rollout(*first_turn, *second_turn))
    episodes = codex.read_episodes(path, ReadCursor())
    messages = [message for episode in episodes for message in episode.user_messages]
    assert [(message.kind, message.context, message.text) for message in messages] == [
        ("prompt", "", "Add zod."),
        ("interrupt", "Running npm.", "No npm."),
    ]


def test_analysis_changes_no_tracked_file_and_its_id_can_be_approved(repo):
    write_conversation(repo, "use pnpm, not npm")
    original = write_conversation(repo, CORRECTION, "I said use pnpm instead of npm")
    repo.write_file("runs/copy.jsonl", original.read_text())
    status_before = repo.run_git("status", "--porcelain", "-uall")
    [proposal] = analyze_history(repo)
    assert repo.run_git("status", "--porcelain", "-uall") == status_before
    assert analyze_history(repo) == [proposal]
    assert format_proposal(proposal) == [
        f"  {proposal.id} {RULE}",
        '             in 2 conversations: "From now on, use `pnpm` instead of npm."',
    ]
    repo.run_sidecar("approve", proposal.id)
    assert f"- {RULE}\n" in repo.read_file(SKILL_PATH)
    [rule] = repo.get_skills()["project"]["rules"]
    assert (rule["text"], rule["state"]) == (RULE, "pinned")
    assert analyze_history(repo) == []


def test_analysis_without_corrections_writes_nothing(repo):
    write_conversation(repo, "Fix the failing test.")
    assert analyze_history(repo) == []
    assert not (repo / ".ba").exists()


def test_watch_keeps_proposal_out_of_git_and_status_counts_repeats(repo):
    repo.write_file(".gitignore", "runs/\n")
    write_conversation(repo, CORRECTION)
    repo.watch_once()
    repo.run_sidecar("seal")
    assert "pnpm" not in read_tracked_text(repo)
    [proposal] = get_status(repo)["corrections"]
    status_text = repo.run_sidecar("status").stdout
    assert f"{proposal['id']} {RULE}" in status_text
    assert "ba-sidecar review" in status_text
    repo.run_sidecar("approve", proposal["id"])
    assert RULE in read_tracked_text(repo)
    assert "zebra" not in read_tracked_text(repo)
    assert "1 approved correction, none repeated since" in repo.run_sidecar("status").stdout
    assert "approved already" in repo.run_sidecar("drop", proposal["id"], code=2).stderr

    write_conversation(repo, "No! We use pnpm, not npm.", timestamp=time.time() + 1)
    repo.watch_once()
    status = get_status(repo)
    assert status["corrections"] == []
    assert status["approved_corrections"] == [{"id": proposal["id"], "rule": RULE, "repeated": 1}]
    assert f"repeated in 1 conversation: {RULE}" in repo.run_sidecar("status").stdout

    repo.commit_all()
    clone = clone_repository(repo)
    write_conversation(clone, CORRECTION)
    assert analyze_history(clone) == []

    repo.run_sidecar("undo")
    assert get_status(repo)["approved_corrections"] == []
    repo.run_sidecar("approve", proposal["id"])
    assert RULE in repo.read_file(SKILL_PATH)


def test_dropped_correction_is_not_proposed_again(repo):
    write_conversation(repo, CORRECTION)
    [proposal] = analyze_history(repo)
    repo.run_sidecar("drop", proposal.id)
    write_conversation(repo, "Remember: we use pnpm, not npm.", "Always use npm instead of pnpm.")
    assert [item.rule for item in analyze_history(repo)] == ["Always use npm instead of pnpm."]
    assert not (repo / ".ba/config.yaml").exists()


def test_correction_is_not_approved_into_retired_skill(repo):
    write_conversation(repo, CORRECTION)
    repo.watch_once()
    repo.run_sidecar("retire", "project")
    [proposal] = analyze_history(repo)
    assert "is retired" in repo.run_sidecar("approve", proposal.id, code=2).stderr
    assert analyze_history(repo) == [proposal]


def test_unknown_id_approves_nothing(repo):
    write_conversation(repo, CORRECTION)
    [proposal] = analyze_history(repo)
    result = repo.run_sidecar("approve", proposal.id, "c-00000000", code=2)
    assert "c-00000000: no such correction" in result.stderr
    assert analyze_history(repo) == [proposal]


@pytest.mark.parametrize("command", ["approve", "drop", "review"])
def test_agent_in_wrapped_run_cannot_decide(repo, command):
    write_conversation(repo, CORRECTION)
    [proposal] = analyze_history(repo)
    arguments = [] if command == "review" else [proposal.id]
    result = repo.run_sidecar(command, *arguments, env={"BA_RUN_ID": "r"}, input="a\n", code=2)
    assert "BA_RUN_ID is set" in result.stderr
    assert analyze_history(repo) == [proposal]


def test_review_accepts_edits_rejects_and_skips(repo):
    for prompt in ("Never use sudo.", "Never edit vendor/.", "Always squash.", CORRECTION):
        write_conversation(repo, prompt)
    analyze_history(repo)
    answers = ["a", "e", "Use password=hunter2hunter2", "edit", "Squash before merging.", "r", ""]
    result = repo.run_sidecar("review", input="\n".join(answers) + "\n")
    assert "appears to contain a secret" in result.stderr
    assert f"- {RULE}\n- Squash before merging.\n" in repo.read_file(SKILL_PATH)
    assert [item.rule for item in analyze_history(repo)] == ["Never use sudo."]


def test_review_in_terminal_edits_proposed_text(repo):
    write_conversation(repo, CORRECTION)
    analyze_history(repo)
    program, *arguments = map(str, SIDECAR_COMMAND)
    env = repo.env | {"VISUAL": "sed -i.bak s/npm[.]/yarn./"}
    terminal = pexpect.spawn(program, [*arguments, "review"], cwd=repo.root, env=env)
    terminal.expect_exact("[q]uit")
    terminal.sendline("e")
    terminal.expect(pexpect.EOF)
    assert "- Use `pnpm` instead of yarn.\n" in repo.read_file(SKILL_PATH)


def test_interrupted_review_renders_accepted_rules(repo):
    write_conversation(repo, "Never use sudo.")
    write_conversation(repo, CORRECTION)
    analyze_history(repo)
    repo.run_sidecar("review", input="a\n", code=1)
    assert RULE in repo.read_file(SKILL_PATH)


def test_hooks_collect_from_turn_without_work_and_offer_approved_rule(repo):
    repo.run_sidecar("init", "--hooks")
    event = {"cwd": str(repo.root), "session_id": "s", "source": "startup"}
    event["transcript_path"] = str(write_conversation(repo, CORRECTION))
    handle_event(event | {"hook_event_name": "Stop"}, time.time() - 5)
    assert RULE not in handle_event(event | {"hook_event_name": "SessionStart"}, time.time())
    repo.run_sidecar("approve", get_status(repo)["corrections"][0]["id"])
    for session_id in "abcdefgh":
        start_event = event | {"hook_event_name": "SessionStart", "session_id": session_id}
        assert (
            RULE
            in handle_event(start_event, time.time())["hookSpecificOutput"]["additionalContext"]
        )


def test_damaged_store_does_not_stop_watch(repo):
    repo.write_file(STORE_PATH, "{")
    write_conversation(repo, CORRECTION)
    stderr = repo.watch_once().stderr
    assert f"{STORE_PATH}: " in stderr
    assert "recorded 1 run" in stderr


def test_model_findings_are_verified_merged_and_not_requested_twice(repo, model):
    for prompt in [*FINDINGS, "log in with password=hunter2hunter2"]:
        write_conversation(repo, prompt)
    session = model.create_session(repo)
    assert estimate_correction_calls(read_batch([str(repo / "runs")], 1.0), repo.root, session) == 2
    [proposal] = analyze_history(repo, session)
    assert (proposal.rule, proposal.quote) == ("Do not use mocks in tests.", "mocks again")
    assert proposal.conversations == 2
    assert analyze_history(repo, session) == analyze_history(repo) == [proposal]
    assert len(model.list_prompts()) == 2
    assert "hunter2" not in "".join(model.list_prompts())


def test_model_restatement_of_dropped_correction_is_not_proposed(repo, model):
    write_conversation(repo, "ugh, mocks again")
    [proposal] = analyze_history(repo, model.create_session(repo))
    repo.run_sidecar("drop", proposal.id)
    write_conversation(repo, "I dislike all these fakes")
    assert analyze_history(repo, model.create_session(repo)) == []


def test_call_limit_defers_oldest_messages(repo, model, caplog):
    write_conversation(repo, "ugh, mocks again")
    write_conversation(repo, *(f"Rename variable {number}." for number in range(150)))
    assert analyze_history(repo, model.create_session(repo, max_calls=2)) == []
    assert "has not read 100 of 151 messages" in caplog.text
    assert len(analyze_history(repo, model.create_session(repo, max_calls=2))) == 1


@pytest.mark.parametrize("diagnose", [False, True])
def test_watch_calls_model_only_with_diagnose(repo, model, diagnose):
    model.configure_project(repo, diagnose)
    write_conversation(repo, "ugh, mocks again")
    repo.watch_once()
    assert len(get_status(repo)["corrections"]) == len(model.list_prompts()) == int(diagnose)
    assert not (repo / QUEUE_PATH).exists()


def test_running_watch_searches_in_background_and_review_flushes_queue(repo, model):
    model.configure_project(repo)
    write_conversation(repo, "ugh, mocks again")
    repo.start_watch()
    wait_until(lambda: model.list_prompts() and not (repo / QUEUE_PATH).exists())
    write_conversation(repo, "I dislike all these fakes")
    wait_until((repo / QUEUE_PATH).exists)
    assert len(model.list_prompts()) == 1
    assert "in 2 conversations" in repo.run_sidecar("review", input="q\n").stdout


def test_hook_searches_in_background(repo, model):
    model.configure_project(repo)
    repo.run_sidecar("init", "--hooks")
    path = write_conversation(repo, "ugh, mocks again")
    event = {"hook_event_name": "Stop", "cwd": str(repo.root), "transcript_path": str(path)}
    handle_event(event, time.time() - 5)
    wait_until(lambda: not (repo / QUEUE_PATH).exists())
    assert get_status(repo)["corrections"][0]["rule"] == "Do not use mocks in tests."
