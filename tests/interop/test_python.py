"""`mcp_valet.Attempt`, against the real binary."""

import asyncio
import json
import multiprocessing
import os
import signal
import sys
import uuid

import pytest
from mcp_valet import Attempt, AttemptError, Messages, plan
from runner import SECRET, all_end, asynchronous, call, descendants, example, post, request, text

pytestmark = pytest.mark.usefixtures("state")


@pytest.fixture
def config(fixture_server) -> dict:
    server = {"command": fixture_server, "env": {"TOKEN": "${secret:token}"}}
    rules = {"default": "allow", "confirm": ["mirror"]}
    return {"secrets": {"token": {"value": SECRET}}, "servers": {"s": server | rules}}


def snapshot(**verbs: str) -> dict:
    grant = {"entries": [{"resource_type": "mcp:s", "selector": "*", "verbs": verbs}]}
    links = dict.fromkeys(["root_grant", "agent_grant", "persona_allow_list"], grant)
    row = {"resource_type": "mcp:s", "selector": "*", "in_contract_scope": True}
    return {"dispatchable": True, "resources": [row], **links}


async def endpoint(attempt: Attempt) -> tuple[str, str]:
    ready = await attempt.ready()
    return ready["servers"][0]["url"], ready["bearer"]


async def next_event(attempt: Attempt, kind: str) -> dict:
    return await anext(event async for event in attempt.events() if event["event"] == kind)


@asynchronous
async def test_events_arrive_in_order_and_stop_with_the_block(config, tmp_path):
    async with Attempt(config, state_dir=tmp_path / "other") as attempt:
        first = [(await anext(attempt.events()))["event"] for _ in range(2)]
        assert text(await call(*await endpoint(attempt), "env", name="TOKEN")) == "[redacted:token]"
    assert first + [event["event"] async for event in attempt.events()] == [
        "ready",
        "health",
        "call",
        "end",
    ]
    assert [event async for event in attempt.events()] == []
    assert (tmp_path / "other").is_dir()
    with pytest.raises(AttemptError) as error:
        await attempt.set_secret("token", SECRET)
    assert error.value.code == "ended"


@asynchronous
async def test_an_attempt_file_and_an_environment(config, tmp_path):
    file = tmp_path / "an attempt.json"
    file.write_text(json.dumps(config | {"secrets": {"token": {"env": "T"}}}, default=str))
    async with Attempt(file, env={**os.environ, "T": SECRET}) as attempt:
        assert text(await call(*await endpoint(attempt), "env", name="TOKEN")) == "[redacted:token]"


@asynchronous
async def test_questions_of_any_size_are_answered(config):
    async with Attempt(config) as attempt:
        server, large = await endpoint(attempt), "é" * 500_000
        for allow, remember in [(False, None), (True, "tool")]:
            held = asyncio.create_task(call(*server, "mirror", text=large))
            question = await next_event(attempt, "confirm")
            assert question["arguments"] == {"text": large}
            await attempt.answer(question["id"], allow, remember=remember)
            assert (await held).get("isError", False) != allow
        assert (await call(*server, "mirror", a=1))["structuredContent"] == {"a": 1}


@asynchronous
async def test_a_no_has_a_reason_and_a_name(config):
    async with Attempt(config) as attempt:
        held = asyncio.create_task(call(*await endpoint(attempt), "mirror"))
        question = await next_event(attempt, "confirm")
        await attempt.answer(question["id"], False, reason="not today", by="on-call")
        assert (await held)["content"][0]["text"].endswith("The owner says: not today")
        assert (await next_event(attempt, "call"))["approver"] == "on-call"


@asynchronous
async def test_a_number_too_long_for_python_does_not_end_the_attempt(config):
    digits = "9" * 5000
    body = json.dumps(request("mirror", n="N")).replace('"N"', digits)
    async with Attempt(config) as attempt:
        held = asyncio.create_task(post(*await endpoint(attempt), content=body))
        question = await next_event(attempt, "confirm")
        assert question["arguments"] == {"n": digits}
        await attempt.answer(question["id"], False)
        assert (await held).json()["result"]["isError"]


@pytest.mark.filterwarnings("ignore:.*use of fork")
@asynchronous
async def test_a_fork_of_the_runner_does_not_keep_the_attempt_going(config):
    fork = multiprocessing.get_context("fork").Process(target=signal.pause)
    try:
        async with Attempt(config) as attempt:
            await attempt.ready()
            fork.start()
            assert text(await call(*await endpoint(attempt), "echo", text="on")) == "on"
        # This raises if mcp-valet had to be killed.
        assert "call" in [event["event"] async for event in attempt.events()]
    finally:
        fork.kill()
        fork.join()


@asynchronous
async def test_a_whole_server_is_confirmed_before_ready(config):
    async with Attempt(config | {"grant_snapshot": snapshot(**{"*": "confirm"})}) as attempt:
        question = await next_event(attempt, "confirm")
        assert (question["server"], question["tool"]) == ("s", None)
        await attempt.answer(question["id"], True)
        assert text(await call(*await endpoint(attempt), "echo", text="hi")) == "hi"


@asynchronous
async def test_grants_and_secrets_hold_once_the_call_returns(config):
    async with Attempt(config | {"grant_snapshot": snapshot(**{"*": "allow"})}) as attempt:
        server, rotated = await endpoint(attempt), "rotated-" + SECRET[::-1]
        await attempt.set_grants(snapshot(echo="allow"))
        assert (await call(*server, "get_item"))["isError"]
        assert text(await call(*server, "echo", text=rotated)) == rotated
        await attempt.set_secret("token", rotated)
        assert text(await call(*server, "echo", text=rotated)) == "[redacted:token]"


@asynchronous
async def test_each_command_gets_its_own_reply_though_one_is_cancelled(config):
    async with Attempt(config) as attempt:
        await attempt.ready()
        cancelled = asyncio.create_task(attempt.set_secret("token", SECRET + "-2"))
        await asyncio.sleep(0)
        cancelled.cancel()
        replies = await asyncio.gather(
            attempt.answer(99, True),
            attempt.set_secret("token", SECRET + "-3"),
            attempt.set_secret("nameless", SECRET),
            return_exceptions=True,
        )
    assert [reply and reply.code for reply in replies] == [
        "unknown_question",
        None,
        "unknown_secret",
    ]


@pytest.mark.parametrize(
    ("change", "code", "words"),
    [
        ({"secrets": {"token": {"env": "NOT_SET"}}}, "secret_unresolved", "NOT_SET"),
        ({"sevrers": {}}, "invalid_attempt", "sevrers"),
    ],
)
@asynchronous
async def test_a_failed_start_raises_its_error(config, change, code, words):
    async with Attempt(config | change) as attempt:
        for wait in attempt.ready(), next_event(attempt, "ready"), attempt.answer(1, True):
            with pytest.raises(AttemptError, match=words) as error:
                await wait
            assert error.value.code == code


@asynchronous
async def test_the_death_of_mcp_valet_is_raised(config):
    async with Attempt(config) as attempt:
        await attempt.ready()
        processes = descendants(os.getpid())
        with all_end(processes):
            os.kill(next(iter(processes)), signal.SIGKILL)
        with pytest.raises(AttemptError, match="status -9"):
            await next_event(attempt, "call")


@asynchronous
async def test_cancelling_in_mid_start_leaves_nothing(config, tmp_path):
    config["servers"]["s"]["args"] = ["--hold-start", str(tmp_path / "never")]
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.5), Attempt(config) as attempt:
            await attempt.ready()
    assert not descendants(os.getpid())


@asynchronous
async def test_misuse_is_named(config, monkeypatch):
    attempt = Attempt(config)
    with pytest.raises(RuntimeError, match="async with"):
        await attempt.ready()
    async with attempt:
        with pytest.raises(RuntimeError, match="runs once"):
            await attempt.__aenter__()
    monkeypatch.delenv("MCP_VALET_BIN")
    monkeypatch.setenv("PATH", "/nowhere")
    with pytest.raises(FileNotFoundError, match="MCP_VALET_BIN"):
        await Attempt(config).__aenter__()


@asynchronous
async def test_the_manuals_example_and_that_it_ends_with_its_process(
    repo, fixture_server, tmp_path
):
    (tmp_path / "tracker-mcp").symlink_to(fixture_server)
    env = {"PATH": tmp_path, "PYTHONPATH": repo / "packaging/python", "TRACKER_TOKEN": SECRET}
    program = example("python.md", "The Python package")
    python = await asyncio.create_subprocess_exec(
        sys.executable, "-c", program, env=os.environ | env, stdout=asyncio.subprocess.PIPE
    )
    try:
        url, bearer = (await python.stdout.readline()).decode().split()
        assert text(await call(url, bearer, "create_item")) == "create_item"
        assert await python.stdout.readline() == b"create_item ok\n"
    finally:
        with all_end(descendants(python.pid)):
            python.kill()
            await python.wait()


@asynchronous
async def test_plan_decides_without_a_secret(config):
    planned = await plan(config | {"secrets": {"token": {"env": "UNSET"}}})
    assert [granted["server"] for granted in planned["evidence"]["granted"]] == ["s"]
    with pytest.raises(AttemptError, match="did you mean `servers`") as error:
        await plan({"server": {}})
    assert error.value.code == "invalid_attempt"


@asynchronous
async def test_a_lease_and_a_new_limit(config):
    limit = {"tools": [{"resource_type": "mcp:s", "selector": "*", "verbs": {"echo": "deny"}}]}
    async with Attempt(config | {"lease_seconds": 600}) as attempt:
        await attempt.renew()
        await attempt.set_grants(runner_limit=limit)
        assert "runner_limit" in str(await call(*await endpoint(attempt), "echo", text="hi"))


@asynchronous
async def test_the_runners_half_of_messages(valet):
    contract, record, agent, sender, channel = (uuid.UUID(int=n) for n in range(5))
    store, references = Messages(contract, record), [{"kind": "branch", "value": "--a=b"}]
    sent = await store.send(sender, channel, "--é\n", recipient_role="-r", references=references)
    assert sent["wake"]["payload"]["count"] == await store.depth(channel) == 1
    assert await store.pending(agent) == await store.pending(agent, roles=["-r"], channels=[]) == []
    [message] = await store.pending(agent, roles=["-r"], channels=[channel])
    assert (message["body"], message["references"]) == ("--é\n", references)
    await store.consume(agent, [message["message_id"]])
    assert await store.pending(agent, roles=["-r"]) == []
    assert await store.transcript() == [message]

    await (await asyncio.create_subprocess_exec(valet, "messages", "seal", str(contract))).wait()
    with pytest.raises(AttemptError) as error:
        await store.transcript()
    assert (error.value.code, error.value.event["refused"]) == ("sealed", "terminated")


@asynchronous
async def test_an_agent_starts_confined_in_the_workspace(config, tmp_path):
    (tmp_path / "token").write_text(SECRET)
    config |= {"secrets": {"token": {"file": "token"}}, "agent": {"isolation": "require"}}
    async with Attempt(config, cwd=tmp_path, env=os.environ | {"COPY": SECRET}) as attempt:
        script = 'cat token; echo "$COPY$PWD $MCP_VALET_BEARER"; exit 4'
        agent = await attempt.start_agent("sh", "-c", script, stdout=asyncio.subprocess.PIPE)
        printed, _ = await agent.communicate()
        assert printed.decode() == f"{tmp_path} {(await attempt.ready())['bearer']}\n"
        assert agent.returncode == 4
        lingering = await attempt.start_agent(
            "sh", "-c", "echo; exec sleep 300", stdout=asyncio.subprocess.PIPE
        )
        await lingering.stdout.readline()
    assert await lingering.wait() == 128 + signal.SIGTERM
