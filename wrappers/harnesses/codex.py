"""Launch Codex.

The developer_instructions setting carries the injected text and the run id, which identifies the
run's rollout file.
"""

import json
import subprocess
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from wrappers.episode import Episode, parse_timestamp
from wrappers.harnesses.arguments import CommandArguments, join_paragraphs, split_names
from wrappers.harnesses.base import UNCONFINED_FLAG, AgentHarness, LaunchContext
from wrappers.reader_protocol import ReadCursor
from wrappers.readers.codex import read_episodes
from wrappers.readers.codex_files import read_session_header
from wrappers.readers.codex_payloads import RolloutLine
lazy from wrappers.harnesses import codex_writer

_INSTRUCTIONS_KEY = "developer_instructions"

_VALUE_OPTIONS = split_names("""
    -c --config --enable --disable --remote --remote-auth-token-env --env -m --model
    --local-provider -p --profile -s --sandbox -C --cd --add-dir -a --ask-for-approval --color
    --thread-source --cyber-access-program --output-schema -o --output-last-message
    --effort --verbosity --reasoning-summary --service-tier
""")
_VARIADIC_OPTIONS = ("-i", "--image")
_UTILITY_SUBCOMMANDS = split_names("""
    agents review login logout mcp mcp-server plugin app-server remote-control completion
    update doctor sandbox debug queue archive delete migrate-rollouts migrate-nfs-db unarchive
    apply cloud exec-server features help
""")
_EXEC_UTILITY_SUBCOMMANDS = split_names("review help")
_UNVERIFIABLE_FLAGS = ("--cloud", "--remote", "--worktree")


class CodexHarness(AgentHarness):
    """The harness for the `codex` command."""

    name = "codex"

    def parse_arguments(self) -> None:
        command_line = CommandArguments(
            self.arguments, _VALUE_OPTIONS, variadic_options=_VARIADIC_OPTIONS
        )
        self.command_line = command_line
        positionals = command_line.positionals
        self.is_headless = positionals[:1] in (["exec"], ["e"])
        if self.is_headless:
            positionals = positionals[1:]
        # The first positional is either a subcommand or the prompt.
        first_positional, *operands = positionals or [""]
        utilities = _EXEC_UTILITY_SUBCOMMANDS if self.is_headless else _UTILITY_SUBCOMMANDS
        prints_information = command_line.has_option("-h", "--help", "-V", "--version")
        self.is_agent_run = not (first_positional in utilities or prints_information)
        self.unverifiable_flag = command_line.find_first_option(*_UNVERIFIABLE_FLAGS)
        self.is_resumed = first_positional in ("resume", "fork")
        self.thread_id = ""
        if self.is_resumed and operands and not command_line.has_option("--last"):
            self.thread_id = operands.pop(0)
        self.task_text = " ".join(operands) if self.is_resumed else first_positional
        self.working_directory = (Path.cwd() / command_line.get_value("-C", "--cd")).resolve()
        self.codex_home = self.resolve_home_directory("CODEX_HOME", ".codex")

    def build_task_arguments(self, prompt: str, model: str, temp_directory: Path) -> list[str]:
        """Pass the defaults as -c settings, because Codex rejects a flag that the user repeats."""
        is_unconfined = self.command_line.has_option(UNCONFINED_FLAG)
        sandbox_mode = "danger-full-access" if is_unconfined else "workspace-write"
        arguments = ["exec", "-c", f"sandbox_mode={sandbox_mode}"]
        arguments += ["-c", "skills.include_instructions=false"]
        # This hides API keys from the agent's commands.
        arguments += ["-c", "shell_environment_policy.ignore_default_excludes=false"]
        if model and not self.command_line.has_option("-m", "--model"):
            arguments += ["-m", model]
        if not self.command_line.has_option("--skip-git-repo-check"):
            arguments.append("--skip-git-repo-check")
        user_arguments = self.arguments.copy()
        if self.is_headless:
            del user_arguments[self.command_line.find_by_name("")[0].start]
        arguments += [argument for argument in user_arguments if argument != UNCONFINED_FLAG]
        return [*arguments, "--", prompt]

    def detect_sandbox_error(self) -> str:
        if self.command_line.has_option(UNCONFINED_FLAG):
            return ""
        command = [*self.program, "sandbox", "--", "true"]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        if result.returncode == 0:
            return ""
        last_line = result.stderr.decode(errors="replace").strip().split("\n")[-1]
        return f"`codex sandbox -- true` fails ({last_line}); fix that error"

    def build_command(self, launch_context: LaunchContext) -> list[str]:
        arguments = self.arguments
        if self.is_resumed and self.task_text not in ("", "-"):
            # A resumed thread keeps its original instructions, so the prompt carries the feedback.
            prompt = self.command_line.find_by_name("")[-1]
            feedback = launch_context.retry_feedback
            arguments = self.command_line.append_to_value(prompt, feedback).argv
        instructions = join_paragraphs(
            self._load_user_instructions(),
            launch_context.injected_text,
            _format_run_marker(launch_context.run_id),
        )
        toml_string = json.dumps(instructions, ensure_ascii=False).replace("\x7f", r"\u007f")
        override = ["-c", f"{_INSTRUCTIONS_KEY}={toml_string}"]
        # Insert it after the user's last -c. A -c after a later subcommand discards earlier ones.
        user_overrides = self.command_line.find_by_name("-c", "--config")
        index = max((option.end for option in user_overrides), default=0)
        arguments = [*arguments[:index], *override, *arguments[index:]]
        if not (self.is_headless or self.command_line.has_option("--no-daemon")):
            # The daemon would keep editing files after the TUI exits, while the verifier runs.
            arguments.insert(0, "--no-daemon")
        return [*self.program, *arguments]

    def collect_episodes(self, launch_context: LaunchContext, exit_code: int) -> list[Episode]:
        started_at = launch_context.started_at
        rollouts = sorted(self.codex_home.glob("sessions/*/*/*/rollout-*.jsonl"))
        headers = _read_main_thread_headers(rollouts, modified_since=started_at)
        run_marker = _format_run_marker(launch_context.run_id).encode()
        marked_paths = [path for path in headers if run_marker in path.read_bytes()]
        resumed_paths = [] if marked_paths else self._find_resumed_rollout(headers, started_at)
        turns = _read_turns(marked_paths or resumed_paths)
        new_turns = [turn for turn in turns if turn.started >= started_at]
        if new_turns and resumed_paths:
            parent_id = headers[resumed_paths[0]].payload.forked_from_id
            if parent_id:
                # Codex does not copy the parent's history, and so its offer stamps, into a fork.
                all_rollouts = [*rollouts, *self.codex_home.glob("sessions/*/*/*/*.jsonl.zst")]
                parent_turns = _read_turns([p for p in all_rollouts if parent_id in p.name])
                parent_stamps = [stamp for turn in parent_turns for stamp in turn.stamps]
                new_turns[-1].stamps = parent_stamps + new_turns[-1].stamps
        is_resumed = bool(resumed_paths) or (self.is_resumed and not marked_paths)
        return self.merge_turns(new_turns, exit_code, is_resumed=is_resumed)

    def build_command_without_tools(self, temp_directory: Path) -> list[str]:
        return codex_writer.build_codex_command(
            self.program, self.command_line, self.codex_home, self.env, temp_directory
        )

    def _find_resumed_rollout(
        self, headers: dict[Path, RolloutLine], started_at: float
    ) -> list[Path]:
        """Return the rollout of the earlier thread that this command resumed, if unambiguous."""
        if not self.is_resumed and self.is_headless:
            return []
        earlier_sessions = {
            path: header.payload
            for path, header in headers.items()
            if parse_timestamp(header.timestamp) < started_at or header.payload.forked_from_id
        }
        paths = [
            path
            for path, session in earlier_sessions.items()
            if self.thread_id in (session.id, session.forked_from_id)
        ]
        if not paths:
            cwd = str(self.working_directory)
            paths = [path for path, session in earlier_sessions.items() if session.cwd == cwd]
        return self.select_matching_transcript(paths)

    def _load_user_instructions(self) -> str:
        """Return the user's developer_instructions, from the last config layer that sets them.

        The injected value replaces them, so it must repeat them.
        """
        paths = [Path("/etc/codex/config.toml")]
        if not self.command_line.has_option("--ignore-user-config"):
            paths.append(self.codex_home / "config.toml")
            if profile := self.command_line.get_value("-p", "--profile"):
                paths.append(self.codex_home / f"{profile}.config.toml")
        layers = [_load_toml(path) for path in paths]
        layers += self._load_project_layers(layers)
        for option in self.command_line.find_by_name("-c", "--config"):
            key, _, value = option.value.partition("=")
            # Codex uses a value that is not valid TOML as a literal string.
            with suppress(tomllib.TOMLDecodeError):
                value = tomllib.loads(f"value = {value}")["value"]
            layers.append({key.strip(): value})
        for layer in reversed(layers):
            if _INSTRUCTIONS_KEY in layer:
                return str(layer[_INSTRUCTIONS_KEY])
        return ""

    def _load_project_layers(self, global_layers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Return the config layers from the repository root down to the working directory.

        Return none unless `global_layers` or --trust marks the project as trusted.
        """
        ancestors = [self.working_directory, *self.working_directory.parents]
        root_index = next((i for i, path in enumerate(ancestors) if (path / ".git").exists()), 0)
        directories = ancestors[root_index::-1]
        projects: dict[str, Any] = {}
        for layer in global_layers:
            projects.update(layer.get("projects", {}).items())
        # A linked git worktree is trusted if its main worktree is.
        is_trusted = any(
            projects.get(str(directory), {}).get("trust_level") == "trusted"
            for directory in [*directories, _find_main_worktree(ancestors[root_index])]
        )
        if not (is_trusted or self.command_line.has_option("--trust")):
            return []
        return [_load_toml(directory / ".codex/config.toml") for directory in directories]


def _format_run_marker(run_id: str) -> str:
    return f"Run: {run_id}"


def _read_main_thread_headers(
    rollouts: list[Path], modified_since: float
) -> dict[Path, RolloutLine]:
    """Return the session header of each recently modified rollout that is not a subagent's."""
    headers = {}
    for path in rollouts:
        if path.stat().st_mtime >= modified_since:
            header = read_session_header(path)
            if header and not header.payload.is_subagent:
                headers[path] = header
    return headers


def _read_turns(rollouts: list[Path]) -> list[Episode]:
    return [turn for path in rollouts for turn in read_episodes(path, ReadCursor())]


def _find_main_worktree(root: Path) -> Path:
    """Return the main worktree of the linked git worktree `root`, or else `root` itself."""
    git_file = root / ".git"
    link = git_file.read_text(errors="replace") if git_file.is_file() else ""
    main_worktree, _, _ = link.removeprefix("gitdir:").strip().partition("/.git/")
    return (root / main_worktree).resolve()


def _load_toml(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text(encoding="utf-8-sig")) if path.is_file() else {}
