"""The `ba-sidecar` command. Each subcommand imports the pipeline only when it runs."""

import sys
from collections.abc import Sequence

import click

from sidecar.commands import (
    analyze,
    doctor,
    init,
    offer,
    overrule,
    report,
    results,
    run,
    skills,
    status,
    stumbles,
    sync,
    uninstall,
    watch,
)
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.logging_setup import configure_logging

HELP_SECTIONS: dict[str, Sequence[click.Command]] = {
    "Learn": (analyze.analyze, init.init, watch.watch, stumbles.stumbles, run.run, doctor.doctor),
    "Inspect": (*status.COMMANDS, report.report),
    "Your skills": (*skills.COMMANDS, uninstall.uninstall),
    "Overrule": overrule.COMMANDS,
    "Teams and CI": sync.COMMANDS,
    "For scripts": (offer.offer, results.read, results.summarize, results.repair_plan),
}


class _SectionedGroup(click.Group):
    """A command group whose help lists the subcommands under the titles of `HELP_SECTIONS`."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in HELP_SECTIONS.items():
            with formatter.section(title):
                rows = [
                    (f"{command.name:{width}}", command.get_short_help_str(120))
                    for command in commands
                ]
                formatter.write_dl(rows)


@click.group(
    cls=_SectionedGroup,
    commands=[command for commands in HELP_SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ba-sidecar", message="ba-sidecar %(version)s")
def cli() -> None:
    """Learn from an agent's verified runs, and update its skill files accordingly.

    To run an agent with its skills, use ba-wrap.
    """


def main(command: click.Command = cli, name: str = "ba-sidecar") -> None:
    """Run `command` as the program `name`.

    An error that the user can fix is printed as one message, with exit code 2. A bug keeps its
    traceback.
    """
    configure_logging()
    try:
        command(prog_name=name)
    except (SidecarError, OSError) as error:
        click.echo(format_error(error), err=True)
        sys.exit(2)
