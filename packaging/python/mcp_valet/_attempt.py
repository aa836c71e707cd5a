"""One `mcp-valet serve` process, from its start to its end."""

import asyncio
import contextlib
import json
import os
import weakref
from collections import deque
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from mcp_valet._binary import find_binary
from mcp_valet._program import AttemptError, Event, Spawner, StrPath, config_input, line, state_args

# Past this many unread events, `call` events are dropped. The audit log still has them.
_BACKLOG = 10_000
_GRACE_SECONDS = 15

_stdins: weakref.WeakSet[asyncio.StreamWriter] = weakref.WeakSet()


def _let_go_of_attempts() -> None:
    """An attempt ends with its stdin, which a fork, such as a pool's worker, would keep open."""
    for stdin in _stdins:
        # One that is closed already has no number.
        with contextlib.suppress(AttributeError, OSError, ValueError), open(os.devnull) as null:
            os.dup2(null.fileno(), stdin.get_extra_info("pipe").fileno(), inheritable=False)


os.register_at_fork(after_in_child=_let_go_of_attempts)


class Attempt:
    """An attempt that lasts as long as its `async with` block, or this process.

    `config` is the attempt file's path, or its content, which then goes over a pipe.
    `env` is the environment of mcp-valet and `cwd` the workspace, by default this process's own.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | StrPath,
        *,
        state_dir: StrPath | None = None,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        spawner: Spawner | None = None,
    ) -> None:
        args, self._first_line = config_input(config)
        self._args = ["serve", *args, *state_args(state_dir)]
        # Left out unless it is given, since a spawner need not take it.
        self._folder: dict[str, Any] = {} if cwd is None else {"cwd": os.path.abspath(cwd)}
        self._env = env
        self._spawner = spawner or asyncio.create_subprocess_exec
        self._stdin: asyncio.StreamWriter | None = None
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._replies: deque[asyncio.Future[Event]] = deque()
        self._ready: Event | None = None
        self._ended: Event | None = None
        self._settled = asyncio.Event()

    async def __aenter__(self) -> "Attempt":
        if self._stdin is not None:
            raise RuntimeError("an Attempt runs once: make a new one")
        process = self._process = await self._spawner(
            find_binary(),
            *self._args,
            env=dict(os.environ if self._env is None else self._env),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=None,
            # Ctrl-C is the runner's to handle; the attempt ends when its stdin does.
            start_new_session=True,
            **self._folder,
        )
        if process.stdin is None or process.stdout is None:
            process.kill()
            raise TypeError("the spawner must pass `stdin` and `stdout` on")
        self._stdin = process.stdin
        _stdins.add(self._stdin)
        self._stdin.write(self._first_line)
        self._first_line = b""
        self._reader = asyncio.create_task(self._read(process.stdout))
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        self._pipe().close()
        try:
            await asyncio.wait([self._reader], timeout=_GRACE_SECONDS)
        finally:
            # Also when cancelled. Its keepers then kill whatever it started.
            if not self._reader.done():
                with contextlib.suppress(ProcessLookupError):
                    self._process.kill()
        await self._reader

    async def ready(self) -> Event:
        """Waits for `ready`. A whole server's `confirm` comes first: answer it from `events`."""
        self._pipe()
        await self._settled.wait()
        if self._ready is None:
            raise self._end()
        return self._ready

    async def start_agent(
        self, *command: StrPath, env: Mapping[str, str] | None = None, **options: Any
    ) -> asyncio.subprocess.Process:
        """Starts the agent confined, as `mcp-valet run` does. It ends with the attempt.

        `env` is by default the attempt's, and loses its secrets. `options`, such as `stdout`, are
        those of `asyncio.create_subprocess_exec`.
        """
        confine = (await self.ready())["confine"]
        env = self._env if env is None else env
        variables = dict(os.environ if env is None else env)
        return await self._spawner(*confine, *command, env=variables, **(self._folder | options))

    async def events(self) -> AsyncIterator[Event]:
        """Each event once, in order, but for the replies to this object's own commands.

        Stops when the attempt ends, and raises if it ended by itself.
        """
        self._pipe()
        while (event := await self._events.get()) is not None:
            yield event
        self._events.put_nowait(None)
        if self._process.returncode != 0:
            raise self._end()

    async def answer(
        self,
        id: int,
        allow: bool,
        *,
        remember: Literal["values", "tool", "risk", "server", "all"] | None = None,
        reason: str | None = None,
        by: str | None = None,
    ) -> None:
        """Answers the `confirm` event with this `id`. The model gets a no's `reason`."""
        given = {"remember": remember, "reason": reason, "by": by}
        more = {key: value for key, value in given.items() if value is not None}
        await self._command("answer", id=id, allow=allow, **more)

    async def set_grants(
        self,
        grant_snapshot: Mapping[str, Any] | None = None,
        *,
        runner_limit: Mapping[str, Any] | None = None,
    ) -> None:
        """Returns once these decide every later call. One that is not given stays as it is."""
        more = {} if runner_limit is None else {"runner_limit": runner_limit}
        await self._command("grants", grant_snapshot=grant_snapshot, **more)

    async def renew(self) -> None:
        """Lets calls go on for another `lease_seconds`."""
        await self._command("renew")

    async def set_secret(self, name: str, value: str) -> None:
        """Returns once every later call uses the new value."""
        await self._command("secret", name=name, value=value)

    async def _command(self, op: str, **fields: object) -> None:
        command, pipe = line({"op": op, **fields}), self._pipe()
        if self._reader.done() or pipe.is_closing():
            raise self._end()
        reply: asyncio.Future[Event] = asyncio.get_running_loop().create_future()
        self._replies.append(reply)
        pipe.write(command)
        if (event := await reply)["event"] == "error":
            raise AttemptError(event)

    def _pipe(self) -> asyncio.StreamWriter:
        if self._stdin is None:
            raise RuntimeError("the attempt has not begun: use `async with`")
        return self._stdin

    def _end(self) -> AttemptError:
        status = self._process.returncode
        why = f"mcp-valet exited with status {status}" if status else "the attempt has ended"
        return AttemptError(self._ended or {"event": "error", "code": "ended", "message": why})

    async def _read(self, stdout: asyncio.StreamReader) -> None:
        try:
            async for text in _lines(stdout):
                self._dispatch(json.loads(text, parse_int=_integer))
            await self._process.wait()
        finally:
            self._pipe().close()
            self._settled.set()
            self._events.put_nowait(None)
            while self._replies:
                _resolve(self._replies.popleft(), self._end().event)

    def _dispatch(self, event: Event) -> None:
        kind = event["event"]
        # Each command gets one reply, in order.
        if "op" in event:
            _resolve(self._replies.popleft(), event)
            return
        if kind == "ready":
            self._ready = event
            self._settled.set()
        elif event.get("fatal"):
            self._ended = event
        if kind != "call" or self._events.qsize() < _BACKLOG:
            self._events.put_nowait(event)


def _resolve(reply: asyncio.Future[Event], event: Event) -> None:
    # A caller that was cancelled keeps its place in the queue, so that the next gets its own reply.
    if not reply.done():
        reply.set_result(event)


def _integer(digits: str) -> int | str:
    """Python refuses a very long one, and an agent's arguments must not end the attempt."""
    try:
        return int(digits)
    except ValueError:
        return digits


async def _lines(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    """Whole lines of any length. `readline` gives up at 64 KiB, and a `confirm` holds arguments."""
    parts: list[bytes] = []
    while chunk := await stream.read(1 << 16):
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*parts, end])
            parts.clear()
        parts.append(rest)
