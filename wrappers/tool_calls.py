"""`ToolCall`: one command or edit in an episode, with the result that the harness recorded."""

import re
from typing import Literal

from msgspec import Struct

MAX_COMMAND_LENGTH = 1000
MAX_OUTPUT_LENGTH = 8000

TEST_RUNNER_PATTERN = "pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|run[-_]?tests?"

_TEST_COMMAND_PATTERN = re.compile(
    rf"\b({TEST_RUNNER_PATTERN}|manage\.py test"
    r"|(go|cargo|make|npm|pnpm|yarn|bun|mvn|gradlew?|dotnet)( run)? (test|check)|bin/test"
    r"|(python[\d.]*|node|bash|sh) \S*(test|repro)\S*)\b"
)
_EDIT_COMMAND_PATTERN = re.compile(
    r"\b(sed|perl) -\w*i|\b(tee|git apply|apply_patch|patch -p)|(?<![-=\d<])>>? ?[\w./~]"
)
# Redirections to devices, temporary files, patches and logs are not edits.
_IGNORED_WRITE_PATTERN = re.compile(r"(>>?|\btee) ?(/dev/|/tmp/|\S*(patch|diff|log)\b)\S*")
# A fast prefilter, so that most commands skip the two slow patterns above.
_EDIT_HINT_PATTERN = re.compile(r">|sed|perl|tee|apply|patch")
# A word that may name a check. `sidecar.stumbles` parses the command to decide whether it does.
_CHECK_HINT_PATTERN = re.compile(
    rf"\b(?:{TEST_RUNNER_PATTERN}|tests?|(?:es|ox|py)?lint|(?:type)?check|build|vet|clippy|fmt"
    r"|format|ruff|flake8|biome|mypy|pyright|tsc|black|prettier)(?:\.sh|\.py)?(?![\w/.])"
)
_FILE_READER_PATTERN = re.compile(r"(?:cd \S+ && )?(?:cat|grep|rg|git|gh|ls|find|sed|head|tail) ")
# A pipe whose output is empty only if the command printed nothing.
_UNFILTERED_PIPE_PATTERN = re.compile(r"2>&1 \| (?:head|tail)[-\w ]*$")
# A count of zero, or an option in the command line that a task runner echoes.
_HARMLESS_TEXT_PATTERN = re.compile(r" (?:0 (?:fail|error)|--[\w-]+)")
_ERROR_KEYWORDS = (
    "not found",
    "no such",
    "no module",
    "no rule",
    "missing",
    "unknown",
    "unrecogni",
    "error",
    "fail",
    "denied",
    "usage:",
    "cannot",
)


class ToolCall(Struct, array_like=True, gc=False):
    """A shell command, a file edit, or a call to another tool that might change files."""

    kind: Literal["command", "edit", "other"]
    text: str = ""  # the command, or the path of the edited file
    id: str = ""
    model_call_number: int = 0  # the model call that requested it; 0 if unknown
    timestamp: float = 0
    working_directory: str = ""
    exit_status: int | None = None  # None if there is none, as for a denied or running command
    output: str = ""  # set only for a failed command
    has_clean_output: bool = False  # the output shows no failure that a pipe could have masked
    # For an edit, if the harness records them: the replaced text, and the text that replaces it.
    old_text: str | None = None
    new_text: str | None = None
    masked_output: str = ""  # set only for a check whose line exited with 0, as in `pytest | tail`

    def ended(self, status: object, output: object = "") -> None:
        """Record the command's exit `status`, and its `output` if it failed.

        The output of a successful command is discarded, because it may be the text of any file.
        The exception is a check whose own exit status is masked.
        """
        self.exit_status = status if isinstance(status, int) else None
        text = str(output or "")
        if self.exit_status:
            self.output = _truncate_output(text)
            return
        if not text:
            self.has_clean_output = bool(_UNFILTERED_PIPE_PATTERN.search(self.text))
            return
        excerpt = f"{text[:500]} {text[-500:]}".lower()
        if " 0 " in excerpt or " --" in excerpt:
            excerpt = _HARMLESS_TEXT_PATTERN.sub("", excerpt)
        self.has_clean_output = not any(map(excerpt.__contains__, _ERROR_KEYWORDS))
        if self.exit_status == 0 and self.may_mask_check:
            self.masked_output = _truncate_output(text)

    @property
    def may_mask_check(self) -> bool:
        """Whether this may be a check followed by a pipe, `||` or another command."""
        text = self.text
        if not ("|" in text or ";" in text or "\n" in text) or _FILE_READER_PATTERN.match(text):
            return False
        return bool(_CHECK_HINT_PATTERN.search(text))

    @property
    def is_test(self) -> bool:
        if self.kind != "command" or "<<" in self.text:
            return False
        return bool(_TEST_COMMAND_PATTERN.search(self.text))

    @property
    def is_edit(self) -> bool:
        """Whether this is an edit that did not fail, or a command that writes to a file."""
        if self.kind != "command":
            return self.kind == "edit" and not self.exit_status
        if not _EDIT_HINT_PATTERN.search(self.text):
            return False
        return bool(_EDIT_COMMAND_PATTERN.search(_IGNORED_WRITE_PATTERN.sub("", self.text)))


def _truncate_output(text: str) -> str:
    """Return `text`, without its middle if it exceeds `MAX_OUTPUT_LENGTH`."""
    if len(text) <= MAX_OUTPUT_LENGTH:
        return text
    half_length = MAX_OUTPUT_LENGTH // 2
    return f"{text[:half_length]}\n{text[-half_length:]}"


def normalize_command(command: object) -> str:
    """Return `command` as text, truncated to `MAX_COMMAND_LENGTH`.

    Everything after a line that opens a here-document is dropped, because it is file content.
    """
    text = str(command or "").strip()[:MAX_COMMAND_LENGTH]
    before, operator, after = text.partition("<<")
    return before + operator + after.partition("\n")[0]
