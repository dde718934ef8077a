"""Build the tables of project-wide findings with which the report starts.

To add one, write a function that returns a `FindingTable`, and list it in `_TABLE_BUILDERS`. Both
templates render any table, and escape its cells. Its other text must be built-in.
"""

from msgspec import Struct

from bayes.trajectory import STUMBLE_PREFIX
from sidecar.api.corrections import list_approved, list_proposals
from sidecar.api.failure_modes import FailureModeSummary
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.audit.history import HistoryCollector
from sidecar.audit.instruction_files import PERSONAL_FILE
from sidecar.audit.runner import audit_instructions
from sidecar.stumbles.summary import summarize_stumbles


class FindingTable(Struct):
    """One kind of finding. A table without rows is left out of the report."""

    title: str
    note: str  # one or two sentences that say how to read the table
    columns: list[str]
    rows: list[list[str | int]]  # most important first; a column's cells all have one type


def build_finding_tables(sidecar: ProjectSidecar) -> list[FindingTable]:
    """Return the tables that have rows, in display order."""
    tables = (build_table(sidecar) for build_table in _TABLE_BUILDERS)
    return [table for table in tables if table.rows]


def _build_failure_mode_table(sidecar: ProjectSidecar) -> FindingTable:
    """Return the recurring failure modes, without the quotations: a report is shared."""
    with sidecar.open_view() as view:
        modes = [mode for mode in view.summarize_failure_modes() if mode.is_recurring]
    has_many_skills = len({mode.skill for mode in modes}) > 1
    rows: list[list[str | int]] = [
        [
            f"{_format_name(mode)} ({mode.skill})" if has_many_skills else _format_name(mode),
            mode.runs,
            mode.tasks,
            mode.description,
            ", ".join(example.task_id for example in mode.examples),
            mode.rule or mode.note,
        ]
        for mode in modes
    ]
    return FindingTable(
        title="Why runs fail",
        note="The failure modes of two or more tasks. A model gave the cause of a diagnosed one.",
        columns=["Failure mode", "Runs", "Tasks", "Cause or message", "Examples", "Rule"],
        rows=rows,
    )


def _format_name(mode: FailureModeSummary) -> str:
    """Return the name of `mode`. A cause's name is long, so it gets spaces at which to wrap."""
    return mode.name.replace("_", " ") if mode.is_diagnosed else mode.name


def _build_correction_table(sidecar: ProjectSidecar) -> FindingTable:
    """Return the approved corrections. A pending one is private, so it is only counted."""
    rows: list[list[str | int]] = [
        [correction.rule, correction.repeated] for correction in list_approved(sidecar.root)
    ]
    if pending_count := len(list_proposals(sidecar.root)):
        rows.append([f"({pending_count:,} more await: ba-sidecar review)", 0])
    return FindingTable(
        title="Your corrections",
        note="What you told the agent, and in how many conversations you have repeated it since.",
        columns=["Rule", "Repeated"],
        rows=rows,
    )


def _build_instruction_table(sidecar: ProjectSidecar) -> FindingTable:
    """Return the findings of the audit that need no history, for the shared files."""
    findings = audit_instructions(sidecar.root, HistoryCollector()).findings
    return FindingTable(
        title="Instruction files",
        note="ba-sidecar analyze also compares them with past conversations.",
        columns=["Line", "Finding"],
        rows=[
            [finding.location, finding.message]
            for finding in findings
            if finding.kind != "token_cost" and PERSONAL_FILE not in finding.path + finding.message
        ],
    )


def _build_stumble_table(sidecar: ProjectSidecar) -> FindingTable:
    with sidecar.open_view() as view:
        summary = summarize_stumbles(entry.trajectory for entry in view.iter_runs())
    rows: list[list[str | int]] = [
        [row.failure_mode.removeprefix(STUMBLE_PREFIX), row.runs, row.tasks, row.calls, row.tokens]
        for row in summary.stumbles or summary.costliest_single
    ]
    return FindingTable(
        title="Recurring stumbles" if summary.stumbles else "Costliest single stumbles",
        note="Failed commands that the agent recovered from. Of the runs, "
        f"{summary.runs:,} could show one. Tokens include cached input.",
        columns=["Stumble", "Runs", "Tasks", "Calls lost", "Tokens lost"],
        rows=rows,
    )


_TABLE_BUILDERS = (
    _build_failure_mode_table,
    _build_correction_table,
    _build_instruction_table,
    _build_stumble_table,
)
