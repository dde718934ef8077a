"""The `status`, `explain`, `log` and `diff` commands."""

import click

from sidecar.commands import common, completion
from sidecar.core.errors import SidecarError
lazy from sidecar.api import corrections
lazy from sidecar.api.project_sidecar import ProjectSidecar
lazy from sidecar.reporting import (
    explanation,
    history_view,
    status_corrections,
    status_view,
    terminal,
)
lazy from sidecar.reporting.history import SkillHistory
lazy from sidecar.reporting.history_builder import build_histories
lazy from sidecar.reporting.next_steps import suggest_next_steps
lazy from sidecar.store.queries import find_skill
lazy from sidecar.watch.liveness import is_watch_running


@click.command()
@click.argument("skill", required=False, shell_complete=completion.suggest_skills)
@click.option("--all", "show_all", is_flag=True, help="Show every skill in full.")
@common.algorithm_option
@common.json_option
def status(skill: str | None, show_all: bool, algorithm: str | None, as_json: bool) -> None:
    """Show each skill's pass rate and rules, and what to do next.

    It fits one screen, and says what it left out. SKILL shows one skill in full.
    """
    sidecar = common.open_project_if_exists(algorithm)
    if not sidecar:
        if as_json:
            result = {"skills": [], "watching": False, "next": []}
            common.print_json(result | {"corrections": [], "approved_corrections": []})
        return
    skills = sidecar.status()
    is_watching = is_watch_running(sidecar.root)
    proposals = corrections.list_proposals(sidecar.root)
    approved = corrections.list_approved(sidecar.root)
    steps = suggest_next_steps(sidecar, skills, is_watching)
    if skill:
        skill_id = find_skill(sidecar.load_state(), skill).id
        skills = [entry for entry in skills if skill_id in (entry.id, entry.parent)]
        show_all = True
    if as_json:
        result = {"skills": skills, "watching": is_watching, "next": steps}
        common.print_json(result | {"corrections": proposals, "approved_corrections": approved})
        return
    footer = status_corrections.format_corrections(proposals, approved, show_all)
    footer += status_view.format_footer(is_watching, steps, show_all)
    if not skills:
        lines = ["no skills yet"]
    elif show_all:
        lines = list(status_view.format_full_status(skills))
    else:
        lines = status_view.format_compact_status(skills, footer_height=len(footer))
    terminal.print_lines(lines + footer)


@click.command()
@click.argument("name", metavar="SKILL|RULE", shell_complete=completion.suggest_skills_and_rules)
@common.algorithm_option
@common.json_option
def explain(name: str, algorithm: str | None, as_json: bool) -> None:
    """Show the decisions on a skill or rule, and their evidence.

    It also says which runs would change them, and gives the paper's posterior by context and
    feature. RULE is the start of a rule's id, or some of its words.
    """
    result = explanation.build_explanation(common.require_project(algorithm), name)
    if as_json:
        common.print_json(result)
    else:
        terminal.print_lines(explanation.format_explanation(result))


@click.command()
@click.argument("skill", required=False, shell_complete=completion.suggest_skills)
@common.json_option
def log(skill: str | None, as_json: bool) -> None:
    """Show who or what changed each skill, and why.

    The oldest change comes first. One that changed the text has a version number, for diff.
    """
    sidecar = common.require_project()
    if skill:
        histories = [_find_history(sidecar, skill)]
    else:
        histories = list(build_histories(sidecar).values())
    events = [event for history in histories for event in history.events]
    events.sort(key=lambda event: event.time)
    if as_json:
        common.print_json({"events": events})
    elif events:
        lines: list[str] = []
        for event in events:
            lines += history_view.format_event(event, show_skill_id=len(histories) > 1)
        terminal.print_lines(lines)
    else:
        common.log.info("no skills yet")


@click.command()
@click.argument("skill", shell_complete=completion.suggest_skills)
@click.argument("versions", metavar="[FROM [TO]]", nargs=-1)
@common.json_option
def diff(skill: str, versions: tuple[str, ...], as_json: bool) -> None:
    """Show how a skill's text changed between two versions.

    With no version it shows the latest change, and with one, all changes since. Versions are
    numbered as in log. 0 is no text at all, so `diff SKILL 0 3` shows all of version 3.
    """
    if len(versions) > 2:
        raise click.UsageError("give at most two versions")
    history = _find_history(common.require_project(), skill)
    latest_version = len(history.versions)
    numbers = [_parse_version(text, skill, latest_version) for text in versions]
    old_version = numbers[0] if numbers else latest_version - 1
    new_version = numbers[1] if len(numbers) == 2 else latest_version
    lines = history.diff_versions(old_version, new_version)
    if as_json:
        result = {
            "skill_id": history.skill.id,
            "from": old_version,
            "to": new_version,
            "from_text": history.get_version_text(old_version),
            "to_text": history.get_version_text(new_version),
            "diff": lines,
        }
        common.print_json(result)
    elif lines:
        terminal.print_lines(history_view.format_diff(lines))
    else:
        common.log.info(f"v{old_version} and v{new_version} have the same text")


def _find_history(sidecar: ProjectSidecar, name: str) -> SkillHistory:
    """Return the history of the skill `name`. An ejected skill is found by its exact id."""
    histories = build_histories(sidecar)
    return histories.get(name.strip()) or histories[find_skill(sidecar.load_state(), name).id]


def _parse_version(text: str, skill_name: str, latest_version: int) -> int:
    """Parse `text`, such as "3" or "v3", as a version from 0 to `latest_version`."""
    digits = text.strip().lower().removeprefix("v")
    if digits not in map(str, range(latest_version + 1)):
        raise SidecarError(
            f"{text}: no such version of {skill_name}; give a number from 0 to {latest_version}"
        )
    return int(digits)


COMMANDS = (status, explain, log, diff)
