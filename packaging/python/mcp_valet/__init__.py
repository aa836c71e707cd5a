"""Gives a coding agent MCP tools that need credentials, and never the credentials.

A thin driver of `mcp-valet serve`: every decision is made in that program.
"""

from mcp_valet._attempt import Attempt
from mcp_valet._hosted import RunnerHostedServer
from mcp_valet._messages import Messages
from mcp_valet._plan import plan
from mcp_valet._program import AttemptError, Event, Spawner

__all__ = ["Attempt", "AttemptError", "Event", "Messages", "RunnerHostedServer", "Spawner", "plan"]
