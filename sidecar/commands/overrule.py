"""The commands with which the user overrules the policy."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import click

from sidecar.commands import common, completion, corrections
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import OUTCOME_LABELS, format_count
lazy from bayes.ledger_entries import OverruleAction, RunEntry
lazy from sidecar.api import overrule_requests
lazy from sidecar.api.overrule_requests import OverruleRequest, PendingRequest
lazy from sidecar.api.project_sidecar import ProjectSidecar
lazy from sidecar.project import config_edits
lazy from sidecar.project.directory import CONFIG_PATH
lazy from sidecar.store.queries import RunFilter, find_skill, get_run_timestamp

_why_option = click.option("--why", metavar="TEXT", default="", help="A reason, for the log.")
_TIME_TYPE = click.DateTime(
    [
        "%Y-%m-%d",
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M",
        "%Y-%m-%dT%H:%M:%S",
        "%Y-%m-%d %H:%M:%S",
        "%Y-%m-%dT%H:%M:%S%z",
    ]
)
_OUTCOME_TYPE = click.Choice(list(OUTCOME_LABELS))


def _submit_request(sidecar: ProjectSidecar, request: OverruleRequest, summary: str = "") -> None:
    """Apply, render and seal `request`, or hold it for approval inside a wrapped run.

    `summary` is printed instead of the default description of an applied request.
    """
    user_name = common.read_user_name(sidecar.root)
    if overrule_requests.is_inside_wrapped_run():
        with overrule_requests.hold_requests(sidecar.root, user_name, request.reason) as recorder:
            request.apply_to(recorder)
        click.echo(recorder.pending_requests[0].format_notice())
        return
    with sidecar.person(user_name, request.reason) as editor:
        effect_lines = request.apply_to(editor)
    click.echo(summary or "\n".join(effect_lines))
    common.render_and_seal(sidecar)


def _review_agent_changes(
    sidecar: ProjectSidecar, action: OverruleAction, names: tuple[str, ...], reason: str
) -> tuple[str, ...]:
    """Approve or drop the requests and the config edit in `names`, and return the other names."""
    requests = overrule_requests.load_pending_requests(sidecar.root)
    other_names = []
    for name in dict.fromkeys(names):
        is_config = action == "approve" and name == CONFIG_PATH
        if not (is_config or name in requests):
            other_names.append(name)
            continue
        overrule_requests.require_person(action, name)
        if is_config:
            settings = config_edits.approve_pending_edits(sidecar.root, sidecar.load_config())
            click.echo(f"{CONFIG_PATH}: approved: {', '.join(settings)}")
        elif action == "approve":
            _approve_request(sidecar, requests[name], reason)
        else:
            overrule_requests.remove_pending_request(sidecar.root, name)
            click.echo(f"{name}: dropped")
    return tuple(other_names)


def _approve_request(sidecar: ProjectSidecar, pending: PendingRequest, reason: str) -> None:
    """Apply, render and seal `pending`, if it still has the effect that `status` shows."""
    request = pending.request
    user_name = common.read_user_name(sidecar.root)
    if overrule_requests.preview_request(sidecar.root, request, user_name) != pending.effect_lines:
        raise SidecarError(
            f"approve: the effect of {pending.id} has changed since it was requested; "
            f"run: ba-sidecar drop {pending.id}"
        )
    reasons = filter(None, ["requested by an agent", request.reason, reason])
    with sidecar.person(user_name, "; ".join(reasons)) as editor:
        effect_lines = request.apply_to(editor)
        overrule_requests.remove_pending_request(sidecar.root, pending.id)
    click.echo("\n".join(effect_lines))
    common.render_and_seal(sidecar)


@click.command()
@click.argument("skill", shell_complete=completion.suggest_skills)
@click.argument("text")
@click.option("--for", "label", metavar="LABEL", default="", help="The failure that it prevents.")
@click.option("--pin", is_flag=True, help="Always show it, with no trial.")
@_why_option
def add(skill: str, text: str, label: str, pin: bool, why: str) -> None:
    """Add a rule of your own to a skill, on trial or pinned."""
    request = OverruleRequest("add", why, (skill,), text, label, is_pinned=pin)
    _submit_request(common.require_project(), request)


def _make_overrule_command(action: OverruleAction, metavar: str, help_text: str) -> click.Command:
    """Return the command for `action`. `metavar` is "RULE", "SKILL" or "RULE|SKILL"."""
    completers = {
        "RULE": completion.suggest_rules,
        "SKILL": completion.suggest_skills,
        "RULE|SKILL": completion.suggest_skills_and_rules,
    }
    if metavar != "SKILL":
        help_text += "\n\nRULE is the start of a rule's id, or some of its words."
    if action in ("approve", "drop"):
        help_text += (
            " It may also be a proposed correction or an agent's request, as status lists it."
        )

    @click.command(action, help=help_text)
    @click.argument(
        "names",
        metavar=f"{metavar}...",
        nargs=-1,
        required=True,
        shell_complete=completers[metavar],
    )
    @_why_option
    def apply_overrule(names: tuple[str, ...], why: str) -> None:
        if action in ("approve", "drop"):
            names = corrections.decide_corrections(action, names, why)
            if names:
                names = _review_agent_changes(common.require_project(), action, names, why)
        if names:
            _submit_request(common.require_project(), OverruleRequest(action, why, names))

    return apply_overrule


@click.command()
@click.option(
    "--since", metavar="TIME", type=_TIME_TYPE, help="From this local time: 2027-01-31 14:00."
)
@click.option("--until", metavar="TIME", type=_TIME_TYPE, help="Before this local time.")
@click.option(
    "--skill",
    "skills",
    metavar="NAME",
    multiple=True,
    shell_complete=completion.suggest_skills,
    help="Of this skill.",
)
@click.option("--task", "tasks", metavar="ID", multiple=True, help="Of this task.")
@click.option("--label", "labels", metavar="LABEL", multiple=True, help="With this failure mode.")
@click.option("--model", "models", metavar="NAME", multiple=True, help="By this model.")
@click.option("--outcome", "outcomes", type=_OUTCOME_TYPE, multiple=True, help="With this outcome.")
@click.option("--dry-run", is_flag=True, help="Count them, and change nothing.")
@_why_option
def forget(dry_run: bool, why: str, **filters: Any) -> None:
    """Exclude the runs that match all of the options from the evidence."""
    if not any(filters.values()):
        raise click.UsageError(
            "no runs selected; pass a filter such as --since 2027-01-31 or --task ID"
        )
    sidecar = common.require_project()
    with sidecar.person() as editor:
        filters["skills"] = [find_skill(editor.state, name).id for name in filters["skills"]]
        run_filter = RunFilter(**filters)
        runs = [entry for entry in editor.store.iter_runs() if run_filter.matches_run(entry)]
    if not runs:
        raise SidecarError("forget: no run matches all of those options")
    if dry_run:
        click.echo(f"would forget {_describe_runs(runs)}")
        return
    request = OverruleRequest("forget", why, run_keys=tuple(sorted(entry.key for entry in runs)))
    _submit_request(sidecar, request, summary=f"forgot {_describe_runs(runs)}")


def _describe_runs(runs: Sequence[RunEntry]) -> str:
    """Return the number of `runs`, their time range and their count for each outcome."""
    timestamps = [get_run_timestamp(entry) for entry in runs]
    start = f"{datetime.fromtimestamp(min(timestamps)):%Y-%m-%d %H:%M}"
    end = f"{datetime.fromtimestamp(max(timestamps)):%Y-%m-%d %H:%M}"
    outcome_counts = Counter(entry.trajectory.outcome for entry in runs)
    breakdown = ", ".join(
        f"{count:,} {OUTCOME_LABELS[outcome]}" for outcome, count in outcome_counts.most_common()
    )
    return f"{format_count(len(runs), 'run')} from {start} to {end}: {breakdown}"


@click.command()
@_why_option
def undo(why: str) -> None:
    """Cancel your latest add, approve, pin, drop, retire, restore or forget."""
    _submit_request(common.require_project(), OverruleRequest("undo", why))


COMMANDS = (
    corrections.review,
    add,
    _make_overrule_command(
        "approve", "RULE", "Pin a proposed correction, or start a held rule's trial."
    ),
    _make_overrule_command(
        "pin", "RULE|SKILL", "Always show a rule; never retire or shorten a skill."
    ),
    _make_overrule_command("drop", "RULE", "Stop showing a rule. It is never written again."),
    _make_overrule_command("retire", "SKILL", "Withdraw a skill from all agents."),
    _make_overrule_command("restore", "RULE|SKILL", "Reverse a drop, a retirement or a pin."),
    forget,
    undo,
)
