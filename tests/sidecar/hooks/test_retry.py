"""`init --hooks --retry N`: verify a turn at Stop, and return its failure to the agent."""

import sys
import time

import pytest

from sidecar.hooks.handlers import load_hook_errors
from sidecar.project.hook_settings import CLAUDE_SETTINGS_PATH
from tests.support.conversations import CommandStep, EditStep, make_claude_transcript
from tests.support.hooks import HookClient
from tests.support.repository import wait_until

FILE_VERIFIER = "echo run >> ../calls; grep -qx done out.txt"
UNITTEST_VERIFIER = f"{sys.executable} -B -m unittest"
TEST_SOURCE = """import pathlib, unittest
class Case(unittest.TestCase):
    def test_old(self):
        self.assertEqual(pathlib.Path("old.txt").read_text(), "done")
    def test_new(self):
        self.assertEqual(pathlib.Path("out.txt").read_text(), "done")
"""


class Conversation(HookClient):
    """Sends the events of a conversation that has `--retry 2`, and writes its transcript."""

    def __init__(self, repo, verifier):
        super().__init__(repo)
        repo.run_sidecar("init", "--hooks", "--retry", "2", "--verify", verifier)
        repo.commit_all()
        self.transcript = ""
        self.send_event("SessionStart", source="startup")

    def submit_prompt(self, steps=None):
        self.send_event("UserPromptSubmit", prompt="Go.")
        # The transcript's timestamps advance by 10 ms for each line.
        self.transcript += make_claude_transcript(steps or [EditStep()], start_time=time.time())

    def stop_turn(self, output=None):
        """Write `output` to out.txt, and return the Stop hook's response."""
        if output is not None:
            self.repo.write_file("out.txt", output)
        path = self.repo.write_file("../talk.jsonl", self.transcript)
        response = self.send_event("Stop", transcript_path=str(path))
        assert not any(load_hook_errors(self.repo.root).values())
        return response

    def wait_for_counts(self, expected_counts):
        wait_until(lambda: self.repo.get_outcome_counts() == expected_counts)


def test_failure_is_returned_at_most_n_times_and_each_attempt_is_recorded(repo):
    conversation = Conversation(repo, FILE_VERIFIER)
    conversation.submit_prompt()
    for output in ("a", "b"):
        assert "failed verification" in conversation.stop_turn(output)["reason"]
    assert conversation.stop_turn("c").keys() == {"systemMessage"}
    conversation.wait_for_counts([0, 3, 0, 0])
    conversation.submit_prompt()
    assert conversation.stop_turn("d")["decision"] == "block"
    assert conversation.stop_turn("done") == {}
    conversation.wait_for_counts([1, 4, 0, 0])
    assert repo.get_token_counts() == (4 * 990, 4 * 10)


def test_turn_that_changed_no_file_is_not_verified(repo):
    conversation = Conversation(repo, FILE_VERIFIER)
    conversation.submit_prompt([CommandStep("python3 report.py")])
    assert conversation.stop_turn() == {}
    conversation.submit_prompt([CommandStep("git log")])
    assert conversation.stop_turn("the user's own edit") == {}
    assert repo.read_file("../calls") == ""


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_agent_cannot_replace_verifier(repo, is_interrupted):
    conversation = Conversation(repo, FILE_VERIFIER)
    conversation.submit_prompt()
    repo.write_file(".ba/config.yaml", "verify: 'true'")
    if is_interrupted:
        conversation.submit_prompt()
    for output in ("a", "b"):
        assert conversation.stop_turn(output)["decision"] == "block"
    assert "ba-sidecar approve" in conversation.stop_turn("c")["systemMessage"]
    conversation.submit_prompt()
    assert conversation.stop_turn("d")["decision"] == "block"
    repo.run_sidecar("approve", ".ba/config.yaml")
    assert conversation.stop_turn("e") == {}


def test_user_can_replace_verifier_between_turns(repo):
    conversation = Conversation(repo, "true")
    conversation.submit_prompt()
    assert conversation.stop_turn("a") == {}
    repo.write_file(".ba/config.yaml", "verify: 'false'")
    conversation.submit_prompt()
    assert conversation.stop_turn("b")["decision"] == "block"


def test_preexisting_finding_is_returned_once_and_is_no_evidence(repo):
    repo.write_file("test_files.py", TEST_SOURCE)
    repo.write_file("old.txt", "broken")
    repo.write_file("out.txt", "done")
    conversation = Conversation(repo, UNITTEST_VERIFIER)
    conversation.submit_prompt()
    repo.write_file("notes.txt", "new")
    assert "predate your changes" in conversation.stop_turn()["reason"]
    assert "fails as it did before" in conversation.stop_turn()["systemMessage"]
    conversation.wait_for_counts([0, 0, 0, 1])
    conversation.submit_prompt()
    feedback = conversation.stop_turn("wrong")["reason"]
    assert ("test_new" in feedback, "test_old" in feedback) == (True, False)
    assert "decision" not in conversation.stop_turn("done")
    conversation.wait_for_counts([0, 1, 0, 2])


def test_pass_by_deleting_test_overrides_inferred_success(repo):
    repo.write_file("test_files.py", TEST_SOURCE)
    repo.write_file("old.txt", "done")
    conversation = Conversation(repo, UNITTEST_VERIFIER)
    conversation.submit_prompt([EditStep(), CommandStep(UNITTEST_VERIFIER)])
    repo.write_file("test_files.py", TEST_SOURCE.partition("    def test_new")[0])
    assert "deleted or skipped" in conversation.stop_turn()["systemMessage"]
    conversation.wait_for_counts([0, 0, 0, 1])


def test_retry_is_off_by_default_and_survives_reinstallation(repo):
    assert "add --hooks" in repo.run_sidecar("init", "--retry", "1", code=2).stderr
    assert "needs a verifier" in repo.run_sidecar("init", "--hooks", "--retry=1", code=2).stderr
    for options, is_enabled in (
        ([], False),
        (["--retry=3"], True),
        ([], True),
        (["--retry=0"], False),
    ):
        repo.run_sidecar("init", "--hooks", "--verify", "true", *options)
        assert ("--retry 3" in repo.read_file(CLAUDE_SETTINGS_PATH)) == is_enabled
