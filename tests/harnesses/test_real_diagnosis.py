"""What diagnosis sends of a real agent's run under ba-wrap. The writer is a SCRIPTED command."""

from tests.harnesses.agents import agent, model  # noqa: F401
from tests.support.repository import wait_until

BODY = "Keep every answer short."
RULE = "Prefer tabs in every Makefile."


def test_request_has_task_steps_and_evidence_but_no_rule(repo, model, agent):
    prompt_path = repo.root.parent / "prompt.txt"
    repo.write_file("writer.sh", f"cat > {prompt_path}.tmp; mv {prompt_path}.tmp {prompt_path}")
    repo.write_file(".ba/config.yaml", "writer: {command: sh writer.sh}\ndiagnose: true\n")
    repo.write_file(".ba/skills/project/skill.md", BODY)
    repo.run_sidecar("add", "project", RULE, "--pin")
    repo.run_wrap("--verify", "echo 'expected: 4217'; false", "--", *agent("1"))
    assert model.was_sent(RULE)
    wait_until(prompt_path.exists)
    prompt = prompt_path.read_text()
    for text in ("TASK: 1", "out.txt", "expected: 4217"):
        assert text in prompt.partition("# The failed run")[2]
    assert prompt.count(BODY) == 1
    for text in (RULE, "Learned rules", "Offer: ba-"):
        assert text not in prompt
