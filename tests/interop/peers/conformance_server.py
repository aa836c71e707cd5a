"""The conformance suite's server over stdio, or with an argument over HTTP on that listening fd."""

import socket
import sys

import uvicorn
from mcp_everything_server.server import event_store, mcp

if len(sys.argv) == 1:
    mcp.run("stdio")
else:
    app = mcp.streamable_http_app(event_store=event_store, retry_interval=100)
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    server.run([socket.socket(fileno=int(sys.argv[1]))])
