"""What ba-native sends to a scripted server, and what it records of the replies."""

import json

from tests.native.test_native import WRITE_FILE_REPLY, chat, read_transcript, run_native
from tests.support.scripted_chat import make_tool_call, make_tool_call_message

__all__ = ["chat"]  # a fixture


def test_task_and_skill_are_delimited(repo, chat):
    run_native(repo, task="Write {x}.")
    assert chat.requests[-1]["messages"][1]["content"] == "Write {x}."
    repo.write_file(".agents/skills/style/SKILL.md", "Use {braces}.\n")
    run_native(repo, task="Write {x}.")
    prompt = chat.requests[-1]["messages"][1]["content"]
    assert prompt.startswith("<task>\nWrite {x}.\n</task>\n\n<skill>\nUse {braces}.\n</skill>\n")
    assert "parallel_tool_calls" not in chat.requests[-1]


def test_one_tool_call_drops_further_calls(repo, chat):
    calls = (make_tool_call("file_write", path=path, content="x") for path in "ab")
    chat.set_replies(make_tool_call_message(*calls))
    run_native(repo, "--one-tool-call")
    assert chat.requests[0]["parallel_tool_calls"] is False
    assert [path for path in "ab" if (repo / path).exists()] == ["a"]
    assert len(chat.requests[1]["messages"][2]["tool_calls"]) == 1
    assert chat.get_tool_results() == ["Written."]


def test_one_tool_call_drops_further_calls_of_responses_api(repo, chat):
    calls = [
        {"type": "function_call", "call_id": call_id, "name": "file_read", "arguments": "{}"}
        for call_id in ("c1", "c2")
    ]
    answer = {"type": "message", "content": [{"type": "output_text", "text": "Done."}]}
    chat.set_replies(
        (400, {"error": {"message": "To use function tools, use /v1/responses."}}),
        (200, {"output": calls}),
        (200, {"output": [answer], "model": "m-2"}),
    )
    run_native(repo, "--one-tool-call")
    assert [item["call_id"] for item in chat.requests[-1]["input"][2:]] == ["c1", "c1"]
    assert read_transcript(repo)["model"] == "m-2"


def test_served_model_name_is_recorded(repo, chat):
    chat.set_replies((200, {"choices": [{"message": WRITE_FILE_REPLY}], "model": "m-2"}))
    run_native(repo)
    assert [request["model"] for request in chat.requests] == ["m", "m"]
    assert read_transcript(repo)["requested_model"] == "m"
    (run,) = json.loads(repo.run_sidecar("read", "--json", "runs").stdout)
    assert run["model"] == "m-2"


def test_transcript_has_task_tool_calls_and_results(repo, chat):
    chat.set_replies(WRITE_FILE_REPLY)
    run_native(repo, "--max-turns", "1", task="Write 42.", code=1)
    transcript = json.loads(repo.run_sidecar("read", "--transcripts", "runs").stdout)
    task_message, reply = transcript["messages"]
    assert task_message == {"role": "user", "text": "Write 42."}
    (tool_use,) = reply["tool_uses"]
    assert tool_use == {
        "name": "file_write",
        "arguments": {"path": "out/a.txt", "content": "42"},
        "id": "id-file_write",
        "result": "Written.",
    }
