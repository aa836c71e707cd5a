"""The benchmarks of placeholders and lazy servers, for `benches/run`. Prints Markdown."""

import argparse
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

TOKEN = "made-up-token-0123456789abcdef"
API, MITMPROXY = 8443, 8444
NGINX = f"""
daemon off; master_process off; user root; pid nginx.pid; error_log stderr;
events {{}}
http {{
    access_log off; keepalive_requests 100000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
    scgi_temp_path t;
    server {{
        listen 127.0.0.1:{API} ssl; listen [::1]:{API} ssl;
        ssl_certificate leaf; ssl_certificate_key leaf.key; root .;
        if ($http_authorization != "Bearer {TOKEN}") {{ return 401; }}
        location = /small {{ return 200 '{"x" * 1000}'; }}
    }}
}}
"""
SWAP = f"""
def requestheaders(flow):
    headers = flow.request.headers
    headers["Authorization"] = headers["Authorization"].replace("placeholder", "{TOKEN}")
"""
BOUND = f"""
secrets.token = {{ env = "TOKEN", hosts = ["localhost:{API}"] }}
agent.network = []
agent.env.KEY = "${{secret:token}}"
"""
CALLED = 'servers.s = { command = "mcp-server-everything", default = "allow" }\n'
UNBOUND = 'secrets.token = { env = "TOKEN" }\n'
SERVERS = {
    "everything": 'command = "mcp-server-everything"',
    "filesystem": 'command = "mcp-server-filesystem"\nargs = ["."]',
    "github": 'command = "mcp-server-github"',
    "notion": 'command = "notion-mcp-server"',
    "git": 'command = "mcp-server-git"',
    "atlassian": 'command = "mcp-atlassian"\n'
    'env = { JIRA_URL = "https://jira.invalid", JIRA_PERSONAL_TOKEN = "made-up" }',
}

Samples = dict[str, dict[str, list[float]]]


@contextmanager
def running(*command: str, **env: str) -> Iterator["subprocess.Popen[str]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, bufsize=1, env=os.environ | env
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def ask(process: "subprocess.Popen[str]", line: str, is_last: Callable[[str], bool]) -> str:
    assert process.stdin and process.stdout
    print(line, file=process.stdin)
    for reply in process.stdout:
        if is_last(reply):
            return reply
    raise SystemExit(f"no answer to: {line}")


def await_port(port: int) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.005)
    raise SystemExit(f"nothing listens on port {port}")


def mib(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def family(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for file in lists for child in file.read_text().split()]
    return children + [later for child in children for later in family(child)]


class Route:
    """A shell whose requests reach the API in one of the three ways, with `$KEY` as the token."""

    def __init__(self, shell: "subprocess.Popen[str]", port: int, pid: int | None) -> None:
        self.shell, self.pid = shell, pid
        self.target = f'-H "Authorization: Bearer $KEY" https://localhost:{port}'

    def run(self, command: str) -> str:
        return ask(self.shell, f"{command} 2>&1 | tr '\\n' ' '; echo", lambda _: True)

    def wrk(self, connections: int, seconds: int) -> tuple[float, float]:
        """The median latency in µs, and the requests per second."""
        report = self.run(f"wrk -t1 -c{connections} -d{seconds} --latency {self.target}/small")
        found = re.search(r"50% +([\d.]+)(us|ms|s) .*Requests/sec: +([\d.]+)", report)
        assert found and "Non-2xx" not in report and "errors" not in report, report
        return float(found[1]) * {"us": 1, "ms": 1e3, "s": 1e6}[found[2]], float(found[3])

    def download(self, path: str, size: int) -> None:
        got = self.run(f"curl -sSf -o /dev/null -w '%{{size_download}}' {self.target}/{path}")
        assert got.strip() == str(size), got

    def call(self, valet: str) -> float:
        """The median time of a tool call by `mcp-valet call`, in ms."""
        times = []
        for _ in range(50):
            began = time.perf_counter()
            assert "hello" in self.run(f'{valet} call s echo \'{{"message":"hello"}}\'')
            times.append((time.perf_counter() - began) * 1e3)
        return median(times)

    @contextmanager
    def downloading(self, path: str) -> Iterator[None]:
        download = f"curl -sSf -o /dev/null {self.target}/{path}"
        self.run(f"touch busy; while [ -e busy ] && {download}; do :; done >/dev/null & true")
        try:
            yield
            assert self.run("kill -0 $! && echo going").strip() == "going"
        finally:
            self.run("rm busy; wait; true")


def certify() -> None:
    new = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    leaf = "-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE"
    for arguments in [
        "-out ca -keyout ca.key -subj /CN=ca",
        f"-out leaf -keyout leaf.key -subj /CN=localhost -CA ca -CAkey ca.key {leaf}",
    ]:
        subprocess.run(f"{new} {arguments}".split(), check=True, capture_output=True)


def network(options: argparse.Namespace) -> Samples:
    certify()
    files = {"nginx.conf": NGINX, "swap.py": SWAP, "bound.toml": BOUND, "unbound.toml": UNBOUND}
    for name, text in (files | {"called.toml": BOUND + CALLED}).items():
        Path(name).write_text(text)
    with open("large", "wb") as large:
        size = large.truncate(options.mib << 20)
    ca = str(Path("ca").resolve())
    mitmdump = (
        f"mitmdump -q -s swap.py --mode reverse:https://localhost:{API}@127.0.0.1:{MITMPROXY} "
        "--set confdir=mitm --set stream_large_bodies=1m --set ssl_verify_upstream_trusted_ca=ca"
    )
    samples: Samples = {}

    def note(row: str, column: str, value: float) -> None:
        samples.setdefault(row, {}).setdefault(column, []).append(value)

    def start(file: str) -> float:
        began = time.perf_counter()
        subprocess.run([options.valet, "run", "-c", file, "--", "true"], check=True)
        return (time.perf_counter() - began) * 1e3

    with ExitStack() as stack:
        enter = stack.enter_context
        enter(running("nginx", "-e", "stderr", "-p", os.getcwd(), "-c", "nginx.conf"))
        await_port(API)
        began = time.perf_counter()
        mitmproxy = enter(running(*mitmdump.split()))
        await_port(MITMPROXY)
        mitmproxy_start = (time.perf_counter() - began) * 1e3
        valet = enter(running(options.valet, "run", "-c", "bound.toml", "sh", SSL_CERT_FILE=ca))
        behind = enter(running("sh", KEY="placeholder", CURL_CA_BUNDLE="mitm/mitmproxy-ca.pem"))
        routes = {
            "mcp-valet": Route(valet, API, valet.pid),
            "Direct": Route(enter(running("sh", KEY=TOKEN, CURL_CA_BUNDLE=ca)), API, None),
            "mitmproxy": Route(behind, MITMPROXY, mitmproxy.pid),
        }
        assert routes["mcp-valet"].run("echo $KEY").strip() not in ("", TOKEN)
        # First, while the peak is still that of the start.
        for name, route in routes.items():
            route.download("small", 1000)
            before, began = mib(route.pid, "VmRSS") if route.pid else 0, time.perf_counter()
            route.download("large", size)
            note(f"{options.mib} MiB download, s", name, time.perf_counter() - began)
            if route.pid:
                note("More memory for it, MiB", name, mib(route.pid, "VmHWM") - before)
        with running(options.valet, "run", "-c", "called.toml", "sh", SSL_CERT_FILE=ca) as shell:
            caller = Route(shell, API, None)
            for _ in range(options.rounds):
                note("A tool call, ms", "mcp-valet", caller.call(options.valet))
                with caller.downloading("large"):
                    during = caller.call(options.valet)
                note("A tool call during a download, ms", "mcp-valet", during)
        for _ in range(options.rounds):
            for name, route in routes.items():
                note("Median latency, 1 connection, µs", name, route.wrk(1, options.seconds)[0])
                note("Requests per second, 8 connections", name, route.wrk(8, options.seconds)[1])
    for _ in range(10 * options.rounds):
        note("Added to the start, ms", "mcp-valet", start("bound.toml") - start("unbound.toml"))
    note("Added to the start, ms", "mitmproxy", mitmproxy_start)
    return samples


def request(process: "subprocess.Popen[str]", method: str, params: object) -> Any:
    line = json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
    return json.loads(ask(process, line, lambda reply: json.loads(reply).get("id") == method))


def lazy(options: argparse.Namespace) -> Samples:
    for mode, value in [("lazy", "true"), ("eager", "false")]:
        rest = f'lazy = {value}\ndefault = "allow"\n'
        text = "".join(f"[servers.{slug}]\n{keys}\n{rest}" for slug, keys in SERVERS.items())
        Path(f"{mode}.toml").write_text(text)
    # Keeps the servers' answers, and warms the page cache for the eager starts.
    subprocess.run([options.valet, "check", "-c", "lazy.toml"], check=True, stdout=subprocess.PIPE)
    client = {"name": "bench", "version": "1"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    samples: Samples = {}
    lists = set()
    for mode in ["lazy", "eager"] * options.rounds:
        began = time.perf_counter()
        with running(options.valet, "stdio", "-c", f"{mode}.toml") as valet:
            request(valet, "initialize", hello)
            print('{"jsonrpc":"2.0","method":"notifications/initialized"}', file=valet.stdin)
            names = [tool["name"] for tool in request(valet, "tools/list", {})["result"]["tools"]]
            took = (time.perf_counter() - began) * 1e3
            lines = [Path(f"/proc/{pid}/cmdline").read_text() for pid in family(valet.pid)]
        assert {name.split("__")[0] for name in names} == set(SERVERS), names
        lists.add(frozenset(names))
        servers = sum(line.startswith(("node", str(options.tools))) for line in lines)
        rows = {"Until the agent has its tools, ms": took, "Tools": len(names)}
        for row, figure in (rows | {"Server processes": servers}).items():
            samples.setdefault(row, {}).setdefault(mode.capitalize(), []).append(figure)
    assert len(lists) == 1, "lazy and eager servers have different tools"
    return samples


def table(samples: Samples) -> str:
    def cell(values: list[float] | None) -> str:
        return f"{float(f'{median(values):.3g}'):,g}" if values else ""

    columns = list(next(iter(samples.values())))
    rows = [["", *columns], ["---"] + ["--:"] * len(columns)]
    rows += [[name, *(cell(row.get(it)) for it in columns)] for name, row in samples.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


Benchmark = Callable[[argparse.Namespace], Samples]


def report(
    parser: argparse.ArgumentParser, benchmarks: dict[str, Benchmark], folders: Iterable[str] = ()
) -> None:
    """Runs the chosen benchmark in a scratch home, with these `folders` of the tools in PATH."""
    parser.prog = "benches/run"
    parser.add_argument("benchmark", choices=benchmarks)
    for name in ("--valet", "--tools"):
        parser.add_argument(name, type=os.path.abspath, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    path = [f"{options.tools}/{folder}" for folder in folders] + [os.defpath]
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch, "work")
        work.mkdir()
        os.chdir(work)
        os.environ.clear()
        os.environ.update(PATH=":".join(path), HOME=scratch, TOKEN=TOKEN)
        print(table(benchmarks[options.benchmark](options)))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2, help="the length of a timed sample")
    parser.add_argument("--mib", type=int, default=1024, help="the size of the download")
    names = ["env", "venvs/git", "venvs/atlassian", "bench/http", "bench/mitmproxy"]
    folders = [f"{name}/bin" for name in names] + ["node_modules/.bin"]
    report(parser, {"network": network, "lazy": lazy}, folders)


if __name__ == "__main__":
    main()
