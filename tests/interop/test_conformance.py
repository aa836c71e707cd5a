"""The official conformance suite, through the bearer gate."""

import re
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from serving import PEERS, Endpoint, serving

# Each revision's era, and how many scenarios it requires of a server.
REVISIONS = {"2025-11-25": ("legacy", 30), "2026-07-28": ("modern", 37)}


@contextmanager
def adding_bearer(endpoint: Endpoint) -> Iterator[str]:
    """The suite cannot send a bearer. This adds one to each request and changes nothing else."""
    target = urlsplit(endpoint.url)

    def relay_replies(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(65536):
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    class Forwarder(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True

        def handle(self) -> None:
            gate = socket.create_connection((target.hostname, target.port))
            gate.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=relay_replies, args=(gate, self.request), daemon=True).start()
            with gate:
                with suppress(OSError):
                    while request := self.next_request():
                        gate.sendall(request)
                with suppress(OSError):
                    gate.shutdown(socket.SHUT_RDWR)

        def next_request(self) -> bytes:
            head = b""
            while (line := self.rfile.readline()).strip():
                head += line
            if not head:
                return b""
            assert b"transfer-encoding" not in head.lower()
            length = re.search(rb"(?im)^content-length: *(\d+)", head)
            body = self.rfile.read(int(length[1])) if length else b""
            return head + f"Authorization: Bearer {endpoint.bearer}\r\n\r\n".encode() + body

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarder) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}{target.path}"
        finally:
            server.shutdown()


@contextmanager
def over_http(command: list[str], env: dict[str, str]) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        with subprocess.Popen([*command, str(fd)], env=env, pass_fds=[fd]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                process.kill()


# Their tools send requests to the client, which a server can do only in the legacy era.
NOT_SHARED = [
    "elicitation-sep1034-defaults",
    "elicitation-sep1330-enums",
    "tools-call-elicitation",
    "tools-call-sampling",
]


@pytest.mark.parametrize(
    ("revision", "era", "transport"),
    [(name, era, way) for name, (era, _) in REVISIONS.items() for way in ("stdio", "remote")]
    + [("2025-11-25", "modern", "stdio")],
)
def test_every_required_scenario_passes(
    revision: str, era: str, transport: str, valet: Path, tools: Path, tmp_path: Path
) -> None:
    own_era, required = REVISIONS[revision]
    failing = [] if era == own_era else NOT_SHARED
    command = [str(tools / "venvs/sdk/bin/python"), str(PEERS / "conformance_server.py")]
    env = {"PYTHONPATH": str(tools / "conformance")}
    server = {"protocol": era, "client_features": ["elicitation", "sampling", "roots"]}
    with ExitStack() as stack:
        if transport == "stdio":
            server |= {"command": command[0], "args": command[1:], "env": env}
        else:
            server |= {"url": stack.enter_context(over_http(command, env))}
        endpoint = stack.enter_context(serving(valet, tmp_path, server))
        url = stack.enter_context(adding_bearer(endpoint))
        suite = subprocess.run(
            [tools / "node_modules/.bin/conformance", "server", "--url", url]
            + ["--requirements", revision, "--output-dir", tmp_path / "results"],
            env={"PATH": str(tools / "env/bin"), "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
            timeout=900,
        )

    summary = suite.stdout.partition("=== SUMMARY ===")[2]
    print(summary, suite.stderr, f"Each check is under {tmp_path / 'results'}", sep="\n")
    marks = dict((name, mark) for mark, name in re.findall(r"(?m)^(\S) (\S+): \d+ passed", summary))
    unscored = re.findall(r"(?m)^ +\S (\S+) \(", summary)
    scored = {name: mark for name, mark in marks.items() if name not in unscored}
    assert sorted(name for name, mark in scored.items() if mark != "✓") == failing
    assert len(scored) == required
    assert suite.returncode == (1 if failing else 0)
