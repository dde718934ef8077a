"""Tests for adopting a CLAUDE.md or AGENTS.md in place."""

import pytest

from bayes.ledger_entries import AdoptionEntry
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.project.directory import ProjectDirectory
from sidecar.render.markers import BEGIN_MARKER, END_MARKER

USER_TEXT = "# Our project\n\nDeploy on Tuesdays.\n"
RULE = "Write dates as YYYY-MM-DD."


def add_project_rule(repo):
    repo.run_sidecar("new", "project")
    repo.run_sidecar("add", "project", RULE, "--pin")


@pytest.mark.parametrize("path", ["CLAUDE.md", "AGENTS.md", "web/AGENTS.md"])
def test_user_text_stays_in_file_and_rules_go_in_block(repo, path):
    repo.write_file(path, USER_TEXT)
    repo.run_sidecar("adopt", path)
    assert repo.read_file(path) == USER_TEXT
    assert "already in the targets" in repo.run_sidecar("adopt", path).stdout
    repo.run_sidecar("new", "project")
    repo.write_file(path, repo.read_file(path) + "Never on Fridays.\n")
    repo.run_sidecar("new", "orders")
    repo.run_sidecar("add", "project", RULE, "--pin")

    before, _, rest = repo.read_file(path).partition(BEGIN_MARKER)
    block, _, after = rest.partition(END_MARKER)
    assert (before, after) == (USER_TEXT, "\nNever on Fridays.\n")
    assert f"- {RULE}" in block
    assert "orders" not in block.lower()
    assert repo.get_skills().keys() == {"orders", "project"}
    files = repo.read_all_files()
    assert [name for name, content in files.items() if b"Tuesdays" in content] == [path]


def test_edit_of_block_is_adopted(repo):
    repo.write_file("CLAUDE.md", USER_TEXT)
    add_project_rule(repo)
    repo.run_sidecar("adopt", "CLAUDE.md")
    repo.write_file("CLAUDE.md", repo.read_file("CLAUDE.md").replace("YYYY-MM-DD", "DD.MM.YYYY"))
    repo.run_sidecar("adopt", "CLAUDE.md")
    rules = repo.get_skills()["project"]["rules"]
    pinned_texts = [rule["text"] for rule in rules if rule["state"] == "pinned"]
    assert pinned_texts == ["Write dates as DD.MM.YYYY."]


def test_symlinked_instruction_files_get_one_block(repo):
    repo.write_file("AGENTS.md", USER_TEXT)
    (repo / "CLAUDE.md").symlink_to("AGENTS.md")
    repo.run_sidecar("adopt", "CLAUDE.md", "AGENTS.md")
    add_project_rule(repo)
    assert (repo / "CLAUDE.md").is_symlink()
    assert repo.read_file("AGENTS.md").count(BEGIN_MARKER) == 1


@pytest.mark.parametrize(
    ("config", "other_paths"),
    [
        ("review: true # ours", [".claude/skills", ".agents/skills"]),
        ("targets:\nreview: true # ours\n", [".claude/skills", ".agents/skills"]),
        ("targets: SOP.md # ours\n", ["SOP.md"]),
        ("targets: [] # ours\n", []),
        ("targets: [SOP.md, a/rules] # ours\n", ["SOP.md", "a/rules"]),
        ("# é\r\ntargets:\r\n    - SOP.md # ours\r\nreview: true\r\n", ["SOP.md"]),
        ("targets:\n- SOP.md # ours\n", ["SOP.md"]),
    ],
)
def test_config_keeps_its_targets_and_comments(repo, config, other_paths):
    repo.write_file(".ba/config.yaml", config)
    repo.write_file("CLAUDE.md", USER_TEXT)
    repo.run_sidecar("adopt", "CLAUDE.md")
    targets = ProjectDirectory(repo.root).load_config().resolve_targets()
    assert [target.path for target in targets] == ["CLAUDE.md", *other_paths]
    assert " # ours" in repo.read_file(".ba/config.yaml")


def test_config_that_cannot_be_edited_is_unchanged(repo):
    repo.write_file(".ba/config.yaml", "{review: true}")
    repo.write_file("CLAUDE.md", USER_TEXT)
    assert "add to targets: {kind: block" in repo.run_sidecar("adopt", "CLAUDE.md", code=2).stderr
    assert repo.read_file(".ba/config.yaml") == "{review: true}"


def test_name_option_is_rejected(repo):
    repo.write_file("CLAUDE.md", USER_TEXT)
    assert "omit --name" in repo.run_sidecar("adopt", "CLAUDE.md", "--name", "x", code=2).stderr


def test_file_that_was_adopted_as_skill_stays_whole_and_can_be_converted(repo):
    # These are the ledger entry and the skill.md that 0.1.0 wrote for `adopt CLAUDE.md`.
    sidecar = ProjectSidecar(repo.root)
    sidecar.initialize_project()
    repo.write_file(".ba/skills/claude/skill.md", USER_TEXT)
    with sidecar.open_editor() as editor:
        editor.store.append_entry(AdoptionEntry("claude", "CLAUDE.md"))
    repo.run_sidecar("render")
    assert repo.read_file("CLAUDE.md").startswith(USER_TEXT)
    assert "has no edits" in repo.run_sidecar("adopt", "CLAUDE.md").stdout

    repo.run_sidecar("eject", "claude")
    repo.run_sidecar("adopt", "CLAUDE.md")
    add_project_rule(repo)
    assert repo.read_file("CLAUDE.md").startswith(USER_TEXT + BEGIN_MARKER)
    repo.run_sidecar("uninstall")
    assert repo.read_file("CLAUDE.md") == USER_TEXT
