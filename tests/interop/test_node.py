"""The manual's Node runner, with a shell script as its agent."""

import json
import os
import subprocess

import pytest
from runner import PATIENCE, SECRET, example

AGENT = """
mcp-valet call tracker create_item
mcp-valet call tracker echo '{"text": "unapproved"}' || echo refused
echo "token: $(cat token)"
exit 7
"""


@pytest.fixture
def run(valet, fixture_server, tools, tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "runner.mjs").write_text(example("runners.md", "In Node"))
    (work / "valet.toml").write_text(f"""
        secrets.token.file = "token"
        [servers.tracker]
        command = {json.dumps(str(fixture_server))}
        env = {{ TOKEN = "${{secret:token}}" }}
        default = "confirm"
    """)
    env = {"PATH": f"{valet.parent}:{os.defpath}", "HOME": str(tmp_path)}
    command = [tools / "env/bin/node", "runner.mjs", "sh", "-c", AGENT]
    return lambda: subprocess.run(
        command, cwd=work, env=env, input="", capture_output=True, text=True, timeout=PATIENCE
    )


def test_it_confines_the_agent_answers_questions_and_gives_its_status(run, tmp_path):
    (tmp_path / "work/token").write_text(SECRET)
    ran = run()
    lines = ran.stdout.splitlines()
    assert ran.returncode == 7, ran.stderr
    assert (lines[0], lines[-2:]) == ("create_item", ["refused", "token: "])


def test_it_reports_a_failed_start(run):
    ran = run()
    assert (ran.returncode, ran.stdout) == (1, "")
    assert 'the secret "token" is not available' in ran.stderr
