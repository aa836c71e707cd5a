"""Hosts a server with agentic-runner, prints its URL and waits for the end of stdin."""

import asyncio
import sys

from agentic_runner.mcp import McpServerSpec, RunnerHostedServer


async def main(token: str, command: str) -> None:
    spec = McpServerSpec(slug="s", transport="stdio", config={"command": command})
    async with RunnerHostedServer(spec, credential_env={}, token=token) as server:
        print(server.url, flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(*sys.argv[1:]))
