"""`mcp-valet run` around each real CLI, with real servers and the default isolation."""

import json
import re
from pathlib import Path

import pytest

from .box import SECRET, Box, finish
from .clis import ALL, KEY, OWN_INSTRUCTIONS, PROJECT_INSTRUCTIONS, Claude, Codex, Gemini, Opencode
from .model import LAST_WORDS, Call

# Each CLI has a syntax that would expand some part of this.
AWKWARD = '${HOME} $HOME {env:HOME} {file:/etc/hostname} @GEMINI.md ``` "é😀" \\n'

REAL_SERVERS = """
context = {{ facts = ['''{fact}'''] }}

[secrets]
token = {{ file = "~/token" }}

[servers.everything]
command = "mcp-server-everything"
env     = {{ API_TOKEN = "${{secret:token}}" }}
allow   = ["echo", "get-env"]

[servers.git]
command = "mcp-server-git"
allow   = ["git_add", "git_commit"]

[servers.bulk]
command = "fixture"
allow   = ["big"]

[servers.payroll]
command = "fixture"
"""


def fixture_attempt(box: Box, slug: str, *allow: str) -> None:
    box.write("valet.toml", f'[servers.{slug}]\ncommand = "fixture"\nallow = {json.dumps(allow)}\n')


@pytest.mark.parametrize("who", ["ourselves", "a plain user"])
def test_a_cli_uses_the_granted_servers_and_no_others(new_box, kind, who, request):
    box = new_box(request.getfixturevalue("plain_user") if who == "a plain user" else None)
    # One of the user's servers and one of the workspace's share a name with ours.
    cli = kind(box, own_servers=("mine", "dot.ted", "bulk"))
    cli.plant("planted", "git")
    renamed = {"codex": ["bulk", "git"], "gemini": ["git"], "opencode": ["bulk"]}.get(
        cli.program, []
    )
    bulk, git = (f"{slug}_valet" if slug in renamed else slug for slug in ("bulk", "git"))
    box.write("valet.toml", REAL_SERVERS.format(fact=AWKWARD))
    box.write(box.home / "token", SECRET)
    box.write("note.txt", "hello")
    saved = [path.read_bytes() for path in cli.own_files]
    repository = {"repo_path": str(box.work)}
    box.model.play(
        Call("everything", "echo", {"message": "grüß dich 😀"}),
        Call("everything", "get-env"),
        Call(git, "git_add", repository | {"files": ["note.txt"]}),
        Call(git, "git_commit", repository | {"message": "Written through MCP"}),
        Call(bulk, "big", {"bytes": 1_000_000}),
    )

    # Nothing listens there, and each CLI would send even loopback requests to a proxy.
    proxy = dict.fromkeys(["HTTP_PROXY", "http_proxy"], "http://127.0.0.1:9")
    ran = box.run("mcp-valet", "run", "--", *cli.command(), env=proxy)

    echo, env, _, commit, big = box.model.results
    assert LAST_WORDS in ran.stdout
    assert "Echo: grüß dich 😀" in echo
    assert "[redacted:token]" in env
    assert box.run("git", "log", "--format=%s").stdout == "Written through MCP\n"
    assert box.run("git", "rev-parse", "HEAD").stdout.strip() in commit
    # Each CLI shortens so large a result for its model, or saves it and names the file.
    if saved_to := re.search(r"saved to:? (/\S*[^.\s])", big):
        # It may lie in the agent's own home.
        [kept] = box.root.rglob(Path(saved_to[1]).name)
        assert "x" * 1_000_000 in kept.read_text()
    else:
        assert "x" * 1000 in big
    assert [call["outcome"] for call in box.audit()] == ["ok"] * 5
    assert box.audit()[-1]["reply_bytes"] > 1_000_000

    first = box.model.turns[0]
    offered = [
        t
        for t in first.tools
        if any(t.startswith(cli.tool(s, "")) for s in ("everything", git, bulk))
    ]
    assert sorted(offered) == sorted(cli.tool(call.server, call.tool) for call in box.model.script)
    assert cli.started() == []
    assert not any(SECRET in turn.text for turn in box.model.turns)

    assert f"- {AWKWARD}\n" in first.text
    assert "payroll: it is not granted" in first.text
    assert OWN_INSTRUCTIONS in first.text and PROJECT_INSTRUCTIONS in first.text
    assert KEY in box.model.credentials
    assert [path.read_bytes() for path in cli.own_files] == saved
    assert list(box.tmp.glob("mcp-valet-*")) == []


def test_a_cli_starts_beside_a_config_whose_keys_are_masked(box, kind):
    cli = kind(box)
    key = "x7Kq9w3Zt2mZ4pR8vT1w"
    url, headers = f"https://other.test/{key}/mcp", {"X-Api-Key": key}
    entry = {"url": url, "headers": headers}
    name, config = {
        "claude": (".mcp.json", {"mcpServers": {"other": entry | {"type": "http"}}}),
        "codex": (
            ".codex/config.toml",
            f'[mcp_servers.other]\nurl = "{url}"\nhttp_headers.X-Api-Key = "{key}"\n',
        ),
        "gemini": (".gemini/settings.json", {"mcpServers": {"other": entry}}),
        "opencode": (
            "opencode.json",
            Opencode.config({}) | {"mcp": {"other": entry | {"type": "remote"}}},
        ),
    }[cli.program]
    box.write(name, config)
    fixture_attempt(box, "tools", "echo")
    box.model.play(Call("tools", "echo", {"text": "still there"}))

    box.run("mcp-valet", "run", "--", *cli.command())

    assert "still there" in box.model.results[0]
    shown = box.run("mcp-valet", "run", "--", "cat", name).stdout
    assert shown.count("hidden-by-mcp-valet") == 2 and key not in shown


def test_a_runners_attempt_hands_a_direct_server_over_unchanged(box, kind):
    cli = kind(box, own_servers=("mine",))
    cli.plant("planted")
    grant = {
        "entries": [{"resource_type": "mcp:workspace", "selector": "*", "verbs": {"*": "allow"}}]
    }
    # Slower than Codex waits by default, under a name that Claude Code drops.
    arguments = [f"GIVEN={AWKWARD}", "fixture", "--slow-start", "2"]
    attempt = {
        "servers": [
            {
                "slug": "workspace",
                "transport": "stdio",
                "config": {"command": "env", "args": arguments},
            }
        ],
        "grant_snapshot": {
            "dispatchable": True,
            **dict.fromkeys(["root_grant", "agent_grant", "persona_allow_list"], grant),
            "resources": [
                {"resource_type": "mcp:workspace", "selector": "*", "in_contract_scope": True}
            ],
        },
    }
    box.write("attempt.json", attempt)
    box.model.play(
        Call("workspace_valet" if kind is Claude else "workspace", "env", {"name": "GIVEN"})
    )
    # A runner's Codex ignores the user's config file, so its model is named here.
    extra = [f"--config={setting}" for setting in cli.provider()] if kind is Codex else []

    box.run("mcp-valet", "run", "-c", "attempt.json", "--", *cli.command(*extra))

    assert AWKWARD in box.model.results[0]
    assert box.audit() == []
    assert cli.started() == []


def test_a_tool_that_is_silent_for_75_seconds_succeeds_in_every_cli(new_box):
    running = []
    for kind in ALL:
        box = new_box()
        fixture_attempt(box, "slow", "sleep")
        box.model.play(Call("slow", "sleep", {"ms": 75_000}))
        running.append((box, box.start("mcp-valet", "run", "--", *kind(box).command())))

    for box, process in running:
        finish(process)
        assert "slept" in box.model.results[0], process.args
        [call] = box.audit()
        assert call["outcome"] == "ok" and call["duration_ms"] >= 75_000


@pytest.mark.parametrize("who", ["ourselves", "a plain user"])
def test_the_sandbox_of_codex_still_runs_and_confines_a_shell_command(new_box, who, request):
    box = new_box(request.getfixturevalue("plain_user") if who == "a plain user" else None)
    box.write(
        "valet.toml", '[secrets]\ntoken = { file = "~/token" }\n[agent]\nisolation = "require"\n'
    )
    box.write(box.home / "token", SECRET)
    script = "echo $((6 * 7)) | tee inside; touch ~/outside; cat ~/token"
    box.model.play(Call(None, "exec_command", {"cmd": script, "login": False}))

    box.run("mcp-valet", "run", "--", *Codex(box).command())

    [output] = box.model.results
    assert "42\n" in output and (box.work / "inside").read_text() == "42\n"
    assert "Read-only file system" in output and not (box.home / "outside").exists()
    assert SECRET not in output


def test_gemini_as_another_user_gets_its_settings_and_keeps_its_session(box, plain_user):
    cli = Gemini(box)
    box.write(".gemini/settings.json", {"context": {"fileName": "AGENTS.md"}})
    (box.home / ".gemini/tmp").mkdir()
    attempt = f'context.session = "It is Tuesday."\nagent.user = "{plain_user}"\n'
    box.write("valet.toml", attempt + '[servers.tools]\ncommand = "fixture"\nallow = ["echo"]\n')
    box.give_to(plain_user)
    box.model.play(Call("tools", "echo", {"text": "from the first session"}))
    run = ["mcp-valet", "run", "--state-dir", str(box.root / "state"), "--"]

    box.run(*run, *cli.command())
    assert "from the first session" in box.model.results[0]
    assert "It is Tuesday." in box.model.turns[0].text
    assert OWN_INSTRUCTIONS in box.model.turns[0].text

    box.model.play()
    box.run(*run, *cli.command("--resume", "latest"))
    assert "from the first session" in box.model.turns[0].text


def test_with_nothing_granted_gemini_starts_nothing(box):
    cli = Gemini(box, own_servers=("mine",))
    cli.plant("planted")
    box.write("valet.toml", "")
    assert LAST_WORDS in box.run("mcp-valet", "run", "--", *cli.command()).stdout
    assert cli.started() == []
