"""The `new`, `adopt` and `eject` commands."""

import sys
from pathlib import Path

import click

from sidecar.commands import common, completion
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import format_count
lazy from sidecar.adoption.adopt import adopt_skill
lazy from sidecar.adoption.create import create_skill
lazy from sidecar.adoption.eject import eject_skill
lazy from sidecar.api.overrule_requests import is_inside_wrapped_run
lazy from sidecar.store.queries import find_skill


@click.command()
@click.argument("name")
@click.option("--description", metavar="TEXT", default="", help="When an agent should load it.")
def new(name: str, description: str) -> None:
    """Create a skill, and print the path of its source file."""
    name = name.strip()
    if not name:
        raise click.UsageError("the name is empty")
    sidecar = common.open_project()
    skill_id = create_skill(sidecar, name, description)
    click.echo(sidecar.directory.get_source_path(skill_id))
    common.render_and_seal(sidecar)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=common.PATH_TYPE)
@click.option("--name", default="", help="The skill's name. Default: its directory or file name.")
def adopt(paths: tuple[Path, ...], name: str) -> None:
    """Import a SKILL.md or SOP of yours, or your edit to a rendered file.

    A CLAUDE.md or AGENTS.md stays yours to edit, and gets a marked block for the learned rules.
    A skill of another ba-sidecar project brings its rules, which go on trial here.
    """
    if name and len(paths) > 1:
        raise click.UsageError("--name takes one PATH")
    if is_inside_wrapped_run():
        raise SidecarError("adopt: BA_RUN_ID is set, as in an agent's run; a person must run it")
    sidecar = common.open_project()
    has_errors = False
    for path in paths:
        try:
            with sidecar.person(common.read_user_name(sidecar.root)) as editor:
                messages = adopt_skill(sidecar, editor, path, name)
        except SidecarError as error:
            if len(paths) == 1:
                raise
            common.log.error(error)
            has_errors = True
        else:
            click.echo("\n".join(messages or [f"{path}: the edit changed only the layout"]))
    common.render_and_seal(sidecar)
    if has_errors:
        sys.exit(1)


@click.command()
@click.argument("skill", shell_complete=completion.suggest_skills)
def eject(skill: str) -> None:
    """Write a skill and its rules as a plain file, and stop managing it."""
    sidecar = common.require_project()
    with sidecar.open_editor() as editor:
        skill_state = find_skill(editor.state, skill)
        paths = eject_skill(sidecar, editor, skill_state, editor.sources[skill_state.id])
    rule_count = len({rule.text for rule in skill_state.get_context_rules() if rule.is_active})
    suffix = f", with {format_count(rule_count, 'rule')} appended" if rule_count else ""
    for path in paths:
        click.echo(f"{path} is no longer managed by ba-sidecar{suffix}")
    common.render_and_seal(sidecar)


COMMANDS = (new, adopt, eject)
