"""The arms and planned runs of one `ba-sidecar run` invocation."""

from collections.abc import Iterator

from msgspec import Struct

from bayes import Trajectory
from bayes.hashing import compute_digest
from sidecar.suites.agent_command import AgentCommand
from sidecar.suites.job import SuiteTask
from sidecar.suites.suite_file import LoadedSuite

ARMS = ("baseline", "full", "incremental", "control")
LEARNING_ARMS = ("full", "incremental")
RETRY_ARMS = ("incremental", "control")
# Any other mode runs only the arm of the same name.
_ARMS_BY_MODE = {"all": ARMS, "incremental": ("baseline", *RETRY_ARMS)}

type TaskKey = tuple[str, str]  # suite name and task id


class PlannedRun(Struct, frozen=True):
    """Identifies one run. Each repeat is an independent experiment."""

    arm: str
    repeat: int
    suite: str
    task: str

    @property
    def directory_name(self) -> str:
        return format_arm_directory_name(self.arm, self.repeat)


class SuitePlan(Struct, kw_only=True):
    """The suites, agent and settings of one invocation."""

    suites: dict[str, LoadedSuite]
    agent: AgentCommand
    mode: str
    task_limit: int | None
    repeat_count: int
    note: str
    config_content: bytes  # config.yaml of the learning arms' projects
    diagnoses_failures: bool  # the `diagnose` of that config
    baseline_paths: tuple[str, ...]
    baseline_runs: dict[TaskKey, Trajectory]  # read from `baseline_paths`

    @property
    def repeats(self) -> range:
        """The repeat numbers, which start at 1."""
        return range(1, self.repeat_count + 1)

    def iter_tasks(self) -> Iterator[tuple[LoadedSuite, SuiteTask]]:
        """Yield the first `task_limit` tasks of each suite, with their suite."""
        for suite in self.suites.values():
            for task in suite.tasks[: self.task_limit]:
                yield suite, task

    def list_arms(self) -> list[str]:
        """Return the arms to execute. A baseline that is read from files is not executed."""
        arms = _ARMS_BY_MODE.get(self.mode, [self.mode])
        return [arm for arm in arms if arm != "baseline" or not self.baseline_paths]

    def get_arm_settings(self, arm: str, suite_name: str) -> dict[str, str]:
        """Return the settings that runs of `arm` must share to be counted together."""
        settings = {
            "harness": self.agent.harness,
            "model": self.agent.model,
            "command": compute_digest(self.agent.command),
        }
        if arm in LEARNING_ARMS:
            settings["skill or starter"] = compute_digest(self.suites[suite_name].skill)
            settings["config"] = compute_digest(self.config_content)
        if arm in RETRY_ARMS:
            run_ids = [run.run_id for run in self.baseline_runs.values()]
            settings["baseline"] = compute_digest(run_ids)
        return settings


def format_arm_directory_name(arm: str, repeat: int) -> str:
    return arm if repeat == 1 else f"{arm}-{repeat}"
