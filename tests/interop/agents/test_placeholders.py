"""Real servers, clients and CLIs with a limited network, as a plain user, against mocks."""

import json
import os
import subprocess

import pytest

from .box import Box, Terminal, until
from .clis import Codex
from .internet import MODEL, TOKEN, Internet
from .model import LAST_WORDS, Call


@pytest.fixture
def box(new_box, plain_user: str) -> Box:
    box = new_box(plain_user)
    box.env["TOKEN"] = TOKEN
    return box


@pytest.fixture
def internet(box: Box) -> Internet:
    return Internet(box)


def agent(box: Box, script: str) -> str:
    return box.run("mcp-valet", "run", "--", "sh", "-ec", script).stdout


def give_the_agent_a_token(box: Box, *hosts: str, network: tuple[str, ...] = ()) -> None:
    box.write(
        "valet.toml",
        f"""
        secrets.token = {{ env = "TOKEN", hosts = {json.dumps(hosts)} }}
        agent.network = {json.dumps(network)}
        agent.env.GH_TOKEN = "${{secret:token}}"
        """,
    )


def decisions(box: Box) -> set[tuple]:
    records = map(json.loads, box.run("mcp-valet", "audit", "--json").stdout.splitlines())
    return {(it["host"], it["decision"], it["secret"]) for it in records if "host" in it}


PYTHON = """
import os, sys, urllib.request as http
assert sys.version_info[:2] == (3, 13)
headers = {"Authorization": "Bearer " + os.environ["GH_TOKEN"]}
print(http.urlopen(http.Request("https://api.github.com/user", headers=headers)).read().decode())
"""
CURL = 'curl -sS -H "Authorization: Bearer $GH_TOKEN"'
CLIENTS = {
    "gh": "gh api user",
    "curl": f"{CURL} https://api.github.com/user",
    "curl, Basic": 'curl -sS --compressed -u "me:$GH_TOKEN" https://api.github.com/user',
    "python": f"{{tools}}/network/bin/python -c '{PYTHON}'",
}


@pytest.mark.parametrize("command", CLIENTS.values(), ids=CLIENTS)
def test_a_client_authenticates_with_a_placeholder(box, internet, tools, command):
    give_the_agent_a_token(box, "GET api.github.com/user")

    output = agent(box, "echo $GH_TOKEN; " + command.replace("{tools}", str(tools)))

    placeholder, reply = output.splitlines()
    assert placeholder.startswith("ghp_") and len(placeholder) == len(TOKEN)
    assert json.loads(reply)["login"] == "kestrel"
    assert TOKEN not in output
    assert internet.authenticated() == {"api.github.com"}


def test_gh_is_told_of_a_request_that_the_entry_does_not_cover(box, internet):
    give_the_agent_a_token(box, "GET api.github.com/repos/acme/")
    output = agent(box, "! gh api repos/acme/api/issues -f title=x 2>&1")
    assert "HTTP 403" in output and "mcp-valet" in output
    assert internet.requests == []


def test_git_pushes_and_clones_over_https(box, internet):
    bare = internet.repos / "acme/api.git"
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", bare], env=box.env, check=True)
    # Above git's buffer of 1 MiB, so that the push is sent in chunks.
    content = os.urandom(3 << 20)
    (box.work / "large").write_bytes(content)
    give_the_agent_a_token(box, "github.com/acme/")
    script = """
        git config credential.helper '!gh auth git-credential'
        git add large; git commit -qm one
        git push -q https://github.com/acme/api.git HEAD:main
        git clone -qc credential.helper='!gh auth git-credential' \
            https://github.com/acme/api.git clone
    """

    agent(box, script)

    assert (box.work / "clone/large").read_bytes() == content
    assert internet.authenticated() == {"github.com"}
    assert ("github.com", "allow", "token") in decisions(box)


def test_postgresql_is_reached_at_its_port_and_only_if_that_is_allowed(box, tools):
    box.env["PATH"] = f"{tools}/network/bin:{box.env['PATH']}"
    box.env |= {"PGDATA": str(box.home / "db"), "PGPASSWORD": "made-up-password"}
    password = box.write(box.home / "password", box.env["PGPASSWORD"])
    box.run("initdb", "--no-sync", "-U", "me", "-A", "scram-sha-256", f"--pwfile={password}")
    server = box.start("postgres", "-p", "5544", "-k", "", stderr=subprocess.DEVNULL)
    box.callback(server.wait)
    box.callback(server.terminate)
    ready = ["pg_isready", "-h", "localhost", "-p", "5544"]
    until("PostgreSQL is up", lambda: box.start(*ready).wait() == 0, lambda: "")
    query = "psql -h localhost -p 5544 -U me -d postgres -Atc 'select 6 * 7'"

    box.write("valet.toml", 'agent = { network = ["localhost:5544"], pass_env = ["PGPASSWORD"] }')
    assert agent(box, query) == "42\n"
    box.write("valet.toml", 'agent.network = ["localhost:5545"]')
    assert "Connection refused" in agent(box, f"! {query} 2>&1")


@pytest.mark.parametrize("own_pty", ["false", "true"])
def test_a_refusal_shows_while_the_agent_has_the_terminal(box, own_pty):
    box.write("valet.toml", f"ask_on_terminal = {own_pty}\nagent.network = []")
    port = box.model.url.rpartition(":")[2]
    terminal = Terminal(box, "owner")

    terminal.begin(f"mcp-valet run -c valet.toml -- sh -c 'curl -s localhost:{port}; read line'")
    terminal.expect(f"refused localhost:{port} to the agent")
    terminal.press("Enter")

    assert f'network = ["localhost:{port}"]' in terminal.end()


def test_a_cli_reaches_its_model_and_its_servers(box, internet, kind):
    internet.host_the_model()
    cli = kind(box)
    server = 'servers.tools = { command = "fixture", allow = ["echo"] }'
    box.write("valet.toml", f'agent.network = ["{MODEL}"]\n{server}')
    box.model.play(Call("tools", "echo", {"text": "hello"}))

    ran = box.run("mcp-valet", "run", "--", *cli.command())

    assert LAST_WORDS in ran.stdout
    assert "hello" in box.model.results[0]
    assert {host for host, decision, _ in decisions(box) if decision == "allow"} == {MODEL}


@pytest.mark.parametrize("network_access", ["false", "true"])
def test_the_sandbox_of_codex_works_inside(box, internet, network_access):
    internet.host_the_model()
    give_the_agent_a_token(box, "api.github.com", network=(MODEL,))
    requests = f"{CURL} https://api.github.com/user; {CURL} https://acme.example/"
    script = f"echo $((6 * 7)) >inside; touch ~/outside; {requests}"
    box.model.play(Call(None, "exec_command", {"cmd": script, "login": False}))
    setting = f"sandbox_workspace_write.network_access={network_access}"

    box.run("mcp-valet", "run", "--", *Codex(box).command("-c", setting))

    [output] = box.model.results
    assert (box.work / "inside").read_text() == "42\n"
    assert "Read-only file system" in output and not (box.home / "outside").exists()
    assert "Could not resolve host: acme.example" in output and TOKEN not in output
    reached = {"api.github.com"} if network_access == "true" else set()
    assert internet.authenticated() == reached, output
