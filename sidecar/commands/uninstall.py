"""The `uninstall` command."""

import sys

import click

from sidecar.commands import common
from sidecar.core.errors import SidecarError
from wrappers.project_root import find_project_root
lazy from sidecar.adoption.uninstall import Uninstaller
lazy from sidecar.api.overrule_requests import is_inside_wrapped_run
lazy from sidecar.watch.liveness import is_watch_running


@click.command()
@click.option(
    "--delete-evidence",
    is_flag=True,
    help="Also delete the ledger, and its copy under .git that all worktrees share.",
)
def uninstall(delete_evidence: bool) -> None:
    """Remove hooks and generated files from this project, and restore adopted files.

    Your own text stays, including a generated file that you have edited.
    """
    if is_inside_wrapped_run():
        raise SidecarError(
            "uninstall: BA_RUN_ID is set, as in an agent's run; a person must run it"
        )
    root = find_project_root().resolve()
    has_project = (root / ".ba").is_dir()
    if has_project and is_watch_running(root):
        raise SidecarError("uninstall: a watch is running, and would render again; stop it first")
    uninstaller = Uninstaller(root)
    try:
        uninstaller.remove_hooks()
        if has_project:
            uninstaller.remove_outputs()
        # Only the ledger can identify the generated files that a later attempt has to remove.
        if delete_evidence and not uninstaller.problems:
            uninstaller.delete_evidence()
    finally:
        for message in uninstaller.messages:
            click.echo(message)
    for problem in uninstaller.problems:
        common.log.error(problem)
    if uninstaller.problems:
        common.log.error("uninstall is incomplete; fix the above, and run it again")
        sys.exit(1)
    if not uninstaller.messages:
        click.echo("nothing to remove")
    if has_project and not delete_evidence:
        click.echo("kept the evidence and settings in .ba; --delete-evidence deletes the evidence")
