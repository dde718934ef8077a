"""Launch Claude Code.

--append-system-prompt carries the injected text, and --session-id names the transcript.
"""

import json
import re
import shutil
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from wrappers.episode import Episode
from wrappers.harnesses.arguments import CommandArguments, join_paragraphs, split_names
from wrappers.harnesses.base import UNCONFINED_FLAG, AgentHarness, LaunchContext
from wrappers.process.sandbox import is_sandbox_available
from wrappers.reader_protocol import ReadCursor
from wrappers.readers.claude_code import read_episodes

_APPEND_PROMPT_OPTION = "--append-system-prompt"
_SECRET_VARIABLE_PATTERN = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)(_|$)")
# Claude Code truncates a longer project directory name and adds a suffix.
_MAX_PROJECT_NAME_LENGTH = 200

_VALUE_OPTIONS = split_names("""
    --append-system-prompt --append-system-prompt-file
    --system-prompt --system-prompt-file --system-prompt-snapshot
    --agent --agents --autocompact --debug-file --effort --environment --fallback-model --model
    --input-format --output-format --json-schema --max-budget-usd --max-turns -n --name --settings
    --permission-mode --permission-prompts --permission-prompt-tool --plugin-dir --plugin-url
    --session-id --setting-sources
""")
_OPTIONAL_VALUE_OPTIONS = split_names("""
    -r --resume -d --debug --from-pr --prompt-suggestions --remote-control
""")
_VARIADIC_OPTIONS = split_names("""
    --add-dir --allowedTools --allowed-tools --disallowedTools --disallowed-tools --betas
    --file --mcp-config --tools
""")
_UTILITY_SUBCOMMANDS = split_names("""
    accept-program agents attach auth auto-mode config doctor gateway import install kill logs
    mcp plugin plugins purge respawn rm setup-token stop ultrareview update upgrade
""")
_UNVERIFIABLE_FLAGS = split_names("""
    --bg --background --cloud --desktop --environment --tmux -w --worktree
""")


class ClaudeCodeHarness(AgentHarness):
    """The harness for the `claude` command."""

    name = "claude-code"

    # `build_command` sets these for each attempt.
    session_id: str  # empty if Claude Code chooses the session to resume
    initial_transcript_sizes: dict[Path, int]

    def parse_arguments(self) -> None:
        command_line = CommandArguments(
            self.arguments, _VALUE_OPTIONS, _OPTIONAL_VALUE_OPTIONS, _VARIADIC_OPTIONS
        )
        self.command_line = command_line
        self.is_headless = command_line.has_option("-p", "--print")
        subcommand = next(iter(command_line.positionals), "")
        is_utility = not self.is_headless and subcommand in _UTILITY_SUBCOMMANDS
        prints_information = command_line.has_option("-h", "--help", "-v", "--version")
        self.is_agent_run = not (is_utility or prints_information)
        self.unverifiable_flag = command_line.find_first_option(*_UNVERIFIABLE_FLAGS)
        self.task_text = " ".join(command_line.positionals)
        self.is_resumed = command_line.has_option("-c", "--continue", "-r", "--resume", "--from-pr")
        self.is_forked = command_line.has_option("--fork-session")
        # A resumed conversation keeps its original system prompt.
        uses_snapshot = command_line.get_value("--system-prompt-snapshot") != "off"
        self.keeps_system_prompt = self.is_resumed and uses_snapshot
        self.config_directory = self.resolve_home_directory("CLAUDE_CONFIG_DIR", ".claude")

    def build_task_arguments(self, prompt: str, model: str, temp_directory: Path) -> list[str]:
        """Allow edits in the working directory and commands in the sandbox. Load no skills."""
        settings = json.dumps(self._build_settings())
        arguments = ["--permission-mode", "acceptEdits", "--settings", settings]
        if model:
            arguments += ["--model", model]
        arguments += [argument for argument in self.arguments if argument != UNCONFINED_FLAG]
        return [*arguments, "--disable-slash-commands", "-p", prompt]

    def detect_sandbox_error(self) -> str:
        if sys.platform != "linux" or self.command_line.has_option(UNCONFINED_FLAG, "--settings"):
            return ""
        missing_programs = [name for name in ("bwrap", "socat") if not shutil.which(name)]
        if missing_programs:
            return f"cannot find {' or '.join(missing_programs)}; install bubblewrap and socat"
        if not is_sandbox_available():
            return "bubblewrap cannot start; enable user namespaces"
        return ""

    def build_command(self, launch_context: LaunchContext) -> list[str]:
        command_line = self.command_line
        feedback = launch_context.retry_feedback
        feedback_arguments = []
        if self.keeps_system_prompt:
            if prompts := command_line.find_by_name(""):
                command_line = command_line.append_to_value(prompts[-1], feedback)
            elif feedback:
                # Claude Code joins this argument to the prompt that it reads from stdin.
                feedback_arguments = [feedback]

        if self.is_resumed and not self.is_forked:
            resume_value = command_line.get_value("-r", "--resume")
            self.session_id = resume_value if re.fullmatch(r"[0-9a-f-]{36}", resume_value) else ""
            self.initial_transcript_sizes = {
                path: path.stat().st_size for path in self._find_transcripts()
            }
        else:
            # A session id can be used only once, so a retry cannot use the user's.
            user_session_id = "" if feedback else command_line.get_value("--session-id")
            self.session_id = user_session_id or str(uuid.uuid4())
            self.initial_transcript_sizes = {}
            command_line = command_line.replace_option("--session-id", self.session_id)

        if launch_context.injected_text:
            user_text = command_line.get_value(_APPEND_PROMPT_OPTION)
            appended_text = join_paragraphs(user_text, launch_context.injected_text)
            command_line = command_line.replace_option(_APPEND_PROMPT_OPTION, appended_text)
        return [*self.program, *feedback_arguments, *command_line.argv]

    def collect_episodes(self, launch_context: LaunchContext, exit_code: int) -> list[Episode]:
        paths = self._find_transcripts()
        if not self.session_id:
            sizes = self.initial_transcript_sizes
            changed_paths = [path for path in paths if path.stat().st_size > sizes.get(path, 0)]
            # If there is no session to continue, Claude Code starts a new transcript.
            paths = [path for path in changed_paths if path in sizes] or changed_paths
        turns: list[Episode] = []
        for path in self.select_matching_transcript(paths):
            turns += read_episodes(path, ReadCursor())
        # A forked transcript also contains the turns of its parent.
        new_turns = [turn for turn in turns if turn.started >= launch_context.started_at]
        return self.merge_turns(new_turns, exit_code, is_resumed=self.keeps_system_prompt)

    def build_command_without_tools(self, temp_directory: Path) -> list[str]:
        # --safe-mode excludes the user's CLAUDE.md and hooks, which apply even without tools.
        flags = ["-p", "--safe-mode", "--strict-mcp-config", "--no-session-persistence"]
        if self.command_line.has_option("--mcp-config"):
            raise ValueError("writer.command: remove --mcp-config; the writer runs without tools")
        arguments = self.arguments.copy()
        # Claude Code combines repeated --tools options, so each one is emptied.
        for option in reversed(self.command_line.find_by_name("--tools")):
            arguments[option.start : option.end] = ["--tools", ""]
        # Otherwise `@PATH` in the prompt adds that file to the request.
        launcher = ["env", "CLAUDE_CODE_DISABLE_ATTACHMENTS=1"]
        return [*launcher, *self.program, "--tools", "", *flags, *arguments]

    def _build_settings(self) -> dict[str, object]:
        """Return the --settings value for a suite task.

        It allows every command, because Claude Code asks about any command that it cannot parse,
        even in the sandbox. A --settings option from the user replaces the entire value, so the
        permission never applies without the sandbox.
        """
        if self.command_line.has_option(UNCONFINED_FLAG):
            return {"sandbox": {"enabled": False}, "permissions": {"allow": ["Bash"]}}
        secret_names = [name for name in self.env if _SECRET_VARIABLE_PATTERN.search(name)]
        return {
            "sandbox": {
                "enabled": True,
                "failIfUnavailable": True,
                "allowUnsandboxedCommands": False,
                "credentials": {
                    "envVars": [{"name": name, "mode": "deny"} for name in secret_names]
                },
            },
            "permissions": {
                "allow": ["Bash"],
                "ask": [f"Bash({command})" for command in self._iter_excluded_commands()],
            },
        }

    def _iter_excluded_commands(self) -> Iterator[str]:
        """Yield the commands that user or workspace settings exclude from the sandbox."""
        for directory in (self.config_directory, Path(".claude")):
            for file_name in ("settings.json", "settings.local.json"):
                with suppress(OSError, ValueError, LookupError, TypeError):
                    settings = json.loads((directory / file_name).read_bytes())
                    yield from settings["sandbox"]["excludedCommands"]

    def _find_transcripts(self) -> list[Path]:
        """Return the transcript of `session_id`, or else all those of the working directory."""
        projects_directory = self.config_directory / "projects"
        if self.session_id:
            return list(projects_directory.glob(f"*/{self.session_id}.jsonl"))
        project_pattern = re.sub(r"[^a-zA-Z0-9]", "-", str(Path.cwd()))
        if len(project_pattern) > _MAX_PROJECT_NAME_LENGTH:
            project_pattern = project_pattern[:_MAX_PROJECT_NAME_LENGTH] + "*"
        return list(projects_directory.glob(f"{project_pattern}/*.jsonl"))
