"""The writer that the config selects: a model at an endpoint, or a command."""

import re

from msgspec import structs

from sidecar.core import local_cache, redaction
from sidecar.llm.caller import ModelCaller
from sidecar.project import templates
from sidecar.writers import WriterRequest

CACHE_ENTRY_NAME = "declined"
MAX_DECLINED_REQUESTS = 200  # kept in the cache, in addition to the newest one

_DECLINED_REPLY_PATTERN = re.compile(r"\W*(?:NONE\b(?! of)|[Nn]one\W*$)")


class ModelWriter:
    """A `Writer` that prompts the configured model or command.

    It is also a `DeclinedRequestSet` that persists between processes.
    """

    def __init__(self, caller: ModelCaller) -> None:
        self.caller = caller

    def __call__(self, request: WriterRequest) -> str | None:
        variables = structs.asdict(request)
        variables["body"] = redaction.redact_secrets(request.body)
        variables["rules"] = map(redaction.redact_secrets, request.rules)
        variables["tried"] = list(map(redaction.redact_secrets, request.tried))
        prompt = templates.render_template(f"{request.kind}.prompt.j2", None, **variables)
        reply = self.caller.request_text(prompt)
        return None if _DECLINED_REPLY_PATTERN.match(reply) else reply

    def __contains__(self, fingerprint: object) -> bool:
        return f"{self.caller.name} {fingerprint}" in self._load_declined_requests()

    def add(self, fingerprint: str) -> None:
        """Record that this writer declined the request with `fingerprint`."""
        declined = self._load_declined_requests()[-MAX_DECLINED_REQUESTS:]
        declined.append(f"{self.caller.name} {fingerprint}")
        local_cache.save_cache_entry(self.caller.root, CACHE_ENTRY_NAME, declined)

    def _load_declined_requests(self) -> list[str]:
        """Return the writer's name and the fingerprint of each declined request, oldest first."""
        return local_cache.load_cache_entry(self.caller.root, CACHE_ENTRY_NAME, list[str]) or []
