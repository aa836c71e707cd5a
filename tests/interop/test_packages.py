"""Builds every package, installs it outside the checkout as docs/install.md says, and runs it.

MCP_VALET_STATIC_BIN names a static binary to pack, which saves the release build.
"""

import os
import pwd
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from runner import example

PROGRAM = """
import asyncio, importlib.metadata, importlib.resources, mcp_valet

async def main():
    async with mcp_valet.Attempt({"memory": {"attach": ["team"]}}) as attempt:
        print((await attempt.ready())["servers"][0]["slug"])

assert importlib.resources.files(mcp_valet).joinpath("py.typed").is_file()
description = importlib.metadata.metadata("mcp-valet")["Description"]
assert "path of an attempt file" in description and "](" not in description
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def dist(repo, tmp_path_factory) -> Path:
    out = tmp_path_factory.mktemp("dist")
    built = os.environ.get("MCP_VALET_STATIC_BIN")
    binary = ["--binary", built] if built else []
    subprocess.run([sys.executable, repo / "packaging/build", "--out", out, *binary], check=True)
    return out


@pytest.fixture
def home(dist, tmp_path) -> Path:
    """A user's folder that holds the packages."""
    return shutil.copytree(dist, tmp_path / "home")


def run(home: Path, *command: str | Path, **env: str | Path) -> str:
    env = {"PATH": os.defpath, "HOME": home, **env}
    return subprocess.check_output(command, cwd=home, env=env, text=True, timeout=1800)


def runs_demo(home: Path, binary: Path) -> None:
    assert "[redacted:" in run(home, binary, "demo")


def has_manual_and_completions(home: Path, prefix: Path, zsh: str) -> None:
    share = prefix / "share"
    assert ".TH mcp-valet 1" in run(home, "zcat", share / "man/man1/mcp-valet.1.gz")
    script = (
        'source "$0"; COMP_WORDS=(mcp-valet de) COMP_CWORD=1; _mcp__valet mcp-valet de mcp-valet'
    )
    completions = share / "bash-completion/completions/mcp-valet"
    assert run(home, "bash", "-c", script + '; echo "${COMPREPLY[@]}"', completions) == "demo\n"
    assert (share / f"zsh/{zsh}/_mcp-valet").read_text().startswith("#compdef mcp-valet")
    assert "demo" in (share / "fish/vendor_completions.d/mcp-valet.fish").read_text()
    assert "==== ring " in (share / "doc/mcp-valet/LICENSE-THIRD-PARTY").read_text()


@pytest.mark.parametrize("source", ["From the crate", "From git"])
def test_cargo_installs_one_binary(source, repo, home):
    # Unoptimised and in one shared folder, so that the dependencies are built once, and quickly.
    script = example("install.md", source).replace("cargo install", "cargo install --debug")
    env = {"URL": repo.as_uri(), "CARGO_TARGET_DIR": repo / "target/installs"}
    run(home, "sh", "-ec", script, **os.environ | env | {"CARGO_INSTALL_ROOT": home})
    assert os.listdir(home / "bin") == ["mcp-valet"]
    runs_demo(home, home / "bin/mcp-valet")


def test_the_archive(home):
    run(home, "sh", "-ec", example("install.md", "From the archive"))
    binary = home / ".local/bin/mcp-valet"
    runs_demo(home, binary)
    has_manual_and_completions(home, home / ".local", zsh="site-functions")
    assert "INTERP" not in run(home, "readelf", "--program-headers", binary), "it is not static"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to change user")
def test_the_static_binary_does_without_the_hosts_lookup_plugins(home):
    run(home, "sh", "-ec", example("install.md", "From the archive"))
    (home / "nsswitch.conf").write_text("passwd: absent\ngroup: absent\n")
    (home / "valet.toml").write_text('agent = { user = "nobody" }')
    script = "mount -nB nsswitch.conf /etc/nsswitch.conf; .local/bin/mcp-valet run -- id -u"
    uid = run(home, "unshare", "--mount", "sh", "-ec", script)
    assert int(uid) == pwd.getpwnam("nobody").pw_uid


def test_a_dynamic_binary_is_not_packed(repo, tmp_path):
    command = [sys.executable, repo / "packaging/build", "wheel", "--out", tmp_path]
    built = subprocess.run([*command, "--binary", sys.executable], capture_output=True, text=True)
    assert built.returncode == 2
    assert "is linked dynamically" in built.stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("abi", ["3.0", "4.0"])
def test_the_deb(home, abi):
    root = home / "root"
    dpkg = f"dpkg --root={root} --log={home}/dpkg.log --force-not-root,script-chrootless"
    (root / "var/lib/dpkg").mkdir(parents=True)
    (root / "etc/apparmor.d/abi").mkdir(parents=True)
    (root / "etc/apparmor.d/abi" / abi).touch()
    profile = root / "etc/apparmor.d/mcp-valet"
    path = os.defpath + ":/usr/sbin:/sbin"
    script = example("install.md", "From the .deb").replace("sudo dpkg", dpkg)
    run(home, "sh", "-ec", script, PATH=path)
    runs_demo(home, root / "usr/bin/mcp-valet")
    has_manual_and_completions(home, root / "usr", zsh="vendor-completions")
    assert profile.exists() == (abi == "4.0"), "an older AppArmor would fail on it at each boot"
    run(home, "sh", "-ec", f"{dpkg} --purge mcp-valet", PATH=path)
    assert not (root / "usr").exists()
    assert not profile.is_symlink()


def test_apparmor_parses_the_profile(repo, tmp_path):
    """Nothing is loaded. AppArmor 3 is given all but the two lines that need version 4."""
    profile = (repo / "packaging/apparmor/mcp-valet").read_text()
    if not Path("/etc/apparmor.d/abi/4.0").exists():
        profile = profile.replace("abi/4.0", "abi/3.0").replace("userns,", "")
    (tmp_path / "profile").write_text(profile)
    parser = ["apparmor_parser", "--skip-kernel-load", "--skip-cache", "profile"]
    run(tmp_path, *parser, PATH="/usr/sbin:/sbin")


def test_the_wheel(home, tools):
    script = example("install.md", "From the wheel")
    run(home, "sh", "-ec", script, PATH=f"{tools}/env/bin:{os.defpath}", PIP_NO_INDEX="1")
    runs_demo(home, home / "venv/bin/mcp-valet")
    # The venv is not on PATH, so the package must find its own binary.
    assert run(home, "venv/bin/python", "-c", PROGRAM) == "valet-memory\n"
