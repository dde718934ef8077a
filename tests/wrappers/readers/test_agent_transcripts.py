"""Tests for the transcripts of GenericAgent and ba-native."""

import json

import pytest

from native.transcript import NativeTranscript
from tests.support.repository import SAMPLES_DIRECTORY
from wrappers.episode import Episode
from wrappers.reader_protocol import ReadCursor
from wrappers.readers import read_run_file, read_transcripts
from wrappers.transcript import Message, ToolUse

GENERICAGENT_SAMPLES = SAMPLES_DIRECTORY / "genericagent"
TEXT_PROTOCOL_RUN = """=== Prompt === 2027-01-02 10:0{minute}:00
You are an agent.
=== USER ===
Count the files
=== ASSISTANT ===

=== Response === 2027-01-02 10:0{minute}:01 model=small
Listing. <tool_use>{{"name": "code_run", "arguments": {{"script": "ls"}}}}</tool_use>

=== Prompt === 2027-01-02 10:0{minute}:02
Tools are unchanged.
=== USER ===
<tool_result>a.txt</tool_result>
=== ASSISTANT ===

=== Response === 2027-01-02 10:0{minute}:03 model=small
Count: {minute}

"""


def load_transcripts(path):
    """Return the transcripts of `path`, and assert that their ids are those of its episodes."""
    transcripts = list(read_transcripts(str(path)))
    items = read_run_file(str(path), ReadCursor())
    expected_ids = [item.run_id for item in items if isinstance(item, Episode)]
    assert [transcript.run_id for transcript in transcripts] == expected_ids
    return transcripts


@pytest.mark.parametrize("directory", ["success", "api_error", "partial", "max_turns"])
def test_genericagent_run_has_one_transcript_among_its_files(directory):
    paths = (GENERICAGENT_SAMPLES / directory).iterdir()
    assert sum(len(load_transcripts(path)) for path in paths) == 1


def test_genericagent_output_file_takes_prompts_and_results_from_its_log():
    [transcript] = load_transcripts(GENERICAGENT_SAMPLES / "success/prompt.out.txt")
    assert transcript.messages[0] == Message("user", "Write hello to out.txt")
    read_call, failed_call, write_call = transcript.iter_tool_uses()
    assert read_call.arguments == {"path": "../memory/demo_sop.md"}
    assert "SOPBODYMARK" in read_call.result
    assert json.loads(failed_call.result)["exit_code"] == 1
    assert (failed_call.is_error, write_call.is_error) == (True, False)
    assert transcript.final_answer == "Wrote out.txt."


def test_genericagent_output_file_without_a_log(tmp_path):
    path = tmp_path / "prompt.out.txt"
    path.write_text(
        'LLM Running (Turn 1) ...\n\nReading.\n🛠️ file_read({"path": "a.txt"})\n\n'
        "LLM Running (Turn 2) ...\n\nRunning.\n🛠️ Tool: `code_run`  📥 args:\n"
        '````text\n{\n  "script": "ls"\n}\n````\n`````\na.txt\n`````\n\n'
        "LLM Running (Turn 3) ...\n\nDone.\n\n[ROUND END]\n"
    )
    [transcript] = load_transcripts(path)
    assert transcript.messages == [
        Message("assistant", "Reading.", [ToolUse("file_read", {"path": "a.txt"})]),
        Message("assistant", "Running.", [ToolUse("code_run", {"script": "ls"}, result="a.txt")]),
        Message("assistant", "Done."),
    ]


def test_genericagent_text_protocol_log_with_two_runs(tmp_path):
    path = tmp_path / "model_responses_1.txt"
    path.write_text(TEXT_PROTOCOL_RUN.format(minute=1) + TEXT_PROTOCOL_RUN.format(minute=2))
    first, second = load_transcripts(path)
    assert first.system_prompt == "You are an agent."
    assert first.messages == [
        Message("user", "Count the files"),
        Message("assistant", "Listing.", [ToolUse("code_run", {"script": "ls"}, result="a.txt")]),
        Message("assistant", "Count: 1"),
    ]
    assert second.final_answer == "Count: 2"


@pytest.mark.parametrize("run_id", ["", "ba-run-0123456789abcdef0123"])
def test_native_transcript_has_every_call_and_the_answer(tmp_path, run_id):
    def make_reply(call_id, name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "function": function}]
        return {"role": "assistant", "content": "", "tool_calls": calls}

    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Add the numbers"},
        make_reply("1", "file_read", path="missing.txt"),
        {"role": "tool", "tool_call_id": "1", "content": "Error: No such file"},
        make_reply("2", "code_run", code="false"),
        {"role": "tool", "tool_call_id": "2", "content": "(exit 1)"},
        make_reply("3", "file_read", path="numbers.txt"),
        {"role": "tool", "tool_call_id": "3", "content": "3 4"},
        make_reply("4", "finish", answer="7"),
    ]
    record = NativeTranscript(
        run_id=run_id,
        task_id="t",
        model="m",
        requested_model="m",
        answer="7",
        messages=messages,
        statuses={5: 1, 7: 0},
    )
    [transcript] = load_transcripts(record.save_to_directory(tmp_path))
    assert (transcript.system_prompt, transcript.final_answer) == ("Be brief.", "7")
    assert list(transcript.iter_tool_uses()) == [
        ToolUse("file_read", {"path": "missing.txt"}, "1", "Error: No such file", is_error=True),
        ToolUse("code_run", {"code": "false"}, "2", "(exit 1)", is_error=True),
        ToolUse("file_read", {"path": "numbers.txt"}, "3", "3 4"),
        ToolUse("finish", {"answer": "7"}, "4"),
    ]
