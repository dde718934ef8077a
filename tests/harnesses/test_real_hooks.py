"""Real agents with hooks and no ba-wrap, against a scripted model."""

import re
from pathlib import Path

import pexpect
import pytest

from tests.harnesses.agents import CLAUDE_COMMAND, CODEX_COMMAND, model, read_run_entries  # noqa: F401
from tests.harnesses.scripted_commands import set_command_sequence
from tests.support.repository import wait_until

RULE = "Run 'make check'; 'make test' is not found here."
EDIT_COMMAND = "echo done > out.txt"


@pytest.fixture(params=[CLAUDE_COMMAND, CODEX_COMMAND], ids=["claude", "codex"])
def agent(request, repo, model, init_options):
    repo.write_file("Makefile", "check:\n\tgrep -q done out.txt\n")
    repo.run_sidecar("init", "--hooks", "--verify", "make check", *init_options)
    if request.param == CODEX_COMMAND:
        approve_codex_hooks(repo)
    return request.param


def approve_codex_hooks(repo):
    """Approve the hooks in Codex's TUI, as a user would."""
    env = repo.env | {"TERM": "xterm-256color"}
    config_path = Path(repo.env["HOME"], ".codex/config.toml")
    terminal = pexpect.spawn("codex", ["--no-daemon"], cwd=repo.root, env=env, dimensions=(30, 100))
    terminal.expect("Trust.*all")
    terminal.send("2")
    terminal.expect("Trust.*all")
    terminal.send("\r")
    wait_until(lambda: config_path.read_text().count("trusted_hash") == 6)
    terminal.close(force=True)


def run_conversation(repo, agent, run_number, outcome="successes"):
    """Run one turn, and wait until the hook's detached process has recorded it.

    It is recorded when the skill's `outcome` count equals `run_number`.
    """
    repo.run_sidecar(f"TASK: {run_number}", command=agent)
    wait_until(lambda: repo.get_skills().get("project", {}).get(outcome) == run_number)


def test_repeated_stumble_in_passing_runs_adds_rule(repo, model, agent):
    def get_commands(request):
        if RULE in request:
            return [EDIT_COMMAND, "make check"]
        return [EDIT_COMMAND, "make test", "make check"]

    set_command_sequence(model, get_commands)
    for run_number in (1, 2):
        run_conversation(repo, agent, run_number)
        assert (model.was_sent("Offer: ba-"), model.was_sent(RULE)) == (True, False)
    wait_until(lambda: repo.get_skills()["project"]["rules"])
    run_conversation(repo, agent, 3)
    assert model.was_sent(RULE)
    assert [len(entry["run"]["stumbles"]) for entry in read_run_entries(repo)] == [1, 1, 0]
    assert all(entry["offers"]["project"] for entry in read_run_entries(repo))
    assert read_run_entries(repo)[0]["run"]["stumbles"][0]["tokens"] == 1003 + 13  # the third call
    assert model.was_sent(f"Offer: {read_run_entries(repo)[-1]['offers']['project']}")
    repo.run_sidecar("watch", "--once", repo.env["HOME"])
    assert repo.get_outcome_counts() == [3, 0, 0, 0]
    assert repo.get_token_counts() == model.get_token_counts()


def test_harmless_failures_add_no_rule(repo, model, agent):
    commands = [
        "grep -r nothing Makefile",
        "make check",
        "echo no > out.txt",
        "make check",
        EDIT_COMMAND,
    ]
    set_command_sequence(model, lambda _: [*commands, "make check"])
    for run_number in (1, 2):
        (repo / "out.txt").unlink(missing_ok=True)
        run_conversation(repo, agent, run_number)
    assert [entry["run"]["stumbles"] for entry in read_run_entries(repo)] == [[], []]
    assert repo.get_skills()["project"]["rules"] == []


def test_wrapped_run_with_hooks_gets_one_offer_and_counts_once(repo, model, agent):
    set_command_sequence(model, lambda _: [EDIT_COMMAND])
    repo.run_wrap("--", *agent, "TASK: wrapped")
    assert model.calls[-1]["request"].count("Offer: ba-") == 1
    run_conversation(repo, agent, 1, outcome="unverified")
    assert repo.get_outcome_counts() == [1, 0, 0, 1]
    assert repo.get_token_counts() == model.get_token_counts()


def assert_sent_to_conversation_and_subagent(repo, model, agent, prompt, texts):
    """Start a conversation that delegates, and assert that each agent gets each text once."""
    first_index = len(model.calls)
    repo.run_sidecar(f"TASK: DELEGATE {prompt}", command=agent)
    requests = [call["request"] for call in model.calls[first_index:]]
    (subagent_request,) = [request for request in requests if "DELEGATE" not in request]
    for request in (requests[0], subagent_request, requests[-1]):
        assert [request.count(text) for text in texts] == [1] * len(texts)
    stamp_pattern = re.compile(r"Offer: ba-\w+")
    assert stamp_pattern.findall(subagent_request) == stamp_pattern.findall(requests[0])


def test_pinned_rule_and_matching_skill_reach_conversation_and_subagent(repo, model, agent):
    assert ("untrusted" in repo.run_sidecar("doctor").stdout) == (agent != CODEX_COMMAND)
    rule, body = "Use tabs in Makefiles.", "Number the migrations."
    repo.write_file(".ba/skills/migrations/skill.md", body)
    repo.run_sidecar("add", "project", rule, "--pin")
    assert_sent_to_conversation_and_subagent(repo, model, agent, "a migration", [rule, body])


@pytest.mark.parametrize("init_options", [["--retry", "2"]], ids=["retry"])
def test_known_fix_and_verifier_feedback_reach_agent(repo, model, agent):
    repo.run_sidecar("add", "project", RULE, "--pin", "--for", "stumble:make test not found")

    def get_commands(request):
        repair_commands = [EDIT_COMMAND] if "failed verification" in request else []
        return ["make test", "echo no > out.txt", *repair_commands]

    set_command_sequence(model, get_commands)
    run_conversation(repo, agent, 1)
    assert [call["request"].count(RULE) for call in model.calls] == [1, 2, 2, 2, 2]
    assert repo.get_outcome_counts() == [1, 1, 0, 0]
    assert all(entry["offers"]["project"] for entry in read_run_entries(repo))
    repo.run_sidecar("watch", "--once", repo.env["HOME"])
    assert repo.get_outcome_counts() == [1, 1, 0, 0]
    assert repo.get_token_counts() == model.get_token_counts()


@pytest.mark.parametrize("agent", [CLAUDE_COMMAND], indirect=True, ids=["claude"])
def test_turn_without_stop_event_is_recorded(repo, model, agent):
    repo.run_sidecar("TASK: write", "--max-turns", "1", command=agent, code=1)
    wait_until(lambda: repo.get_outcome_counts() == [0, 0, 0, 1])
