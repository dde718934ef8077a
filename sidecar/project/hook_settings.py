"""Add and remove ba-sidecar's hooks in a harness's settings file, preserving other content.

`settings_path` is always relative to the project root.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any
lazy import shutil
lazy import tomllib
lazy from hashlib import sha256

import msgspec

from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
lazy from sidecar.core.worktree import require_git_access, run_git

CLAUDE_SETTINGS_PATH = ".claude/settings.local.json"
CODEX_SETTINGS_PATH = ".codex/hooks.json"
_COMMON_EVENTS = ("SessionStart", "UserPromptSubmit", "SubagentStart", "Stop", "SessionEnd")
EVENTS_BY_SETTINGS_PATH = {
    CLAUDE_SETTINGS_PATH: (*_COMMON_EVENTS, "PostToolUseFailure"),
    CODEX_SETTINGS_PATH: (*_COMMON_EVENTS, "PostToolUse"),  # Codex has no event for a failure
}
HOOK_TIMEOUT_SECONDS = 10
SESSION_END_TIMEOUT_SECONDS = 3  # Codex's maximum
VERIFICATION_TIMEOUT_SECONDS = 86_400  # `verify_timeout` limits each run of the verifier

_GITIGNORE_COMMENT = "# ba-sidecar's hooks name this machine's Python.\n"


class _HookGroup(msgspec.Struct):
    hooks: list[dict[str, Any]] = []


class _HookSettings(msgspec.Struct):
    """The part of the settings schema that this module relies on."""

    hooks: dict[str, list[_HookGroup]] = {}


def detect_settings_paths(root: Path) -> list[str]:
    """Return Claude Code's settings path, and Codex's if it is installed or configured."""
    has_codex = shutil.which("codex") or (root / CODEX_SETTINGS_PATH).parent.is_dir()
    return [CLAUDE_SETTINGS_PATH, CODEX_SETTINGS_PATH] if has_codex else [CLAUDE_SETTINGS_PATH]


def has_installed_hooks(root: Path) -> bool:
    settings_paths = (CLAUDE_SETTINGS_PATH, CODEX_SETTINGS_PATH)
    return any(_contains_hook_module(root / path) for path in settings_paths)


def is_tracked_by_git(root: Path, settings_path: str) -> bool:
    """Return whether git tracks the file that `settings_path` resolves to.

    Raise `SidecarError` if git cannot read the checkout.
    """
    path = filesystem.resolve_project_path(root, settings_path)
    # Run git next to the file, which may belong to a submodule.
    directory = next(filter(Path.is_dir, path.parents))
    require_git_access(directory)
    return bool(run_git(directory, "--literal-pathspecs", "ls-files", "--", str(path)))


def install_hooks(root: Path, settings_path: str, retry_count: int = 0) -> bool:
    """Add the hooks to `settings_path`, and make git ignore it. Return whether they changed."""
    settings = _load_settings(root, settings_path)
    groups = {
        event: _build_hook_group(settings_path, event, retry_count)
        for event in EVENTS_BY_SETTINGS_PATH[settings_path]
    }
    is_up_to_date = all(
        _list_managed_commands(settings, event) == [group["hooks"][0]["command"]]
        for event, group in groups.items()
    )
    if not is_up_to_date:
        _remove_managed_hooks(settings)
        groups_by_event = settings.setdefault("hooks", {})
        for event, group in groups.items():
            groups_by_event.setdefault(event, []).append(group)
        _save_settings(root, settings_path, settings)
        if settings_path == CODEX_SETTINGS_PATH:
            _remove_gitignore_entry(root, settings_path)  # release 0.1.0's file ignores itself
    path = filesystem.resolve_project_path(root, settings_path)
    if not run_git(path.parent, "check-ignore", str(path)):
        _add_gitignore_entry(root, settings_path)
    return not is_up_to_date


def uninstall_hooks(root: Path, settings_path: str) -> bool:
    """Remove the hooks, and return whether there were any.

    A file that becomes empty is deleted, unless it is the target of a symbolic link.
    """
    if not list_hook_interpreters(root, settings_path):
        return False
    settings = _load_settings(root, settings_path)
    _remove_managed_hooks(settings)
    if settings or (root / settings_path).is_symlink():
        _save_settings(root, settings_path, settings)
    else:
        filesystem.resolve_project_path(root, settings_path).unlink()
    if not settings:
        _remove_gitignore_entry(root, settings_path)
    return True


def load_hook_commands(root: Path, settings_path: str) -> dict[str, list[str]]:
    """Map each event that has a hook of ba-sidecar in `settings_path` to its command's words."""
    if not _contains_hook_module(root / settings_path):
        return {}
    settings = _load_settings(root, settings_path)
    return {
        event: shlex.split(command)
        for event in settings.get("hooks", {})
        for command in _list_managed_commands(settings, event)
    }


def list_hook_interpreters(root: Path, settings_path: str) -> set[str]:
    """Return the Python executables that ba-sidecar's hooks in `settings_path` run."""
    return {words[0] for words in load_hook_commands(root, settings_path).values()}


def load_retry_count(root: Path) -> int:
    """Return the `--retry` value of the installed hooks, or 0 if they have none."""
    for settings_path in EVENTS_BY_SETTINGS_PATH:
        words = load_hook_commands(root, settings_path).get("Stop", [])
        if match := re.search(r" --retry (\d+)", " ".join(words)):
            return int(match[1])
    return 0


def list_untrusted_codex_events(root: Path) -> list[str]:
    """Return the events whose hooks Codex skips, because the user has not trusted or enabled them.

    Codex stores the SHA-256 of each trusted hook's canonical JSON, under the hook's position.
    """
    config_path = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "config.toml")
    try:
        config = tomllib.loads((filesystem.read_bytes_if_exists(config_path) or b"").decode())
    except ValueError as error:
        raise SidecarError(f"{config_path}: not valid TOML ({error}); fix the file") from None
    states = config.get("hooks", {}).get("state", {})
    events = []
    for event, groups in _load_settings(root, CODEX_SETTINGS_PATH).get("hooks", {}).items():
        name = re.sub(r"\B(?=[A-Z])", "_", event).lower()
        for group_index, group in enumerate(groups):
            for index, hook in enumerate(group.get("hooks", ())):
                state = states.get(f"{root / CODEX_SETTINGS_PATH}:{name}:{group_index}:{index}", {})
                identity = group | {"event_name": name, "hooks": [{"async": False} | hook]}
                digest = sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
                is_trusted = state.get("trusted_hash") == f"sha256:{digest}"
                if _is_managed_hook(hook) and not (is_trusted and state.get("enabled", True)):
                    events.append(event)
    return events


def _build_hook_group(settings_path: str, event: str, retry_count: int) -> dict[str, Any]:
    """Return the entry of `settings_path` that runs the hook for `event`."""
    # -P keeps the project's modules from shadowing ba-sidecar's.
    words = [sys.executable, "-P", "-m", "sidecar.hooks"]
    settings = {"timeout": HOOK_TIMEOUT_SECONDS}
    if settings_path == CODEX_SETTINGS_PATH:
        words.append("--codex")
        if event not in ("Stop", "SessionEnd"):
            settings["additionalContextLimit"] = 0  # no limit
    if retry_count and event in ("UserPromptSubmit", "Stop"):
        words += ["--retry", str(retry_count)]
    if retry_count and event == "Stop":
        settings["timeout"] = VERIFICATION_TIMEOUT_SECONDS
    elif event == "SessionEnd":
        settings["timeout"] = SESSION_END_TIMEOUT_SECONDS
    # Exit status 2 would block the agent.
    group = {"hooks": [{"type": "command", "command": f"{shlex.join(words)} || true", **settings}]}
    return {"matcher": "Bash", **group} if event.startswith("PostToolUse") else group


def _contains_hook_module(path: Path) -> bool:
    return path.is_file() and b"sidecar.hooks" in path.read_bytes()


def _list_managed_commands(settings: dict[str, Any], event: str) -> list[str]:
    commands = []
    for group in settings.get("hooks", {}).get(event, ()):
        commands += [hook["command"] for hook in group.get("hooks", ()) if _is_managed_hook(hook)]
    return commands


def _is_managed_hook(hook: dict[str, Any]) -> bool:
    return bool(re.search(r" -m sidecar\.hooks\b", str(hook.get("command"))))


def _remove_managed_hooks(settings: dict[str, Any]) -> None:
    """Remove ba-sidecar's hooks from `settings`, and each container that this leaves empty."""
    for event in list(settings.get("hooks", {})):
        if not _list_managed_commands(settings, event):
            continue
        groups_by_event = settings["hooks"]
        remaining_groups = []
        for group in groups_by_event[event]:
            if not group.get("hooks"):
                remaining_groups.append(group)
            elif user_hooks := [hook for hook in group["hooks"] if not _is_managed_hook(hook)]:
                remaining_groups.append(group | {"hooks": user_hooks})
        if remaining_groups:
            groups_by_event[event] = remaining_groups
        else:
            del groups_by_event[event]
        if not groups_by_event:
            del settings["hooks"]


def _load_settings(root: Path, settings_path: str) -> dict[str, Any]:
    path = filesystem.resolve_project_path(root, settings_path)
    content = filesystem.read_bytes_if_exists(path) or b""
    try:
        settings: dict[str, Any] = json.loads(content) if content.strip() else {}
    except ValueError as error:
        raise SidecarError(
            f"{settings_path}: not valid JSON ({error}); fix the file and rerun the command"
        ) from None
    try:
        msgspec.convert(settings, _HookSettings)
    except msgspec.ValidationError as error:
        raise SidecarError(
            f"{settings_path}: {error}; fix the file and rerun the command"
        ) from None
    return settings


def _save_settings(root: Path, settings_path: str, settings: dict[str, Any]) -> None:
    path = filesystem.resolve_project_path(root, settings_path)
    text = json.dumps(settings, indent=2, ensure_ascii=False) + "\n"
    filesystem.write_atomically(path, text.encode(errors="backslashreplace"))


def _add_gitignore_entry(root: Path, settings_path: str) -> None:
    path = _resolve_gitignore_path(root, settings_path)
    content = filesystem.read_bytes_if_exists(path) or b""
    # Codex runs hooks in a worktree only if it has .codex, which a committed .gitignore provides.
    ignore_self = not content and settings_path != CODEX_SETTINGS_PATH
    entry = _format_gitignore_entry(root, settings_path, ignore_self=ignore_self)
    if entry not in content:
        if content and not content.endswith(b"\n"):
            content += b"\n"
        filesystem.write_atomically(path, content + entry)


def _remove_gitignore_entry(root: Path, settings_path: str) -> None:
    path = _resolve_gitignore_path(root, settings_path)
    content = filesystem.read_bytes_if_exists(path) or b""
    entry = _format_gitignore_entry(root, settings_path, ignore_self=False)
    if content in (entry, _format_gitignore_entry(root, settings_path, ignore_self=True)):
        path.unlink()
    elif entry in content:
        filesystem.write_atomically(path, content.replace(entry, b""))


def _resolve_gitignore_path(root: Path, settings_path: str) -> Path:
    """Return the .gitignore next to the file that `settings_path` resolves to."""
    directory = filesystem.resolve_project_path(root, settings_path).parent
    return filesystem.resolve_project_path(root, str(directory / ".gitignore"))


def _format_gitignore_entry(root: Path, settings_path: str, *, ignore_self: bool) -> bytes:
    """Return the lines that ignore the settings file. With `ignore_self`, also .gitignore."""
    filename = filesystem.resolve_project_path(root, settings_path).name
    pattern = re.sub(r"[][*?\\ ]", r"\\\g<0>", filename)
    entry = f"{_GITIGNORE_COMMENT}/{pattern}\n"
    if ignore_self:
        entry += "/.gitignore\n"
    return entry.encode()
