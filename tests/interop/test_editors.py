"""`mcp-valet stdio` under the official SDKs' clients, and a task of the reference server.

Each client takes a prefix for names and a command, uses a tool, a prompt and a resource, and prints
what it got.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from serving import PEERS

ONLY_LOOPBACK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def stdio(valet: Path, scratch: Path, servers: dict, **attempt: object) -> list[str | Path]:
    file = scratch / "valet.json"
    file.write_text(json.dumps({"servers": servers, **attempt}))
    return [valet, "stdio", "-c", file, "--state-dir", scratch / "state"]


@pytest.mark.parametrize("named", ["legacy", "modern", None])
@pytest.mark.parametrize("sdk", ["python", "typescript"])
def test_an_sdk_client_uses_one_server_or_several(
    sdk: str, named: str | None, valet: Path, fixture_server: Path, tools: Path, tmp_path: Path
) -> None:
    # Node looks for a module's imports beside the module.
    (tmp_path / "node_modules").symlink_to(tools / "node_modules")
    client = {
        "python": [tools / "venvs/sdk/bin/python", PEERS / "stdio_client.py"],
        "typescript": [tools / "env/bin/node", shutil.copy(PEERS / "stdio_client.mjs", tmp_path)],
    }[sdk]
    rules = {"command": str(fixture_server), "default": "allow", "deny": ["crash"]}
    servers = {era: rules | {"args": ["--era", era]} for era in ("legacy", "modern")}
    prefix, command = "" if named else "modern__", stdio(valet, tmp_path, servers)
    env = {"PATH": os.defpath, "HOME": str(tmp_path)}
    words = [*client, prefix, *command, *filter(None, [named])]
    report = json.loads(subprocess.check_output(words, env=env, cwd=tmp_path, timeout=120))

    assert report["version"] == ("2026-07-28" if named == "modern" else "2025-11-25")
    assert "Who is there?" in report["progress"]
    assert json.loads(report["text"])["result"]["content"] == {"name": "Who is there? Me."}
    assert f"{prefix}echo" in report["tools"] and f"{prefix}crash" not in report["tools"]
    assert (report["prompt"], report["resource"]) == ("public", "read fixture://public")


def test_a_task_of_the_reference_server_needs_one_approval_and_has_one_record(
    valet: Path, tools: Path, tmp_path: Path
) -> None:
    program = tools / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    server = {"command": str(tools / "env/bin/node"), "args": [str(program)], "default": "confirm"}
    approver = ["sh", "-c", f"echo asked >> {tmp_path}/questions"]
    command = stdio(valet, tmp_path, {"s": server}, approver=approver)
    with subprocess.Popen(
        [*ONLY_LOOPBACK, *command, "s"],
        env={"PATH": f"{os.defpath}:/usr/sbin", "HOME": str(tmp_path)},
        cwd=tmp_path,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def send(**message: object) -> None:
            print(json.dumps({"jsonrpc": "2.0", **message}), file=process.stdin, flush=True)

        def request(method: str, **params: object) -> dict:
            send(id=method, method=method, params=params)
            for message in map(json.loads, process.stdout):
                if message.get("method") == "elicitation/create":
                    answer = {"action": "accept", "content": {"interpretation": "snake"}}
                    send(id=message["id"], result=answer)
                elif message.get("id") == method:
                    return message["result"]
            raise EOFError

        request("initialize", protocolVersion="2025-11-25", capabilities={"elicitation": {}})
        arguments = {"topic": "python", "ambiguous": True}
        made = request("tools/call", name="simulate-research-query", arguments=arguments, task={})
        task = made["task"]["taskId"]
        assert request("tasks/get", taskId=task)["status"] == "working"
        assert "snake" in request("tasks/result", taskId=task)["content"][0]["text"]
        assert [listed["status"] for listed in request("tasks/list")["tasks"]] == ["completed"]

    assert (tmp_path / "questions").read_text() == "asked\n"
    log = subprocess.check_output([valet, "audit", "--json", "--state-dir", tmp_path / "state"])
    calls = [record for record in map(json.loads, log.splitlines()) if record["event"] == "call"]
    assert [(call["tool"], call["outcome"]) for call in calls] == [
        ("simulate-research-query", "ok")
    ]
