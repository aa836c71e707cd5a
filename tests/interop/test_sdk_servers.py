"""The official Python SDK's server as a remote one, with a certificate from `openssl req -x509`."""

import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest
from serving import PEERS, serving

SECRET = "made-up-query-value"


@pytest.mark.parametrize(
    ("transport", "path"),
    # The SDK answers a final slash with a 307.
    [("sse", "/sse"), ("sse", "/sse/"), ("http", "/mcp/")],
)
def test_a_call(transport: str, path: str, tools: Path, valet: Path, tmp_path: Path) -> None:
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    files = ["-out", certificate, "-keyout", key]
    subprocess.run([tools / "env/bin/openssl", *request, *files], check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        descriptor, port = listener.fileno(), listener.getsockname()[1]
        peer = [tools / "venvs/sdk/bin/python", PEERS / "sdk_http_server.py", transport]
        process = subprocess.Popen(
            [*peer, str(descriptor), certificate, key],
            pass_fds=[descriptor],
            env={"PATH": os.defpath},
        )
    server = {"url": f"https://localhost:{port}{path}?key=${{secret:k}}", "ca_file": "cert.pem"}
    params = {"name": "echo", "arguments": {"text": SECRET}}
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    try:
        with serving(valet, tmp_path, server, secrets={"k": {"value": SECRET}}) as endpoint:
            headers = {
                "Authorization": f"Bearer {endpoint.bearer}",
                "Content-Type": "application/json",
                "Accept": "application/json",
            }
            post = Request(endpoint.url, json.dumps(call).encode(), headers)
            answer = json.load(build_opener(ProxyHandler({})).open(post, timeout=60))
    finally:
        process.kill()
        process.wait()
    assert answer["result"]["content"][0]["text"] == "[redacted:k]"
