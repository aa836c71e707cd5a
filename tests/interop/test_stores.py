"""agentic-runner and mcp-valet on one message store, and its heartbeat type on our health log."""

import json
import subprocess
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from uuid import UUID

import pytest
from agentic_runner.message_store import MessageStore
from agentic_runner_contracts.channel_messages import (
    PENDING_MESSAGES_SIGNAL,
    MessageEnvelope,
    MessageKind,
    MessageMetadata,
    MessageReference,
    PendingMessagesSignal,
)
from agentic_runner_contracts.runner_registration import ToolServerHealth

CONTRACT, RECORD, TEAM, ASIDE, LEAD, CODER = (str(UUID(int=n)) for n in range(1, 7))
WHERE = {"contract_id": CONTRACT, "work_record_id": RECORD}
AWKWARD = 'größe 日本語 🙂 "\\ \0\x0b\x0c\x1c\x1e\x7f\r\n'
LINE_ENDS = "\x85\u2028\u2029"


class Attempt:
    def __init__(self, process: subprocess.Popen) -> None:
        self.events = map(json.loads, process.stdout)
        self.ready = self.event("ready")

    def event(self, kind: str) -> dict:
        event = next(event for event in self.events if event.pop("event") in (kind, "error"))
        assert "code" not in event, event
        del event["attempt"], event["at"]
        return event

    def call(self, tool: str, **arguments: object) -> dict:
        params = {"name": tool, "arguments": arguments}
        request = urllib.request.Request(
            self.ready["servers"][0]["url"],
            json.dumps(
                {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            ).encode(),
            {"Authorization": f"Bearer {self.ready['bearer']}", "Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(request, timeout=60) as response:
            result = json.load(response)["result"]
        if result.get("isError"):
            return result["structuredContent"]
        return json.loads(result["content"][0]["text"])


@contextmanager
def serve(valet: Path, attempt: dict) -> Iterator[Attempt]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([valet, "serve", "-c", "-"], encoding="utf-8", **pipes) as process:
        try:
            print(json.dumps(attempt), file=process.stdin, flush=True)
            yield Attempt(process)
            process.communicate(timeout=60)
        finally:
            process.kill()


@pytest.fixture
def theirs(state: Path) -> MessageStore:
    return MessageStore(state / "messages")


@pytest.fixture
def ours(valet: Path, state: Path) -> Iterator[Attempt]:
    """The agent LEAD, which has the role `lead`."""
    messages = WHERE | {"agent_id": LEAD, "roles": ["lead"], "channels": [TEAM, ASIDE]}
    with serve(valet, {"messages": messages}) as attempt:
        yield attempt


@pytest.fixture
def command(valet: Path, state: Path) -> Callable[..., object]:
    return lambda *args: json.loads(subprocess.check_output([valet, *args, "--json"], timeout=60))


def append(store: MessageStore, body: str, **more: object) -> MessageEnvelope:
    usual = {"sender_agent_id": CODER, "channel_id": TEAM, "kind": MessageKind("note")}
    return store.append(**WHERE | usual | {"references": [], "body": body} | more)


def test_it_reads_what_we_wrote_and_takes_our_events(ours, theirs):
    kinds = ["branch", "pull_request", "evidence_event", "workspace_path", "message"]
    sends = [
        {"body": AWKWARD + LINE_ENDS},
        {"body": "🙂" * 65_536, "kind": "request", "recipient_agent_id": CODER},
        {"body": "", "kind": "handoff", "recipient_role": LINE_ENDS + "é" * 29},
        {"body": "x", "kind": "verdict", "verdict": "clear", "head_sha": "a" * 64},
        {
            "body": "x",
            "kind": "result",
            "references": [{"kind": k, "value": LINE_ENDS} for k in kinds],
        },
    ]
    for count, send in enumerate(sends, 1):
        ours.call("send_message", channel_id=TEAM, **send)
        stored = theirs.read(**WHERE)[count - 1]
        assert stored.model_dump(mode="json").items() >= send.items()
        assert stored.size_bytes == len(send["body"].encode())
        metadata = MessageMetadata.model_validate(ours.event("message"))
        assert metadata.model_dump() == stored.model_dump(exclude={"body"})
        wake = ours.event("wake")
        assert wake["signal"] == PENDING_MESSAGES_SIGNAL
        signal = PendingMessagesSignal(**wake["payload"])
        assert signal.count == theirs.depth(**WHERE, channel_id=TEAM) == count
    assert theirs.held() == [(CONTRACT, RECORD)]


def test_we_read_what_it_wrote(ours, theirs):
    written = [
        append(theirs, AWKWARD),
        append(theirs, "b", kind=MessageKind("verdict"), verdict="block", head_sha="abc"),
        append(theirs, "c", references=[MessageReference(kind="branch", value="fix/é")]),
        append(theirs, LINE_ENDS, recipient_role="lead", channel_id=ASIDE),
    ]
    listed = ours.call("list_messages")["messages"]
    assert [MessageEnvelope.model_validate(message) for message in listed] == written


def test_both_agree_on_what_is_pending_whoever_moved_the_cursor(ours, theirs):
    def pending(channel: str) -> list[str]:
        own = [m["body"] for m in ours.call("pending_messages", channel_id=channel)["messages"]]
        other = theirs.pending(**WHERE, channel_id=channel, agent_id=LEAD, roles=("lead",))
        assert own == [message.body for message in other]
        return own

    aside = append(theirs, "aside", channel_id=ASIDE)
    first = append(theirs, "all")
    second = append(theirs, "role", recipient_role="lead", recipient_agent_id=CODER)
    append(theirs, "other", recipient_role="critic")
    append(theirs, "own", sender_agent_id=LEAD)
    append(theirs, "direct", recipient_agent_id=LEAD)
    assert pending(TEAM) == ["all", "role", "direct"]
    theirs.mark_consumed(**WHERE, agent_id=LEAD, through=first)
    assert (pending(TEAM), pending(ASIDE)) == (["role", "direct"], ["aside"])
    ours.call("mark_consumed", message_id=str(aside.message_id))
    assert pending(ASIDE) == []
    ours.call("mark_consumed", message_id=str(second.message_id))
    assert pending(TEAM) == ["direct"]


def test_both_append_at_once_and_a_torn_line_is_mended_for_it(ours, theirs, state):
    with ThreadPoolExecutor() as pool:
        other = pool.submit(lambda: [append(theirs, "t" * 30_000) for _ in range(30)])
        for _ in range(30):
            ours.call("send_message", channel_id=TEAM, body="o" * 30_000)
        other.result()
    with (state / "messages" / CONTRACT / f"{RECORD}.jsonl").open("a") as file:
        file.write('{"message_id":"torn')
    ours.call("send_message", channel_id=TEAM, body="after")
    assert len(theirs.read(**WHERE)) == 61


def test_each_honours_the_others_seal_and_removal(ours, theirs, command):
    append(theirs, "a")
    theirs.seal(CONTRACT, contract_state="suspended")
    refusal = ours.call("list_messages")
    assert refusal["code"] == "sealed" and "suspended" in refusal["message"]
    theirs.remove(CONTRACT, RECORD)
    ours.call("send_message", channel_id=TEAM, body="b")

    command("messages", "seal", CONTRACT)
    with pytest.raises(PermissionError, match="terminated"):
        theirs.read(**WHERE)
    command("messages", "remove", CONTRACT, RECORD)
    assert (theirs.held(), theirs.sealed_state(CONTRACT)) == ([], None)


def test_its_heartbeat_accepts_every_health_entry(valet, fixture_server, command):
    servers = {
        "s" * 64: {"command": str(fixture_server)},
        "Exits_at-start": {"command": str(fixture_server), "args": ["--exit", "1"]},
        "missing": {"command": "/no/such/program"},
    }
    servers = {slug: server | {"default": "allow"} for slug, server in servers.items()}
    with serve(valet, {"servers": servers, "memory": {"attach": ["team"]}}) as attempt:
        event = attempt.event("health")["tool_servers"]
    for entries in (event, command("health")):
        assert all(entry.keys() == ToolServerHealth.model_fields.keys() for entry in entries)
        parsed = [ToolServerHealth.model_validate(entry) for entry in entries]
        assert {entry.slug for entry in parsed if not entry.started} == {
            "Exits_at-start",
            "missing",
        }
        assert len(parsed) == 4
        times = [entry.last_started_at for entry in parsed]
        assert times == sorted(times) and not any(time.utcoffset() for time in times)
