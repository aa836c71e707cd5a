"""A Temporal worker that runs one agent attempt per activity. Needs Linux and `temporalio`.

    python temporal_worker.py --attempt attempt.json -- claude -p "Review the branch"

Start the workflow `PullRequest` on the task queue `attempts`, with a work record's UUID as its
argument and `pull_request.<that UUID>` as its id. The attempt file stays on the worker, so
Temporal's history never holds a secret.
"""

import argparse
import asyncio
import contextlib
import json
import os
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from mcp_valet import Attempt, Event

# mcp-valet ends with its stdin, even when the worker is killed. The agent is the worker's own
# child, so it gets a pid namespace that dies with the worker and shows none of our processes.
CONTAINED = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-current-user", "--pid", "--kill-child", "--mount-proc", "--"),
)
# The worker's own environment may hold the servers' secrets. Add the agent's key here.
AGENT_INHERITS = ("PATH", "HOME", "LANG")
MOST_ROUNDS = 10


@workflow.defn
class PullRequest:
    """Runs an attempt, and one more whenever messages arrived during the last."""

    def __init__(self) -> None:
        self.wakes: list[dict[str, Any]] = []

    @workflow.signal(name="channel.messages_pending")
    def messages_pending(self, payload: dict[str, Any]) -> None:
        self.wakes.append(payload)

    @workflow.run
    async def run(self, work_record_id: str) -> list[dict[str, Any]]:
        for _ in range(MOST_ROUNDS):
            seen = len(self.wakes)
            await workflow.execute_activity_method(
                Runner.run_attempt,
                work_record_id,
                start_to_close_timeout=timedelta(hours=1),
                heartbeat_timeout=timedelta(seconds=10),
                retry_policy=RetryPolicy(maximum_attempts=3),
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if len(self.wakes) == seen:
                break
        return self.wakes


class Runner:
    def __init__(self, client: Client, config: dict[str, Any], agent: list[str]) -> None:
        self.client, self.config, self.agent = client, config, agent

    @activity.defn
    async def run_attempt(self, work_record_id: str) -> None:
        messages = {**self.config.get("messages", {}), "work_record_id": work_record_id}
        attempt = Attempt({**self.config, "messages": messages, "unattended": True})
        tool_servers: list[Event] = []

        async def heartbeat() -> None:
            # Also how the activity learns that it is cancelled.
            while True:
                activity.heartbeat({"tool_servers": tool_servers})
                await asyncio.sleep(1)

        async def follow() -> None:
            async for event in attempt.events():
                if event["event"] == "health":
                    tool_servers[:] = event["tool_servers"]
                elif event["event"] == "wake":
                    handle = self.client.get_workflow_handle(event["workflow_id"])
                    await handle.signal(event["signal"], event["payload"])

        # Leaving `attempt` ends it. The group then waits for `follow`, so no last wake is lost.
        async with asyncio.TaskGroup() as tasks, attempt:
            beating = tasks.create_task(heartbeat())
            tasks.create_task(follow())
            status = await self.run_agent(await attempt.ready())
            beating.cancel()
        # Not raised inside the group, which would cancel `follow`.
        if status:
            raise RuntimeError(f"the agent exited with status {status}")

    async def run_agent(self, ready: Event) -> int:
        hosted = [server for server in ready["servers"] if "bearer_token_env" in server]
        name = Path(self.agent[0]).name
        cli = ready["clients"].get(name, {})
        if "error" in cli:
            raise RuntimeError(cli["error"])
        # Its arguments go before the user's own, and for Codex after `exec`.
        split = 2 if name == "codex" else 1
        env = {name: os.environ[name] for name in AGENT_INHERITS if name in os.environ}
        env |= {server["bearer_token_env"]: ready["bearer"] for server in hosted}
        env["MCP_VALET_SERVERS"] = json.dumps({server["slug"]: server["url"] for server in hosted})
        agent = await asyncio.create_subprocess_exec(
            *CONTAINED,
            *self.agent[:split],
            *cli.get("args", []),
            *self.agent[split:],
            env=env | cli.get("env", {}),
            stdin=asyncio.subprocess.DEVNULL,
        )
        try:
            return await agent.wait()
        finally:
            with contextlib.suppress(ProcessLookupError):
                agent.kill()
            await agent.wait()


async def main() -> None:
    parser = argparse.ArgumentParser(description="Runs agent attempts for Temporal.")
    parser.add_argument("--temporal", default="127.0.0.1:7233", help="the server's address")
    parser.add_argument("--attempt", type=Path, required=True, help="an attempt file in JSON")
    parser.add_argument("agent", nargs="+", help="the agent's command, after --")
    options = parser.parse_args()
    client = await Client.connect(options.temporal)
    runner = Runner(client, json.loads(options.attempt.read_bytes()), options.agent)
    await Worker(
        client,
        task_queue="attempts",
        workflows=[PullRequest],
        activities=[runner.run_attempt],
        max_heartbeat_throttle_interval=timedelta(seconds=2),
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
