"""Where the interop tests find the binaries under test and the programs of `.ci/install`."""

import os
from collections.abc import Generator
from pathlib import Path

import pytest

REPO = Path(__file__).resolve().parents[2]


def existing(path: Path, fix: str) -> Path:
    if not path.exists():
        pytest.fail(f"{path} is missing: {fix}", pytrace=False)
    return path.resolve()


@pytest.fixture(scope="session")
def repo() -> Path:
    return REPO


@pytest.fixture(scope="session")
def tools() -> Path:
    """Holds `env/bin`, `venvs/NAME/bin` and `node_modules/.bin`."""
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    default = Path("/opt" if os.geteuid() == 0 else cache) / "mcp-valet-tools"
    return existing(Path(os.environ.get("MCP_VALET_TOOLS") or default), "run .ci/install")


@pytest.fixture(scope="session")
def valet() -> Path:
    """The mcp-valet binary."""
    path = os.environ.get("MCP_VALET_BIN") or REPO / "target/debug/mcp-valet"
    return existing(Path(path), "run `cargo build --bins --examples`")


@pytest.fixture(scope="session")
def fixture_server(valet: Path) -> Path:
    """The MCP server of `fixtures/server`."""
    return existing(valet.parent / "examples/fixture", "run `cargo build --bins --examples`")


@pytest.fixture
def state(valet: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """Points `mcp_valet` at the binary under test, and returns the state folder that it gets."""
    monkeypatch.setenv("MCP_VALET_BIN", str(valet))
    monkeypatch.setenv("MCP_VALET_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport() -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """In CI a test that cannot run is a failure, so that none goes missing unnoticed."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped in CI: {report.longrepr}"
    return report
