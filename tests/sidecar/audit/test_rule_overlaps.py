"""A learned rule that repeats or contradicts the user's text becomes a suggested edit."""

import pytest

from sidecar.audit.rule_overlaps import find_rule_overlaps
from tests.support.conversations import STUMBLE_RULE, STUMBLE_STEPS, make_claude_transcript
from tests.support.repository import clone_repository, make_failure_record, make_success_record

CONTRADICTS = "contradicting_rule"
REPEATS = "repeating_rule"
RULE = "Use tabs, not spaces."


@pytest.mark.parametrize(
    ("text", "rule", "expected_kind"),
    [
        (
            "Always prefix commands with `lean`.",
            "Run 'ls'; 'lean ls' does not work here.",
            CONTRADICTS,
        ),
        ("```sh\npytest -q tests\n```", STUMBLE_RULE, CONTRADICTS),
        ("Never use `uv`.", STUMBLE_RULE, CONTRADICTS),
        (
            "Run `tsc -b --fast`.",
            "Run 'tsc' without '--fast', which it does not accept here.",
            CONTRADICTS,
        ),
        ("Use spaces rather than tabs.", RULE, CONTRADICTS),
        ("Never commit generated files.", "Always commit generated files.", CONTRADICTS),
        ("Run the tests with `uv run pytest -q`.", STUMBLE_RULE, REPEATS),
        ("Use `uv run pytest`, not `pytest`.", STUMBLE_RULE, REPEATS),
        ("- **Don't** edit generated files by hand", "Never edit generated files.", REPEATS),
        ("We use `pytest` and `ruff`.", STUMBLE_RULE, None),
        ("If there is no uv, run `pytest`.", STUMBLE_RULE, None),
        ("```sh\n# Wrong\npytest\n```", STUMBLE_RULE, None),
        ("Never commit before `uv run pytest` passes.", STUMBLE_RULE, None),
        ("In YAML files, never use tabs.", RULE, None),
        ("Run `tsc -b`.", "Run 'tsc' without '--fast', which it does not accept here.", None),
        ("Run `make fmt`.", "After your edits, run 'make fmt' before you check them.", None),
        (
            "Run `go test`.",
            "Run 'go test' from the folder 'api'; elsewhere 'go test' finds no project.",
            None,
        ),
        ("Remove code that has no tests.", "Remove code that your change leaves unused.", None),
        (f"<!-- ba-sidecar:begin -->\n- {RULE}\n<!-- ba-sidecar:end -->", RULE, None),
    ],
)
def test_overlap_is_classified(tmp_path, text, rule, expected_kind):
    (tmp_path / "AGENTS.md").write_text(f"# Shop\n\n{text}\n")
    finding = find_rule_overlaps(tmp_path, [rule]).get(rule)
    assert (finding and finding.kind) == expected_kind


def ingest_failures(repo, rule=RULE, label="indentation"):
    records = (make_failure_record(f"{label}{n}", label, guardrail=rule) for n in range(4))
    passes = (make_success_record(f"{label}-pass{n}") for n in range(6))
    return repo.ingest_records(*passes, *records)


def get_rule_states(repo):
    return [rule["state"] for rule in repo.get_skills()["orders"]["rules"]]


@pytest.mark.parametrize(("policy", "active_state"), [("trial", "trial"), ("paper", "kept")])
def test_rule_is_held_while_a_line_contradicts_it(repo, policy, active_state):
    repo.write_file(".ba/config.yaml", f"policy: {policy}\n")
    repo.write_file("CLAUDE.md", "# Shop\n\nNever use tabs.\n")
    edit = (
        f'CLAUDE.md:3: a learned rule contradicts "Never use tabs"; merge it into this line: {RULE}'
    )
    assert edit in ingest_failures(repo).stdout
    assert get_rule_states(repo) == ["held"]
    assert edit in repo.get_skills()["orders"]["notes"]
    assert RULE not in repo.read_file()

    repo.write_file("CLAUDE.md", "# Shop\n")
    repo.watch_once()
    assert get_rule_states(repo) == [active_state]

    repo.write_file("CLAUDE.md", "Always use tabs.\n")
    assert "CLAUDE.md:1: agents still miss" in repo.watch_once().stdout
    assert get_rule_states(repo) == ["held"]
    assert RULE not in repo.read_file()


def test_rule_that_contradicts_its_skill_is_offered_once_approved(repo, paper):
    repo.write_file(".ba/skills/orders/skill.md", "Never use tabs.\n")
    assert (
        ".ba/skills/orders/skill.md:1: a learned rule contradicts" in ingest_failures(repo).stdout
    )
    repo.run_sidecar("approve", repo.get_skills()["orders"]["rules"][0]["id"])
    repo.watch_once()
    assert RULE in repo.read_file()


def test_status_reports_contradictory_rules_after_a_merge(repo, paper):
    repo.commit_all()
    clone = clone_repository(repo)
    ingest_failures(repo)
    ingest_failures(clone, "Use spaces, not tabs.", "whitespace")
    for checkout in (repo, clone):
        checkout.run_sidecar("seal")
        checkout.commit_all()
    repo.run_git("pull", "-q", "--no-rebase", "--no-edit", "-Xours", str(clone.root))
    skill = repo.get_skills()["orders"]
    first_id, second_id = (rule["id"][:6] for rule in skill["rules"])
    assert skill["notes"] == [
        f'rules {first_id} and {second_id} contradict each other ("{RULE}", '
        '"Use spaces, not tabs."); remove one with: ba-sidecar drop ID'
    ]


def test_stumbles_names_the_line_that_a_rule_contradicts(repo):
    repo.write_file("CLAUDE.md", "Run `pytest -q`.\n")
    for index in range(3):
        transcript = make_claude_transcript(STUMBLE_STEPS, working_directory=str(repo.root))
        repo.write_file(f"runs/{index}.jsonl", transcript)
    assert "CLAUDE.md:1: a learned rule contradicts" in repo.run_sidecar("stumbles", "runs").stderr
