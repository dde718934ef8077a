"""The hooks, called as a harness calls them. tests/harnesses uses the real harnesses."""

import fcntl
import json
import re
import sys
import time

import pytest

from sidecar.hooks.handlers import handle_event
from sidecar.project.hook_settings import CLAUDE_SETTINGS_PATH, CODEX_SETTINGS_PATH
from tests.support.conversations import (
    STUMBLE_RULE,
    STUMBLE_STEPS,
    CommandStep,
    EditStep,
    make_claude_transcript,
    make_codex_transcript,
)
from tests.support.hooks import HookClient
from tests.support.repository import GIT_ENV, make_success_record, wait_until
from wrappers.reader_protocol import ReadCursor
from wrappers.readers.claude_code import read_episodes

USER_SETTINGS = {
    "permissions": {"allow": ["Bash(ls *)", "Read(é)"]},
    "hooks": {"Stop": [{"matcher": "", "hooks": [{"type": "command", "command": "say done"}]}]},
}


@pytest.fixture
def run_hook(repo):
    """Install the hooks, and return a function that sends them an event and returns their text."""
    repo.run_sidecar("init", "--hooks", "--verify", "uv run pytest -q")
    client = HookClient(repo)
    return client.get_context


def handle_stop_event(repo, transcript, cwd=None, relative_path="runs/talk.jsonl"):
    """Write `transcript`, and handle a Stop event in this process instead of a daemon."""
    path = repo.write_file(relative_path, transcript)
    event = {"hook_event_name": "Stop", "cwd": str(cwd or repo.root), "transcript_path": str(path)}
    handle_event(event, time.time() - 5)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_install_and_uninstall_preserve_user_settings(repo, encoding):
    content = json.dumps(USER_SETTINGS, indent=4).replace("\n", "\r\n").encode(encoding)
    repo.write_file(CLAUDE_SETTINGS_PATH, content)
    for _ in range(2):
        repo.run_sidecar("init", "--hooks")
    settings = json.loads(repo.read_file(CLAUDE_SETTINGS_PATH))
    assert settings["permissions"] == USER_SETTINGS["permissions"]
    assert settings["hooks"]["Stop"][:-1] == USER_SETTINGS["hooks"]["Stop"]
    git_status = repo.run_git("status", "--porcelain", "-uall")
    assert not re.search("settings|claude/.gitignore", git_status)
    repo.run_sidecar("init", "--no-hooks")
    assert json.loads(repo.read_file(CLAUDE_SETTINGS_PATH)) == USER_SETTINGS


def test_uninstall_leaves_no_generated_file(repo):
    repo.write_file(".codex/.gitignore", "cache\n")
    repo.ingest_records(make_success_record(skill_id="project"))
    files_before = repo.read_all_files()
    assert "trust them" in repo.run_sidecar("init", "--hooks").stderr
    settings_paths = [CLAUDE_SETTINGS_PATH, CODEX_SETTINGS_PATH]
    assert repo.run_git("check-ignore", *settings_paths).split() == settings_paths
    repo.run_sidecar("init", "--no-hooks")
    assert repo.read_all_files().keys() == files_before.keys()
    assert repo.read_file(".codex/.gitignore") == "cache\n"


@pytest.mark.parametrize("text", ['{"a": 1,}', "[]", '{"hooks": {"Stop": "x"}}'])
def test_invalid_settings_file_is_not_modified(repo, text):
    repo.write_file(CLAUDE_SETTINGS_PATH, text)
    assert f"{CLAUDE_SETTINGS_PATH}: " in repo.run_sidecar("init", "--hooks", code=2).stderr
    assert repo.read_file(CLAUDE_SETTINGS_PATH) == text


def test_tracked_settings_file_is_not_modified(repo):
    repo.write_file(CODEX_SETTINGS_PATH, "{}")
    repo.commit_all()
    assert f"{CODEX_SETTINGS_PATH}: git tracks it" in repo.run_sidecar("init", "--hooks").stderr
    assert repo.read_file(CODEX_SETTINGS_PATH) == "{}"


@pytest.mark.parametrize("make_transcript", [make_claude_transcript, make_codex_transcript])
def test_repeated_stumble_adds_rule_and_watch_adds_no_duplicates(repo, run_hook, make_transcript):
    assert "Offer: ba-" in run_hook("SessionStart", source="startup")
    for _ in range(2):
        handle_stop_event(repo, make_transcript(STUMBLE_STEPS))
    assert STUMBLE_RULE in run_hook("SessionStart", source="clear")
    assert run_hook("SessionStart", source="resume") == ""
    assert "no new runs" in repo.watch_once().stderr
    assert repo.get_outcome_counts() == [2, 0, 0, 0]


def test_recording_turns_leaves_git_status_clean(repo, run_hook):
    repo.commit_all()
    for _ in range(3):
        assert "no need to load it" in run_hook("SessionStart", source="startup")
        handle_stop_event(repo, make_claude_transcript([EditStep()]), relative_path="../talk.jsonl")
    assert repo.get_outcome_counts() == [0, 0, 0, 3]
    assert repo.run_git("status", "--porcelain") == ""


@pytest.mark.parametrize("relative_path", [".claude/worktrees/a", "../beside"])
def test_worktree_turns_are_recorded_in_main_checkout(repo, run_hook, relative_path):
    repo.commit_all()
    repo.run_git("worktree", "add", relative_path)
    worktree_path = (repo / relative_path).resolve()
    steps = [EditStep(), CommandStep("uv run pytest -q")]
    transcript = make_claude_transcript(steps, working_directory=str(worktree_path))
    handle_stop_event(repo, transcript, worktree_path, "../home/.claude/projects/-a/b.jsonl")
    assert repo.run_git("-C", relative_path, "status", "--porcelain", "--ignored") == ""
    assert repo.get_outcome_counts() == [1, 0, 0, 0]


def test_secret_in_command_or_output_stays_in_local_index(repo, run_hook):
    secret = "tangerine"  # matches no redaction pattern
    steps = [
        CommandStep(f"PIN={secret} pytest -k {secret}", 127, f"{secret}\nsh: 1: pytest: not found"),
        CommandStep(f"PIN={secret} uv run pytest -k {secret}"),
        EditStep(f"{secret}/a.py"),
        CommandStep("ruff check", 1, f"{secret}/a.py:1:8: F401 `{secret}` imported but unused"),
        EditStep(f"{secret}/a.py"),
        CommandStep("ruff check"),
    ]
    for name in "ab":
        handle_stop_event(
            repo, make_claude_transcript(steps), relative_path=f"../talk/{name}.jsonl"
        )
    repo.watch_once("../talk")
    repo.run_sidecar("seal")
    repo.run_sidecar("report", "--out", "report.html")
    assert len(repo.get_skills()["project"]["rules"]) == 2
    shared_files = [
        path for path in repo.root.rglob("*") if path.is_file() and "local" not in path.parts[-2:]
    ]
    assert [path for path in shared_files if secret.encode() in path.read_bytes()] == []


def test_stop_hook_does_not_block_on_lock_or_incomplete_turn(repo, run_hook):
    transcript = make_codex_transcript([EditStep()], start_time=time.time() - 5)
    lines = transcript.splitlines(keepends=True)
    path = repo.write_file("runs/talk.jsonl", "".join(lines[:-1]))
    with open(repo / ".ba/local/lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert run_hook("Stop", transcript_path=str(path)) == ""
    assert repo.get_outcome_counts() == [0, 0, 0, 0]
    path.write_text(transcript)
    wait_until(lambda: repo.get_outcome_counts() == [0, 0, 0, 1])


def test_only_turns_that_did_work_are_recorded(repo, run_hook):
    script_steps = [CommandStep("python3 generate.py")]
    turns = [[], [CommandStep("git log | head")], script_steps]
    handle_stop_event(repo, make_claude_transcript(*turns, start_time=time.time() + 60))
    assert repo.get_outcome_counts() == [0, 0, 0, 0]
    start_time = time.time() - 0.5
    repo.write_file("generated.txt", "new")
    handle_stop_event(repo, make_claude_transcript(script_steps, start_time=start_time))
    assert repo.get_outcome_counts() == [0, 0, 0, 1]


def test_hook_offer_takes_precedence_over_skill_file_loaded_later(repo, run_hook):
    handle_stop_event(repo, make_claude_transcript([EditStep()]))
    hook_offer = run_hook("SessionStart", source="startup")
    file_offer = "\nOffer: ba-0123456789ab"
    attachments = [
        {"type": "hook_additional_context", "text": hook_offer},
        {"type": "instructions", "text": file_offer},
    ]
    lines = [
        json.dumps({"type": "attachment", "sessionId": "s", "attachment": attachment})
        for attachment in attachments
    ]
    lines.append(make_claude_transcript([EditStep()]))
    path = repo.write_file("runs/b.jsonl", "\n".join(lines))
    assert next(read_episodes(path, ReadCursor())).stamps[-1] == hook_offer.split()[-1]


def test_hook_prints_nothing_under_ba_wrap_or_for_invalid_event(run_hook):
    assert run_hook("SessionStart", source="startup", env={"BA_RUN_ID": "ba-run-1"}) == ""
    assert run_hook("Stop", raw_input="not JSON") == ""
    assert run_hook("Stop", hook_event_name="Unheard") == ""


def test_hook_error_is_suppressed_and_reported_by_doctor(repo, run_hook):
    repo.write_file(".ba/skills/project/skill.md", "word " * 3000)
    assert run_hook("SessionStart", source="startup").startswith("Load the skill `project`")
    assert "exceeds a hook's output limit" in repo.run_sidecar("doctor", code=1).stdout
    repo.write_file(".ba/skills/project/skill.md", "Be brief.")
    assert "Be brief." in run_hook("SessionStart", source="startup")
    repo.write_file(".ba/config.yaml", "")
    assert f"hooks in {CLAUDE_SETTINGS_PATH}" in repo.run_sidecar("doctor").stdout
    repo.write_file(
        CLAUDE_SETTINGS_PATH, repo.read_file(CLAUDE_SETTINGS_PATH).replace("/bin/", "/gone/")
    )
    assert "which is not found" in repo.run_sidecar("doctor", code=1).stdout
    repo.run_sidecar("init", "--hooks")
    assert "/gone/" not in repo.read_file(CLAUDE_SETTINGS_PATH)


def link_settings(repo, content):
    target = repo.write_file("conf/claude [1].json", content)
    (repo / ".claude").mkdir()
    (repo / CLAUDE_SETTINGS_PATH).symlink_to(f"../conf/{target.name}")
    return target


def test_tracked_link_target_is_not_modified(repo):
    target = link_settings(repo, "{}")
    repo.run_git("add", "conf")
    repo.write_file(CODEX_SETTINGS_PATH, "{}")
    assert f"{CLAUDE_SETTINGS_PATH}: git tracks it" in repo.run_sidecar("init", "--hooks").stderr
    assert target.read_text() == "{}"


def test_untracked_link_target_is_ignored_and_survives_uninstall(repo):
    target = link_settings(repo, "{}")
    repo.run_sidecar("init", "--hooks")
    assert "sidecar.hooks" in target.read_text()
    assert repo.run_git("status", "--porcelain", "-uall", "conf") == ""
    repo.run_sidecar("init", "--no-hooks")
    assert (repo / CLAUDE_SETTINGS_PATH).is_symlink()
    assert json.loads(repo.read_file(CLAUDE_SETTINGS_PATH)) == {}
    assert list(target.parent.iterdir()) == [target]


def test_no_hook_is_added_if_git_refuses_checkout(repo):
    repo.write_file(CODEX_SETTINGS_PATH, "{}")
    repo.commit_all()
    env = GIT_ENV | {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    assert "safe.directory" in repo.run_sidecar("init", "--hooks", env=env, code=2).stderr
    assert repo.read_file(CODEX_SETTINGS_PATH) == "{}"
    assert "safe.directory" in repo.run_sidecar("doctor", env=env, code=1).stdout


def test_turn_that_ends_in_nested_repository_is_recorded(repo, run_hook):
    repo.run_git("init", "-q", "vendor")
    for name, directory in (("-main", repo.root), ("-vendor", repo / "vendor")):
        transcript = make_claude_transcript([EditStep()], working_directory=str(directory))
        history_path = f"../home/.claude/projects/{name}/a.jsonl"
        handle_stop_event(repo, transcript, repo / "vendor", history_path)
    assert repo.get_outcome_counts() == [0, 0, 0, 1]
    assert run_hook("SessionStart", source="startup", cwd=str(repo / "vendor")) == ""


def test_last_turn_is_recorded_at_session_end_in_project_where_it_began(repo, run_hook):
    other_directory = repo.write_file("../other/.ba/.gitignore", "").parent.parent
    path = repo.write_file("runs/talk.jsonl", make_claude_transcript([EditStep()]))
    directories = {"cwd": str(other_directory), "session_root_dir": str(repo.root)}
    run_hook("SessionEnd", transcript_path=str(path), **directories)
    wait_until(lambda: repo.get_outcome_counts() == [0, 0, 0, 1])


def test_hooks_of_first_release_work_until_init_upgrades_them(repo):
    command = f"{sys.executable} -P -m sidecar.hooks || true"
    group = {"hooks": [{"type": "command", "command": command, "timeout": 10}]}
    settings = json.dumps({"hooks": {"SessionStart": [group], "Stop": [group]}})
    repo.write_file(CODEX_SETTINGS_PATH, settings)
    comment = "# ba-sidecar's hooks name this machine's Python.\n"
    repo.write_file(".codex/.gitignore", f"{comment}/hooks.json\n/.gitignore\n")
    repo.run_sidecar("init")
    event = {"source": "startup", "transcript_path": "rollout-1.jsonl"}
    client = HookClient(repo, CODEX_SETTINGS_PATH)
    assert "Offer: ba-" in client.get_context("SessionStart", **event)
    repo.write_file(".ba/skills/project/skill.md", "字" * 3900)  # 11,700 bytes
    assert "字" not in client.get_context("SessionStart", **event)
    report = repo.run_sidecar("doctor", code=1).stdout
    assert "has no hook for UserPromptSubmit, SubagentStart, SessionEnd, PostToolUse;" in report
    assert "untrusted or disabled hooks for SessionStart, Stop;" in report
    repo.run_sidecar("init", "--hooks")
    assert "字" * 3900 in client.get_context("SessionStart", **event)
    assert repo.read_file(CODEX_SETTINGS_PATH).count('"command": "') == 6
    assert "has no hook" not in repo.run_sidecar("doctor").stdout
    repo.commit_all()
    repo.run_git("worktree", "add", "../beside")
    assert (repo / "../beside/.codex").is_dir()


def test_doctor_reports_text_that_harness_does_not_read(repo):
    repo.write_file(".ba/config.yaml", "targets: [AGENTS.md, .claude/skills]")
    repo.write_file(".ba/skills/synced/skill.md", "Be brief.")
    repo.write_file("AGENTS.md", "字" * 11_000)
    assert "where Codex stops reading" in repo.run_sidecar("render").stderr
    report = repo.run_sidecar("doctor", code=1).stdout
    assert "where Codex stops reading" in report
    assert "synced/SKILL.md: Claude Code ignores" in report
    repo.write_file("AGENTS.md", repo.read_file("AGENTS.md").replace("字", ""))
    assert "AGENTS" not in repo.run_sidecar("doctor", code=1).stdout
    repo.write_file("AGENTS.override.md", "Mine.")
    assert "Codex reads AGENTS.override.md instead" in repo.run_sidecar("doctor", code=1).stdout
