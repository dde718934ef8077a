"""`HistoryCollector`: what the audit needs from past runs, accumulated in one pass."""

import re
from collections import defaultdict
from itertools import takewhile

from msgspec import Struct

from sidecar.audit.claims import Command, is_instance_of, split_commands
from sidecar.core import redaction
from sidecar.findings.startup_errors import MAX_OUTPUT_LINES, match_command_error
from sidecar.stumbles.masked_failures import unmask_failure
from sidecar.stumbles.shell_parser import parse_invocations
from wrappers.episode import Episode, extract_skill_names
from wrappers.reader_protocol import ParsedRun
from wrappers.tool_calls import ToolCall

MAX_SAMPLED_RUNS = 24
MAX_SAMPLED_STEPS = 40  # the last ones of a run
MAX_COMMAND_WORDS = 6

_PLAIN_WORD_PATTERN = re.compile(r"[\w:=.-]{1,40}")
_SUBCOMMAND_ERROR_PATTERN = re.compile(
    r"""(?i)(?:unrecognized|unknown|invalid|no such) (?:sub)?command:? ["'`]([\w:-]+)"""
)
_SKILL_DIRECTORY_PATTERN = re.compile(r"skills/([\w-]+)/")


class RunSummary(Struct, gc=False):
    """The facts about one run that determine which instructions it could have read."""

    harness: str
    started_at: float
    listed_skills: frozenset[str] | None  # None if the harness does not record loaded skills


class CommandFailures(Struct):
    """The runs in which one command could not start."""

    times_by_run_id: dict[str, float] = {}
    error_line: str = ""


class SampledRun(Struct):
    """The last commands and edits of a run, which are not redacted yet."""

    started_at: float
    steps: list[str]


class HistoryCollector:
    """Observes runs, of which several files may hold a copy, and keeps no tool output."""

    def __init__(self) -> None:
        self.runs: dict[str, RunSummary] = {}  # by run id
        self.used_skills: set[str] = set()
        self.failures: dict[Command, CommandFailures] = defaultdict(CommandFailures)
        self.samples: dict[str, SampledRun] = {}  # the latest runs that edit a file, by run id
        self._pass_times: dict[str, float] = {}  # the latest, by the first words of a command
        self._skill_lists: dict[frozenset[str], frozenset[str]] = {}  # shared between runs

    def observe_run(self, parsed_run: ParsedRun) -> None:
        """Accumulate `parsed_run`, whose episode must still have its tool calls."""
        episode = parsed_run.episode
        if not episode:
            return
        run_id = episode.run_id
        listed = frozenset(episode.listed)
        listed = self._skill_lists.setdefault(listed, listed)
        self.runs[run_id] = RunSummary(
            episode.harness, episode.started, listed if episode.shows_text else None
        )
        self.used_skills.update(episode.loaded)
        for agent in (episode, *episode.subagent_episodes):
            for tool_call in agent.actions:
                if tool_call.kind == "command":
                    call = unmask_failure(tool_call) if tool_call.masked_output else tool_call
                    self._observe_command(run_id, call)
        self._sample_run(run_id, episode)

    def get_last_pass_time(self, command: Command) -> float:
        """Return when `command` last passed with any further arguments, or -1 if it never did."""
        times = (
            time
            for text, time in self._pass_times.items()
            if text.startswith(command[0]) and is_instance_of(tuple(text.split()), command)
        )
        return max(times, default=-1)

    def _observe_command(self, run_id: str, tool_call: ToolCall) -> None:
        self.used_skills.update(_SKILL_DIRECTORY_PATTERN.findall(tool_call.text))
        self.used_skills.update(extract_skill_names(tool_call.text))
        if rejection := _find_rejected_command(tool_call):
            command, error_line = rejection
            self.failures[command].times_by_run_id[run_id] = tool_call.timestamp
            self.failures[command].error_line = error_line
        elif tool_call.exit_status == 0:
            for invocation in parse_invocations(tool_call):
                if invocation.has_passed:
                    words = [*invocation.command_prefix.split(), *invocation.arguments]
                    text = " ".join(
                        filter(_PLAIN_WORD_PATTERN.fullmatch, words[:MAX_COMMAND_WORDS])
                    )
                    self._pass_times[text] = max(tool_call.timestamp, self._pass_times.get(text, 0))

    def _sample_run(self, run_id: str, episode: Episode) -> None:
        tool_calls = [call for call in episode.actions if call.kind != "other" and call.text]
        if not any(call.kind == "edit" for call in tool_calls):
            return
        steps = [_format_step(call, episode.folder) for call in tool_calls[-MAX_SAMPLED_STEPS:]]
        self.samples[run_id] = SampledRun(episode.started, steps)
        if len(self.samples) > MAX_SAMPLED_RUNS:
            del self.samples[min(self.samples, key=lambda key: (self.samples[key].started_at, key))]


def _format_step(tool_call: ToolCall, directory: str) -> str:
    text = tool_call.text.replace(f"{directory}/", "") if directory else tool_call.text
    if tool_call.kind == "command":
        return f"ran: {text}"
    return f"edited {text}: {(tool_call.new_text or '')[: redaction.MAX_INPUT_LENGTH]}"


def _find_rejected_command(tool_call: ToolCall) -> tuple[Command, str] | None:
    """Return the command up to the program, subcommand or option that its error names, if any.

    The line of that error is returned too. A check that runs and fails is not rejected.
    """
    output = tool_call.output
    if not output or output.count("\n") > MAX_OUTPUT_LINES:
        return None
    if match := _SUBCOMMAND_ERROR_PATTERN.search(output):
        culprit = match[1]
    elif error := match_command_error(output):
        culprit = error.culprit
    else:
        return None
    for command in split_commands(tool_call.text):
        words = [word.partition("=")[0] for word in command]
        if culprit in words:
            preceding_words = takewhile(
                re.compile(r"\w[\w:-]*").fullmatch, words[: words.index(culprit)]
            )
            error_line = next(line for line in output.splitlines() if culprit in line)
            return (*preceding_words, culprit), error_line
    return None
