"""The `analyze` command."""

import shlex
import sys
from pathlib import Path

import click
from msgspec import structs

from sidecar.commands import common
from sidecar.commands.corrections import collect_corrections, estimate_correction_calls
from sidecar.commands.stumbles import find_history_directories
from sidecar.core import redaction
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.formatting import format_count
from sidecar.project.config import Config, WriterConfig
from wrappers.project_root import find_project_root
lazy from sidecar.api.analysis import BatchAnalysis
lazy from sidecar.audit.history import HistoryCollector
lazy from sidecar.audit.runner import audit_instructions, estimate_model_calls
lazy from sidecar.ingest.batch import BatchReader, read_batch
lazy from sidecar.ingest.inferred_verdicts import create_verdict_inferrer
lazy from sidecar.llm.budget import CallBudget
lazy from sidecar.llm.caller import ModelCaller
lazy from sidecar.llm.session import ModelSession
lazy from sidecar.project.config_edits import resolve_trusted_config
lazy from sidecar.project.directory import ProjectDirectory
lazy from sidecar.project.hook_settings import has_installed_hooks
lazy from sidecar.reporting.analysis_text import AnalysisResult, format_analysis
lazy from sidecar.reporting.terminal import get_terminal_height, print_lines
lazy from sidecar.stumbles.summary import summarize_stumbles

DEFAULT_MAX_CALLS = 200
DEFAULT_TIMEOUT_SECONDS = 300.0

_CODING_HARNESSES = ("claude-code", "codex")


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True))
@common.model_option
@common.writer_option
@click.option(
    "--max-calls",
    type=click.IntRange(min=0),
    default=DEFAULT_MAX_CALLS,
    show_default=True,
    help="The limit on model calls. Cached replies do not count.",
)
@click.option(
    "--context-tokens",
    type=click.IntRange(min=1500),
    help="The size of one request. Default: that of the config's writer, or 16000.",
)
@click.option("--all", "shows_all", is_flag=True, help="Show every finding.")
@common.json_option
def analyze(
    paths: tuple[str, ...],
    model: str,
    writer: str,
    max_calls: int,
    context_tokens: int | None,
    shows_all: bool,
    as_json: bool,
) -> None:
    """Show why runs fail, and a rule for each cause. Changes no file that git sees.

    PATH is a file or directory of runs. With none, it reads this project's conversations, and
    shows your corrections, the faults of your instruction files, and the agent's stumbles.
    --model and --writer send redacted transcripts to that model.
    """
    common.check_model_options(model, writer)
    project = ProjectDirectory(find_project_root())
    project_config = resolve_trusted_config(project.root, project.load_config())
    config = _apply_model_options(project_config, model, writer, context_tokens)
    session = _create_session(config, project.root, max_calls)
    history = HistoryCollector()
    searched_paths = paths or _find_history_directories()
    batch = read_batch(
        searched_paths,
        config.pass_mark,
        project.root,
        create_verdict_inferrer(config, project.root),
        config.compile_formats(),
        observers=[history.observe_run],
    )
    for message in batch.notes + batch.problems if paths else batch.problems:
        common.log.warning(message)
    failure_count = sum(run.outcome == "failure" for run in batch.runs)
    runs = batch.list_parsed_runs() if failure_count else []
    analysis = BatchAnalysis(runs, config, project.root, session)
    failure_modes = analysis.find_failure_modes()
    stumbles = summarize_stumbles(batch.runs)
    result = AnalysisResult(
        runs=len(batch.runs),
        failures=failure_count,
        passes=sum(run.outcome == "success" for run in batch.runs),
        undiagnosed=analysis.undiagnosed_count,
        failure_modes=failure_modes,
        stumbles=stumbles.stumbles,
        corrections=[],
        instructions=[],
    )
    has_conversations = not paths or any(run.harness in _CODING_HARNESSES for run in batch.runs)
    if has_conversations:
        _analyze_conversations(
            result, batch, history, project.root, None if analysis.error else session
        )
    notes = _list_next_steps(result, paths, searched_paths, config, project_config)
    if session:
        notes.insert(0, f"made {format_count(session.caller.budget.call_count, 'model call')}")
    if as_json:
        common.print_json(result)
    else:
        max_height = get_terminal_height() - len(notes) - 1
        is_one_screen = has_conversations and not (paths and failure_modes)
        print_lines(
            format_analysis(result, stumbles, max_height if is_one_screen else None, shows_all)
        )
    if session and analysis.error:
        cause = redaction.sanitize_line(format_error(analysis.error))
        raise SidecarError(f"{session.caller.name}: {cause}; run the command again to resume")
    if notes:
        common.log.info("\n".join(["", *notes]))
    if batch.problems:
        sys.exit(1)


def _find_history_directories() -> tuple[str, ...]:
    """Return the harnesses' histories. The audit needs none, so their absence is a warning."""
    try:
        return find_history_directories()
    except SidecarError as error:
        common.log.warning(str(error))
        return ()


def _analyze_conversations(
    result: AnalysisResult,
    batch: BatchReader,
    history: HistoryCollector,
    root: Path,
    session: ModelSession | None,
) -> None:
    """Add the corrections and the audit to `result`, and remove rules that the audit replaces."""
    ruled_items = result.list_items_with_rules()
    rules = [item.rule for item in ruled_items]
    if session:
        call_count = estimate_correction_calls(batch, root, session)
        call_count += estimate_model_calls(root, history, rules, session)
        if call_count:
            common.log.info(
                f"reading your messages and instruction files with {session.caller.name}: "
                f"about {format_count(call_count, 'call')}"
            )
    result.corrections = collect_corrections(batch, root, session)
    report = audit_instructions(root, history, rules, session)
    result.instructions = report.findings
    for message in report.problems:
        common.log.warning(message)
    for item in ruled_items:
        if item.rule in report.overlaps:
            item.rule = ""


def _apply_model_options(
    config: Config, model: str, command: str, context_tokens: int | None
) -> Config:
    """Return `config`, with diagnosis by `model` or `command` if either is given."""
    if model or command:
        settings = config.writer or WriterConfig("-", timeout=DEFAULT_TIMEOUT_SECONDS)
        writer = structs.replace(settings, model=model, command=command)
        config = structs.replace(config, writer=writer, diagnose=True)
    if config.writer and context_tokens:
        writer = structs.replace(config.writer, context_tokens=context_tokens)
        config = structs.replace(config, writer=writer)
    return config


def _create_session(config: Config, root: Path, max_calls: int) -> ModelSession | None:
    if not (config.diagnose and config.writer):
        return None
    return ModelSession(ModelCaller(config.writer, root, CallBudget(max_calls, "--max-calls")))


def _list_next_steps(
    result: AnalysisResult,
    paths: tuple[str, ...],
    searched_paths: tuple[str, ...],
    config: Config,
    project_config: Config,
) -> list[str]:
    """Return lines on how to find more with a model, and how to put the rules on trial."""
    lines = []
    if not config.diagnose and (result.failures or (result.runs and not paths)):
        subject = "why runs fail" if result.failures else "implied corrections and contradictions"
        lines.append(f"To find {subject}, send redacted text to a model:")
        lines.append(f"  ba-sidecar {shlex.join(['analyze', *paths, '--writer', 'claude -p'])}")
    if result.list_items_with_rules():
        commands = [["watch", "--once", *searched_paths]]
        if config.writer and config.diagnose and config != project_config:
            name = config.writer.name
            option = "--writer" if config.writer.command else "--model"
            commands.insert(0, ["init", option, name, "--diagnose"])
        if not (paths or has_installed_hooks(find_project_root())):
            commands.append(["init", "--hooks"])
        lines.append("To put these rules on trial:")
        lines.append("  " + " && ".join(f"ba-sidecar {shlex.join(each)}" for each in commands))
    return lines
