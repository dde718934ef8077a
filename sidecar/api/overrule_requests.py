"""Hold the overrules that are issued inside a wrapped run until a person approves them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import override

from msgspec import Struct

from bayes.hashing import compute_digest
from bayes.ledger_entries import OverruleAction, OverruleEntry, RunEntry
from sidecar.api.backends import ProjectBackend
from sidecar.api.overrules import OverruleEditor, format_overrule, open_editor
from sidecar.core import pending_files, redaction
from sidecar.core.errors import SidecarError

_ID_PREFIX = "request-"


class OverruleRequest(Struct):
    """The arguments of one overrule command."""

    action: OverruleAction
    reason: str = ""
    names: tuple[str, ...] = ()  # rules and skills; for "add", the skill
    text: str = ""
    label: str = ""
    is_pinned: bool = False
    run_keys: tuple[str, ...] = ()

    def apply_to(self, editor: OverruleEditor) -> list[str]:
        """Append the overrule through `editor`, and return the lines that describe its effect."""
        overrule: OverruleEntry
        match self.action:
            case "add":
                overrule = editor.add(self.names[0], self.text, self.label, pin=self.is_pinned)
            case "undo":
                overrule = editor.undo()
            case "forget":
                run_keys = set(self.run_keys)
                runs = [entry for entry in editor.store.iter_runs() if entry.key in run_keys]
                if not runs:
                    raise SidecarError("forget: those runs are already forgotten")
                overrule = editor.forget_runs(runs)
            case _:
                overrule = editor.set(self.action, self.names)
        return self.format_effect(overrule)

    def format_effect(self, overrule: OverruleEntry) -> list[str]:
        """Return the lines that describe `overrule`, which this request appended or cancelled."""
        prefix = "undone: " if self.action == "undo" else ""
        return [prefix + line for line in format_overrule(overrule)]


class PendingRequest(Struct):
    """An agent's request, with the effect that it would have had when it was made."""

    request: OverruleRequest
    effect_lines: list[str]

    @property
    def id(self) -> str:
        return f"{_ID_PREFIX}{compute_digest(self, size_bytes=3)}"

    def format_notice(self) -> str:
        """Return the message that tells the agent that the request awaits approval."""
        return (
            f"{self.request.action}: not applied, because BA_RUN_ID is set, as in an agent's run; "
            f"it waits until a person runs: ba-sidecar approve {self.id}"
        )


class RequestRecorder(OverruleEditor):
    """An editor on a read-only store, which collects its overrules in `pending_requests`."""

    def __init__(self, editor: OverruleEditor) -> None:
        super().__init__(
            editor.store, editor.sources, editor.user_name, editor.reason, trial_bodies=False
        )
        self.pending_requests: list[PendingRequest] = []

    @override
    def add(self, skill_name: str, text: str, label: str = "", pin: bool = False) -> OverruleEntry:
        label = redaction.sanitize_label(label)
        request = OverruleRequest("add", self.reason, (skill_name,), text, label, is_pinned=pin)
        return self._record_request(request, super().add(skill_name, text, label, pin))

    @override
    def set(self, verb: OverruleAction, names: Sequence[str]) -> OverruleEntry:
        request = OverruleRequest(verb, self.reason, tuple(names))
        return self._record_request(request, super().set(verb, names))

    @override
    def forget_runs(self, runs: Sequence[RunEntry]) -> OverruleEntry:
        overrule = super().forget_runs(runs)
        request = OverruleRequest("forget", self.reason, run_keys=overrule.forgotten_run_keys)
        return self._record_request(request, overrule)

    @override
    def undo(self) -> OverruleEntry:
        return self._record_request(OverruleRequest("undo", self.reason), super().undo())

    def _record_request(self, request: OverruleRequest, overrule: OverruleEntry) -> OverruleEntry:
        self.pending_requests.append(PendingRequest(request, request.format_effect(overrule)))
        return overrule


def is_inside_wrapped_run() -> bool:
    return bool(os.environ.get("BA_RUN_ID"))


def require_person(action: str, name: str) -> None:
    """Raise `SidecarError` inside a wrapped run. The message names `action` and `name`."""
    if is_inside_wrapped_run():
        raise SidecarError(
            f"{action}: BA_RUN_ID is set, as in an agent's run; "
            f"a person must {action} {name} outside the run"
        )


@contextmanager
def hold_requests(root: Path, user_name: str, reason: str) -> Iterator[RequestRecorder]:
    """Yield an editor that validates overrules, and store them as requests when the block ends."""
    with open_editor(ProjectBackend(root, read_only=True), user_name, reason) as editor:
        recorder = RequestRecorder(editor)
        yield recorder
    for pending in recorder.pending_requests:
        pending_files.save_pending_file(root, pending.id, pending)


def preview_request(root: Path, request: OverruleRequest, user_name: str) -> list[str]:
    """Return the effect of `request` if `user_name` made it, without changing the ledger."""
    with open_editor(ProjectBackend(root, read_only=True), user_name) as editor:
        return request.apply_to(editor)


def load_pending_requests(root: Path) -> dict[str, PendingRequest]:
    """Return the requests that await approval, by id, oldest first."""
    paths = pending_files.list_pending_files(root, _ID_PREFIX)
    requests = (pending_files.load_pending_file(path, PendingRequest) for path in paths)
    return {pending.id: pending for pending in requests if pending}


def remove_pending_request(root: Path, request_id: str) -> None:
    for path in pending_files.list_pending_files(root, request_id):
        path.unlink(missing_ok=True)
