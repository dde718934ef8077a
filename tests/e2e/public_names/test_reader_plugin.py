"""A reader that another distribution registers under `ba_sidecar.readers`."""

import inspect
import json

import pytest

from tests.support.public_names import assert_released_values, run_json_command
from wrappers.episode import Episode

EPISODE_FIELDS = [
    *("harness", "id", "ending", "task_id", "context", "model", "input_tokens", "output_tokens"),
    *("turns", "started", "ended", "score", "aliases", "shows_text", "stamps", "loaded", "listed"),
    *("actions", "shows_statuses", "costs", "helped_until", "follows", "folder", "patch"),
    *("project", "trajectory"),
]
PLUGIN_SOURCE = """
from wrappers.episode import Episode

SUFFIXES = (".tally",)


def recognises(head):
    return str(head.path).endswith(".tally") and head.text.startswith(b'{"tally"')


def read(head, cursor):
    for run_id, fields in head.objects[0]["tally"].items():
        steps = fields.pop("steps", [])
        episode = Episode("tally", run_id, fields.pop("ending", "finished"), **fields)
        for step in steps:
            episode.turns += 1
            if isinstance(step, str):
                episode.edited(path=step)
            else:
                episode.ran(command=step[0]).ended(status=step[1], output=step[2])
        yield episode
"""
RUFF_OUTPUT = "a.py:1:8: F401 [*] `os` imported but unused\nFound 1 error."
STUMBLE_STEPS = {
    "not found": [["pytest", 127, "sh: 1: pytest: not found"], ["uv run pytest", 0, "1 passed"]],
    "import error": [
        ["pytest", 2, "ModuleNotFoundError: No module named 'app'"],
        ["PYTHONPATH=src pytest", 0, "1 passed"],
    ],
    "no project": [
        ["npm test", 254, "npm error Could not read package.json"],
        ["cd web && npm test", 0, "ok"],
    ],
    "subdirectory": [
        ["cd web && npm test", 1, 'npm error Missing script: "test"'],
        ["cd web && npm run test:unit", 0, "ok"],
    ],
    "no option": [
        ["pytest --cov", 4, "pytest: error: unrecognized arguments: --cov"],
        ["pytest", 0, "1 passed"],
    ],
    "does not work": [["pytest", 1, "use the wrapper"], ["uv run pytest", 0, "1 passed"]],
    "finding": ["a.py", ["ruff check", 1, RUFF_OUTPUT], "a.py", ["ruff check", 0, "ok"]],
    "unknown finding": [
        *("a.py", ["ruff check", 1, RUFF_OUTPUT.replace("F401", "SIM102")]),
        *("a.py", ["ruff check", 0, "ok"]),
    ],
    "fixer": [
        *("a.js", ["npm run lint", 1, "a.js is not tidy"]),
        *(["npm run lint:fix", 0, "ok"], ["npm run lint", 0, "ok"]),
    ],
}


@pytest.fixture
def read_episodes(repo):
    """Install the plug-in. Return a function that reads episodes, given their fields by id."""
    repo.write_file("site/tally_reader.py", PLUGIN_SOURCE)
    repo.write_file("site/tally-1.dist-info/METADATA", "Name: tally\nVersion: 1\n")
    repo.write_file(
        "site/tally-1.dist-info/entry_points.txt", "[ba_sidecar.readers]\ntally = tally_reader\n"
    )

    def read_episodes(episodes):
        records = {name: {"task_id": name, **fields} for name, fields in episodes.items()}
        repo.write_file("runs/a.tally", json.dumps({"tally": records}) + "\n")
        runs = run_json_command(repo, "read", "runs", env={"PYTHONPATH": str(repo / "site")})
        return {run["task_id"]: run for run in runs}

    return read_episodes


def test_episode_has_released_fields_in_order():
    assert list(inspect.signature(Episode).parameters)[: len(EPISODE_FIELDS)] == EPISODE_FIELDS


def test_plugin_episodes_become_runs(read_episodes):
    endings = ("finished", "limit", "provider error", "interrupted", "crashed")
    runs = read_episodes({ending: {"ending": ending, "score": 1} for ending in endings})
    assert (runs["finished"]["harness"], runs["finished"]["outcome"]) == ("tally", "success")
    assert_released_values("plug-in run ids", {name: run["run_id"] for name, run in runs.items()})


def test_episodes_get_released_failure_modes(read_episodes):
    runs = read_episodes(
        {
            "limit_exceeded": {"score": 0, "ending": "limit"},
            "empty_patch": {"score": 0, "patch": ""},
            "no_test_after_last_edit": {"score": 0, "steps": ["a.py"]},
        }
    )
    assert len(runs) == 3
    for label, run in runs.items():
        assert run["failure_modes"] == [label]


def test_stumbles_get_released_labels_and_rules(read_episodes):
    runs = read_episodes(
        {name: {"shows_statuses": True, "steps": steps} for name, steps in STUMBLE_STEPS.items()}
    )
    stumbles = {
        name: [[stumble["failure_mode"], stumble["guardrail"]] for stumble in run["stumbles"]]
        for name, run in runs.items()
    }
    assert all(stumbles.values()), stumbles
    # 0.1.0's rule for a code without built-in advice said nothing. Only its label is unchanged.
    [[label, rule]] = stumbles["unknown finding"]
    assert rule == 'Avoid what ruff reports as SIM102, such as "`os` imported but unused".'
    stumbles["unknown finding"] = [[label, "Write code that ruff does not report as SIM102."]]
    assert_released_values("stumbles", stumbles)
