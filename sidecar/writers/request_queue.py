"""Queue writer requests during a transaction, and process them after the lock is released."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from msgspec import structs

from bayes.hashing import compute_digest
from bayes.trajectory import CAUSE_PREFIX
from sidecar.core import redaction
from sidecar.writers import Writer, WriterRequest
lazy from sidecar.writers.validation import validate_reply

log = logging.getLogger("sidecar")

MAX_ATTEMPTS = 2  # for one request, if the first reply was rejected


class DeclinedRequestSet(Protocol):
    """The fingerprints of the requests for which the writer had no valid reply."""

    def __contains__(self, fingerprint: object, /) -> bool: ...
    def add(self, fingerprint: str, /) -> None: ...


class WriterRequestQueue:
    """Holds requests until `process_requests`, and their replies until the next transaction.

    `excerpt_loader` returns excerpts of failed runs, given a skill id and failure modes.
    """

    def __init__(self, excerpt_loader: Callable[[str, Sequence[str]], tuple[str, ...]]) -> None:
        self.writer: Writer | None = None
        self.cause_writer: Writer | None = None  # replaces `writer` for a diagnosed failure mode
        self.declined_requests: DeclinedRequestSet = set[str]()
        self.excerpt_loader = excerpt_loader
        self.pending_requests: dict[str, WriterRequest] = {}
        self._replies: dict[str, str] = {}

    def pop_reply_or_enqueue(self, request: WriterRequest) -> str:
        """Return the reply to `request` if it is ready. Otherwise queue `request` and return ""."""
        # The key omits the examples, so that a reply stays valid if more runs arrive before it.
        key = compute_digest(
            request.kind, request.skill_id, request.body, request.failure_mode, request.tried
        )
        if key in self._replies:
            return self._replies.pop(key)
        if self.writer and _compute_fingerprint(request) not in self.declined_requests:
            self.pending_requests[key] = request
        return ""

    @property
    def has_replies(self) -> bool:
        return bool(self._replies)

    def process_requests(self) -> None:
        """Call the writer for each pending request. If it raises, the earlier replies remain."""
        requests = self.pending_requests
        self.pending_requests = {}
        self._replies = {}
        new_rules_by_skill: dict[str, list[str]] = defaultdict(list)
        for key, request in requests.items():
            rules = (*request.rules, *new_rules_by_skill[request.skill_id])
            if text := self._call_writer(structs.replace(request, rules=rules)):
                self._replies[key] = text
                if request.kind == "patch":
                    new_rules_by_skill[request.skill_id].append(text)
            else:
                self.declined_requests.add(_compute_fingerprint(request))

    def _call_writer(self, request: WriterRequest) -> str:
        """Return a valid reply to `request`, or "" if there is none within `MAX_ATTEMPTS`."""
        is_diagnosed = request.failure_mode.startswith(CAUSE_PREFIX)
        writer = self.cause_writer if is_diagnosed and self.cause_writer else self.writer
        for _ in range(MAX_ATTEMPTS):
            reply = writer(request) if writer else None
            if reply is None:
                break
            text, rejection_reason = validate_reply(reply.strip(), request)
            if text:
                return text
            skill_id = redaction.normalize_whitespace(request.skill_id)
            log.info(f"{skill_id}: the writer's reply was rejected: {rejection_reason}")
            request = structs.replace(request, rejected=rejection_reason)
        return ""


def _compute_fingerprint(request: WriterRequest) -> str:
    return compute_digest(structs.replace(request, excerpts=(), rules=()))
