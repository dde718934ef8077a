"""Keep an agent's edit of the config from applying to later runs until a person accepts it.

This guards against accidents. An agent that can edit the config can also delete these records.
"""

import fcntl
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec import Struct, json, structs

from bayes.hashing import compute_digest
from sidecar.core import pending_files, worktree
from sidecar.core.errors import SidecarError, format_error
from sidecar.project.config import Config
from sidecar.project.directory import CONFIG_PATH, ProjectDirectory
lazy from sidecar.core import yaml_loader

log = logging.getLogger("sidecar")

APPROVE_CONFIG_COMMAND = f"ba-sidecar approve {CONFIG_PATH}"
_GUARDED_SETTINGS = ("verify", "verify_timeout", "pass_mark", "formats", "diagnose")

_Settings = dict[str, str | bool | float | list[object]]


class _SettingEdit(Struct):
    """A change of one setting during a wrapped run."""

    trusted_value: str | bool | float | list[object]
    edited_value: str | bool | float | list[object]
    is_committed_by_agent: bool = False


def resolve_trusted_config(root: Path, config: Config) -> Config:
    """Return `config`, the content of the file, without the edits that await approval."""
    edits = _resolve_pending_edits(root, config)
    return structs.replace(config, **{name: edit.trusted_value for name, edit in edits.items()})


def describe_pending_edits(root: Path, config: Config) -> str:
    """Return a message that names the settings of `config` that await approval, or "" if none."""
    edits = _resolve_pending_edits(root, config)
    if not edits:
        return ""
    is_committed = any(edit.is_committed_by_agent for edit in edits.values())
    remedy = "revert or approve" if is_committed else "revert, commit or approve"
    return (
        f"{CONFIG_PATH}: {', '.join(edits)} changed during an agent's run, so the previous value "
        f"applies until you {remedy} the edit"
    )


def approve_pending_edits(root: Path, config: Config) -> list[str]:
    """Accept the edits in `config` that await approval, and return the names of the settings."""
    names = list(_resolve_pending_edits(root, config))
    if not names:
        raise SidecarError(f"approve: {CONFIG_PATH} has no edit that awaits approval")
    for path in _list_run_files(root):
        with suppress(FileNotFoundError), open(path, "r+b") as file:  # keeps the run's lock
            file.write(json.encode(_extract_settings(config)))
            file.truncate()
    _save_edits(root, {name: edit for name, edit in _load_edits(root).items() if name not in names})
    with suppress(OSError):
        os.utime(root / CONFIG_PATH)  # makes a running `watch` reload it
    return names


@contextmanager
def track_config_edits(root: Path) -> Iterator[None]:
    """Hold the edits that an agent, which runs inside the block, makes to the config.

    The trusted settings are stored first, in a run file that is locked while the block runs. They
    therefore apply to other processes during the run, and after this process is killed.
    An error in tracking is logged, because it must not abort the agent's run.
    """
    settings = _extract_settings(Config())
    with suppress(OSError, SidecarError):
        config = ProjectDirectory(root).load_config()
        settings = _extract_settings(resolve_trusted_config(root, config))
        _consolidate_edits(root, config)
    with ExitStack() as stack:
        run_path = None
        with _log_tracking_error():
            if run_path := _save_run_file(root, settings):
                fcntl.flock(stack.enter_context(open(run_path, "rb")), fcntl.LOCK_EX)
        try:
            yield
        finally:
            with _log_tracking_error():
                if run_path and not run_path.exists():  # the agent deleted .ba/local
                    pending_files.save_pending_file(root, run_path.name, settings)
                stack.close()
                _finish_tracking(root)


def hold_config_edits(root: Path, previous_content: bytes) -> None:
    """Hold the edits that an agent has made since the config file held `previous_content`.

    This replaces `track_config_edits` if no process lasts for the agent's whole run.
    """
    config = Config()
    with suppress(SidecarError):
        config = yaml_loader.decode_yaml(previous_content, Config, CONFIG_PATH)
    _save_run_file(root, _extract_settings(resolve_trusted_config(root, config)))
    _finish_tracking(root)


def _save_run_file(root: Path, settings: _Settings) -> Path | None:
    name = f"{_get_file_prefix(root)}-run-{os.urandom(6).hex()}"
    return pending_files.save_pending_file(root, name, settings)


@contextmanager
def _log_tracking_error() -> Iterator[None]:
    try:
        yield
    except (OSError, SidecarError) as error:
        log.warning(f"{format_error(error)} (edits to the config are not tracked)")


def _finish_tracking(root: Path) -> None:
    """Store the edits of the runs that have ended, and warn if any awaits approval."""
    try:
        config = ProjectDirectory(root).load_config()
    except SidecarError:
        return  # an invalid config judges no run, and every command reports it
    _consolidate_edits(root, config)
    if message := describe_pending_edits(root, config):
        log.warning(f"{message}: {APPROVE_CONFIG_COMMAND}")


def _consolidate_edits(root: Path, config: Config) -> None:
    """Store the current edits, and delete the run files that no process has locked."""
    ended_paths = list(filter(_has_run_ended, _list_run_files(root)))
    edits = _resolve_edits(root, config)
    if edits != _load_edits(root):
        _save_edits(root, edits)
    for path in ended_paths:
        path.unlink(missing_ok=True)


def _has_run_ended(run_path: Path) -> bool:
    with suppress(BlockingIOError, FileNotFoundError), open(run_path, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False


def _resolve_pending_edits(root: Path, config: Config) -> dict[str, _SettingEdit]:
    """Return the edits that `config` contains and that no person has accepted."""
    edits = _resolve_edits(root, config)
    return {
        name: edit for name, edit in edits.items() if getattr(config, name) == edit.edited_value
    }


def _resolve_edits(root: Path, config: Config) -> dict[str, _SettingEdit]:
    """Return the stored edits and those of the run files, unless a person committed them."""
    run_edits = {}
    for path in reversed(_list_run_files(root)):  # the oldest run takes precedence
        settings = pending_files.load_pending_file(path, _Settings) or {}
        for name, value in _extract_settings(config).items():
            is_withdrawn_consent = name == "diagnose" and not value
            if settings.get(name, value) != value and not is_withdrawn_consent:
                run_edits[name] = _SettingEdit(settings[name], value)
    edits = _load_edits(root) | run_edits
    for name in _list_committed_edits(root, edits):
        if name in run_edits:
            edits[name].is_committed_by_agent = True
        elif not edits[name].is_committed_by_agent:
            del edits[name]
    return edits


def _list_committed_edits(root: Path, edits: dict[str, _SettingEdit]) -> list[str]:
    """Return the names of the `edits` whose value is in the config of git's HEAD."""
    if edits and (text := worktree.run_git(root, "show", f"HEAD:./{CONFIG_PATH}")):
        with suppress(SidecarError):
            config = yaml_loader.decode_yaml(os.fsencode(text), Config, CONFIG_PATH)
            return [name for name in edits if getattr(config, name) == edits[name].edited_value]
    return []


def _extract_settings(config: Config) -> _Settings:
    return {name: getattr(config, name) for name in _GUARDED_SETTINGS}


def _list_run_files(root: Path) -> list[Path]:
    return pending_files.list_pending_files(root, f"{_get_file_prefix(root)}-run-")


def _load_edits(root: Path) -> dict[str, _SettingEdit]:
    paths = pending_files.list_pending_files(root, f"{_get_file_prefix(root)}-edits")
    edits = pending_files.load_pending_file(paths[-1], dict[str, _SettingEdit]) if paths else None
    return {name: edit for name, edit in (edits or {}).items() if name in _GUARDED_SETTINGS}


def _save_edits(root: Path, edits: dict[str, _SettingEdit]) -> None:
    pending_files.save_pending_file(root, f"{_get_file_prefix(root)}-edits", edits)


def _get_file_prefix(root: Path) -> str:
    """Return a prefix for this checkout that a clone cannot predict: the files hold a command."""
    return f"config-{compute_digest(root.stat().st_ino, size_bytes=6)}"
