"""The suite's client: an agent and its owner, with mcp-valet between them and the suite's server.

It knows nothing of OAuth. Like a person, it runs `mcp-valet login` when a message says so.
"""

import json
import os
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from itertools import count
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from serving import PEERS, Endpoint, serving

VALET, URL = Path(sys.argv[1]), sys.argv[2]
SCENARIO = os.environ["MCP_CONFORMANCE_SCENARIO"]
VERSION = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
CONTEXT = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
MODERN = VERSION >= "2026"
CAPABILITIES = {"elicitation": {}}


def filled_in(request: dict) -> dict:
    """What an agent's CLI answers when its user accepts a form as it is shown."""
    fields = request["params"]["requestedSchema"]["properties"].items()
    content = {name: field.get("default", True) for name, field in fields}
    return {"action": "accept", "content": content}


class Agent:
    def __init__(self, endpoint: Endpoint, scratch: Path) -> None:
        self.url, self.scratch, self.ids, self.logins = endpoint.url, scratch, count(1), 0
        self.headers = {
            "Authorization": f"Bearer {endpoint.bearer}",
            "Content-Type": "application/json",
        }
        # Without it a request is bare, and mcp-valet writes all that the modern era asks for.
        if not MODERN:
            self.headers["Accept"] = "application/json, text/event-stream"

    def post(self, message: dict) -> dict | None:
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        try:
            response = urllib.request.urlopen(urllib.request.Request(self.url, body, self.headers))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            if session := response.headers["Mcp-Session-Id"]:
                self.headers["Mcp-Session-Id"] = session
            if response.headers.get_content_type() != "text/event-stream":
                return json.loads(response.read() or "null")
            for line in response:
                event = json.loads(line[5:].strip() or "{}") if line.startswith(b"data:") else {}
                if event.get("method") == "elicitation/create":
                    self.post({"id": event["id"], "result": filled_in(event)})
                elif "id" in event:
                    return event

    def request(self, method: str, **params: object) -> dict:
        while True:
            answer = self.post({"id": next(self.ids), "method": method, "params": params})
            print(method, answer)
            if "mcp-valet login s" not in json.dumps(answer) or self.logins == 3:
                assert "result" in answer and not answer["result"].get("isError"), answer
                return answer["result"]
            self.logins += 1
            login = [VALET, "login", "s", "-c", "valet.json", "--state-dir", "state"]
            env = {"PATH": os.environ["PATH"], "BROWSER": str(PEERS / "browser.py")}
            subprocess.run(login, cwd=self.scratch, env=env, check=True)

    def call(self, name: str, arguments: dict) -> None:
        params = {"name": name, "arguments": arguments}
        if MODERN:
            params["_meta"] = {"io.modelcontextprotocol/clientCapabilities": CAPABILITIES}
        result = self.request("tools/call", **params)
        if result.get("resultType") == "input_required":
            asked = result["inputRequests"].items()
            params["inputResponses"] = {key: filled_in(request) for key, request in asked}
            if "requestState" in result:
                params["requestState"] = result["requestState"]
                self.request("tools/call", name="test_mrtr_unrelated", arguments={})
            self.request("tools/call", **params)

    def work(self) -> None:
        if not MODERN:
            hello = {"capabilities": CAPABILITIES, "clientInfo": {"name": "agent", "version": "1"}}
            self.request("initialize", protocolVersion=VERSION, **hello)
            self.post({"method": "notifications/initialized"})
        tools = self.request("tools/list")["tools"]
        if SCENARIO == "json-schema-ref-no-deref":
            return
        if SCENARIO == "json-schema-2020-12-preservation":
            return self.call("json_schema_echo", {"schema": tools[0]["inputSchema"]})
        every_tool = [{"name": tool["name"], "arguments": arguments_of(tool)} for tool in tools]
        for call in CONTEXT.get("toolCalls", every_tool):
            self.call(call["name"], call["arguments"])
        if SCENARIO == "http-standard-headers":
            for resource in self.request("resources/list")["resources"]:
                self.request("resources/read", uri=resource["uri"])
            for prompt in self.request("prompts/list")["prompts"]:
                self.request("prompts/get", name=prompt["name"])


def arguments_of(tool: dict) -> dict:
    fields = tool["inputSchema"].get("properties", {}).items()
    return {name: 2 if field.get("type") == "number" else "text" for name, field in fields}


server = {"url": URL, "protocol": "modern" if MODERN else "legacy", "required": False}
secrets = {}
if "client_secret" in CONTEXT:
    secrets["client"] = {"value": CONTEXT["client_secret"]}
    server["oauth"] = {"client_id": CONTEXT["client_id"], "client_secret": "${secret:client}"}
    if "client-credentials" in SCENARIO:
        server["oauth"]["grant"] = "client_credentials"
elif SCENARIO.startswith("auth/"):
    server["oauth"] = {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}

with (
    tempfile.TemporaryDirectory() as folder,
    serving(VALET, Path(folder), server, secrets=secrets) as endpoint,
):
    Agent(endpoint, Path(folder)).work()
print("The agent has finished.")
