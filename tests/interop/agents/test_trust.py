"""Programs with stores of their own trust the attempt's authority, on any system's layout."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from .box import Box, finish, until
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
CLIENTS = {
    "java": "java Get.java",
    "java with options": "java Get.java",
    "httplib2": "{tools}/venvs/httplib2/bin/python get.py",
    "chromium": "chromium-headless-shell --no-sandbox --disable-gpu --dump-dom "
    "https://me:$KEY@api.github.com/user",
}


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


@pytest.mark.parametrize("name", CLIENTS)
def test_a_program_with_a_store_of_its_own_uses_a_placeholder(box, tools, name):
    internet = Internet(box)
    box.write("Get.java", JAVA)
    box.write("get.py", HTTPLIB2)
    env = {"JAVA_TOOL_OPTIONS": "-Xss2m"} if name == "java with options" else {}
    command = CLIENTS[name].replace("{tools}", str(tools))

    ran = box.run("mcp-valet", "run", "--", "sh", "-ec", command, env=env)

    assert "kestrel" in ran.stdout and TOKEN not in ran.stdout, ran
    assert ("-Xss2m" in ran.stderr) == bool(env)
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
    script = f"{get}; touch once; until [ -e replaced ]; do sleep 0.05; done; {get}"

    run = box.start("mcp-valet", "run", "--", "sh", "-ec", script)
    until("the first request", lambda: (box.work / "once").exists() or run.poll(), str)
    os.replace(shutil.copy(authority, etc / "new"), bundle)
    box.write("replaced", "")

    assert finish(run).stdout.count('"login": "kestrel"') == 2
    assert internet.authenticated() == {"api.github.com"}
