"""Collect corrections as conversations arrive. Messages wait in a queue for the config's model."""

import logging
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from sidecar.core import filesystem, local_cache
from sidecar.core.errors import SidecarError
from sidecar.corrections import collection
from sidecar.corrections.store import DIRECTORY, edit_store, load_file
from sidecar.project.config import Config
from wrappers.episode import Episode, UserMessage
lazy from sidecar.corrections.model_search import redact_message
lazy from sidecar.llm.budget import DailyCallBudget
lazy from sidecar.llm.caller import ModelCaller
lazy from sidecar.llm.session import ModelSession
lazy from sidecar.project.config_edits import resolve_trusted_config

log = logging.getLogger("sidecar")

QUEUE_PATH = f"{DIRECTORY}/queue.json"
MAX_QUEUE_LENGTH = 2000  # the oldest messages are dropped; `analyze` still reads them
SEARCH_INTERVAL_SECONDS = 1800  # so that one request covers many turns
SEARCH_TIME_CACHE_KEY = "correction-search"


def record_episodes(root: Path, config: Config, episodes: Iterable[Episode | None]) -> None:
    """Store the explicit corrections in `episodes`. With `diagnose`, queue their messages too."""
    messages = collection.list_user_messages(episodes)
    try:
        collection.collect_explicit(root, messages)
        if messages and config.diagnose:
            _update_queue(root, config, messages)
    except SidecarError as error:  # a damaged store must not keep runs from being recorded
        log.warning(error)


def is_search_due(root: Path) -> bool:
    """Return whether messages are queued, and `SEARCH_INTERVAL_SECONDS` have passed."""
    if not (root / QUEUE_PATH).exists():
        return False
    search_time = local_cache.load_cache_entry(root, SEARCH_TIME_CACHE_KEY, float) or 0
    return abs(time.time() - search_time) >= SEARCH_INTERVAL_SECONDS


def search_queue(root: Path, config: Config) -> None:
    """Send the queued messages to the config's writer, or discard them if `diagnose` is off."""
    messages = load_file(root, QUEUE_PATH, list[UserMessage])
    if not messages:
        return
    config = resolve_trusted_config(root, config)
    local_cache.save_cache_entry(root, SEARCH_TIME_CACHE_KEY, time.time())
    if config.diagnose and config.writer:
        budget = DailyCallBudget(config.writer.daily_diagnoses, "daily_diagnoses", root)
        session = ModelSession(ModelCaller(config.writer, root, budget))
        collection.collect_implicit(root, messages, session)
    _update_queue(root, config, [])


def _update_queue(root: Path, config: Config, new_messages: Sequence[UserMessage]) -> None:
    """Add `new_messages` to the queue, and remove those that need no request."""
    path = filesystem.resolve_project_path(root, QUEUE_PATH)
    with edit_store(root):
        messages: list[UserMessage] = []
        if config.diagnose and config.writer:
            messages = load_file(root, QUEUE_PATH, list[UserMessage]) or []
            model_name = config.writer.name
            messages += map(redact_message, new_messages)
            messages = collection.list_unsearched_messages(root, messages, model_name)
        distinct = {message.key: message for message in messages}
        if distinct:
            content = msgspec.json.encode(list(distinct.values())[-MAX_QUEUE_LENGTH:])
            filesystem.write_atomically(path, content, durable=False)
        else:
            path.unlink(missing_ok=True)
