"""Limits on the number of model calls."""

import threading
import time
from pathlib import Path

from msgspec import Struct

from sidecar.core import local_cache
from sidecar.core.errors import SidecarError


class BudgetExhaustedError(SidecarError):
    """No call remains in a budget."""


class CallBudget:
    """Allows `limit` calls to one command. `setting` names the option that sets `limit`."""

    # Whether to repeat a call after a temporary fault. Otherwise a later command repeats it.
    allows_retries = True
    _description = "call limit"

    def __init__(self, limit: int, setting: str) -> None:
        self.limit = limit
        self.call_count = 0  # made by this process
        self._setting = setting
        self._mutex = threading.Lock()

    def count_remaining_calls(self) -> int:
        return max(0, self.limit - self._count_charged_calls())

    def charge_call(self) -> None:
        """Count one call. Raise `BudgetExhaustedError` if none remains."""
        with self._mutex:
            if not self.count_remaining_calls():
                raise BudgetExhaustedError(
                    f"{self._description} of {self.limit} reached; increase {self._setting}"
                )
            self._record_call()

    def _count_charged_calls(self) -> int:
        return self.call_count

    def _record_call(self) -> None:
        self.call_count += 1


class _DailyCount(Struct):
    """A daily budget's entry in the local cache."""

    day: str
    call_count: int


class DailyCallBudget(CallBudget):
    """Allows `limit` calls a day to all processes in the checkout at `root`."""

    allows_retries = False
    _description = "daily call limit"

    def __init__(self, limit: int, setting: str, root: Path) -> None:
        super().__init__(limit, setting)
        self._root = root

    def _count_charged_calls(self) -> int:
        entry = local_cache.load_cache_entry(self._root, self._setting, _DailyCount)
        return entry.call_count if entry and entry.day == time.strftime("%F") else 0

    def _record_call(self) -> None:
        entry = _DailyCount(time.strftime("%F"), self._count_charged_calls() + 1)
        local_cache.save_cache_entry(self._root, self._setting, entry)
        super()._record_call()
