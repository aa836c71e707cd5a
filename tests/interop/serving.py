"""Runs `mcp-valet serve` for the length of a `with` block."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).parent / "peers"


@dataclass
class Endpoint:
    url: str
    bearer: str


@contextmanager
def serving(valet: Path, scratch: Path, server: dict, **attempt: object) -> Iterator[Endpoint]:
    """Hosts one required server, all of whose tools are allowed."""
    rules = {"default": "allow", "allow": ["risk:destructive"], "required": True}
    file = scratch / "valet.json"
    file.write_text(json.dumps({"servers": {"s": rules | server}, **attempt}))
    with subprocess.Popen(
        [valet, "serve", "-c", file, "--state-dir", scratch / "state"],
        cwd=scratch,
        env={"PATH": os.defpath, "HOME": str(scratch)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            events = map(json.loads, process.stdout)
            ready = next(event for event in events if event["event"] in ("ready", "error"))
            assert ready["event"] == "ready", ready
            drain = threading.Thread(target=process.stdout.read, daemon=True)
            drain.start()
            yield Endpoint(ready["servers"][0]["url"], ready["bearer"])
            process.stdin.close()
            assert process.wait(60) == 0
            drain.join(60)
        finally:
            process.kill()
