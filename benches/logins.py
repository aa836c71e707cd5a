"""What a lent login costs git, for `benches/run`. Prints Markdown."""

import argparse
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from features import API, TOKEN, Samples, ask, await_port, certify, mib, report, running

ATTEMPT = f"""
secrets.token.env = "TOKEN"
logins.github = {{ host = "localhost:{API}", secret = "token", default = "allow" }}
"""
FORGE = Path(__file__).resolve().with_name("forge.py")
GIT = "git -c user.name=bench -c user.email=bench@example.invalid"


def measure(options: argparse.Namespace) -> Samples:
    certify()
    Path("valet.toml").write_text(ATTEMPT)
    Path("source").mkdir()
    for index in range(options.mib):
        Path(f"source/{index}").write_bytes(os.urandom(1 << 20))
    # Packed beforehand, so that git's own compression does not hide what the way costs.
    fill = f"git init -qb main && git add . && {GIT} commit -qm all && git repack -qad"
    subprocess.run(fill, shell=True, cwd="source", check=True)
    ca = str(Path("ca").resolve())
    samples: Samples = {}
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(running(sys.executable, str(FORGE), str(API)))
        await_port(API)
        valet = enter(running(options.valet, "run", "-c", "valet.toml", "sh", SSL_CERT_FILE=ca))
        shells = {
            "mcp-valet": (valet, ""),
            "Direct": (enter(running("sh", GIT_SSL_CAINFO=ca)), f"x-access-token:{TOKEN}@"),
        }
        ask(valet, "echo", lambda _: True)
        before = mib(valet.pid, "VmRSS")
        for name, (shell, login) in list(shells.items()) * options.rounds:
            subprocess.run(["git", "init", "-qb", "main", "--bare", "acme/api.git"], check=True)
            url = f"https://{login}localhost:{API}/acme/api.git"
            commands = {"Push": f"-C source push -q {url} main", "Clone": f"clone -q --bare {url}"}
            for row, command in commands.items():
                began = time.perf_counter()
                status = ask(shell, f"git {command} >&2; echo $?", lambda _: True)
                took = time.perf_counter() - began
                assert status == "0\n", command
                label = f"{row} {options.mib} MiB, s"
                samples.setdefault(label, {}).setdefault(name, []).append(took)
            for folder in ("acme", "api.git"):
                shutil.rmtree(folder)
        samples["More memory for it, MiB"] = {"mcp-valet": [mib(valet.pid, "VmHWM") - before]}
    return samples


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mib", type=int, default=200, help="the size of the repository")
    report(parser, {"logins": measure})


if __name__ == "__main__":
    main()
