"""A model's reply, and the errors of a request, independent of the API that was used."""

import re
from typing import Any, Literal

from msgspec import Struct

type ChatMessage = dict[str, Any]
type ModelErrorKind = Literal[
    "transient", "rate limit", "context overflow", "temperature", "needs responses", "permanent"
]

# Providers have no common error codes, so these match their messages.
_KINDS_BY_PATTERN: dict[str, ModelErrorKind] = {
    r"context[ _](length|size|window)|prompt is too long|token count.*exceeds": "context overflow",
    r"v1/responses|responses api|'param': 'reasoning_effort'": "needs responses",
    r"temperature": "temperature",
}


class Completion(Struct):
    """One reply. `message` is an assistant message of Chat Completions, with text content."""

    message: ChatMessage
    is_truncated: bool
    input_tokens: int
    output_tokens: int
    model: str  # the name that the server reports, or empty


class ModelError(Exception):
    """A request gave no complete reply. `kind` determines whether a retry can succeed."""

    def __init__(self, message: str, kind: ModelErrorKind = "permanent") -> None:
        super().__init__(message)
        self.kind = kind


def classify_error(status_code: int, body: object) -> ModelErrorKind:
    """Return the kind of the error that a provider reported with `status_code` and `body`."""
    text = str(body)
    if status_code == 429:
        return "permanent" if "insufficient_quota" in text else "rate limit"
    if status_code in (400, 404, 413, 422):
        for pattern, kind in _KINDS_BY_PATTERN.items():
            if re.search(pattern, text, re.IGNORECASE):
                return kind
    return "transient" if status_code in (408, 409) or status_code >= 500 else "permanent"


def build_embedded_error(error: object) -> ModelError:
    """Return the exception for `error`, which a provider sent in a response with status 200."""
    code = error.get("code") if isinstance(error, dict) else None
    match code:
        case int():
            status_code = code
        case "rate_limit_exceeded":
            status_code = 429
        case None | "server_error":
            status_code = 500
        case _:
            status_code = 400
    return ModelError(f"error in the response: {error}", classify_error(status_code, error))


def build_aborted_error(reason: str) -> ModelError:
    """Return the exception for a reply that the provider ended early because of `reason`."""
    is_filtered = reason in ("content_filter", "refusal")
    return ModelError(f"aborted its reply: {reason}", "permanent" if is_filtered else "transient")
