"""`Episode`, one run as its harness recorded it, and the helpers that readers use to build one."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from bayes.hashing import compute_digest
from bayes.trajectory import MANAGED_RUN_ID_PREFIX, NonNegativeInt
from wrappers.tool_calls import ToolCall, normalize_command
from wrappers.transcript import VerifierEvidence

MAX_TOOL_CALLS = 2000  # per run; the oldest are dropped

Timestamp = Annotated[float, Meta(ge=0, le=1e11)]
StopReason = Literal["finished", "limit", "provider error", "interrupted", "crashed", "unfinished"]
# "rejection" comes with a rejected tool call, and "interrupt" follows an interrupted turn.
UserMessageKind = Literal["prompt", "rejection", "interrupt"]
TokenCounts = tuple[int, int]  # input tokens, output tokens
TokensByCall = dict[str, TokenCounts]  # keyed by the id of the model's reply

OFFER_STAMP_PATTERN = re.compile(rb"Offer: (ba-[0-9a-f]{12})")
# A stamp counts only at the start of a line, optionally after a line number. This excludes
# stamps in the output of grep or diff.
_LINE_START_PATTERN = re.compile(rb"(?:\\n|\n|\d(?:\\t|\||\xe2\x86\x92)) *\Z")
_SKILL_FILE_PATTERN = re.compile(r"([\w-]+)/SKILL\.md")


class UserMessage(Struct, frozen=True):
    """Text that a person typed in a conversation. It is not redacted."""

    text: str
    kind: UserMessageKind
    context: str  # part of the agent's preceding text or tool call
    conversation_id: str
    timestamp: float
    key: str  # the same in every copy and fork of the transcript


class Episode(Struct):
    """One run, as its harness recorded it.

    Lists are in order of appearance. Times are Unix timestamps in seconds, or 0 if unknown.
    Reader plug-ins depend on the names and order of the fields, and on `ran` and `edited`.
    """

    harness: str
    id: str = ""  # assigned by the harness; the same in every copy and fork of the transcript
    ending: StopReason = "unfinished"
    task_id: str = ""
    context: str = ""
    model: str = ""
    input_tokens: NonNegativeInt = 0  # includes cached tokens
    output_tokens: NonNegativeInt = 0
    turns: NonNegativeInt = 0
    started: Timestamp = 0
    ended: Timestamp = 0
    score: float | None = None  # from a verifier
    aliases: list[str] = []  # the ids of this run in less detailed formats
    shows_text: bool = False  # whether `stamps`, `loaded` and `listed` are complete
    stamps: list[str] = []  # ids of the offers that reached the model
    loaded: list[str] = []  # names of the skills that reached the model
    listed: list[str] = []  # names of the skills that the agent could have loaded
    actions: list[ToolCall] = []
    shows_statuses: bool = False  # whether the harness records the exit status of commands
    costs: list[int] = []  # total tokens of each model call
    helped_until: Timestamp = 0  # last activity of a subagent; its tool calls are not in `actions`
    follows: str = ""  # id of the earlier run in the conversation that began this task
    folder: str = ""  # working directory at the start of the conversation
    patch: str | None = None  # digest of the submitted patch; "" if nothing was submitted
    project: str = ""  # project directory, if the transcript is in a multi-project history
    trajectory: str = ""  # path of the transcript
    attempt: str = ""  # distinguishes independent attempts at the task, such as epochs or trials
    arm: str = ""  # the experimental condition, if a batch compares several for one model
    evidence: VerifierEvidence | None = None  # from a verifier that failed the run
    record_key: str = ""  # the key of this run, if its file was stored as a plain record
    subagent_episodes: list[Episode] = []  # only their `actions` and `costs` are set
    user_messages: list[UserMessage] = []

    @property
    def run_id(self) -> str:
        return compute_run_id(self.harness, self.id)

    @property
    def alias_ids(self) -> list[str]:
        return [compute_run_id(self.harness, alias) for alias in self.aliases]

    @property
    def is_aborted(self) -> bool:
        """Whether the run stopped for a reason that is not evidence about a skill."""
        return self.ending in ("provider error", "interrupted", "crashed")

    @property
    def recent_commands(self) -> list[str]:
        """The last five commands, truncated to 100 characters.

        Truncation is at a word boundary, because redaction would not match a partial secret.
        """
        commands = [call.text for call in self.actions if call.kind == "command" and call.text]
        return [
            command if len(command) <= 100 else command[:100].rpartition(" ")[0]
            for command in commands[-5:]
        ]

    @property
    def has_untested_edits(self) -> bool:
        """Whether the agent ran no test after its last edit."""
        for tool_call in reversed(self.actions):
            if tool_call.is_test:
                return False
            if tool_call.is_edit:
                return True
        return False

    def add_model_calls(self, calls: Sequence[TokenCounts]) -> None:
        """Add model calls, each given as its input and output token counts."""
        self.turns += len(calls)
        self.input_tokens, self.output_tokens = sum_token_counts(
            calls, self.input_tokens, self.output_tokens
        )
        # Build a new list: readers call this on a shallow copy of the episode in progress.
        self.costs = [*self.costs, *map(sum, calls)]

    def record_timestamp(self, timestamp: float) -> None:
        """Set `ended`, and `started` if it is unset, to `timestamp`. Ignore a `timestamp` of 0."""
        self.started = self.started or timestamp
        self.ended = timestamp or self.ended

    def ran(self, command: object, working_directory: str = "") -> ToolCall:
        """Record a shell command. If its exit status is known, call `ended` on the result."""
        return self.add_tool_call(
            ToolCall("command", normalize_command(command), working_directory=working_directory)
        )

    def edited(self, path: object = "") -> ToolCall:
        """Record an edit of the file at `path`."""
        return self.add_tool_call(ToolCall("edit", str(path or "")))

    def add_tool_call(self, tool_call: ToolCall) -> ToolCall:
        """Set the timestamp and default model call number of `tool_call`, append and return it."""
        tool_call.model_call_number = tool_call.model_call_number or self.turns
        tool_call.timestamp = self.ended
        self.actions.append(tool_call)
        del self.actions[:-MAX_TOOL_CALLS]
        return tool_call

    def find_tool_call(self, tool_call_id: object) -> ToolCall | None:
        """Return the tool call with `tool_call_id`, among those of the last model call."""
        for tool_call in reversed(self.actions):
            if tool_call.id == tool_call_id:
                return tool_call
            if tool_call.model_call_number != self.actions[-1].model_call_number:
                break
        return None

    def get_task_origin_id(self) -> str:
        """Return `follows` for the conversation's next run. A task lasts until a git commit."""
        if any(call.exit_status == 0 and "git commit" in call.text for call in self.actions):
            return ""
        return self.follows or self.id


def compute_run_id(harness: str, episode_id: str) -> str:
    return MANAGED_RUN_ID_PREFIX + compute_digest(harness, episode_id, size_bytes=10)


def sum_token_counts(
    calls: Iterable[TokenCounts], input_tokens: int = 0, output_tokens: int = 0
) -> TokenCounts:
    """Return the token totals of `calls`, added to `input_tokens` and `output_tokens`."""
    for call_input_tokens, call_output_tokens in calls:
        input_tokens += call_input_tokens
        output_tokens += call_output_tokens
    return input_tokens, output_tokens


def merge_episodes(episodes: Sequence[Episode]) -> Episode:
    """Merge the turns of one conversation into one episode, which ends as the last turn did."""
    tool_calls: list[ToolCall] = []
    costs: list[int] = []
    aliases: list[str] = []
    for episode in episodes:
        for tool_call in episode.actions:
            call_number = tool_call.model_call_number + len(costs)
            tool_calls.append(structs.replace(tool_call, model_call_number=call_number))
        costs += episode.costs
        aliases += [episode.id, *episode.aliases]
    return structs.replace(
        episodes[-1],
        started=episodes[0].started,
        actions=tool_calls,
        costs=costs,
        input_tokens=sum(episode.input_tokens for episode in episodes),
        output_tokens=sum(episode.output_tokens for episode in episodes),
        turns=sum(episode.turns for episode in episodes),
        model=next((episode.model for episode in reversed(episodes) if episode.model), ""),
        aliases=aliases,
        subagent_episodes=[child for episode in episodes for child in episode.subagent_episodes],
    )


def extract_offer_stamps(content: object) -> list[str]:
    """Return the offer ids in `content`, which is a raw JSON line or any decoded value."""
    text = content if isinstance(content, bytes) else str(content).encode(errors="replace")
    # The line start is a separate pattern, because a search is many times faster when the pattern
    # begins with a literal.
    first_match = OFFER_STAMP_PATTERN.search(text)
    if not first_match:
        return []
    offer_ids = []
    for match in OFFER_STAMP_PATTERN.finditer(text, first_match.start()):
        position = match.start()
        if _LINE_START_PATTERN.search(text, max(0, position - 100), position):
            offer_ids.append(match[1].decode())
    return offer_ids


def extract_skill_names(text: str) -> list[str]:
    """Return the names of the skills whose SKILL.md paths appear in `text`."""
    return _SKILL_FILE_PATTERN.findall(text) if "SKILL.md" in text else []


def merge_by_recency(earlier: list[str], later: list[str]) -> list[str]:
    """Concatenate `earlier` and `later`, keeping only the last occurrence of each item."""
    if not later:
        return earlier
    return list(reversed(dict.fromkeys(reversed(earlier + later))))


def compute_patch_digest(patch: str) -> str:
    """Return a digest of `patch` that ignores line endings, or "" if `patch` is blank."""
    normalized = patch.strip().replace("\r\n", "\n")
    return compute_digest(normalized.encode(errors="replace")) if normalized else ""


def parse_timestamp(value: object) -> float:
    """Convert the ISO 8601 `value` to a Unix timestamp. Return 0 if it is invalid."""
    try:
        return datetime.fromisoformat(str(value)).timestamp()
    except ValueError:
        return 0
