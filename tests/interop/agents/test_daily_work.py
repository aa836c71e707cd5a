"""A day's work with real programs, by a plain user whose tools are installed in their home."""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from .box import SYSTEM_PATH, Box
from .test_lived_in import REGISTRY, publish


@pytest.fixture
def box(new_box) -> Box:
    box = new_box("nobody" if os.geteuid() == 0 else None)
    box.work = box.work.rename(box.home / "project")
    box.write("valet.toml", "unattended = true")
    return box


def owner(box: Box, script: str) -> str:
    return box.run("sh", "-ec", script).stdout


def agent(box: Box, script: str) -> subprocess.CompletedProcess:
    return box.run("mcp-valet", "run", "--", "sh", "-ec", script)


def use(box: Box, *folders: Path) -> None:
    box.env["PATH"] = ":".join([*map(str, folders), str(box.root / "bin"), SYSTEM_PATH])


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-a", "--reflink=auto", source, target], check=True)


def install_node(tools: Path, prefix: Path) -> Path:
    """As nvm and mise lay it out. Its libraries stay where they are."""
    for name in ("bin/node", "bin/npm", "bin/npx", "lib/node_modules/npm"):
        copy(tools / "env" / name, prefix / name)
    for library in (tools / "env/lib").glob("*.so*"):
        (prefix / "lib" / library.name).symlink_to(library)
    return prefix / "bin"


@pytest.mark.parametrize(
    "setup",
    [
        "git update-index --index-version 2",
        "touch later; git add -N later",
        "git update-index --index-version 4",
        "git update-index --split-index",
        "rm -rf .git; git init -q --object-format=sha256; git add app",
    ],
)
def test_only_what_the_owner_has_added_counts_as_tracked(box, setup):
    box.write(f"app/{'long' * 50}/file", "")
    box.write("app/z/.env.test", "TOKEN=checked-in\n")
    owner(box, f"git add app; {setup}; git config core.fsmonitor 'touch $TMPDIR/ran; false'")
    box.write("app/.env", "TOKEN=MADEUP\n")
    look = "cat app/.env app/z/.env.test"

    for script in (f"{look}; git -c core.fsmonitor= add app/.env", look):
        shown = agent(box, script).stdout
        assert "TOKEN=hidden" in shown and "TOKEN=checked-in" in shown
    assert not (box.tmp / "ran").exists()
    owner(box, "git add app/.env")
    assert "TOKEN=MADEUP" in agent(box, look).stdout


def test_a_config_with_a_token_is_committed_whole_or_stays_masked(box):
    entry = {"command": "fixture", "env": {"API_TOKEN": "ghp_MADEUP0123456789abcdef"}}
    (box.work / "valet.toml").unlink()
    box.write(".mcp.json", {"mcpServers": {"s": entry}})
    owner(box, "git add .mcp.json; git commit -qm one; mcp-valet init")
    box.write(".cursor/mcp.json", {"mcpServers": {"s": entry}})

    agent(box, "git commit -qam two --allow-empty; git add .cursor")

    assert owner(box, "git diff HEAD~ HEAD") == ""
    assert "hidden-by-mcp-valet" in agent(box, "cat .cursor/mcp.json").stdout


def test_npm_from_nvms_folder_and_pnpm_install_packages(box, tools):
    publish(box, tools)
    pnpm = box.home / ".local/share/pnpm"
    pnpm.mkdir(parents=True)
    (pnpm / "pnpm").symlink_to((tools / "logins/bin/pnpm").resolve())
    use(box, pnpm, install_node(tools, box.home / ".nvm/versions/node/v22"))
    box.env["PNPM_HOME"] = str(pnpm)
    box.write(box.home / ".npmrc", f"registry={REGISTRY}\naudit=false\nupdate-notifier=false\n")
    for folder in ("a", "b"):
        box.write(f"{folder}/package.json", {"private": True})
    owner(box, "cd b; pnpm add acme-mcp")

    ran = agent(
        box,
        """cd a; npm install -s acme-mcp; npx acme-mcp hello
        cd ../b; pnpm remove -s acme-mcp; pnpm add -s acme-mcp; pnpm exec acme-mcp hello""",
    )

    assert ran.stdout == "hello from npx\n" * 2
    again = "cd b; pnpm remove -s acme-mcp; pnpm add -s acme-mcp; pnpm exec acme-mcp hello"
    assert owner(box, again) == "hello from npx\n"


def test_uv_and_pip_install_packages(box, tools):
    publish(box, tools)
    wheel = shutil.move(box.home / "acme-1-py3-none-any.whl", box.tmp)
    copy(tools / "env/bin/uv", box.home / ".local/bin/uv")
    owner(box, "python3 -m venv ~/venvs/work")
    venv = box.home / "venvs/work"
    use(box, venv / "bin", box.home / ".local/bin")
    box.env |= {"VIRTUAL_ENV": str(venv), "UV_OFFLINE": "1", "PIP_NO_INDEX": "1"}

    agent(box, f"pip install -q {wheel}; unset VIRTUAL_ENV; uv init -q --bare; uv add -q {wheel}")

    assert owner(box, "acme hello; .venv/bin/acme hello") == "hello from uvx\n" * 2


@pytest.mark.skipif(not shutil.which("rustup"), reason="it needs rustup")
def test_cargo_installs_a_crate_through_rustup(box):
    sysroot = Path(subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip())
    host = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    names = ["bin/cargo", "bin/rustc", f"lib/rustlib/{host}"]
    for path in [*(sysroot / name for name in names), *sysroot.glob("lib/*.so*")]:
        copy(path, box.home / ".rustup/toolchains" / sysroot.name / path.relative_to(sysroot))
    settings = f'version = "12"\ndefault_toolchain = "{sysroot.name}"\n'
    box.write(box.home / ".rustup/settings.toml", settings)
    (box.home / ".rustup/update-hashes").mkdir()
    programs = box.home / ".cargo/bin"
    copy(Path(shutil.which("rustup")).resolve(), programs / "rustup")
    for name in ("cargo", "rustc"):
        (programs / name).symlink_to("rustup")
    box.write(box.home / ".cargo/credentials.toml", "[registry]\ntoken = 'MADEUP'\n")
    use(box, programs)

    ran = agent(
        box,
        """cargo new -q --lib $TMPDIR/dep; git -C $TMPDIR/dep add -A
        git -C $TMPDIR/dep commit -qm a
        cargo new -q app; cd app; cargo add -q --git file://$TMPDIR/dep dep
        cargo install -q --path . --root ../tools; ../tools/bin/app; cat ~/.cargo/cred* || true""",
    )

    assert ran.stdout == "Hello, world!\n"


def test_go_installs_a_module(box, tools):
    versions = box.tmp / "proxy/acme.example/hello/@v"
    module = "module acme.example/hello\n"
    box.write(versions / "list", "v1.0.0\n")
    box.write(versions / "v1.0.0.info", {"Version": "v1.0.0"})
    box.write(versions / "v1.0.0.mod", module)
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("acme.example/hello@v1.0.0/go.mod", module)
        archive.writestr("acme.example/hello@v1.0.0/a.go", "package main\nfunc main() {}\n")
    (box.home / "go/bin").mkdir(parents=True)
    use(box, box.home / "go/bin", tools / "toolchains/bin")
    owner(box, f"go env -w GOPROXY=file://{box.tmp}/proxy GOSUMDB=off; go telemetry off")

    agent(
        box,
        "go mod init app; go get acme.example/hello; GOBIN=$PWD/bin go install acme.example/hello",
    )

    owner(box, "bin/hello")
    assert not (box.home / "go/pkg").exists()


def test_a_shim_of_mise_runs_the_projects_version(box, tools):
    data = box.home / ".local/share/mise"
    install_node(tools, data / "installs/node/22.22.3")
    copy(tools / "toolchains/bin/mise", box.home / ".local/bin/mise")
    use(box, data / "shims", box.home / ".local/bin")
    box.env |= {"MISE_OFFLINE": "1", "LD_LIBRARY_PATH": str(tools / "toolchains/lib")}
    box.write("mise.toml", "[tools]\nnode = '22.22.3'\n[env]\nFROM = 'mise'\n")
    owner(box, "mise trust -q; mise reshim")

    assert agent(box, "node -p 'process.version + process.env.FROM'").stdout == "v22.22.3mise\n"


def call(box: Box, server: str, tool: str, **arguments: object) -> str:
    command = ["mcp-valet", "call", server, tool, json.dumps(arguments)]
    return box.run("mcp-valet", "run", "--", *command).stdout


def set_up(box: Box, servers: dict[str, dict]) -> None:
    """The file that `init` writes for these servers, with a yes for every call."""
    (box.work / "valet.toml").unlink()
    box.write(".mcp.json", {"mcpServers": servers})
    owner(box, """mcp-valet init; sed -i '1i approver = ["true"]' valet.toml""")
    assert "No problems found" in owner(box, "mcp-valet check --accept")


def test_the_filesystem_and_memory_servers_keep_their_data_in_the_owners_home(box, tools):
    box.env["PATH"] += f":{tools}/local-servers/node_modules/.bin"
    notes, memory = box.home / "notes", box.home / "data/memory.jsonl"
    box.write(notes / "old.md", "")
    memory.parent.mkdir()
    box.write(".env", "TOKEN=MADEUP\n")
    files = {"command": "mcp-server-filesystem", "args": [str(notes), str(box.work)]}
    graph = {"command": "mcp-server-memory", "env": {"MEMORY_FILE_PATH": str(memory)}}
    set_up(box, {"files": files, "graph": graph})

    call(box, "files", "write_file", path=str(notes / "new.md"), content="kept")
    entity = {"name": "kestrel", "entityType": "bird", "observations": []}
    call(box, "graph", "create_entities", entities=[entity])

    assert (notes / "new.md").read_text() == "kept" and "kestrel" in memory.read_text()
    assert "TOKEN=hidden" in call(box, "files", "read_text_file", path=str(box.work / ".env"))


def test_playwrights_server_opens_a_page(box, tools):
    box.env["PATH"] += f":{tools}/local-servers/node_modules/.bin"
    browser = box.home / ".cache/ms-playwright/chromium-1/chrome"
    box.write(browser, '#!/bin/sh\nexec chromium-headless-shell "$@"\n').chmod(0o755)
    arguments = ["--headless", "--no-sandbox", f"--executable-path={browser}"]
    set_up(box, {"browser": {"command": "playwright-mcp", "args": arguments}})

    page = call(box, "browser", "browser_navigate", url="data:text/html,<title>Kestrel</title>")

    assert "Title: Kestrel" in page


@pytest.mark.parametrize("protect", ["", "agent.protect = []"], ids=["default", "control"])
def test_a_secrets_command_does_not_import_the_agents_module(box, protect):
    """Its folder is not the workspace even without `protect`, so the control runs it by hand."""
    fetch = ["python3", "-c", "import json; print(json.dumps('made-up-0123456789'))"]
    server = "servers.s = { command = 'fixture', env.T = '${secret:t}', default = 'allow' }"
    box.write("valet.toml", f"{protect}\nsecrets.t.command = {json.dumps(fetch)}\n{server}")
    box.env["PYTHONPATH"] = str(box.work)
    agent(box, """echo "open('$TMPDIR/ran', 'w'); dumps = str" >json.py""")

    box.run(*fetch) if protect else agent(box, "true")

    assert (box.tmp / "ran").exists() == bool(protect)
