"""The example worker, twice, against a real Temporal dev server."""

import asyncio
import contextlib
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import threading
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest
from agents.container import Runc
from mcp_valet import Attempt, Messages
from runner import PATIENCE, SECRET, all_end, asynchronous, call, descendants, text, until
from serving import PEERS
from temporalio.client import Client, WorkflowFailureError, WorkflowHandle
from temporalio.exceptions import CancelledError

CONTRACT, AGENT, CHANNEL, REVIEWER = (str(uuid.UUID(int=n)) for n in (1, 2, 3, 4))


@pytest.fixture(scope="module")
def temporal(tools, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    command = [tools / "env/bin/temporal", "server", "start-dev", "--headless"]
    env = {"HOME": tmp_path_factory.mktemp("temporal"), "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    options = ["--ip", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen([*command, *options], env=env, stdout=subprocess.PIPE) as server:
        try:
            assert any(f":{port}".encode() in line for line in server.stdout)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Wire:
    """One worker's way to Temporal. Once it is cut, the worker's bytes vanish without an error."""

    def __init__(self, temporal: str) -> None:
        self.is_cut, self.port = False, int(temporal.rpartition(":")[2])
        self.to_temporal: list[socket.socket] = []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def cut(self) -> None:
        self.is_cut = True
        # Temporal would otherwise hand retries to this worker's open polls, and might lose all.
        for connection in self.to_temporal:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = self.listener.accept()[0], socket.create_connection(("127.0.0.1", self.port))
                self.to_temporal.append(ends[1])
                for pair in ends, ends[::-1]:
                    threading.Thread(target=self.copy, args=pair, daemon=True).start()

    def copy(self, source: socket.socket, sink: socket.socket) -> None:
        with source, contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not self.is_cut:
                    sink.sendall(data)
            if not self.is_cut:
                sink.shutdown(socket.SHUT_RDWR)


def is_busy(worker: subprocess.Popen) -> bool:
    return any("mcp-valet serve" in command for command in descendants(worker.pid).values())


@dataclass
class Fleet:
    address: str
    workers: list[subprocess.Popen]
    folder: Path
    wires: list[Wire]

    async def start(self) -> WorkflowHandle:
        client, record = await Client.connect(self.address), str(uuid.uuid4())
        return await client.start_workflow(
            "PullRequest", record, id=f"pull_request.{record}", task_queue="attempts"
        )

    async def agent(self, number: int):
        """Waits for an agent to start. Returns its worker, and a way to make its calls."""
        file = self.folder / f"{number}.json"
        await until(file.exists)
        assert SECRET not in file.read_text()
        env = self.given(number)["env"]
        urls, bearer = json.loads(env["MCP_VALET_SERVERS"]), env["MCP_VALET_BEARER"]

        async def use(server: str, tool: str, **arguments) -> str:
            return text(await call(urls[server], bearer, tool, **arguments))

        [worker] = [worker for worker in self.workers if is_busy(worker)]
        return worker, use

    def given(self, number: int) -> dict:
        return json.loads((self.folder / f"{number}.json").read_text())

    def finish(self, number: int, status: int = 0) -> None:
        (draft := self.folder / "status").write_text(str(status))
        draft.rename(self.folder / f"{number}.exit")


@pytest.fixture
def enter(request, tools, repo, valet, tmp_path):
    """What goes before a worker's command."""
    if getattr(request, "param", "host") == "host":
        yield []
        return
    if os.geteuid() != 0:
        pytest.skip("needs root, to start a container")
    mounts = {str(path): (path, "ro") for path in (repo, valet.parent)}
    with Runc(tools, mounts | {str(tmp_path): (tmp_path, "rw")}, []) as container:
        yield container.exec(0, 0)


@pytest.fixture
def fleet(request, enter, temporal, repo, valet, fixture_server, state, tmp_path):
    env = {"T": "${secret:t}", "F": "${secret:f}"}
    server = {"command": str(fixture_server), "env": env, "default": "allow"}
    (tmp_path / "secret").write_text(f"{SECRET}-file")
    attempt = {
        "secrets": {"t": {"env": "TRACKER_TOKEN"}, "f": {"file": str(tmp_path / "secret")}},
        "servers": {"tracker": server},
        "messages": {"contract_id": CONTRACT, "agent_id": AGENT, "channels": [CHANNEL]},
    }
    (tmp_path / "attempt.json").write_text(json.dumps(attempt | getattr(request, "param", {})))
    (folder := tmp_path / "workspace").mkdir()
    (folder / "public").write_text("readable")
    (home := tmp_path / "home").mkdir()
    example = [*enter, sys.executable, repo / "packaging/python/examples/temporal_worker.py"]
    command = ["--attempt", tmp_path / "attempt.json"]
    command += ["--", sys.executable, PEERS / "waiting_agent.py", folder]
    # Without mounts, the agent finds its own home in the state folder.
    command += [
        "--exclude-dir=homes",
        state,
        tmp_path / "secret",
        tmp_path / "attempt.json",
        folder / "public",
    ]
    env = {"PATH": os.defpath, "HOME": home, "PYTHONPATH": repo / "packaging/python"}
    env |= {"MCP_VALET_BIN": valet, "MCP_VALET_STATE_DIR": state, "TRACKER_TOKEN": SECRET}
    wires = [Wire(temporal) for _ in range(2)]
    commands = [[*example, "--temporal", wire.address, *command] for wire in wires]
    workers = [subprocess.Popen(command, env=env, cwd=folder) for command in commands]
    yield Fleet(temporal, workers, folder, wires)
    for worker, wire in zip(workers, wires, strict=True):
        worker.kill()
        worker.wait()
        wire.listener.close()


async def everything_under(worker: subprocess.Popen, use) -> dict[int, str]:
    await use("tracker", "daemonize")
    await until(lambda: any("fixture linger" in line for line in descendants(worker.pid).values()))
    processes = descendants(worker.pid)
    for part in "mcp-valet serve", "waiting_agent.py", "sleep 300":
        assert part in "\n".join(processes.values())
    return processes


async def heartbeat(workflow: WorkflowHandle) -> list[dict]:
    async with asyncio.timeout(PATIENCE):
        while True:
            for pending in (await workflow.describe()).raw_description.pending_activities:
                for details in pending.heartbeat_details.payloads:
                    if tool_servers := json.loads(details.data)["tool_servers"]:
                        return tool_servers
            await asyncio.sleep(0.2)


@asynchronous
async def test_a_message_wakes_its_workflow(fleet):
    workflow = await fleet.start()
    _, use = await fleet.agent(0)
    assert await use("tracker", "env", name="T") == "[redacted:t]"
    started = {entry["slug"]: entry["started"] for entry in await heartbeat(workflow)}
    assert started["tracker"] is True
    await use("valet-messages", "send_message", channel_id=CHANNEL, body="yours", kind="handoff")
    fleet.finish(0)

    _, use = await fleet.agent(1)
    assert "yours" in await use("valet-messages", "list_messages", channel_id=CHANNEL)
    fleet.finish(1)
    [wake] = await workflow.result()
    assert (wake["channel_id"], wake["kind"], wake["count"]) == (CHANNEL, "handoff", 1)
    assert workflow.id == f"pull_request.{wake['work_record_id']}"


@pytest.mark.parametrize("enter", ["host", "container"], indirect=True)
@asynchronous
async def test_the_agent_reads_no_secret_or_log_and_the_workflows_id_finds_the_log(fleet, valet):
    for number in range(2):
        workflow = await fleet.start()
        _, use = await fleet.agent(number)
        assert fleet.given(number)["files"] == "readable\n"
        await use("tracker", "echo", text="hi")
        fleet.finish(number)
        await workflow.result()
    command = [valet, "audit", "--json", "--label", f"workflow_id={workflow.id}"]
    records = [json.loads(line) for line in subprocess.check_output(command).splitlines()]
    assert records[0]["labels"]["run_id"] == workflow.result_run_id
    assert [record["tool"] for record in records if record["event"] == "call"] == ["echo"]


@asynchronous
async def test_a_woken_agent_sees_its_messages_until_it_succeeds(fleet):
    workflow = await fleet.start()
    await fleet.agent(0)
    store = Messages(CONTRACT, workflow.id.removeprefix("pull_request."))
    await store.send(REVIEWER, uuid.uuid4(), "in a channel that is not granted")
    wake = (await store.send(REVIEWER, CHANNEL, "please rebase"))["wake"]
    await workflow.signal(wake["signal"], wake["payload"])
    fleet.finish(0)
    for number, status in (1, 3), (2, 0):
        await fleet.agent(number)
        prompt = fleet.given(number)["prompt"]
        assert "please rebase" in prompt and "not granted" not in prompt
        fleet.finish(number, status)
    await workflow.result()
    assert await store.pending(AGENT, channels=[CHANNEL]) == []


@pytest.mark.parametrize("fleet", [{"lease_seconds": 3}], indirect=True)
@asynchronous
async def test_a_stopped_workers_calls_are_refused_when_its_lease_ends(fleet):
    workflow = await fleet.start()
    worker, _ = await fleet.agent(0)
    env = fleet.given(0)["env"]
    server = json.loads(env["MCP_VALET_SERVERS"])["tracker"], env["MCP_VALET_BEARER"]

    async def until_refused(refused: bool) -> None:
        while ("lease_seconds" in str(await call(*server, "echo", text="hi"))) != refused:
            await asyncio.sleep(0.1)

    await until_refused(False)
    worker.send_signal(signal.SIGSTOP)
    await until_refused(True)
    worker.send_signal(signal.SIGCONT)
    await until_refused(False)
    await workflow.terminate()


@pytest.mark.parametrize(
    ("fleet", "code", "words", "tries"),
    [
        ({"server": {}}, "invalid_attempt", "did you mean `servers`", 0),
        ({"secrets": {"t": {"env": "UNSET"}, "f": {"env": "T"}}}, "secret_unresolved", "UNSET", 3),
    ],
    indirect=["fleet"],
)
@asynchronous
async def test_a_failed_start_shows_its_cause(fleet, state, code, words, tries):
    with pytest.raises(WorkflowFailureError) as failure:
        await (await fleet.start()).result()
    cause = failure.value.cause.cause
    assert (cause.type, cause.non_retryable) == (code, code == "invalid_attempt")
    assert words in cause.message
    assert len(list(state.glob("audit/*"))) == tries


@asynchronous
async def test_an_agent_that_fails_is_retried_and_its_last_wake_arrives(fleet):
    workflow = await fleet.start()
    _, use = await fleet.agent(0)
    await use("valet-messages", "send_message", channel_id=CHANNEL, body="giving up")
    fleet.finish(0, status=3)
    await fleet.agent(1)
    [retry] = (await workflow.describe()).raw_description.pending_activities
    assert retry.last_failure.message == "the agent exited with status 3"
    fleet.finish(1)
    fleet.finish(2)
    assert [wake["count"] for wake in await workflow.result()] == [1]


@asynchronous
async def test_a_killed_worker_leaves_nothing_and_the_other_retries(fleet):
    workflow = await fleet.start()
    first, use = await fleet.agent(0)
    with all_end(await everything_under(first, use)):
        first.kill()

    second, use = await fleet.agent(1)
    assert second is not first
    assert await use("tracker", "echo", text="again") == "again"
    fleet.finish(1)
    assert await workflow.result() == []


@asynchronous
async def test_a_worker_that_is_cut_off_ends_its_agent_before_the_retry_starts(fleet):
    workflow = await fleet.start()
    first, _ = await fleet.agent(0)
    fleet.wires[fleet.workers.index(first)].cut()
    await until((fleet.folder / "1.json").exists)
    assert "waiting_agent.py" not in "\n".join(descendants(first.pid).values())
    fleet.finish(1)
    assert await workflow.result() == []


@asynchronous
async def test_cancelling_ends_the_attempt(fleet):
    workflow = await fleet.start()
    worker, use = await fleet.agent(0)
    with all_end(await everything_under(worker, use)):
        await workflow.cancel()
        with pytest.raises(WorkflowFailureError) as failure:
            await workflow.result()
    assert isinstance(failure.value.cause, CancelledError)
    assert worker.poll() is None


@pytest.mark.usefixtures("state")
@asynchronous
async def test_an_agent_starts_beside_a_direct_remote_server(repo, tmp_path):
    scope = {"resource_type": "mcp:docs", "selector": "*"}
    grant = {"entries": [scope | {"verbs": {"*": "allow"}}]}
    snapshot = dict.fromkeys(["root_grant", "agent_grant", "persona_allow_list"], grant)
    snapshot |= {"dispatchable": True, "resources": [scope | {"in_contract_scope": True}]}
    worker = runpy.run_path(str(repo / "packaging/python/examples/temporal_worker.py"))
    agent = ["sh", "-c", 'echo "$MCP_VALET_SERVERS" > "$0"', tmp_path / "servers"]
    with socket.create_server(("127.0.0.1", 0)) as remote:
        servers = {"docs": {"url": f"http://127.0.0.1:{remote.getsockname()[1]}/mcp"}}
        config = {"servers": servers, "grant_snapshot": snapshot, "memory": {"attach": ["team"]}}
        async with Attempt(config) as attempt:
            ready = await attempt.ready()
            assert ready["servers"][0]["url"] == servers["docs"]["url"]
            assert await worker["Runner"](None, config, agent).run_agent(attempt, "") == 0
    assert list(json.loads((tmp_path / "servers").read_text())) == ["valet-memory"]


@pytest.mark.usefixtures("state")
@asynchronous
async def test_an_agent_starts_when_its_messages_are_withheld(repo):
    snapshot = {key: {"entries": []} for key in ("root_grant", "agent_grant", "persona_allow_list")}
    snapshot |= {"dispatchable": False, "resources": [], "contract_id": CONTRACT, "agent_id": AGENT}
    config = {"grant_snapshot": snapshot, "messages": {"work_record_id": str(uuid.UUID(int=5))}}
    worker = runpy.run_path(str(repo / "packaging/python/examples/temporal_worker.py"))
    async with Attempt(config) as attempt:
        assert "messages" not in await attempt.ready()
        assert await worker["Runner"](None, config, ["sh", "-c", "exit 7"]).deliver(attempt) == 7
