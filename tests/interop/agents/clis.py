"""Each CLI as a user would have it: logged in, with a model and MCP servers of their own."""

import json
from pathlib import Path

from . import model
from .box import Box

KEY = "dummy-key-from-the-users-own-login"
OWN_INSTRUCTIONS = "Sign every answer with a kestrel."
PROJECT_INSTRUCTIONS = "This project indents with three spaces."


class Cli:
    program: str
    api: type
    # The arguments of one run without a terminal, and what must precede a runner's arguments.
    headless: list[str]
    subcommand: list[str] = []
    # Appears when the interactive CLI is ready for input.
    greeting: str
    project_instructions: str

    def __init__(self, box: Box, own_servers: tuple[str, ...] = ()) -> None:
        """Any server in the user's settings leaves a mark if it is started."""
        self.box = box
        self.marks = box.tmp / "marks"
        self.marks.mkdir()
        self.own_files = self.log_in({name: self.marker(f"own-{name}") for name in own_servers})
        box.write(self.project_instructions, PROJECT_INSTRUCTIONS)

    def log_in(self, servers: dict[str, dict]) -> list[Path]:
        """Returns the files that mcp-valet must leave as they are."""
        raise NotImplementedError

    def write_project(self, servers: dict[str, dict]) -> None:
        raise NotImplementedError

    def marker(self, name: str) -> dict:
        return {"command": "fixture", "args": ["--log", str(self.marks / name)]}

    def plant(self, *names: str) -> None:
        """Puts servers in the workspace's own config, as a repository or an earlier agent might."""
        self.write_project({name: self.marker(f"planted-{name}") for name in names})

    def started(self) -> list[str]:
        return sorted(mark.name for mark in self.marks.iterdir())

    def command(self, *extra: str) -> list[str]:
        return [self.program, *self.subcommand, *extra, *self.headless]

    def tool(self, server: str, tool: str) -> str:
        return self.api.name(server, tool)


class Claude(Cli):
    program, api = "claude", model.Anthropic
    # The prompt comes first, where a flag of ours that takes a list would swallow it.
    headless = ["go", "-p", "--append-system-prompt", OWN_INSTRUCTIONS]
    greeting = "❯"
    project_instructions = "CLAUDE.md"

    def log_in(self, servers):
        box = self.box
        box.env |= {
            "ANTHROPIC_BASE_URL": box.model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        # Otherwise it describes a tool to the model only when asked to.
        box.env["ENABLE_TOOL_SEARCH"] = "false"
        projects = {str(box.work): {"hasTrustDialogAccepted": True}}
        state = {"hasCompletedOnboarding": True, "projects": projects, "mcpServers": servers}
        box.write(box.home / ".claude.json", state)
        settings = {"apiKeyHelper": f"echo {KEY}", "enableAllProjectMcpServers": True}
        return [box.write(box.home / ".claude/settings.json", settings)]

    def write_project(self, servers):
        self.box.write(".mcp.json", {"mcpServers": servers})


class Codex(Cli):
    program, api = "codex", model.Responses
    subcommand, headless = (
        ["exec"],
        ["--sandbox", "workspace-write", "-c", "approval_policy=never", "go"],
    )
    greeting = "›"
    project_instructions = "AGENTS.md"

    def provider(self) -> list[str]:
        """As settings, each in the form of both `-c` and the config file."""
        mock = f'name="mock", base_url="{self.box.model.url}/v1", wire_api="responses"'
        return [
            'model="mock"',
            'model_provider="mock"',
            f"model_providers.mock={{{mock}, requires_openai_auth=true}}",
        ]

    def log_in(self, servers):
        box = self.box
        lines = [
            *self.provider(),
            f'developer_instructions = "{OWN_INSTRUCTIONS}"',
            "check_for_update_on_startup = false",
            f'projects."{box.work}".trust_level = "trusted"',
            self.as_toml(servers),
        ]
        return [
            box.write(box.home / ".codex/config.toml", "\n".join(lines)),
            box.write(box.home / ".codex/auth.json", {"OPENAI_API_KEY": KEY}),
        ]

    def write_project(self, servers):
        self.box.write(".codex/config.toml", self.as_toml(servers))

    @staticmethod
    def as_toml(servers: dict[str, dict]) -> str:
        entry = '[mcp_servers."{}"]\ncommand = "{}"\nargs = {}\nrequired = true\n'
        return "".join(
            entry.format(n, s["command"], json.dumps(s["args"])) for n, s in servers.items()
        )


class Gemini(Cli):
    program, api = "gemini", model.Gemini
    headless = ["-p", "go"]
    greeting = "1 MCP server"
    project_instructions = "GEMINI.md"

    def log_in(self, servers):
        box, folder = self.box, self.box.home / ".gemini"
        box.env["GOOGLE_GEMINI_BASE_URL"] = box.model.url
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "gemini-2.5-flash"},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            "mcpServers": servers,
        }
        return [
            box.write(folder / "settings.json", f"// Saved by hand.\n{json.dumps(settings)}"),
            box.write(folder / ".env", f"GEMINI_API_KEY={KEY}\n"),
            box.write(folder / "trustedFolders.json", {str(box.work): "TRUST_FOLDER"}),
            box.write(folder / "GEMINI.md", OWN_INSTRUCTIONS),
        ]

    def write_project(self, servers):
        self.box.write(".gemini/settings.json", {"mcpServers": servers})


class Opencode(Cli):
    program, api = "opencode", model.Chat
    subcommand, headless = ["run"], ["--pure", "--title", "t", "go"]
    greeting = "Ask anything"
    project_instructions = "AGENTS.md"

    def log_in(self, servers):
        box = self.box
        box.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_AUTOUPDATE": "1"}
        options = {"baseURL": f"{box.model.url}/v1"}
        provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": {}}}
        config = self.config(servers) | {"provider": {"mock": provider}, "model": "mock/m"}
        config["instructions"] = [str(box.write(box.home / "style.md", OWN_INSTRUCTIONS))]
        login = {"mock": {"type": "api", "key": KEY}}
        return [
            box.write(box.home / ".config/opencode/opencode.json", config),
            box.write(box.home / ".local/share/opencode/auth.json", login),
        ]

    def write_project(self, servers):
        self.box.write("opencode.json", self.config(servers))

    @staticmethod
    def config(servers: dict[str, dict]) -> dict:
        mcp = {
            n: {"type": "local", "command": [s["command"], *s["args"]]} for n, s in servers.items()
        }
        # opencode writes `$schema` into any file that lacks it.
        return {"$schema": "https://opencode.ai/config.json", "mcp": mcp}


ALL = [Claude, Codex, Gemini, Opencode]
