"""ba-native, against a scripted server."""

import json
import os
import signal
import subprocess
import sys

import pexpect
import pytest

from tests.support.repository import OPEN_LEDGER_PATH, make_failure_record, wait_until
from tests.support.sandbox import needs_bubblewrap
from tests.support.scripted_chat import (
    HANG_REPLY,
    ScriptedChatServer,
    make_tool_call,
    make_tool_call_message,
)

NATIVE_COMMAND = [sys.executable, "-m", "native", "--model", "m"]
API_KEY = "sk-not-a-real-key-0123456789"
WRITE_FILE_REPLY = make_tool_call_message(
    make_tool_call("file_write", path="out/a.txt", content="42")
)


@pytest.fixture
def chat(repo):
    with ScriptedChatServer() as server:
        repo.env = {
            name: value
            for name, value in repo.env.items()
            if not name.startswith(("BA_", "DEEPSEEK_"))
        }
        repo.env |= {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": API_KEY}
        yield server


def run_native(repo, *options, task="Do it.", **run_options):
    return repo.run_sidecar(task, *options, command=NATIVE_COMMAND, **run_options)


def read_transcript(repo):
    (path,) = (repo / "runs").glob("*.json")
    return json.loads(path.read_text())


def make_bash_call(code):
    return make_tool_call("code_run", code=code, language="bash")


def test_watched_run_counts_once_with_offer_tokens_and_verdict(repo, chat):
    repo.append_records(
        *(make_failure_record(task, guardrail="Write the bare label.") for task in "ab"),
        destination="old/r.jsonl",
    )
    repo.run_sidecar("watch", "--once", "old")
    chat.set_replies(WRITE_FILE_REPLY | {"reasoning_content": "Hm."})
    assert run_native(repo).stdout == "Done.\n"
    assert (
        "Write the bare label." in chat.get_initial_prompt()
        and "description:" not in chat.get_initial_prompt()
    )
    assert (
        chat.authorization_headers[0] == f"Bearer {API_KEY}"
        and chat.requests[0]["temperature"] == 0
    )
    assert chat.requests[1]["messages"][2]["reasoning_content"] == "Hm."
    for _ in range(2):
        repo.watch_once("--verify", "grep -q 42 out/a.txt")
    assert repo.get_outcome_counts("orders") == [1, 2, 0, 0]
    assert repo.get_token_counts("orders") == (200, 20)
    offer_id = chat.get_initial_prompt().split("Offer: ")[-1].split()[0]
    assert f'"offers":{{"orders":"{offer_id}"}}' in repo.read_file(OPEN_LEDGER_PATH)


def test_stumbles_come_from_exit_codes_not_output(repo, chat):
    repo.write_file("test.sh", "echo 'sh: 1: tox: not found'; echo '(exit 127)'").chmod(0o755)
    failing_reply = make_tool_call_message(
        make_tool_call("nonsense"), make_bash_call("./run_tests.sh")
    )
    chat.set_replies(
        WRITE_FILE_REPLY,
        failing_reply,
        make_tool_call_message(make_bash_call("ls")),
        make_tool_call_message(make_bash_call("./test.sh")),
        make_tool_call_message(make_bash_call("true")),
    )
    run_native(repo, "--unconfined")
    (run,) = json.loads(repo.run_sidecar("read", "--json", "runs").stdout)
    (stumble,) = run["stumbles"]
    assert stumble["guardrail"].startswith("Run `./test.sh`; `./run_tests.sh` is not found")
    assert (stumble["calls"], stumble["tokens"]) == (2, 220)


@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"', "sh"]])
def test_wrapped_and_watched_run_counts_once(repo, chat, launcher):
    repo.write_file(".ba/skills/project/skill.md", "From ba-wrap.")
    repo.write_file(".agents/skills/other/SKILL.md", "On disk.")
    verify = "true" if launcher else 'grep -q Done. "$BA_TRAJECTORY"'
    repo.run_wrap(
        "--check", "--verify", verify, "--", *launcher, *NATIVE_COMMAND, "Go", "--runs", "runs/deep"
    )
    assert (
        "From ba-wrap." in chat.get_initial_prompt() and "On disk." not in chat.get_initial_prompt()
    )
    assert launcher or repo.get_token_counts() == (100, 10)
    repo.watch_once()
    assert repo.get_outcome_counts() == [1, 0, 0, 0] and repo.get_token_counts() == (100, 10)


@pytest.mark.parametrize(
    "error_reply",
    [
        (401, {"error": {"message": f"bad key {API_KEY}"}}),
        (503, {}),
        (429, {"error": {"code": "insufficient_quota"}}),
        (200, {"error": "overloaded"}),
        (200, {"choices": [{"message": {"content": "I"}, "finish_reason": "content_filter"}]}),
    ],
)
def test_provider_error_is_not_a_failure(repo, chat, error_reply):
    chat.build_reply = lambda _: error_reply
    stderr = repo.run_wrap("--verify", "false", "--", *NATIVE_COMMAND, "Go", code=3).stderr
    repo.watch_once("--verify", "false")
    assert repo.get_outcome_counts() == [0, 0, 1, 0]
    assert "provider error" in stderr and API_KEY not in stderr + str(read_transcript(repo))


def test_agent_recovers_from_rate_limits_and_malformed_calls(repo, chat):
    invalid_json_call = {"function": {"name": "file_write", "arguments": '{"path": "a'}}
    object_arguments_call = {
        "function": {"name": "file_write", "arguments": {"path": "n", "content": 42}}
    }
    chat.set_replies(
        (429, {}),
        (400, {"error": {"param": "temperature"}}),
        make_tool_call_message(
            invalid_json_call,
            make_tool_call("fly"),
            make_tool_call("file_read"),
            None,
            make_tool_call("finish"),
        ),
        {"content": ""},
        {"content": "<tool_call>[{"},
        make_tool_call_message(object_arguments_call),
        {"content": "All \x1b[2Jwell."},
    )
    assert run_native(repo).stdout == "All \\x1b[2Jwell.\n"
    assert [result.split()[0] for result in chat.get_tool_results()] == ["Error:"] * 5 + [
        "Written."
    ]
    assert repo.read_file("n") == "42" and "temperature" not in chat.requests[-1]
    sent_calls = chat.requests[-1]["messages"][2]["tool_calls"]
    for call in sent_calls:
        assert call["id"]
        assert isinstance(json.loads(call["function"]["arguments"]), dict)


@pytest.mark.parametrize(
    ("options", "reply", "turns"),
    [
        (["--max-turns", "2"], WRITE_FILE_REPLY, 2),
        (["--max-tokens", "300"], WRITE_FILE_REPLY, 3),
        ([], make_tool_call_message(make_tool_call("fly")), 3),
        ([], (400, {"error": {"message": "This model's maximum context length is 9"}}), 0),
    ],
)
def test_limit_ends_run(repo, chat, options, reply, turns):
    chat.build_reply = lambda _: reply
    run_native(repo, *options, code=1)
    assert (read_transcript(repo)["ending"], read_transcript(repo)["turns"]) == ("limit", turns)


def test_unresponsive_model_is_provider_error(repo, chat):
    chat.set_replies(HANG_REPLY)
    assert "no reply" in run_native(repo, "--max-seconds", "1", code=3).stderr


@pytest.mark.parametrize(
    ("signal_number", "stop_reason"),
    [(signal.SIGTERM, "interrupted"), (signal.SIGKILL, "unfinished")],
)
def test_killed_run_saves_transcript(repo, chat, signal_number, stop_reason):
    chat.set_replies(WRITE_FILE_REPLY, HANG_REPLY)
    with subprocess.Popen([*NATIVE_COMMAND, "Go"], cwd=repo.root, env=repo.env) as process:
        wait_until(lambda: len(chat.requests) == 2, 100)
        process.send_signal(signal_number)
    assert (read_transcript(repo)["ending"], read_transcript(repo)["input_tokens"]) == (
        stop_reason,
        100,
    )


def test_file_tools_reject_outside_and_protected_paths(repo, chat):
    outside_path = repo.root.parent / "outside"
    outside_path.write_text("private")
    (repo / "link").symlink_to(outside_path)
    (repo / "dangling").symlink_to(repo.root.parent / "new")
    (repo / "loop").symlink_to("loop")
    os.mkfifo(repo / "pipe")
    repo.write_file(".env", f"OPENAI_API_KEY={API_KEY}")
    forbidden_paths = [
        "../outside",
        str(outside_path),
        "link",
        "dangling",
        "loop",
        "pipe",
        ".env",
        "a\0",
    ]
    forbidden_paths += ["loop/../link"]
    read_only_paths = [".git/hooks/pre-commit", ".GIT/config", ".ba/config.yaml", "runs/fake.json"]
    writes = (
        make_tool_call("file_write", path=path, content="x")
        for path in forbidden_paths + read_only_paths
    )
    reads = (make_tool_call("file_read", path=path) for path in forbidden_paths)
    chat.set_replies(make_tool_call_message(*reads, *writes))
    run_native(repo)
    assert [result[:6] for result in chat.get_tool_results()] == ["Error:"] * len(
        2 * forbidden_paths + read_only_paths
    )
    assert outside_path.read_text() == "private" and not (repo.root.parent / "new").exists()


def test_binary_file_is_not_read_into_context(repo, chat):
    (repo / "logo.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    chat.set_replies(make_tool_call_message(make_tool_call("file_read", path="logo.png")))
    run_native(repo)
    assert chat.get_tool_results() == ["A binary file of 16 bytes; use code_run to inspect it."]


def test_responses_api_gets_reasoning_and_tool_results_back(repo, chat):
    reasoning = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "opaque"}
    arguments = json.dumps({"path": "a.txt", "content": "42"})
    call = {"type": "function_call", "call_id": "c1", "name": "file_write", "arguments": arguments}
    answer = {"type": "message", "content": [{"type": "output_text", "text": "Written."}]}
    usage = {"input_tokens": 70, "output_tokens": 7}
    chat.set_replies(
        (400, {"error": {"message": "To use function tools, use /v1/responses."}}),
        (200, {"status": "completed", "output": [reasoning, call], "usage": usage}),
        (200, {"status": "completed", "output": [answer], "usage": usage}),
    )
    assert run_native(repo).stdout == "Written.\n"
    assert repo.read_file("a.txt") == "42"
    request = chat.requests[-1]
    result = {"type": "function_call_output", "call_id": "c1", "output": "Written."}
    assert request["input"][2:] == [reasoning, call, result]
    assert request["store"] is False
    assert "file_write" in [tool["name"] for tool in request["tools"]]
    repo.watch_once("--verify", "true")
    assert repo.get_token_counts() == (140, 14)


def test_large_file_is_truncated(repo, chat):
    os.truncate(repo.write_file("big", "start" * 2000), 10**10)
    chat.set_replies(
        make_tool_call_message(
            make_tool_call("file_read", path="big"), make_tool_call("file_read", path=".")
        )
    )
    run_native(repo)
    file_content, directory_listing = chat.get_tool_results()
    assert (
        file_content.startswith("start")
        and "9999950000 more bytes" in file_content
        and "big" in directory_listing
    )


@pytest.mark.parametrize(
    ("options", "url", "code", "expected_message"),
    [
        ([], "127.0.0.1:1/v1", 3, "must start with http"),
        (["--runs", "."], None, 2, "--runs is the workspace"),
        (["--runs", ".gitignore/runs"], None, 3, "choose another directory with --runs"),
    ],
)
def test_invalid_setting_is_reported(repo, chat, options, url, code, expected_message):
    env = {"OPENAI_BASE_URL": url or chat.url}
    assert (
        expected_message in run_native(repo, *options, env=env, code=code).stderr
        and not chat.requests
    )


@needs_bubblewrap
def test_sandbox_restricts_access_and_output(repo, chat):
    repo.write_file("../outside", "private")
    repo.write_file(".env", f"OPENAI_API_KEY={API_KEY}")
    write_script = "touch .git/hooks/x .ba/config.yaml runs/x.json; mv runs a; mv .git b"
    read_script = "cat ../outside .env /proc/[0-9]*/environ 2>/dev/null | rev"
    python_call = make_tool_call("code_run", code="open('made', 'w'); print('x' * 10**6)")
    chat.set_replies(
        make_tool_call_message(
            make_bash_call(f"mkdir .ba; {write_script}"),
            make_bash_call(read_script),
            python_call,
            make_bash_call("exit 7"),
        )
    )
    run_native(repo)
    _, reversed_output, long_output, failure_output = chat.get_tool_results()
    assert (
        "PATH" in reversed_output[::-1]
        and API_KEY not in reversed_output[::-1]
        and "private" not in reversed_output[::-1]
    )
    assert len(long_output) <= 10_000 and "exit 7" in failure_output
    assert sorted(os.listdir(repo.root)) == [".env", ".git", ".gitignore", "made", "runs"]
    assert not (repo / ".git/hooks/x").exists() and read_transcript(repo)["ending"] == "finished"


def test_unconfined_code_has_no_key_and_times_out(repo, chat):
    parent_pid = "$(cut -d' ' -f4 /proc/$PPID/stat)"
    chat.set_replies(
        make_tool_call_message(
            make_bash_call(f"(env; cat /proc/{parent_pid}/environ) > environment"),
            make_bash_call("sleep 600"),
        )
    )
    run_native(repo, "--unconfined", "--code-seconds", "2")
    assert "PATH" in repo.read_file("environment") and API_KEY not in repo.read_file("environment")
    assert "stopped after 2 s" in chat.get_tool_results()[1]


def test_missing_sandbox_prompts_or_stops(repo, chat):
    repo.write_file("../bin/bwrap", "#!/bin/sh\nexit 1\n").chmod(0o755)
    repo.env["PATH"] = f"{repo.root.parent}/bin:{repo.env['PATH']}"
    chat.set_replies(make_tool_call_message(make_bash_call("touch unasked")))
    assert "--unconfined" in run_native(repo, code=3).stderr
    chat.set_replies(
        make_tool_call_message(make_bash_call("touch declined"), make_bash_call("touch allowed"))
    )
    with pexpect.spawn(
        NATIVE_COMMAND[0], [*NATIVE_COMMAND[1:], "Go"], 100, cwd=repo.root, env=repo.env
    ) as terminal:
        for answer in "ny":
            terminal.expect("Run this code without a sandbox")
            terminal.sendline(answer)
        terminal.expect(pexpect.EOF)
    created_files = [name for name in ("unasked", "declined", "allowed") if (repo / name).exists()]
    assert created_files == ["allowed"]


def test_memory_is_opt_in_with_retention_per_layer(repo, chat):
    notes = [("cortex", "for good"), ("state", "half done")]
    notes += [("hippocampus", f"recent {n}.") for n in range(11)]
    chat.set_replies(
        make_tool_call_message(
            *(make_tool_call("remember", layer=layer, note=note) for layer, note in notes)
        )
    )
    run_native(repo, "--memory")
    run_native(repo, "--memory")
    assert [note for _, note in notes if note not in chat.get_initial_prompt()] == ["recent 0."]
    run_native(repo, "--memory", task="Another.")
    assert "for good" in chat.get_initial_prompt() and "half done" not in chat.get_initial_prompt()
    run_native(repo)
    assert "for good" not in chat.get_initial_prompt() and "remember" not in str(chat.requests[-1])


@pytest.mark.parametrize(
    ("model", "url", "expected"),
    [
        ("deepseek-v4-flash", "", "https://api.deepseek.com deep"),
        ("gpt-5", "", "https://api.openai.com/v1 open"),
        ("deepseek-r1", "http://127.0.0.1:1/v1", "http://127.0.0.1:1/v1 open"),
    ],
)
def test_key_is_sent_only_to_matching_endpoint(model, url, expected):
    env = {"OPENAI_API_KEY": "open", "DEEPSEEK_API_KEY": "deep", "OPENAI_BASE_URL": url}
    script = (
        "from native.credentials import ApiCredentials\n"
        f"print(*ApiCredentials().resolve_endpoint({model!r}))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], env=env)
    assert output.decode() == expected + "\n"
