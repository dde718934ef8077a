"""Read the subagent transcripts of a Claude Code session."""

import os
from collections.abc import Container
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field, structs

from wrappers.episode import (
    OFFER_STAMP_PATTERN,
    Episode,
    TokensByCall,
    extract_offer_stamps,
    parse_timestamp,
)
from wrappers.parsing.json_lines import iter_decoded_lines
from wrappers.reader_protocol import ReadCursor
from wrappers.readers.claude_code_messages import SYNTHETIC_MODEL, SubagentLine, TranscriptLine


class SubagentRun(Struct):
    """What one subagent adds to the turn that started it."""

    prompt_id: str = ""
    started: float = 0
    ended: float = 0
    tokens_by_call: TokensByCall = {}
    stamps: list[str] = []
    episode: Episode = field(default_factory=lambda: Episode(""))  # holds only the tool calls

    def process_line(self, line: TranscriptLine | SubagentLine, working_directory: str) -> None:
        """Record the usage and tool calls, or the tool results, in `line`."""
        message = line.message
        if not message:
            return
        if line.type == "user":
            for block in message.get_blocks():
                if block.tool_use_id:
                    block.record_tool_result(self.episode, line.tool_use_result)
        elif line.type == "assistant" and message.model != SYNTHETIC_MODEL:
            message.record_usage(self.tokens_by_call, message.id or line.uuid)
            message.record_tool_calls(self.episode, len(self.tokens_by_call), working_directory)

    def build_episode(self, inherited_ids: Container[str]) -> Episode:
        """Return the costs and tool calls, except those requested by the calls `inherited_ids`."""
        call_ids = list(self.tokens_by_call)
        tool_calls = [
            tool_call
            for tool_call in self.episode.actions
            if call_ids[tool_call.model_call_number - 1] not in inherited_ids
        ]
        costs = list(map(sum, self.tokens_by_call.values()))
        return structs.replace(self.episode, actions=tool_calls, costs=costs)


@lru_cache(maxsize=1)
def read_subagents(transcript_path: Path) -> list[SubagentRun]:
    """Return the subagents of the session at `transcript_path`. The result is cached."""
    subagents = []
    for directory, _, file_names in os.walk(transcript_path.with_suffix("") / "subagents"):
        for file_name in file_names:
            if file_name.endswith(".jsonl"):
                subagents.append(_read_subagent(Path(directory, file_name)))
    return subagents


def _read_subagent(path: Path) -> SubagentRun:
    subagent = SubagentRun()
    for line, raw in iter_decoded_lines(path, TranscriptLine, ReadCursor(), OFFER_STAMP_PATTERN):
        subagent.started = subagent.started or parse_timestamp(line.timestamp)
        if line.type == "user":
            # Keep the last prompt id, because an inherited history begins with older prompts.
            subagent.prompt_id = line.prompt_id or subagent.prompt_id
            subagent.stamps += extract_offer_stamps(raw)
        elif line.type == "assistant" and line.message and line.message.model != SYNTHETIC_MODEL:
            subagent.ended = parse_timestamp(line.timestamp)
        subagent.process_line(line, line.cwd or "")
    return subagent
