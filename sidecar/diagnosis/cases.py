"""`RunCase`: the redacted text of one run, in the sections that a model reads."""

import re
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Literal

from msgspec import Struct, json

from bayes import Trajectory
from bayes.trajectory import STOP_REASON_KEY
from sidecar.diagnosis.eligibility import describe_label
from sidecar.findings.tool_calls import is_read_only_tool
from wrappers.tool_calls import ToolCall, normalize_command
from wrappers.transcript import ToolUse, Transcript, VerifierEvidence

StepKind = Literal["user", "agent", "call", "write", "result", "error", "harness"]

_EDITOR_COMMANDS = ("create", "str_replace", "insert")
_FAILURE_PATTERN = re.compile(
    r"^(?:Traceback|FAILED|\w*Error:)|(?:exit|return) ?(?:code|status)\W{1,3}[1-9]", re.MULTILINE
)
_ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Step(Struct, frozen=True):
    """One message, tool call or tool result."""

    kind: StepKind
    text: str


class RunCase(Struct, frozen=True):
    """One run. No field shows which rules it received."""

    task_id: str
    instructions: str  # the system prompt, and the user's own instruction files
    task: str
    steps: tuple[Step, ...]
    diff: str
    evidence: str
    expected: str
    tool_names: tuple[str, ...]

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing from which to diagnose the run."""
        return not (self.steps or self.diff or self.evidence or self.expected)

    def join_steps(self, *kinds: StepKind) -> str:
        """Return the text of the steps of `kinds`, or of all steps if there are no `kinds`."""
        return "\n".join(step.text for step in self.steps if not kinds or step.kind in kinds)


def build_case(
    run: Trajectory, transcript: Transcript, user_text: str, remove_offers: Callable[[str], str]
) -> RunCase:
    """Return the case of `run`. `transcript` and `user_text` must already be redacted."""

    def clean_text(text: str) -> str:
        text = _ANSI_ESCAPE_PATTERN.sub("", remove_offers(text))
        return re.sub(r"\s*\n", "\n", text).strip()

    steps = [Step(kind, clean_text(text)) for kind, text in _iter_steps(transcript)]
    steps = [step for step in steps if step.text]
    task_steps = list(takewhile(lambda step: step.kind == "user", steps))
    del steps[: len(task_steps)]
    if steps and run.metadata.get(STOP_REASON_KEY) == "limit":
        steps.append(Step("harness", "The run ended at the harness's step or time limit."))
    evidence = transcript.evidence or VerifierEvidence()
    tool_uses = (*transcript.iter_tool_uses(), *(evidence.expected_tool_uses or ()))
    return RunCase(
        task_id=run.task_id,
        instructions=f"{clean_text(transcript.system_prompt)}\n{user_text}".strip(),
        task="\n".join(step.text for step in task_steps),
        steps=tuple(steps),
        diff=clean_text(transcript.diff),
        evidence=clean_text(_format_evidence(evidence, run, transcript.final_answer)),
        expected=_format_expected(evidence),
        tool_names=tuple(dict.fromkeys(tool_use.name for tool_use in tool_uses)),
    )


def _iter_steps(transcript: Transcript) -> Iterator[tuple[StepKind, str]]:
    for message in transcript.messages:
        yield "agent" if message.role == "assistant" else "user", message.text
        for tool_use in message.tool_uses:
            yield "write" if _is_write(tool_use) else "call", _format_call(tool_use)
            result = tool_use.result or ""
            is_error = tool_use.is_error or _FAILURE_PATTERN.search(result[:200] + result[-500:])
            yield "error" if is_error else "result", result


def _find_command(tool_use: ToolUse) -> str:
    """Return the shell command or editor operation of `tool_use`, or "" if it has none."""
    arguments = tool_use.arguments
    if isinstance(arguments, dict):
        return str(arguments.get("command") or arguments.get("cmd") or "")
    return arguments if isinstance(arguments, str) else ""


def _is_write(tool_use: ToolUse) -> bool:
    """Return whether `tool_use` may have changed a file or a record."""
    command = _find_command(tool_use)
    if not command or "patch" in tool_use.name:
        return not is_read_only_tool(tool_use.name)
    return command in _EDITOR_COMMANDS or ToolCall("command", normalize_command(command)).is_edit


def _format_call(tool_use: ToolUse) -> str:
    arguments = tool_use.arguments
    if isinstance(arguments, dict):
        arguments = ", ".join(f"{name}={_format_value(item)}" for name, item in arguments.items())
    return f"{tool_use.name}({_format_value(arguments or '')})"


def _format_value(value: object) -> str:
    return value if isinstance(value, str) else json.encode(value).decode()


def _format_evidence(evidence: VerifierEvidence, run: Trajectory, final_answer: str) -> str:
    """Return what the verifier reported, or else the messages of the labels of `run`."""
    parts = [evidence.explanation, evidence.output]
    if not any(parts):
        parts = [describe_label(run, label) for label in run.failure_modes] or [run.feedback]
    if evidence.actual and evidence.actual != final_answer:
        parts.append(f"The answer that was compared: {evidence.actual}")
    return "\n".join(dict.fromkeys(filter(None, parts)))


def _format_expected(evidence: VerifierEvidence) -> str:
    parts = []
    if evidence.expected_tool_uses is not None:
        calls = [use for use in evidence.expected_tool_uses if not is_read_only_tool(use.name)]
        parts.append("Exactly these calls that change state:" if calls else "No change of state.")
        parts += map(_format_call, calls)
    if evidence.expected is not None:
        prefix = "And this information in a reply: " if parts else ""
        parts.append(prefix + _format_value(evidence.expected))
    return "\n".join(parts)
