"""Manage a CLAUDE.md or AGENTS.md in place, as a target for the rules of the default skill."""

import json

lazy import yaml

from bayes.trajectory import DEFAULT_SKILL_ID
from sidecar.core import filesystem
from sidecar.core.errors import SidecarError
from sidecar.core.yaml_quoting import quote_yaml_string
from sidecar.project.config import DEFAULT_TARGETS, Config, RenderTarget
from sidecar.project.directory import CONFIG_PATH, ProjectDirectory
from sidecar.project.skill_source import decode_text
from sidecar.render import markers
lazy from sidecar.core.yaml_loader import decode_yaml

INSTRUCTION_FILE_NAMES = {"CLAUDE.md", "AGENTS.md", "GEMINI.md"}


def adopt_instruction_file(project: ProjectDirectory, path: str, content: bytes) -> list[str]:
    """Add the file `path`, which holds `content`, to the config's targets, and return messages."""
    markers.split_block(decode_text(content, path), path)  # raises if a block cannot be written
    real_path = project.root / path
    targets = project.load_config().resolve_targets()
    if any((project.root / target.path).resolve() == real_path for target in targets):
        return [f"{path} is already in the targets of {CONFIG_PATH}"]

    config_file = project.resolve_path(CONFIG_PATH)
    entry = f"{{kind: block, path: {quote_yaml_string(path)}, skill: {DEFAULT_SKILL_ID}}}"
    expected_targets = [RenderTarget("block", path, DEFAULT_SKILL_ID), *targets]
    try:
        text = _insert_target(config_file.read_bytes().decode(), entry)
        is_valid = decode_yaml(text, Config, CONFIG_PATH).resolve_targets() == expected_targets
    except SidecarError, UnicodeDecodeError:
        is_valid = False
    if not is_valid:
        raise SidecarError(f"{CONFIG_PATH}: its layout cannot be edited; add to targets: {entry}")
    filesystem.write_atomically(config_file, text.encode())
    return [
        f"added {path} to the targets in {CONFIG_PATH}. Keep editing your text in {path}; "
        "learned rules go between the ba-sidecar markers."
    ]


def _insert_target(config_text: str, entry: str) -> str:
    """Return `config_text` with `entry` as its first target, preserving comments and layout."""
    newline = "\r\n" if "\r\n" in config_text else "\n"
    document = yaml.compose(config_text, yaml.SafeLoader)
    pairs = document.value if isinstance(document, yaml.MappingNode) else []
    node = next((value for key, value in pairs if key.value == "targets"), None)
    if node is None:
        lines = ["", "targets:", *(f"  - {item}" for item in (entry, *DEFAULT_TARGETS)), ""]
        return config_text + newline.join(lines)
    start = end = node.start_mark.index
    if isinstance(node, yaml.ScalarNode):
        end = node.end_mark.index
        paths = [node.value] if node.value else DEFAULT_TARGETS
        padding = " " if start == end else ""
        insertion = f"{padding}[{', '.join([entry, *map(json.dumps, paths)])}]"
    elif node.flow_style:
        start = end = start + len("[")
        insertion = f"{entry}, "
    else:
        insertion = f"- {entry}{newline}{' ' * node.start_mark.column}"
    return config_text[:start] + insertion + config_text[end:]
