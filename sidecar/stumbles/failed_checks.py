"""Find checks that failed because of the agent's own edit, and passed after the agent fixed it."""

import re
from collections.abc import Iterator
from posixpath import basename

from sidecar.findings import Diagnostic, extract_findings
from sidecar.stumbles.check_rules import (
    TYPE_CHECKERS,
    build_autofix_rule,
    build_diagnostic_rule,
    get_tool_name,
    is_recognized_diagnostic,
    is_static_diagnostic,
)
from sidecar.stumbles.command_errors import has_failed, is_transient
from sidecar.stumbles.recovery import RecoverySpan
from sidecar.stumbles.shell_parser import InvocationCache, ShellInvocation
from wrappers.tool_calls import ToolCall

MAX_LABELS_PER_FAILURE = 3  # a failure with more labels is not one recurring mistake

_TEST_FILE_PATTERN = re.compile(
    r"(?:^|[/\s])(?:test_[^/\s]*|conftest\.py|[^/\s]*[_.](?:test|spec)\.\w+)(?:\s|$)"
    r"|(?:^|[/\s])(?:tests?|__tests__|spec)/"
)


class FailedCheckAnalyzer:
    """Find the recoveries from failed checks in one run. Every index refers to `tool_calls`."""

    def __init__(self, invocations: InvocationCache) -> None:
        self.tool_calls = invocations.tool_calls
        self.checks: list[list[ShellInvocation]] = []  # the checks that each tool call ran
        self.edit_indexes: list[int] = []
        self.failure_indexes: list[int] = []
        for index, tool_call in enumerate(self.tool_calls):
            checks = [invocation for invocation in invocations[index] if invocation.is_check]
            self.checks.append(checks)
            if tool_call.is_edit or tool_call.kind == "other":
                self.edit_indexes.append(index)
            if checks and has_failed(tool_call):
                self.failure_indexes.append(index)
        self._diagnostics_by_index: dict[int, list[Diagnostic]] = {}
        self._preexisting_labels: set[str] = set()

    def find_recovery_spans(self) -> Iterator[RecoverySpan]:
        for failure_index in self.failure_indexes:
            pass_index = self._find_pass_index(failure_index)
            if pass_index is None or not self._list_edits(after=-1, before=failure_index):
                continue
            if is_transient(self.tool_calls[failure_index]):
                continue
            if span := self._build_span(failure_index, pass_index):
                yield span

    def _build_span(self, failure_index: int, pass_index: int) -> RecoverySpan | None:
        """Return the span from a failed check to its fix, or None if it has no usable label."""
        rules_by_label: dict[str, str] = {}
        end_call_number = 0
        edits = self._list_edits(after=failure_index, before=pass_index + 1)
        autofix = self._find_autofix(failure_index, pass_index)
        # Parsing the output is the slow step, so skip it unless something could be the fix.
        if edits or autofix:
            for diagnostic in self._list_new_diagnostics(failure_index):
                fix = _find_fix(diagnostic, edits, autofix)
                if fix and is_recognized_diagnostic(diagnostic):
                    for label, rule in build_diagnostic_rule(diagnostic, autofix).items():
                        rules_by_label[label] = rules_by_label.get(label) or rule
                    end_call_number = max(end_call_number, fix.model_call_number + 1)
        # If an autofix alone was the fix, the rule needs no parsed diagnostics.
        is_autofix_only = not rules_by_label and not edits
        if autofix and is_autofix_only and self._is_new_style_failure(failure_index):
            rules_by_label = build_autofix_rule(autofix)
            end_call_number = autofix.tool_call.model_call_number + 1
        if not 0 < len(rules_by_label) <= MAX_LABELS_PER_FAILURE:
            return None
        return RecoverySpan(
            rules_by_label,
            start_call_number=self.tool_calls[failure_index].model_call_number,
            end_call_number=min(end_call_number, self.tool_calls[pass_index].model_call_number),
        )

    def _list_new_diagnostics(self, failure_index: int) -> list[Diagnostic]:
        """Return the diagnostics at `failure_index` whose labels only the agent's edits caused.

        A label that has been reported in code that the agent had not edited either existed
        before the run, or comes from using a compiler to list what a change affects.
        """
        for index in self.failure_indexes:
            if index > failure_index or index in self._diagnostics_by_index:
                continue
            diagnostics = extract_findings(self.tool_calls[index].output)
            self._diagnostics_by_index[index] = diagnostics
            for diagnostic in diagnostics:
                if not self._is_caused_by_agent(diagnostic, index):
                    self._preexisting_labels.add(diagnostic.label)
        return [
            diagnostic
            for diagnostic in self._diagnostics_by_index[failure_index]
            if diagnostic.label not in self._preexisting_labels
        ]

    def _is_caused_by_agent(self, diagnostic: Diagnostic, failure_index: int) -> bool:
        if not is_static_diagnostic(diagnostic):
            return self._is_test_regression(failure_index)
        # In test-first development, a new test is expected to fail to compile.
        is_in_test = bool(_TEST_FILE_PATTERN.search(diagnostic.location)) or all(
            check.category == "test" for check in self.checks[failure_index]
        )
        if is_in_test and get_tool_name(diagnostic) in TYPE_CHECKERS:
            return False
        for edit_index in self.edit_indexes:
            if edit_index >= failure_index:
                break
            if _is_edit_of(self.tool_calls[edit_index], diagnostic):
                # An earlier check may have reported the diagnostic, with a pipe masking its status.
                return not self._has_masked_check(before=edit_index)
        return False

    def _has_masked_check(self, before: int) -> bool:
        """Return whether an earlier line exited with 0 without proving that its check passed."""
        return any(
            check.tool_call.exit_status == 0 and not check.has_passed
            for checks in self.checks[:before]
            for check in checks
        )

    def _is_test_regression(self, failure_index: int) -> bool:
        """Return whether the same tests passed earlier, and only non-test files changed since."""
        for index in reversed(range(failure_index)):
            if all(self._has_passed_at(check, index) for check in self.checks[failure_index]):
                return _has_only_non_test_edits(self._list_edits(after=index, before=failure_index))
        return False

    def _has_passed_at(self, check: ShellInvocation, index: int) -> bool:
        return any(
            _is_same_check(check, other) and other.has_passed for other in self.checks[index]
        )

    def _find_pass_index(self, failure_index: int) -> int | None:
        """Return the index by which every check at `failure_index` has passed, if they all do."""
        pending_names = {check.canonical_name for check in self.checks[failure_index]}
        for index in range(failure_index + 1, len(self.checks)):
            tool_call = self.tool_calls[index]
            for check in self.checks[index]:
                # After `|| true` or `;`, only the output shows that a check passed.
                if check.has_passed or (tool_call.exit_status == 0 and tool_call.has_clean_output):
                    pending_names.discard(check.canonical_name)
            if not pending_names:
                return index
        return None

    def _find_autofix(self, failure_index: int, pass_index: int) -> ShellInvocation | None:
        """Return the first autofix after `failure_index`, up to and including `pass_index`."""
        for checks in self.checks[failure_index + 1 : pass_index + 1]:
            for check in checks:
                if check.is_autofix:
                    return check
        return None

    def _is_new_style_failure(self, failure_index: int) -> bool:
        """Return whether a linter or formatter, run without autofix, reported an edited file.

        Return False if any check had already failed before the first edit.
        """
        if self.failure_indexes[0] < self.edit_indexes[0]:
            return False
        style_checks = [
            check for check in self.checks[failure_index] if check.category in ("lint", "format")
        ]
        if not style_checks or any(check.is_autofix for check in style_checks):
            return False
        edits = self._list_edits(after=-1, before=failure_index)
        file_names = {basename(edit.text) for edit in edits if edit.kind == "edit"}
        output = self.tool_calls[failure_index].output
        return any(name in output for name in file_names if name)

    def _list_edits(self, after: int, before: int) -> list[ToolCall]:
        """Return the edits strictly between the indexes `after` and `before`."""
        return [self.tool_calls[index] for index in self.edit_indexes if after < index < before]


def _find_fix(
    diagnostic: Diagnostic, edits: list[ToolCall], autofix: ShellInvocation | None
) -> ToolCall | None:
    """Return the tool call, among `edits` and `autofix`, that fixed `diagnostic`.

    A test failure has no fix if there was no edit (the test was flaky), or if a test file was
    edited (the test was out of date).
    """
    if not is_static_diagnostic(diagnostic):
        return edits[0] if _has_only_non_test_edits(edits) else None
    for edit in edits:
        if _is_edit_of(edit, diagnostic):
            return edit
    return autofix.tool_call if autofix else None


def _is_same_check(check: ShellInvocation, other: ShellInvocation) -> bool:
    return (
        check.canonical_name == other.canonical_name
        and check.working_directory == other.working_directory
        and check.operands == other.operands
    )


def _is_edit_of(edit: ToolCall, diagnostic: Diagnostic) -> bool:
    """Return whether `edit` names the file of `diagnostic`."""
    path = diagnostic.location.replace("../", "")
    if not path:
        return False
    suffix = path if edit.kind == "edit" and not path.startswith("/") else basename(path)
    return bool(re.search(rf"(?<![\w.-]){re.escape(suffix)}(?![\w.])", edit.text))


def _has_only_non_test_edits(edits: list[ToolCall]) -> bool:
    """Return whether `edits` is not empty, and each has a known target that is not a test."""
    if not edits:
        return False
    return all(edit.text and not _TEST_FILE_PATTERN.search(edit.text) for edit in edits)
