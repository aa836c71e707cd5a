"""Stands in for Claude Code in the Job: uses its MCP configuration, and prints what it found."""

import json
import os
import sys
import urllib.request

with open(sys.argv[sys.argv.index("--mcp-config") + 1]) as file:
    server = json.loads(os.path.expandvars(file.read()))["mcpServers"]["github"]


def call(tool: str, **arguments: str) -> dict:
    params = {"name": tool, "arguments": arguments}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    headers = {**server["headers"], "Content-Type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(server["url"], body.encode(), headers)) as r:
        return json.load(r)["result"]


found = {
    "uid": os.getuid(),
    "bearer": os.environ["MCP_VALET_BEARER"],
    "allowed": call("get_item"),
    "denied": call("create_item"),
    "mounts": sorted(os.listdir("/run")),
}
json.dump(found, sys.stdout)
