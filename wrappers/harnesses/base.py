"""The interface that `ba-wrap` and suites use to launch an agent harness."""

from collections.abc import Mapping, Sequence
from pathlib import Path
lazy import shutil
lazy import sysconfig

from msgspec import Struct, json

from wrappers import HARNESSES
from wrappers.episode import Episode, StopReason, merge_episodes

# In a suite, this flag disables the sandbox of any harness that has one.
UNCONFINED_FLAG = "--unconfined"


class LaunchContext(Struct, frozen=True):
    """The inputs of one attempt."""

    run_id: str
    skill_text: str
    retry_feedback: str  # about the previous attempt, if there was one
    temp_directory: Path  # private to the attempt; exists until the verdict is known
    started_at: float  # by the file system's clock, which lags the system clock

    @property
    def injected_text(self) -> str:
        return "\n".join(filter(None, (self.skill_text, self.retry_feedback)))


class AgentHarness:
    """The base class of all harnesses, and the harness for an unknown program.

    An unknown program finds the offer through its environment variables.
    """

    name = "command"
    is_agent_run = True  # false for commands such as --version
    unverifiable_flag = ""  # a flag that makes the agent work where the verifier has no access
    is_headless = False  # if true, the agent gets no pty, even at a terminal
    batch_directory: Path | None = None  # the output directory of a command that makes many runs

    def __init__(self, program: list[str], arguments: list[str], env: Mapping[str, str]) -> None:
        self.program = program  # includes any launcher, such as npx
        self.arguments = arguments
        self.env = env
        self.task_text = " ".join(arguments)
        self.parse_arguments()

    def parse_arguments(self) -> None:
        """Set the attributes above from `self.arguments`."""

    def get_default_program(self) -> list[str]:
        """Return the program that a suite starts if the user specifies none."""
        _class_path, *program_names = HARNESSES[self.name]
        if not program_names:
            raise ValueError("give the agent's command after --")
        program_name = program_names[0]
        return [shutil.which(program_name, path=sysconfig.get_path("scripts")) or program_name]

    def build_task_arguments(self, prompt: str, model: str, temp_directory: Path) -> list[str]:
        """Return the user's arguments, extended to run `prompt` unattended.

        The agent works in the current directory.
        """
        is_known_harness = self.name != AgentHarness.name
        model_arguments = ["--model", model] if model and is_known_harness else []
        return [*self.arguments, *model_arguments, prompt]

    def detect_sandbox_error(self) -> str:
        """Return why the sandbox that `build_task_arguments` enables cannot run commands here.

        Return an empty string if it can.
        """
        return ""

    def build_command(self, launch_context: LaunchContext) -> list[str]:
        """Return the user's command with the injected text. Called just before each attempt."""
        return [*self.program, *self.arguments]

    def collect_episodes(self, launch_context: LaunchContext, exit_code: int) -> list[Episode]:
        """Return one episode for each run that the command made.

        Set `shows_text` only if the run may have received text other than the injected text.
        """
        return [Episode(self.name, ending="finished")]

    def build_command_without_tools(self, temp_directory: Path) -> list[str]:
        """Return the user's command, restricted to answering the prompt on its stdin.

        `temp_directory` exists until the command exits. Raise ValueError if the agent's tools
        cannot be disabled.
        """
        if self.name != AgentHarness.name:
            raise self.build_tools_error()
        return [*self.program, *self.arguments]

    def build_tools_error(self) -> ValueError:
        """Return the error for an agent that cannot be a writer."""
        return ValueError(
            f"writer.command: cannot disable the tools of {self.program[-1]}; "
            "use claude -p or codex exec, or set writer.model"
        )

    def resolve_home_directory(self, variable: str, default: str) -> Path:
        """Return the directory in the environment `variable`, or else `default` under HOME."""
        if directory := self.env.get(variable):
            return Path(directory)
        return Path(self.env.get("HOME") or Path.home(), default)

    def select_matching_transcript(self, transcripts: list[Path]) -> list[Path]:
        """Narrow concurrent `transcripts` to the one that contains the task's prompt.

        Return an empty list if the choice is ambiguous.
        """
        if len(transcripts) > 1:
            prompt = self.task_text.encode(errors="replace").decode()
            escaped_prompt = json.encode(prompt)[1:-1]
            transcripts = [path for path in transcripts if escaped_prompt in path.read_bytes()]
        return transcripts if len(transcripts) == 1 else []

    def merge_turns(
        self, turns: Sequence[Episode], exit_code: int, *, is_resumed: bool
    ) -> list[Episode]:
        """Merge `turns` into a single episode.

        If no transcript records the stop reason, derive it from `exit_code`, which is 0 whenever
        the model ends its turn.
        """
        stop_reason: StopReason = "crashed" if exit_code else "finished"
        episode = merge_episodes(turns) if turns else Episode(self.name, ending=stop_reason)
        if episode.ending == "unfinished":
            episode.ending = stop_reason
        episode.shows_text = is_resumed
        return [episode]
