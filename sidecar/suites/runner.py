"""One `ba-sidecar run` invocation: build the plan, execute it, and write the results."""

import logging
import re
from contextlib import ExitStack, closing
from pathlib import Path

from msgspec import Struct, json

from sidecar.core import filesystem, yaml_loader
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import format_count
from sidecar.project.config import Config
from sidecar.suites.agent_command import resolve_agent_command
from sidecar.suites.baselines import read_baseline_runs
from sidecar.suites.coordinator import JobCoordinator
from sidecar.suites.executors import DaskExecutor, JobExecutor, LocalExecutor
from sidecar.suites.journal import SuiteJournal
from sidecar.suites.plan import SuitePlan, format_arm_directory_name
from sidecar.suites.progress import ProgressReporter
from sidecar.suites.results import SuiteResults
from sidecar.suites.suite_file import LoadedSuite, load_suite
from sidecar.suites.summary import render_summary

log = logging.getLogger("sidecar")

MAX_DIRECTORY_NAME_LENGTH = 80


class SuiteOptions(Struct, frozen=True, kw_only=True):
    """The command-line arguments of `ba-sidecar run`."""

    paths: tuple[Path, ...]
    command: tuple[str, ...] = ()
    harness: str | None = None
    model: str = ""
    mode: str = "full"
    baseline: tuple[str, ...] = ()
    limit: int | None = None
    jobs: int | None = None
    repeats: int = 1
    max_tokens: int | None = None
    starter: bool = False
    config: Path | None = None
    out: Path | None = None
    scheduler: str = ""
    note: str = ""


def run_suites(options: SuiteOptions) -> tuple[str, int]:
    """Run or resume the suites in `options`, and return the summary text and the exit code."""
    plan = _build_plan(options)
    output_directory = options.out or _get_default_output_directory(plan)
    if not options.scheduler:
        plan.agent.ensure_runnable()
    with ExitStack() as cleanup:
        executor = cleanup.enter_context(closing(_create_executor(options)))
        journal = SuiteJournal(output_directory, plan)
        journal.open_file()
        if journal.completed_entries:
            completed_runs = format_count(len(journal.completed_entries), "run")
            log.info(f"{output_directory}: resuming after {completed_runs}")
        progress = ProgressReporter(cleanup)
        coordinator = JobCoordinator(plan, journal, executor, progress, options.max_tokens)
        coordinator.run_plan()
    results = SuiteResults(plan, journal)
    _write_result_files(results, output_directory)
    summary = render_summary(results)
    filesystem.write_atomically(output_directory / "summary.md", summary.encode())
    log.info(f"the results are in {output_directory}")
    remaining_count = coordinator.count_remaining_runs()
    if remaining_count:
        prefix = f"stopped: {coordinator.stop_reason}; " if coordinator.stop_reason else ""
        remaining_runs = format_count(remaining_count, "run")
        log.warning(f"{prefix}{remaining_runs} remaining; run the command again to resume")
    if coordinator.stop_signal:
        return summary, 128 + coordinator.stop_signal
    return summary, 1 if remaining_count else 0


def _build_plan(options: SuiteOptions) -> SuitePlan:
    agent = resolve_agent_command(options.harness, options.model.strip(), options.command)
    suites = _load_suites(options)
    config_content = options.config.read_bytes() if options.config else b""
    config = yaml_loader.decode_yaml(config_content, Config, str(options.config or ""))
    baseline_runs = {}
    if options.baseline:
        baseline_runs = read_baseline_runs(options.baseline, suites.values(), options.limit, config)
    return SuitePlan(
        suites=suites,
        agent=agent,
        mode=options.mode,
        task_limit=options.limit,
        repeat_count=options.repeats,
        note=options.note.strip(),
        config_content=config_content,
        diagnoses_failures=config.diagnose,
        baseline_paths=options.baseline,
        baseline_runs=baseline_runs,
    )


def _load_suites(options: SuiteOptions) -> dict[str, LoadedSuite]:
    suites: dict[str, LoadedSuite] = {}
    for path in options.paths:
        suite = load_suite(path, use_starter=options.starter)
        if suite.name in suites:
            raise SidecarError(f"{path}: another suite is named {suite.name}; rename one")
        suites[suite.name] = suite
    if options.starter and not any(suite.has_starter for suite in suites.values()):
        raise SidecarError("--starter: no suite has a starter; add starter: FILE to a suite")
    return suites


def _get_default_output_directory(plan: SuitePlan) -> Path:
    words = re.findall(r"[\w.]+", " ".join([*plan.suites, plan.agent.harness, plan.agent.model]))
    return Path("ba-results", "-".join(words)[:MAX_DIRECTORY_NAME_LENGTH])


def _create_executor(options: SuiteOptions) -> JobExecutor:
    if options.scheduler:
        return DaskExecutor(options.jobs, options.scheduler)
    return LocalExecutor(options.jobs)


def _write_result_files(results: SuiteResults, output_directory: Path) -> None:
    """Write results.json for each arm and repeat, and copy the main one to `output_directory`."""
    plan = results.plan
    main_arm = "full" if plan.mode == "all" else plan.mode
    for arm in results.arms:
        if arm == "baseline" and plan.baseline_paths:
            continue
        for repeat in plan.repeats:
            content = json.format(json.encode(results.build_document(arm, repeat))) + b"\n"
            directory_name = format_arm_directory_name(arm, repeat)
            arm_directory = results.journal.acquire_arm_directory(directory_name)
            filesystem.write_atomically(arm_directory / "results.json", content)
            if arm == main_arm and repeat == 1:
                filesystem.write_atomically(output_directory / "results.json", content)
