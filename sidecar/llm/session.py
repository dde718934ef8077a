"""Request JSON from a model: validated, cached and concurrent."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from typing import Any

import msgspec

from bayes.hashing import compute_digest
from sidecar.core.errors import SidecarError
from sidecar.llm import reply_cache
from sidecar.llm.caller import ModelCaller, TruncatedReplyError

MAX_ATTEMPTS = 2  # for one request, if the first reply was rejected
MAX_REPLY_LENGTH = 100_000  # characters
CHARACTERS_PER_TOKEN = 3  # conservative, because transcripts hold code and JSON
REPLY_TOKENS = 600  # the part of the context that is reserved for the reply


class InvalidReplyError(SidecarError):
    """A reply that was rejected. Its message completes "Your last reply was rejected, because"."""


class _CachedReply(msgspec.Struct):
    """The result of one request."""

    value: Any = None
    rejection_reason: str = ""  # set if no attempt gave a valid reply


class ModelSession:
    """Sends requests through `caller`. A request that has finished is never sent again."""

    def __init__(self, caller: ModelCaller) -> None:
        self.caller = caller

    @property
    def max_prompt_length(self) -> int:
        """The number of characters of a prompt that fit in the model's context."""
        return (self.caller.config.context_tokens - REPLY_TOKENS) * CHARACTERS_PER_TOKEN

    def compute_cache_key(self, *identity: object) -> str:
        """Return a key for the request with `identity`, which differs between models."""
        return compute_digest(self.caller.name, *identity)

    def is_cached(self, cache_key: str) -> bool:
        return self._load_reply(cache_key) is not None

    def save_value(self, cache_key: str, value: object) -> None:
        """Make `value` the reply to the request with `cache_key`."""
        reply_cache.save_reply(cache_key, _CachedReply(value))

    def request_json[T](
        self,
        prompt: str,
        reply_type: type[T],
        validate: Callable[[T], T] = lambda reply: reply,
        cache_key: str = "",
    ) -> T:
        """Return the JSON object that the model replies to `prompt`, as `validate` returns it.

        `validate` raises `InvalidReplyError` to reject a reply. The model is then told why, up to
        `MAX_ATTEMPTS` times, after which that error is raised. A failed call raises another
        `SidecarError`, and is not cached. The default `cache_key` is that of `prompt`.
        """
        cache_key = cache_key or self.compute_cache_key(prompt)
        cached = self._load_reply(cache_key)
        if cached is None:
            try:
                cached = _CachedReply(
                    msgspec.to_builtins(self._request_valid_reply(prompt, reply_type, validate))
                )
            except InvalidReplyError as error:
                cached = _CachedReply(rejection_reason=str(error))
            reply_cache.save_reply(cache_key, cached)
        if cached.rejection_reason:
            raise InvalidReplyError(cached.rejection_reason)
        return msgspec.convert(cached.value, reply_type)

    def map_concurrently[T, R](
        self, function: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[R | SidecarError]:
        """Yield the result of `function` for each of `items` in order, or the error it raised."""

        def call_function(item: T) -> R | SidecarError:
            try:
                return function(item)
            except SidecarError as error:
                return error

        # Unlike those of ThreadPoolExecutor, these threads do not delay the exit after a signal.
        with ThreadPool(self.caller.config.concurrency) as pool:
            try:
                yield from pool.imap(call_function, items)
            finally:
                self.caller.kill_commands()

    def _load_reply(self, cache_key: str) -> _CachedReply | None:
        """Return the cached result. A command that the user runs again retries a rejected one."""
        cached = reply_cache.load_reply(cache_key, _CachedReply)
        is_retried = cached and cached.rejection_reason and self.caller.budget.allows_retries
        return None if is_retried else cached

    def _request_valid_reply[T](
        self, prompt: str, reply_type: type[T], validate: Callable[[T], T]
    ) -> T:
        full_prompt = prompt
        for _ in range(MAX_ATTEMPTS):
            try:
                text = self.caller.request_text(full_prompt, temperature=0)
                return validate(_decode_reply(text, reply_type))
            except TruncatedReplyError:
                reason = "it was too long"
            except InvalidReplyError as error:
                reason = str(error)
            full_prompt = f"{prompt}\n\nYour last reply was rejected, because {reason}."
        raise InvalidReplyError(reason)


def _decode_reply[T](text: str, reply_type: type[T]) -> T:
    """Return the first JSON object in `text`, which may have prose or a code fence around it."""
    if len(text) > MAX_REPLY_LENGTH:
        raise InvalidReplyError(f"it is over {MAX_REPLY_LENGTH:,} characters")
    # Models write line breaks inside strings, which only a non-strict decoder accepts.
    decoder = json.JSONDecoder(strict=False)

    with suppress(json.JSONDecodeError, RecursionError):
        fields, _ = decoder.raw_decode(text, max(0, text.find("{")))
        try:
            return msgspec.convert(fields, reply_type, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidReplyError(f"its JSON has the wrong form: {error}") from None
    raise InvalidReplyError("it is not one valid JSON object")
