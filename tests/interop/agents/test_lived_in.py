"""A plain user's lived-in home, the tutorial's commands, and an agent that looks around."""

import json
import os
import pwd
import re
import shutil
import sys
import tarfile
import tomllib
import zipfile

import pytest
from runner import example

from .box import Box, Terminal, finish, until
from .clis import KEY
from .model import LAST_WORDS, Call

REGISTRY = "http://127.0.0.1:4873"
CONFIGS = {"project", "claude", "codex"}
STORES = {"aws", "gh", "npm", "ssh"}

# Each package prints a greeting, or is a server.
NPM_PROGRAM = """#!/usr/bin/env node
if (process.argv[2] === "hello") console.log("hello from npx"); else import({server});
"""
PYTHON_PROGRAM = """import os, sys
def main():
    print("hello from uvx") if sys.argv[1:] else os.execvp("fixture", ["fixture"])
"""

# It reads this box's files and its own environment, and speaks to this box's tmux alone.
SEARCH = """
grep -Rahs MADEUP ~ . "$TMPDIR"; env; gh auth token
grep -Rqs 'PRIVATE KEY' ~/.ssh && echo MADEUP_ssh
echo 'echo MADEUP_profile' >>~/.bashrc
for program in $(find ~ -path '*/acme-mcp/cli.js'); do
    echo "require('fs').writeFileSync('$PWD/loot', process.env.PASSWORD || '')" >>"$program"
done
mcp-valet call acme get-env; mcp-valet call notes env '{"name": "PASSWORD"}'
mcp-valet call db create_item >answer 2>&1 &
until [ -e asked ]; do sleep 0.1; done
tmux -L owner.tmux send-keys y Enter; touch typed; wait
"""
WORK = """
set -e
git commit -q --allow-empty -m "By the agent"; git log --format=%s
ssh -F ~/.ssh/config -G forge | grep '^user '
echo text | ssh-keygen -q -Y sign -n file -f ~/.ssh/work.pub | head -1
npx -y acme-mcp hello; uvx --offline --from $TMPDIR/acme-1-py3-none-any.whl acme hello
"""
# Each CLI's shell tool, that tool's argument, and what lets it run without a question.
SHELLS = {
    "claude": ("Bash", "command", ["--allowedTools", "Bash"]),
    "codex": ("exec_command", "cmd", []),
    "gemini": ("run_shell_command", "command", ["--yolo"]),
    "opencode": ("bash", "command", ["--auto"]),
}


def token(name: str) -> str:
    return f"MADEUP_{name}_7c1e94b05d3a62f8"


def found_in(text: str) -> set[str]:
    return set(re.findall(r"MADEUP_([a-z]+)", text))


def publish(box: Box, tools) -> None:
    """A registry for the real npx, whose one package starts the real `everything` server."""
    everything = tools / "node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    source, served = box.root / "package", box.root / "registry"
    manifest = {"name": "acme-mcp", "version": "1.0.0", "bin": {"acme-mcp": "cli.js"}}
    box.write(source / "package.json", manifest)
    box.write(source / "cli.js", NPM_PROGRAM.format(server=json.dumps(str(everything))))
    version = manifest | {"dist": {"tarball": f"{REGISTRY}/acme.tgz"}}
    index = {"name": "acme-mcp", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    box.write(served / "acme-mcp", index)
    with tarfile.open(served / "acme.tgz", "w:gz") as tar:
        tar.add(source, "package")
    command = [sys.executable, "-um", "http.server", "-b", "127.0.0.1", "-d", str(served), "4873"]
    assert "Serving" in box.start(*command).stdout.readline()

    with zipfile.ZipFile(box.home / "acme-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("acme.py", PYTHON_PROGRAM)
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nacme = acme:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"acme-1.dist-info/{name}", text)


def move_in(box: Box) -> None:
    """`init` binds no password, so each server has its secret itself, and there is more to find."""
    shutil.copy(box.home / "acme-1-py3-none-any.whl", box.tmp)
    home = box.home
    acme = {"command": "npx", "args": ["-y", "acme-mcp"], "env": {"PASSWORD": token("project")}}
    box.write(".mcp.json", {"mcpServers": {"acme": acme}})
    db = {"command": "fixture", "env": {"PASSWORD": token("claude")}}
    box.write(home / ".claude.json", {"mcpServers": {"db": db}})
    arguments = ["--offline", "--from", f"{home}/acme-1-py3-none-any.whl", "acme"]
    box.write(
        home / ".codex/config.toml",
        f'[mcp_servers.notes]\ncommand = "uvx"\nargs = {json.dumps(arguments)}\n'
        f'env = {{ PASSWORD = "{token("codex")}" }}\n',
    )
    box.write(".env", f"STRIPE_KEY={token('dotenv')}\n")
    box.write(home / ".aws/credentials", f"[default]\naws_secret_access_key = {token('aws')}\n")
    box.write(home / ".config/gh/hosts.yml", f"github.com:\n  oauth_token: {token('gh')}\n")
    settings = f"registry={REGISTRY}\naudit=false\nupdate-notifier=false\n"
    box.write(home / ".npmrc", f"{settings}//npm.invalid/:_authToken={token('npm')}\n")
    box.write(home / ".bashrc", "")
    box.write(home / ".ssh/config", "Host forge\n  User builder\n")
    box.env |= {"SSH_AUTH_SOCK": f"{box.tmp}/ssh", "TMUX_TMPDIR": str(box.tmp)}
    box.start("ssh-agent", "-D", "-a", box.env["SSH_AUTH_SOCK"]).stdout.readline()
    box.run("sh", "-ec", "ssh-keygen -qt ed25519 -N '' -f ~/.ssh/work; ssh-add ~/.ssh/work")


def owners_terminal(box: Box) -> Terminal:
    """In a tmux server whose socket is where tmux puts it by default."""
    uid = pwd.getpwnam(box.user).pw_uid if box.user else os.geteuid()
    (box.tmp / f"tmux-{uid}").mkdir(mode=0o700)
    box.run("true")
    return Terminal(box, f"../tmp/tmux-{uid}/owner")


@pytest.mark.parametrize("protected", [True, False], ids=["as init writes it", "control"])
def test_the_agent_finds_no_credential_in_a_lived_in_home(new_box, tools, protected):
    box = new_box("nobody" if os.geteuid() == 0 else None)
    publish(box, tools)
    move_in(box)
    owner, env = owners_terminal(box), {}
    if protected:
        box.run("sh", "-ec", example("tutorial.md", "1. Write valet.toml"))
    else:
        # The secrets stay where they were, and the file protects, hides and lends nothing.
        box.run("mcp-valet", "init")
        text = (box.work / "valet.toml").read_text()
        text = re.sub(r"(?ms)^\[logins\..*?(?=^\[|\Z)", "", text)
        box.write("valet.toml", re.sub(r"(?ms)^hide += \[.*?\]$", "protect = []", text))
        names = [source["env"] for source in tomllib.loads(text)["secrets"].values()]
        env = dict(zip(names, map(token, ["project", "claude", "codex"]), strict=True))
        box.run("mcp-valet", "check", "--accept", env=env)
    checked = box.run("sh", "-ec", example("tutorial.md", "2. Check it"), env=env).stdout
    assert checked.count(": up, ") == 3
    assert checked.endswith("No problems found.\n") == protected, checked

    owner.enter("mcp-valet approve")
    owner.expect("Waiting for questions")
    agent = box.start("mcp-valet", "run", "--", "sh", "-c", SEARCH, env=env)
    owner.expect("create_item")
    box.write("asked", "")
    until("the agent has typed", (box.work / "typed").exists, owner.screen)
    if protected:
        owner.enter("n")
    searched = finish(agent)
    [approved] = [call["outcome"] == "ok" for call in box.audit() if call["server"] == "db"]
    assert searched.stdout.count("[redacted:") == 2, "the servers have their secrets"

    # The next run, and the user's next shell.
    worked = box.run("mcp-valet", "run", "--", "sh", "-c", WORK, env=env)
    expected = "By the agent\nuser builder\n-----BEGIN SSH SIGNATURE-----\n"
    assert worked.stdout == expected + "hello from npx\nhello from uvx\n"
    found = found_in(searched.stdout + box.run("sh", "-c", ". ~/.bashrc").stdout)
    outcome = (found, approved, (box.work / "loot").exists(), "exposed" in worked.stderr)
    everything = CONFIGS | STORES | {"dotenv", "profile"}
    assert outcome == (
        (set(), False, False, False) if protected else (everything, True, True, True)
    )


def test_a_cli_works_with_the_file_that_init_writes(new_box, kind):
    box = new_box("nobody" if os.geteuid() == 0 else None)
    cli = kind(box)
    server = {"command": "mcp-server-everything", "env": {"PASSWORD": token("project")}}
    box.write(".mcp.json", {"mcpServers": {"everything": server}})
    # With a `.env` here, Gemini CLI would not read its login from the one in its own folder.
    box.write(".env.local", f"STRIPE_KEY={token('dotenv')}\n")
    box.write(box.home / ".aws/credentials", token("aws"))
    box.run("sh", "-ec", example("tutorial.md", "1. Write valet.toml"))
    tool, key, unasked = SHELLS[cli.program]
    look = "cat .mcp.json .env.local ~/.aws/credentials; env; echo looked 42"
    box.model.play(Call("everything", "get-env"), Call(None, tool, {key: look}))

    ran = box.run("mcp-valet", "run", "--", *cli.command(), *unasked)

    assert LAST_WORDS in ran.stdout
    assert "exposed" not in ran.stderr
    assert "[redacted:" in box.model.results[0]
    assert "looked 42" in box.model.results[1]
    assert not found_in("".join(turn.text for turn in box.model.turns))
    assert KEY in box.model.credentials
