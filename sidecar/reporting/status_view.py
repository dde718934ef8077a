"""Format the output of `status`, in full or reduced to one screen."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import click

from sidecar.core.formatting import format_count
from sidecar.evolve.status import RuleStatus, SkillStatus
from sidecar.reporting import status_text
from sidecar.reporting.next_steps import NextStep
from sidecar.reporting.terminal import (
    STATE_COLORS,
    escape_unprintable,
    fit_to_width,
    format_bold,
    get_terminal_height,
    get_terminal_width,
    measure_width,
    truncate_to_width,
    wrap_text,
)

MAX_STUMBLES = 3
MAX_NEXT_STEPS = 3
MIN_SKILL_ID_WIDTH = 8
COLUMN_GAP = " " * 3
RULE_DETAIL_INDENT = " " * 9


class _DetailLine(NamedTuple):
    """A truncated line below a skill's header. The field order sorts the most important first."""

    depth: int  # 0 for a rule's text or a note; a rule's evidence lines start at 1
    position: int  # of the rule or note within its skill
    skill_priority: tuple[bool, bool, int]
    skill_id: str
    text: str


def format_full_status(skills: Sequence[SkillStatus]) -> Iterator[str]:
    """Yield the header, live rules and notes of each of `skills`."""
    for skill, header in zip(skills, format_skill_headers(skills), strict=True):
        yield header
        if "…" in header:  # the id was truncated
            yield from wrap_text(f"in commands: {skill.name}", "  ", hanging_indent=2)
        for rule in status_text.list_live_rules(skill):
            yield from format_rule_details(rule, skill)
        for note in _list_notes(skill):
            yield from wrap_text(note, "  ", hanging_indent=2)


def format_compact_status(skills: Sequence[SkillStatus], footer_height: int) -> list[str]:
    """Return lines that fit on one screen above `footer_height` further lines.

    If the full status is too long, omit details first and entire skills last.
    """
    max_lines = get_terminal_height() - footer_height
    lines = list(islice(format_full_status(skills), max_lines + 1))
    if len(lines) <= max_lines:
        return lines

    max_lines -= 2  # reserved for the "not shown" message
    visible_ids = {skill.id for skill in sorted(skills, key=_get_display_priority)[:max_lines]}
    visible_skills = [skill for skill in skills if skill.id in visible_ids]
    details = _select_detail_lines(visible_skills, max_lines - len(visible_skills))
    headers = format_skill_headers(visible_skills, show_rule_counts=True)
    lines = []
    for skill, header in zip(visible_skills, headers, strict=True):
        lines.append(header)
        lines += [line.text for line in details if line.skill_id == skill.id]

    omitted = ""
    if skill_count := len(skills) - len(visible_skills):
        omitted += f"{format_count(skill_count, 'skill')}, "
    if rule_count := _count_omitted_rules(skills, details):
        omitted += f"{format_count(rule_count, 'rule')}, "
    return lines + wrap_text(f"not shown: {omitted}details; see ba-sidecar status SKILL, or --all")


def format_footer(is_watching: bool, steps: Sequence[NextStep], show_all: bool) -> list[str]:
    """Return the state of `watch` and the next steps, which are truncated unless `show_all`."""
    lines = ["", "watch is running" if is_watching else "no watch is running"]
    visible_steps = steps if show_all else steps[:MAX_NEXT_STEPS]
    for step in visible_steps:
        description = step.what
        if not show_all:
            description = truncate_to_width(description, 2 * get_terminal_width())
        lines += _format_step(description, step.command)
    if omitted_count := len(steps) - len(visible_steps):
        lines.append(f"      and {omitted_count} more; see ba-sidecar status --all")
    return lines


def format_skill_headers(
    skills: Sequence[SkillStatus], show_rule_counts: bool = False
) -> Iterator[str]:
    """Yield a line for each of `skills`, with columns for id, runs, pass rate and activity."""
    if not skills:
        return
    terminal_width = get_terminal_width()
    run_counts = _align_column([_format_run_count(skill) for skill in skills], ">")
    pass_rates = _align_column([status_text.format_pass_rate(skill) for skill in skills], ">")
    activities = _align_column([status_text.get_activity_label(skill) for skill in skills], "<")
    rows = list(map(COLUMN_GAP.join, zip(run_counts, pass_rates, activities, strict=True)))
    longest_id = max(measure_width(truncate_to_width(skill.id, terminal_width)) for skill in skills)
    available_width = terminal_width - len(COLUMN_GAP) - len(rows[0])
    id_width = min(longest_id, max(MIN_SKILL_ID_WIDTH, available_width))
    for skill, row in zip(skills, rows, strict=True):
        line = format_bold(fit_to_width(skill.id, id_width)) + COLUMN_GAP + row
        if show_rule_counts:
            rule_counts = COLUMN_GAP + status_text.format_rule_counts(skill)
            if measure_width(line + rule_counts) <= terminal_width:
                line += rule_counts
        yield line.rstrip()


def format_rule_details(rule: RuleStatus, skill: SkillStatus) -> Iterator[str]:
    """Yield the wrapped text and evidence of `rule`."""
    yield from wrap_text(rule.text, _format_rule_prefix(rule))
    for line in status_text.format_rule_evidence(rule, skill):
        yield from wrap_text(line, RULE_DETAIL_INDENT, hanging_indent=2)


def format_stumbles(skill: SkillStatus, limit: int) -> Iterator[str]:
    """Yield the `limit` most frequent stumbles of `skill`, and the number of the others."""
    for label, totals in islice(skill.stumbles.items(), limit):
        yield f"{label} in {status_text.format_stumble_totals(totals, skill)}"
    if len(skill.stumbles) > limit:
        yield f"and {format_count(len(skill.stumbles) - limit, 'rarer stumble')}"


def _format_step(description: str, command: str) -> list[str]:
    prefix = format_bold("next: ")
    if not command:
        return wrap_text(description, prefix)
    lines = wrap_text(f"{description}: {command}", prefix)
    if len(lines) == 1:
        return lines
    # An unwrapped command on a separate line is easier to copy.
    return [*wrap_text(f"{description}:", prefix), " " * 8 + escape_unprintable(command)]


def _format_run_count(skill: SkillStatus) -> str:
    verified_count = status_text.count_verified_runs(skill)
    if 0 < verified_count < skill.unverified:
        total = verified_count + skill.unverified + skill.errors
        return f"{verified_count:,} of {total:,} runs"
    return format_count(status_text.count_runs(skill), "run")


def _align_column(cells: Sequence[str], alignment: str) -> list[str]:
    """Pad `cells` to one width. `alignment` is "<" or ">", as in a format specification."""
    width = max(map(len, cells))
    return [f"{cell:{alignment}{width}}" for cell in cells]


def _format_rule_prefix(rule: RuleStatus) -> str:
    state = click.style(f"{rule.state:7}", fg=STATE_COLORS.get(rule.state))
    return f"  {status_text.get_short_id(rule)} {state} "


def _list_notes(skill: SkillStatus) -> list[str]:
    """Return the lines that follow the rules: stumbles, notes and the number of dropped rules."""
    notes = [*format_stumbles(skill, MAX_STUMBLES), *status_text.format_notes(skill)]
    dropped_count = sum(rule.state == "dropped" for rule in status_text.rank_rules(skill))
    if dropped_count:
        notes.append(f"{format_count(dropped_count, 'rule')} dropped; ba-sidecar explain shows why")
    return notes


def _select_detail_lines(skills: Sequence[SkillStatus], max_lines: int) -> list[_DetailLine]:
    """Return up to `max_lines` detail lines of `skills`, in display order.

    The selection is round-robin: each skill's first rule, then its second, and evidence last.
    """
    if not max_lines:
        return []
    lines = [line for skill in skills for line in _iter_detail_lines(skill)]
    selected = set(sorted(lines)[:max_lines])
    return [line for line in lines if line in selected]


def _iter_detail_lines(skill: SkillStatus) -> Iterator[_DetailLine]:
    """Yield the rules, evidence and notes of `skill`, each truncated to one line."""
    priority = _get_display_priority(skill)

    def make_line(depth: int, position: int, prefix: str, text: str) -> _DetailLine:
        truncated = truncate_to_width(text, get_terminal_width() - measure_width(prefix))
        return _DetailLine(depth, position, priority, skill.id, prefix + truncated)

    rules = status_text.list_live_rules(skill)
    for position, rule in enumerate(rules):
        yield make_line(0, position, _format_rule_prefix(rule), rule.text)
        for depth, evidence in enumerate(status_text.format_rule_evidence(rule, skill), start=1):
            yield make_line(depth, position, RULE_DETAIL_INDENT, evidence)
    for position, note in enumerate(_list_notes(skill), start=len(rules)):
        yield make_line(0, position, "  ", note)


def _count_omitted_rules(skills: Sequence[SkillStatus], details: Sequence[_DetailLine]) -> int:
    """Count the live rules that are not in `details`. Rules of split skills are not counted."""
    visible = {(line.skill_id, line.position) for line in details if line.depth == 0}
    omitted_count = 0
    for skill in skills:
        if not skill.parent:
            positions = range(len(status_text.list_live_rules(skill)))
            omitted_count += sum((skill.id, position) not in visible for position in positions)
    return omitted_count


def _get_display_priority(skill: SkillStatus) -> tuple[bool, bool, int]:
    """Return a sort key that prefers a held rule, then a top-level skill, then more runs."""
    has_held_rule = any(rule.state == "held" for rule in skill.rules)
    run_count = status_text.count_verified_runs(skill) + skill.unverified
    return not has_held_rule, bool(skill.parent), -run_count
