"""Builds every package, installs it outside the checkout as docs/install.md says, and runs it.

MCP_VALET_STATIC_BIN names a static binary to pack, which saves the release build.
"""

import filecmp
import os
import pwd
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from runner import example

CARGO_DEB = "cargo-deb@3.8.0"
PROGRAM = """
import asyncio, importlib.metadata, importlib.resources, mcp_valet

async def main():
    async with mcp_valet.Attempt({"memory": {"attach": ["team"]}}) as attempt:
        print((await attempt.ready())["servers"][0]["slug"])

assert importlib.resources.files(mcp_valet).joinpath("py.typed").is_file()
asyncio.run(main())
"""


@pytest.fixture(scope="module")
def build(repo, tools):
    """Runs packaging/build, with its packers on PATH."""
    # conda-forge has no cargo-deb. Unoptimised, since it takes longer to build than to run.
    install = ["cargo", "install", "--locked", "--debug", "--root", tools / "cargo", CARGO_DEB]
    subprocess.run(install, check=True)
    path = f"{tools}/cargo/bin:{tools}/venvs/maturin/bin:{os.environ['PATH']}"

    def build(*args: str | Path, **env: str) -> subprocess.CompletedProcess:
        command = [sys.executable, repo / "packaging/build", *args]
        env = os.environ | {"PATH": path} | env
        return subprocess.run(command, env=env, capture_output=True, text=True)

    return build


@pytest.fixture(scope="module")
def dist(build, tmp_path_factory) -> Path:
    out = tmp_path_factory.mktemp("dist")
    binary = os.environ.get("MCP_VALET_STATIC_BIN")
    built = build("--out", out, *(["--binary", binary] if binary else []))
    assert built.returncode == 0, built.stderr
    assert sorted(built.stdout.splitlines()) == sorted(map(str, out.iterdir()))
    return out


@pytest.fixture
def from_source(repo, tools) -> dict:
    """Unoptimised and in one shared folder, so the dependencies are built once, and quickly."""
    return os.environ | {
        "PATH": f"{tools}/env/bin:{os.environ['PATH']}",
        "URL": repo.as_uri(),
        "CARGO_TARGET_DIR": repo / "target/installs",
        "CARGO_PROFILE_RELEASE_LTO": "off",
        "CARGO_PROFILE_RELEASE_OPT_LEVEL": "0",
        "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "256",
    }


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
    assert (share / "doc/mcp-valet/docs/install.md").is_file()
    has_notices((share / "doc/mcp-valet/LICENSE-THIRD-PARTY").read_text())


def has_notices(text: str) -> None:
    assert "==== ring " in text
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in text.split("==== glibc\n")[1]


def has_the_python_package(home: Path) -> None:
    runs_demo(home, home / "venv/bin/mcp-valet")
    # The venv is not on PATH, so the package must find its own binary.
    assert run(home, "venv/bin/python", "-c", PROGRAM) == "valet-memory\n"


@pytest.mark.parametrize("source", ["From the crate", "From git"])
def test_cargo_installs_one_binary(source, from_source, home):
    script = example("install.md", source)
    run(home, "sh", "-ec", script, **from_source, CARGO_INSTALL_ROOT=home)
    assert os.listdir(home / "bin") == ["mcp-valet"]
    runs_demo(home, home / "bin/mcp-valet")


@pytest.mark.parametrize("source", ["git", "checkout"])
def test_pip_installs_from_source(source, from_source, repo, tmp_path):
    script = example("install.md", "With pip")
    if source == "checkout":
        script = script.replace('"git+$URL"', f'"{repo}"')
    run(tmp_path, "sh", "-ec", script, **from_source)
    has_the_python_package(tmp_path)


def test_uv_installs_it_as_a_tool(from_source, repo, tmp_path):
    folders = {f"UV_{name}_DIR": tmp_path / name for name in ("TOOL", "TOOL_BIN", "CACHE")}
    env = from_source | folders | {"UV_PYTHON": sys.executable}
    run(repo, "sh", "-ec", example("install.md", "With uv"), **env)
    runs_demo(tmp_path, tmp_path / "TOOL_BIN/mcp-valet")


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


def test_the_packages_keep_their_names(dist, repo):
    version = tomllib.loads((repo / "Cargo.toml").read_text())["package"]["version"]
    machine, arch = os.uname().machine, run(dist, "dpkg", "--print-architecture").strip()
    assert set(os.listdir(dist)) == {
        f"mcp-valet-{version}.crate",
        f"mcp-valet-{version}-{machine}-linux.tar.gz",
        f"mcp-valet_{version}_{arch}.deb",
        f"mcp_valet-{version}-py3-none-manylinux_2_17_{machine}.musllinux_1_1_{machine}.whl",
    }


def test_the_same_binary_packs_to_the_same_bytes(build, home, tmp_path):
    run(home, "sh", "-ec", example("install.md", "From the archive"))
    built = build("--binary", home / ".local/bin/mcp-valet", "--out", tmp_path / "again")
    again = [Path(line) for line in built.stdout.splitlines()]
    assert len(again) == 4, built.stderr
    for path in again:
        assert filecmp.cmp(path, home / path.name, shallow=False), path.name


def test_glibc_is_not_packed_without_its_licence(build, home, tmp_path):
    run(home, "sh", "-ec", example("install.md", "From the archive"))
    options = ("--binary", home / ".local/bin/mcp-valet", "--out", tmp_path / "out")
    built = build("archive", *options, GLIBC_LICENCES=os.devnull)
    assert built.returncode == 1
    assert "set GLIBC_LICENCES" in built.stderr
    assert not os.listdir(tmp_path / "out")


@pytest.mark.parametrize(("kind", "tool"), [("deb", "cargo-deb"), ("wheel", "maturin")])
def test_a_missing_packer_is_named_before_the_build(build, kind, tool, tmp_path):
    built = build(kind, "--out", tmp_path, PATH=str(tmp_path))
    assert built.returncode == 2
    assert f"{tool}, which is not on PATH" in built.stderr


def test_a_dynamic_binary_is_not_packed(build, tmp_path):
    built = build("wheel", "--out", tmp_path, "--binary", sys.executable)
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
    has_the_python_package(home)
    assert "INTERP" not in run(home, "readelf", "--program-headers", "venv/bin/mcp-valet")
    with zipfile.ZipFile(*home.glob("*.whl")) as wheel:
        files = {Path(name).name: wheel.read(name) for name in wheel.namelist()}
    has_notices(files["LICENSE-THIRD-PARTY"].decode())
    assert b"a Python program be a runner:" in files["METADATA"] and b"](" not in files["METADATA"]
