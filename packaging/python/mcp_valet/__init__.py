"""Gives a coding agent MCP tools that need credentials, and never the credentials.

A thin driver of `mcp-valet serve`: every decision is made in that program.
"""

from mcp_valet._attempt import Attempt, AttemptError, Event, Spawner
from mcp_valet._hosted import RunnerHostedServer

__all__ = ["Attempt", "AttemptError", "Event", "RunnerHostedServer", "Spawner"]
