"""What confinement costs an agent's work with files, for `benches/run`. Prints Markdown."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

from features import Samples, ask, report, running

SERVERS = 10
FILES_PER_FOLDER = 10
# mcp-valet lists a folder anew until its last change is this old.
SETTLED_SECONDS = 5
# For each line, makes files in the current folder for that many seconds, and prints the rate.
MAKER = """
import os, sys, time
for seconds in map(float, sys.stdin):
    count, began = 0, time.perf_counter()
    while (took := time.perf_counter() - began) < seconds:
        os.close(os.open(f"file-{count}", os.O_CREAT | os.O_WRONLY))
        count += 1
    for number in range(count):
        os.unlink(f"file-{number}")
    print(count / took, flush=True)
"""


def repository(folder: Path, files: int, attempt: str) -> Path:
    """Its files are tracked, and it has a `.env` to mask."""
    folder.mkdir()
    for number in range(files // FILES_PER_FOLDER):
        inner = folder / f"{number // 100}/{number % 100}"
        inner.mkdir(parents=True)
        for name in range(FILES_PER_FOLDER):
            (inner / f"{name}.c").touch()
    subprocess.run("git init -q && git add -A", shell=True, cwd=folder, check=True)
    (folder / ".env").write_text("API_KEY=made-up-key\n")
    (folder / "valet.toml").write_text(attempt)
    return folder


def creating(options: argparse.Namespace, home: Path) -> Samples:
    server = f'{{ command = "{options.valet}", args = ["demo-server"], default = "allow" }}'
    attempt = "".join(f"servers.s{number} = {server}\n" for number in range(SERVERS))
    os.chdir(repository(home / "busy", 0, attempt))
    maker = [sys.executable, "-c", MAKER]
    commands = {"mcp-valet": [options.valet, "run", "--", *maker], "Outside": maker}
    rates: dict[str, list[float]] = {name: [] for name in commands}
    # One at a time, since the keepers would also hear of the files that are made outside.
    for _ in range(options.rounds):
        for name, command in commands.items():
            with running(*command) as process:
                rates[name].append(float(ask(process, str(options.seconds), lambda _: True)))
    return {f"New files per second in the workspace, with {SERVERS} servers up": rates}


def starting(options: argparse.Namespace, home: Path) -> Samples:
    sizes = {"empty": 0, "large": options.files}
    folders = [repository(home / name, size, "unattended = true") for name, size in sizes.items()]
    time.sleep(SETTLED_SECONDS)

    def start(folder: Path) -> float:
        began = time.perf_counter()
        subprocess.run([options.valet, "run", "--", "true"], cwd=folder, check=True)
        return (time.perf_counter() - began) * 1e3

    first, *later = [[start(it) for it in folders] for _ in range(1 + 5 * options.rounds)]
    large = f"in a repository of {options.files:,} files"
    rows = {
        "`run -- true` in an empty repository, ms": [empty for empty, _ in later],
        f"More {large}, ms": [full - empty for empty, full in later],
        f"More at the first start {large}, ms": [first[1] - first[0]],
    }
    return {row: {"mcp-valet": times} for row, times in rows.items()}


def measure(options: argparse.Namespace) -> Samples:
    return creating(options, Path.home()) | starting(options, Path.home())


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="the length of a timed sample")
    parser.add_argument("--files", type=int, default=100_000)
    report(parser, {"isolation": measure})


if __name__ == "__main__":
    main()
