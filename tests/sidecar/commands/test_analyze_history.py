"""`ba-sidecar analyze` with no PATH: corrections, the audit and stumbles."""

import json
import os
import shlex

from tests.support.conversations import STUMBLE_RULE, STUMBLE_STEPS, make_claude_transcript

CORRECTION = "From now on, sign your commits."


def write_history(repo, name, *, working_directory, prompt="Do the task."):
    options = {"working_directory": str(working_directory), "start_time": 1.79e9 + ord(name)}
    transcript = make_claude_transcript(STUMBLE_STEPS, **options)
    path = f"../home/.claude/projects/p/{name}.jsonl"
    repo.write_file(path, transcript.replace("Do the task.", prompt))


def test_findings_fit_one_screen_and_printed_commands_work(repo):
    repo.write_file("Makefile", "test:\n\ttrue\n")
    repo.write_file("CLAUDE.md", "".join(f"- Run `make deploy{n}`.\n" for n in range(30)))
    repo.commit_all()
    for name in "ab":
        write_history(repo, name, working_directory=repo.root, prompt=CORRECTION)
    write_history(repo, "c", working_directory="/elsewhere", prompt="From now on, use tabs.")
    result = repo.run_sidecar("analyze")
    assert repo.run_git("status", "--porcelain") == ""
    assert len((result.stdout + result.stderr).splitlines()) < 24
    parts = ("2 runs", "Sign your commits.", "CLAUDE.md:1: `make deploy0`", STUMBLE_RULE)
    indexes = list(map(result.stdout.index, parts))
    assert indexes == sorted(indexes)
    fields = json.loads(repo.run_sidecar("analyze", "--json").stdout)
    (correction,) = fields["corrections"]
    assert (correction["quote"], correction["conversations"]) == (CORRECTION, 2)
    assert sum(finding["kind"] == "missing_script" for finding in fields["instructions"]) == 30
    assert (
        fields["stumbles"] == json.loads(repo.run_sidecar("stumbles", "--json").stdout)["stumbles"]
    )
    repo.run_sidecar("approve", correction["id"])
    assert "Sign your commits." in repo.read_file(".claude/skills/project/SKILL.md")
    watch_command = result.stderr.splitlines()[-1].split("&&")[0]
    assert f"on trial: {STUMBLE_RULE}" in repo.run_sidecar(*shlex.split(watch_command)[1:]).stdout


def test_audit_needs_no_history(repo):
    repo.write_file("CLAUDE.md", "Be brief.\n")
    result = repo.run_sidecar("analyze")
    assert "CLAUDE.md:1: costs about 3 tokens in every request" in result.stdout
    assert "no history in" in result.stderr


def test_contradiction_is_shown_and_undo_restores_proposal(repo):
    repo.write_file("CLAUDE.md", "Always run `make lint`.\nRun `make deploy`.\n")
    repo.write_file("Makefile", "lint:\n\ttrue\n")
    prompt = "From now on, never run `make lint`."
    write_history(repo, "a", working_directory=repo.root, prompt=prompt)
    (correction,) = json.loads(repo.run_sidecar("analyze", "--json").stdout)["corrections"]
    assert correction["contradicts"] == "CLAUDE.md:1"
    assert "CLAUDE.md:1 says the opposite" in repo.run_sidecar("approve", correction["id"]).stdout
    report = repo.run_sidecar("report", "--format", "markdown").stdout
    assert report.index("Your corrections") < report.index("CLAUDE.md:2")
    repo.run_sidecar("undo")
    assert json.loads(repo.run_sidecar("status", "--json").stdout)["corrections"] == [correction]


def test_file_name_that_is_not_utf8(repo):
    repo.write_file(os.fsdecode(b"caf\xe9/CLAUDE.md"), "Be brief.\n")
    (finding,) = json.loads(repo.run_sidecar("analyze", "--json").stdout)["instructions"]
    assert finding["path"] == r"caf\xe9/CLAUDE.md"


def test_init_adds_verifier_to_existing_config(repo):
    repo.write_file("package.json", '{"scripts": {"test": "vitest"}}')
    repo.write_file("bun.lock", "")
    assert "verify: bun run test" in repo.run_sidecar("init").stderr
    config = repo.read_file(".ba/config.yaml")
    repo.run_sidecar("init", "--verify", "bun run test")
    assert repo.read_file(".ba/config.yaml") == f'{config}\nverify: "bun run test"\n'
