"""Options, output and project loading that the commands share.

Data goes to stdout, and messages go to stderr.
"""

import logging
import re
import sys
from pathlib import Path
lazy from getpass import getuser

import click
import msgspec

from bayes import EVIDENCE_MODELS
from sidecar.core.changes import EvolveReport
from sidecar.core.errors import SidecarError
from sidecar.core.formatting import format_change
from wrappers.project_root import find_project_root
lazy from sidecar.api.project_sidecar import ProjectSidecar
lazy from sidecar.core.worktree import run_git
lazy from sidecar.project.directory import check_implicit_root
lazy from sidecar.render.file_sync import has_merged_files

log = logging.getLogger("sidecar")

PATH_TYPE = click.Path(path_type=Path)
_NO_PROJECT_MESSAGE = "no .ba directory in this project; start with: ba-sidecar init"

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
algorithm_option = click.option(
    "--algorithm",
    type=click.Choice(list(EVIDENCE_MODELS)),
    help="Evidence model. Overrides the config.",
)
model_option = click.option(
    "--model", metavar="NAME", default="", help="A model at OPENAI_BASE_URL, or else at OpenAI."
)
writer_option = click.option(
    "--writer",
    metavar="COMMAND",
    default="",
    help="Or a command that answers the prompt on its stdin, such as 'claude -p'.",
)


def check_model_options(model: str, writer: str) -> None:
    """Raise a usage error unless at most one of `--model` and `--writer` is given, with a value."""
    if model and writer:
        raise click.UsageError("use either --model or --writer")
    if (model or writer).isspace():
        raise click.UsageError("--model or --writer is blank")


def print_json(value: object, indent: int = 2) -> None:
    """Print `value` as JSON, on one line if `indent` is negative.

    C1 control characters are escaped: JSON allows them, but terminals interpret them.
    """
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent)
    click.echo(re.sub(rb"\xc2([\x80-\x9f])", lambda match: b"\\u%04x" % ord(match[1]), text))


def print_report(report: EvolveReport) -> None:
    """Print the decisions in `report` to stdout, and log the files that it changed."""
    for change in report.changes:
        click.echo(format_change(change))
    paths_by_verb = {
        "created": report.created,
        "updated": report.updated,
        "removed": report.removed,
    }
    for verb, paths in paths_by_verb.items():
        for path in paths:
            log.info(f"{verb} {path}")
    if report.sealed:
        log.info(f"created {report.sealed}")


def open_project(algorithm: str | None = None) -> ProjectSidecar:
    """Open the project around the working directory, and initialize it if it is new."""
    root = find_project_root()
    check_implicit_root(root)
    return initialize_project(root, algorithm=algorithm)


def initialize_project(
    root: Path, verify: str = "", algorithm: str | None = None
) -> ProjectSidecar:
    """Create the missing files of the project at `root`, and return it."""
    sidecar = ProjectSidecar(root, algorithm=algorithm)
    sidecar.initialize_project(verify)
    sidecar.load_config()  # fail early on an invalid config
    return sidecar


def open_project_if_exists(algorithm: str | None = None) -> ProjectSidecar | None:
    """Open the project around the working directory, or log a hint and return None.

    If a git merge has combined two versions of a rendered file, render it again.
    """
    if not _has_project():
        log.info(_NO_PROJECT_MESSAGE)
        return None
    sidecar = open_project(algorithm=algorithm)
    if has_merged_files(sidecar.root, sidecar.load_state().rendered_files):
        for path in ProjectSidecar(sidecar.root).evolve(wait=False).updated:
            log.info(f"repaired {path} after a merge")
    return sidecar


def require_project(algorithm: str | None = None) -> ProjectSidecar:
    """Open the project around the working directory, which must exist."""
    require_project_root()
    return open_project(algorithm=algorithm)


def require_project_root() -> Path:
    """Return the root of the project around the working directory, which must exist."""
    if not _has_project():
        raise SidecarError(_NO_PROJECT_MESSAGE)
    return find_project_root()


def _has_project() -> bool:
    return (find_project_root() / ".ba").is_dir()


def render_and_seal(sidecar: ProjectSidecar, wait_for_writer: bool = False) -> None:
    """Render the user's changes and seal them for a commit. Exit with 1 if there are problems."""
    report = sidecar.evolve(wait=wait_for_writer)
    report.sealed = sidecar.seal() or report.sealed
    print_report(report)
    if report.problems:
        sys.exit(1)


def read_user_name(root: Path) -> str:
    """Return git's `user.name` in `root`, or else the login name."""
    return run_git(root, "config", "user.name").strip() or getuser()
