"""`login` against the official Python SDK's authorization server."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest
from serving import PEERS


@pytest.mark.parametrize("client", [None, "client_secret_basic", "client_secret_post"])
def test_login_refresh_and_logout(
    client: str | None, valet: Path, tools: Path, tmp_path: Path
) -> None:
    env = {
        "PATH": f"{tools}/env/bin:{os.defpath}",
        "HOME": str(tmp_path),
        "BROWSER": str(PEERS / "browser.py"),
        "CLIENT_SECRET": "made-up client:secret+",
    }

    def run(*args: object, status: int = 0) -> str:
        command = [valet, args[0], "-c", "valet.json", *args[1:]]
        ran = subprocess.run(
            command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=90
        )
        assert ran.returncode == status, ran
        return ran.stdout + ran.stderr

    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]
        registered = {"client_id": client, "client_secret": "${secret:c}", "redirect_port": port}
        notes = {
            "url": f"http://127.0.0.1:{listener.getsockname()[1]}/mcp",
            "oauth": registered if client else True,
            "allow": ["spend"],
        }
        attempt = {"servers": {"notes": notes}, "secrets": {"c": {"env": "CLIENT_SECRET"}}}
        (tmp_path / "valet.json").write_text(json.dumps(attempt))
        fd = listener.fileno()
        command = [tools / "venvs/sdk/bin/python", PEERS / "oauth_server.py", str(fd), str(port)]
        with subprocess.Popen(command, env={}, pass_fds=[fd]) as server:
            try:
                assert "mcp-valet login notes" in run("check", status=1)
                assert "Signed in to notes" in run("login", "notes")
                thrice = 'for i in 1 2 3; do "$0" call notes spend || exit; done'
                output = run("run", "--", "sh", "-c", thrice, valet)
                assert output.count("[redacted:oauth:notes]") == 3
                run("check")
                run("logout", "notes")
                assert "mcp-valet login notes" in run("check", status=1)
            finally:
                server.kill()
