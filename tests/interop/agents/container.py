"""A container as Docker makes one by default, under its runtime, runc. It needs root.

The seccomp profile, the capabilities and the masked paths are Docker's own. The image is this
machine's system folders, read-only, and the network is that of whoever starts the container.
crun would not do, since it refuses a host with hybrid cgroups.
"""

import json
import os
import platform
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

SYSTEM = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"]
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
# Process 1, which reaps orphans and lasts until its stdin ends.
INIT = "import signal as s; s.signal(s.SIGCHLD, s.SIG_IGN); print(flush=True); open(0).read()"


class Docker:
    """Docker's defaults, read from its source."""

    def __init__(self, tools: Path) -> None:
        source = tools / "docker/usr/share/gocode/src/github.com/docker/docker"
        self.profile = json.loads((source / "profiles/seccomp/default.json").read_text())
        self.capabilities = re.findall(r"CAP_\w+", (source / "oci/caps/defaults.go").read_text())
        self.defaults = (source / "oci/defaults.go").read_text()

    def paths(self, field: str) -> list[str]:
        return re.findall(r'"(/.*)"', self.defaults.split(f"{field}:")[1].split("}")[0])

    def seccomp(self, capabilities: list[str]) -> dict:
        """The profile as the engine hands it to a runtime: without its conditions."""

        def applies(rule: dict) -> bool:
            needs, bars = rule["includes"], rule["excludes"]
            return (
                ARCHITECTURE in needs.get("arches", [ARCHITECTURE])
                and ARCHITECTURE not in bars.get("arches", [])
                and set(needs.get("caps", [])) <= set(capabilities)
                and not set(bars.get("caps", [])) & set(capabilities)
            )

        keys = ("names", "action", "args", "errnoRet")
        rules = filter(applies, self.profile["syscalls"])
        rules = [{key: rule[key] for key in keys if rule.get(key)} for rule in rules]
        return {"defaultAction": self.profile["defaultAction"], "syscalls": rules}


class Bundle(ExitStack):
    """A container, which `command` runs with `first` as its process 1.

    `mounts` maps each of its paths to one outside, and to `ro` or `rw`.
    """

    def __init__(self, tools: Path, mounts: dict[str, tuple[Path, str]], first: dict) -> None:
        super().__init__()
        docker = Docker(tools)
        self.bundle = Path(tempfile.mkdtemp(prefix="valet-container-"))
        self.callback(shutil.rmtree, self.bundle)
        (self.bundle / "rootfs").mkdir()
        (self.bundle / "rootfs").chmod(0o755)
        image = {str(path): (path, "ro") for path in [*SYSTEM, tools] if os.path.exists(path)}
        kernel = [
            ("/proc", "proc", []),
            ("/dev", "tmpfs", ["mode=755"]),
            ("/dev/pts", "devpts", ["newinstance", "ptmxmode=0666", "mode=0620"]),
            ("/dev/shm", "tmpfs", ["mode=1777"]),
            ("/sys", "sysfs", ["ro"]),
            ("/run", "tmpfs", ["mode=755"]),
            ("/tmp", "tmpfs", ["mode=1777", "exec"]),
        ]
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "process": first,
            "mounts": [
                {"destination": at, "type": kind, "source": kind, "options": options}
                for at, kind, options in kernel
            ]
            + [
                {"destination": at, "type": "bind", "source": str(of), "options": ["rbind", how]}
                for at, (of, how) in (image | mounts).items()
            ],
            "linux": {
                "namespaces": [{"type": kind} for kind in ("mount", "pid", "ipc", "uts")],
                "seccomp": docker.seccomp(first["capabilities"]["bounding"]),
                "maskedPaths": docker.paths("MaskedPaths"),
                "readonlyPaths": docker.paths("ReadonlyPaths"),
            },
        }
        (self.bundle / "config.json").write_text(json.dumps(config))
        self.command = [*runc(self.bundle), "run", "--bundle", self.bundle, self.bundle.name]

    def kill(self) -> None:
        command = [*runc(self.bundle), "kill", self.bundle.name, "KILL"]
        subprocess.run(command, stderr=subprocess.DEVNULL, check=False)


class Runc(Bundle):
    """A running container, which waits for commands."""

    def __init__(self, tools: Path, mounts: dict[str, tuple[Path, str]], enter: list[str]) -> None:
        """`enter` is a command that leads into the network, and the mounts, to start from."""
        self.capabilities = Docker(tools).capabilities
        first = process([sys.executable, "-c", INIT], 0, 0, self.capabilities, {}, "/")
        super().__init__(tools, mounts, first)
        pipe = subprocess.PIPE
        init = subprocess.Popen([*enter, *self.command], stdin=pipe, stdout=pipe)
        self.enter_context(init)
        assert init.stdout.readline() == b"\n", "the container did not start"

    def exec(self, uid: int, gid: int) -> list[str]:
        """What to put before a command, to run it inside with the same variables and folder."""
        capabilities = ",".join(self.capabilities)
        return [sys.executable, "-I", __file__, str(self.bundle), str(uid), str(gid), capabilities]


class Container(Runc):
    """From now on the box's commands run in a container. Make it after the box's `Internet`."""

    def __init__(self, box) -> None:
        # As the box's user, a command ends with `setpriv` and its three options.
        as_root = box.enter[:-4] if box.user else box.enter
        super().__init__(box.tools, {str(box.root): (box.root, "rw")}, as_root)
        box.enter_context(self)
        user = pwd.getpwnam(box.user or "root")
        # Reaches the same network from outside the container, as the owner's browser would.
        self.outside = box.enter
        box.enter = [*box.enter_as_owner, *self.exec(user.pw_uid, user.pw_gid)]


def runc(bundle: Path) -> list[str]:
    return ["/usr/sbin/runc", "--root", f"{bundle}/state"]


def process(args: list[str], uid: int, gid: int, capabilities: list[str], env, cwd: str) -> dict:
    held = capabilities if uid == 0 else []
    return {
        "args": args,
        "env": [f"{name}={value}" for name, value in env.items()],
        "cwd": cwd,
        "user": {"uid": uid, "gid": gid},
        "capabilities": {"bounding": capabilities, "effective": held, "permitted": held},
    }


def main() -> None:
    bundle, uid, gid, capabilities, *args = sys.argv[1:]
    capabilities = list(filter(None, capabilities.split(",")))
    described = process(args, int(uid), int(gid), capabilities, os.environ, os.getcwd())
    file = Path(bundle, f"{os.getpid()}.json")
    file.write_text(json.dumps(described))
    command = [*runc(Path(bundle)), "exec", "--process", str(file), Path(bundle).name]
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
