"""The runner's half of the message store, through `mcp-valet messages`."""

import json
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import UUID

from mcp_valet._program import Spawner, StrPath, failure, run, state_args

Id = str | UUID
Message = dict[str, Any]


class Messages:
    """One work record's store. No grant applies: the runner names the channels."""

    def __init__(
        self,
        contract_id: Id,
        work_record_id: Id,
        *,
        state_dir: StrPath | None = None,
        spawner: Spawner | None = None,
    ) -> None:
        self._place = [*state_args(state_dir), "--", str(contract_id), str(work_record_id)]
        self._spawner = spawner

    async def pending(
        self,
        agent_id: Id,
        *,
        roles: Iterable[str] = (),
        channels: Iterable[Id] | None = None,
        limit: int | None = None,
    ) -> list[Message]:
        """The oldest messages that the agent has yet to deal with. `channels=None` means all."""
        if channels is not None and not (channels := list(channels)):
            return []
        options = _options(agent=[agent_id], role=roles, channel=channels or (), limit=[limit])
        messages: list[Message] = json.loads(await self._run("pending", options))["messages"]
        return messages

    async def consume(self, agent_id: Id, message_ids: Iterable[Id]) -> None:
        """Moves the agent's cursors up to these messages."""
        if ids := [str(id) for id in message_ids]:
            await self._run("consume", _options(agent=[agent_id]), *ids)

    async def send(
        self,
        agent_id: Id,
        channel_id: Id,
        body: str,
        *,
        kind: str = "note",
        references: Iterable[Mapping[str, str]] = (),
        recipient_agent_id: Id | None = None,
        recipient_role: str | None = None,
        verdict: str | None = None,
        head_sha: str | None = None,
    ) -> dict[str, Any]:
        """Appends a message from that agent. Returns its `message`, with no body, and `wake`."""
        options = _options(
            agent=[agent_id],
            channel=[channel_id],
            kind=[kind],
            reference=(f"{reference['kind']}={reference['value']}" for reference in references),
            to_agent=[recipient_agent_id],
            to_role=[recipient_role],
            verdict=[verdict],
            head_sha=[head_sha],
        )
        sent: dict[str, Any] = json.loads(await self._run("send", options, stdin=body.encode()))
        return sent

    async def depth(self, channel_id: Id) -> int:
        """How many messages the channel holds."""
        return int(json.loads(await self._run("depth", _options(channel=[channel_id])))["depth"])

    async def transcript(self, channel_id: Id | None = None) -> list[Message]:
        """Every message, oldest first."""
        lines = await self._run("transcript", _options(channel=[channel_id]))
        return [json.loads(line) for line in lines.splitlines()]

    async def _run(self, action: str, options: list[str], *more: str, stdin: bytes = b"") -> bytes:
        args = ["messages", action, "--json", *options, *self._place, *more]
        status, stdout, stderr = await run(args, stdin, self._spawner)
        if status == 0:
            return stdout
        if b'"refused"' in stdout[:20]:
            raise failure("sealed", stderr, **json.loads(stdout))
        raise failure("invalid_argument" if status == 2 else "failed", stderr)


def _options(**values: Iterable[object]) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for another."""
    return [
        f"--{name.replace('_', '-')}={value}"
        for name, given in values.items()
        for value in given
        if value is not None
    ]
