"""The Python SDK's client over stdio, as test_editors.py describes it."""

import asyncio
import json
import sys

from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.types import ElicitResult


async def main() -> None:
    prefix, command, *args = sys.argv[1:]
    progress = []

    async def on_progress(_done, _total, message):
        progress.append(message)

    async def on_elicit(_context, params):
        return ElicitResult(action="accept", content={"name": f"{params.message} Me."})

    transport = stdio_client(StdioServerParameters(command=command, args=args))
    async with Client(transport, elicitation_callback=on_elicit) as client:
        arguments = {"text": "Who is there?"}
        result = await client.call_tool(f"{prefix}elicit", arguments, progress_callback=on_progress)
        report = {
            "version": client.protocol_version,
            "progress": progress,
            "text": result.content[0].text,
            "tools": [tool.name for tool in (await client.list_tools()).tools],
            "prompt": (await client.get_prompt(f"{prefix}public")).messages[0].content.text,
            "resource": (await client.read_resource("fixture://public")).contents[0].text,
        }
    print(json.dumps(report))


asyncio.run(main())
