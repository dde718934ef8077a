"""Suggest what the user should do next."""

import shlex
from collections.abc import Iterator, Sequence

from msgspec import Struct

from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.api.corrections import list_proposals
from sidecar.api.overrule_requests import load_pending_requests
from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.formatting import format_count
from sidecar.core.worktree import run_git
from sidecar.evolve.status import SkillStatus
from sidecar.ingest.red_branch import load_inherited_labels
from sidecar.project import config_edits
from sidecar.project.directory import CONFIG_PATH
from sidecar.render.file_sync import GITATTRIBUTES_PATH, find_modified_outputs
from sidecar.render.markers import UnadoptedFileError
from sidecar.reporting.status_text import count_verified_runs, get_short_id
from sidecar.verify.detection import suggest_verifier
lazy from sidecar.project import hook_settings

MAX_RULE_IDS_LENGTH = 50  # so that the `approve` command fits on one line


class NextStep(Struct):
    """One suggestion. The field names are keys of `status --json`."""

    what: str  # the description
    command: str = ""


def suggest_next_steps(
    sidecar: ProjectSidecar, skills: Sequence[SkillStatus], is_watching: bool
) -> list[NextStep]:
    """Return at least one step, the most urgent first."""
    top_level_skills = [skill for skill in skills if not skill.parent]
    steps = [
        *_suggest_agent_change_review(sidecar),
        *_suggest_red_branch_repair(sidecar),
        *_suggest_correction_review(sidecar),
        *_suggest_approval(top_level_skills),
        *_suggest_output_repairs(sidecar),
        *_suggest_render(sidecar),
        *_suggest_verification(sidecar, top_level_skills, is_watching),
        *_suggest_commit(sidecar),
    ]
    if steps:
        return steps
    trial_count = sum(rule.state == "trial" for skill in top_level_skills for rule in skill.rules)
    if trial_count:
        trials = format_count(trial_count, "trial")
        return [NextStep(f"keep working; more runs are needed for {trials}")]
    return [NextStep("no action is needed")]


def _suggest_agent_change_review(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    """Yield a step for an agent's edit of the config, and for each overrule that it requested."""
    if message := config_edits.describe_pending_edits(sidecar.root, sidecar.load_config()):
        yield NextStep(message, config_edits.APPROVE_CONFIG_COMMAND)
    for request_id, pending in load_pending_requests(sidecar.root).items():
        description = f"approve or drop an agent's request ({'; '.join(pending.effect_lines)})"
        yield NextStep(description, f"ba-sidecar approve {request_id}")


def _suggest_red_branch_repair(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    if labels := load_inherited_labels(sidecar.root):
        yield NextStep(
            "the branch is red, and a run that adds no finding counts as unverified; "
            f"fix what earlier tasks left: {', '.join(labels)}"
        )


def _suggest_correction_review(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    if proposals := list_proposals(sidecar.root):
        count = format_count(len(proposals), "correction")
        yield NextStep(f"accept, edit or reject {count}", "ba-sidecar review")


def _suggest_approval(skills: Sequence[SkillStatus]) -> Iterator[NextStep]:
    """Yield an `approve` command for as many held rules as fit on one line."""
    short_ids = [get_short_id(rule) for skill in skills for rule in skill.rules]
    names = []
    for skill in skills:
        for rule in skill.rules:
            if rule.state == "held":
                short_id = get_short_id(rule)
                is_ambiguous = short_ids.count(short_id) > 1
                names.append(f"{skill.name}:{short_id}" if is_ambiguous else short_id)
    if not names:
        return
    listed_names: list[str] = []
    for name in names:
        if len(" ".join([*listed_names, name])) > MAX_RULE_IDS_LENGTH:
            break
        listed_names.append(name)
    command = f"ba-sidecar approve {' '.join(listed_names) or 'SKILL:RULE'}"
    yield NextStep(f"approve or drop {format_count(len(names), 'held rule')}", command)


def _suggest_output_repairs(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    """Yield a step for each output file that cannot be overwritten."""
    for error in find_modified_outputs(sidecar.root, sidecar.load_state()).values():
        if isinstance(error, UnadoptedFileError):
            yield NextStep(error.description, error.adopt_command)
        else:
            yield NextStep(format_error(error))


def _suggest_render(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    """Yield a step if a rendered file is stale, as after a `git reset` or an edit to skill.md."""
    try:
        report = sidecar.check()
    except SidecarError as error:  # an invalid template
        yield NextStep(format_error(error))
        return
    if stale_count := len(report.created + report.updated + report.removed):
        yield NextStep(f"update {format_count(stale_count, 'stale file')}", "ba-sidecar render")


def _suggest_verification(
    sidecar: ProjectSidecar, skills: Sequence[SkillStatus], is_watching: bool
) -> Iterator[NextStep]:
    """Yield a way to get verdicts, if there are no verified runs or most runs are unverified."""
    verified_count = sum(count_verified_runs(skill) for skill in skills)
    unverified_count = sum(skill.unverified for skill in skills)
    if verified_count >= max(unverified_count, 1) or load_inherited_labels(sidecar.root):
        return
    configured_verifier = sidecar.load_config().verify.strip()
    verifier = shlex.quote(configured_verifier or suggest_verifier(sidecar.root) or "CMD")
    option = f"--verify {verifier}"
    if _has_hooks(sidecar):
        # Hooks record stumbles, which need no verdict.
        if not unverified_count:
            yield NextStep("use your agent as usual; the hooks have recorded no turn yet")
    elif unverified_count and configured_verifier:
        yield NextStep(f"most runs have no verdict; run them under ba-wrap, or give watch {option}")
    elif unverified_count:
        description = f"most runs have no verdict; add verify: {verifier} to {CONFIG_PATH}"
        yield NextStep(f"{description}, or give watch {option}")
    elif is_watching:
        yield NextStep("run your agent; watch has seen no verified run yet")
    else:
        arguments = ["ba-wrap"]
        if names := [skill.name for skill in skills if skill.id != DEFAULT_SKILL_ID]:
            arguments.append(f"--skill {names[0]}")
        if not configured_verifier:
            arguments.append(option)
        yield NextStep("record a run", " ".join([*arguments, "-- AGENT..."]))


def _has_hooks(sidecar: ProjectSidecar) -> bool:
    return any(
        hook_settings.list_hook_interpreters(sidecar.root, path)
        for path in (hook_settings.CLAUDE_SETTINGS_PATH, hook_settings.CODEX_SETTINGS_PATH)
    )


def _suggest_commit(sidecar: ProjectSidecar) -> Iterator[NextStep]:
    """Yield a `git add` command for the managed paths that have changes.

    Other paths are omitted, since `git add` fails on an ignored path.
    """
    target_paths = [target.path for target in sidecar.load_config().resolve_targets()]
    managed_paths = [".ba", GITATTRIBUTES_PATH, *target_paths]
    for skill in sidecar.load_state().skills.values():
        adopted_path = skill.adoption.path if skill.adoption else ""
        if adopted_path and not any(_is_within(adopted_path, path) for path in managed_paths):
            managed_paths.append(adopted_path)
    options = ["-z", "--modified", "--others", "--exclude-standard"]
    output = run_git(
        sidecar.root, "--literal-pathspecs", "ls-files", *options, "--", *managed_paths
    )
    changed_files = output.split("\0")
    changed_paths = [
        path for path in managed_paths if any(_is_within(file, path) for file in changed_files)
    ]
    if changed_paths:
        yield NextStep("commit what has changed", f"git add {shlex.join(changed_paths)}")


def _is_within(path: str, ancestor: str) -> bool:
    """Return whether `path` is `ancestor` or is below it."""
    return f"{path}/".startswith(f"{ancestor}/")
