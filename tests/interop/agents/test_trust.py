"""Programs with stores of their own trust the attempt's authority, on any system's layout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .box import Box, finish, until
from .container import Container
from .internet import TOKEN, Internet

URL = "https://api.github.com/user"
JAVA = f"""
import java.net.*;
class Get {{
    public static void main(String[] arguments) throws Exception {{
        var connection = URI.create("{URL}").toURL().openConnection();
        connection.setRequestProperty("Authorization", "Bearer " + System.getenv("KEY"));
        connection.getInputStream().transferTo(System.out);
    }}
}}
"""
HTTPLIB2 = f"""
import httplib2, os
print(httplib2.Http().request("{URL}", headers={{"Authorization": "Bearer " + os.environ["KEY"]}}))
"""
CLIENTS = [
    "java Get.java",
    "{tools}/venvs/httplib2/bin/python get.py",
    "chromium-headless-shell --no-sandbox --disable-gpu --dump-dom https://me:$KEY@api.github.com/user",
]


@pytest.fixture
def box(new_box, plain_user: str) -> Box:
    box = new_box(plain_user)
    box.env["TOKEN"] = TOKEN
    box.write(
        "valet.toml",
        """
        secrets.token = { env = "TOKEN", hosts = ["api.github.com"] }
        agent = { network = [], env = { KEY = "${secret:token}" } }
        """,
    )
    return box


@pytest.mark.parametrize("host", ["namespaces", "container"])
def test_programs_with_stores_of_their_own_use_a_placeholder(box, tools, host):
    internet = Internet(box)
    if host == "container":
        Container(box)
    box.write("Get.java", JAVA)
    box.write("get.py", HTTPLIB2)
    script = "\n".join(CLIENTS).replace("{tools}", str(tools))
    env = {"JAVA_TOOL_OPTIONS": "-Xss2m"}

    ran = box.run("mcp-valet", "run", "--", "sh", "-ec", script, env=env)

    assert ran.stdout.count('"login": "kestrel"') == len(CLIENTS), ran
    assert TOKEN not in ran.stdout and "-Xss2m" in ran.stderr
    assert internet.authenticated() == {"api.github.com"}


def test_fedoras_only_bundle_works_also_after_it_is_replaced(box):
    internet = Internet(box)
    etc = box.root / "etc"
    subprocess.run(["cp", "-a", "/etc", etc], check=True)
    shutil.rmtree(etc / "ssl/certs")
    bundle = etc / "pki/ca-trust/extracted/pem/tls-ca-bundle.pem"
    bundle.parent.mkdir(parents=True)
    authority = Path(box.env.pop("SSL_CERT_FILE"))
    shutil.copy(authority, bundle)
    at = len(box.enter_as_owner)
    box.enter[at:at] = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc && exec "$@"', etc]
    get = f'curl -fsS -H "Authorization: Bearer $KEY" {URL}'
    # This one reads the system's bundle, which is mounted again a moment after the change.
    by_path = f"until {get} --cacert {Path('/', bundle.relative_to(box.root))}; do sleep 0.05; done"
    script = f"{get}; touch once; until [ -e replaced ]; do sleep 0.05; done; {get}; {by_path}"

    run = box.start("mcp-valet", "run", "--", "sh", "-ec", script)
    until("the first request", lambda: (box.work / "once").exists() or run.poll(), str)
    os.replace(shutil.copy(authority, etc / "new"), bundle)
    box.write("replaced", "")

    assert finish(run).stdout.count('"login": "kestrel"') == 3
    assert internet.authenticated() == {"api.github.com"}
