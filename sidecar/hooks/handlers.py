"""Handle hook events. Errors are saved for `doctor`, because a hook's output is not shown."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec

from sidecar.core import local_cache
from sidecar.core.errors import format_error
from sidecar.core.shared_directory import GITIGNORE_PATH
from sidecar.hooks import assignment
from sidecar.hooks.conversation_store import ConversationStore
from sidecar.hooks.event import HookEvent, HookOptions, HookResponse
from sidecar.project import hook_settings
from wrappers.project_root import find_managing_project, find_project_root, list_checkout_roots
lazy from sidecar.core import redaction
lazy from sidecar.hooks.session_start import start_conversation
lazy from sidecar.hooks.turn_recorder import record_turns
lazy from sidecar.hooks.turn_state import end_conversation, start_turn
lazy from sidecar.hooks.turn_verifier import verify_turn

ERRORS_CACHE_KEY = "hook-faults"


def handle_event(
    fields: dict[str, Any], event_time: float, *, is_codex: bool = False, retry_count: int = 0
) -> dict[str, object]:
    """Handle the event `fields`, received at `event_time`, and return the hook's JSON output.

    With a `retry_count`, a Stop event verifies the turn. Without one, it records the turn.
    """
    event = msgspec.convert(fields | {"options": HookOptions(is_codex, retry_count)}, HookEvent)
    root, worktree = _locate_project(event)
    if not _is_initialized(root):  # as on a branch that predates `ba-sidecar init`
        return {}
    try:
        store = ConversationStore(root, event.session_id)
        response = _dispatch_event(store, event, worktree, event_time)
    except Exception as error:  # noqa: BLE001 - even a bug must not disturb the agent
        response = HookResponse(error_message=format_error(error))
    is_verification = event.name == "Stop" and retry_count
    _save_hook_error(
        root, "Stop --retry" if is_verification else event.name, response.error_message
    )
    return response.to_output(event.name)


def load_hook_errors(root: Path) -> dict[str, str]:
    """Map hook names to the error of their latest call, or to "" if that call succeeded."""
    return local_cache.load_cache_entry(root, ERRORS_CACHE_KEY, dict[str, str]) or {}


def _dispatch_event(
    store: ConversationStore, event: HookEvent, worktree: Path, event_time: float
) -> HookResponse:
    match event.name:
        case "SessionStart":
            return start_conversation(store, event, worktree)
        case "UserPromptSubmit" if not event.agent_id:  # Codex also sends a subagent's prompts
            if event.options.retry_count:
                start_turn(store, worktree)
            return HookResponse(assignment.offer_matching_skills(store, event))
        case "SubagentStart":
            return HookResponse(assignment.get_subagent_text(store, event))
        case "PostToolUse" | "PostToolUseFailure":
            return HookResponse(assignment.offer_known_fixes(store, event))
        case "Stop" if event.options.retry_count:
            return verify_turn(store, event, worktree)
        case "Stop" | "SessionEnd":
            if event.name == "SessionEnd":
                end_conversation(store, event_time)
            if event.transcript_path:
                record_turns(store, worktree, event.transcript_path, event_time)
    return HookResponse()


def _save_hook_error(root: Path, hook_name: str, message: str) -> None:
    if message:
        message = f"{time.strftime('%F %R')}: {redaction.sanitize_line(message)}"
    errors = load_hook_errors(root)
    if message != errors.get(hook_name, ""):
        local_cache.save_cache_entry(root, ERRORS_CACHE_KEY, errors | {hook_name: message})


def _locate_project(event: HookEvent) -> tuple[Path, Path]:
    """Return the project of the conversation, and the checkout of it where the agent works."""
    current_root = find_project_root(Path(event.cwd or os.getcwd()).resolve())
    worktree = current_root
    if event.session_root_dir:
        worktree = find_project_root(Path(event.session_root_dir).resolve())
    root = _resolve_project_root(worktree)
    if event.name != "SessionStart" and not _is_initialized(root):
        # The agent may be in a submodule. Only turns that began in the project are read.
        worktree = find_managing_project(worktree) or worktree
        root = _resolve_project_root(worktree)
    if current_root != worktree and current_root in list_checkout_roots(root):
        worktree = current_root
    return root, worktree


def _is_initialized(root: Path) -> bool:
    return (root / GITIGNORE_PATH).exists()


def _resolve_project_root(worktree: Path) -> Path:
    """Return the project that installed the hooks: `worktree`, or its main checkout.

    Claude Code runs a checkout's hooks in its linked worktrees too. Nothing is written to those,
    because it removes only a worktree that has no changes.
    """
    if hook_settings.has_installed_hooks(worktree):
        return worktree
    main_root = list_checkout_roots(worktree)[0]
    return main_root if hook_settings.has_installed_hooks(main_root) else worktree
