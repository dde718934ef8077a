"""Restrict a writer's command to replying to a prompt, which may hold untrusted text."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from wrappers.harnesses.base import AgentHarness
from wrappers.harnesses.detection import detect_harness

# Programs and packages of agents that have tools and no harness, with an optional version.
_AGENT_PROGRAM_PATTERN = re.compile(
    r"(gemini(-cli)?|qwen(-code)?|opencode(-ai)?|aider(-chat)?|cursor-agent|copilot|goose|amp"
    r"|droid|crush|cline|kiro-cli|openhands|sweagent)([@=].*)?"
)


def build_writer_command(
    command: list[str], env: Mapping[str, str], temp_directory: Path
) -> list[str]:
    """Return `command` with its tools disabled. Raise ValueError if that is impossible."""
    harness = detect_harness(command, env)
    if harness.name == AgentHarness.name:
        if _AGENT_PROGRAM_PATTERN.fullmatch(os.path.basename(harness.program[-1])):
            raise harness.build_tools_error()
        if program := _find_agent_in_script(harness):
            raise ValueError(
                f"writer.command: cannot disable the tools of {program} inside a shell script; "
                "write the command without the shell"
            )
    return harness.build_command_without_tools(temp_directory)


def _find_agent_in_script(harness: AgentHarness) -> str:
    """Return the known agent that the script of `sh -c SCRIPT` starts, or an empty string."""
    if len(harness.arguments) < 2 or not re.fullmatch(r"-\w*c", harness.arguments[0]):
        return ""
    for statement in re.split(r"[;|&\n]", harness.arguments[1]):
        # `env` makes the detection skip leading assignments and `exec`.
        statement_harness = detect_harness(["env", *statement.split()], harness.env)
        program = os.path.basename(statement_harness.program[-1])
        if statement_harness.name != AgentHarness.name or _AGENT_PROGRAM_PATTERN.fullmatch(program):
            return program
    return ""
