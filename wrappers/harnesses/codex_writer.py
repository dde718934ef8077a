"""Build a Codex command that only replies to the prompt on its stdin, which is untrusted.

No flag disables all of Codex's tools, or the AGENTS.md in its home. So Codex gets a temporary
CODEX_HOME with only the user's login and model settings, every feature is disabled, and the model
catalogue is replaced by one without tools. A release may add a tool that none of this removes, so
the request is then inspected on a loopback server.
"""

import json
import subprocess
import threading
import tomllib
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from wrappers.harnesses.arguments import CommandArguments, split_names

_TIMEOUT_SECONDS = 60  # for each command that prepares the call
_SYSTEM_SKILLS_DIRECTORY = Path("/etc/codex/skills")
_ALTERNATIVES = "use claude -p, or set writer.model"

# The settings and options that select a model, its provider or the account.
_ALLOWED_CONFIG_KEYS = split_names("""
    model model_provider model_providers model_catalog_json model_context_window
    model_reasoning_effort model_reasoning_summary model_verbosity service_tier
    openai_base_url chatgpt_base_url forced_login_method forced_chatgpt_workspace_id
    analytics feedback
""")
_ALLOWED_OPTIONS = split_names("""
    -m --model --effort --verbosity --reasoning-summary --service-tier --output-schema
""")
# These are applied to the temporary config, or are overridden by `_EXEC_ARGUMENTS`.
_CONSUMED_OPTIONS = split_names("""
    -p --profile --ignore-user-config -s --sandbox --ephemeral --skip-git-repo-check --color
""")
_EXEC_ARGUMENTS = (
    "exec",
    "--ephemeral",
    "--skip-git-repo-check",
    "--sandbox=read-only",
    "--web-search=disabled",
    "--no-subagents",
)
_CONFIG_OVERRIDES = {
    "tools.experimental_request_user_input.enabled": False,
    "project_doc_max_bytes": 0,
    "notify": [],
}
_NETWORK_FEATURES = split_names("system_proxy_fallback respect_system_proxy")
_CATALOGUE_OVERRIDES: dict[str, object] = {
    "tool_mode": None,
    "apply_patch_tool_type": None,
    "multi_agent_version": None,
    "shell_type": "disabled",
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}


def build_codex_command(
    program: list[str],
    command_line: CommandArguments,
    user_home: Path,
    env: Mapping[str, str],
    temp_directory: Path,
) -> list[str]:
    """Return the command without tools, or raise ValueError if they cannot be disabled.

    `user_home` is the user's CODEX_HOME. `temp_directory` must exist until the command exits.
    """
    user_arguments = _select_user_arguments(command_line)
    home = temp_directory / "codex-home"
    _create_home(home, user_home, command_line, _build_skill_settings(env))
    launcher = [argument for argument in program if not argument.startswith("CODEX_HOME=")]
    codex = _CodexProgram(["env", f"CODEX_HOME={home}", *launcher], env, temp_directory)
    try:
        overrides = _build_overrides(codex, home / "models.json")
        arguments = [*_EXEC_ARGUMENTS, *user_arguments, *_format_overrides(overrides)]
        arguments += [f"--disable={name}" for name in _list_enabled_features(codex)]
        if tool_names := _probe_tool_names(codex, arguments):
            raise ValueError(f"its request still has {', '.join(tool_names)}")
    except (ValueError, LookupError, TypeError) as error:
        raise ValueError(f"cannot disable Codex's tools: {error}; {_ALTERNATIVES}") from None
    return [*codex.command, *arguments, "-"]


class _CodexProgram:
    """Runs Codex subcommands in the temporary home."""

    def __init__(self, command: list[str], env: Mapping[str, str], directory: Path) -> None:
        self.command = command
        # A proxy cannot reach the loopback server of `_probe_tool_names`.
        proxy_exceptions = f"127.0.0.1,{env.get('NO_PROXY') or env.get('no_proxy', '')}"
        self._env = {**env, "NO_PROXY": proxy_exceptions}
        self._directory = directory

    def run_subcommand(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        """Run Codex with `arguments`, whatever its exit status. Raise ValueError on a timeout."""
        try:
            return subprocess.run(
                [*self.command, *arguments],
                cwd=self._directory,
                env=self._env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise ValueError(
                f"`codex {arguments[0]}` timed out after {_TIMEOUT_SECONDS} s"
            ) from None

    def read_output(self, *arguments: str) -> str:
        """Return the stdout of Codex with `arguments`. Raise ValueError if it fails."""
        result = self.run_subcommand(*arguments)
        if result.returncode:
            raise ValueError(f"`codex {' '.join(arguments)}` failed ({_format_failure(result)})")
        return result.stdout


def _format_failure(result: subprocess.CompletedProcess[str]) -> str:
    last_line = result.stderr.strip().rpartition("\n")[2]
    return f"exit {result.returncode}: {last_line}"


def _select_user_arguments(command_line: CommandArguments) -> list[str]:
    """Return the user's arguments that Codex gets. Raise ValueError for one that is not allowed."""
    arguments = []
    for argument in command_line.parsed_arguments:
        tokens = command_line.argv[argument.start : argument.end]
        config_key = argument.value.partition("=")[0].partition(".")[0].strip()
        is_allowed_key = argument.name in ("-c", "--config") and config_key in _ALLOWED_CONFIG_KEYS
        is_implied_positional = not argument.name and argument.value in ("exec", "e", "-")
        if argument.name in _ALLOWED_OPTIONS or is_allowed_key:
            arguments += tokens
        elif not (argument.name in _CONSUMED_OPTIONS or is_implied_positional):
            raise ValueError(
                f"writer.command: remove `{' '.join(tokens)}`; Codex runs without tools, "
                "so it takes only options that select the model, such as -m and -p"
            )
    return arguments


def _build_skill_settings(env: Mapping[str, str]) -> dict[str, object]:
    """Return the `skills` table that disables every skill outside CODEX_HOME.

    Otherwise `$NAME` in the prompt adds that skill's text to the request.
    """
    directories = [Path(env.get("HOME") or Path.home(), ".agents/skills"), _SYSTEM_SKILLS_DIRECTORY]
    entries = [
        {"path": str(path), "enabled": False}
        for directory in directories
        for path in directory.glob("**/SKILL.md", recurse_symlinks=True)
    ]
    return {"include_instructions": False, "bundled": {"enabled": False}, "config": entries}


def _create_home(
    home: Path, user_home: Path, command_line: CommandArguments, skill_settings: dict[str, object]
) -> None:
    """Create the CODEX_HOME `home`, with the login and the allowed settings of `user_home`."""
    user_config = _load_user_config(user_home, command_line)
    config = {key: value for key, value in user_config.items() if key in _ALLOWED_CONFIG_KEYS}
    config["skills"] = skill_settings
    if "model_catalog_json" in config:
        catalogue_path = Path(config["model_catalog_json"]).expanduser()
        config["model_catalog_json"] = str(user_home.absolute() / catalogue_path)
    home.mkdir(mode=0o700)
    lines = [f"{key} = {_format_toml_value(value)}\n" for key, value in config.items()]
    (home / "config.toml").write_text("".join(lines))
    auth_path = user_home.absolute() / "auth.json"
    uses_keyring = user_config.get("cli_auth_credentials_store") in ("keyring", "auto")
    if auth_path.exists():
        # A copy would lose a refreshed token, and so log the user out.
        (home / "auth.json").symlink_to(auth_path)
    elif uses_keyring and config.get("model_provider", "openai") == "openai":
        raise ValueError(
            "the writer cannot use a Codex login in the keyring; set cli_auth_credentials_store "
            f'= "file" in {user_home}/config.toml and run `codex login`, or {_ALTERNATIVES}'
        )


def _load_user_config(user_home: Path, command_line: CommandArguments) -> dict[str, Any]:
    """Return the user's config.toml, overlaid with the profile that `command_line` selects."""
    if command_line.has_option("--ignore-user-config"):
        return {}
    paths = list(user_home.glob("config.toml"))
    if profile := command_line.get_value("-p", "--profile"):
        paths.append(user_home / f"{profile}.config.toml")
    config: dict[str, Any] = {}
    for path in paths:
        try:
            config = _merge_tables(config, tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"{path}: not valid TOML: {error}") from None
    return config


def _merge_tables(base: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """Return `base` with the values of `overlay`, merging nested tables."""
    merged = base | overlay
    for key in base.keys() & overlay.keys():
        if isinstance(base[key], dict) and isinstance(overlay[key], dict):
            merged[key] = _merge_tables(base[key], overlay[key])
    return merged


def _build_overrides(codex: _CodexProgram, catalogue_path: Path) -> dict[str, object]:
    """Return the settings that disable the tools, and write their catalogue to `catalogue_path`."""
    models = json.loads(codex.read_output("debug", "models"))["models"]
    catalogue = {"models": [model | _CATALOGUE_OVERRIDES for model in models]}
    catalogue_path.write_text(json.dumps(catalogue))
    overrides: dict[str, object] = {"model_catalog_json": str(catalogue_path)}
    # These servers come from the system's or the organization's config.
    servers = json.loads(codex.read_output("mcp", "list", "--json"))
    overrides["mcp_servers"] = {server["name"]: {"enabled": False} for server in servers}
    return overrides | _CONFIG_OVERRIDES


def _list_enabled_features(codex: _CodexProgram) -> list[str]:
    """Return the enabled features, except those that Codex needs to reach its provider."""
    rows = map(str.split, codex.read_output("features", "list").splitlines())
    return [
        name
        for name, stage, *_, is_enabled in rows
        if is_enabled == "true" and stage != "removed" and name not in _NETWORK_FEATURES
    ]


def _format_overrides(overrides: Mapping[str, object]) -> list[str]:
    return [f"--config={key}={_format_toml_value(value)}" for key, value in overrides.items()]


def _format_toml_value(value: object) -> str:
    """Return `value` as inline TOML, whose scalars have JSON's syntax."""
    if isinstance(value, dict):
        pairs = (f"{_format_toml_value(k)} = {_format_toml_value(v)}" for k, v in value.items())
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_toml_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _probe_tool_names(codex: _CodexProgram, arguments: list[str]) -> list[str]:
    """Return the tools in the request that Codex makes with `arguments`. No model is called."""
    request_bodies: list[bytes] = []

    class RequestRecorder(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request_bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_error(400)  # Codex exits without a retry

        def log_message(self, *_: object) -> None:
            pass

    with HTTPServer(("127.0.0.1", 0), RequestRecorder) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        provider = {"name": "ba-probe", "base_url": f"http://127.0.0.1:{server.server_port}"}
        overrides = {"model_provider": "ba-probe", "model_providers.ba-probe": provider}
        try:
            result = codex.run_subcommand(*arguments, *_format_overrides(overrides), "probe")
        finally:
            server.shutdown()
    if not request_bodies:
        raise ValueError(f"`codex exec` sent no request ({_format_failure(result)})")
    request = json.loads(request_bodies[0])
    # For some models, the tools are in an input item of type additional_tools.
    tools = [tool for item in (request, *request["input"]) for tool in item.get("tools") or ()]
    return [tool.get("name") or tool["type"] for tool in tools]
