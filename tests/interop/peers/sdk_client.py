"""The Python SDK's client, as test_sdk_clients.py describes it."""

import asyncio
import json
import os
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult


async def main() -> None:
    progress = []

    async def on_progress(_done, _total, message):
        progress.append(message)

    async def on_elicit(_context, params):
        return ElicitResult(action="accept", content={"name": f"{params.message} Me."})

    headers = {"Authorization": f"Bearer {os.environ['BEARER']}"}
    async with httpx2.AsyncClient(headers=headers, timeout=90) as http:
        transport = streamable_http_client(sys.argv[1], http_client=http)
        async with Client(transport, elicitation_callback=on_elicit) as client:
            arguments = {"text": "Who is there?"}
            result = await client.call_tool("elicit", arguments, progress_callback=on_progress)
            version = client.protocol_version
    print(json.dumps({"version": version, "progress": progress, "text": result.content[0].text}))


asyncio.run(main())
