"""Plays the kubelet for packaging/kubernetes.yaml, with Linux namespaces for containers."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml
from runner import PATIENCE, SECRET, all_end, descendants
from serving import PEERS

# The fixture server, which starts only if it was given the Secret's value.
SERVER = f'#!/bin/sh\n[ "$GITHUB_PERSONAL_ACCESS_TOKEN" = {SECRET} ] && exec fixture\n'


def project(volume: Path, files: dict[str, str]) -> None:
    """As the kubelet lays out a Secret or a ConfigMap."""
    (volume / "..version").mkdir()
    (volume / "..data").symlink_to("..version")
    for name, content in files.items():
        (volume / "..version" / name).write_text(content)
        (volume / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, folder: Path, network: int) -> None:
        self.folder, self.network = folder, network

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
        with self.start(container) as process:
            try:
                yield process
            finally:
                process.kill()

    def start(self, container: dict) -> subprocess.Popen:
        """In the pod's network, and as PID 1 with its own user and mounts."""
        script = ["mount -nt tmpfs -o mode=755 tmpfs /run"]
        for mount in [{"name": "image", "mountPath": "/run/image"}, *container["volumeMounts"]]:
            options = "ro" if mount.get("readOnly") else "rw"
            source, target = self.folder / mount["name"], mount["mountPath"]
            script += [
                f"mkdir {target}",
                shlex.join(["mount", "-nBo", options, str(source), target]),
            ]
        user = container["securityContext"]
        script.append(
            f"exec setpriv --reuid {user['runAsUser']} --regid {user['runAsGroup']} "
            '--clear-groups --no-new-privs --bounding-set -all "$@"'
        )
        env = {entry["name"]: entry["value"] for entry in container.get("env", [])}
        return subprocess.Popen(
            ["nsenter", f"--net=/proc/{self.network}/ns/net"]
            + ["unshare", "--pid", "--kill-child", "--mount-proc"]
            + ["sh", "-ec", "\n".join(script), "sh", *container["command"]],
            env={"PATH": f"/run/image:{os.defpath}", "HOME": "/nonexistent", **env},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, container: dict) -> str | None:
        """Its output, if it succeeds."""
        with self.running(container) as process:
            output, _ = process.communicate(timeout=PATIENCE)
        return output if process.returncode == 0 else None


@pytest.fixture
def pod(tmp_path, valet, fixture_server):
    if os.geteuid() != 0:
        pytest.skip("needs root, to be two users")
    umask = os.umask(0o022)
    (image := tmp_path / "image").mkdir()
    shutil.copy(valet, image)
    shutil.copy(fixture_server, image)
    agent = f"#!{sys.executable}\n" + (PEERS / "sidecar_agent.py").read_text()
    for name, script in {"github-mcp-server": SERVER, "claude": agent}.items():
        (image / name).write_text(script)
        (image / name).chmod(0o755)
    pause = ["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(pause, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as network:
        assert network.stdout.readline() == b"up\n"
        yield Pod(tmp_path, network.pid)
    os.umask(umask)


def test_the_job_serves_an_agent_of_another_user(pod, repo):
    sidecar, ready, agent = pod.schedule(repo, SECRET)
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
    assert found["bearer"] not in log and SECRET not in log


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
    assert json.loads(reason.splitlines()[-1])["code"] == code
    assert reason == log


def test_the_agent_waits_for_the_slowest_server(pod, repo):
    slow = """
        [servers.slow]
        command = "sh"
        args = ["-c", "sleep 2; exec fixture"]
        allow = ["get_*"]
        port = 7802
    """
    sidecar, ready, _ = pod.schedule(repo, SECRET, slow)
    with pod.running(sidecar):
        assert pod.run(ready) == ""
        event = json.loads(pod.run(sidecar | {"command": ["head", "-n1", "/run/state/events"]}))
    assert [server["status"] for server in event["servers"]] == ["up", "up"]
