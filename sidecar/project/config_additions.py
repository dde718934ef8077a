"""Add settings to the user's config, without changing its other lines."""

from sidecar.core import filesystem, yaml_loader
from sidecar.core.errors import SidecarError
from sidecar.core.yaml_quoting import quote_yaml_string
from sidecar.project.config import Config
from sidecar.project.directory import CONFIG_PATH, ProjectDirectory
from sidecar.project.skill_source import decode_text


def add_model_settings(project: ProjectDirectory, model: str, command: str, diagnose: bool) -> None:
    """Append the settings that the config lacks. Raise `SidecarError` if it has other values."""
    config = project.load_config()
    lines = []
    if (model or command) and not config.writer:
        key = "model" if model else "command"
        lines.append(f"writer: {{{key}: {quote_yaml_string(model or command)}}}")
    elif config.writer and (model or command):
        if (config.writer.model, config.writer.command) != (model, command):
            raise SidecarError(f"{CONFIG_PATH}: already has another writer; change it there")
    elif not config.writer:
        raise SidecarError("--diagnose needs a model; add --model NAME or --writer COMMAND")
    if diagnose and not config.diagnose:
        lines.append("diagnose: true")
    if lines:
        _append_lines(project, lines)


def add_verifier(project: ProjectDirectory, command: str) -> None:
    """Make `command` the config's verifier. Raise `SidecarError` if it has another."""
    current_command = project.load_config().verify
    if not current_command:
        _append_lines(project, [f"verify: {quote_yaml_string(command)}"])
    elif current_command != command:
        raise SidecarError(
            f"{CONFIG_PATH}: already exists and is not overwritten; set verify there"
        )


def _append_lines(project: ProjectDirectory, lines: list[str]) -> None:
    path = project.resolve_path(CONFIG_PATH)
    text = decode_text(path.read_bytes(), CONFIG_PATH)
    content = "\n".join([text.rstrip(), "", *lines, ""]).encode()
    try:
        yaml_loader.decode_yaml(content, Config, CONFIG_PATH)
    except SidecarError:
        # It has one of the keys already, or is not a block mapping.
        raise SidecarError(
            f"{CONFIG_PATH}: cannot be extended; set there: {', '.join(lines)}"
        ) from None
    filesystem.write_atomically(path, content)
