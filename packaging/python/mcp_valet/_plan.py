"""`mcp-valet plan`."""

import json
import sys
from collections.abc import Mapping
from typing import Any

from mcp_valet._program import Spawner, StrPath, config_input, failure, run


async def plan(
    config: Mapping[str, Any] | StrPath, *, spawner: Spawner | None = None
) -> dict[str, Any]:
    """The `evidence`, and the servers `to_confirm`. It reads no secret and starts no server."""
    args, stdin = config_input(config)
    status, stdout, stderr = await run(["plan", "--json", *args], stdin, spawner)
    if status:
        raise failure("invalid_attempt" if status == 2 else "failed", stderr)
    sys.stderr.write(stderr)
    planned: dict[str, Any] = json.loads(stdout)
    return planned
