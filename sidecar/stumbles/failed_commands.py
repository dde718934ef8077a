"""Find commands that do not work in this project, and the commands that replaced them."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from sidecar.findings.startup_errors import CommandError, CommandErrorKind
from sidecar.stumbles.command_errors import classify_command_error, is_transient
from sidecar.stumbles.recovery import RecoverySpan, is_quotable
from sidecar.stumbles.shell_parser import InvocationCache, ShellInvocation
from wrappers.episode import Episode
from wrappers.project_root import find_project_root
from wrappers.tool_calls import ToolCall

MAX_REPLACEMENT_DISTANCE = 20  # in tool calls, from a failed command to its replacement

_REASONS_BY_ERROR_KIND = {
    CommandErrorKind.NOT_FOUND: "is not found",
    CommandErrorKind.NO_PROJECT: "finds no project",
    CommandErrorKind.NO_IMPORT: "cannot import what it uses",
    CommandErrorKind.OTHER: "does not work",
}
_ENVIRONMENT_CHANGE_PATTERN = re.compile(
    r"\b(install|sync|npm (i|ci)|(uv|yarn|pnpm|poetry|bun|cargo|apk) add|-m venv|uv venv|chmod"
    r"|ln -s|git (checkout|switch|pull|stash|clone))\b(?<!no-sync)(?<!no-install)"
)
_WORKTREE_PATTERN = re.compile(r".*/\.claude/worktrees/[^/]+")


def find_recovery_spans(
    episode: Episode, failure_indexes: list[int], invocations: InvocationCache
) -> Iterator[RecoverySpan]:
    """Yield a span for each command at `failure_indexes` that a working command replaced."""
    errors_by_index = {}
    for index in failure_indexes:
        if error := classify_command_error(invocations.tool_calls[index]):
            errors_by_index[index] = error
    for index, error in errors_by_index.items():
        failed = _find_failed_invocation(invocations[index], error)
        if not failed:
            continue
        replacement = _find_replacement(failed, index, errors_by_index, invocations)
        if not replacement:
            continue
        # If the same command passes earlier or later, the command was not the cause.
        passed_invocations = invocations.iter_passed_invocations()
        if any(_is_same_command(passed, failed, error) for passed in passed_invocations):
            continue
        if is_transient(failed.tool_call):
            continue
        if rules_by_label := _build_rule(failed, replacement, error, _find_root(episode)):
            yield RecoverySpan(
                rules_by_label,
                start_call_number=failed.tool_call.model_call_number,
                end_call_number=replacement.tool_call.model_call_number,
            )


def _find_replacement(
    failed: ShellInvocation,
    failure_index: int,
    errors_by_index: dict[int, CommandError],
    invocations: InvocationCache,
) -> ShellInvocation | None:
    """Return the first invocation after `failure_index` that replaces `failed` and works."""
    tool_calls = invocations.tool_calls
    error = errors_by_index[failure_index]
    end_index = min(failure_index + MAX_REPLACEMENT_DISTANCE, len(tool_calls))
    for index in range(failure_index + 1, end_index):
        if _can_resolve_error(tool_calls[index], failed, error):
            return None
        if index in errors_by_index and errors_by_index[index].kind != CommandErrorKind.OTHER:
            # This command does not work in the project either.
            continue
        call_number = tool_calls[index].model_call_number
        if call_number > 0 and call_number == failed.tool_call.model_call_number:
            # The model requested both commands together, before it saw the failure.
            continue
        for candidate in invocations[index]:
            if not _is_replacement(candidate, failed, error):
                continue
            # It may pass at any point in the run, because it may first report a failing test.
            for passed in invocations.iter_passed_invocations():
                if passed.execution_key == candidate.execution_key:
                    return candidate
    return None


def _find_root(episode: Episode) -> str:
    """Return the project root of `episode`, whose conversation may begin in a subdirectory.

    The file system is consulted only for a transcript in a harness's history, because a copied
    transcript may be from another machine.
    """
    # Match a worktree by its path, because it may have been deleted.
    if match := _WORKTREE_PATTERN.match(episode.folder):
        return match[0]
    return str(find_project_root(Path(episode.folder))) if episode.project else episode.folder


def _find_failed_invocation(
    candidates: list[ShellInvocation], error: CommandError
) -> ShellInvocation | None:
    """Return the invocation that caused `error`, among the `candidates` of one command line."""
    if error.kind == CommandErrorKind.NO_OPTION:
        candidates = [c for c in candidates if c.category and _has_option(c, error.culprit)]
    elif error.culprit:
        candidates = [c for c in candidates if error.culprit in c.command_prefix.split()]
    elif len(candidates) > 1:
        candidates = [c for c in candidates if c.is_check]
    is_ambiguous = len(candidates) > 1 and not error.culprit
    return candidates[0] if candidates and not is_ambiguous else None


def _is_same_command(
    invocation: ShellInvocation, failed: ShellInvocation, error: CommandError
) -> bool:
    """Return whether `invocation` matches `failed` in every respect that could cause `error`."""
    if invocation.execution_key != failed.execution_key:
        return False
    if error.kind == CommandErrorKind.OTHER and not failed.is_check:
        # A wrapper may work for other programs, so compare the wrapped program too.
        return invocation.arguments[:1] == failed.arguments[:1]
    return error.kind != CommandErrorKind.NO_OPTION or _has_option(invocation, error.culprit)


def _can_resolve_error(tool_call: ToolCall, failed: ShellInvocation, error: CommandError) -> bool:
    """Return whether `failed` might work after `tool_call`, such as an installation or an edit."""
    if _ENVIRONMENT_CHANGE_PATTERN.search(tool_call.text):
        return True
    # An edit cannot supply a program that is missing from PATH.
    program = failed.command_prefix.split()[0]
    if error.culprit == program and "/" not in program:
        return False
    return tool_call.is_edit or tool_call.kind == "other"


def _is_replacement(
    candidate: ShellInvocation, failed: ShellInvocation, error: CommandError
) -> bool:
    """Return whether `candidate` does the job of `failed` in a way that avoids `error`."""
    is_same_execution = candidate.execution_key == failed.execution_key
    if error.kind == CommandErrorKind.NO_OPTION:
        return is_same_execution and not _has_option(candidate, error.culprit)
    if is_same_execution:
        return False
    if failed.is_wrapper_of(candidate):
        is_wrapper_error = error.kind in (CommandErrorKind.NOT_FOUND, CommandErrorKind.OTHER)
        return is_wrapper_error and candidate.has_passed
    is_same_tool = candidate.canonical_name == failed.canonical_name
    if error.kind == CommandErrorKind.NO_IMPORT:
        # Other files may pass only because they import other modules.
        return is_same_tool and candidate.operands == failed.operands
    if error.kind == CommandErrorKind.OTHER:
        # The cause is unknown, so nothing else may differ.
        return (
            is_same_tool
            and candidate.working_directory == failed.working_directory
            and candidate.arguments == failed.arguments
            and candidate.has_passed
            and candidate.is_check
        )
    if is_same_tool:
        return True
    category = candidate.category
    return bool(category) and category == failed.category


def _has_option(invocation: ShellInvocation, option: str) -> bool:
    return any(argument.partition("=")[0] == option for argument in invocation.arguments)


def _build_rule(
    failed: ShellInvocation, replacement: ShellInvocation, error: CommandError, root: str
) -> dict[str, str]:
    """Return {label: rule} for running `replacement` instead of `failed`.

    Return {} if the rule cannot quote them safely: a prohibition with no alternative is no use.
    """
    old_command = _format_command(failed, replacement, root)
    new_command = _format_command(replacement, failed, root)
    if failed.is_wrapper_of(replacement):
        old_command += f" {replacement.command_prefix}"
    directory = _to_relative_path(replacement.working_directory, root)
    has_changed_directory = failed.working_directory != replacement.working_directory
    # Another directory may have other scripts and other modules.
    is_directory_specific = (
        directory != "."
        and error.kind != CommandErrorKind.NO_OPTION
        and error.culprit != old_command.split()[0]
    )
    if root and _to_relative_path(failed.working_directory, root).startswith(".."):
        return {}
    # `is_quotable` accepts an option only after a program name, so "x" is a placeholder for one.
    quoted_texts = [old_command, new_command, f"x {error.culprit}".strip()]
    if has_changed_directory or is_directory_specific:
        quoted_texts.append(directory)
    if not all(map(is_quotable, quoted_texts)):
        return {}

    if error.kind == CommandErrorKind.NO_OPTION:
        rule = f"Run `{new_command}` without `{error.culprit}`, which it does not accept here."
        return {f"{failed.tool} has no {error.culprit}": rule}
    old_program, *old_arguments = old_command.split()
    new_program, *new_arguments = new_command.split()
    is_python_missing = error.kind == CommandErrorKind.NOT_FOUND and "python" in error.culprit
    if is_python_missing and old_arguments == new_arguments:
        old_command = old_program
        new_command = new_program
    subject = old_program if error.culprit == old_program else old_command
    if has_changed_directory:
        return _format_directory_change_rule(new_command, subject, error.kind, directory)
    if new_command == old_command:
        return {}
    scope = directory if is_directory_specific else None
    return _format_replacement_rule(new_command, subject, error.kind, scope)


def _format_replacement_rule(
    command: str, subject: str, kind: CommandErrorKind, directory: str | None
) -> dict[str, str]:
    """Return {label: rule} for running `command` instead of `subject`, in `directory` if set."""
    reason = _REASONS_BY_ERROR_KIND[kind]
    if directory is None:
        return {f"{subject} {kind}": f"Run `{command}`; `{subject}` {reason} here."}
    rule = f"In the folder `{directory}`, run `{command}`; `{subject}` {reason} there."
    return {f"{subject} {kind} in {directory}": rule}


def _format_directory_change_rule(
    command: str, subject: str, kind: CommandErrorKind, directory: str
) -> dict[str, str]:
    """Return {label: rule} for running `command` from `directory`, as `subject` fails elsewhere."""
    if directory == ".":
        label = f"{subject} {kind} outside the root"
        location = "the project's root"
    else:
        label = f"{subject} {kind} outside {directory}"
        location = f"the folder `{directory}`"
    reason = _REASONS_BY_ERROR_KIND[kind]
    return {label: f"Run `{command}` from {location}; elsewhere `{subject}` {reason}."}


def _format_command(invocation: ShellInvocation, other: ShellInvocation, root: str) -> str:
    """Return the command of `invocation`, with paths relative to `root`.

    Its arguments, and any setup that it shares with `other`, are omitted as specific to the task.
    """
    setup = [word for word in invocation.setup if word not in other.setup]
    command = " ".join([*setup, invocation.command_prefix])
    return command.replace(f"{root}/", "") if root else command


def _to_relative_path(directory: str, root: str) -> str:
    return posixpath.relpath(directory, root) if root and directory.startswith("/") else directory
