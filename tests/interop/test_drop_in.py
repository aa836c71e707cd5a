"""One black-box suite for agentic-runner's `RunnerHostedServer` and ours.

The second half asserts both sides of each row of the table in docs/migrating.md.
"""

import asyncio
import inspect
import json
import os
import pwd
import shutil
import signal
import tempfile
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import agentic_runner.mcp as original
import httpx
import mcp_valet
import pytest
from runner import SECRET, all_end, asynchronous, call, descendants, post, request, text, until

TOKEN = "made-up-bearer-83d0c2"


class Health:
    def __init__(self) -> None:
        self.starts: list[tuple[str, bool]] = []
        self.times: list[datetime] = []

    def clock(self) -> datetime:
        return datetime(2001, 1, 1, tzinfo=UTC)

    def record(self, slug: str, *, started: bool, at: datetime) -> None:
        self.starts.append((slug, started))
        self.times.append(at)


@pytest.fixture(params=[False, True], ids=["original", "ours"])
def ours(request) -> bool:
    return request.param


@pytest.fixture
def health() -> Health:
    return Health()


@pytest.fixture
def hosted(ours, health, fixture_server, state):
    def make(*args, slug="tracker", command=fixture_server, config=None, **options):
        config = {"command": str(command), "args": list(map(str, args)), **(config or {})}
        spec = original.McpServerSpec(
            slug=slug, transport="stdio", config=config, credential_reference="API_TOKEN"
        )
        defaults = {"credential_env": {"API_TOKEN": SECRET}, "token": TOKEN, "health": health}
        return (mcp_valet if ours else original).RunnerHostedServer(spec, **defaults | options)

    return make


def test_the_signatures_are_the_same():
    def shape(module):
        parameters = inspect.signature(module.RunnerHostedServer).parameters.values()
        return [(p.name, p.kind, p.default) for p in parameters]

    *same, read, reveal = shape(mcp_valet)
    assert same == shape(original)
    assert [read, reveal] == [(it, inspect.Parameter.KEYWORD_ONLY, ()) for it in ("read", "reveal")]


@asynchronous
async def test_a_client_shakes_hands_lists_and_calls(hosted):
    server = hosted()
    assert server.url == "http://127.0.0.1:0/mcp"
    async with server as entered:
        assert entered is server

        async def send(method, **message):
            body = {"jsonrpc": "2.0", "method": method, **message}
            return await post(server.url, TOKEN, json=body)

        info = {"name": "test", "version": "1"}
        params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}
        hello = (await send("initialize", id="a", params=params)).json()
        assert (hello["id"], hello["result"]["protocolVersion"]) == ("a", "2025-06-18")
        assert (await send("notifications/initialized")).status_code == 202
        tools = (await send("tools/list", id=2)).json()["result"]["tools"]
        assert {"echo", "delete_item"} <= {tool["name"] for tool in tools}
        assert text(await call(server.url, TOKEN, "echo", text="größe 🙂")) == "größe 🙂"
        assert text(await call(server.url, TOKEN, "delete_item")) == "delete_item"
        prompt = await send("prompts/get", id=3, params={"name": "private"})
        assert prompt.json()["result"]["messages"]
        error = await post(server.url, TOKEN, json=request("error", text="no"))
        assert error.json()["error"] == {"code": -32050, "message": "no"}


@asynchronous
async def test_calls_at_once_each_get_their_own_answer(hosted):
    async with hosted() as server:
        bodies = [request("echo", text=str(n)) | {"id": n} for n in range(10)]
        replies = await asyncio.gather(*(post(server.url, TOKEN, json=body) for body in bodies))
    for n, reply in enumerate(replies):
        assert (reply.json()["id"], text(reply.json()["result"])) == (n, str(n))


@asynchronous
async def test_bad_requests_are_refused_and_never_reach_the_server(hosted, tmp_path):
    async with hosted("--log", tmp_path / "log") as server:
        body = request("echo", text="refused")
        assert (await post(server.url, "wrong", json=body)).status_code == 401
        assert (await post(server.url + "x", TOKEN, json=body)).status_code == 404
        assert (await post(server.url, TOKEN, content=b"{")).status_code == 400
        assert (await post(server.url, TOKEN, json=[body])).status_code == 400
        await call(server.url, TOKEN, "echo", text="served")
    log = (tmp_path / "log").read_text()
    assert "served" in log and "refused" not in log


@asynchronous
async def test_the_server_gets_its_credentials_and_little_else(hosted, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNER_ONLY", "1")
    monkeypatch.chdir(tmp_path)
    credentials = {"API_TOKEN": SECRET, "ODD": ' ${secret:API_TOKEN} "é"\n'}
    credentials |= {"EMPTY": "", "BLANK": " \n"}
    script = 'printf "%s|%s" "$API_TOKEN" "$ODD" > seen; exec "$@"'
    fixture = Path(os.environ["MCP_VALET_BIN"]).parent / "examples/fixture"
    config = {"env": {"IGNORED": "1"}, "cwd": "/", "deny": ["*"]}
    async with hosted(credential_env=credentials, config=config) as server:
        env = json.loads(text(await call(server.url, TOKEN, "env")))
        assert text(await call(server.url, TOKEN, "cwd")) == str(tmp_path)
    assert (env["EMPTY"], env["BLANK"]) == ("", " \n")
    assert set(env) == {"PATH", "HOME", "LANG", "TZ"} & set(os.environ) | set(credentials)
    async with hosted("-c", script, "sh", fixture, command="sh", credential_env=credentials) as s:
        await call(s.url, TOKEN, "echo")
    assert (tmp_path / "seen").read_text() == f"{SECRET}|{credentials['ODD']}"


@asynchronous
async def test_arguments_stay_text(hosted):
    args = [
        "--stderr",
        "${secret:API_TOKEN} ${caller:x} ${HOME} $${secret:x} ${caller: ~/a b",
        "--stderr",
        "~/x",
    ]
    async with hosted(*args) as server:
        assert json.loads(text(await call(server.url, TOKEN, "args"))) == args


@asynchronous
async def test_no_secret_is_on_a_command_line_or_the_disk(hosted, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    async with hosted() as server:
        await call(server.url, TOKEN, "env")
        seen = list(descendants(os.getpid()).values())
        assert seen
    seen += [file.read_text() for file in tmp_path.rglob("*") if file.is_file()]
    assert not [place for place in seen if SECRET in place or TOKEN in place]


@pytest.mark.parametrize("failure", [None, KeyError, asyncio.CancelledError])
@asynchronous
async def test_leaving_the_block_ends_the_server_and_the_port(hosted, failure):
    server = await hosted().__aenter__()
    await call(server.url, TOKEN, "echo")
    with all_end(descendants(os.getpid())):
        assert not await server.__aexit__(failure, failure and failure(), None)
    with pytest.raises(httpx.ConnectError):
        await call(server.url, TOKEN, "echo")


@asynchronous
async def test_each_start_is_recorded_once(hosted, health):
    async with hosted() as server:
        await call(server.url, TOKEN, "echo")
        await call(server.url, TOKEN, "echo")
    assert health.starts == [("tracker", True)]
    async with hosted("--exit", 1):
        await until(lambda: "fixture" not in str(descendants(os.getpid())))
        # The original looks at the exit status, which asyncio learns a moment later.
        await asyncio.sleep(0.2)
    assert health.starts == [("tracker", True), ("tracker", False)]


@asynchronous
async def test_the_originals_health_log_takes_the_record(hosted):
    log = original.ToolServerHealthLog()
    async with hosted(health=log) as server:
        await call(server.url, TOKEN, "echo")
    assert [(entry.slug, entry.started) for entry in log.latest()] == [("tracker", True)]


@pytest.mark.parametrize(
    ("command", "error"),
    [("no-such-server", FileNotFoundError), ("/no/such", FileNotFoundError)]
    + [(__file__, PermissionError)],
)
@asynchronous
async def test_a_command_that_cannot_be_spawned_raises(hosted, health, command, error):
    with pytest.raises(error):
        await hosted(command=command).__aenter__()
    assert health.starts == [("tracker", False)]
    assert not descendants(os.getpid())


@asynchronous
async def test_a_spawners_failure_is_raised_and_recorded(hosted, health):
    async def spawner(*args, **options):
        raise BlockingIOError

    with pytest.raises(BlockingIOError):
        await hosted(spawner=spawner).__aenter__()
    assert health.starts == [("tracker", False)]


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
@asynchronous
async def test_a_spawner_can_change_the_user(hosted, health, valet, fixture_server, monkeypatch):
    nobody = pwd.getpwnam("nobody")

    async def spawner(*args, **options):
        ids = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        return await asyncio.create_subprocess_exec(*args, **ids, **options)

    # The state folder stays root's, as it would for a runner that knows nothing of it.
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        os.chmod(shared, 0o777)
        monkeypatch.chdir(shared)
        monkeypatch.setenv("MCP_VALET_BIN", shutil.copy(valet, shared))
        async with hosted(command=shutil.copy(fixture_server, shared), spawner=spawner) as server:
            text(await call(server.url, TOKEN, "write_file", path="made", text=""))
        assert Path("made").stat().st_uid == nobody.pw_uid
    assert health.starts == [("tracker", True)]


# The deliberate differences.


@asynchronous
async def test_an_echoed_secret(hosted, ours):
    async with hosted() as server:
        echoed = text(await call(server.url, TOKEN, "env", name="API_TOKEN"))
    assert echoed == ("[redacted:API_TOKEN]" if ours else SECRET)


@asynchronous
async def test_a_server_that_dies(hosted, ours, health):
    async with hosted() as server:
        await call(server.url, TOKEN, "echo")
        during = await post(server.url, TOKEN, json=request("crash"))
        after = await post(server.url, TOKEN, json=request("echo", text="back"))
    if ours:
        assert during.status_code == 200 and "may have" in during.json()["error"]["message"]
        assert text(after.json()["result"]) == "back"
    else:
        assert (during.status_code, after.status_code) == (502, 502)
    assert health.starts == [("tracker", True)] * (2 if ours else 1)


@asynchronous
async def test_a_silent_server(hosted, ours):
    async with hosted(call_timeout_seconds=0.5) as server:
        reply = await post(server.url, TOKEN, json=request("sleep", ms=60_000))
    assert (reply.status_code, "error" in reply.json()) == ((200, True) if ours else (504, False))


@asynchronous
async def test_a_large_result(hosted, ours):
    async with hosted() as server:
        with nullcontext() if ours else pytest.raises(httpx.RemoteProtocolError):
            assert text(await call(server.url, TOKEN, "big", bytes=1 << 20)) == "x" * (1 << 20)


@pytest.mark.parametrize("header", [{"host": "a.example"}, {"origin": "https://a.example"}])
@asynchronous
async def test_a_foreign_host_or_origin(hosted, ours, header):
    async with hosted() as server:
        reply = await post(server.url, TOKEN, header, json=request("echo"))
    assert reply.status_code == (403 if ours else 200)


@asynchronous
async def test_the_notification_stream(hosted, ours):
    info = {"name": "test", "version": "1"}
    params = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}
    async with hosted() as server, httpx.AsyncClient(trust_env=False) as client:
        hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
        session = (await post(server.url, TOKEN, json=hello)).headers.get("mcp-session-id", "")
        headers = {"authorization": f"Bearer {TOKEN}", "accept": "text/event-stream"}
        headers["mcp-session-id"] = session
        async with client.stream("GET", server.url, headers=headers) as reply:
            assert reply.status_code == (200 if ours else 405)


@asynchronous
async def test_what_entering_waits_for(hosted, ours, health, tmp_path):
    async with hosted("--slow-start", 1, "--log", tmp_path / "log"):
        asked = "".join(log.read_text() for log in tmp_path.glob("log"))
        assert ('"initialize"' in asked, bool(health.starts)) == (ours, ours)


@asynchronous
async def test_whose_clock(hosted, ours, health):
    async with hosted() as server:
        await call(server.url, TOKEN, "echo")
    expected = datetime.now(UTC) if ours else health.clock()
    assert abs(health.times[0] - expected) < timedelta(minutes=3)


@asynchronous
async def test_what_the_spawner_starts(hosted, ours, valet, fixture_server):
    seen = []

    async def spawner(program, *args, env, stdin, stdout, stderr, start_new_session):
        seen.append((program, SECRET in env.values()))
        pipes = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
        return await asyncio.create_subprocess_exec(
            program, *args, env=env, start_new_session=start_new_session, **pipes
        )

    async with hosted(spawner=spawner) as server:
        await call(server.url, TOKEN, "echo")
    assert seen == [(str(valet), False) if ours else (str(fixture_server), True)]


@asynchronous
async def test_another_host(hosted, ours):
    async with hosted(host="localhost") as server:
        assert server.url.startswith("http://localhost:")
        await call(server.url, TOKEN, "echo")
    with pytest.raises(ValueError, match="127.0.0.1 only") if ours else nullcontext():
        async with hosted(host="127.0.0.2") as server:
            await call(server.url, TOKEN, "echo")


@asynchronous
async def test_an_empty_token(hosted, ours):
    with pytest.raises(mcp_valet.AttemptError, match="bearer") if ours else nullcontext():
        async with hosted(token=""):
            pass


@asynchronous
async def test_a_slug_with_other_characters(hosted, ours):
    with pytest.raises(mcp_valet.AttemptError, match="slug") if ours else nullcontext():
        async with hosted(slug="a.b"):
            pass


@asynchronous
async def test_the_server_is_confined(hosted, ours, fixture_server, tmp_path):
    script = 'cat "/proc/$0/environ" > /dev/null; echo $? > "$1"; exec "$2"'
    arguments = os.getpid(), tmp_path / "status", fixture_server
    async with hosted("-c", script, *arguments, command="sh") as server:
        await call(server.url, TOKEN, "echo")
    assert (tmp_path / "status").read_text() == ("1\n" if ours else "0\n")


@pytest.mark.parametrize("key", [None, "read", "reveal"])
@asynchronous
async def test_a_folder_in_the_home(hosted, ours, fixture_server, tmp_path, monkeypatch, key):
    data = tmp_path / "home/data"
    data.mkdir(parents=True)
    (data / "old").write_text("kept")
    monkeypatch.setenv("HOME", str(data.parent))
    script = f"export SEEN=$(cat ~/data/old); touch ~/data/new; exec {fixture_server}"
    options = {key: [data]} if key and ours else {}
    async with hosted("-c", script, command="/bin/sh", **options) as server:
        seen = text(await call(server.url, TOKEN, "env", name="SEEN"))
    assert (seen == "kept") == (key is not None or not ours)
    assert (data / "new").exists() == (key == "reveal" or not ours)


@asynchronous
async def test_a_script_whose_interpreter_is_missing(hosted, ours, health, tmp_path):
    script = tmp_path / "server"
    script.write_text("#!/no/such/interpreter\n")
    script.chmod(0o755)
    with nullcontext() if ours else pytest.raises(OSError):
        async with hosted(command=script):
            pass
    assert health.starts == [("tracker", False)]


@asynchronous
async def test_a_daemon_left_behind(hosted, ours, tmp_path):
    def daemons():
        return [pid for pid, line in descendants(1).items() if f"linger {tmp_path} " in line]

    async with hosted() as server:
        await call(server.url, TOKEN, "daemonize", marker=str(tmp_path))
        await until(daemons)
    left = daemons()
    for pid in left:
        os.kill(pid, signal.SIGKILL)
    assert len(left) == (0 if ours else 1)


@asynchronous
async def test_files(hosted, ours, state):
    async with hosted() as server:
        await call(server.url, TOKEN, "echo")
    assert state.exists() == ours
