"""The `init` command."""

from pathlib import Path

import click

from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.commands import common
from sidecar.core.errors import SidecarError
from wrappers.project_root import find_project_root
lazy from sidecar.api.project_sidecar import ProjectSidecar
lazy from sidecar.project import hook_settings
lazy from sidecar.project.config_additions import add_model_settings, add_verifier
lazy from sidecar.project.directory import CONFIG_PATH, ProjectDirectory
lazy from sidecar.verify.detection import suggest_verifier


@click.command()
@click.option(
    "--verify", metavar="CMD", default="", help="Set the project's verifier in the config."
)
@click.option(
    "--hooks/--no-hooks",
    default=None,
    help="Add hooks for Claude Code and Codex, which need no ba-wrap. Or remove them.",
)
@click.option(
    "--retry",
    metavar="N",
    type=click.IntRange(min=0),
    help="With --hooks: verify each turn that changed files, and hand a failure back to the agent "
    "up to N times. 0 turns this off.",
)
@common.model_option
@common.writer_option
@click.option(
    "--diagnose", is_flag=True, help="Send redacted transcripts to that model, to find causes."
)
def init(
    verify: str, hooks: bool | None, retry: int | None, model: str, writer: str, diagnose: bool
) -> None:
    """Set up .ba/ in this project. Optional: watch and ba-wrap do it when needed."""
    common.check_model_options(model, writer)
    if retry is not None:
        _check_retry_option(retry, hooks, verify)
    if hooks is False:
        _remove_hooks(find_project_root())
        if not (verify or model or writer or diagnose):
            return
    sidecar = common.initialize_project(find_project_root(), verify)
    for path in sidecar.pop_created_paths():
        common.log.info(f"created {path}")
    with sidecar.open_view():  # atomic writes require the project lock
        if verify:
            add_verifier(sidecar.directory, verify)
        if model or writer or diagnose:
            add_model_settings(sidecar.directory, model, writer, diagnose)
    if not sidecar.load_config().verify and (command := suggest_verifier(sidecar.root)):
        common.log.info(f"to verify runs with your tests, add to {CONFIG_PATH}:  verify: {command}")
    next_step = "ba-wrap -- COMMAND, ba-sidecar watch DIR, or ba-sidecar init --hooks"
    if hooks:
        with sidecar.open_view():  # atomic writes require the project lock
            _add_hooks(sidecar.root, retry)
        _render_initial_files(sidecar)
        next_step = (
            "commit what git shows, start a new conversation, and later see ba-sidecar status"
        )
    common.log.info(f"{sidecar.root} is set up; next: {next_step}")


def _check_retry_option(retry_count: int, hooks: bool | None, verify: str) -> None:
    """Raise `SidecarError` if --retry lacks the hooks or a verifier."""
    if not hooks:
        raise SidecarError("--retry: applies only to hooks; add --hooks")
    if retry_count and not (verify or ProjectDirectory(find_project_root()).load_config().verify):
        raise SidecarError(
            f"--retry: needs a verifier; add --verify, or set verify in {CONFIG_PATH}"
        )


def _add_hooks(root: Path, retry_count: int | None) -> None:
    """Install hooks in each settings file that git does not track. Fail if it tracks them all.

    If `retry_count` is None, the installed hooks keep theirs.
    """
    if retry_count is None:
        retry_count = hook_settings.load_retry_count(root)
    settings_paths = hook_settings.detect_settings_paths(root)
    for path in settings_paths:
        if hook_settings.is_tracked_by_git(root, path):
            message = (
                f"{path}: git tracks it, and a hook names this machine's Python, so none is added; "
                "stop tracking it, or use ba-sidecar watch"
            )
            if all(hook_settings.is_tracked_by_git(root, other) for other in settings_paths):
                raise SidecarError(message)
            common.log.warning(message)
        elif hook_settings.install_hooks(root, path, retry_count):
            message = f"added hooks to {path}"
            if path == hook_settings.CODEX_SETTINGS_PATH:
                message += "; Codex runs them once you trust them at its next start"
            common.log.info(message)


def _render_initial_files(sidecar: ProjectSidecar) -> None:
    """Render the default skill, so that the first hook does not create files during a turn."""
    if not any(skill.id == DEFAULT_SKILL_ID for skill in sidecar.status()):
        sidecar.add_skill(DEFAULT_SKILL_ID)
    common.print_report(sidecar.evolve(wait=False))


def _remove_hooks(root: Path) -> None:
    changed_paths = []
    for path in hook_settings.CLAUDE_SETTINGS_PATH, hook_settings.CODEX_SETTINGS_PATH:
        if hook_settings.uninstall_hooks(root, path):
            changed_paths.append(path)
    if changed_paths:
        common.log.info(f"removed the ba-sidecar hooks from {' and '.join(changed_paths)}")
    else:
        common.log.info("no ba-sidecar hooks are installed")
