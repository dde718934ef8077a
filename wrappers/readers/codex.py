"""Read Codex rollouts. A run is one turn and its subagents, which have their own rollout files."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import msgspec
from msgspec import Struct, field, structs

from wrappers.episode import (
    Episode,
    StopReason,
    TokenCounts,
    TokensByCall,
    extract_offer_stamps,
    extract_skill_names,
    merge_by_recency,
    parse_timestamp,
)
from wrappers.parsing.json_lines import iter_decoded_lines, restore_reader_state
from wrappers.reader_protocol import FileHeader, ParentFileReference, ReadCursor, ReaderItem
from wrappers.readers.codex_files import (
    find_codex_home,
    find_parent_rollout,
    iter_subagent_rollouts,
    read_session_header,
)
from wrappers.readers.codex_legacy import LegacyCallTracker
from wrappers.readers.codex_payloads import RolloutItem, RolloutLine, RolloutPayload, TokenUsage
from wrappers.readers.codex_user_messages import CodexMessageTracker
from wrappers.tool_calls import ToolCall
from wrappers.transcript import Transcript
lazy from wrappers.readers.codex_transcripts import TranscriptLine, TurnRecorder

HARNESS_NAME = "codex"

_UUID7_TIMESTAMP_PATTERN = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}(?=-7)")
_TRUNCATION_PATTERN = re.compile(r"…\d+ (?:tokens|chars) truncated…".encode())


class _RolloutState(Struct):
    """The parser state for one rollout. It is saved in the cursor between reads."""

    session_meta: RolloutPayload | None = None
    episode: Episode | None = None
    turn_id: str = ""
    tokens_by_call: TokensByCall = {}
    # Derived from running totals, which are the only usage that older Codex versions write.
    legacy_tokens_by_call: TokensByCall = {}
    total_tokens: TokenCounts = (0, 0)
    stamps: list[str] = []
    hook_stamps: list[str] = []  # from a hook, which drew these offers for this conversation
    loaded_skills: list[str] = []
    listed_skills: list[str] = []
    legacy_calls: LegacyCallTracker | None = None  # set if the rollout has no items for tool calls
    message_tracker: CodexMessageTracker = field(default_factory=CodexMessageTracker)

    def start_turn(self, line: RolloutLine, path: Path, task_origin_id: str) -> None:
        self.episode = Episode(
            HARNESS_NAME,
            started=parse_timestamp(line.timestamp),
            shows_text=True,
            follows=task_origin_id,
            trajectory=str(path),
        )
        if self.session_meta:
            self.episode.folder = self.session_meta.cwd
            if find_codex_home(path.resolve()):
                self.episode.project = self.session_meta.cwd
            if self.session_meta.history_mode != "paginated":
                self.legacy_calls = LegacyCallTracker(self.session_meta.cwd)
                self.episode.shows_statuses = True
        self.turn_id = line.payload.turn_id or ""
        self.tokens_by_call = {}
        self.legacy_tokens_by_call = {}

    def process_line(self, line: RolloutLine, raw: bytes) -> None:
        payload = line.payload
        episode = self.episode
        if episode and self.legacy_calls and payload.call_id:
            self._record_legacy_line(episode, self.legacy_calls, line)
        if line.type == "session_meta":
            self.session_meta = self.session_meta or payload
        elif payload.role in ("developer", "user") or payload.type.endswith("call_output"):
            # This text is input to the model, so it may contain offers and skills.
            stamps = _extract_complete_stamps(raw)
            self.stamps = merge_by_recency(self.stamps, stamps)
            if payload.role == "developer" and b'"hooks.additional_context"' in raw:
                self.hook_stamps = merge_by_recency(self.hook_stamps, stamps)
            elif b"<skills_instructions>" in raw:
                self.listed_skills = extract_skill_names(raw.decode(errors="replace"))
            elif payload.role == "user" and b"<skill>" in raw:
                skill_names = extract_skill_names(raw.decode(errors="replace"))
                self.loaded_skills = merge_by_recency(self.loaded_skills, skill_names[:1])
        elif not episode:
            return
        elif line.type == "token_usage_record" and payload.usage:
            call_id = payload.response_id or str(line.timestamp)
            self.tokens_by_call[call_id] = payload.usage.get_token_counts()
            self.total_tokens = (payload.thread_token_usage or TokenUsage()).get_token_counts()
            episode.id = episode.id or payload.response_id or ""
            episode.record_timestamp(parse_timestamp(line.timestamp))
        elif payload.type == "token_count" and payload.info and not self.tokens_by_call:
            total_tokens = payload.info.total_token_usage.get_token_counts()
            # Codex repeats this event with an unchanged total.
            if total_tokens != self.total_tokens:
                self.total_tokens = total_tokens
                call_tokens = payload.info.last_token_usage.get_token_counts()
                self.legacy_tokens_by_call[str(total_tokens)] = call_tokens
        elif line.type == "turn_context":
            episode.model = payload.model or episode.model
            if self.legacy_calls and payload.cwd:
                self.legacy_calls.working_directory = payload.cwd
        elif payload.type == "item_completed" and payload.item:
            for tool_call in self._record_item(episode, payload.item):
                tool_call.model_call_number = len(self.tokens_by_call or self.legacy_tokens_by_call)
                if payload.started_at_ms:
                    tool_call.timestamp = payload.started_at_ms / 1000
        elif payload.type == "turn_aborted":
            episode.ending = "interrupted"
        elif payload.type == "task_complete":
            episode.ending = classify_stop_reason(payload.error)
            episode.record_timestamp(parse_timestamp(line.timestamp))

    def _record_legacy_line(
        self, episode: Episode, tracker: LegacyCallTracker, line: RolloutLine
    ) -> None:
        """Add the tool call or the result in `line` to `episode`."""
        payload = line.payload
        if payload.type in ("function_call", "custom_tool_call"):
            # The usage of a model call follows the tool calls that it requests.
            call_number = len(self.tokens_by_call or self.legacy_tokens_by_call) + 1
            for tool_call in tracker.record_call(episode, payload):
                tool_call.model_call_number = call_number
                tool_call.timestamp = parse_timestamp(line.timestamp)
        elif payload.type.endswith(("call_output", "exec_command_end")):
            command = tracker.record_result(episode, payload)
            if command and command.exit_status == 0:
                skill_names = extract_loaded_skills(command.text)
                self.loaded_skills = merge_by_recency(self.loaded_skills, skill_names)

    def is_turn_inherited(self) -> bool:
        """Return whether the current turn is a copy from the thread that this one was forked from.

        Such a copy has the timestamps of the fork, and may end in the middle of the turn.
        """
        if not (self.session_meta and self.session_meta.forked_from_id):
            return False
        turn_time = _UUID7_TIMESTAMP_PATTERN.match(self.turn_id)
        fork_time = _UUID7_TIMESTAMP_PATTERN.match(self.session_meta.id or "")
        return bool(turn_time and fork_time and turn_time[0] < fork_time[0])

    def _record_item(self, episode: Episode, item: RolloutItem) -> list[ToolCall]:
        """Add the tool calls of a completed `item` to `episode`, and return them."""
        episode.shows_statuses |= not self.legacy_calls
        if item.type == "FileChange" and item.status not in ("failed", "declined"):
            changes = item.changes if isinstance(item.changes, dict) else {}
            return [_record_edit(episode, *change) for change in (changes or {"": None}).items()]
        if item.type == "McpToolCall":
            return [episode.add_tool_call(ToolCall("other"))]
        if item.type != "CommandExecution":
            return []
        command = item.command[-1] if isinstance(item.command, list) else item.command
        working_directory = unquote(str(item.cwd or "").removeprefix("file://"))
        tool_call = episode.ran(command, working_directory)
        exit_status = None if item.status == "declined" else item.exit_code
        tool_call.ended(exit_status, item.aggregated_output)
        if item.exit_code == 0:
            skill_names = extract_loaded_skills(str(command))
            self.loaded_skills = merge_by_recency(self.loaded_skills, skill_names)
        return [tool_call]

    def build_episode(self, path: Path) -> Episode | None:
        """Return a snapshot of the current turn, including its subagents."""
        if not self.episode:
            return None
        thread_id = (self.session_meta.id or "") if self.session_meta else ""
        episode = structs.replace(self.episode, listed=self.listed_skills)
        episode.id = episode.id or self.turn_id or f"{thread_id} {episode.started}"
        total_tokens = None if episode.is_aborted else self.total_tokens
        episode.aliases = [build_alias_id(thread_id, total_tokens)]
        calls = dict(self.tokens_by_call or self.legacy_tokens_by_call)
        stamps: list[str] = []
        loaded_skills: list[str] = []
        episode.subagent_episodes = []
        for subagent in _read_subagents(path, thread_id).get(self.turn_id, ()):
            calls |= subagent.tokens_by_call
            stamps = merge_by_recency(stamps, subagent.stamps)
            loaded_skills = merge_by_recency(loaded_skills, subagent.loaded_skills)
            if subagent_episode := subagent.episode:
                episode.helped_until = max(episode.helped_until, subagent_episode.ended)
                costs = list(map(sum, subagent.tokens_by_call.values()))
                tool_calls = _sort_tool_calls(subagent_episode)
                episode.subagent_episodes.append(Episode("", actions=tool_calls, costs=costs))
        episode.add_model_calls(list(calls.values()))
        episode.stamps = merge_by_recency(merge_by_recency(stamps, self.stamps), self.hook_stamps)
        episode.loaded = merge_by_recency(loaded_skills, self.loaded_skills)
        episode.actions = _sort_tool_calls(episode)
        return episode


def _sort_tool_calls(episode: Episode) -> list[ToolCall]:
    """Return the tool calls by start time. Items can overlap, and are written as they end."""
    return sorted(episode.actions, key=lambda tool_call: tool_call.timestamp)


def recognises(head: FileHeader) -> bool:
    return any(head.has_fields("payload", type=kind) for kind in ("session_meta", "event_msg"))


def read(head: FileHeader, cursor: ReadCursor) -> Iterator[ReaderItem]:
    path = Path(head.path)
    if session_id := _read_parent_session_id(path):
        yield ParentFileReference(find_parent_rollout(path, session_id))
    else:
        yield from read_episodes(path, cursor)


def read_transcripts(head: FileHeader) -> Iterator[Transcript]:
    path = Path(head.path)
    if not _read_parent_session_id(path):
        recorder = TurnRecorder()
        for episode in _iter_turns(path, ReadCursor(), TranscriptLine, recorder.record_line):
            yield recorder.build_transcript(episode.run_id)


def read_episodes(path: Path, cursor: ReadCursor) -> Iterator[Episode]:
    """Yield an episode for each turn of the rollout at `path`, resuming at `cursor`."""
    return _iter_turns(path, cursor, RolloutLine)


def _iter_turns[T: RolloutLine](
    path: Path, cursor: ReadCursor, line_type: type[T], on_line: Callable[[T], None] | None = None
) -> Iterator[Episode]:
    """Yield an episode for each turn, after passing exactly its lines to `on_line`."""
    state = restore_reader_state(str(path), _RolloutState, cursor)
    _read_subagents.cache_clear()
    for line, raw in iter_decoded_lines(path, line_type, cursor):
        if line.payload.type == "task_started":
            task_origin_id = ""
            if episode := state.build_episode(path):
                if episode.ending == "unfinished":
                    episode.ending = "interrupted"
                if not state.is_turn_inherited():
                    yield episode
                task_origin_id = episode.get_task_origin_id()
            state.start_turn(line, path, task_origin_id)
        state.process_line(line, raw)
        if state.episode and state.session_meta:
            state.message_tracker.record_line(line, state.episode, state.session_meta.id or "")
        if on_line:
            on_line(line)
    cursor.reader_state = msgspec.msgpack.encode(state)
    if not state.is_turn_inherited() and (episode := state.build_episode(path)):
        yield episode


def _extract_complete_stamps(raw: bytes) -> list[str]:
    """Return the offer ids in the line `raw` that precede any text that Codex has cut out."""
    stamps = extract_offer_stamps(raw)
    if stamps and (match := _TRUNCATION_PATTERN.search(raw)):
        return extract_offer_stamps(raw[: match.start()])
    return stamps


def _read_parent_session_id(path: Path) -> str | None:
    """Return the id of the session that the rollout at `path` is a subagent of, if any."""
    header = read_session_header(path)
    return header.payload.session_id if header and header.payload.is_subagent else None


def build_alias_id(thread_id: str, total_tokens: TokenCounts | None) -> str:
    """Build an id from the only values that a rollout and `exec --json` output both contain."""
    return f"{thread_id} {total_tokens}"


def classify_stop_reason(error: object) -> StopReason:
    """Return the stop reason of a turn that ended with `error`, which may be None."""
    if not error:
        return "finished"
    return "limit" if re.search(r"(?i)context.?window", str(error)) else "provider error"


def extract_loaded_skills(command: str) -> list[str]:
    """Return the skills whose files `command` reads. Codex has no tool that loads a skill."""
    skill_names = extract_skill_names(command)
    return skill_names if skill_names and re.search(r"\b(cat|sed -n|head|nl)\b", command) else []


@lru_cache(maxsize=1)
def _read_subagents(path: Path, thread_id: str) -> dict[str, list[_RolloutState]]:
    """Return the state of each subagent of `thread_id`, grouped by the parent's turn id."""
    subagents_by_turn: dict[str, list[_RolloutState]] = {}
    for subagent_path in iter_subagent_rollouts(path, thread_id):
        states_by_turn: dict[str, _RolloutState] = {}
        # Lines before the first root_turn_id go to a state that is discarded.
        state = _RolloutState()
        for line, raw in iter_decoded_lines(subagent_path, RolloutLine, ReadCursor()):
            if turn_id := line.payload.root_turn_id:
                if turn_id not in states_by_turn:
                    states_by_turn[turn_id] = _RolloutState(state.session_meta)
                    states_by_turn[turn_id].start_turn(line, subagent_path, task_origin_id="")
                    subagents_by_turn.setdefault(turn_id, []).append(states_by_turn[turn_id])
                state = states_by_turn[turn_id]
            state.process_line(line, raw)
    return subagents_by_turn


def _record_edit(episode: Episode, path: str, change: object) -> ToolCall:
    """Add the FileChange `change` of `path` to `episode`, and return its tool call."""
    tool_call = episode.edited(path)
    match change:
        case {"type": "add", "content": str(content)}:
            tool_call.new_text = content
        case {"type": "delete", "content": str(content)}:
            tool_call.old_text = content
            tool_call.new_text = ""
        case {"unified_diff": str(diff)}:
            lines = diff.splitlines(keepends=True)
            tool_call.old_text = "".join(line[1:] for line in lines if line[0] in " -")
            tool_call.new_text = "".join(line[1:] for line in lines if line[0] in " +")
    return tool_call
