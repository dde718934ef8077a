"""Detect generated text in AGENTS.md that Codex does not read."""

from pathlib import Path

from sidecar.core import filesystem
from wrappers.episode import extract_offer_stamps
from wrappers.harnesses.instruction_files import (
    CODEX_INSTRUCTIONS_PATH,
    CODEX_MAX_INSTRUCTION_BYTES,
    CODEX_OVERRIDE_PATH,
    read_codex_instructions,
)


def describe_unread_block(root: Path) -> str:
    """Return why Codex does not read all the skills in AGENTS.md, or "" if it does."""
    content = filesystem.read_bytes_if_exists(root / CODEX_INSTRUCTIONS_PATH) or b""
    read_stamps = extract_offer_stamps(read_codex_instructions(root))
    if set(extract_offer_stamps(content)) <= set(read_stamps):
        return ""
    if (root / CODEX_OVERRIDE_PATH).is_file():
        return (
            f"{CODEX_INSTRUCTIONS_PATH}: Codex reads {CODEX_OVERRIDE_PATH} instead, so it does not "
            "get the skills; add that file to targets, or delete it"
        )
    return (
        f"{CODEX_INSTRUCTIONS_PATH}: the skills end after byte {CODEX_MAX_INSTRUCTION_BYTES:,}, "
        "where Codex stops reading; move the ba-sidecar block up, or shorten the file"
    )
