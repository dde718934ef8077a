"""Configured writers, tested against a scripted endpoint and scripted commands."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bayes import Trajectory
from sidecar import Sidecar
from sidecar.project.config import Config
from sidecar.writers import WriterRequest
from sidecar.writers.validation import validate_reply
from tests.support.repository import (
    SIDECAR_COMMAND,
    make_failure_record,
    make_success_record,
    wait_until,
)

CONFIG_PATH = ".ba/config.yaml"
FAILURE_RECORDS = [make_failure_record(f"order-{n}", feedback="The cell is empty.") for n in "12"]
RULE = "Re-read the cell after writing it."


class ScriptedChatHandler(BaseHTTPRequestHandler):
    """Responds with each of `server.replies`, repeating the last. An int is an HTTP status."""

    def log_message(self, *_):
        pass

    def do_POST(self):
        server = self.server
        server.requests.append(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        server.response_allowed.wait()
        reply = server.replies.pop(0) if len(server.replies) > 1 else server.replies[0]
        message = {"role": "assistant", "content": reply}
        body = json.dumps(
            {"choices": [{"message": message, "finish_reason": server.finish_reason}]}
        )
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture
def endpoint(repo):
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedChatHandler)
    server.requests = []
    server.replies = [RULE]
    server.response_allowed = threading.Event()
    server.finish_reason = "stop"
    server.response_allowed.set()
    server.handle_error = lambda *_: None  # ignore clients that timed out and disconnected
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    repo.env |= {
        "OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1",
        "OPENAI_API_KEY": "dummy",
    }
    repo.write_file(CONFIG_PATH, "writer: {model: scripted}")
    yield server
    server.response_allowed.set()
    server.shutdown()
    server.server_close()


def test_writer_receives_redacted_failures_and_rule_goes_on_trial(repo, endpoint):
    repo.write_file(".ba/skills/orders/skill.md", "Read sop.txt first.")
    fields = {"summary": "Stopped early. Then password=hunter-two failed. Expected 4217, got 3"}
    assert (
        f"on trial: {RULE}"
        in repo.ingest_records(*(record | fields for record in FAILURE_RECORDS)).stdout
    )
    ((message,),) = (request["messages"] for request in endpoint.requests)
    for text in ("Read sop.txt first.", "blank_output", "The cell is empty.", "Stopped early"):
        assert text in message["content"]
    assert "hunter" not in message["content"]
    assert "4217" not in message["content"]
    repo.commit_all()
    assert RULE in repo.read_file()
    assert "Stopped early" not in repo.run_git("show")


def test_api_key_alone_does_not_enable_writer(repo, endpoint):
    repo.write_file(CONFIG_PATH, "")
    repo.ingest_records(*FAILURE_RECORDS)
    assert endpoint.requests == []
    assert "blank output" in repo.read_file()


def test_writer_error_keeps_evidence_and_defers_rule(repo, endpoint):
    endpoint.replies = [500, RULE]
    assert "the writer failed" in repo.ingest_records(*FAILURE_RECORDS).stderr
    assert "waiting for the writer" in repo.run_sidecar("status").stdout
    repo.ingest_records()
    assert RULE in repo.read_file()
    assert repo.get_verdict_counts() == (0, 2)


def test_rejected_reply_is_retried_once(repo, endpoint):
    endpoint.replies = ["Write 1" + "0" * 400]
    assert repo.ingest_records(*FAILURE_RECORDS).stderr.count("over 300 characters") == 2
    assert "rejected, because it is over" in endpoint.requests[1]["messages"][0]["content"]
    repo.ingest_records()
    assert (len(endpoint.requests), repo.get_skills()["orders"]["rules"]) == (2, [])


@pytest.mark.parametrize("reply", ["**NONE**", "NONE - I have no new idea.", "None."])
def test_declined_request_creates_no_rule(repo, endpoint, reply):
    endpoint.replies = [reply]
    repo.ingest_records(*FAILURE_RECORDS)
    assert (len(endpoint.requests), repo.get_skills()["orders"]["rules"]) == (1, [])


@pytest.mark.parametrize(
    ("finish_reason", "expected_message"),
    [("length", "reply was truncated"), ("insufficient_system_resource", "aborted its reply")],
)
def test_incomplete_reply_is_rejected(repo, endpoint, finish_reason, expected_message):
    endpoint.finish_reason = finish_reason
    assert expected_message in repo.ingest_records(*FAILURE_RECORDS).stderr
    assert repo.get_skills()["orders"]["rules"] == []


def test_missing_api_key_does_not_count_as_call(repo, endpoint):
    repo.write_file(CONFIG_PATH, "writer: {model: scripted, daily_calls: 1}")
    original_env = repo.env
    repo.env = repo.env | {"OPENAI_BASE_URL": "", "OPENAI_API_KEY": ""}
    assert "set OPENAI_API_KEY" in repo.ingest_records(*FAILURE_RECORDS).stderr
    repo.env = original_env
    assert f"on trial: {RULE}" in repo.ingest_records().stdout


def test_two_skills_can_get_same_rule():
    sidecar = Sidecar.in_memory(writer=lambda _: RULE)
    for skill_id in ("orders", "returns"):
        for record in FAILURE_RECORDS:
            sidecar.record(Trajectory(**record | {"skill_id": skill_id}))
    sidecar.evolve()
    assert [[rule.text for rule in skill.rules] for skill in sidecar.status()] == [[RULE], [RULE]]


@pytest.mark.parametrize(
    ("body", "expected_call_count"), [("Log in first.", 1), ("Use password=hunter-two.", 0)]
)
def test_body_with_secret_is_not_compressed(body, expected_call_count):
    requests = []
    sidecar = Sidecar.in_memory(writer=requests.append, config=Config(trial_bodies=True))
    sidecar.add_skill("orders", body=body)
    for task in "1234":
        sidecar.record(Trajectory(**make_success_record(task)))
    sidecar.evolve()
    assert len(requests) == expected_call_count


def test_calls_have_timeout_and_daily_limit(repo, endpoint):
    repo.write_file(CONFIG_PATH, "writer: {model: scripted, timeout: 0.2, daily_calls: 1}")
    endpoint.response_allowed.clear()
    assert "timed out" in repo.ingest_records(*FAILURE_RECORDS).stderr
    assert "daily call limit of 1 reached" in repo.ingest_records().stderr
    assert len(endpoint.requests) == 1


def test_slow_writer_does_not_block_watch_or_status(repo, endpoint):
    endpoint.response_allowed.clear()
    repo.append_records(*FAILURE_RECORDS)
    daemon = repo.start_watch()
    wait_until(lambda: endpoint.requests)
    repo.append_records(make_success_record())
    wait_until(lambda: repo.get_verdict_counts() == (1, 2))
    endpoint.response_allowed.set()
    wait_until(lambda: f"on trial: {RULE}" in daemon.log())
    assert RULE in repo.read_file()
    assert len(endpoint.requests) == 1


def test_watch_prints_changes_to_stdout_and_rejections_to_stderr(repo, endpoint):
    endpoint.replies = ["Write 1" + "0" * 400, RULE]
    repo.append_records(*FAILURE_RECORDS)
    daemon = repo.start_watch(command=["sh", "-c", 'exec "$@" >changes', "-", *SIDECAR_COMMAND])
    wait_until(lambda: f"on trial: {RULE}" in repo.read_file("changes"))
    assert "rejected" in daemon.log()
    assert "rejected" not in repo.read_file("changes")


def test_wrap_limits_wait_for_writer(repo, endpoint):
    script = (
        "from sidecar.commands import wrap\n"
        "from sidecar.wrap import project_client\n"
        "project_client.WRITER_SECONDS = 0.1\n"
        "wrap.main()"
    )
    wrap_command = [sys.executable, "-c", script, "--verify", "echo the cell is empty; false", "--"]
    endpoint.response_allowed.clear()
    repo.run_sidecar("true", command=wrap_command)
    assert "in the background" in repo.run_sidecar("true", command=wrap_command).stderr
    endpoint.response_allowed.set()
    wait_until(lambda: repo.get_skills()["project"]["rules"])
    assert RULE in repo.run_wrap("--", "sh", "-c", "cat $BA_SKILL_FILE").stdout


def test_command_reads_prompt_from_stdin_outside_project(repo):
    repo.write_file("write.sh", f'grep -q blank_output && test ! -e .git && echo "- {RULE}"')
    repo.write_file(CONFIG_PATH, f"writer: {{command: sh write.sh {'long' * 99}}}")
    repo.ingest_records(*FAILURE_RECORDS)
    assert f"\n- {RULE}\n" in repo.read_file()


@pytest.mark.parametrize(
    ("writer", "expected_message"),
    [
        ("{command: sleep 99, timeout: 0.1}", "no reply within 0.1 s"),
        ("{command: nope}", "nope: No such file"),
        ("{command: \"sh -c 'echo log in >&2; exit 3'\"}", "exit 3: log in"),
        ("{command: gemini}", "cannot disable the tools of gemini"),
    ],
)
def test_command_failure_is_reported(repo, writer, expected_message):
    repo.write_file(CONFIG_PATH, f"writer: {writer}")
    assert expected_message in repo.ingest_records(*FAILURE_RECORDS).stderr


@pytest.mark.parametrize(
    "writer", ["{}", "gpt", "{model: a, command: b}", "{model: a, base_url: b}"]
)
def test_invalid_writer_config_is_rejected(repo, writer):
    repo.write_file(CONFIG_PATH, f"writer: {writer}")
    assert "config.yaml: writer" in repo.ingest_records(code=2).stderr


@pytest.mark.parametrize(
    ("reply", "expected_reason"),
    [
        ("Round to 2 decimal places.", ""),
        ("Write the total to 'out.csv'.", ""),
        ("...", "it is empty"),
        ("Always fill the cells!", "it repeats another rule"),
        ("The answer is 42.", "it holds one task's answer"),
        ("For order-17, reject.", "it holds one task's answer"),
        ("Write 4217 in the cell.", "it holds one task's answer"),
    ],
)
def test_reply_rejection_reasons(reply, expected_reason):
    excerpts = ("echo 4217 > out.csv", "echo 99 > out.csv")
    request = WriterRequest(
        "patch",
        "s",
        "",
        tried=("Fill the cell.",),
        examples=("got 4217", "got 99"),
        excerpts=excerpts,
        tasks=("order-17",),
    )
    text, reason = validate_reply(reply, request)
    assert reason == expected_reason
    assert bool(text) == (not expected_reason)


@pytest.mark.parametrize(
    "reply_format", ['Rule: "{}"', "**Rule:** {}", "- New rule: {}", "“{}”", "> {}", "```\n{}\n```"]
)
def test_rule_decoration_is_removed(reply_format):
    assert validate_reply(reply_format.format(RULE), WriterRequest("patch", "s", "")) == (RULE, "")


def test_short_body_loses_only_outer_code_fence():
    short_body = "Run:\n```\nmake\n```"
    request = WriterRequest("compress", "s", "Words. " * 9)
    assert validate_reply(f"```markdown\n{short_body}\n```", request) == (short_body, "")
    assert validate_reply(short_body, request) == (short_body, "")
