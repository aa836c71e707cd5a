"""The whole promise in a default container, as a plain user and as root."""

import pytest

from .box import Box, Terminal
from .container import Container


@pytest.mark.parametrize("user", ["nobody", None], ids=["plain", "root"])
def test_the_container_refuses_namespaces_as_docker_does(new_box, plain_user, user):
    box: Box = new_box(user)
    Container(box)
    script = "id -un; grep Seccomp: /proc/self/status; ! unshare --user true 2>&1"
    name, seccomp, refusal = box.run("sh", "-ec", script).stdout.splitlines()
    assert (name, seccomp) == (user or "root", "Seccomp:\t2")
    assert "Operation not permitted" in refusal
    assert "Seccomp:" in Terminal(box, "owner").run("grep '^Seccomp:.2' /proc/self/status")
