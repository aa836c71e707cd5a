"""The official Python SDK's server, over TLS on a listening socket that it inherits.

Arguments: the transport, the socket's descriptor, the certificate and its key.
"""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("peer")


@server.tool()
def echo(text: str) -> str:
    return text


transport, descriptor, certificate, key = sys.argv[1:]
app = server.sse_app() if transport == "sse" else server.streamable_http_app()
config = uvicorn.Config(app, ssl_certfile=certificate, ssl_keyfile=key, log_level="warning")
uvicorn.Server(config).run([socket.socket(fileno=int(descriptor))])
