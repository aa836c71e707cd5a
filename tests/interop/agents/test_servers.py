"""Each server of the catalog, from a client's config and `init` alone, against a mock of its API.

Without `MCP_VALET_ALL_SERVERS`, which `.ci/servers` sets, one runs for each way that a key travels.
"""

import json
import os
import re
import subprocess
import tomllib
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from . import database
from .box import Box
from .internet import Internet
from .npm import NPM
from .vendors import AWS_KEY, AWS_KEY_ID, CASES, Api, Case

REPO = Path(__file__).resolve().parents[3]
CATALOG = tomllib.loads((REPO / "src/catalog/servers.toml").read_text())["server"]
LISTED = (REPO / ".ci/servers.txt").read_text().splitlines()
ALWAYS = {line.split()[0] for line in LISTED if line.endswith(" always")} | {""}
CHOSEN = {
    name: case
    for name, case in CASES.items()
    if case.folder in ALWAYS or "MCP_VALET_ALL_SERVERS" in os.environ
}


def entry(case: Case) -> dict:
    """What a server's README says to put into `.mcp.json`."""
    args = [arg.replace("KEY", case.key) for arg in case.args]
    env = {name: value.replace("KEY", case.key) for name, value in case.env.items()}
    if case.is_program:
        return {"command": case.package, "args": args, "env": env}
    return {"command": "npx", "args": ["-y", case.package, *args], "env": env}


class Vendors(Internet):
    # A wildcard in `hosts` leads to no loopback address. This one is from the range for benchmarks.
    address = "198.18.0.2"


def mock(box: Box, case: Case) -> Internet:
    add = ["ip", "address", "add", f"{Vendors.address}/32", "dev", "lo"]
    subprocess.run([*box.enter_as_owner, *add], check=True)
    internet = Vendors(box, [case.host, *case.public, NPM], Api)
    internet.case = case
    # As behind a company's CA, which `init` passes on to every server.
    box.env["NODE_EXTRA_CA_CERTS"] = box.env["SSL_CERT_FILE"]
    return internet


def family(pid: int) -> list[int]:
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            children.append(path.read_text())
    return [pid, *(it for child in " ".join(children).split() for it in family(int(child)))]


def holds(pid: int, key: str) -> bool:
    """Its memory also has its arguments and its environment."""
    spellings = [key.encode(), key.encode("utf-16-le")]
    regions = r"^(\w+)-(\w+) rw.*\n(?:.*\n)*?Rss: +(\d+)"
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end, used in re.findall(regions, Path(f"/proc/{pid}/smaps").read_text(), re.M):
            with suppress(OSError):
                size = (int(end, 16) - int(start, 16)) * bool(int(used))
                data = os.pread(memory.fileno(), size, int(start, 16))
                if any(spelling in data for spelling in spellings):
                    return True
    return False


def programs(pid: int, key: str) -> dict[str, bool]:
    """Whether each program that `pid` started holds the key."""
    found: dict[str, bool] = {}
    for member in family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            name = Path(f"/proc/{member}/exe").readlink().name
            found[name] = found.get(name, False) or holds(member, key)
    return found


@pytest.mark.parametrize("case", CHOSEN.values(), ids=CHOSEN)
def test_a_server_works_and_never_holds_its_key(new_box, plain_user, tools, case):
    box: Box = new_box(plain_user)
    if case.is_program:
        box.env["PATH"] += f":{tools}/venvs/atlassian/bin:{tools}/servers/{case.folder}/bin"
    internet = mock(box, case)
    if case.tool == "query":
        database.start(box)
    box.write(".mcp.json", {"mcpServers": {"s": entry(case)}})

    said = box.run("mcp-valet", "init", "--move-secrets").stderr

    written = (box.work / "valet.toml").read_text()
    [known] = [it for it in CATALOG if it["package"] == case.package]
    assert tomllib.loads(written)["servers"]["s"]["network"] == known.get("network", [])
    assert "secret_args" not in written and "not bound" not in said
    if case.needs_yes:
        box.write("valet.toml", f'approver = ["true"]\n{written}')
        box.run("mcp-valet", "check", "--accept")
    call = f"mcp-valet call s {case.tool} '{json.dumps(case.arguments)}' >&2; echo called; cat"
    run = box.start("mcp-valet", "run", "--", "sh", "-c", call, stdin=subprocess.PIPE)
    run.stdout.readline()
    held = programs(run.pid, case.key)
    _, result = run.communicate()

    [record] = box.audit()
    assert record["outcome"] == "ok", (result, internet.requests)
    assert (record["decision"] == "confirm") == case.needs_yes
    if case.tool == "query":
        assert '"answer": 42' in result
    else:
        assert {it.token for it in internet.requests} - {""} == {case.key}, result
    # Finding it in mcp-valet shows that the search works.
    assert {name for name, has in held.items() if has} == {"mcp-valet"}
    assert set(held) - {"mcp-valet", "dash", "cat"} and case.key not in result


def test_each_server_with_a_key_has_a_case():
    with_key = {it["package"] for it in CATALOG if "reveal" not in it}
    assert with_key == {case.package for case in CASES.values()}


if "MCP_VALET_ALL_SERVERS" in os.environ:

    def test_a_server_is_shown_the_login_that_it_keeps_itself(new_box, plain_user):
        box: Box = new_box(plain_user)
        package, host = "@gongrzhe/server-gmail-autoauth-mcp", "gmail.googleapis.com"
        case = Case(package, "ya29.made-up", {}, "list_email_labels", {}, host, folder="gmail")
        internet = mock(box, case)
        login = box.home / ".gmail-mcp"
        box.write(login / "gcp-oauth.keys.json", {"installed": {"client_id": "made-up"}})
        box.write(login / "credentials.json", {"access_token": case.key})
        box.write(".mcp.json", {"mcpServers": {"s": entry(case)}})
        box.run("mcp-valet", "init")

        box.run("mcp-valet", "run", "--", "mcp-valet", "call", "s", case.tool)

        assert [it.token for it in internet.requests] == [case.key]

    def test_awss_server_uses_a_profile_that_the_agent_cannot_read(new_box, plain_user, tools):
        box: Box = new_box(plain_user)
        box.env["PATH"] += f":{tools}/servers/aws/bin"
        case = replace(CASES["aws"], env={"AWS_API_MCP_PROFILE_NAME": "work"})
        internet = mock(box, case)
        box.write(box.home / ".aws/config", "[profile work]\nregion = eu-west-1\n")
        keys = f"aws_access_key_id = {AWS_KEY_ID}\naws_secret_access_key = {AWS_KEY}\n"
        box.write(box.home / ".aws/credentials", f"[work]\n{keys}")
        case.env |= dict.fromkeys(["AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"], box.env["SSL_CERT_FILE"])
        box.write(".mcp.json", {"mcpServers": {"s": entry(case)}})
        box.run("mcp-valet", "init")
        box.write("valet.toml", f'approver = ["true"]\n{(box.work / "valet.toml").read_text()}')
        box.run("mcp-valet", "check", "--accept")

        call = f"mcp-valet call s {case.tool} '{json.dumps(case.arguments)}'"
        ran = box.run("mcp-valet", "run", "--", "sh", "-c", f"cat ~/.aws/credentials; {call}")

        assert {it.token for it in internet.requests} == {AWS_KEY}, ran
        assert "orders" in ran.stdout and AWS_KEY not in ran.stdout
