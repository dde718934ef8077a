"""The transcript of a run: one JSON file, replaced atomically so that a kill cannot corrupt it."""

import os
import time
from pathlib import Path
from typing import Literal

from msgspec import Struct, field, json

from wrappers.llm.completion import ChatMessage

NativeStopReason = Literal[
    "finished", "limit", "provider error", "interrupted", "crashed", "unfinished"
]


class RunStopped(BaseException):
    """Ends the run. It is not an Exception, which the OpenAI client would catch and retry."""

    def __init__(self, stop_reason: NativeStopReason, detail: str = "") -> None:
        self.stop_reason = stop_reason
        self.detail = detail


def _generate_transcript_id() -> str:
    timestamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    return f"{timestamp}-{os.urandom(4).hex()}"


class NativeTranscript(Struct, tag="ba-native", kw_only=True):
    """The content of a transcript file. The field names are its public JSON keys."""

    format: int = 1
    id: str = field(default_factory=_generate_transcript_id)
    run_id: str = ""  # assigned by ba-wrap
    task_id: str
    model: str  # the name that the server last reported, or else `requested_model`
    requested_model: str
    ending: NativeStopReason = "unfinished"
    reason: str = ""
    answer: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    turns: int = 0
    started: float = field(default_factory=time.time)
    # The end of the last step in which the model replied.
    ended: float = field(default_factory=time.time)
    costs: list[int] = []  # the token count of each model call
    messages: list[ChatMessage] = []
    # The exit code of each executed tool call, by the index of its result in `messages`.
    statuses: dict[int, int] = {}

    def save_to_directory(self, directory: Path) -> Path:
        """Write the transcript atomically into `directory`, and return its path."""
        stem = "-".join(filter(None, (self.id, self.run_id)))
        path = directory / f"{stem}.json"
        temp_path = path.with_suffix(".tmp")
        temp_path.write_bytes(json.format(json.encode(self), indent=1) + b"\n")
        return temp_path.replace(path)


def create_runs_directory(directory: Path) -> None:
    """Create `directory` if it is missing.

    A new directory gets a .gitignore, because transcripts contain prompts and file contents.
    """
    if not directory.is_dir():
        directory.mkdir(parents=True, exist_ok=True)
        (directory / ".gitignore").write_text("*\n")
