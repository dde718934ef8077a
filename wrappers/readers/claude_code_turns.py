"""Split a Claude Code transcript into turns, and build the episode of each."""

import re
import time
from math import inf
from operator import attrgetter
from pathlib import Path

from msgspec import Struct, field, structs

from wrappers.episode import (
    Episode,
    TokenCounts,
    TokensByCall,
    extract_offer_stamps,
    merge_by_recency,
    parse_timestamp,
    sum_token_counts,
)
from wrappers.readers.claude_code_messages import (
    INTERRUPT_PREFIX,
    SYNTHETIC_MODEL,
    ClaudeMessage,
    ContentBlock,
    ProgressData,
    SubagentLine,
    TranscriptAttachment,
    TranscriptLine,
)
from wrappers.readers.claude_code_subagents import SubagentRun, read_subagents
from wrappers.readers.claude_code_user_messages import ClaudeMessageTracker

HARNESS_NAME = "claude-code"
MAX_EARLIER_CALL_IDS = 3000  # more model calls than a subagent can inherit

_NON_PROMPT_PREFIXES = (
    "<local-command",
    "<bash-",
    "<task-notification",
    "<system-reminder",
    INTERRUPT_PREFIX,
)
_STOP_EVENT_SUBTYPES = ("turn_duration", "stop_hook_summary")
_SKILL_DIRECTORY_PATTERN = re.compile(r"Base directory for this skill: .*[/\\](.+)")
_get_type = attrgetter("type")


class _TurnState(Struct):
    """The turn that is being read."""

    episode: Episode
    session_id: str
    first_line_id: str
    prompt_ids: set[str] = set()
    tokens_by_call: TokensByCall = {}
    top_level_tokens_by_call: TokensByCall = {}  # of requests with iterations; for the alias
    # The subagents whose lines are in this transcript, as sidechain or progress lines.
    inline_subagents_by_id: dict[str, SubagentRun] = {}
    compaction_tokens: TokenCounts = (0, 0)  # these have no transcript line of their own
    is_awaiting_tool: bool = False
    may_be_finished: bool = False  # the last reply ends in text, and has no stop reason

    def is_run(self) -> bool:
        """Return False if the turn never called a model, as for a local command."""
        return bool(self.tokens_by_call) or self.episode.is_aborted

    def mark_stopped(self) -> None:
        """Give an unfinished turn its stop reason, if the model has replied."""
        if self.episode.ending == "unfinished" and self.tokens_by_call:
            self.episode.ending = "interrupted" if self.is_awaiting_tool else "finished"

    def record_subagent_line(
        self, agent_id: object, line: TranscriptLine | SubagentLine, working_directory: str | None
    ) -> None:
        key = str(agent_id or "")
        if key not in self.inline_subagents_by_id:
            self.inline_subagents_by_id[key] = SubagentRun()
        self.inline_subagents_by_id[key].process_line(line, working_directory or "")

    def find_subagents(self, path: Path, end_time: float = inf) -> list[SubagentRun]:
        """Return this turn's subagents, matched by prompt id, or by time if they have none."""
        return [
            subagent
            for subagent in read_subagents(path)
            if subagent.prompt_id in self.prompt_ids
            or (not subagent.prompt_id and self.episode.started <= subagent.started < end_time)
        ]


class TranscriptState(Struct):
    """The parser state for one transcript. It is saved in the cursor between reads."""

    is_in_history: bool = False
    turn: _TurnState | None = None
    working_directory: str = ""
    task_origin_id: str = ""
    persistent_stamps: list[str] = []  # from text that is sent with every model call
    hook_stamps: list[str] = []  # from a hook, which drew these offers for this conversation
    stamps: list[str] = []
    loaded_skills: list[str] = []
    listed_skills: list[str] = []
    earlier_call_ids: list[str] = []
    has_turn_origins: bool = False  # whether this transcript marks its prompts with turnOrigin
    is_compacted: bool = False
    is_fork: bool = False
    closed_turn_tokens: TokenCounts = (0, 0)
    unattributed_tokens: TokenCounts = (0, 0)  # the harness's total minus the tokens counted here
    message_tracker: ClaudeMessageTracker = field(default_factory=ClaudeMessageTracker)

    def process_line(self, line: TranscriptLine, raw: bytes, path: Path) -> Episode | None:
        """Apply `line`. If it starts a turn, return the episode of the turn that it closes."""
        closed_episode = None
        is_prompt = False
        line_type = line.type
        message = line.message
        if message is None:
            if line.attachment and line_type == "attachment":
                self.process_attachment(line.attachment, raw)
            elif line.subtype:
                self.process_system_event(line.subtype)
            elif line_type == "cost-state":
                self.process_totals(line, path)
            elif (
                self.turn
                and isinstance(data := line.data, ProgressData)
                and isinstance(data.message, SubagentLine)
            ):
                self.turn.record_subagent_line(data.agent_id, data.message, line.cwd)
        elif line_type == "assistant":
            self.process_reply(self.turn or self.start_turn(line, path), line, message)
        elif line_type == "user":
            blocks = message.get_blocks()
            if is_prompt := self.is_prompt(line, blocks):
                closed_episode = self.close_turn(path, parse_timestamp(line.timestamp))
                self.start_turn(line, path)
            if self.turn:
                self.process_user_line(self.turn, line, blocks, raw)
        if self.turn and line_type != "progress":
            self.message_tracker.record_line(line, self.turn.episode, is_prompt)
        return closed_episode

    def is_prompt(self, line: TranscriptLine, blocks: list[ContentBlock]) -> bool:
        """Return whether the user `line` starts a turn. Also update `has_turn_origins`."""
        if line.is_sidechain:
            return False
        if line.turn_origin:
            self.has_turn_origins = True
        elif self.has_turn_origins:
            return False
        if line.is_meta or line.is_compact_summary or "tool_result" in map(_get_type, blocks):
            return False
        return not (blocks and str(blocks[0].text).startswith(_NON_PROMPT_PREFIXES))

    def start_turn(self, line: TranscriptLine, path: Path) -> _TurnState:
        cwd = line.cwd or ""
        self.working_directory = self.working_directory or cwd
        episode = Episode(
            HARNESS_NAME,
            started=parse_timestamp(line.timestamp),
            shows_text=True,
            shows_statuses=True,
            follows=self.task_origin_id,
            folder=self.working_directory,
            project=cwd if self.is_in_history else "",
            trajectory=str(path),
        )
        self.turn = _TurnState(episode, line.session_id, line.uuid)
        return self.turn

    def process_reply(self, turn: _TurnState, line: TranscriptLine, message: ClaudeMessage) -> None:
        episode = turn.episode
        call_id = message.id or line.uuid
        if line.request_session_id not in (None, line.session_id):
            self.is_fork = True
        if line.is_sidechain:
            turn.record_subagent_line(line.agent_id, line, line.cwd)
        elif line.is_api_error_message:
            is_too_long = any("too long" in str(block.text) for block in message.get_blocks())
            episode.id = episode.id or call_id
            episode.ending = "limit" if is_too_long else "provider error"
        elif message.model != SYNTHETIC_MODEL:
            is_new_call = message.record_usage(turn.tokens_by_call, call_id)
            if message.usage and message.usage.iterations:
                turn.top_level_tokens_by_call[call_id] = message.usage.get_token_counts()
            episode.record_timestamp(parse_timestamp(line.timestamp))
            if message.record_tool_calls(episode, len(turn.tokens_by_call), line.cwd or ""):
                turn.is_awaiting_tool = True
            elif is_new_call:
                turn.is_awaiting_tool = False
            turn.may_be_finished = not message.stop_reason and message.ends_with_text()
            has_stopped = message.stop_reason in ("end_turn", "stop_sequence", "refusal")
            episode.ending = "finished" if has_stopped else "unfinished"
            episode.id = episode.id or call_id
            episode.model = message.model

    def process_attachment(self, attachment: TranscriptAttachment, raw: bytes) -> None:
        if raw and attachment.type == "hook_success":
            raw = bytes(attachment.content)  # the line also has stdout, which may be cut off
        if raw and (stamps := extract_offer_stamps(raw)):
            self.persistent_stamps = merge_by_recency(self.persistent_stamps, stamps)
            if attachment.type == "hook_additional_context":
                self.hook_stamps = merge_by_recency(self.hook_stamps, stamps)
        if attachment.type == "skill_listing":
            skill_names = list(map(str, attachment.names or ()))
            self.listed_skills = merge_by_recency(self.listed_skills, skill_names)
        elif self.turn and attachment.type == "max_turns_reached":
            self.turn.episode.ending = "limit"

    def process_system_event(self, subtype: object) -> None:
        if subtype == "compact_boundary":
            self.is_compacted = True
        elif subtype in _STOP_EVENT_SUBTYPES and self.turn and not self.turn.is_awaiting_tool:
            self.turn.mark_stopped()

    def process_user_line(
        self, turn: _TurnState, line: TranscriptLine, blocks: list[ContentBlock], raw: bytes
    ) -> None:
        if raw:
            self.stamps = merge_by_recency(self.stamps, extract_offer_stamps(raw))
        if line.prompt_id:
            turn.prompt_ids.add(line.prompt_id)
        if line.is_sidechain:
            turn.record_subagent_line(line.agent_id, line, line.cwd)
        for block in blocks:
            if block.tool_use_id:
                block.record_tool_result(turn.episode, line.tool_use_result)
            elif line.is_meta and (match := _SKILL_DIRECTORY_PATTERN.match(str(block.text))):
                self.loaded_skills = merge_by_recency(self.loaded_skills, [match[1].strip()])
            elif str(block.text).startswith(INTERRUPT_PREFIX) and not line.is_sidechain:
                turn.episode.ending = "interrupted"

    def process_totals(self, line: TranscriptLine, path: Path) -> None:
        """Reconcile the counted tokens with the session totals, which are written at exit.

        The totals are the only record of the model call that performs a compaction.
        """
        turn = self.turn
        if not turn:
            return
        turn.mark_stopped()
        usage_by_model = line.model_usage or {}
        reported_input, reported_output = sum_token_counts(
            usage.get_token_counts() for usage in usage_by_model.values()
        )
        calls = self._list_model_calls(turn, turn.find_subagents(path)) if turn.is_run() else []
        counted_input, counted_output = sum_token_counts(
            [*calls, turn.compaction_tokens, self.closed_turn_tokens]
        )
        excess_input = reported_input - counted_input
        excess_output = reported_output - counted_output
        if self.is_compacted and not self.is_fork:
            unattributed_input, unattributed_output = self.unattributed_tokens
            increase = (
                max(0, excess_input - unattributed_input),
                max(0, excess_output - unattributed_output),
            )
            turn.compaction_tokens = sum_token_counts([turn.compaction_tokens, increase])
        else:
            self.unattributed_tokens = (excess_input, excess_output)
        self.is_compacted = False

    def build_episode(self, path: Path, end_time: float = inf) -> Episode | None:
        """Return a snapshot of the current turn, or None if it is not a run."""
        turn = self.turn
        if not (turn and turn.is_run()):
            return None
        episode = structs.replace(
            turn.episode, loaded=self.loaded_skills, listed=self.listed_skills
        )
        episode.id = episode.id or turn.first_line_id
        top_level_calls = turn.tokens_by_call | turn.top_level_tokens_by_call
        top_level_counts = sum_token_counts(top_level_calls.values())
        episode.aliases = [build_alias_id(turn.session_id, *top_level_counts)]
        episode.stamps = merge_by_recency(self.persistent_stamps, self.stamps)
        subagents = turn.find_subagents(path, end_time)
        for subagent in subagents:
            episode.stamps = merge_by_recency(episode.stamps, subagent.stamps)
            episode.helped_until = max(episode.helped_until, subagent.ended)
        episode.stamps = merge_by_recency(episode.stamps, self.hook_stamps)
        episode.add_model_calls(self._list_model_calls(turn, subagents))
        episode.subagent_episodes = self._build_subagent_episodes(turn, subagents)
        compaction_input, compaction_output = turn.compaction_tokens
        episode.input_tokens += compaction_input
        episode.output_tokens += compaction_output
        return episode

    def build_last_episode(self, path: Path, idle_timeout_seconds: float) -> Episode | None:
        """Return the current turn, as finished if its final text is older than the timeout."""
        episode = self.build_episode(path)
        turn = self.turn
        if episode and turn and turn.may_be_finished and not turn.is_awaiting_tool:
            is_idle = 0 < episode.ended < time.time() - idle_timeout_seconds
            if is_idle and episode.ending == "unfinished":
                episode.ending = "finished"
        return episode

    def _list_model_calls(
        self, turn: _TurnState, subagents: list[SubagentRun]
    ) -> list[TokenCounts]:
        """Return the calls of `turn`, then those of `subagents` without any inherited history."""
        calls = list(turn.tokens_by_call.values())
        if turn.inline_subagents_by_id or subagents:
            subagent_calls: TokensByCall = {}
            for subagent in (*turn.inline_subagents_by_id.values(), *subagents):
                subagent_calls |= subagent.tokens_by_call
            inherited_ids = {*self.earlier_call_ids, *turn.tokens_by_call}
            for call_id, counts in subagent_calls.items():
                if call_id not in inherited_ids:
                    calls.append(counts)
        return calls

    def _build_subagent_episodes(
        self, turn: _TurnState, subagents: list[SubagentRun]
    ) -> list[Episode]:
        """Return an episode for each subagent. A call that is in several belongs to the first."""
        if not (subagents or turn.inline_subagents_by_id):
            return []
        episodes = []
        seen_call_ids = {*self.earlier_call_ids, *turn.tokens_by_call}
        for subagent in (*subagents, *turn.inline_subagents_by_id.values()):
            episodes.append(subagent.build_episode(seen_call_ids))
            seen_call_ids.update(subagent.tokens_by_call)
        return episodes

    def close_turn(self, path: Path, end_time: float) -> Episode | None:
        """End the current turn at `end_time`, and return its episode if it is a run."""
        turn = self.turn
        if not turn:
            return None
        turn.mark_stopped()
        episode = self.build_episode(path, end_time)
        if episode:
            turn_tokens = (episode.input_tokens, episode.output_tokens)
            self.task_origin_id = episode.get_task_origin_id()
        else:
            turn_tokens = turn.compaction_tokens
        self.closed_turn_tokens = sum_token_counts([self.closed_turn_tokens, turn_tokens])
        for subagent in turn.inline_subagents_by_id.values():
            self.earlier_call_ids += subagent.tokens_by_call
        self.earlier_call_ids += turn.tokens_by_call
        del self.earlier_call_ids[:-MAX_EARLIER_CALL_IDS]
        if self.is_compacted:
            # A compaction removes skill bodies from the model's context.
            self.stamps = []
            self.loaded_skills = []
        return episode


def build_alias_id(session_id: str, input_tokens: int, output_tokens: int) -> str:
    """Build an id from the only values that a run's transcript and JSON result both contain."""
    return f"{session_id} {input_tokens} {output_tokens}"
