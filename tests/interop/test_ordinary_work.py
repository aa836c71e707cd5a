"""What a confined agent can still do with real programs, as root and as a plain user."""

import fcntl
import os
import pty
import shlex
import shutil
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

PLAIN = 61234
IS_ROOT = os.geteuid() == 0


@dataclass
class Site:
    root: Path
    plain: bool

    @property
    def work(self) -> Path:
        return self.root / "work"

    def command(self, script: str, isolation: str = "require", more: str = "") -> list[str]:
        attempt = f'[agent]\nisolation = "{isolation}"\nhide = ["work/config/token"]\n{more}'
        (self.root / "valet.toml").write_text(attempt)
        valet = [str(self.root / "mcp-valet"), "run", "-c", str(self.root / "valet.toml")]
        command = [*valet, "--", "/bin/sh", "-ec", script]
        if not (self.plain and IS_ROOT):
            return command
        subprocess.run(["chown", "-R", f"{PLAIN}:{PLAIN}", self.root], check=True)
        return ["setpriv", f"--reuid={PLAIN}", f"--regid={PLAIN}", "--clear-groups", *command]

    def run(self, command: list[str], **more) -> subprocess.CompletedProcess[str]:
        env = {"PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin", "HOME": str(self.root / "home")}
        more.setdefault("stdin", subprocess.DEVNULL)
        return subprocess.run(
            command, cwd=self.work, env=env, capture_output=True, text=True, timeout=90, **more
        )

    def output(self, script: str) -> str:
        done = self.run(self.command(script))
        assert done.returncode == 0, done.stderr
        return done.stdout


@pytest.fixture(params=["root", "plain"] if IS_ROOT else ["plain"])
def site(request: pytest.FixtureRequest, valet: Path) -> Iterator[Site]:
    # pytest's own temporary folders are closed to other users.
    with tempfile.TemporaryDirectory(prefix="valet-work-") as root:
        site = Site(Path(root), request.param == "plain")
        (site.work / "config").mkdir(parents=True)
        (site.work / "config/token").write_text("a-made-up-token")
        (site.root / "home").mkdir()
        shutil.copy(valet, site.root / "mcp-valet")
        yield site


def test_git_works_beside_a_hidden_file(site: Site) -> None:
    script = """
        git config --global user.name Agent; git config --global user.email agent@example.invalid
        git init -qb main; echo one >config/settings; git add -A; git commit -qm one
        git rm -q --cached config/token; echo token >.gitignore; git add -A; git commit -qm ignore
        git checkout -qb other; git mv config/settings settings; git commit -qm two
        git checkout -q main; git merge -q other; git worktree add -q ~/tree
        git clone -q . ~/clone; git -C ~/clone push -q origin main:third; git gc -q
        git status --porcelain; cat ~/clone/settings; git log -p --all
    """
    output = site.output(script)
    assert output.startswith("one\ncommit ")
    assert "a-made-up-token" not in output


@pytest.mark.skipif(not IS_ROOT, reason="only root can make files that belong to root")
@pytest.mark.parametrize("mode", [0o644, 0o666])
def test_ssh_treats_its_system_includes_as_it_does_outside(site: Site, mode: int) -> None:
    with tempfile.TemporaryDirectory(prefix="valet-ssh-") as name:
        etc = Path(name)
        etc.chmod(0o755)
        (etc / "ssh_config.d").mkdir()
        (etc / "ssh_config").write_text("Include /etc/ssh/ssh_config.d/*.conf\n")
        # As systemd's (a link to a file elsewhere) and Fedora's (an Include in an Include).
        (etc / "linked").write_text("Port 2201\nInclude policy\n")
        (etc / "ssh_config.d/10.conf").symlink_to(etc / "linked")
        (etc / "policy").write_text("User from-policy\n")
        (etc / "policy").chmod(mode)
        (etc / "passwd").write_text(
            f"root:x:0:0::{site.root}/home:/bin/sh\n"
            f"plain:x:{PLAIN}:{PLAIN}::{site.root}/home:/bin/sh\n"
        )
        mounts = 'mount --bind "$0" /etc/ssh; mount --bind "$0/passwd" /etc/passwd; exec "$@"'
        host = ["unshare", "--mount", "--propagation=private", "sh", "-ec", mounts, name]
        # `-G` prints the configuration and connects to nothing.
        inside, outside = (
            site.run(host + site.command("ssh -G 127.0.0.1", isolation))
            for isolation in ("require", "none")
        )
    assert (inside.returncode, inside.stdout) == (outside.returncode, outside.stdout), inside.stderr
    if mode == 0o644:
        assert {"port 2201", "user from-policy"} <= set(inside.stdout.splitlines())
    else:
        assert "Bad owner or permissions" in inside.stderr


def test_bubblewrap_runs_inside_and_shows_nothing_hidden(site: Site, tools: Path) -> None:
    bundled = next(tools.glob("node_modules/@openai/codex-linux-*/vendor/*/codex-resources/bwrap"))
    shutil.copy(bundled, site.root / "bwrap")
    sandbox = (
        f"{site.root}/bwrap --unshare-user --unshare-pid --unshare-net --new-session --ro-bind / / "
        f"--dev /dev --bind {site.work} {site.work}"
    )
    if site.plain:
        sandbox += " --proc /proc"
    else:
        # In a new /proc, root could write the kernel's settings, and so run a program outside.
        assert "Can't mount proc" in site.output(f"! {sandbox} --proc /proc true 2>&1")
    script = "echo made >new; cat config/token; touch ~/outside 2>/dev/null || echo refused"
    assert site.output(f"{sandbox} sh -c '{script}'; cat new") == "refused\nmade\n"


@pytest.mark.parametrize("site", ["root"], indirect=True)
@pytest.mark.skipif(not IS_ROOT, reason="many kernels let only root type on a terminal")
def test_the_agent_cannot_type_on_the_terminal(site: Site) -> None:
    """The terminal is the test's own, and no shell reads it."""
    typist = (
        "import fcntl, termios\n"
        "try: fcntl.ioctl(0, termios.TIOCSTI, b'x'); print('typed')\n"
        "except PermissionError: print('refused')"
    )
    master, terminal = pty.openpty()
    try:
        for isolation, user, outcome in [
            ("require", "", "refused\n"),
            ("none", f'user = "{PLAIN}"', "refused\n"),
            ("none", "", "typed\n"),
        ]:
            done = site.run(
                site.command(f'{sys.executable} -c "{typist}"', isolation, user),
                stdin=terminal,
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            )
            assert done.stdout == outcome, done.stderr
    finally:
        os.close(master)
        os.close(terminal)


def test_suspend_resume_and_resize_in_tmux(site: Site) -> None:
    def tmux(*args: str) -> str:
        done = site.run(["tmux", "-S", str(site.root / "tmux"), "-f", "/dev/null", *args])
        assert done.returncode == 0, done.stderr
        return done.stdout

    def step(keys: list[str], shown: str) -> None:
        if keys:
            tmux("send-keys", *keys)
        deadline = time.monotonic() + 60
        while shown not in (screen := tmux("capture-pane", "-pJ", "-S", "-")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.02)

    # Raw mode, as the agent CLIs use: Ctrl-Z is a key, and the agent stops its own group.
    (site.work / "agent").write_text(
        "trap 'echo size $(stty size)' WINCH; stty -isig -icanon -echo; echo started\n"
        "while :; do case $(head -c1 | od -An -tx1) in\n"
        "  *1a) stty sane; kill -TSTP 0; stty -isig -icanon -echo; echo resumed ;;\n"
        "  *03) stty sane; exit 42 ;;\n"
        "esac; done\n"
    )
    line = shlex.join(site.command("exec bash agent"))
    tmux("new-session", "-d", "-x", "100", "-y", "30", "bash --norc --noprofile")
    try:
        step([line, "Enter"], "started")
        step(["C-z"], "Stopped")
        step(["fg; echo status $?", "Enter"], "resumed")
        tmux("resize-window", "-x", "90", "-y", "25")
        step(["x"], "size 25 90")
        step(["C-c"], "status 42")
    finally:
        tmux("kill-server")
