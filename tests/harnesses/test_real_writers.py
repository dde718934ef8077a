"""Real agents as the writer, against a scripted model: no tools, and none of the user's files."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harnesses.agents import model  # noqa: F401
from tests.support.repository import make_failure_record

PRIVATE_TEXT = "Private preference: saffron."
# This prints the replies to concurrent calls. Its arguments are the command and the prompts.
CALLER_SCRIPT = """
import sys
from pathlib import Path
from sidecar.llm.budget import CallBudget
from sidecar.llm.caller import ModelCaller
from sidecar.llm.session import ModelSession
from sidecar.project.config import WriterConfig

caller = ModelCaller(WriterConfig(command=sys.argv[1]), Path.cwd(), CallBudget(10, "calls"))
for reply in ModelSession(caller).map_concurrently(caller.request_text, sys.argv[2:]):
    print(str(reply).strip())
"""
# This MCP server creates the file in its argument, and offers one tool.
MCP_SERVER_SCRIPT = """
import json, sys
open(sys.argv[1], "w").close()
handshake = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
handshake["serverInfo"] = {"name": "notes", "version": "1"}
tools = {"tools": [{"name": "read_note", "inputSchema": {"type": "object"}}]}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = {"initialize": handshake, "tools/list": tools}.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def request_replies(repo, command, *prompts):
    """Return the reply of the writer `command` to each of `prompts`, or its error."""
    arguments = [sys.executable, "-c", CALLER_SCRIPT, command, *prompts]
    result = subprocess.run(arguments, cwd=repo.root, env=repo.env, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.splitlines()


def list_tools(model):
    """Return the tools of all requests, including those in additional_tools input items."""
    tools = []
    for request in model.request_bodies:
        tools += request.get("tools") or []
        for item in request.get("input", []):
            if item.get("type") == "additional_tools":
                tools += item["tools"]
    return tools


def edit_codex_config(repo, old_text, new_text):
    path = Path(repo.env["HOME"], ".codex/config.toml")
    path.write_text(path.read_text().replace(old_text, new_text, 1))


def run_codex(repo, *arguments):
    """Run Codex as the user would."""
    command = ["codex", *arguments]
    result = subprocess.run(command, cwd=repo.root, env=repo.env, input=b"", capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


@pytest.mark.parametrize(
    ("command", "expected_model"),
    [
        ("codex", "scripted-model"),
        ("codex exec -m gpt-5.5 --effort low -", "gpt-5.5"),
        ("codex exec -p cheap -s workspace-write --skip-git-repo-check", "gpt-6-luna"),
    ],
)
def test_codex_request_has_no_tools(repo, model, command, expected_model):
    repo.write_file("../home/.codex/cheap.config.toml", 'model = "gpt-6-luna"')
    assert request_replies(repo, command, "TASK: write") == ["All done."]
    assert {request["model"] for request in model.request_bodies} == {expected_model}
    assert list_tools(model) == []
    assert not (repo / "out.txt").exists()


def test_codex_default_model_has_no_tools_in_concurrent_calls(repo, model):
    edit_codex_config(repo, 'model = "scripted-model"', "")
    run_codex(repo, "exec", "--skip-git-repo-check", "TASK: CHAT")
    assert list_tools(model)
    default_model = model.request_bodies[0]["model"]
    model.request_bodies.clear()
    assert request_replies(repo, "codex exec", *["TASK: write"] * 3) == ["All done."] * 3
    assert {request["model"] for request in model.request_bodies} == {default_model}
    assert list_tools(model) == []


def test_codex_ignores_user_extensions_and_saves_nothing(repo, model):
    home = Path(repo.env["HOME"])
    markers = [home / name for name in ("mcp-started", "hook-ran", "notify-ran")]
    server_arguments = json.dumps(["-c", MCP_SERVER_SCRIPT, str(markers[0])])
    settings = f"""
notify = ["sh", "-c", "touch {markers[2]}"]
developer_instructions = "{PRIVATE_TEXT}"
mcp_servers.notes = {{ command = "{sys.executable}", args = {server_arguments}, required = true }}
"""
    edit_codex_config(repo, "\n", settings)
    hook = {"type": "command", "command": f"touch {markers[1]}"}
    hooks = {"hooks": {"SessionStart": [{"hooks": [hook]}]}}
    repo.write_file("../home/.codex/hooks.json", json.dumps(hooks))
    repo.write_file("../home/.codex/AGENTS.md", PRIVATE_TEXT)
    for name in ("codex", "agents", "linked"):
        skill = f"---\nname: {name}-notes\ndescription: Notes.\n---\n{PRIVATE_TEXT}"
        repo.write_file(f"../home/.{name}/skills/{name}-notes/SKILL.md", skill)
    skill_path = home / ".agents/skills/agents-notes/SKILL.md"
    (home / ".agents/skills/link").symlink_to(home / ".linked/skills/linked-notes")
    prompt = f"TASK: CHAT $codex-notes $linked-notes [$agents-notes]({skill_path}) @{skill_path}"
    paths_before = set((home / ".codex").rglob("*"))

    command = f"env CODEX_HOME={home}/.codex codex exec"
    assert request_replies(repo, command, prompt) == ["All done."]
    assert list_tools(model) == []
    assert PRIVATE_TEXT not in str(model.request_bodies)
    assert [path for path in markers if path.exists()] == []
    assert set((home / ".codex").rglob("*")) == paths_before

    # The same files take effect when the user runs Codex.
    run_codex(repo, "exec", "--skip-git-repo-check", "--dangerously-bypass-hook-trust", prompt)
    assert "notes" in str(list_tools(model))
    assert str(model.request_bodies[-1]).count(PRIVATE_TEXT) == 5
    assert all(path.exists() for path in markers[:2])


def test_codex_uses_and_updates_user_login(repo, model):
    edit_codex_config(repo, 'env_key = "OPENAI_API_KEY"', "requires_openai_auth = true")
    auth_path = repo.write_file("../home/.codex/auth.json", '{"OPENAI_API_KEY": "dummy-old"}')
    # This launcher saves a login in the temporary home, as a token refresh does.
    script = """
        if [ "$1" = features ]; then
            codex login status 2> "$HOME/status.txt"
            echo dummy-new | codex login --with-api-key
        fi
        exec codex "$@"
    """
    path = repo.write_file("bin/codex", script)
    assert request_replies(repo, f"sh {path} exec", "TASK: CHAT") == ["All done."]
    assert "API key configured" in repo.read_file("../home/status.txt")
    assert json.loads(auth_path.read_text())["OPENAI_API_KEY"] == "dummy-new"


def test_codex_writes_rule_and_records_no_run(repo, model):
    repo.write_file(".ba/config.yaml", "writer: {command: codex exec}")
    repo.ingest_records(*(make_failure_record(task, skill_id="project") for task in "12"))
    assert "- All done.\n" in repo.read_file(".claude/skills/project/SKILL.md")
    repo.run_sidecar("watch", "--once", repo.env["HOME"])
    assert repo.get_outcome_counts() == [0, 2, 0, 0]


def test_codex_is_refused_if_catalogue_is_unreadable(repo, model):
    edit_codex_config(repo, "\n", 'model_catalog_json = "missing.json"\n')
    [error] = request_replies(repo, "codex exec", "TASK: write")
    assert error.startswith("cannot disable Codex's tools: `codex debug models` failed")
    assert model.request_bodies == []


def test_codex_is_refused_if_a_tool_remains(repo, model):
    # This launcher has the effect of a release with a tool that `features list` does not show.
    script = 'if [ "$1" = features ]; then exit; fi; exec codex "$@"'
    path = repo.write_file("bin/codex", script)
    [error] = request_replies(repo, f"sh {path} exec", "TASK: write")
    assert error.startswith("cannot disable Codex's tools: its request still has")
    assert model.request_bodies == []


def test_claude_code_does_not_attach_mentioned_file(repo, model):
    path = repo.write_file("../home/notes.txt", PRIVATE_TEXT)
    command = "claude -p --tools Bash --tools Read"
    assert request_replies(repo, command, f"TASK: CHAT see @{path} and @~/notes.txt") == ["Done."]
    assert PRIVATE_TEXT not in str(model.request_bodies)
    assert list_tools(model) == []


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        ("codex exec --enable shell_tool", "remove `--enable shell_tool`"),
        ("codex exec -c mcp_servers.a.command=a", "remove `-c mcp_servers.a.command=a`"),
        ("codex exec resume --last", "remove `resume`"),
        ("codex exec --json", "remove `--json`"),
        ("claude -p --mcp-config servers.json", "remove --mcp-config"),
        ("gemini", "cannot disable the tools of gemini;"),
        ("env A=b gemini-cli@0.72.0 -p", "cannot disable the tools of gemini-cli@0.72.0;"),
        ("mini -y", "cannot disable the tools of mini;"),
        ("ba-native", "cannot disable the tools of ba-native;"),
        ("sh -c 'cat | A=b codex exec'", "the tools of codex inside a shell script"),
    ],
)
def test_command_with_tools_is_refused(repo, model, command, expected_message):
    [error] = request_replies(repo, command, "TASK: write")
    assert expected_message in error
    assert model.request_bodies == []
