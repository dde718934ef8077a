"""What the harnesses read of instruction files, what it costs, and how runs used it."""

import os

import msgspec
import pytest

from sidecar.audit.finding import format_findings
from sidecar.audit.history import HistoryCollector
from sidecar.audit.runner import audit_instructions
from tests.support.audit import list_findings
from tests.support.conversations import (
    CommandStep,
    make_claude_transcript,
    make_codex_transcript,
    make_not_found_step,
)

SENTENCE = "Always keep the prices of an order in whole cents, and round only once.\n"
REJECTED_STEP = CommandStep("lean bun run test 2>&1", 2, "error: unrecognized subcommand 'bun'")


def test_codex_limit_is_in_bytes_and_includes_ancestors(repo):
    repo.write_file("AGENTS.md", ("語" * 33 + "\n") * 300)
    assert list_findings(repo, "unread_text") == []
    repo.write_file("web/AGENTS.md", ("x" * 98 + "\r\n") * 30)
    (finding,) = list_findings(repo, "unread_text")
    assert finding.startswith(
        "web/AGENTS.md:28: Codex reads 32,768 bytes of AGENTS.md and this file together, "
        "and so misses the 232 bytes from this line on;"
    )
    repo.write_file(".codex/config.toml", "project_doc_max_bytes = 65536\n")
    assert list_findings(repo, "unread_text") == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (
            "AGENTS.override.md",
            "Codex reads AGENTS.override.md instead of this file; merge the two",
        ),
        (
            "CLAUDE.md",
            "Claude Code reads CLAUDE.md instead of this file; add the line @AGENTS.md there",
        ),
    ],
)
def test_file_that_hides_agents_md_is_reported(repo, path, message):
    repo.write_file("AGENTS.md", SENTENCE)
    repo.write_file(path, "Be brief.\n")
    assert list_findings(repo, "unread_text") == [f"AGENTS.md:1: {message}"]
    repo.write_file(path, "@AGENTS.md\n")
    assert list_findings(repo, "unread_text") == []


@pytest.mark.parametrize(
    ("path", "name"), [(".claude/claude.md", "CLAUDE.md"), ("agents.md", "AGENTS.md")]
)
def test_file_name_in_wrong_case_is_reported(repo, path, name):
    repo.write_file(path, SENTENCE)
    repo.write_file("docs/agents.md", SENTENCE)
    expected = f"{path}:1: only the name {name} is read on Linux; rename the file"
    assert list_findings(repo, "unread_text") == [expected]


def test_claude_md_is_unread_only_if_codex_is_used(repo):
    repo.write_file("CLAUDE.md", SENTENCE)
    assert list_findings(repo, "unread_text") == []
    (finding,) = list_findings(repo, "unread_text", [make_codex_transcript([CommandStep("ls")])])
    assert finding.startswith("CLAUDE.md:1: Codex, which made 1 run here, reads only AGENTS.md")


def test_duplicates_are_only_those_that_one_agent_reads(repo):
    repo.write_file("CLAUDE.md", f"# Shop\n\n{SENTENCE}")
    repo.write_file(".claude/rules/money.md", f"- **{SENTENCE.strip()}**\n")
    other_sentence = "Every component of this package has a story and a snapshot test.\n"
    repo.write_file("web/CLAUDE.md", other_sentence)
    repo.write_file("app/CLAUDE.md", other_sentence)
    (finding,) = list_findings(repo, "duplicate")
    assert finding.startswith('.claude/rules/money.md:1: "Always keep the prices')
    assert finding.endswith("repeats CLAUDE.md:3; delete one copy")


def test_copy_of_agents_md_is_one_finding(repo):
    for path in ("AGENTS.md", "CLAUDE.md"):
        repo.write_file(path, f"{SENTENCE}\n{SENTENCE.replace('order', 'invoice')}")
    assert list_findings(repo, "duplicate") == [
        "CLAUDE.md:1: 2 passages are copies from AGENTS.md, and can diverge; "
        "replace them with the line @AGENTS.md"
    ]


def test_report_has_every_cost_in_order_and_changes_no_file(repo):
    sections = [f"## {title}\n{'x' * length}\n" for title, length in [("A", 7000), ("B", 9000)]]
    repo.write_file("CLAUDE.md", "# Shop\n" + "".join(sections))
    repo.write_file(".claude/rules/py.md", "---\npaths: ['*.py']\n---\n[a](gone.md)\n")
    repo.write_file("web/CLAUDE.md", "é".encode("latin-1"))
    files = repo.read_all_files()
    report = audit_instructions(repo.root, HistoryCollector())
    assert repo.read_all_files() == files
    assert report.problems == ["web/CLAUDE.md: the text is not UTF-8; save it as UTF-8"]
    assert msgspec.to_builtins(report.findings[2]) == {
        "path": ".claude/rules/py.md",
        "line": 1,
        "kind": "token_cost",
        "message": "costs about 10 tokens once it is loaded",
    }
    assert format_findings(report.findings, max_count=2) == [
        ".claude/rules/py.md:4: `gone.md` does not exist; correct or delete the reference",
        "CLAUDE.md:4: the file costs about 4,005 tokens in every request of Claude Code; "
        '"B" is 2,252 of them: move it to a skill if few tasks need it',
        "and 1 more finding; --all lists them",
    ]


def test_link_to_a_file_outside_the_project_is_not_read(repo, tmp_path):
    (tmp_path / "private.md").write_text(SENTENCE)
    (repo / "CLAUDE.md").symlink_to(tmp_path / "private.md")
    assert audit_instructions(repo.root, HistoryCollector()).findings == []


def test_failing_prefix_is_one_finding_with_the_rule_that_avoids_it(repo):
    repo.write_file("CLAUDE.md", "Run `bun run test`.\n\n**Always prefix commands with `lean`**.\n")
    steps = [REJECTED_STEP, CommandStep("lean git status"), CommandStep("bun run test")]
    transcripts = [make_claude_transcript(steps) for _ in range(3)]
    transcripts.append(transcripts[0])
    assert list_findings(repo, "failing_command", transcripts) == [
        "CLAUDE.md:3: `lean bun`, which this line asks for, failed in 3 runs, last on 2026-09-21 "
        "(\"error: unrecognized subcommand 'bun'\"); add this exception to the line"
    ]
    rule = "Run 'bun run test'; 'lean bun run test' does not work here."
    assert list_findings(repo, "contradicting_rule", transcripts, [rule]) == []


@pytest.mark.parametrize(
    ("step", "later_steps", "finding_count"),
    [
        (make_not_found_step("pytest -q"), [], 1),
        (make_not_found_step("pytest -q"), [CommandStep("pytest tests/a.py")], 0),
        (CommandStep("pytest -q", 1, "FAILED tests/a.py::test_a"), [], 0),
        (CommandStep("pytest --fast", 4, "error: unrecognized arguments: --fast"), [], 0),
    ],
)
def test_command_is_reported_only_while_it_cannot_start(repo, step, later_steps, finding_count):
    repo.write_file("CLAUDE.md", "```sh\npytest -q\n```\n")
    transcripts = [make_claude_transcript([step], [step], later_steps)]
    assert len(list_findings(repo, "failing_command", transcripts)) == finding_count


def test_skill_is_unused_only_if_many_runs_had_it(repo):
    modified_times = {"idle": 0, "used": 0, "manual": 0, "recent": 1.8e9}
    for name, modified_time in modified_times.items():
        key = f"disable-model-invocation: {name == 'manual'}"
        path = repo.write_file(f".claude/skills/{name}/SKILL.md", f"---\n{key}\n---\nSteps.\n")
        os.utime(path, (modified_time, modified_time))
    os.utime(repo.write_file(".agents/skills/other/SKILL.md", "Steps.\n"), (0, 0))
    turns = [[CommandStep("ls")]] * 29 + [[CommandStep("sh .claude/skills/used/run.sh")]]
    assert list_findings(repo, "unused_skill", [make_claude_transcript(*turns)]) == [
        ".claude/skills/idle/SKILL.md:1: none of the 30 runs that had this skill loaded it; "
        "say in its description when to use it, or delete it"
    ]
