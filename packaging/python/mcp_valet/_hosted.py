"""A stand-in for `agentic_runner.mcp.RunnerHostedServer`."""

import asyncio
import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, Protocol

from mcp_valet._attempt import Attempt
from mcp_valet._program import Event, Spawner

# What a server inherits, and where mcp-valet keeps its logs.
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "XDG_STATE_HOME", "MCP_VALET_STATE_DIR")


class Spec(Protocol):
    """The attributes of a registry row that hosting needs."""

    @property
    def slug(self) -> str: ...
    @property
    def config(self) -> Mapping[str, Any]: ...


class Health(Protocol):
    def record(self, slug: str, *, started: bool, at: datetime) -> None: ...


class RunnerHostedServer:
    """Hosts one stdio server, which the runner has already granted, at `url` behind `token`.

    The server has a home of its own. It may read the paths of `read`, and write those of `reveal`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        credential_env: Mapping[str, str],
        token: str,
        spawner: Spawner | None = None,
        host: str = "127.0.0.1",
        call_timeout_seconds: float = 300.0,
        health: Health | None = None,
        read: Iterable[str | os.PathLike[str]] = (),
        reveal: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        if host not in ("127.0.0.1", "localhost"):
            raise ValueError(f"mcp-valet listens on 127.0.0.1 only, not on {host!r}")
        self._slug, self._command = spec.slug, spec.config["command"]
        self._spawner, self._host, self._health = spawner, host, health
        self._url = f"http://{host}:0/mcp"
        # A blank value is no secret, and mcp-valet would take it for a missing one.
        secrets = {n: {"value": value} for n, value in credential_env.items() if value.strip()}
        config = {
            "command": self._command,
            "args": [_literal(str(arg)) for arg in spec.config.get("args") or ()],
            "env": {**credential_env, **{name: f"${{secret:{name}}}" for name in secrets}},
            "read": _paths(read),
            "reveal": _paths(reveal),
            "default": "allow",
            "call_timeout_seconds": call_timeout_seconds,
        }
        self._config = {
            "servers": [{"slug": spec.slug, "transport": "stdio", "config": config}],
            "granularity": "server",
            "secrets": secrets,
            "bearer": {"value": token},
            "unattended": True,
        }

    @property
    def url(self) -> str:
        """The endpoint. Its port is 0 until the block is entered."""
        return self._url

    async def __aenter__(self) -> "RunnerHostedServer":
        env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        attempt = Attempt(self._config, env=env, spawner=self._spawner)
        async with contextlib.AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(attempt)
            except OSError:
                if self._health is not None:
                    self._health.record(self._slug, started=False, at=datetime.now(UTC))
                raise
            # The first start's `health` follows `ready`.
            async for event in attempt.events():
                if event["event"] == "health":
                    if not self._record(event):
                        _raise_unless_runnable(self._command)
                    break
            url: str = (await attempt.ready())["servers"][0]["url"]
            self._url = url.replace("127.0.0.1", self._host, 1)
            self._restarts = asyncio.create_task(self._follow(attempt))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._stack.aclose()
        await self._restarts

    async def _follow(self, attempt: Attempt) -> None:
        async for event in attempt.events():
            if event["event"] == "health":
                self._record(event)

    def _record(self, event: Event) -> bool:
        """With one server, each `health` event is one start of it. Returns how that went."""
        entry = {entry["slug"]: entry for entry in event["tool_servers"]}[self._slug]
        started: bool = entry["started"]
        if self._health is not None:
            at = datetime.fromisoformat(entry["last_started_at"])
            self._health.record(self._slug, started=started, at=at)
        return started


def _paths(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    if isinstance(paths, str):
        raise TypeError(f"expected a list of paths, as in [{paths!r}]")
    return [os.path.abspath(os.path.expanduser(path)) for path in paths]


def _literal(text: str) -> str:
    """In an attempt file, a second `$` keeps what looks like a reference as text."""
    return re.sub(r"\$\{(?=secret:|caller:)", "$${", text)


def _raise_unless_runnable(command: str) -> None:
    if shutil.which(command) is None:
        code = errno.EACCES if shutil.which(command, os.F_OK) else errno.ENOENT
        raise OSError(code, os.strerror(code), command)
