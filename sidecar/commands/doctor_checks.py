"""The checks that `doctor` runs."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from sidecar.api.project_sidecar import ProjectSidecar
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError, format_error
from sidecar.core.formatting import format_count
from sidecar.core.worktree import require_git_access, run_git
from sidecar.hooks import handlers
from sidecar.project import hook_settings
from sidecar.project.directory import CONFIG_PATH, ProjectDirectory
from sidecar.render.file_sync import find_modified_outputs
from sidecar.render.size_limits import describe_unread_block
from sidecar.store.state import ProjectState
from sidecar.verify.detection import suggest_verifier
from wrappers import HARNESSES
from wrappers.harnesses.instruction_files import CLAUDE_RESERVED_SKILL_PATH, CODEX_INSTRUCTIONS_PATH
from wrappers.process import run_captured
from wrappers.project_root import is_home_directory, list_checkout_roots


class CheckResult(NamedTuple):
    """One line of `doctor` output. A "problem" makes the command exit with 1."""

    level: Literal["ok", "note", "problem"]
    message: str


def run_doctor_checks(root: Path) -> Iterator[CheckResult]:
    """Check the verifier, project, hooks and harnesses for the project at `root`."""
    yield CheckResult("ok", f"project root: {root}")
    try:
        require_git_access(root)
    except SidecarError as error:
        yield CheckResult("problem", format_error(error))
    try:
        yield _diagnose_verifier(root, ProjectDirectory(root).load_config().verify)
        if (root / ".ba").is_dir():
            yield from _diagnose_project(root)
            yield from _diagnose_hooks(root)
        elif is_home_directory(root):
            message = "the home directory has no .ba, and only ba-sidecar init creates one there"
            yield CheckResult("note", message)
        else:
            yield CheckResult("note", f"{root} has no .ba yet; the first run creates it")
    except (SidecarError, OSError) as error:
        yield CheckResult("problem", format_error(error))
    yield _diagnose_harnesses()


def _diagnose_harnesses() -> CheckResult:
    installed = [
        name for name, (_, *programs) in HARNESSES.items() if any(map(shutil.which, programs))
    ]
    if installed:
        return CheckResult("ok", f"harnesses on PATH: {', '.join(installed)}")
    return CheckResult("note", "no known harness is on PATH; any program can read $BA_SKILL_FILE")


def _diagnose_verifier(root: Path, command: str) -> CheckResult:
    """Check the syntax of `command`, and that its first program exists, without running it."""
    if not command.strip():
        example = suggest_verifier(root) or "CMD"
        message = f"no verifier; pass --verify, or add to {CONFIG_PATH}:  verify: {example}"
        return CheckResult("note", message)
    result, output = run_captured(f"sh -n -c {shlex.quote(command)}", os.environ, root, timeout=10)
    if result.exit_code:
        message = f"verify: not a shell command ({output.strip()}); fix it in {CONFIG_PATH}"
        return CheckResult("problem", message)
    # The program is the first word after any variable assignments.
    if match := re.match(r"(?:\s*\w+=\S*)*\s*([\w./-]+)(?:\s|$)", command):
        program = match[1]
        result, _ = run_captured(f"command -v {program}", os.environ, root, timeout=10)
        if result.exit_code:
            message = f"verify: {program} is not found; install it, or fix {CONFIG_PATH}"
            return CheckResult("problem", message)
    return CheckResult("ok", f"verifier: {command}")


def _diagnose_hooks(root: Path) -> Iterator[CheckResult]:
    """Check that the installed hooks are complete and can run, and that none last failed."""
    if not hook_settings.has_installed_hooks(root):
        return
    remedy = "run: ba-sidecar init --hooks"
    for path, expected_events in hook_settings.EVENTS_BY_SETTINGS_PATH.items():
        commands = hook_settings.load_hook_commands(root, path)
        interpreters = {words[0] for words in commands.values()}
        if missing := next((python for python in interpreters if not shutil.which(python)), ""):
            message = f"{path}: its hooks start {missing}, which is not found; {remedy}"
            yield CheckResult("problem", message)
        elif commands:
            notes = []
            if events := [event for event in expected_events if event not in commands]:
                notes.append(f"{path}: has no hook for {', '.join(events)}; {remedy}")
            if path == hook_settings.CODEX_SETTINGS_PATH:
                notes += _describe_skipped_codex_hooks(root)
            results = [CheckResult("note", note) for note in notes]
            yield from results or [CheckResult("ok", f"hooks in {path}")]
    for event, error in handlers.load_hook_errors(root).items():
        if error:
            yield CheckResult("problem", f"the last {event} hook failed, at {error}")


def _describe_skipped_codex_hooks(root: Path) -> Iterator[str]:
    """Yield a message for each case in which Codex silently skips the hooks."""
    if events := hook_settings.list_untrusted_codex_events(root):
        yield (
            f"{hook_settings.CODEX_SETTINGS_PATH}: Codex skips the untrusted or disabled hooks for "
            f"{', '.join(events)}; start codex here, and trust them"
        )
    for checkout in list_checkout_roots(root):
        if checkout.is_dir() and not (checkout / ".codex").is_dir():
            yield (
                f"{checkout}: has no .codex directory, so Codex runs no hooks in this worktree; "
                "create it, and commit .codex/.gitignore for later worktrees"
            )


def _diagnose_unreachable_text(root: Path, state: ProjectState) -> Iterator[CheckResult]:
    """Report the rendered files that their harness does not pass to the model."""
    paths = [path for path, entry in state.rendered_files.items() if entry.checksum]
    if CLAUDE_RESERVED_SKILL_PATH in paths:
        message = "Claude Code ignores a skill of this name; rename the skill"
        yield CheckResult("problem", f"{CLAUDE_RESERVED_SKILL_PATH}: {message}")
    if CODEX_INSTRUCTIONS_PATH in paths:
        if message := describe_unread_block(root):
            yield CheckResult("problem", message)
    elif shutil.which("codex") and any(path.startswith(".agents/skills/") for path in paths):
        commands = hook_settings.load_hook_commands(root, hook_settings.CODEX_SETTINGS_PATH)
        if "UserPromptSubmit" not in commands:
            message = (
                "Codex lists skills without their descriptions, so it may not load them; "
                "run ba-sidecar init --hooks, or add AGENTS.md to targets"
            )
            yield CheckResult("note", message)


def _diagnose_project(root: Path) -> Iterator[CheckResult]:
    """Check that the project loads, its targets are writable and its ledger is committed."""
    sidecar = ProjectSidecar(root, lock_timeout=10)
    skills = sidecar.status()
    run_count = sum(skill.successes + skill.failures for skill in skills if not skill.parent)
    message = f"{format_count(len(skills), 'skill')}, {format_count(run_count, 'verified run')}"
    yield CheckResult("ok", message)
    for error in find_modified_outputs(sidecar.root, sidecar.load_state()).values():
        yield CheckResult("problem", format_error(error))
    yield from _diagnose_unreachable_text(root, sidecar.load_state())
    for target in sidecar.load_config().resolve_targets():
        path = filesystem.resolve_project_path(sidecar.root, target.path)
        nearest_existing_path = next(filter(Path.exists, (path, *path.parents)))
        if not os.access(nearest_existing_path, os.W_OK):
            remedy = f"fix its permissions, or change targets in {CONFIG_PATH}"
            yield CheckResult("problem", f"{target.path}: cannot be written; {remedy}")
    if run_git(root, "check-ignore", ".ba/ledger/sealed.jsonl"):
        yield CheckResult("note", "git ignores .ba/ledger, so a clone will not have the evidence")
    elif run_git(root, "ls-files", "--others", "--exclude-standard", ".ba/ledger"):
        message = "some evidence is not committed yet; include it with: git add .ba"
        yield CheckResult("note", message)
