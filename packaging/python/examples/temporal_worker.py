"""A Temporal worker that runs one agent attempt per activity. Needs Linux and `temporalio`.

    python temporal_worker.py --attempt attempt.json -- claude -p "Review the branch"

Start the workflow `PullRequest` on the task queue `attempts`, with a work record's UUID as its
argument and `pull_request.<that UUID>` as its id. The attempt file stays on the worker, so
Temporal's history never holds a secret. `mcp-valet audit --label workflow_id=<that id>` shows what
the agent called.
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
from temporalio.client import AsyncActivityCancelledError, Client
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from mcp_valet import Attempt, AttemptError, Event, Messages

# The worker's own environment may hold keys that mcp-valet does not know of. Add the agent's here.
AGENT_INHERITS = ("PATH", "HOME", "LANG")
# When Temporal gives a silent worker up, the lease ends too.
HEARTBEAT_SECONDS = 10
ATTEMPT_SECONDS = 3600
# A worker ends its agent this long before Temporal could start another in its place.
MARGIN_SECONDS = 2
# Another try would end in the same way.
FINAL_ERRORS = ("invalid_attempt", "sealed")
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
                start_to_close_timeout=timedelta(seconds=ATTEMPT_SECONDS),
                heartbeat_timeout=timedelta(seconds=HEARTBEAT_SECONDS),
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
        info = activity.info()
        labels = {"workflow_id": info.workflow_id, "run_id": info.workflow_run_id}
        config = {"lease_seconds": HEARTBEAT_SECONDS, **self.config, "unattended": True}
        config["labels"] = self.config.get("labels", {}) | labels
        config["messages"] = self.config.get("messages", {}) | {"work_record_id": work_record_id}
        try:
            status = await self.attend(Attempt(config))
        except ExceptionGroup as group:
            # Temporal would show only that a group of tasks failed.
            cause = group.exceptions[0]
            if not isinstance(cause, AttemptError):
                raise cause from None
            final = cause.code in FINAL_ERRORS
            raise ApplicationError(str(cause), type=cause.code, non_retryable=final) from None
        if status:
            raise RuntimeError(f"the agent exited with status {status}")

    async def attend(self, attempt: Attempt) -> int:
        tool_servers: list[Event] = []
        clock = asyncio.get_running_loop().time
        end = clock() + ATTEMPT_SECONDS
        server = self.client.get_async_activity_handle(task_token=activity.info().task_token)

        async def heartbeat() -> float:
            """Returns the time until which Temporal will surely not retry this activity."""
            sent, details = clock(), {"tool_servers": tool_servers}
            # This one tells the activity when it is cancelled, but not whether Temporal heard it.
            activity.heartbeat(details)
            with contextlib.suppress(AsyncActivityCancelledError):
                await server.heartbeat(details)
            return min(sent + HEARTBEAT_SECONDS, end) - MARGIN_SECONDS

        async def keep_alive(safe_until: float) -> None:
            while True:
                await attempt.renew()
                try:
                    async with asyncio.timeout_at(safe_until):
                        await asyncio.sleep(1)
                        safe_until = await heartbeat()
                except TimeoutError:
                    raise RuntimeError("Temporal is about to give this attempt up") from None

        async def follow() -> None:
            async for event in attempt.events():
                if event["event"] == "health":
                    tool_servers[:] = event["tool_servers"]
                elif event["event"] == "wake":
                    handle = self.client.get_workflow_handle(event["workflow_id"])
                    await handle.signal(event["signal"], event["payload"])

        # Leaving `attempt` ends it and its agent. The group then waits for `follow`, so no last
        # wake is lost.
        async with asyncio.TaskGroup() as tasks, attempt:
            async with asyncio.timeout(HEARTBEAT_SECONDS - MARGIN_SECONDS):
                beating = tasks.create_task(keep_alive(await heartbeat()))
            tasks.create_task(follow())
            try:
                return await self.deliver(attempt)
            finally:
                beating.cancel()

    async def deliver(self, attempt: Attempt) -> int:
        """Runs the agent on its pending messages, which stay pending unless it succeeds."""
        ready = await attempt.ready()
        own, prompt = ready.get("messages"), ready["prompt"]
        # The grants have withheld the messages server.
        if own is None:
            return await self.run_agent(attempt, prompt)
        store = Messages(own["contract_id"], own["work_record_id"])
        pending = await store.pending(own["agent_id"], roles=own["roles"], channels=own["channels"])
        if pending:
            # As JSON, so that no body can pass for our own words.
            prompt += f"\n\nOther agents have sent you these messages:\n{json.dumps(pending)}\n"
        status = await self.run_agent(attempt, prompt)
        if status == 0:
            await store.consume(own["agent_id"], [message["message_id"] for message in pending])
        return status

    async def run_agent(self, attempt: Attempt, prompt: str) -> int:
        name = Path(self.agent[0]).name
        cli = (await attempt.ready())["clients"].get(name, {})
        if "error" in cli:
            raise RuntimeError(cli["error"])
        # Its arguments go before the user's own, and for Codex after `exec`.
        split = 2 if name == "codex" else 1
        env = {name: os.environ[name] for name in AGENT_INHERITS if name in os.environ}
        agent = await attempt.start_agent(
            *self.agent[:split],
            *cli.get("args", []),
            *self.agent[split:],
            env=env | cli.get("env", {}),
            stdin=asyncio.subprocess.PIPE,
        )
        try:
            await agent.communicate(prompt.encode())
            return await agent.wait()
        finally:
            # The attempt's end would give the agent 5 s more, and by then a retry's may be running.
            with contextlib.suppress(ProcessLookupError):
                agent.kill()


async def main() -> None:
    parser = argparse.ArgumentParser(description="Runs agent attempts for Temporal.")
    parser.add_argument("--temporal", default="127.0.0.1:7233", help="the server's address")
    parser.add_argument("--attempt", type=Path, required=True, help="an attempt file in JSON")
    parser.add_argument("agent", nargs="+", help="the agent's command, after --")
    options = parser.parse_args()
    client = await Client.connect(options.temporal)
    config = json.loads(options.attempt.read_bytes())
    # mcp-valet gets only the file's content, and so cannot know to hide the file.
    confinement = config.setdefault("agent", {})
    confinement["hide"] = [*confinement.get("hide", []), str(options.attempt.resolve())]
    runner = Runner(client, config, options.agent)
    await Worker(
        client,
        task_queue="attempts",
        workflows=[PullRequest],
        activities=[runner.run_attempt],
        max_heartbeat_throttle_interval=timedelta(seconds=2),
    ).run()


if __name__ == "__main__":
    asyncio.run(main())
