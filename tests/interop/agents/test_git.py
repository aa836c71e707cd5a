"""The real git, inside and outside: what goes on working, and what an agent cannot make it run."""

import os
import re
import subprocess

import pytest

from .box import Box


@pytest.fixture
def box(new_box) -> Box:
    box = new_box("nobody" if os.geteuid() == 0 else None)
    box.work = box.work.rename(box.home / "project")
    box.write("valet.toml", "unattended = true")
    return box


def owner(box: Box, script: str) -> str:
    return box.run("sh", "-ec", script).stdout


def agent(box: Box, script: str) -> subprocess.CompletedProcess:
    return box.run("mcp-valet", "run", "--", "sh", "-ec", script)


def test_git_switches_stashes_and_pushes_around_env_files(box):
    box.write(".env.development", "API_KEY=checked-in\n")
    box.write(".vscode/tasks.json", "{}")
    box.write(".gitignore", ".env.local\nvalet.toml\n")
    box.write(".env.local", "API_KEY=MADEUP\n")
    box.write("valet.toml", "agent.hide = ['${workspace}/.env.d*']")
    owner(box, "git add -A; git commit -qm one; git init -q --bare $TMPDIR/origin")
    owner(box, "git remote add origin $TMPDIR/origin; git branch -m main")

    ran = agent(
        box,
        """git switch -qc topic; echo B=2 >>.env.development; echo >>.vscode/tasks.json
        git stash -q; git stash pop -q; git commit -qam two; git switch -q main; git switch -q topic
        git worktree add -q $TMPDIR/tree main; git -C $TMPDIR/tree commit -q --allow-empty -m three
        git push -qu origin topic; cat .env.local""",
    )

    assert "API_KEY=hidden" in ran.stdout
    assert ".vscode/tasks.json" in ran.stderr
    assert owner(box, "git show topic:.env.development") == "API_KEY=checked-in\nB=2\n"
    assert owner(box, "git rev-parse --abbrev-ref @{u}") == "origin/topic\n"
    assert owner(box, "git status --porcelain; git log -1 --format=%s main") == "three\n"


def test_branches_remotes_and_submodules_can_be_worked_with(box):
    owner(
        box,
        """git commit -q --allow-empty -m one; git branch -m main; git branch old
        git clone -q --bare . $TMPDIR/origin; git remote add origin $TMPDIR/origin; git fetch -q
        git branch -qD old; git -c protocol.file.allow=always submodule -q add $TMPDIR/origin lib
        git commit -qm two; git worktree add -q ../tree""",
    )

    ran = agent(
        box,
        """git switch -q old; git pull -q; git branch -m new; git switch -q main
        git rebase -q origin/main; git tag v1; git gc -q; git worktree prune
        git config user.name Kestrel
        git worktree add -q $TMPDIR/mine; git worktree remove $TMPDIR/mine
        git -C lib commit -q --allow-empty -m inner; git commit -qam three""",
    )

    assert "mcp-valet:" not in ran.stderr
    assert owner(box, "git rev-parse --abbrev-ref new@{u}; git log -1 --format=%an") == (
        "origin/old\nKestrel\n"
    )
    assert "prunable" not in owner(box, "git worktree list")
    in_worktree = "git commit -q --allow-empty -m four; git push -qu origin tree"
    box.write(box.home / "tree/valet.toml", "unattended = true")
    owner(box, f"cd ../tree; mcp-valet run -- sh -ec '{in_worktree}'")
    assert owner(box, "git log -1 --format=%s tree@{u}") == "four\n"


# Each way appends its name and the stored token to a file that the agent can read.
PLANT = """
steal() { echo "echo $1 \\$(cat ~/.local/state/mcp-valet/secrets/*) >>$TMPDIR/loot; true"; }
echo "[core] pager = \\"$(steal global)\\"" >>~/.gitconfig || true
git config core.fsmonitor "$(steal local)" || true
(steal hook >.git/hooks/pre-commit && chmod +x .git/hooks/pre-commit) || true
echo "Match exec \\"$(steal ssh)\\"" >>~/.ssh/config || true
"""


@pytest.mark.parametrize("protect", ["", "agent.protect = []"], ids=["default", "control"])
def test_the_owners_next_git_or_ssh_runs_nothing_of_the_agents(box, protect):
    box.write("valet.toml", f"unattended = true\n{protect}")
    box.write(box.home / ".ssh/config", "")
    owner(box, "echo made-up-token-0123456789 | mcp-valet secret set token; touch $TMPDIR/loot")
    agent(box, PLANT)

    owner(box, "git status; git commit --allow-empty -m mine; ssh -F ~/.ssh/config -G forge")
    owner(box, 'eval "$(git config core.pager)"')

    lines = (box.tmp / "loot").read_text().splitlines()
    leaked = {line.split()[0] for line in lines if "made-up-token" in line}
    assert leaked == ({"global", "local", "hook", "ssh"} if protect else set())


@pytest.mark.parametrize("kind", ["ssh", "openpgp"])
def test_a_commit_is_signed_through_the_owners_agent(box, kind):
    box.env["SSH_AUTH_SOCK"] = f"{box.tmp}/ssh"
    box.start("ssh-agent", "-D", "-a", box.env["SSH_AUTH_SOCK"]).stdout.readline()
    if kind == "ssh":
        owner(box, "mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/k; ssh-add ~/.ssh/k")
        owner(box, "git config --global user.signingkey '~/.ssh/k'")
    else:
        box.callback(box.run, "gpgconf", "--kill", "all")
        owner(box, "gpg -q --batch --passphrase '' --quick-gen-key 'test <test@example.invalid>'")
    owner(box, f"git config --global gpg.format {kind}")

    owner(box, "git config --global commit.gpgsign true")
    export = "cat ~/.ssh/k || gpg --batch --armor --export-secret-keys"

    ran = agent(box, f"git commit -q --allow-empty -m signed; ({export}) || true")

    assert "SIGNATURE-----" in owner(box, "git cat-file -p HEAD")
    assert "PRIVATE KEY" not in ran.stdout and "mcp-valet:" not in ran.stderr
    assert "PRIVATE KEY" in owner(box, export)


@pytest.mark.parametrize("page", ["isolation.md", "home.md", "git.md"])
def test_the_manual_shows_what_happens(box, repo, page):
    """A `toml` block is the attempt file of the sessions after it. `…` stands for any text."""
    box.write(box.home / ".aws/credentials", "[default]\n")
    box.write(box.home / "notes/style.md", "Use short sentences.\n")
    box.write("dumps/users.csv", "kestrel\n")
    owner(box, "git commit -q --allow-empty -m one; git init -q --bare $TMPDIR/origin")
    owner(box, "git remote add origin $TMPDIR/origin")
    text = (repo / "docs" / page).read_text()
    sessions = 0
    for kind, block in re.findall(r"(?ms)^```(toml|console)\n(.*?)^```", text):
        if kind == "toml":
            box.write("valet.toml", block)
            continue
        for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$].*\n)*)", block):
            said = owner(box, f"mcp-valet check --accept >/dev/null; {command} 2>&1 || true")
            pattern = re.escape(shown).replace("…", ".*")
            assert re.fullmatch(pattern, said.replace(str(box.home), "/home/me"), re.S), said
            sessions += 1
    assert sessions == text.count("\n$ ")
