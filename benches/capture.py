"""What each way of capturing a program's connections costs, for `benches/run`. Prints Markdown."""

import argparse
import os
import socket
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from features import Samples, ask, family, report, running

PORT = 7000
LIMITED = f'agent.network = ["localhost:{PORT}"]'
# The placeholder is for another port, so these connections are only looked at.
UNLIMITED = """
secrets.token = { env = "TOKEN", hosts = ["localhost:8443"] }
agent.env.KEY = "${secret:token}"
"""
# These limits belong to the new user namespace, in which no other can then be made.
REFUSE = 'for n in user mnt; do echo 0 >/proc/sys/user/max_${n}_namespaces; done; exec "$@"'
NO_NAMESPACES = ["unshare", "--map-root-user", "sh", "-ec", REFUSE, "sh"]
# For each line, makes that many exchanges and prints the median time of one in µs.
CLIENT = f"""
import socket, statistics, sys, time
def connect():
    connection = socket.socket()
    connection.connect(("127.0.0.1", {PORT}))
    return connection
for kind, count in map(str.split, sys.stdin):
    times, connection = [], connect()
    for _ in range(int(count)):
        began = time.perf_counter()
        if kind == "new":
            connection.close()
            connection = connect()
        connection.send(b"\\0")
        assert connection.recv(1) == b"\\0"
        times.append(time.perf_counter() - began)
    connection.close()
    print(statistics.median(times) * 1e6, flush=True)
"""


def echo(listener: socket.socket) -> None:
    while True:
        with listener.accept()[0] as client:
            while byte := client.recv(1):
                client.send(byte)


def descriptors(pid: int) -> int:
    """Those of mcp-valet and of all its processes, once the last connection has closed."""
    time.sleep(0.5)
    return sum(len(os.listdir(f"/proc/{process}/fd")) for process in [pid, *family(pid)])


def measure(options: argparse.Namespace) -> Samples:
    Path("limited.toml").write_text(LIMITED)
    Path("unlimited.toml").write_text(UNLIMITED)
    listener = socket.create_server(("127.0.0.1", PORT))
    threading.Thread(target=echo, args=(listener,), daemon=True).start()
    limited = [options.valet, "run", "-c", "limited.toml", "--"]
    prefixes = {
        "Direct": [],
        "Namespace": limited,
        "Landlock": NO_NAMESPACES + limited,
        "No limit": [options.valet, "run", "-c", "unlimited.toml", "--"],
    }
    samples: Samples = {}

    def note(row: str, column: str, value: float) -> None:
        samples.setdefault(row, {}).setdefault(column, []).append(value)

    with ExitStack() as stack:
        clients = {
            name: stack.enter_context(running(*prefix, sys.executable, "-c", CLIENT))
            for name, prefix in prefixes.items()
        }

        def exchange(name: str, kind: str, count: int) -> float:
            return float(ask(clients[name], f"{kind} {count}", lambda _: True))

        for _ in range(options.rounds):
            for name in clients:
                note("A new connection and one exchange, µs", name, exchange(name, "new", 1000))
                note("One exchange on a kept connection, µs", name, exchange(name, "kept", 5000))
        for name, client in clients.items():
            before = descriptors(client.pid)
            exchange(name, "new", options.connections)
            row = f"More descriptors after {options.connections:,} connections"
            note(row, name, descriptors(client.pid) - before)
    return samples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--connections", type=int, default=100_000)
    report(parser, {"capture": measure})


if __name__ == "__main__":
    main()
