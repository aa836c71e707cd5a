"""A stand-in for a user's machine: a home, a workspace, and a network with only loopback."""

import json
import os
import pwd
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from .model import Model

PATIENCE = 240
SECRET = "made-up-secret-90d3b1c4"

# Keeps the namespace alive, and hands out a listener in it for the model.
HOLDER = """
import socket, subprocess
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
link, listener = socket.socket(fileno=0), socket.create_server(("127.0.0.1", 0))
socket.send_fds(link, [b"."], [listener.fileno()])
link.recv(1)
"""
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def until(what: str, probe: Callable, explain: Callable[[], str], pause: float = 0.1):
    """For what announces itself in no other way."""
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, f"waited in vain until {what}\n{explain()}"
        time.sleep(pause)
    return found


class Box(ExitStack):
    """Commands run as `user`, or as whoever runs the tests, with no variable but those of `env`."""

    def __init__(self, tools: Path, programs: list[Path], user: str | None = None) -> None:
        super().__init__()
        self.user, self.tools = user, tools
        # Codex will not set up its sandbox from a home under /tmp.
        self.root = Path(tempfile.mkdtemp(prefix="valet-agents-", dir="/var/tmp")).resolve()
        self.callback(shutil.rmtree, self.root, ignore_errors=True)
        self.root.chmod(0o755)
        self.home, self.work, self.tmp = (self.root / name for name in ("home", "my work", "tmp"))
        for folder in (self.home, self.work, self.tmp, self.root / "bin"):
            folder.mkdir()
        # Copies, because a plain user may not be able to reach the checkout.
        for program in programs:
            shutil.copy(program, self.root / "bin")
        folders = [self.root, tools / "env", tools / "venvs/git"]
        path = [folder / "bin" for folder in folders] + [tools / "node_modules/.bin", SYSTEM_PATH]
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "PATH": ":".join(map(str, path)),
            "LANG": "C.UTF-8",
            "SHELL": "/bin/bash",
        }
        self.open_network()
        self.write(self.home / ".gitconfig", "[user]\nname = test\nemail = test@example.invalid\n")
        self.run("git", "init", "-q")

    def open_network(self) -> None:
        ours, theirs = socket.socketpair()
        rootless = os.geteuid() != 0
        unshare = ["unshare", "--net"] + ["--map-current-user", "--keep-caps"] * rootless
        with theirs:
            command = [*unshare, sys.executable, "-c", HOLDER]
            holder = subprocess.Popen(command, stdin=theirs, env={"PATH": SYSTEM_PATH})
        self.callback(holder.wait)
        self.enter_context(ours)
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 1)
        assert descriptors, "these tests need a network namespace of their own"
        self.model = self.enter_context(Model(socket.socket(fileno=descriptors[0])))
        self.callback(self.model.shutdown)
        self.enter = ["nice", "nsenter", f"--target={holder.pid}", "--net"]
        self.enter += ["--user", "--preserve-credentials"] * rootless
        self.enter_as_owner = self.enter.copy()
        if self.user:
            group = pwd.getpwnam(self.user).pw_gid
            self.enter += ["setpriv", f"--reuid={self.user}", f"--regid={group}", "--clear-groups"]

    def write(self, name: str | Path, content: str | dict) -> Path:
        """A relative name is in the workspace."""
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def give_to(self, user: str) -> None:
        subprocess.run(["chown", "-hR", f"{user}:", self.home, self.work, self.tmp], check=True)

    def start(self, *command: str, env: dict | None = None, **options) -> subprocess.Popen:
        if self.user:
            self.give_to(self.user)
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.enter, *command],
            cwd=self.work,
            env=self.env | (env or {}),
            text=True,
            start_new_session=True,
            **pipes | options,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def run(self, *command: str, env: dict | None = None) -> subprocess.CompletedProcess:
        return finish(self.start(*command, env=env))

    def audit(self) -> list[dict]:
        """The tool calls of the last attempt."""
        records = map(json.loads, self.run("mcp-valet", "audit", "--json").stdout.splitlines())
        return [record for record in records if record.get("method") == "tools/call"]


def finish(process: subprocess.Popen) -> subprocess.CompletedProcess:
    stdout, stderr = process.communicate(timeout=PATIENCE)
    assert process.returncode == 0, f"{process.args}: {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, 0, stdout, stderr)


class Terminal:
    """An interactive shell in tmux."""

    def __init__(self, box: Box, name: str) -> None:
        self.box, self.socket = box, box.home / f"{name}.tmux"
        shell = "PS1='shell> ' bash --norc"
        self.tmux("-f", "/dev/null", "new-session", "-d", "-x", "120", "-y", "50", shell)
        box.callback(self.tmux, "kill-server")
        self.expect("shell>")

    def tmux(self, *arguments: str) -> str:
        command = [*self.box.enter, "tmux", "-u", "-S", self.socket, *arguments]
        return subprocess.check_output(command, cwd=self.box.work, env=self.box.env, text=True)

    def screen(self) -> str:
        return self.tmux("capture-pane", "-p", "-J")

    def expect(self, text: str) -> None:
        until(f"the screen shows {text!r}", lambda: text in self.screen(), self.screen)

    def press(self, key: str) -> None:
        self.tmux("send-keys", key)

    def press_until(self, key: str, what: str, probe: Callable) -> None:
        """A CLI may want a key twice, or take an Enter right after text for part of a paste."""
        until(what, lambda: probe() or self.press(key), self.screen, pause=0.4)

    def type(self, text: str) -> None:
        self.tmux("send-keys", "-l", text)

    def type_until_shown(self, text: str) -> None:
        """A CLI may drop what is typed while it takes the terminal back."""

        def shown() -> bool:
            return text in self.screen() or self.type(text)

        until(f"the screen shows {text!r}", shown, self.screen, pause=1)

    def enter(self, line: str) -> None:
        self.type(line)
        self.press("Enter")

    def widest(self) -> int:
        lines = self.tmux("capture-pane", "-p").splitlines()
        return max(map(len, lines))

    def at_shell(self) -> bool:
        return self.tmux("display", "-p", "#{pane_current_command}").strip() == "bash"

    def is_raw(self) -> bool:
        device = self.tmux("display", "-p", "#{pane_tty}").strip()
        return "-icanon" in subprocess.check_output(["stty", "-F", device], text=True)

    def begin(self, lines: str) -> None:
        self.tmux("send-keys", "-R", ";", "clear-history")
        self.enter("; ".join([*lines.splitlines(), "echo ended with $?"]))

    def end(self) -> str:
        """Waits for what `begin` began to succeed, and returns its output."""
        status = until(
            "the command ends", lambda: re.search(r"ended with (\d+)", self.screen()), self.screen
        )
        output = self.tmux("capture-pane", "-p", "-J", "-S", "-")
        assert status[1] == "0", output
        return output

    def run(self, lines: str) -> str:
        self.begin(lines)
        return self.end()
