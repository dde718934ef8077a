"""The experiment on one family: learn through ba-wrap, and run the unseen tasks in each arm."""

import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec import Struct, field, json, yaml

from bayes import Trajectory
from sidecar import Sidecar, SidecarError
from sidecar.core.locking import hold_lock
from sidecar.llm.budget import DailyCallBudget
from sidecar.store.disk import LOCAL_DIRECTORY

from .families import FAMILIES, LEARNING_TASK_COUNT

SOURCE_ROOT = Path(__file__).parents[2]
ARMS = ("none", "placebo", "learned")
OFFER_SAMPLE_COUNT = 101
WRITER_SETTINGS = {"timeout": 900, "context_tokens": 3000, "concurrency": 1, "daily_calls": 100}
BUDGET_SETTINGS = ("daily_diagnoses", "daily_calls")


class TaskResult(Struct):
    """The result of one task in one arm."""

    family: str
    arm: str  # one of ARMS, or "learning"
    task_index: int = field(name="task")
    has_passed: bool = field(name="passed")
    output: str = field(name="wrote")
    tokens: int


class FamilyExperiment:
    """Runs the family `name`. Each result is saved to a file, so an interrupted run resumes."""

    def __init__(self, name: str, model: str, output_directory: Path) -> None:
        self.name = name
        self.family = FAMILIES[name]
        self.model = model
        self.project_directory = output_directory.resolve() / name
        self.tasks = self.family.list_tasks()
        self._writer_calls_path = self.project_directory / "writer-calls.txt"  # a line per task

    def run_arm(self, arm: str, learning_count: int, unseen_count: int) -> None:
        """Run `unseen_count` tasks in `arm`. The learned arm first learns from other tasks."""
        self.project_directory.mkdir(parents=True, exist_ok=True)
        skill_path = self.get_skill_path(arm)
        if not skill_path.exists():
            skill_path.write_text(self._build_skill_text(arm, learning_count), "utf-8")
        unseen_indexes = range(LEARNING_TASK_COUNT, LEARNING_TASK_COUNT + unseen_count)
        # With two threads, one agent starts up while the other waits for the model.
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(partial(self._run_task_once, arm), unseen_indexes))

    def load_results(self) -> list[TaskResult]:
        """Return the saved results of learning and of every arm, including those of other runs."""
        results = [
            json.decode(path.read_bytes(), type=TaskResult)
            for arm in ("learning", *ARMS)
            for path in self.project_directory.glob(f"{arm}/*.json")
        ]
        return sorted(results, key=lambda result: (result.arm, result.task_index))

    def count_writer_calls(self) -> int:
        """Return the number of model calls that learning spent on diagnoses and rules."""
        return sum(map(int, self._writer_calls_path.read_text("utf-8").split()))

    def get_skill_path(self, arm: str) -> Path:
        return self.project_directory / f"{arm}.md"

    def _build_skill_text(self, arm: str, learning_count: int) -> str:
        """Return the most frequent offer of `arm`. Each offer randomizes the rules on trial."""
        if arm == "none":
            return ""
        sidecar = self._build_placebo() if arm == "placebo" else self._learn_skill(learning_count)
        text_counts = Counter(sidecar.offer(self.name).text for _ in range(OFFER_SAMPLE_COUNT))
        ((text, _),) = text_counts.most_common(1)
        return text

    def _build_placebo(self) -> Sidecar:
        """Return a project whose skill has only the family's placebo rule."""
        sidecar = Sidecar.in_memory(seed=0)
        rule = self.family.placebo_rule
        for task_id in ("a", "b"):
            sidecar.record(
                Trajectory(task_id, self.name, success=False, failure_mode="misc", guardrail=rule)
            )
        sidecar.evolve()
        return sidecar

    def _learn_skill(self, learning_count: int) -> Sidecar:
        """Run `learning_count` tasks through ba-wrap from an empty skill. Return the project."""
        local_directory = self.project_directory / LOCAL_DIRECTORY
        local_directory.mkdir(parents=True, exist_ok=True)
        config = {"writer": {"model": self.model, **WRITER_SETTINGS}, "diagnose": True}
        (self.project_directory / ".ba/config.yaml").write_bytes(yaml.encode(config))
        Sidecar(self.project_directory).add_skill(self.name)
        for task_index in range(learning_count):
            initial_call_count = self._count_calls_today()
            self._run_task_once("learning", task_index)
            # ba-wrap leaves slow model calls to a background process, which holds this lock.
            with hold_lock(local_directory / "writer.lock"):
                Sidecar(self.project_directory).evolve()
            # The budgets reset at midnight, so the difference can be negative.
            call_count = max(0, self._count_calls_today() - initial_call_count)
            with self._writer_calls_path.open("a", encoding="utf-8") as file:
                print(call_count, file=file)
        return Sidecar(self.project_directory, seed=0)

    def _count_calls_today(self) -> int:
        """Return the number of model calls charged to the project's daily budgets."""
        budgets = (
            DailyCallBudget(sys.maxsize, setting, self.project_directory)
            for setting in BUDGET_SETTINGS
        )
        return sum(budget.limit - budget.count_remaining_calls() for budget in budgets)

    def _run_task_once(self, arm: str, task_index: int) -> None:
        """Run a task and save its result, unless it already has one."""
        workspace = self.project_directory / arm / str(task_index)
        result_path = workspace.with_suffix(".json")
        if not result_path.exists():
            shutil.rmtree(workspace, ignore_errors=True)
            workspace.mkdir(parents=True)
            temp_path = workspace.with_suffix(".tmp")
            temp_path.write_bytes(json.encode(self._run_task(arm, task_index, workspace)))
            temp_path.replace(result_path)

    def _run_task(self, arm: str, task_index: int, workspace: Path) -> TaskResult:
        env = os.environ | {
            "PYTHONPATH": str(SOURCE_ROOT),
            "BA_SKILL_FILE": str(self.get_skill_path(arm)),
        }
        command = self._build_command(arm, task_index)
        process = subprocess.run(
            command, cwd=workspace, env=env, input="", capture_output=True, text=True
        )
        transcript_paths = list(workspace.glob("runs/*.json"))
        if process.returncode not in (0, 1) or not transcript_paths:
            raise SidecarError(f"{process.stderr.strip()}\nFix the error, and rerun to resume.")
        transcript = json.decode(transcript_paths[0].read_bytes())
        output = self.family.read_answer(workspace)
        has_passed = self.family.is_equivalent(output, self.tasks[task_index].answer)
        verdict = "passed" if has_passed else "failed"
        print(f"{self.name}, {arm}, task {task_index}: {verdict}", file=sys.stderr)
        tokens = transcript["input_tokens"] + transcript["output_tokens"]
        return TaskResult(self.name, arm, task_index, has_passed, output, tokens)

    def _build_command(self, arm: str, task_index: int) -> list[str]:
        """Return the agent's command line, wrapped in ba-wrap if `arm` is "learning"."""
        prompt = self.family.prompt.format(self.tasks[task_index].question)
        agent = [sys.executable, "-P", "-m", "native", prompt]
        agent += ["--model", self.model, "--max-turns", "1", "--one-tool-call"]
        if arm != "learning":
            return agent
        verifier = [sys.executable, "-P", "-m", "bench.local.families", self.name, str(task_index)]
        wrap = [str(Path(sys.executable).with_name("ba-wrap")), "--verify", shlex.join(verifier)]
        return [*wrap, "--skill", self.name, "--task", f"task-{task_index}", "--", *agent]
