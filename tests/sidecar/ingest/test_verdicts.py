"""How `watch` determines a run's verdict, skill and offer."""

import json
import os
import re
import shutil
import time

import pytest

from sidecar.ingest.file_reader import RunFileReader
from tests.support.repository import SAMPLES_DIRECTORY, make_failure_record, wait_until
from wrappers.reader_protocol import ReadCursor

MINI_SWE_SAMPLE = "mini-swe-agent/success.traj.json"
PATCH = "diff --git a/x b/x\n"
MODEL = "openai__gpt-4o-mini"


def get_failure_modes(repo):
    return repo.get_skills()["project"]["failure_modes"]


def read_sample_with_current_time(sample):
    now = time.strftime("%FT%T.999Z", time.gmtime(time.time() + 1))
    return re.sub(r"2027-01-02T[\d:.]+Z", now, (SAMPLES_DIRECTORY / sample).read_text())


@pytest.mark.parametrize("name", ["a", "a.traj", "a.traj.json"])
@pytest.mark.parametrize("order", [1, -1])
def test_verdict_file_applies_in_either_arrival_order(repo, name, order):
    verdict = '\ufeff{"Success": "false", "failure_mode": "late"}\r\n'
    files = [
        ("a.traj.json", (SAMPLES_DIRECTORY / MINI_SWE_SAMPLE).read_text()),
        (f"{name}.verdict.json", verdict),
    ]
    for file_name, content in files[::order]:
        repo.write_file(f"runs/{file_name}", content)
        repo.watch_once()
    assert repo.get_outcome_counts() == [0, 1, 0, 0]
    assert get_failure_modes(repo) == {"late": 1}
    assert repo.get_token_counts() == (6000, 60)
    for outcome, expected_counts in [
        ("pass", [1, 0, 0, 0]),
        ("fail", [0, 1, 0, 0]),
        ("pass", [1, 0, 0, 0]),
    ]:
        repo.write_file(f"runs/{name}.verdict.json", json.dumps({"outcome": outcome}))
        repo.watch_once()
        assert repo.get_outcome_counts() == expected_counts


def test_running_watch_applies_new_verdict_file(repo):
    repo.write_file("runs/a.json", '{"task_id": "1"}')
    daemon = repo.start_watch()
    wait_until(lambda: "NAME.verdict.json" in daemon.log())
    repo.write_file("runs/a.verdict.json", '{"task_id": "1", "success": true}')
    wait_until(lambda: repo.get_outcome_counts() == [1, 0, 0, 0])


@pytest.mark.parametrize(
    ("sample", "verdict", "cause"),
    [
        (MINI_SWE_SAMPLE, '{"correct": true}', "it has no verdict"),
        (MINI_SWE_SAMPLE, '{"success": "maybe"}', "success is"),
        (MINI_SWE_SAMPLE, "[1]", "a verdict must be a JSON object"),
        (MINI_SWE_SAMPLE, "{success: true}", "Expecting property name"),
        (MINI_SWE_SAMPLE, "outcome: success\n", "not valid JSON at column 1"),
        (MINI_SWE_SAMPLE, b'{"success": false, "feedback": "caf\xe9"}', "save it as UTF-8"),
        pytest.param(MINI_SWE_SAMPLE, "[" * 100_000, "nested too deeply", id="deep"),
        ("inspect/mixed.json", '{"success": true}', "several tasks"),
    ],
)
def test_invalid_verdict_file_is_reported_and_run_is_recorded(repo, sample, verdict, cause):
    repo.copy_sample(sample, "a.json")
    repo.write_file("runs/a.verdict.json", verdict)
    assert re.search(f"a.verdict.json:.*{cause}", repo.watch_once(code=1).stderr)
    assert sum(repo.get_outcome_counts()) >= 1


def test_verdict_file_truncated_at_any_byte_is_incomplete(tmp_path):
    (tmp_path / "a.json").write_text('{"task_id": "1"}')
    content = '{\n "success": false,\n "feedback": "Café is empty."\n}'.encode()
    for size in range(len(content)):
        (tmp_path / "a.verdict.json").write_bytes(content[:size])
        error, parsed_run = RunFileReader(1).read_items(str(tmp_path / "a.json"), ReadCursor())
        assert (error.is_incomplete, parsed_run.run.outcome) == (True, "unverified"), content[:size]


def test_old_verdict_does_not_apply_to_next_run_at_same_path(repo):
    repo.copy_sample(MINI_SWE_SAMPLE, "last.traj.json")
    repo.write_file("runs/last.verdict.json", '{"success": true}')
    repo.watch_once()
    repo.copy_sample("mini-swe-agent/v1_success.traj.json", "last.traj.json")
    repo.watch_once()
    assert repo.get_outcome_counts() == [1, 0, 0, 1]


def test_verdict_applies_to_last_run_that_ended_before_it(repo):
    text = (SAMPLES_DIRECTORY / "codex/resumed.jsonl").read_text().replace("16:56:39", "18:00:00")
    repo.write_file("runs/a.jsonl", text)
    os.utime(repo.write_file("runs/a.verdict.json", '{"success": true}'), (1798909200, 1798909200))
    runs = json.loads(repo.run_sidecar("read", "--json", "runs").stdout)
    assert [run["outcome"] for run in runs] == ["success", "unverified"]


def test_embedded_verdict_and_provider_error_take_precedence(repo):
    trial = next(repo.copy_sample("harbor/wrong").iterdir())
    repo.copy_sample("mini-swe-agent/api_error.traj.json")
    for path in (trial / "result.verdict.json", repo / "runs/api_error.verdict.json"):
        path.write_text('{"success": true}')
    repo.watch_once("--verify", "test -e $BA_TRAJECTORY")
    assert repo.get_outcome_counts() == [0, 1, 1, 0]


def test_pass_mark_change_updates_outcome(repo):
    (result,) = repo.copy_sample("harbor/wrong").glob("*/result.json")
    result.write_text(result.read_text().replace('"reward": 0.0', '"reward": 0.6'))
    for pass_mark, expected_counts in [(1, [0, 1, 0, 0]), (0.5, [1, 0, 0, 0]), (1, [0, 1, 0, 0])]:
        repo.write_file(".ba/config.yaml", f"pass_mark: {pass_mark}")
        repo.watch_once()
        assert repo.get_outcome_counts() == expected_counts


def test_harbor_trial_is_recorded_only_with_its_result(repo):
    (result,) = repo.copy_sample("harbor/wrong").glob("*/result.json")
    shutil.copy(
        SAMPLES_DIRECTORY / MINI_SWE_SAMPLE, result.parent / "agent/mini-swe-agent.trajectory.json"
    )
    result.rename(repo / "later")
    assert "no new runs" in repo.watch_once().stderr
    (repo / "later").rename(result)
    repo.watch_once()
    assert (repo.get_outcome_counts(), repo.get_token_counts()) == ([0, 1, 0, 0], (6000, 60))


def test_trajectory_verifier_runs_once_per_old_run(repo):
    repo.copy_sample(MINI_SWE_SAMPLE)
    repo.copy_sample("mini-swe-agent/limit_exceeded.traj.json")
    repo.watch_once()
    assert "cannot start" in repo.watch_once("--verify", "chek $BA_TRAJECTORY").stderr
    repo.write_file("check.sh", 'echo >> ../calls; grep -q \'"Submitted"\' "$BA_TRAJECTORY"')
    for _ in range(2):
        repo.watch_once("--verify", "sh check.sh")
        shutil.rmtree(repo / ".ba/local")
    assert (repo.get_outcome_counts(), repo.read_file("../calls")) == ([1, 1, 0, 0], "\n\n")
    assert "limit_exceeded" in get_failure_modes(repo)


def test_worktree_verifier_applies_only_to_current_run(repo):
    repo.copy_sample("codex/failing-test.jsonl")
    assert "1 run not verified" in repo.watch_once("--verify", "true").stderr
    repo.write_file("runs/new.jsonl", read_sample_with_current_time("claude-code/resumed.jsonl"))
    assert "2 runs not verified" in repo.watch_once("--verify", "true").stderr
    assert repo.get_outcome_counts() == [1, 0, 0, 3]
    os.utime(repo.write_file("runs/a.json", '{"task_id": "1"}'), (time.time() - 60,) * 2)
    repo.write_file("changed-since.py", "")
    assert "1 run not verified" in repo.watch_once("--verify", "true").stderr


def write_batch(repo, directory="batch", model="openai/gpt-4o-mini", patch=PATCH):
    for path in repo.copy_sample("mini-swe-agent/batch", directory).glob("*/*.traj.json"):
        text = path.read_text().replace("openai/gpt-4o-mini", model).replace("chatcmpl", directory)
        path.write_text(text.replace(json.dumps(PATCH), json.dumps(patch)))


def write_report(repo, model=MODEL, patch=PATCH, run="r", **fields):
    directory = f"logs/run_evaluation/{run}/{model}/demo__demo-1"
    repo.write_file(f"{directory}/patch.diff", patch)
    repo.write_file(
        f"{directory}/report.json", json.dumps({"demo__demo-1": {"resolved": False} | fields})
    )


def write_summary(repo, name=f"{MODEL}.r", **id_lists):
    id_lists = {"resolved_ids": [], "unresolved_ids": []} | id_lists
    repo.write_file(f"runs/{name}.json", json.dumps(id_lists, indent=4))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("fields", "expected_counts", "expected_modes"),
    [
        ({"resolved": True}, [1, 0, 1, 1], {}),
        ({"infra_failure": True}, [0, 0, 2, 1], {}),
        ({"patch_successfully_applied": False}, [0, 1, 1, 1], {}),
        (
            {"tests_status": {"PASS_TO_PASS": {"failure": ["t"]}}},
            [0, 1, 1, 1],
            {"broke_passing_tests": 1},
        ),
    ],
)
def test_report_in_other_directory_matches_in_either_arrival_order(
    repo, order, fields, expected_counts, expected_modes
):
    for step in [lambda: write_batch(repo), lambda: write_report(repo, **fields)][::order]:
        step()
        repo.run_sidecar("watch", "--once", "runs", "logs")
    assert repo.get_outcome_counts() == expected_counts
    assert get_failure_modes(repo) == expected_modes


def test_grades_for_one_instance_match_by_model_and_patch(repo):
    write_batch(repo, "one")
    write_batch(repo, "two", patch="diff --git a/y b/y\n")
    write_batch(repo, "three", model="other")
    write_report(repo, resolved=True)
    write_report(repo, "stranger", resolved=True)
    write_report(repo, patch="diff --git a/y b/y\r\n", run="s")
    write_summary(repo, unresolved_ids=["demo__demo-1"])
    runs = json.loads(repo.run_sidecar("read", "--json", "runs", "logs").stdout)
    model_outcomes = [
        (run["model"], run["outcome"]) for run in runs if run["task_id"] == "demo__demo-1"
    ]
    assert [outcome for _, outcome in sorted(model_outcomes)] == [
        "failure",
        "success",
        "unverified",
    ]


def test_ambiguous_grade_is_rejected(repo):
    write_batch(repo, "one")
    write_batch(repo, "two", patch="diff --git a/y b/y\n")
    write_summary(repo, resolved_ids=["demo__demo-1"])
    assert "2 runs of demo__demo-1 match this verdict" in repo.watch_once(code=1).stderr
    assert repo.get_verdict_counts("project") == (0, 0)


def test_summary_grades_batch_and_feeds_repair_plan(repo):
    write_batch(repo)
    write_summary(
        repo, error_ids=["demo__demo-1"], empty_patch_ids=["demo__demo-2", "demo__demo-3"]
    )
    log = f"runs/logs/run_evaluation/r/{MODEL}/demo__demo-1/run_instance.log"
    repo.write_file(log, ">>>>> Patch Apply Failed:\n")
    repo.watch_once()
    assert repo.get_outcome_counts() == [0, 2, 1, 0]
    assert get_failure_modes(repo) == {
        "empty_patch": 1,
        "limit_exceeded": 1,
        "patch_not_applied": 1,
    }
    write_summary(repo, resolved_ids=["demo__demo-1"])
    row = json.loads(repo.run_sidecar("summarize", "--json", "runs").stdout)["default"]
    assert (row["tasks"], row["successes"], row["total_tokens"]) == (3, 1, 9090)
    pattern = repo.run_sidecar("repair-plan", "--filter", "runs").stdout.strip()
    tasks = [f"demo__demo-{n}" for n in (1, 2, 3, 22)]
    assert [task for task in tasks if re.match(pattern, task)] == tasks[1:3]


@pytest.mark.parametrize("sample", ["claude-code/success.jsonl", "codex/success.jsonl"])
@pytest.mark.parametrize(("command", "expected"), [("pytest", 0), ("ls", 2)])
def test_untested_last_edit_produces_rule(repo, sample, command, expected):
    for name in "ab":
        text = (SAMPLES_DIRECTORY / sample).read_text().replace("pytest -q", command)
        text = re.sub(r'(msg|resp)_|(?<=_id":")(?=01a2)|(?<=Id":")', rf"\g<0>{name}", text)
        repo.write_file(f"runs/{name}.jsonl", text.replace('"id":"01a2', f'"id":"{name}01a2'))
        repo.write_file(f"runs/{name}.verdict.json", '{"success": false}')
    stdout = repo.watch_once().stdout
    assert repo.get_verdict_counts("project") == (0, 2)
    assert sum(get_failure_modes(repo).values()) == expected
    assert ("After your last edit, run the tests" in stdout) == bool(expected)


@pytest.mark.parametrize(
    ("sample", "name", "body"),
    [
        ("claude-code/skill-invoked.jsonl", "fix-tests", "Run pytest before"),
        ("codex/skill-invoked.jsonl", "fix-tests", "Run pytest before"),
        ("codex/skill-invoked.jsonl", "house-style", "Keep fun"),
        ("gemini-cli/success.session.jsonl", "in-agents", "BODYAGENTSMARK"),
    ],
)
@pytest.mark.parametrize("offer_source", ["stamp", "disk", "none"])
def test_run_is_attributed_to_loaded_skill_and_its_offer(repo, sample, name, body, offer_source):
    repo.ingest_records(*(make_failure_record(task, skill_id=name) for task in "12"))
    stamp = re.search(r"Offer: \S+", repo.read_file(f".agents/skills/{name}/SKILL.md"))[0]
    text = (
        read_sample_with_current_time(sample)
        if offer_source == "disk"
        else (SAMPLES_DIRECTORY / sample).read_text()
    )
    repo.write_file("runs/a.jsonl", text.replace(body, stamp) if offer_source == "stamp" else text)
    repo.write_file("runs/a.verdict.json", '{"success": true}')
    repo.watch_once("--skill", "fallback")
    (skill,) = repo.get_skills().values()
    assert (skill["successes"], skill["loaded"], skill["listed"]) == (1, 1, 1)
    # A file that was loaded without its stamp was cut off, even if it is known to have had one.
    assert skill["rules"][0]["effect"]["runs_with"] == (offer_source == "stamp")


def test_run_is_not_attributed_to_listed_but_unloaded_skill(repo):
    repo.write_file(".ba/skills/unused/skill.md", "Mine.")
    repo.watch_once()
    repo.copy_sample("claude-code/skill-invoked.jsonl")
    repo.watch_once("--skill", "fallback")
    assert repo.get_outcome_counts("unused") == [0, 0, 0, 0]
    assert repo.get_outcome_counts("fallback") == [0, 0, 0, 1]
    assert "loaded in 0 of 1 run; a target such as AGENTS.md" in repo.run_sidecar("status").stdout


@pytest.mark.parametrize(
    ("sample", "history_path"),
    [
        ("claude-code/success.jsonl", ".claude/projects/-home-dev/a.jsonl"),
        ("codex/success.jsonl", ".codex/sessions/2027/01/02/a.jsonl"),
        ("gemini-cli/success.session.jsonl", ".gemini/tmp/project/chats/a.jsonl"),
    ],
)
def test_global_history_is_filtered_to_current_project(repo, sample, history_path):
    for directory, expected_count in [(f"{repo.root}-other", 0), (f"{repo.root}/deep", 1)]:
        repo.write_file("../home/.gemini/tmp/project/.project_root", directory)
        repo.write_file(
            f"../home/{history_path}",
            (SAMPLES_DIRECTORY / sample).read_text().replace("/home/dev/project", directory),
        )
        repo.run_sidecar("watch", "--once", "../home")
        assert sum(repo.get_outcome_counts()) == expected_count


def test_watch_without_directory_prints_hint_and_creates_nothing(repo):
    assert "~/.claude/projects" in repo.run_sidecar("watch", code=2).stderr
    assert not (repo / ".ba").exists()


def test_summary_is_ignored_if_report_exists_or_model_differs(repo):
    write_batch(repo, model="gpt-5")
    write_summary(repo, "gpt-5.1.r", resolved_ids=["demo__demo-1"])
    write_summary(repo, "gpt-5.r", resolved_ids=["demo__demo-1"])
    write_report(repo, "gpt-5", patch="diff --git a/y b/y\n", resolved=True)
    repo.run_sidecar("watch", "--once", "runs", "logs")
    assert repo.get_verdict_counts("project") == (0, 0)


def test_repair_plan_includes_instance_without_trajectory(repo):
    write_batch(repo)
    write_summary(repo, resolved_ids=["demo__demo-1"], empty_patch_ids=["demo__demo-9"])
    assert "demo__demo-9" in repo.run_sidecar("repair-plan", "runs").stdout


def test_verdict_does_not_apply_to_unrelated_run(repo):
    text = (SAMPLES_DIRECTORY / "codex/resumed.jsonl").read_text()
    last_line_start = text.rindex("\n", 0, text.rindex("task_complete")) + 1
    repo.write_file("runs/killed.jsonl", text[:last_line_start])
    repo.write_file("runs/killed.verdict.json", '{"success": true}')
    repo.copy_sample("mini-swe-agent/batch/demo__demo-1/demo__demo-1.traj.json", "one.traj.json")
    repo.write_file("runs/one.verdict.json", '{"task_id": "demo__demo-2", "success": true}')
    repo.copy_sample("codex/headless-exec.jsonl", "timeless.jsonl")
    os.utime(repo.write_file("runs/timeless.verdict.json", '{"success": true}'), (1e9, 1e9))
    repo.watch_once()
    assert repo.get_outcome_counts() == [0, 0, 0, 3]


def test_extended_run_is_verified_again(repo):
    sample_path = next(SAMPLES_DIRECTORY.glob("harbor/success/*/agent/trajectory.json"))
    trajectory = json.loads(sample_path.read_text())
    for step_count, expected_counts in [(1, [0, 0, 0, 0]), (2, [0, 1, 0, 0]), (4, [1, 0, 0, 0])]:
        steps = trajectory["steps"][:step_count]
        repo.write_file("runs/a.json", json.dumps(trajectory | {"steps": steps}))
        repo.watch_once("--verify", "grep -q mark_task_complete $BA_TRAJECTORY")
        assert repo.get_outcome_counts() == expected_counts


def test_offer_stamp_in_grep_output_is_ignored(repo):
    repo.ingest_records(make_failure_record(skill_id="orders"))
    stamp = re.search(r"Offer: \S+", repo.read_file())[0]
    text = (SAMPLES_DIRECTORY / "claude-code/success.jsonl").read_text()
    repo.write_file("runs/a.jsonl", text.replace("Exit code 1", f"orders/SKILL.md:{stamp}"))
    repo.watch_once()
    assert repo.get_outcome_counts() == [0, 0, 0, 1]


def test_grades_are_matched_after_last_file_of_backlog(repo):
    """A summary alone would match the first batch, until the second is read."""
    write_batch(repo, "one")
    write_summary(repo, resolved_ids=["demo__demo-1"])
    repo.write_file("runs/test_output.txt", "a test passed\n" * 1_200_000)
    write_batch(repo, "two", patch="diff --git a/y b/y\n")
    write_report(repo, patch="diff --git a/y b/y\n", resolved=True)
    for age, name in enumerate(("runs/test_output.txt", f"runs/{MODEL}.r.json"), 1):
        os.utime(repo / name, (time.time() - age,) * 2)
    for path in (repo / "runs/one").rglob("*.json"):
        os.utime(path, (time.time() - 9,) * 2)
    repo.run_sidecar("watch", "--once", "runs", "logs")
    assert repo.get_outcome_counts()[0] == 1


def test_settings_change_does_not_apply_old_verdict_to_later_run(repo):
    repo.write_file("runs/x.json", '{"task_id": "a", "summary": "first"}')
    repo.write_file("runs/x.verdict.json", '{"outcome": "success"}')
    repo.watch_once()
    repo.write_file("runs/x.json", '{"task_id": "a", "summary": "second"}')
    repo.watch_once()
    repo.write_file(".ba/config.yaml", "pass_mark: 0.5")
    repo.watch_once()
    assert repo.get_outcome_counts() == [1, 0, 0, 1]
