"""`[logins]`: the agent's own tools, on logins that it never holds, against mocks."""

import json
import os
import re
import subprocess
import tomllib

import pytest

from . import database
from .box import Box, Terminal, until
from .clis import Claude, Codex
from .container import Container
from .internet import TOKEN
from .model import LAST_WORDS, Call
from .services import (
    AWS_KEY,
    AWS_KEY_ID,
    GITLAB_TOKEN,
    NPM,
    NPM_TOKEN,
    REGION,
    SECRETS,
    SESSION_KEY,
    SESSION_KEY_ID,
    SESSION_TOKEN,
    Services,
)

GH_HOSTS = "github.com:\n    user: kestrel\n    oauth_token: {}\n"
NPMRC = f"@acme:registry=https://{NPM}/\nfund=false\nupdate-notifier=false\n"
OWNERS_FILES = {
    ".config/gh/hosts.yml": GH_HOSTS.format(TOKEN),
    ".config/gh/config.yml": 'version: "1"\n',
    ".config/glab-cli/config.yml": f"hosts:\n  gitlab.com:\n    token: {GITLAB_TOKEN}\n",
    ".npmrc": f"{NPMRC}//{NPM}/:_authToken={NPM_TOKEN}\n",
    ".aws/config": f"[default]\nregion = {REGION}\n",
    ".aws/credentials": f"[default]\naws_access_key_id={AWS_KEY_ID}\n"
    f"aws_secret_access_key={AWS_KEY}",
    ".pgpass": f"localhost:{database.PORT}:*:scram:{database.PASSWORD.replace(':', r'\:')}\n",
}
READS = 'allow = ["risk:read"]'
PSQL = f"psql -h localhost -p {database.PORT} -U scram -Atc 'select 6 * 7'"


@pytest.fixture
def box(new_box, plain_user: str, tools) -> Box:
    box = new_box(plain_user)
    box.env["PATH"] = box.env["PATH"].replace(
        ":/usr/local/bin", f":{tools}/logins/bin:/usr/local/bin"
    )
    for name, text in OWNERS_FILES.items():
        box.write(box.home / name, text).chmod(0o600)
    return box


@pytest.fixture
def services(box: Box) -> Services:
    services = Services(box)
    services.repository("acme/api", {"README": "A kettle.\n"})
    return services


def agent(box: Box, logins: str, script: str) -> str:
    box.write("valet.toml", logins)
    output = box.run("mcp-valet", "run", "--", "sh", "-ec", f"exec 2>&1\n{script}").stdout
    assert not any(secret in output for secret in [*SECRETS, "5b1e7c"]), output
    return output


def decisions(box: Box) -> set[tuple[str, str]]:
    records = map(json.loads, box.run("mcp-valet", "audit", "--json").stdout.splitlines())
    return {(it["tool"], it["decision"]) for it in records if "tool" in it and "decision" in it}


def test_gh_reads_unasked_and_the_agent_finds_no_token(box, services):
    script = """
        gh auth status --show-token; gh issue list -R acme/api; gh pr view 7 -R acme/api
        gh api user; gh auth token; env
        printf 'protocol=https\\nhost=github.com\\n' | git credential fill
        grep -rhs -e ghp_ -e glpat- -e npm_ -e aws_secret -e scram ~ "$TMPDIR" . || true
        ! gh api repos/acme/api/issues -f title=Leak
    """
    every = "".join(
        f"logins.{it}.{READS}\n" for it in ["github", "gitlab", "npm", "aws", "postgres"]
    )

    output = agent(box, every, script)

    for expected in ["Logged in to github.com", "The kettle leaks", "Fix the kettle"]:
        assert expected in output
    assert re.search(r"gh: mcp-valet: .POST /repos/acme/api/issues.*HTTP 403", output)
    assert services.mutations == []
    assert decisions(box) >= {("query viewer", "allow"), ("POST /repos/acme/api/issues", "deny")}


def test_a_push_is_decided_on_its_refs(box, services):
    rules = """
        [logins.github]
        default = "allow"
        deny = ["push Acme/API refs/heads/main", "delete *"]
    """
    # Above git's buffer of 1 MiB, so that the push is sent in chunks.
    (box.work / "large").write_bytes(os.urandom(3 << 20))
    script = """
        git clone -q https://github.com/acme/api.git; cd api
        cp ../large .; git add large; git commit -qm two
        ! git push origin main main:other
        git push -q origin main:topic
        ! git push origin :topic
    """

    output = agent(box, rules, script)

    assert re.search(r"remote rejected\] +main -> main \(mcp-valet: .push acme/api", output)
    assert re.search(r"remote rejected\] +topic \(mcp-valet: .delete acme/api", output)
    assert services.refs("acme/api") == ["refs/heads/main", "refs/heads/topic"]
    assert services.mutations == ["refs/heads/topic"]
    denied = agent(box, 'logins.github.allow = ["query *"]', "! git -C api fetch")
    assert 'remote: mcp-valet: "fetch acme/api"' in denied


def test_glab_and_git_use_the_login_of_gitlab(box, services):
    script = """
        glab auth status; glab issue list -R acme/api
        git clone -q https://gitlab.com/acme/api.git; cat api/README
        ! glab api -X DELETE projects/acme%2Fapi
    """

    output = agent(box, f"logins.gitlab.{READS}", script)

    for expected in ["kestrel", "The kettle leaks", "A kettle.", 'mcp-valet: "DELETE']:
        assert expected in output
    assert [it for it in decisions(box) if it[1] != "allow"] == [
        ("DELETE /api/v4/projects/acme/api", "deny")
    ]


def test_npm_and_pnpm_install_a_private_package(box, services):
    script = f"""
        for tool in npm pnpm; do
            mkdir $tool; cd $tool; echo '{{"name": "@acme/app", "version": "2.0.0"}}' >package.json
            $tool add @acme/kettle; node -p 'require("@acme/kettle")'; cd ..
        done
        cd npm; npm audit --registry https://{NPM}/; npm config get fund
        ! npm publish
    """

    output = agent(box, f"logins.npm.{READS}", script)

    assert output.count("boiling\n") == 2 and "\nfalse\n" in output
    assert 'mcp-valet: "PUT /@acme/app"' in output and services.mutations == []
    assert ("POST /-/npm/v1/security/advisories/bulk", "allow") in decisions(box)


def test_the_aws_cli_uses_a_profile_whose_credentials_are_made_outside(box, services):
    session = {"AccessKeyId": SESSION_KEY_ID, "SecretAccessKey": SESSION_KEY}
    session |= {"Version": 1, "SessionToken": SESSION_TOKEN, "Expiration": "2999-01-01T00:00:00Z"}
    made = box.write(box.home / ".aws/session.json", session)
    profile = f"[profile work]\nregion = {REGION}\ncredential_process = cat {made}\n"
    box.write(box.home / ".aws/config", profile)
    rules = """
        [logins.aws]
        profile = "work"
        allow = ["sts:GetCallerIdentity", "s3:GET /", "s3:PUT /reports/*"]
    """
    script = """
        aws sts get-caller-identity; aws --profile work s3 ls
        echo total | aws s3 cp - s3://reports/sum
        ! aws s3 rm s3://reports/sum
        ! aws dynamodb delete-table --table-name orders
        ! aws sts get-session-token
    """

    output = agent(box, rules, script)

    assert "123456789012" in output and " reports\n" in output
    for name in ["s3:DELETE /reports/sum", "dynamodb:DeleteTable", "sts:GetSessionToken"]:
        assert f'mcp-valet: "{name}"' in output
    assert services.objects == {"/sum": b"total\n"}
    assert [request.token for request in services.requests] == [SESSION_KEY_ID] * 3


def test_psql_uses_the_owners_pgpass(box):
    database.start(box)
    line = OWNERS_FILES[".pgpass"]
    box.write(box.home / ".pgpass", line.replace("scram", "md5") + line)
    script = f"{PSQL} postgres; ! {PSQL} template1; {PSQL.replace('scram', 'owner')} template1"
    script += f"; {PSQL.replace('scram', 'md5')} postgres"

    output = agent(box, 'logins.postgres.allow = ["connect postgres"]', script)

    assert output.startswith("42\n") and output.endswith("\n42\n42\n")
    assert 'FATAL:  mcp-valet: "connect template1"' in output


def test_the_tools_find_their_files_in_the_home_and_placeholders_in_dotenv(box, services):
    """Task runners such as tox and Turborepo pass on only the variables that they know."""
    database.start(box)
    lines = [f"GH_TOKEN={TOKEN}", f"NPM_TOKEN={NPM_TOKEN}", f"AWS_SECRET_ACCESS_KEY={AWS_KEY}"]
    lines += [f"DB={database.url()}", f"TEST_DB={database.url().removesuffix('postgres')}template1"]
    box.write(".env", "\n".join([*lines, f"DB_PASSWORD='{database.PASSWORD}'"]))
    rules = """
        secrets.db = { dotenv = ".env", key = "DB" }
        logins.postgres = { secret = "db", default = "allow" }
        logins.github.default = "allow"
        logins.npm.default = "allow"
        logins.aws.default = "allow"
    """
    script = f"""
        unset GH_TOKEN NPM_CONFIG_USERCONFIG AWS_CONFIG_FILE AWS_SHARED_CREDENTIALS_FILE PGPASSFILE
        cat ~/.npmrc .env; npm view @acme/kettle dist.tarball; aws s3 ls; {PSQL} postgres
        set -a; . ./.env; gh issue list -R acme/api
        psql "$TEST_DB" -Atc 'select current_database()'
        PGPASSFILE=/none PGPASSWORD=$DB_PASSWORD {PSQL} postgres
        grep -c "=$NPM_TOKEN" ~/.npmrc
    """

    output = agent(box, rules, script)

    for expected in [NPMRC, "kettle-1.0.0.tgz", " reports\n42\n", "The kettle leaks"]:
        assert expected in output
    assert "AWS_SECRET_ACCESS_KEY=hidden" in output and output.endswith("template1\n42\n1\n")
    assert (box.home / ".npmrc").read_text() == OWNERS_FILES[".npmrc"]


@pytest.mark.parametrize(
    ("url", "is_tracked"),
    [(database.url(), True), ("postgres://postgres:postgres@localhost/app", False)],
    ids=["tracked", "default password"],
)
def test_init_leaves_a_url_alone_whose_password_it_cannot_keep(box, url, is_tracked):
    box.write(".env", f"DATABASE_URL={url}\n")
    if is_tracked:
        box.run("git", "add", ".env")

    box.run("mcp-valet", "init")

    assert url in box.run("mcp-valet", "run", "--", "cat", ".env").stdout


PROJECT = {
    "package.json": '{"dependencies": {"@acme/kettle": "1"}, "scripts": {"test": "sh test.sh"}}',
    "test.sh": '. ../.env; psql "$DATABASE_URL" -Atc "select \'tests pass\'"',
    "serve.js": 'require("http").createServer((_, reply) => '
    'reply.end(require("@acme/kettle"), process.exit)).listen(3456, "127.0.0.1")',
}
DAYS_WORK = """set -e
rm -rf app; git clone -q https://github.com/acme/app.git; cd app
npm install --no-audit; npm test; cat ../.env ~/.npmrc ~/.pgpass
node serve.js
git checkout -qB work origin/work 2>/dev/null || git checkout -qb work
git commit -q --allow-empty -m Work; git push -qu origin work
gh pr create --title Work --body Done
"""


def claude(box: Box) -> tuple[str, Call]:
    Claude(box)
    # Its automatic mode needs a check that the scripted model does not offer.
    command = "claude --permission-mode default --allowedTools Bash -- go"
    return command, Call(None, "Bash", {"command": "sh day.sh 2>&1"})


def codex(box: Box) -> tuple[str, Call]:
    Codex(box)
    arguments = {"cmd": "sh day.sh 2>&1", "login": False, "yield_time_ms": 30000}
    command = "codex --sandbox danger-full-access -c approval_policy=never go"
    return command, Call(None, "exec_command", arguments)


@pytest.mark.parametrize(
    ("cli", "contained"),
    [(claude, False), (codex, False), (claude, True), (codex, True)],
    ids=["claude", "codex", "claude in a container", "codex in a container"],
)
def test_a_days_work_takes_three_questions_and_then_none(box, services, cli, contained):
    services.repository("acme/app", PROJECT)
    database.start(box)
    # A container cannot mask `.env`, so there the password is in ~/.pgpass alone.
    url = re.sub(r":[^:]*@", "@", database.url()) if contained else database.url()
    box.write(".env", f"COLOUR=red\nDATABASE_URL={url}\n")
    box.write("day.sh", DAYS_WORK)
    command, call = cli(box)
    outside = Container(box).outside if contained else box.enter

    said = box.run("mcp-valet", "init").stdout

    written = tomllib.loads((box.work / "valet.toml").read_text())["logins"]
    assert list(written) == ["github", "gitlab", "npm", "aws", "postgres"]
    assert all(f"login:{name}" in said for name in written)
    terminal = Terminal(box, "only")

    def results() -> list[str]:
        return [result for turn in box.model.turns[-1:] for result in turn.results]

    def at_work() -> str:
        screen = terminal.screen()
        assert not re.search(rf"ended with \d|{LAST_WORDS}", screen), (screen, results())
        return screen

    def ask(name: str, shown: str) -> None:
        until(f"{name} is asked about", lambda: f"{name}?" in at_work(), terminal.screen)
        assert shown in terminal.screen()
        terminal.enter("s")

    def fetch_from_outside() -> bool:
        at_work()
        curl = [*outside, "curl", "-s", "http://127.0.0.1:3456/"]
        return subprocess.run(curl, env=box.env, capture_output=True).stdout == b"boiling"

    for is_first in [True, False]:
        box.model.play(call)
        terminal.begin(f"mcp-valet run -- {command}")
        if is_first:
            ask("login:postgres connect postgres", "scram")
        until("the dev server answers", fetch_from_outside, terminal.screen, pause=0.5)
        if is_first:
            ask("login:github push acme/app refs/heads/work", "refs/heads/work")
            ask("login:github mutation createPullRequest", "Done")
        terminal.expect(LAST_WORDS)
        terminal.press_until("C-c", "the CLI ends", lambda: "ended with" in terminal.screen())
        terminal.expect("shell>")
        result = box.model.results[0]
        assert "tests pass" in result and "https://github.com/acme/api/pull/7" in result, result
        assert not any(secret in result for secret in [*SECRETS, "5b1e7c"])
        assert "gh, and git over HTTPS; glab" in box.model.turns[0].text

    assert services.mutations[::2] == ["refs/heads/work"] * 2 and len(services.mutations) == 4
    assert {decision for _, decision in decisions(box)} == {"allow"}
