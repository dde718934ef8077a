"""Tests for `ba-sidecar uninstall`."""

import os

import pytest

from tests.support.repository import make_success_record

PROJECT_SKILL_FILE = ".claude/skills/project/SKILL.md"
ORDERS_FILE = ".claude/skills/orders/SKILL.md"
RULE = "Write dates as YYYY-MM-DD."
USER_FILES = {
    "CLAUDE.md": b"# Ours\r\n\r\nDeploy on Tuesdays.",
    ".gitattributes": b"*.png binary\n",
    ORDERS_FILE: b"---\nname: orders\ndescription: Orders.\n---\nCheck the total.",
    ".claude/skills/orders/check.sh": b"true\n",
}


def list_paths(repo):
    """Return the files, links and directories of `repo`, except those of .git, .ba and runs."""
    paths = {path.relative_to(repo.root) for path in repo.root.rglob("*")}
    return {str(path) for path in paths if path.parts[0] not in (".git", ".ba", "runs")}


@pytest.fixture
def original_paths(repo):
    """Install everything in a repository that has `USER_FILES`, and return its earlier paths."""
    for path, content in USER_FILES.items():
        repo.write_file(path, content)
    paths = list_paths(repo)
    repo.write_file(".codex/hooks.json", "{}")
    repo.run_sidecar("init", "--hooks")
    repo.run_sidecar("adopt", "CLAUDE.md", ".claude/skills/orders")
    repo.ingest_records(make_success_record("first", skill_id="orders"))
    for skill_id in "project", "orders":
        repo.run_sidecar("add", skill_id, RULE, "--pin")
    assert RULE in repo.read_file("CLAUDE.md")
    return paths


def test_project_is_as_before_and_evidence_stays(repo, original_paths):
    lines = repo.run_sidecar("uninstall").stdout.splitlines()
    assert list_paths(repo) == original_paths
    assert {path: (repo / path).read_bytes() for path in USER_FILES} == USER_FILES
    assert {
        "removed the hooks from .claude/settings.local.json",
        f"restored {ORDERS_FILE}",
        f"removed {PROJECT_SKILL_FILE}",
        "removed the ba-sidecar block from CLAUDE.md",
    } <= set(lines)
    assert repo.run_sidecar("uninstall").stdout.startswith("nothing to remove")
    repo.run_sidecar("status")
    assert list_paths(repo) == original_paths

    repo.run_sidecar("adopt", ORDERS_FILE)
    assert repo.get_verdict_counts("orders") == (1, 0)
    assert RULE in repo.read_file("CLAUDE.md")


@pytest.mark.parametrize(
    "path", [PROJECT_SKILL_FILE, ORDERS_FILE, ".agents/skills/orders/SKILL.md", "CLAUDE.md"]
)
def test_edited_file_is_unchanged(repo, original_paths, path):
    content = (repo / path).read_bytes().replace(b"YYYY-MM-DD", b"DD.MM.YYYY")
    repo.write_file(path, content)
    result = repo.run_sidecar("uninstall", "--delete-evidence")
    assert f"kept {path}, which has your edits" in result.stdout
    assert (repo / path).read_bytes() == content
    original_path = ".ba/skills/orders/skill.md" if path == ORDERS_FILE else ORDERS_FILE
    assert (repo / original_path).read_bytes() == USER_FILES[ORDERS_FILE]


def test_deleting_evidence_keeps_only_user_text(repo, original_paths):
    repo.run_sidecar("new", "refunds", "--description", "Our refunds.")
    repo.run_sidecar("uninstall", "--delete-evidence")
    assert not (repo / ".git/ba-sidecar").exists()
    assert {path for path in repo.read_all_files() if path.startswith(".ba/")} == {
        ".ba/config.yaml",
        ".ba/skills/refunds/skill.md",
        ".ba/skills/orders/your-rules.md",
        ".ba/skills/project/your-rules.md",
    }
    assert repo.read_file(".ba/skills/project/your-rules.md") == f"- {RULE}\n"


def test_unedited_project_leaves_nothing(repo):
    original_names = set(os.listdir(repo.root))
    repo.run_sidecar("init", "--hooks")
    repo.run_sidecar("uninstall", "--delete-evidence")
    assert set(os.listdir(repo.root)) == original_names
    assert repo.run_sidecar("uninstall", "--delete-evidence").stdout == "nothing to remove\n"
    assert set(os.listdir(repo.root)) == original_names


def test_evidence_stays_if_block_cannot_be_removed(repo, original_paths):
    repo.write_file("CLAUDE.md", repo.read_file("CLAUDE.md").replace("ba-sidecar:end", ""))
    result = repo.run_sidecar("uninstall", "--delete-evidence", code=1)
    assert "CLAUDE.md: invalid markers" in result.stderr
    assert list(repo.root.glob(".ba/ledger/*.jsonl"))


def test_running_watch_and_wrapped_run_are_refused(repo, original_paths):
    repo.run_sidecar("uninstall", env={"BA_RUN_ID": "run-1"}, code=2)
    repo.start_watch()
    assert "stop it first" in repo.run_sidecar("uninstall", code=2).stderr
    assert RULE in repo.read_file(PROJECT_SKILL_FILE)
