"""A SCRIPTED model that answers the prompts of diagnosis, and records of failed refunds."""

import json

from tests.support.scripted_chat import ScriptedChatServer

LABEL = "cause:amount_not_in_cents"
DESCRIPTION = "The agent gives an amount in dollars where cents are expected."
RULE = "When you issue a refund, give the amount in cents. Check that it is an integer."
SECOND_RULE = "Before you call refund, multiply the dollar amount by one hundred."
POLICY = "You handle refunds. Never refund a gift."
CONFIG = "writer: {model: scripted}\ndiagnose: true\n"

_KINDS_BY_OPENING = {
    "An agent failed a task": "diagnose",
    "These failure modes": "merge",
    "An agent keeps making": "candidates",
    "New rules have been": "review",
    "An agent does repeated": "patch",
}


def make_refund_record(number, *, success=False, skill_text="", tool_result="done", **fields):
    """Return the record of a run that refunds dollars, or cents if `success`."""
    dollars = 4100 + number
    arguments = json.dumps({"amount": dollars * 100 if success else dollars})
    call = {"id": "1", "function": {"name": "refund", "arguments": arguments}}
    messages = [
        {"role": "system", "content": f"{POLICY}\n\n{skill_text}"},
        {"role": "user", "content": f"Please refund the order of {dollars} dollars."},
        {"role": "assistant", "content": "Refunding now.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": tool_result},
    ]
    record = {"task_id": f"order-{number}", "success": success, "messages": messages}
    return record | {"expected": f"{dollars}00 cents"} | fields


def make_diagnosis(**overrides):
    fields = {
        "cause": "It refunded dollars, and the verifier expected cents.",
        "quote": "Refunding now.",
        "failure_mode": LABEL.removeprefix("cause:"),
        "description": DESCRIPTION,
        "preventable": True,
    }
    return fields | overrides


def make_candidates(*rules):
    return {"rules": list(rules)}


class ScriptedDiagnosisServer(ScriptedChatServer):
    """Answers each kind of prompt with its entry in `replies`, or that entry's result for it."""

    def __init__(self):
        super().__init__()
        self.replies = {
            "diagnose": make_diagnosis(),
            "merge": {"duplicates": []},
            "candidates": make_candidates(RULE, SECOND_RULE),
            "review": {"problems": []},
            "patch": "Read the task twice.",
        }
        self.build_reply = self._build_reply

    def list_prompts(self, kind=None):
        prompts = [request["messages"][0]["content"] for request in self.requests]
        return [prompt for prompt in prompts if kind in (None, _get_kind(prompt))]

    def _build_reply(self, request):
        prompt = request["messages"][0]["content"]
        reply = self.replies[_get_kind(prompt)]
        reply = reply(prompt) if callable(reply) else reply
        if not isinstance(reply, (dict, str)):
            return reply
        return {
            "role": "assistant",
            "content": reply if isinstance(reply, str) else json.dumps(reply),
        }


def _get_kind(prompt):
    return next(kind for opening, kind in _KINDS_BY_OPENING.items() if prompt.startswith(opening))
