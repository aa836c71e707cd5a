"""The real CLIs and the real npx, with what `init` writes and what it leaves in their configs."""

import pytest

from .box import SECRET
from .model import LAST_WORDS, Call

SERVER = {"command": "fixture", "args": ["--api-key", SECRET]}


@pytest.mark.parametrize("moved", [True, False])
def test_a_cli_works_when_its_config_is_edited_or_hidden(box, kind, moved):
    cli = kind(box)
    cli.write_project({"tools": SERVER})
    if moved:
        cli.log_in({"own": SERVER})
    init = box.run("mcp-valet", "init", *["--move-secrets"] * moved)
    # A server that the CLI has under the same name gets another.
    attempt = (box.work / "valet.toml").read_text()
    box.write("valet.toml", attempt.replace("[servers.", "[servers.my"))
    box.run("mcp-valet", "check", "--accept", env={"TOOLS_API_KEY": SECRET})
    box.model.play(Call("mytools", "echo", {"text": "hello"}))

    ran = box.run("mcp-valet", "run", "--", *cli.command(), env={"TOOLS_API_KEY": SECRET})

    assert LAST_WORDS in ran.stdout
    assert "hello" in box.model.results[0]
    search = f"grep -rsl {SECRET} . ~; true"
    env = {"TOOLS_API_KEY": SECRET}
    found = box.run("mcp-valet", "run", "--", "sh", "-c", search, env=env).stdout
    assert found == ""
    assert ("the agent may see it" in init.stderr) == (cli.program == "gemini" and not moved)
    assert box.run("sh", "-c", search).stdout != ""


def test_npx_runs_the_projects_own_package(box):
    box.write("package.json", {"devDependencies": {"acme-mcp": "1.0.0"}})
    box.write("node_modules/.bin/acme-mcp", "#!/bin/sh\nexec fixture\n").chmod(0o755)
    server = {"command": "npx", "args": ["-y", "acme-mcp"], "env": {"PASSWORD": SECRET}}
    box.write(".mcp.json", {"mcpServers": {"acme": server}})
    box.run("mcp-valet", "init", "--move-secrets")
    call = ["mcp-valet", "call", "acme", "env", '{"name": "PASSWORD"}']
    assert box.run("mcp-valet", "run", "--", *call).stdout.strip() == "[redacted:password]"
