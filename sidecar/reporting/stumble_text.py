"""Format a summary of stumbles for the terminal."""

from bayes.trajectory import STUMBLE_PREFIX
from sidecar.core.formatting import format_count
from sidecar.reporting.terminal import get_terminal_width, wrap_text
from sidecar.stumbles.summary import RecurringStumble, StumbleSummary


def format_stumble_headline(summary: StumbleSummary) -> str:
    """Return the numbers of runs and stumbles in `summary`, as one line."""
    if not summary.runs:
        return "found no conversation in this project that records how its commands ended"
    recurring = format_count(len(summary.stumbles), "recurring stumble")
    suffix = f", and {summary.seen_once:,} seen on one task only" if summary.seen_once else ""
    return f"{format_count(summary.runs, 'run')}: {recurring}{suffix}"


def format_stumble_lines(
    summary: StumbleSummary, limit: int | None = None, indent: str = ""
) -> list[str]:
    """Return lines for up to `limit` recurring stumbles, or else for the costliest single ones.

    Each has a line of totals, and its rule if it has one. The list is empty if there is no stumble.
    """
    stumbles = summary.stumbles or summary.costliest_single
    visible_stumbles = stumbles[:limit]
    if not visible_stumbles:
        return []
    lines = [] if summary.stumbles else [f"{indent}Nothing recurs. The costliest single stumbles:"]
    for stumble in visible_stumbles:
        lines += wrap_text(_format_totals(stumble, len(indent)), indent, hanging_indent=4)
        if stumble.rule:
            lines += wrap_text(stumble.rule, f"{indent}  ")
    note = "Tokens include cached input."
    if omitted_count := len(stumbles) - len(visible_stumbles):
        note += f" For {omitted_count:,} more, run: ba-sidecar stumbles"
    return [*lines, indent + note]


def _format_tokens(count: int) -> str:
    return f"{count / 1e6:.1f}M tokens" if count >= 100_000 else format_count(count, "token")


def _format_totals(stumble: RecurringStumble, indent_width: int) -> str:
    """Return the label and totals of `stumble`, and its last date if the line has room."""
    totals = [
        f"{format_count(stumble.runs, 'run')} of {format_count(stumble.tasks, 'task')}",
        format_count(stumble.calls, "call"),
        _format_tokens(stumble.tokens),
    ]
    line = f"{stumble.failure_mode.removeprefix(STUMBLE_PREFIX)}: {', '.join(totals)}"
    dated_line = f"{line}, last {stumble.last_seen[:10]}"
    return (
        dated_line
        if stumble.last_seen and indent_width + len(dated_line) <= get_terminal_width()
        else line
    )
