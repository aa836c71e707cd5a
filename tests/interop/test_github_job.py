"""Plays the runner for packaging/github-actions.yml, on scratch mounts of the system's folders."""

import os
import shutil
import subprocess

import pytest
import yaml
from runner import PATIENCE, SECRET

# The steps are root's here, so all that is left of sudo is the environment that it lets through.
SUDO = """
kept=
case $1 in --preserve-env=*) kept=$(echo "${1#*=}" | tr , ' '); shift ;; esac
for name in $kept; do set -- "$name=$(printenv "$name")" "$@"; done
exec env -i PATH="$PATH" HOME=/home/root "$@"
"""
SERVER = f"""
[ "$(id -un) $TRACKER_TOKEN" = "tracker {SECRET}" ] && exec fixture
"""
AGENT = """
echo "$(id -un) in $(id -Gn): $(cat), with $ANTHROPIC_API_KEY and ${TRACKER_TOKEN:-no token}"
for path in /srv/work/README.md /usr/local/bin /usr/local/bin/mcp-valet /opt /usr/share \\
    /etc/valet.toml /home/runner/checkout/README.md; do
    if [ -w $path ]; then echo "may write $path"; fi
done
"""
# As open as GitHub's image leaves them.
MACHINE = """
for folder in /etc /home /opt /srv /usr/local /usr/share /var/log; do
    mount -nt tmpfs -o mode=755 tmpfs $folder
done
echo root:x:0:0::/home/root:/bin/sh >/etc/passwd
echo root:x:0: >/etc/group
cp -R bin /usr/local/
mkdir -p /home/root /home/runner/checkout
touch /home/runner/checkout/README.md
chmod -R 777 /opt /usr/local /usr/share /home/runner/checkout
for step in step-*; do (file=$PWD/$step; cd ~/checkout; bash -e "$file"); done
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be three users")
def test_the_agent_can_change_nothing_that_a_later_step_runs(repo, valet, fixture_server, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    shutil.copy(valet, programs)
    shutil.copy(fixture_server, programs)
    for name, script in {"sudo": SUDO, "tracker-mcp-server": SERVER, "claude": AGENT}.items():
        (programs / name).write_text("#!/bin/sh" + script)
    job = yaml.safe_load((repo / "packaging/github-actions.yml").read_text())["jobs"]["agent"]
    _checkout, _install, *steps = job["steps"]
    for number, step in enumerate(steps):
        (tmp_path / f"step-{number}").write_text(step["run"])
    env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/bin", "HOME": "/home/runner"}
    env |= {"TASK": "a $(task)", "ANTHROPIC_API_KEY": "its-own-key", "TRACKER_TOKEN": SECRET}
    assert set(steps[1]["env"]) < set(env)

    command = ["unshare", "--mount", "--net", "sh", "-ec", "ip link set lo up" + MACHINE]
    log = subprocess.check_output(
        command, cwd=tmp_path, env=env, text=True, timeout=PATIENCE, umask=0o022
    )

    assert "agent in agent: a $(task), with its-own-key and no token\n" in log
    writable = [line for line in log.splitlines() if line.startswith("may write")]
    assert writable == ["may write /srv/work/README.md"]
    assert "tracker" in log.split(writable[0])[1], "the last step shows the attempt's audit log"
    assert SECRET not in log
