"""A correction that is typed to a real agent reaches its next conversation once it is approved."""

import json

from tests.harnesses.agents import model  # noqa: F401
from tests.harnesses.test_real_hooks import (
    agent,  # noqa: F401
    assert_sent_to_conversation_and_subagent,
)
from tests.support.repository import wait_until

RULE = "Use `pnpm` instead of npm."


def test_approved_correction_reaches_next_conversation_and_subagent(repo, model, agent):
    def list_proposals():
        return json.loads(repo.run_sidecar("status", "--json").stdout)["corrections"]

    repo.run_sidecar("TASK: 1. From now on, use `pnpm` instead of npm.", command=agent)
    wait_until(list_proposals)
    [proposal] = list_proposals()
    assert not model.was_sent(RULE)
    repo.run_sidecar("approve", proposal["id"])
    assert_sent_to_conversation_and_subagent(repo, model, agent, "a change", [RULE])
