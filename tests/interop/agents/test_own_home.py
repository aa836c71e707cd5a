"""Each real CLI in a home of its own: its login, its sessions and its first start in a folder."""

import json
import re
import time
from base64 import urlsafe_b64encode

import pytest

from . import internet
from .box import PATIENCE, Terminal
from .clis import Claude, Codex, Opencode
from .model import LAST_WORDS, Call

RUN = ["mcp-valet", "run", "--"]
PROVIDERS = [
    *["platform.claude.com", "console.anthropic.com", "api.anthropic.com"],
    *["auth.openai.com", "chatgpt.com"],
    *["oauth2.googleapis.com", "www.googleapis.com", "cloudcode-pa.googleapis.com"],
]
RESUME = {
    "claude": ["--continue"],
    "codex": ["resume", "--last"],
    "gemini": ["--resume", "latest"],
    "opencode": ["--continue"],
}


def jwt(expiry: int) -> str:
    claims = {"exp": expiry, "https://api.openai.com/auth": {"chatgpt_account_id": "account"}}
    parts = [json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature")]
    return ".".join(urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


EXPIRED, FRESH = jwt(1), jwt(4_000_000_000)


class Provider(internet.Service):
    """Takes each refresh token once. It refuses all else, and notes with which token it came."""

    def serve(self) -> None:
        body, requests = self.body().decode(errors="replace"), self.server.internet.requests
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, answer = 400, {"error": {"code": 400, "message": "only a mock"}}
        if self.path.endswith("/token"):
            token = "refresh-1" if "refresh-1" in body else "another"
            if token == "refresh-1" and all(request.token != token for request in requests):
                tokens = {"access_token": FRESH, "id_token": FRESH, "refresh_token": "refresh-2"}
                status, answer = 200, tokens | {"expires_in": 36_000, "scope": "user:inference"}
        elif self.path.startswith("/tokeninfo"):
            status, answer = 200, {"expires_in": 36_000, "scope": "all"}
        requests.append(internet.Request(self.headers["Host"], self.command, self.path, token))
        self.reply(status, {"Content-Type": "application/json"}, json.dumps(answer).encode())

    do_GET = do_POST = serve


def subscribe(cli) -> list[str]:
    """Replaces the CLI's key with a subscription whose access token has expired."""
    box, home = cli.box, cli.box.home
    if isinstance(cli, Claude):
        del box.env["ANTHROPIC_BASE_URL"]
        login = {"accessToken": EXPIRED, "refreshToken": "refresh-1", "expiresAt": 1}
        login |= {"scopes": ["user:inference"], "subscriptionType": "pro"}
        box.write(home / ".claude/settings.json", {})
        box.write(home / ".claude/.credentials.json", {"claudeAiOauth": login})
    elif isinstance(cli, Codex):
        tokens = {"id_token": EXPIRED, "access_token": EXPIRED, "refresh_token": "refresh-1"}
        login = {"tokens": tokens | {"account_id": "account"}}
        box.write(home / ".codex/auth.json", login | {"last_refresh": "2020-01-01T00:00:00Z"})
        config = home / ".codex/config.toml"
        box.write(config, config.read_text().replace(box.model.url, "https://chatgpt.com"))
    elif isinstance(cli, Opencode):
        login = {"type": "oauth", "access": EXPIRED, "refresh": "refresh-1", "expires": 1}
        box.write(home / ".local/share/opencode/auth.json", {"openai": login})
        models = box.run("opencode", "models", "openai").stdout.split()
        return ["opencode", "run", "--title", "t", "-m", models[0], "go"]
    else:
        del box.env["GOOGLE_GEMINI_BASE_URL"]
        (home / ".gemini/.env").unlink()
        settings = home / ".gemini/settings.json"
        box.write(settings, settings.read_text().replace("gemini-api-key", "oauth-personal"))
        login = {"access_token": EXPIRED, "refresh_token": "refresh-1", "expiry_date": 1}
        box.write(home / ".gemini/oauth_creds.json", login)
    return cli.command()


def test_a_login_that_is_renewed_inside_still_works_outside(new_box, plain_user, kind):
    box = new_box(plain_user)
    requests = internet.Internet(box, PROVIDERS, Provider).requests
    box.env["NODE_EXTRA_CA_CERTS"] = box.env["SSL_CERT_FILE"]
    command = subscribe(kind(box))
    box.write("valet.toml", "unattended = true")

    for words, renewals in [(RUN + command, 1), (command, 0)]:
        before = len(requests)
        said = box.start(*words).communicate(timeout=PATIENCE)
        made = requests[before:]
        assert sum(request.path.endswith("/token") for request in made) == renewals, (made, said)
        assert any(request.token == FRESH for request in made), (made, said)


def test_a_session_is_resumed_inside_and_outside(new_box, plain_user, kind):
    box = new_box(plain_user)
    cli = kind(box)
    box.write("valet.toml", "unattended = true")

    def say(start: list[str], words: str, resume: bool = True) -> str:
        box.model.play()
        extra = RESUME[cli.program] * resume
        command = [words if word == "go" else word for word in cli.command()]
        at = -1 if kind is Codex else 1 + len(cli.subcommand)
        box.run(*start, *command[:at], *extra, *command[at:])
        return box.model.turns[0].text

    # One database holds all of opencode's projects, so the agent's sessions stay apart.
    other = RUN if kind is Opencode else []
    say(other, "first-request", resume=False)
    assert "first-request" in say(RUN, "second-request")
    assert "second-request" in say(other, "third-request")


def test_claude_codes_own_sandbox_runs_and_confines_a_command(new_box, plain_user, tools):
    box = new_box(plain_user)
    box.env["PATH"] += f":{tools}/toolchains/bin"
    cli = Claude(box)
    settings = json.loads(cli.own_files[0].read_text())
    sandbox = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    box.write(cli.own_files[0], settings | {"sandbox": sandbox})
    box.write("valet.toml", "unattended = true")
    box.write(".env", "TOKEN=made-up-token\n")
    script = "echo $((6 * 7)) | tee inside; touch ~/outside; cat .env"
    box.model.play(Call(None, "Bash", {"command": script}))

    ran = box.run(*RUN, *cli.command(), "--allowedTools", "Bash")

    [output] = box.model.results
    assert (box.work / "inside").read_text() == "42\n", output
    assert "Read-only file system" in output and "TOKEN=hidden" in output
    assert "mcp-valet:" not in ran.stderr


def is_chosen(terminal: Terminal) -> bool:
    """Claude Code may draw the question anew, and then has the first answer chosen again."""
    time.sleep(1)
    return bool(re.search(r"❯ (\d\. )?Yes", terminal.screen()))


@pytest.mark.parametrize("kind", [Claude, Codex], ids=["claude", "codex"])
def test_a_cli_can_be_told_to_trust_a_new_folder(new_box, plain_user, kind):
    box = new_box(plain_user)
    cli = kind(box)
    for path in (box.home / ".claude.json", box.home / ".codex/config.toml"):
        if path.exists():
            box.write(path, path.read_text().replace(str(box.work), "/elsewhere"))
    box.write("valet.toml", "unattended = true")
    box.run("true")
    terminal = Terminal(box, "only")

    terminal.enter(f"mcp-valet run -- {cli.program} go")
    terminal.expect("Yes, I trust" if kind is Claude else "Trust this folder")
    if kind is Claude:
        terminal.press_until("Down", "yes is chosen", lambda: is_chosen(terminal))
    terminal.press_until("Enter", "the CLI asks the model", lambda: box.model.turns)
    terminal.expect(LAST_WORDS)
