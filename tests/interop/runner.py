"""What the tests need to play a runner and its agent."""

import asyncio
import functools
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

DOCS = Path(__file__).resolve().parents[2] / "docs"
SECRET = "made-up-secret-5f1c9a7e"
PATIENCE = 90


def example(page: str, heading: str) -> str:
    """The first code block under a heading of the manual."""
    section = (DOCS / page).read_text().split(f"# {heading}\n")[1]
    return re.search(r"```\w+\n(.*?)```", section, re.DOTALL)[1]


def asynchronous(test: Callable) -> Callable:
    @functools.wraps(test)
    def bounded(*args, **kwargs) -> None:
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 2 * PATIENCE))

    return bounded


async def until(probe: Callable):
    """For what announces itself in no other way."""
    async with asyncio.timeout(PATIENCE):
        while not (found := probe()):
            await asyncio.sleep(0.05)
    return found


async def post(url: str, bearer: str, headers: dict | None = None, **body) -> httpx.Response:
    async with httpx.AsyncClient(trust_env=False, timeout=PATIENCE) as client:
        del client.headers["accept"]
        headers = {"authorization": f"Bearer {bearer}", **(headers or {})}
        return await client.post(url, headers=headers, **body)


def request(tool: str, **arguments) -> dict:
    params = {"name": tool, "arguments": arguments}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


async def call(url: str, bearer: str, tool: str, **arguments) -> dict:
    reply = await post(url, bearer, json=request(tool, **arguments))
    assert reply.status_code == 200 and "result" in reply.json(), reply.text
    return reply.json()["result"]


def text(result: dict) -> str:
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def descendants(pid: int) -> dict[int, str]:
    """Each with its command line."""
    found = {}
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            for child in map(int, children.read_text().split()):
                found[child] = Path(f"/proc/{child}/cmdline").read_text().replace("\0", " ")
                found |= descendants(child)
    return found


def running(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    return False


@contextmanager
def all_end(processes: dict[int, str]) -> Iterator[None]:
    """Fails unless these processes, which run now, end during the block or soon after."""
    assert any(map(running, processes))
    yield
    deadline = time.monotonic() + 10
    while left := [command for pid, command in processes.items() if running(pid)]:
        assert time.monotonic() < deadline, f"still running: {left}"
        time.sleep(0.02)
