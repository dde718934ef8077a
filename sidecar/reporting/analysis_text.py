"""The result of `analyze`, and its text for a terminal."""

import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

from msgspec import Struct

from sidecar.api.corrections import CorrectionProposal
from sidecar.api.failure_modes import FailureExample, FailureModeSummary
from sidecar.audit.finding import Finding, format_findings
from sidecar.core.formatting import format_count
from sidecar.core.redaction import normalize_whitespace, truncate_text
from sidecar.reporting import terminal
from sidecar.reporting.status_corrections import format_proposal
from sidecar.reporting.stumble_text import format_stumble_lines
from sidecar.stumbles.summary import RecurringStumble, StumbleSummary

MAX_SHOWN_ITEMS = 12  # in one section
MAX_SHOWN_EXAMPLES = 2
MAX_CAUSE_LENGTH = 200
MAX_QUOTE_LENGTH = 100

# Returns the lines of a section with at most that many items, or no lines if it has none.
_SectionFormatter = Callable[[int], list[str]]


class AnalysisResult(Struct):
    """The field names are keys of the `--json` output."""

    runs: int
    failures: int
    passes: int
    undiagnosed: int  # failures that need a diagnosis, and got none
    failure_modes: list[FailureModeSummary]
    stumbles: list[RecurringStumble]
    corrections: list[CorrectionProposal]
    instructions: list[Finding]

    def list_items_with_rules(self) -> list[FailureModeSummary | RecurringStumble]:
        items: list[FailureModeSummary | RecurringStumble] = [*self.failure_modes, *self.stumbles]
        return [item for item in items if item.rule]


def format_analysis(
    result: AnalysisResult, stumbles: StumbleSummary, max_height: int | None, shows_all: bool
) -> list[str]:
    """Return the lines that `analyze` prints, with the most valuable section first.

    With a `max_height`, each section has at least one item, and as many more as fit.
    """
    formatters: list[_SectionFormatter] = [
        partial(_format_corrections, result.corrections),
        partial(_format_failure_modes, result.failure_modes),
        partial(_format_instructions, result.instructions),
        partial(_format_stumbles, stumbles),
    ]
    sections = [format_section(sys.maxsize if shows_all else 1) for format_section in formatters]
    for limit in () if shows_all else range(2, MAX_SHOWN_ITEMS + 1):
        for index, format_section in enumerate(formatters):
            lines = format_section(limit)
            height = 1 + sum(map(len, sections)) - len(sections[index]) + len(lines)
            if max_height is None or height <= max_height:
                sections[index] = lines
    return [_format_totals(result), *chain.from_iterable(sections)]


def _format_totals(result: AnalysisResult) -> str:
    counts = {
        "passed": result.passes,
        "failed": result.failures,
        "without a verdict": result.runs - result.passes - result.failures,
        "of the failures not diagnosed": result.undiagnosed,
    }
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{format_count(result.runs, 'run')}: {parts}" if parts else "found no runs"


def _add_title(title: str, lines: list[str]) -> list[str]:
    return ["", terminal.format_bold(title), *lines] if lines else []


def _format_corrections(proposals: list[CorrectionProposal], limit: int) -> list[str]:
    lines = [line for proposal in proposals[:limit] for line in format_proposal(proposal)]
    title = f"{format_count(len(proposals), 'correction')} to decide with: ba-sidecar review"
    return _add_title(title, lines)


def _format_instructions(findings: list[Finding], limit: int) -> list[str]:
    lines = [
        line
        for text in format_findings(findings, limit)
        for line in terminal.wrap_text(text, "  ", hanging_indent=2)
    ]
    return _add_title("Your instruction files", lines)


def _format_stumbles(summary: StumbleSummary, limit: int) -> list[str]:
    lines = format_stumble_lines(summary, limit, indent="  ")
    return _add_title("Stumbles: failed commands that the agent recovered from", lines)


def _format_failure_modes(modes: list[FailureModeSummary], limit: int) -> list[str]:
    recurring_modes = [mode for mode in modes if mode.is_recurring or limit > MAX_SHOWN_ITEMS]
    shown_modes = (recurring_modes or modes)[:limit]
    has_many_skills = len({mode.skill for mode in modes}) > 1
    lines = []
    for number, mode in enumerate(shown_modes, 1):
        name = terminal.format_bold(normalize_whitespace(mode.name))
        counts = f"{format_count(mode.runs, 'run')} of {format_count(mode.tasks, 'task')}"
        suffix = f", in {normalize_whitespace(mode.skill)}" if has_many_skills else ""
        lines += ["", f"{number}. {name}: {counts}{suffix}", *_format_mode_details(mode)]
    if other_count := len(modes) - len(shown_modes):
        lines += ["", f"and {format_count(other_count, 'rarer failure mode')}: --all lists them"]
    return lines


def _format_mode_details(mode: FailureModeSummary) -> Iterator[str]:
    if not mode.label.endswith(mode.description):
        yield from terminal.wrap_text(
            mode.description, "   cause    " if mode.is_diagnosed else "   message  "
        )
    if mode.is_diagnosed:
        for example in mode.examples[:MAX_SHOWN_EXAMPLES]:
            yield from _format_example(example)
    else:
        task_ids = ", ".join(example.task_id for example in mode.examples)
        yield from terminal.wrap_text(task_ids, "   tasks    ")
    if mode.rule or mode.note:
        yield from terminal.wrap_text(mode.rule or f"({mode.note})", "   rule     ")


def _format_example(example: FailureExample) -> list[str]:
    quote = truncate_text(example.quote, MAX_QUOTE_LENGTH)
    first_sentence = re.split(r"(?<=[a-z\d]\.) (?=[A-Z])", example.cause)[0]
    cause = truncate_text(first_sentence, MAX_CAUSE_LENGTH)
    return terminal.wrap_text(f'task {example.task_id}: {cause} "{quote}"', "   example  ")
