"""A runner that starts each real CLI itself, from what `ready` tells it."""

import hashlib
import json
import subprocess
import threading
import time
from queue import Queue

from .box import PATIENCE, SECRET, Box, finish
from .clis import Claude, Cli
from .model import Call


class Runner:
    def __init__(self, box: Box, attempt: dict) -> None:
        self.box = box
        self.process = box.start(
            "mcp-valet", "serve", "-c", "-", stdin=subprocess.PIPE, stderr=None
        )
        self.events: Queue[str] = Queue()
        threading.Thread(
            target=lambda: list(map(self.events.put, self.process.stdout)), daemon=True
        ).start()
        self.send(attempt)
        self.ready = self.wait_for("ready")

    def send(self, line: dict) -> None:
        print(json.dumps(line), file=self.process.stdin, flush=True)

    def wait_for(self, kind: str) -> dict:
        while (event := json.loads(self.events.get(timeout=PATIENCE)))["event"] != kind:
            assert event["event"] != "error", event
        return event

    def apply(self, **command: object) -> None:
        self.send(command)
        assert self.wait_for("applied")["op"] == command["op"]

    def start(self, cli: Cli, *extra: str) -> subprocess.Popen:
        client = self.ready["clients"][cli.program]
        assert self.ready["bearer"] not in json.dumps(client)
        env = client["env"] | {self.ready["servers"][0]["bearer_token_env"]: self.ready["bearer"]}
        return self.box.start(*cli.command(*client["args"], *extra), env=env)

    def end(self) -> None:
        self.process.stdin.close()
        assert self.process.wait(PATIENCE) == 0


def test_the_args_and_env_of_ready_are_all_that_a_cli_needs(box, kind):
    cli = kind(box, own_servers=("mine",))
    cli.plant("planted")
    attempt = {
        "bearer_token_env": "RUNNER_AUTH_TOKEN",
        "servers": {"tools": {"command": "fixture", "allow": ["echo"]}},
    }
    runner = Runner(box, attempt)
    box.model.play(Call("tools", "echo", {"text": "there and back"}))

    finish(runner.start(cli))
    runner.end()

    assert "there and back" in box.model.results[0]
    assert cli.started() == []
    assert list(box.tmp.glob("mcp-valet-*")) == []


def snapshot(**verbs: str) -> dict:
    grant = {"entries": [{"resource_type": "mcp:tools", "selector": "tools", "verbs": verbs}]}
    return {
        "dispatchable": True,
        **dict.fromkeys(["root_grant", "agent_grant", "persona_allow_list"], grant),
        "resources": [
            {"resource_type": "mcp:tools", "selector": "tools", "in_contract_scope": True}
        ],
    }


def test_a_cli_survives_a_slow_approval_a_narrowed_grant_and_a_rotation(box):
    # The secret comes back redacted, so the server also gets a digest that tells the two apart.
    script = 'DIGEST=$(printf %s "$TOKEN" | sha256sum) exec fixture'
    server = {"command": "sh", "args": ["-c", script], "env": {"TOKEN": "${secret:token}"}}
    rotated = "made-up-rotated-6b2e77aa"
    attempt = {
        "granularity": "tool",
        "secrets": {"token": {"value": SECRET}},
        "servers": {"tools": server},
        "grant_snapshot": snapshot(env="allow", get_item="allow", create_item="confirm"),
    }
    runner = Runner(box, attempt)

    def narrow() -> None:
        runner.apply(op="grants", grant_snapshot=snapshot(env="allow"))

    def rotate() -> None:
        runner.apply(op="secret", name="token", value=rotated)

    box.model.play(
        Call("tools", "env"),
        Call("tools", "get_item"),
        Call("tools", "create_item", {"title": "worth the wait"}),
        Call("tools", "get_item", before=narrow),
        Call("tools", "env", before=rotate),
    )
    log = box.tmp / "claude.log"
    agent = runner.start(Claude(box), "--debug-file", str(log))
    question = runner.wait_for("confirm")
    assert (question["tool"], question["arguments"]) == ("create_item", {"title": "worth the wait"})
    time.sleep(90)
    runner.apply(op="answer", id=question["id"], allow=True)
    finish(agent)
    runner.end()

    before, _, approved, narrowed, after = box.model.results
    assert hashlib.sha256(SECRET.encode()).hexdigest() in before
    assert "create_item" in approved
    assert hashlib.sha256(rotated.encode()).hexdigest() in after
    assert not any(secret in turn.text for turn in box.model.turns for secret in (SECRET, rotated))
    ran = [call["tool"] for call in box.audit() if call["outcome"] == "ok"]
    assert ran == ["env", "get_item", "create_item", "env"]
    assert "is not granted" in narrowed
    # Claude Code keeps a removed tool in its requests, with or without us, so ask its log.
    assert "Received tools/list_changed" in log.read_text()
