"""Find the command with which a project runs one of its tools.

The command comes from the verifier and from the task files and scripts that it runs. It never
comes from the verifier's output, in which any text can be planted.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

MAX_COMMAND_LENGTH = 70

_LAUNCHER = (
    r"(?:(?:uv|poetry|pdm|hatch|pipenv|pixi) run|(?:npm|pnpm|yarn) exec|uvx|npx|bunx|pnpm|yarn)"
    r" (?:-[\w=.-]+ (?:\w[\w.-]* )?)*(?:python[\d.]* -m )?"
    r"|(?:[\w.-]+/)*python[\d.]* -m |(?:[\w.-]+/)+"
)
_COMMAND_START = r"(?:^|[;&|(])[ \t@+-]*(?:\w+=\S* +)*"
_PLAIN_ARGUMENTS = r"(?: [\w./=,:-]+)*"
# Arguments that may be specific to one task: a source file, or a variable's value.
_TASK_VALUE = r"\.(?:pyi?|[cm]?[jt]sx?|go|rs)\b| \w+="
_RUNNER_CALL = (
    rf"(?:{_LAUNCHER})?(?:make|just|npm|pnpm|yarn|bun|tox|nox|pre-commit|prek|poe|turbo|nx)"
    rf"{_PLAIN_ARGUMENTS}"
)
_LAUNCHERS_BY_PACKAGE_MANAGER = {"npm": "npx", "pnpm": "pnpm exec", "yarn": "yarn", "bun": "bunx"}
_MAKE_RULE = r"^([\w./-]+) *:(?!=)(.*(?:\n\t.*)*)"
_MAKE_VARIABLE = r"^(\w+) *[:?]*= *(.*)"


class _Package(Struct):
    scripts: dict[str, str] = {}


class _Task(Struct):
    """The verifier, or a script or make target that it may run."""

    shell_text: str
    package_manager: str = ""  # set only for a script in package.json
    name: str = ""


class ProjectCommands(Struct, frozen=True):
    """A `verifier` command and the `directory` in which it runs, if that is known."""

    verifier: str = ""
    directory: Path | None = None

    def find_check_command(self, command: str) -> str:
        """Return how the project runs the check `command`, with its arguments, or ""."""
        for task, match in self._iter_calls(command):
            if task.package_manager:
                return f"{task.package_manager} run {task.name}"
            call = f"{match['launcher'] or ''}{command}"
            arguments = match["arguments"] if match["end"] is not None else ""
            is_reusable = not re.search(_TASK_VALUE, arguments)
            is_short = len(call + arguments) <= MAX_COMMAND_LENGTH
            return call + arguments if is_reusable and is_short else call
        return ""

    def add_launcher(self, command: str) -> str:
        """Return `command` after the launcher that the project uses for its program, or ""."""
        program, _, subcommand = command.partition(" ")
        for task, match in self._iter_calls(program):
            launcher = match["launcher"] or ""
            if task.package_manager and not launcher and self._is_node_dependency(program):
                launcher = f"{_LAUNCHERS_BY_PACKAGE_MANAGER[task.package_manager]} "
            # The program may need its options, as in `node --import=tsx --test`.
            options = re.match(rf"(?: --\S+(?: \w\S*)??)*?(?= {subcommand}\b)", match["arguments"])
            if subcommand and options and len(options[0]) <= MAX_COMMAND_LENGTH:
                return f"{launcher}{program}{options[0]} {subcommand}"
            return launcher + command
        return ""

    def get_runner_command(self, allow_partial: bool) -> str:
        """Return the verifier's calls of task runners, such as `make lint`, or "".

        Its other commands may contain a task's answer, or name a script that does. If it has any,
        the result is "" unless `allow_partial` is true.
        """
        commands = [command.strip() for command in self.verifier.split("&&")]
        runner_calls = [
            command
            for command in commands
            if re.fullmatch(_RUNNER_CALL, command) and not re.search(_TASK_VALUE, command)
        ]
        result = " && ".join(runner_calls)
        is_usable = allow_partial or runner_calls == commands
        return result if is_usable and len(result) <= MAX_COMMAND_LENGTH else ""

    def _is_node_dependency(self, program: str) -> bool:
        """Return whether `program` is installed in `directory`. npx would download any other."""
        return bool(self.directory and (self.directory / "node_modules/.bin" / program).exists())

    def _iter_calls(self, command: str) -> Iterator[tuple[_Task, re.Match[str]]]:
        """Yield each task that runs `command`, with the match of that call."""
        pattern = (
            rf"{_COMMAND_START}(?P<launcher>{_LAUNCHER})?{re.escape(command)}(?![\w./:-])"
            rf"(?P<arguments>{_PLAIN_ARGUMENTS})(?P<end> *(?:$|[;&|)]))?"
        )
        for task in self._list_reachable_tasks():
            match = re.search(pattern, task.shell_text, re.M)
            if match and len(match["launcher"] or "") <= MAX_COMMAND_LENGTH:
                yield task, match

    def _list_reachable_tasks(self) -> list[_Task]:
        """Return the verifier and the tasks that it names, directly or not, nearest first."""
        tasks = [_Task(self.verifier)]
        tasks_by_name: dict[tuple[str, str], _Task] = {}
        visited_keys: set[tuple[str, str]] = set()
        for task in tasks:  # the loop appends to the list
            if manager := re.search(r"\b(?:npm|pnpm|yarn|bun)\b", task.shell_text):
                tasks_by_name = self._load_package_scripts(manager[0]) | tasks_by_name
            if re.search(r"\bmake\b", task.shell_text):
                tasks_by_name |= self._load_make_targets()
            for word in re.findall(r"[\w./:-]+", task.shell_text):
                if script := self._load_shell_script(word):
                    tasks_by_name["shell", word] = script
                for key in sorted(tasks_by_name.keys() - visited_keys):
                    if key[1] == word:
                        visited_keys.add(key)
                        tasks.append(tasks_by_name[key])
        return tasks

    def _load_package_scripts(self, package_manager: str) -> dict[tuple[str, str], _Task]:
        try:
            scripts = msgspec.json.decode(self._read_file("package.json"), type=_Package).scripts
        except msgspec.DecodeError:
            return {}
        return {
            ("package", name): _Task(text, package_manager, name) for name, text in scripts.items()
        }

    def _load_make_targets(self) -> dict[tuple[str, str], _Task]:
        """Return the Makefile's rules, with the variables that it assigns expanded."""
        text = self._read_file("Makefile")
        for name, value in reversed(re.findall(_MAKE_VARIABLE, text, re.M)):
            text = text.replace(f"$({name})", value).replace(f"${{{name}}}", value)
        return {("make", name): _Task(rule) for name, rule in re.findall(_MAKE_RULE, text, re.M)}

    def _load_shell_script(self, path: str) -> _Task | None:
        text = self._read_file(path) if "/" in path or path.endswith(".sh") else ""
        is_script = path.endswith(".sh") or re.match(r"#!.*sh\b", text)
        return _Task(text) if is_script else None

    def _read_file(self, path: str) -> str:
        """Return the text of the regular file `path` in `directory`, or ""."""
        with suppress(OSError):
            if self.directory and (self.directory / path).is_file():
                return (self.directory / path).read_text(encoding="utf-8", errors="replace")
        return ""
