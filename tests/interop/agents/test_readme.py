"""The README's example, with the real Claude Code and a stand-in for GitHub's server."""

import re
import sys

from .box import SECRET
from .clis import Claude
from .model import LAST_WORDS, Call

SERVER = """
import json, os, sys
tools = [{"name": name, "inputSchema": {"type": "object"}}
         for name in ("list_issues", "create_issue", "delete_repository")]
text = "No issues for " + os.environ["GITHUB_PERSONAL_ACCESS_TOKEN"]
results = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                   "serverInfo": {"name": "stand-in", "version": "1"}},
    "tools/list": {"tools": tools},
    "tools/call": {"content": [{"type": "text", "text": text}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"], {})
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def test_the_example(box, repo):
    blocks = re.findall(r"```\w+\n(.*?)\n```", (repo / "README.md").read_text(), re.DOTALL)
    _, attempt, command, *_ = blocks
    claude = Claude(box)
    box.write("valet.toml", attempt)
    box.write(box.root / "bin/github-mcp-server", f"#!{sys.executable}{SERVER}").chmod(0o755)
    box.model.play(Call("github", "list_issues"))

    ran = box.run("sh", "-c", command, env={"GITHUB_TOKEN": SECRET})

    assert LAST_WORDS in ran.stdout
    assert "No issues for [redacted:github]" in box.model.results[0]
    offered = {tool for turn in box.model.turns for tool in turn.tools if tool.startswith("mcp__")}
    assert offered == {claude.tool("github", name) for name in ("list_issues", "create_issue")}
    assert not any(SECRET in turn.text for turn in box.model.turns)
