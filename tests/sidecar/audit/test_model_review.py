"""The part of the audit that needs a model, which here is a command with a scripted reply."""

import json

import pytest

from sidecar.audit.runner import audit_instructions, estimate_model_calls
from sidecar.llm.budget import CallBudget
from sidecar.llm.caller import ModelCaller
from sidecar.llm.session import ModelSession
from sidecar.project.config import WriterConfig
from tests.support.audit import collect_history, list_findings
from tests.support.conversations import CommandStep, EditStep, make_claude_transcript

SECRET = "ghp_" + "a1B2c3D4e5" * 4
INSTRUCTIONS = f"""# Shop

- Never call print in library code.
- Always squash commits before a merge.
- Keep every commit when you merge a branch.
- Use the token {SECRET} for staging.
"""
STEPS = [EditStep(old_text="", new_text="print(total)"), CommandStep(f"TOKEN={SECRET} make")]


@pytest.fixture
def create_session(repo, tmp_path):
    """Return a function that creates a session whose model always gives one reply."""
    repo.write_file("CLAUDE.md", INSTRUCTIONS)

    def create_scripted_session(reply, max_calls=20, **settings):
        (tmp_path / "reply.json").write_text(json.dumps(reply))
        command = f"sh -c 'cat > {tmp_path}/prompt-$$.txt; cat {tmp_path}/reply.json'"
        config = WriterConfig(command=command, **settings)
        return ModelSession(ModelCaller(config, repo.root, CallBudget(max_calls, "--max-calls")))

    return create_scripted_session


def make_pair(first, first_quote, second, second_quote, relation="contradicts"):
    return locals()


def test_contradiction_needs_two_real_quotations(repo, create_session):
    pairs = [
        make_pair(3, "Keep every commit", 2, "Always squash commits"),
        make_pair(1, "Never call print", 2, "Always call print"),
        make_pair(1, "Never call print", 99, "Always squash commits"),
        make_pair(1, "Never call print", 1, "in library code"),
    ]
    assert list_findings(repo, "contradiction", session=create_session({"pairs": pairs})) == [
        'CLAUDE.md:4: "Always squash commits" contradicts "Keep every commit" at CLAUDE.md:5; '
        "delete one, or say when each applies"
    ]


def test_paraphrased_rule_becomes_an_edit(repo, create_session):
    rule = "Log messages with the logger."
    session = create_session({"pairs": [make_pair(5, rule, 1, "Never call print", "repeats")]})
    report = audit_instructions(repo.root, collect_history(repo, []), [rule], session)
    assert report.overlaps[rule].location == "CLAUDE.md:3"
    assert report.overlaps[rule] in report.findings


def test_broken_instruction_needs_real_quotations_from_three_runs(repo, create_session):
    violations = [{"instruction": 1, "run": run, "quote": "print(total)"} for run in (1, 2, 3, 9)]
    violations += [{"instruction": 2, "run": run, "quote": "git merge"} for run in (1, 2, 3)]
    violations += [{"instruction": 4, "run": 1, "quote": "print(total)"}] * 3
    session = create_session({"violations": violations})
    transcripts = [make_claude_transcript(*[STEPS] * 4)]
    assert list_findings(repo, "broken_instruction", transcripts, session=session) == [
        'CLAUDE.md:3: agents broke this instruction in 3 of 4 recent runs, as in "print(total)"; '
        "enforce it with a hook or a linter, or delete it"
    ]


def test_prompts_are_redacted_bounded_and_counted_in_advance(repo, create_session, tmp_path):
    lines = (f"- Always check invariant {number} of an order.\n" for number in range(500))
    repo.write_file("CLAUDE.md", INSTRUCTIONS + "".join(lines))
    session = create_session({}, context_tokens=1500)
    history = collect_history(repo, [make_claude_transcript(*[STEPS * 30] * 40)])
    assert estimate_model_calls(repo.root, history, [], session) == 7
    audit_instructions(repo.root, history, [], session)
    prompts = [path.read_text() for path in tmp_path.glob("prompt-*.txt")]
    assert len(prompts) == 7
    assert max(map(len, prompts)) <= session.max_prompt_length
    assert SECRET not in "".join(prompts)
    assert estimate_model_calls(repo.root, history, [], session) == 0


def test_failed_request_keeps_the_other_findings(repo, create_session):
    session = create_session({}, max_calls=0)
    report = audit_instructions(repo.root, collect_history(repo, []), [], session)
    assert [finding.kind for finding in report.findings] == ["token_cost"]
    assert "increase --max-calls" in report.problems[0]
