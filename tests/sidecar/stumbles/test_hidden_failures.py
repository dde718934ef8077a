"""Tests for the stumbles that an exit status masks, and for those of subagents."""

import json

import pytest

from bayes.trajectory import StumbleRecord
from sidecar.ingest.batch import read_batch
from tests.sidecar.stumbles.cases import UNUSED_IMPORT_OUTPUT, UV_RULES
from tests.support.conversations import (
    STUMBLE_STEPS,
    CommandStep,
    EditStep,
    make_claude_transcript,
    make_codex_transcript,
)
from tests.support.repository import to_jsonl

UV_STUMBLE = StumbleRecord("stumble:pytest not found", UV_RULES["pytest not found"], 1, 1000)
NOT_FOUND_OUTPUT = "sh: 1: pytest: not found"


def read_run(directory):
    (run,) = read_batch([str(directory)], pass_mark=1).runs
    return run


def parse_rows(transcript):
    return [json.loads(line) for line in transcript.splitlines()]


@pytest.fixture(params=[make_claude_transcript, make_codex_transcript])
def read_stumbles(request, tmp_path):
    def read_stumbles(*steps):
        (tmp_path / "a.jsonl").write_text(request.param(steps))
        return read_run(tmp_path).stumbles

    return read_stumbles


@pytest.mark.parametrize("suffix", [" | tail -5", " 2>&1 | head", " || true", "; echo done"])
def test_masked_lint_error_is_stumble(read_stumbles, suffix):
    (stumble,) = read_stumbles(
        EditStep(),
        CommandStep(f"ruff check .{suffix}", 0, UNUSED_IMPORT_OUTPUT),
        EditStep(),
        CommandStep(f"ruff check .{suffix}", 0, "All checks passed!"),
    )
    assert (stumble.failure_mode, stumble.calls) == ("stumble:ruff:F401", 2)


@pytest.mark.parametrize(("command", "stumble_count"), [("2>&1 | head -9", 1), ("| grep calc", 0)])
def test_empty_output_is_pass_unless_filtered(read_stumbles, command, stumble_count):
    stumbles = read_stumbles(
        EditStep(),
        CommandStep("ruff check -q | tail", 0, UNUSED_IMPORT_OUTPUT),
        EditStep(),
        CommandStep(f"ruff check -q {command}", 0, ""),
    )
    assert len(stumbles) == stumble_count


def test_masked_missing_program_is_stumble(read_stumbles):
    failure = CommandStep("pytest 2>&1 | tail", 0, NOT_FOUND_OUTPUT)
    assert read_stumbles(failure, CommandStep("uv run pytest")) == (UV_STUMBLE,)


@pytest.mark.parametrize("command", ["cat test.log | tail", "grep -r pytest logs | head"])
def test_file_content_is_not_failure(read_stumbles, command):
    steps = CommandStep(command, 0, NOT_FOUND_OUTPUT), CommandStep("uv run pytest")
    assert read_stumbles(*steps) == ()


def test_traceback_that_passing_test_logs_is_not_failure(read_stumbles):
    output = "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nKeyError: 'a'\nOK"
    steps = [CommandStep("pytest"), EditStep(), CommandStep("pytest -s | tail", 0, output)]
    assert read_stumbles(*steps, EditStep(), CommandStep("pytest")) == ()


@pytest.mark.parametrize(
    ("diagnostic", "expected_rule"),
    [
        (
            "os/exec.Command must not be called. use os/exec.CommandContext (noctx)",
            'Avoid what golangci reports as noctx, such as "exec.Command must not be called. '
            'use exec.CommandContext".',
        ),
        (
            "string `hunter2` has 3 occurrences, make it a constant (goconst)",
            'Avoid what golangci reports as goconst, such as "string ... has ... occurrences, '
            'make it a constant".',
        ),
        ("Complexity: 30, Volume: 5494.14, Index: 19 (maintidx)", ""),
        ("undefined: total", ""),
    ],
)
def test_rule_quotes_message_or_is_empty(read_stumbles, diagnostic, expected_rule):
    failure = CommandStep("make lint", 2, f"calc.go:1:1: {diagnostic}\n\tx := 1\n\t^")
    edit = EditStep("calc.go")
    (stumble,) = read_stumbles(edit, failure, edit, CommandStep("make lint"))
    assert stumble.guardrail == expected_rule


def test_format_rule_names_fixer_of_project(read_stumbles):
    failure = CommandStep("make lint", 2, "Would reformat: src/calc.py")
    (stumble,) = read_stumbles(EditStep(), failure, CommandStep("make fmt && make lint"))
    assert stumble.failure_mode == "stumble:needs make fmt"
    assert stumble.guardrail == "After your edits, run `make fmt` before you check them."


@pytest.mark.parametrize("locations", ["file", "progress", "sidechain", "file progress"])
def test_claude_subagent_stumble_counts_once(tmp_path, locations):
    prompt, *replies = parse_rows(make_claude_transcript([CommandStep("ls")]))
    prompt["isSidechain"] = False
    subagent_rows = [
        row | {"isSidechain": True, "agentId": "a1"}
        for row in parse_rows(make_claude_transcript(STUMBLE_STEPS))
    ]
    inline_rows = subagent_rows if locations == "sidechain" else []
    if "progress" in locations:
        inline_rows = [
            {"type": "progress", "data": {"agentId": "a1", "message": row}} for row in subagent_rows
        ]
    if "file" in locations:
        (tmp_path / "s/subagents").mkdir(parents=True)
        (tmp_path / "s/subagents/agent-a1.jsonl").write_text(to_jsonl(*subagent_rows))
    (tmp_path / "s.jsonl").write_text(to_jsonl(prompt, *inline_rows, *replies))
    run = read_run(tmp_path)
    assert (run.stumbles, run.total_tokens) == ((UV_STUMBLE,), 6000)


def test_history_that_claude_subagent_inherits_counts_once(tmp_path):
    rows = parse_rows(make_claude_transcript(STUMBLE_STEPS))
    (tmp_path / "s.jsonl").write_text(to_jsonl(*rows))
    (tmp_path / "s/subagents").mkdir(parents=True)
    inherited_rows = [row | {"isSidechain": True} for row in rows]
    (tmp_path / "s/subagents/agent-a1.jsonl").write_text(to_jsonl(*inherited_rows))
    assert read_run(tmp_path).stumbles == (UV_STUMBLE,)


def test_codex_subagent_stumble_counts_for_parent_turn(tmp_path):
    parent_rows = parse_rows(make_codex_transcript([CommandStep("ls")]))
    subagent_rows = parse_rows(make_codex_transcript(STUMBLE_STEPS))
    subagent_rows[0]["payload"]["session_id"] = parent_rows[0]["payload"]["id"]
    subagent_rows[1]["payload"]["root_turn_id"] = parent_rows[1]["payload"]["turn_id"]
    for second, rows in enumerate([parent_rows, subagent_rows]):
        name = f"rollout-2026-09-21T10-00-0{second}-{rows[0]['payload']['id']}.jsonl"
        (tmp_path / name).write_text(to_jsonl(*rows))
    run = read_run(tmp_path)
    assert (run.stumbles, run.total_tokens) == ((UV_STUMBLE,), 6000)
