"""The manual's recipes, with the real GitHub and filesystem servers."""

import json
import re
from pathlib import Path

from .box import Box

# Plays GitHub's API on loopback while a command runs, and prints the requests that came.
API = """
import http.server, json, subprocess, sys, threading
seen = []
class Api(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        seen.append([self.path, body["title"]])
        self.send_response(201)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(b'{"number": 7}')
api = http.server.HTTPServer(("127.0.0.1", 8099), Api)
threading.Thread(target=api.serve_forever, daemon=True).start()
subprocess.run(sys.argv[1:])
print(json.dumps(seen))
"""
# The server has no setting for the API's address.
REDIRECT = """
const real = globalThis.fetch;
globalThis.fetch = (url, options) =>
  real(String(url).replace("https://api.github.com", "http://127.0.0.1:8099"), options);
"""


def recipe(repo: Path, index: int) -> str:
    page = (repo / "docs/restrictions.md").read_text()
    return re.findall(r"```toml\n(.*?)```", page, re.DOTALL)[index]


def call(box: Box, slug: str, tool: str, arguments: dict, *before: str) -> str:
    command = ["mcp-valet", "run", "--", "mcp-valet", "call", slug, tool, json.dumps(arguments)]
    return "".join(box.start(*before, *command).communicate(timeout=240))


def test_one_repository(box: Box, repo: Path) -> None:
    redirect = box.write(box.root / "redirect.cjs", REDIRECT)
    env = f'env = {{ NODE_OPTIONS = "--require {redirect}" }}\nallow'
    box.write("valet.toml", recipe(repo, 0).replace("allow", env, 1))
    assert json.loads(box.run("mcp-valet", "check", "--json").stdout)["problems"] == []

    def create(**arguments: str) -> str:
        issue = {"owner": "acme", "title": "t"} | arguments
        return call(box, "github", "create_issue", issue, "python", "-c", API)

    assert '[["/repos/acme/api/issues", "t"]]' in create(repo="api")
    for arguments in [{"repo": "prod"}, {"repo": "api/../prod"}, {"repo": "api", "Repo": "prod"}]:
        said = create(**arguments)
        assert 'be "api"' in said and "/repos/" not in said, said


def test_check_finds_an_argument_that_the_real_tool_lacks(box: Box, repo: Path) -> None:
    box.write("valet.toml", recipe(repo, 0).replace("repo =", "repository ="))
    stdout, _ = box.start("mcp-valet", "check").communicate(timeout=240)
    assert "the tool create_issue has no argument repository" in stdout


def test_files_under_one_folder(box: Box, repo: Path) -> None:
    box.write("valet.toml", recipe(repo, 3))
    public, private = box.write("docs/a.md", "public text"), box.write("notes.md", "private text")
    (box.work / "docs/link").symlink_to(private)
    assert json.loads(box.run("mcp-valet", "check", "--json").stdout)["problems"] == []

    assert "public text" in call(box, "files", "read_text_file", {"path": str(public)})
    call(box, "files", "write_file", {"path": f"{box.work}/docs/b.md", "content": "new"})
    assert (box.work / "docs/b.md").read_text() == "new"
    for name in ["notes.md", "docs/../notes.md", "docs/link", "docs/link ", 'docs/link"']:
        arguments = {"path": f"{box.work}/{name}", "content": "changed"}
        assert "must be an absolute path under" in call(box, "files", "write_file", arguments)
    said = call(box, "files", "read_multiple_files", {"paths": [str(public), str(private)]})
    assert "paths must be" in said and "private text" not in said
    assert private.read_text() == "private text"
