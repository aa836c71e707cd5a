"""How this package starts `mcp-valet`, and what it raises."""

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from mcp_valet._binary import find_binary

Event = dict[str, Any]
"""A line of `serve`'s output. Its `event` says which kind."""

Spawner = Callable[..., Awaitable[asyncio.subprocess.Process]]
"""Stands in for `asyncio.create_subprocess_exec`."""

StrPath = str | os.PathLike[str]


class AttemptError(RuntimeError):
    """An `error` event, or the end of `mcp-valet` where something was awaited from it."""

    def __init__(self, event: Event) -> None:
        super().__init__(event)
        self.event = event
        self.code: str = event["code"]

    def __str__(self) -> str:
        return str(self.event["message"])


def config_input(config: Mapping[str, Any] | StrPath) -> tuple[list[str], bytes]:
    """The arguments that name an attempt file, and what goes first on stdin."""
    if isinstance(config, Mapping):
        return ["--config", "-"], line(config)
    return ["--config", os.path.abspath(config)], b""


def state_args(state_dir: StrPath | None) -> list[str]:
    return [] if state_dir is None else ["--state-dir", os.path.abspath(state_dir)]


def line(value: Mapping[str, Any]) -> bytes:
    return json.dumps(value, default=_plain, allow_nan=False).encode() + b"\n"


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} cannot be sent as JSON")


async def run(args: list[str], stdin: bytes, spawner: Spawner | None) -> tuple[int, bytes, str]:
    """Runs one command to its end, and returns its status, stdout and stderr."""
    pipe = asyncio.subprocess.PIPE
    spawn = spawner or asyncio.create_subprocess_exec
    process = await spawn(find_binary(), *args, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        stdout, stderr = await process.communicate(stdin)
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
    return await process.wait(), stdout, stderr.decode(errors="replace")


def failure(code: str, stderr: str, **more: object) -> AttemptError:
    return AttemptError({"event": "error", "code": code, "message": stderr.strip(), **more})
