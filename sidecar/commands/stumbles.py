"""The `stumbles` command."""

import os
import shlex
import sys

import click

from sidecar.commands import common
from sidecar.core.errors import SidecarError
from wrappers.project_root import find_project_root
lazy from sidecar.audit.finding import format_findings
lazy from sidecar.audit.rule_overlaps import find_rule_overlaps
lazy from sidecar.ingest.batch import read_batch
lazy from sidecar.project.directory import ProjectDirectory
lazy from sidecar.reporting.stumble_text import format_stumble_headline, format_stumble_lines
lazy from sidecar.stumbles.summary import StumbleSummary, summarize_stumbles

# For each harness: the environment variable that overrides its home directory, the default home
# directory, and a subdirectory that holds its conversations.
_HISTORY_LOCATIONS = (
    ("CLAUDE_CONFIG_DIR", "~/.claude", "projects"),
    ("CODEX_HOME", "~/.codex", "archived_sessions"),
    ("CODEX_HOME", "~/.codex", "sessions"),
)


@click.command()
@click.argument("paths", metavar="[HISTORY]...", nargs=-1, type=click.Path(exists=True))
@common.json_option
def stumbles(paths: tuple[str, ...], as_json: bool) -> None:
    """Show the stumbles that recur in this project's conversations. Writes nothing.

    A stumble is a failed command that the agent recovered from. With no directory, it reads
    Claude Code's and Codex's history.
    """
    paths = paths or find_history_directories()
    project = ProjectDirectory(find_project_root())
    common.log.info(f"reading {', '.join(paths)} for work in {project.root}")
    config = project.load_config()
    batch = read_batch(paths, config.pass_mark, project.root, mappings=config.compile_formats())
    for message in batch.problems:
        common.log.warning(message)
    summary = summarize_stumbles(batch.runs)
    if as_json:
        common.print_json(summary)
    else:
        _print_summary(summary)
    if edits := find_rule_overlaps(project.root, (stumble.rule for stumble in summary.stumbles)):
        lines = format_findings(list(edits.values()))
        common.log.info(
            "\n  ".join(["\nEdit your instructions instead of trying these rules:", *lines])
        )
    if any(stumble.rule and stumble.rule not in edits for stumble in summary.stumbles):
        common.log.info(
            "\nNothing was written. To put these rules on trial:\n"
            f"  ba-sidecar watch --once {shlex.join(paths)}\n"
            "  ba-sidecar init --hooks"
        )
    if batch.problems:
        sys.exit(1)


def find_history_directories() -> tuple[str, ...]:
    """Return the `_HISTORY_LOCATIONS` that exist. Raise `SidecarError` if none does."""
    candidates = []
    for variable, default_home, subdirectory in _HISTORY_LOCATIONS:
        home = os.environ.get(variable) or os.path.expanduser(default_home)
        candidates.append(os.path.join(home, subdirectory))
    directories = tuple(filter(os.path.isdir, candidates))
    if not directories:
        searched = " or ".join(candidates)
        raise SidecarError(f"no history in {searched}; name a directory of conversations")
    return directories


def _print_summary(summary: StumbleSummary) -> None:
    click.echo(format_stumble_headline(summary))
    if lines := format_stumble_lines(summary):
        click.echo("\n".join(["", *lines]))
