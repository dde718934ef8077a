"""Call the installed hooks as a harness calls them."""

import json

from sidecar.project.hook_settings import CLAUDE_SETTINGS_PATH


class HookClient:
    """Sends events to the hook commands in `settings_path` of `repo`."""

    def __init__(self, repo, settings_path=CLAUDE_SETTINGS_PATH):
        self.repo = repo
        self.settings_path = settings_path

    def send_event(self, name, env=None, raw_input=None, **fields):
        """Run the hook for the event `name`, and return its JSON output, or {} if it has none."""
        settings = json.loads(self.repo.read_file(self.settings_path))
        command = settings["hooks"][name][-1]["hooks"][0]["command"]
        event = {"hook_event_name": name, "cwd": str(self.repo.root), "session_id": "s", **fields}
        stdin = raw_input or json.dumps(event)
        result = self.repo.run_sidecar(command=["sh", "-c", command], input=stdin, env=env)
        return json.loads(result.stdout or "{}")

    def get_context(self, name, **fields):
        """Run the hook for the event `name`, and return its text for the agent."""
        output = self.send_event(name, **fields)
        return output["hookSpecificOutput"]["additionalContext"] if output else ""
