"""List the labels that a command's failure can have, to look up the rules that fix it."""

import re
from collections.abc import Iterator

from sidecar.core import redaction
from sidecar.findings.startup_errors import CommandError, CommandErrorKind, match_command_error
from sidecar.hooks.event import HookEvent
from sidecar.stumbles.command_errors import classify_command_error, has_failed, is_transient
from sidecar.stumbles.shell_parser import ShellInvocation, parse_invocations
from wrappers.tool_calls import ToolCall, normalize_command
lazy from sidecar.findings import extract_findings


def list_failure_labels(event: HookEvent) -> list[str]:
    """Return the possible labels of the shell command in `event`, or [] if it did not fail.

    A stumble's label has no prefix, and no suffix that names a directory.
    """
    tool_call = ToolCall("command", normalize_command(event.tool_input.get("command")))
    if match := re.match(r"Exit code (\d+)\n?", event.error):
        tool_call.ended(int(match[1]), event.error[match.end() :])
        error = classify_command_error(tool_call)
    else:
        # Codex reports no exit status, so only a recognized message shows a failure.
        tool_call.ended(1, event.tool_response)
        error = match_command_error(tool_call.output)
    if event.is_interrupt or not has_failed(tool_call) or is_transient(tool_call):
        return []
    invocations = parse_invocations(tool_call)
    labels: list[str] = []
    if error:
        for invocation in invocations:
            labels += _iter_command_labels(invocation, error)
    if tool_call.output and any(invocation.is_check for invocation in invocations):
        labels += (diagnostic.label for diagnostic in extract_findings(tool_call.output))
    return [redaction.sanitize_name(label) for label in dict.fromkeys(labels)]


def _iter_command_labels(invocation: ShellInvocation, error: CommandError) -> Iterator[str]:
    """Yield each label that `stumbles.failed_commands` can give `invocation` for `error`."""
    words = invocation.command_prefix.split()
    if error.kind is CommandErrorKind.NO_OPTION:
        yield f"{invocation.tool} has no {error.culprit}"
    elif error.culprit in ("", *words):
        subjects = [words, [*invocation.setup, *words], words + invocation.arguments[:1]]
        if error.culprit == words[0]:
            subjects.append(words[:1])
        yield from (f"{' '.join(subject)} {error.kind}" for subject in subjects)
