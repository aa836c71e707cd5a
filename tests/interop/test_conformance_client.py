"""The official conformance suite's client mode, with mcp-valet as the client."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from serving import PEERS

# In these a correct client gives up. The suite does not check that the others get to their end.
MUST_REFUSE = re.compile(r"retry-limit|mismatch|iss-(supported-missing|wrong|unexpected|normal)")


def run_suite(valet: Path, tools: Path, scratch: Path, *selection: str) -> tuple[int, str]:
    # The suite starts all its clients at once, and one scenario times a pause to 200 ms.
    client = f"flock {scratch}/turn {sys.executable} {PEERS}/conformance_client.py {valet}"
    suite = subprocess.run(
        [tools / "node_modules/.bin/conformance", "client", "--command", client, *selection]
        + ["--timeout", "300000", "--output-dir", scratch / "results"],
        env={"PATH": f"{tools}/env/bin:{os.defpath}", "HOME": str(scratch)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=400,
    )
    print(suite.stdout[-6000:], f"Each check is under {scratch / 'results'}", sep="\n")
    return suite.returncode, suite.stdout


@pytest.mark.parametrize(("revision", "count"), [("2025-11-25", 18), ("2026-07-28", 32)])
def test_every_required_scenario_passes(
    revision: str, count: int, valet: Path, tools: Path, tmp_path: Path
) -> None:
    lists = tools / "node_modules/@modelcontextprotocol/conformance/requirements"
    required = yaml.safe_load((lists / f"{revision}.yaml").read_text())["client"]
    status, output = run_suite(valet, tools, tmp_path, "--requirements", revision)
    passed = re.findall(r"(?m)^✓ (\S+): [1-9]\d* passed", output)
    assert len(required) == count
    for name in [*required, "auth/client-credentials-basic", "json-schema-2020-12-preservation"]:
        assert name in passed
        [log] = (tmp_path / "results").glob(f"{name}-????-??-*/stdout.txt")
        assert ("The agent has finished" in log.read_text()) != bool(MUST_REFUSE.search(name)), log
    assert status == 0
