"""The servers of the catalog as people configure them, and a mock of the APIs behind them."""

import json
from base64 import b64decode
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from . import database, npm, sigv4
from .internet import Request, Service

RUN = "MadeUp0123456789abcdefMadeUp98765432"
AWS_KEY_ID = "AKIAMADEUP0123456789"
AWS_KEY = f"Ma/{RUN}+"
TENANT = "7f3c1a52-9d4e-4b8a-a1c6-2e5f8d90b374"
# What Microsoft's login gives for the client's secret.
EXCHANGED = "short-lived-token"


@dataclass
class Case:
    """`KEY` in `args` or `env` stands for the key."""

    package: str
    key: str
    env: dict[str, str]
    tool: str
    arguments: dict
    host: str
    # The API's answer, or its answers by the start of the path.
    answer: object = field(default_factory=dict)
    args: tuple[str, ...] = ()
    # Its folder under `servers` in the tools, if `.ci/servers.txt` installs it.
    folder: str = ""
    # Where the API takes the key: a header, `?parameter`, or `.field` of the body.
    place: str = "Authorization"
    # Hosts that answer without a key.
    public: dict[str, object] = field(default_factory=dict)
    needs_yes: bool = False
    # A package from PyPI is started by its program's name.
    is_program: bool = False


def atlassian(product: str, url: str, kind: str) -> Case:
    env = {f"{product}_URL": url, f"{product}_{kind}_TOKEN": "KEY"}
    env |= {f"{product}_USERNAME": "me@acme.example"} if kind == "API" else {}
    call = ("jira_get_user_profile", {"user_identifier": "712020:0a1b2c3d-4e5f"})
    call = call if product == "JIRA" else ("confluence_search", {"query": "type=page"})
    answer = {"name": "kestrel", "displayName": "kestrel", "results": []}
    host = urlsplit(url).hostname
    return Case("mcp-atlassian", f"ATATT3x{RUN}", env, *call, host, answer, is_program=True)


AWS = {"AWS_ACCESS_KEY_ID": AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": "KEY", "AWS_REGION": "eu-west-1"}
BRAVE = (f"BSA{RUN}", {"BRAVE_API_KEY": "KEY"}, "brave_web_search", {"query": "kettle"})
FOUND = {"web": {"results": [{"title": "Kettles", "url": "https://a.example", "description": "."}]}}
CASES = {
    "github": Case(
        "@modelcontextprotocol/server-github",
        f"ghp_{RUN}",
        {"GITHUB_PERSONAL_ACCESS_TOKEN": "KEY"},
        "list_issues",
        {"owner": "acme", "repo": "api"},
        "api.github.com",
        [],
        folder="github",
    ),
    "notion": Case(
        "@notionhq/notion-mcp-server",
        f"ntn_{RUN}",
        {"NOTION_TOKEN": "KEY"},
        "API-post-search",
        {},
        "api.notion.com",
        folder="notion",
    ),
    "jira-cloud": atlassian("JIRA", "https://acme.atlassian.net", "API"),
    "confluence-cloud": atlassian("CONFLUENCE", "https://acme.atlassian.net/wiki", "API"),
    "jira-server": atlassian("JIRA", "https://acme.example", "PERSONAL"),
    "confluence-server": atlassian("CONFLUENCE", "https://acme.example", "PERSONAL"),
    "slack": Case(
        "@modelcontextprotocol/server-slack",
        f"xoxb-1234567890-{RUN}",
        {"SLACK_BOT_TOKEN": "KEY", "SLACK_TEAM_ID": "T01234567"},
        "slack_list_channels",
        {},
        "slack.com",
        {"ok": True, "channels": []},
        folder="slack",
    ),
    "supabase": Case(
        "@supabase/mcp-server-supabase",
        "sbp_0123456789abcdef0123456789abcdef01234567",
        {},
        "list_organizations",
        {},
        "api.supabase.com",
        [],
        ("--read-only", "--access-token", "KEY"),
        folder="supabase",
        public={"supabase.com": {"data": {"schema": "type Query { kettle: String }"}}},
    ),
    "sentry": Case(
        "@sentry/mcp-server",
        f"sntryu_{'0123456789abcdef' * 4}",
        {},
        "find_organizations",
        {},
        "sentry.io",
        {"/api/0/organizations": [], "/api/0/users/me/regions": {"regions": []}, "/": {}},
        ("--access-token=KEY",),
        folder="sentry",
    ),
    "stripe": Case(
        "@stripe/mcp",
        f"rk_test_{RUN}",
        {},
        "balance",
        {},
        "mcp.stripe.com",
        args=("--api-key=KEY",),
        folder="stripe",
    ),
    "figma": Case(
        "figma-developer-mcp",
        f"figd_{RUN}",
        {},
        "get_figma_data",
        {"fileKey": "abc123"},
        "api.figma.com",
        {"name": "Kettle", "document": {"id": "0:0", "type": "DOCUMENT", "children": []}}
        | {"components": {}, "componentSets": {}, "styles": {}},
        ("--figma-api-key=KEY", "--stdio"),
        folder="figma",
        place="X-Figma-Token",
    ),
    "brave-old": Case(
        "@modelcontextprotocol/server-brave-search",
        *BRAVE,
        "api.search.brave.com",
        FOUND,
        folder="brave-old",
        place="X-Subscription-Token",
    ),
    "brave": Case(
        "@brave/brave-search-mcp-server",
        *BRAVE,
        "api.search.brave.com",
        FOUND,
        folder="brave",
        place="X-Subscription-Token",
    ),
    "gitlab": Case(
        "@zereight/mcp-gitlab",
        "glpat-MadeUp0123456789abcd",
        {"GITLAB_PERSONAL_ACCESS_TOKEN": "KEY", "GITLAB_API_URL": "https://acme.example/api/v4"},
        "list_projects",
        {},
        "acme.example",
        [],
        folder="gitlab",
    ),
    "firecrawl": Case(
        "firecrawl-mcp",
        "fc-0123456789abcdef0123456789abcdef",
        {"FIRECRAWL_API_KEY": "KEY"},
        "firecrawl_map",
        {"url": "https://a.example"},
        "api.firecrawl.dev",
        {"success": True, "links": []},
        folder="firecrawl",
        needs_yes=True,
    ),
    "circleci": Case(
        "@circleci/mcp-server-circleci",
        f"CCIPAT_{RUN}",
        {"CIRCLECI_TOKEN": "KEY", "CIRCLECI_BASE_URL": "https://circleci.com"},
        "list_followed_projects",
        {"params": {}},
        "circleci.com",
        {"items": [{"name": "api", "slug": "gh/acme/api", "vcs_type": "github"}]}
        | {"next_page_token": None},
        folder="circleci",
        place="Circle-Token",
    ),
    "launchdarkly": Case(
        "@launchdarkly/mcp-server",
        "api-0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d",
        {},
        "list-feature-flags",
        {"request": {"projectKey": "shop"}},
        "app.launchdarkly.com",
        {"items": [], "_links": {}},
        ("start", "--api-key", "KEY"),
        folder="launchdarkly",
    ),
    "datadog": Case(
        "@winor30/mcp-server-datadog",
        "0123456789abcdef0123456789abcdef",
        {"DATADOG_API_KEY": "KEY", "DATADOG_APP_KEY": "KEY", "DATADOG_SITE": "datadoghq.eu"},
        "get_monitors",
        {},
        "api.datadoghq.eu",
        [],
        folder="datadog",
        place="DD-APPLICATION-KEY",
    ),
    "azure-devops": Case(
        "@azure-devops/mcp",
        RUN,
        {"ADO_MCP_AUTH_TOKEN": "KEY"},
        "search_wiki",
        {"searchText": "kettle"},
        "almsearch.dev.azure.com",
        {"count": 0, "results": [], "value": []},
        ("acme", "--authentication", "envvar"),
        folder="azure-devops",
    ),
    "dynatrace": Case(
        "@dynatrace-oss/dynatrace-mcp-server",
        f"dt0s16.MADEUP01.{RUN.upper()}",
        {"DT_PLATFORM_TOKEN": "KEY", "DT_ENVIRONMENT": "https://abc12345.apps.dynatrace.com"},
        "get_environment_info",
        {},
        "abc12345.apps.dynatrace.com",
        {"environmentId": "abc12345", "createTime": "2026-01-01T00:00:00Z", "type": "CUSTOMER"},
        folder="dynatrace",
    ),
    "google-maps": Case(
        "@modelcontextprotocol/server-google-maps",
        f"AIza{RUN[:35]}",
        {"GOOGLE_MAPS_API_KEY": "KEY"},
        "maps_search_places",
        {"query": "kettle"},
        "maps.googleapis.com",
        {"status": "OK", "results": []},
        folder="google-maps",
        place="?key",
    ),
    "tavily": Case(
        "tavily-mcp",
        f"tvly-{RUN}",
        {"TAVILY_API_KEY": "KEY"},
        "tavily_search",
        {"query": "kettle"},
        "api.tavily.com",
        {"results": []},
        folder="tavily",
        place=".api_key",
    ),
    "azure": Case(
        "@azure/mcp",
        f"Ma8Q~{RUN}",
        {"AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": TENANT, "AZURE_CLIENT_SECRET": "KEY"}
        | {"AZURE_MCP_COLLECT_TELEMETRY": "false"},
        "subscription_list",
        {},
        "login.microsoftonline.com",
        {"token_type": "Bearer", "expires_in": 3600, "access_token": EXCHANGED},
        ("server", "start"),
        folder="azure",
        place=".client_secret",
        public={"management.azure.com": {"value": []}},
    ),
    "aws": Case(
        "awslabs.aws-api-mcp-server",
        AWS_KEY,
        AWS,
        "call_aws",
        {"cli_command": "aws dynamodb list-tables"},
        "dynamodb.eu-west-1.amazonaws.com",
        {"TableNames": ["orders"]},
        folder="aws",
        public={"servicereference.us-east-1.amazonaws.com": []},
        needs_yes=True,
        is_program=True,
    ),
    "aws-proxy": Case(
        "mcp-proxy-for-aws",
        AWS_KEY,
        AWS,
        "balance",
        {},
        "aws-mcp.eu-west-1.api.aws",
        args=("https://aws-mcp.eu-west-1.api.aws/mcp",),
        folder="aws-proxy",
        is_program=True,
    ),
    "postgres": Case(
        "@modelcontextprotocol/server-postgres",
        database.PASSWORD,
        {},
        "query",
        {"sql": "select 6 * 7 as answer"},
        "localhost",
        args=(database.url(),),
        folder="postgres",
        needs_yes=True,
    ),
    "context7": Case(
        "@upstash/context7-mcp",
        "ctx7sk-0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d",
        {},
        "resolve-library-id",
        {"query": "kettle", "libraryName": "kettle"},
        "context7.com",
        {"results": [{"id": "/a/kettle", "title": "Kettle", "description": "."}]},
        ("--api-key", "KEY"),
        folder="context7",
    ),
}


class Api(Service):
    """Answers for `internet.case`, and only to its key."""

    def serve(self) -> None:
        internet, host, body = self.server.internet, self.headers["Host"], self.body()
        case, path = internet.case, urlsplit(self.path).path
        if host == npm.NPM:
            return self.package(case, internet.box.tools / "servers" / case.folder)
        if host in case.public:
            return self.json(case.public[host])
        if host == "login.microsoftonline.com" and self.command == "GET":
            return self.json(microsoft_metadata())
        key = self.key(case, body)
        internet.requests.append(Request(host, self.command, path, key))
        if key != case.key:
            self.reply(401, {}, b"{}")
        elif case.tool == "balance":
            self.mcp(body)
        elif isinstance(case.answer, dict) and "/" in case.answer:
            self.json(next(it for start, it in case.answer.items() if path.startswith(start)))
        else:
            self.json(case.answer)

    do_GET = do_POST = do_DELETE = do_OPTIONS = serve

    def package(self, case: Case, installed: Path) -> None:
        """A package with the real one's name and programs, each of which runs the installed one."""
        real = json.loads(
            (installed / "lib/node_modules" / case.package / "package.json").read_text()
        )
        names = real["bin"] if isinstance(real["bin"], dict) else {real["name"].split("/")[-1]: ""}
        programs = {name: f"start{Path(file).name}" for name, file in names.items()}
        files = {programs[it]: f'#!/bin/sh\nexec {installed}/bin/{it} "$@"\n' for it in names}
        manifest = {"name": real["name"], "version": real["version"], "bin": programs}
        self.reply(200, {}, npm.answer(self.path, manifest, files))

    def key(self, case: Case, body: bytes) -> str:
        if case.key == AWS_KEY:
            keys = {AWS_KEY_ID: (AWS_KEY, None)}
            payload = sigv4.verify(keys, self.command, self.path, self.headers, body)
            return "a wrong signature" if payload is None else AWS_KEY
        if case.place.startswith("?"):
            return parse_qs(urlsplit(self.path).query).get(case.place[1:], [""])[0]
        if case.place.startswith(".") and body.startswith(b"{"):
            in_header = self.headers["Authorization"] == f"Bearer {case.key}"
            return json.loads(body)[case.place[1:]] if in_header else "a wrong header"
        if case.place.startswith("."):
            return parse_qs(body.decode()).get(case.place[1:], [""])[0]
        scheme, _, key = self.headers.get(case.place, "").rpartition(" ")
        return (
            b64decode(key).decode(errors="replace").partition(":")[2] if scheme == "Basic" else key
        )

    def mcp(self, body: bytes) -> None:
        """The remote server behind a bridge."""
        message = json.loads(body or "{}")
        if "id" not in message:
            return self.reply(202 if self.command == "POST" else 405, {}, b"")
        tool = {"name": "balance", "inputSchema": {"type": "object"}}
        results = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            | {"serverInfo": {"name": "mock", "version": "1"}},
            "tools/list": {"tools": [tool | {"annotations": {"readOnlyHint": True}}]},
            "tools/call": {"content": [{"type": "text", "text": "42"}]},
        }
        unknown = {"error": {"code": -32601, "message": "Method not found"}}
        answer = {"result": results[message["method"]]} if message["method"] in results else unknown
        self.json({"jsonrpc": "2.0", "id": message["id"]} | answer)

    def json(self, value: object) -> None:
        self.reply(200, {"Content-Type": "application/json"}, json.dumps(value).encode())


def microsoft_metadata() -> dict:
    host = "login.microsoftonline.com"
    tenant = f"https://{host}/{TENANT}"
    return {
        "tenant_discovery_endpoint": f"{tenant}/v2.0/.well-known/openid-configuration",
        "token_endpoint": f"{tenant}/oauth2/v2.0/token",
        "metadata": [{"preferred_network": host, "preferred_cache": host, "aliases": [host]}],
    }
