"""A scripted model that speaks the four CLIs' APIs. It asks for one tool call a turn."""

import json
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LAST_WORDS = "That was the whole script."


@dataclass
class Call:
    """A tool of an MCP server, or of the CLI itself if `server` is None."""

    server: str | None
    tool: str
    arguments: dict = field(default_factory=dict)
    # Runs when the model has the previous result, before it asks for this call.
    before: Callable[[], object] = lambda: None


@dataclass
class Turn:
    """One request from the CLI."""

    body: dict
    tools: list[str]
    results: list[str]

    @property
    def text(self) -> str:
        return strings(self.body)


def strings(value: object) -> str:
    """All the text in a JSON value."""
    if isinstance(value, dict):
        value = list(value.values())
    return "\n".join(map(strings, value)) if isinstance(value, list) else str(value)


class Anthropic:
    @staticmethod
    def name(server: str, tool: str) -> str:
        return f"mcp__{server}__{tool}"

    @staticmethod
    def read(body: dict) -> Turn:
        blocks = [
            b for m in body["messages"] if isinstance(m["content"], list) for b in m["content"]
        ]
        results = [strings(b.get("content")) for b in blocks if b["type"] == "tool_result"]
        return Turn(body, [tool["name"] for tool in body.get("tools", [])], results)

    @classmethod
    def events(cls, call: Call | None, id: str, words: str) -> list[dict]:
        if call:
            block = {"type": "tool_use", "id": id, "name": full_name(cls, call), "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": words}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {
            "id": f"msg_{id}",
            "role": "assistant",
            "model": "m",
            "content": [],
            "usage": usage,
        }
        stop = {"stop_reason": "tool_use" if call else "end_turn"}
        return [
            {"type": "message_start", "message": {"type": "message", **message}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def name(server: str, tool: str) -> str:
        return f"mcp__{server}__{tool}".replace("-", "_")

    @staticmethod
    def read(body: dict) -> Turn:
        tools = []
        for tool in body.get("tools", []):
            inner = [f"{tool['name']}__{member['name']}" for member in tool.get("tools", [])]
            tools += inner or [tool.get("name", tool["type"])]
        outputs = [item for item in body["input"] if item.get("type") == "function_call_output"]
        return Turn(body, tools, [strings(item["output"]) for item in outputs])

    @staticmethod
    def events(call: Call | None, id: str, words: str) -> list[dict]:
        if call:
            item = {"type": "function_call", "call_id": id, "name": call.tool.replace("-", "_")}
            item["arguments"] = json.dumps(call.arguments)
            item |= {"namespace": f"mcp__{call.server}"} if call.server else {}
        else:
            content = [{"type": "output_text", "text": words}]
            item = {"type": "message", "role": "assistant", "content": content}
        return [
            {"type": "response.created", "response": {"id": id}},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": id}},
        ]


class Gemini:
    @staticmethod
    def name(server: str, tool: str) -> str:
        return f"mcp_{server}_{tool}"

    @staticmethod
    def read(body: dict) -> Turn:
        declared = [
            d for tool in body.get("tools", []) for d in tool.get("functionDeclarations", [])
        ]
        parts = [part for content in body["contents"] for part in content["parts"]]
        results = [
            strings(p["functionResponse"]["response"]) for p in parts if "functionResponse" in p
        ]
        return Turn(body, [declaration["name"] for declaration in declared], results)

    @classmethod
    def events(cls, call: Call | None, id: str, words: str) -> list[dict]:
        part = {"text": words}
        if call:
            part = {
                "functionCall": {"id": id, "name": full_name(cls, call), "args": call.arguments}
            }
        content = {"role": "model", "parts": [part]}
        usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
        return [
            {"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage}
        ]


class Chat:
    @staticmethod
    def name(server: str, tool: str) -> str:
        return f"{server}_{tool}"

    @staticmethod
    def read(body: dict) -> Turn:
        results = [strings(m["content"]) for m in body["messages"] if m["role"] == "tool"]
        return Turn(body, [tool["function"]["name"] for tool in body.get("tools", [])], results)

    @classmethod
    def events(cls, call: Call | None, id: str, words: str) -> list[dict]:
        delta = {"role": "assistant", "content": words}
        if call:
            function = {"name": full_name(cls, call), "arguments": json.dumps(call.arguments)}
            wanted = {"index": 0, "id": id, "type": "function", "function": function}
            delta = {"role": "assistant", "tool_calls": [wanted]}
        reason = "tool_calls" if call else "stop"
        return [{"id": id, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]}]


APIS = {
    "/v1/messages": Anthropic,
    "/v1/responses": Responses,
    ":streamGenerateContent": Gemini,
    "/v1/chat/completions": Chat,
}


def full_name(api, call: Call) -> str:
    return api.name(call.server, call.tool) if call.server else call.tool


class Model(ThreadingHTTPServer):
    """Serves on a socket that was bound inside the CLI's network namespace."""

    def __init__(self, listener: socket.socket) -> None:
        super().__init__(listener.getsockname(), Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.play()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def play(self, *script: Call) -> None:
        self.script = script
        self.turns: list[Turn] = []
        self.credentials = ""
        self.failure: BaseException | None = None

    @property
    def results(self) -> list[str]:
        """Each call's result as the model first saw it: a CLI may shorten it later."""
        if self.failure:
            raise self.failure
        first = {len(turn.results): turn.results for turn in reversed(self.turns)}
        assert len(self.script) in first, (
            f"the script stopped after {first.get(max(first, default=0))}"
        )
        return [first[count][-1] for count in range(1, len(self.script) + 1)]

    def next_call(self, turn: Turn) -> Call | None:
        # A request without tools is the CLI's own, such as for a title.
        if not turn.tools:
            return None
        self.turns.append(turn)
        for call in self.script[len(turn.results) :]:
            try:
                call.before()
            except BaseException as failure:
                self.failure = failure
                return None
            return call
        return None


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = self.path.partition("?")[0]
        api = next((api for end, api in APIS.items() if path.endswith(end)), None)
        if api is None:
            return self.send_error(404)
        names = ["Authorization", "X-Api-Key", "X-Goog-Api-Key"]
        self.server.credentials = " ".join(self.headers.get(name, "") for name in names)
        turn = api.read(json.loads(body))
        count = len(turn.results)
        words = f"{LAST_WORDS} Calls: {count}" if turn.tools else "A title"
        events = api.events(self.server.next_call(turn), f"call_{count}", words)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_: object) -> None:
        pass
