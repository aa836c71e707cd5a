"""Plays the kubelet for packaging/kubernetes.yaml, with containers that have Docker's profile."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from agents.box import Box
from agents.container import Bundle, process
from agents.internet import TOKEN, Internet
from runner import PATIENCE, all_end, descendants
from serving import PEERS

# The fixture server, which starts only if GitHub takes its token, it has a placeholder for that,
# and it reaches no other host.
SERVER = f"""#!/bin/sh -e
curl -fsS -o /dev/null -H "Authorization: Bearer $GITHUB_PERSONAL_ACCESS_TOKEN" https://api.github.com/
[ "$GITHUB_PERSONAL_ACCESS_TOKEN" != {TOKEN} ]
if curl -so /dev/null https://acme.example/ || cat /run/credentials/GITHUB_TOKEN; then exit 1; fi
exec fixture
"""


def project(volume: Path, files: dict[str, str]) -> None:
    """As the kubelet lays out a Secret or a ConfigMap."""
    (volume / "..version").mkdir()
    (volume / "..data").symlink_to("..version")
    for name, content in files.items():
        (volume / "..version" / name).write_text(content)
        (volume / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, box: Box) -> None:
        self.box, self.folder, self.internet = box, box.root, Internet(box)

    def schedule(self, repo: Path, token: str | None, more_servers: str = "") -> list[dict]:
        """Makes the volumes and the bearer, and returns the containers that are yet to start."""
        config_map, job = yaml.safe_load_all((repo / "packaging/kubernetes.yaml").read_text())
        config_map["data"]["valet.toml"] += more_servers
        spec = job["spec"]["template"]["spec"]
        for volume in spec["volumes"]:
            (folder := self.folder / volume["name"]).mkdir()
            if "emptyDir" in volume:
                folder.chmod(0o777)
            elif "configMap" in volume:
                project(folder, config_map["data"])
            elif token:
                project(folder, {"GITHUB_TOKEN": token + "\n"})
            else:
                assert volume["secret"]["optional"], "the pod would stay pending"
        bearer, sidecar, ready = spec["initContainers"]
        # Only then does the kubelet get to `ready`, and does its failure end the Job.
        assert "startupProbe" not in sidecar and "restartPolicy" not in ready
        assert (spec["restartPolicy"], job["spec"]["backoffLimit"]) == ("Never", 0)
        assert self.run(bearer) == ""
        return [sidecar, ready, *spec["containers"]]

    @contextmanager
    def running(self, container: dict):
        with self.bundle(container) as bundle:
            command = [*self.box.enter, *bundle.command]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
            with subprocess.Popen(command, text=True, **pipes) as runtime:
                try:
                    yield runtime
                finally:
                    bundle.kill()

    def bundle(self, container: dict) -> Bundle:
        """The image is that of packaging/Dockerfile, with the mocks' authority as its only one."""
        mounts = {
            "/run/image": (self.folder / "bin", "ro"),
            "/home/valet": (self.box.home, "rw"),
            "/etc/ssl/certs/ca-certificates.crt": (Path(self.box.env["SSL_CERT_FILE"]), "ro"),
        }
        for mount in container["volumeMounts"]:
            how = "ro" if mount.get("readOnly") else "rw"
            mounts[mount["mountPath"]] = (self.folder / mount["name"], how)
        env = {"PATH": f"/run/image:{os.defpath}", "HOME": "/home/valet"}
        env |= {entry["name"]: entry["value"] for entry in container.get("env", [])}
        context = container["securityContext"]
        assert context["capabilities"] == {"drop": ["ALL"]}
        user = context["runAsUser"], context["runAsGroup"]
        first = process(container["command"], *user, [], env, "/home/valet")
        first["noNewPrivileges"] = not context["allowPrivilegeEscalation"]
        return Bundle(self.box.tools, mounts, first)

    def run(self, container: dict) -> str | None:
        """Its output, if it succeeds."""
        with self.running(container) as runtime:
            output, _ = runtime.communicate(timeout=PATIENCE)
        return output if runtime.returncode == 0 else None


@pytest.fixture
def pod(tools, valet, fixture_server):
    if os.geteuid() != 0:
        pytest.skip("needs root, to start containers")
    umask = os.umask(0o022)
    with Box(tools, [valet, fixture_server]) as box:
        os.chown(box.home, 10001, 10001)
        agent = f"#!{sys.executable}\n" + (PEERS / "sidecar_agent.py").read_text()
        for name, script in {"github-mcp-server": SERVER, "claude": agent}.items():
            box.write(box.root / "bin" / name, script).chmod(0o755)
        yield Pod(box)
    os.umask(umask)


def test_the_job_serves_an_agent_of_another_user(pod, repo):
    sidecar, ready, agent = pod.schedule(repo, TOKEN)
    with pod.running(sidecar) as valet:
        assert pod.run(ready) == ""
        found = json.loads(pod.run(agent))
        processes = descendants(valet.pid)
        with all_end(processes):
            os.kill(next(iter(processes)), signal.SIGTERM)
        log, _ = valet.communicate(timeout=PATIENCE)

    assert valet.returncode == 0
    assert found["uid"] != sidecar["securityContext"]["runAsUser"]
    assert found["mounts"] == ["attempt", "bearer", "image"]
    assert found["allowed"]["content"][0]["text"] == "get_item"
    assert found["denied"]["isError"]
    events = [json.loads(line) for line in log.splitlines()]
    assert [event["outcome"] for event in events if event["event"] == "call"] == ["ok", "refused"]
    used = {(it["host"], it["decision"], it["secret"]) for it in events if it["event"] == "network"}
    assert used == {("api.github.com", "allow", "github"), ("acme.example", "deny", None)}
    assert pod.internet.authenticated() == {"api.github.com"}
    assert found["bearer"] not in log and TOKEN not in log


@pytest.mark.parametrize(
    ("token", "code"), [("a-token-that-is-refused", "server_failed"), (None, "secret_unresolved")]
)
def test_a_bad_token_fails_the_job_although_another_server_is_up(pod, repo, token, code):
    other = '[servers.other]\ncommand = "fixture"\nallow = ["*"]\nport = 7802\n'
    sidecar, ready, _ = pod.schedule(repo, token, other)
    with pod.running(sidecar) as valet, pod.running(ready) as waiting:
        reason, _ = waiting.communicate(timeout=PATIENCE)
        log, _ = valet.communicate(timeout=PATIENCE)
    assert (waiting.returncode, valet.returncode) == (1, 1)
    assert [it["code"] for it in map(json.loads, reason.splitlines()) if "code" in it] == [code]
    assert reason == log


def test_the_agent_waits_for_the_slowest_server(pod, repo):
    slow = """
        [servers.slow]
        command = "sh"
        args = ["-c", "sleep 2; exec fixture"]
        allow = ["get_*"]
        port = 7802
    """
    sidecar, ready, _ = pod.schedule(repo, TOKEN, slow)
    with pod.running(sidecar):
        assert pod.run(ready) == ""
        event = json.loads(pod.run(sidecar | {"command": ["head", "-n1", "/run/state/events"]}))
    assert [server["status"] for server in event["servers"]] == ["up", "up"]
