"""The official SDKs' clients, each of which calls the test server's `elicit` through the gate.

Each takes a URL, and prints the version that it settled on, the progress and the result.
"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from serving import PEERS, Endpoint, serving


@pytest.fixture(scope="module")
def python(tools: Path) -> list[Path]:
    return [tools / "venvs/sdk/bin/python", PEERS / "sdk_client.py"]


@pytest.fixture(scope="module")
def typescript(tools: Path, tmp_path_factory: pytest.TempPathFactory) -> list[Path]:
    # Node looks for a module's imports beside the module.
    folder = tmp_path_factory.mktemp("typescript")
    (folder / "node_modules").symlink_to(tools / "node_modules")
    return [tools / "env/bin/node", Path(shutil.copy(PEERS / "sdk_client.mjs", folder))]


@pytest.fixture(scope="module")
def rmcp(tools: Path) -> list[Path]:
    target = tools / "rmcp"
    build = ["cargo", "build", "--quiet", "--locked", "--target-dir", target]
    subprocess.run(build, cwd=Path(__file__).parent / "rmcp", check=True)
    return [target / "debug/rmcp-client"]


def completes_a_call(client: list[Path], endpoint: Endpoint, era: str) -> None:
    env = {"PATH": os.defpath, "BEARER": endpoint.bearer}
    output = subprocess.check_output([*client, endpoint.url], env=env, timeout=120)
    report = json.loads(output)
    assert report["version"] == {"legacy": "2025-11-25", "modern": "2026-07-28"}[era]
    assert "Who is there?" in report["progress"]
    answer = json.loads(report["text"])["result"]
    assert (answer["action"], answer["content"]) == ("accept", {"name": "Who is there? Me."})


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("sdk", ["python", "typescript", "rmcp"])
def test_a_call_with_progress_and_an_elicitation(
    sdk: str,
    era: str,
    request: pytest.FixtureRequest,
    valet: Path,
    fixture_server: Path,
    tmp_path: Path,
) -> None:
    """Every client opens with `server/discover`, so toward a legacy server it has to fall back."""
    client = request.getfixturevalue(sdk)
    server = {"command": str(fixture_server), "args": ["--era", era]}
    with serving(valet, tmp_path, server) as endpoint:
        completes_a_call(client, endpoint, era)


def test_a_server_that_takes_25_seconds_to_start_is_waited_for(
    python: list[Path], valet: Path, fixture_server: Path, tmp_path: Path
) -> None:
    began = time.monotonic()
    server = {"command": str(fixture_server), "args": ["--slow-start", "25"]}
    with serving(valet, tmp_path, server) as endpoint:
        assert time.monotonic() - began >= 25
        completes_a_call(python, endpoint, "legacy")
