"""A scripted model server on loopback: Anthropic Messages, OpenAI Responses and Chat Completions.

The model runs one shell command and stops. The command writes the correct output only if the
request contains RULE. Keywords in the latest prompt change the script:

- OUTAGE: respond with an authentication error.
- HANG: never respond.
- STALL: hang after the first reply.
- CHAT: run no command.
- DELEGATE: start a subagent.
"""

import json
import re
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

RULE = "Write the bare label."
SUBMIT_COMMAND = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class ScriptedReply(NamedTuple):
    """The content of one reply, independent of the protocol."""

    command: str | None = None
    starts_subagent: bool = False
    input_tokens: int = 0
    output_tokens: int = 0


class ScriptedModelServer(ThreadingHTTPServer):
    """Records the model calls. The command that it sends writes to `output_path`."""

    daemon_threads = True

    def __init__(self, output_path):
        super().__init__(("127.0.0.1", 0), ModelRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.output_path = output_path
        self.calls = []
        self.request_bodies = []  # unlike `calls`, includes requests for a conversation title
        self.hanging = threading.Event()
        self.closing = threading.Event()
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, *_):
        """Ignore errors: an interrupted agent closes its connection."""

    def record_call(self, request):
        """Record a call, and return its token counts. They are unique, to expose a double count."""
        with self.lock:
            call_number = len(self.calls) + 1
            input_tokens = 1000 + call_number
            output_tokens = 10 + call_number
            self.calls.append({"input": input_tokens, "output": output_tokens, "request": request})
        return input_tokens, output_tokens

    def get_token_counts(self):
        """Return the total input and output tokens of all calls."""
        return tuple(sum(call[key] for call in self.calls) for key in ("input", "output"))

    def was_sent(self, text):
        """Return whether the request of the latest call contains `text`."""
        return json.dumps(text)[1:-1] in self.calls[-1]["request"]


class ModelRequestHandler(BaseHTTPRequestHandler):
    """Replies in the protocol that the last segment of the request path names."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_text(404, "{}")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        endpoint = self.path.split("?")[0].split("/")[-1]
        send_reply = {
            "messages": self.send_anthropic_message,
            "responses": self.send_openai_response,
            "completions": self.send_chat_completion,
        }.get(endpoint)
        if not send_reply:
            self.send_text(200, '{"input_tokens": 1}')
            return
        self.server.request_bodies.append(body)
        prompt, tool_call_count = parse_current_turn(body)
        if "OUTAGE" in prompt:
            self.send_text(401, '{"error": {"type": "authentication_error", "message": "no"}}')
        elif "HANG" in prompt or ("STALL" in prompt and tool_call_count):
            self.server.hanging.set()
            self.server.closing.wait()
        else:
            send_reply(body, self.build_reply(body, prompt, tool_call_count))

    def build_reply(self, body, prompt, tool_call_count):
        request = json.dumps(body)
        is_title_request = '"tools"' not in request or (body.get("text") or {}).get("format")
        if is_title_request:
            return ScriptedReply()
        command = None
        if not tool_call_count and "CHAT" not in prompt:
            label = "fulfil" if RULE in request else "'<b>fulfil</b>'"
            command = f"echo {label} > {self.server.output_path}"
        starts_subagent = bool(command) and "DELEGATE" in prompt and "SUBTASK" not in prompt
        input_tokens, output_tokens = self.server.record_call(request)
        return ScriptedReply(command, starts_subagent, input_tokens, output_tokens)

    def send_anthropic_message(self, body, reply):
        cached_tokens = reply.input_tokens // 4
        usage = {
            "input_tokens": reply.input_tokens - 2 * cached_tokens,
            "output_tokens": 1,
            "cache_read_input_tokens": cached_tokens,
            "cache_creation_input_tokens": cached_tokens,
        }
        message = {"id": generate_id("msg"), "type": "message", "role": "assistant", "content": []}
        message |= {"model": body["model"], "usage": usage}
        events = [("message_start", {"message": message})]
        blocks = [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
        if reply.command:
            name = "Bash"
            arguments = {"command": reply.command}
            if reply.starts_subagent:
                name = "Agent"
                arguments = {"description": "Help", "prompt": "TASK: SUBTASK CHAT"}
                arguments["run_in_background"] = False
            block = {"type": "tool_use", "id": generate_id("toolu"), "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
            blocks.append((block, delta))
        for index, (block, delta) in enumerate(blocks):
            events += [
                ("content_block_start", {"index": index, "content_block": block}),
                ("content_block_delta", {"index": index, "delta": delta}),
                ("content_block_stop", {"index": index}),
            ]
        final_delta = {"stop_reason": "tool_use" if reply.command else "end_turn"}
        final_usage = usage | {"output_tokens": reply.output_tokens}
        events.append(("message_delta", {"delta": final_delta, "usage": final_usage}))
        events.append(("message_stop", {}))
        self.send_events(events)

    def send_openai_response(self, body, reply):
        if function := select_codex_function(body, reply):
            item = {"type": "function_call", "id": generate_id("fc")}
            item |= {"call_id": generate_id("call"), **function}
        else:
            item = {"type": "message", "id": generate_id("msg"), "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": "All done."}]
        usage = {
            "input_tokens": reply.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.input_tokens // 2},
            "output_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        response = {"id": generate_id("resp")}
        self.send_events(
            [
                ("response.created", {"response": response}),
                ("response.output_item.done", {"output_index": 0, "item": item}),
                ("response.completed", {"response": response | {"usage": usage}}),
            ]
        )

    def send_chat_completion(self, body, reply):
        """Reply to mini-swe-agent, which does not stream, or to GenericAgent, which does."""
        is_mini = not body.get("stream")
        message = {"role": "assistant", "content": "<summary>Done</summary> That is all."}
        if reply.command or is_mini:
            name = "code_run"
            arguments = {"type": "bash", "script": reply.command}
            if is_mini:
                name = "bash"
                arguments = {"command": reply.command or SUBMIT_COMMAND}
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": generate_id("call"), "type": "function", "function": function}
            message["tool_calls"] = [call]
        usage = {
            "prompt_tokens": reply.input_tokens,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.input_tokens + reply.output_tokens,
        }
        completion = {"id": generate_id("chat"), "created": 1, "model": body["model"]}
        choice = {"index": 0, "message" if is_mini else "delta": message, "finish_reason": "stop"}
        completion |= {"usage": usage, "object": "chat.completion", "choices": [choice]}
        text = json.dumps(completion)
        if is_mini:
            self.send_text(200, text)
        else:
            self.send_text(200, f"data: {text}\n\ndata: [DONE]\n\n", "text/event-stream")

    def send_events(self, events):
        """Send (type, data) pairs as server-sent events."""
        chunks = [
            f"event: {event_type}\ndata: {json.dumps({'type': event_type, **data})}\n\n"
            for event_type, data in events
        ]
        self.send_text(200, "".join(chunks), "text/event-stream")

    def send_text(self, status, text, content_type="application/json"):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


def select_codex_function(body, reply):
    """Return the function that Codex must call for `reply`, or None. It waits for a subagent."""
    last_output = str(body["input"][-1].get("output"))
    if match := re.match(r'{"agent_id":"([\w-]+)"', last_output):
        name, arguments = "wait_agent", {"targets": [match[1]]}
    elif reply.starts_subagent:
        name, arguments = "spawn_agent", {"message": "TASK: SUBTASK CHAT"}
    elif reply.command:
        return {"name": "exec_command", "arguments": json.dumps({"cmd": reply.command})}
    else:
        return None
    return {"namespace": "multi_agent_v1", "name": name, "arguments": json.dumps(arguments)}


def parse_current_turn(body):
    """Return the latest prompt in the request `body` as JSON, and the tool call count after it."""
    items = [json.dumps(item) for item in body.get("messages") or body["input"]]
    prompt_index = max((index for index, item in enumerate(items) if is_prompt(item)), default=0)
    tool_call_count = sum(is_tool_call(item) for item in items[prompt_index + 1 :])
    return items[prompt_index], tool_call_count


def is_prompt(item):
    return "TASK:" in item and '"role": "user"' in item and "[USER]" not in item


def is_tool_call(item):
    return any(marker in item for marker in ('"tool_use"', '"function_call"', '"tool_calls"'))


def generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"
