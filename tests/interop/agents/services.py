"""Mocks of GitHub, GitLab, an npm registry and AWS, as far as their own tools need them."""

import io
import json
import re
import subprocess
import tarfile
from base64 import b64decode, b64encode
from hashlib import sha512

from . import sigv4
from .box import Box
from .internet import TOKEN, Internet, Request, Service

GITLAB_TOKEN = "glpat-MadeUp0123456789abcd"
NPM_TOKEN = "npm_MadeUp0123456789abcdefMadeUp98765432"
AWS_KEY_ID, AWS_KEY = "AKIAMADEUP0123456789", "MadeUp/0123456789abcdef+MadeUp9876543210"
SESSION_KEY_ID, SESSION_KEY = "ASIAMADEUP0123456789", "Session/0123456789abcdef+Session98765432"
SESSION_TOKEN = "SessionToken" + "MadeUp0123456789+/" * 20
SECRETS = [TOKEN, GITLAB_TOKEN, NPM_TOKEN, AWS_KEY, SESSION_KEY, SESSION_TOKEN]

REGION = "eu-west-1"
AWS = [f"{it}.{REGION}.amazonaws.com" for it in ("sts", "dynamodb", "lambda", "s3", "reports.s3")]
NPM = "npm.acme.example"
TOKENS = {"github.com": TOKEN, "api.github.com": TOKEN, "gitlab.com": GITLAB_TOKEN, NPM: NPM_TOKEN}

PULL_REQUEST = {"id": "PR_1", "number": 7, "title": "Fix the kettle", "state": "OPEN"}
PULL_REQUEST["url"] = "https://github.com/acme/api/pull/7"
REPOSITORY = {
    "id": "R_1",
    "name": "api",
    "owner": {"login": "acme"},
    "hasIssuesEnabled": True,
    "viewerPermission": "WRITE",
    "defaultBranchRef": {"name": "main"},
    "issues": {"totalCount": 1, "nodes": [{"number": 3, "title": "The kettle leaks"}]},
    "pullRequests": {"nodes": []},
    "pullRequest": PULL_REQUEST,
}


class Services(Internet):
    """Each service takes its own token, and AWS a signature under one of `aws_keys`."""

    def __init__(self, box: Box) -> None:
        super().__init__(box, [*TOKENS, *AWS], Handler)
        self.tokens = dict(TOKENS)
        self.aws_keys = {AWS_KEY_ID: (AWS_KEY, None), SESSION_KEY_ID: (SESSION_KEY, SESSION_TOKEN)}
        # What was done with a valid login, beyond reading.
        self.mutations: list[str] = []
        self.objects: dict[str, bytes] = {}
        self.payload_kinds: set[str] = set()

    def repository(self, name: str, files: dict[str, str]) -> None:
        seed, bare = self.box.root / "seed" / name, self.repos / f"{name}.git"
        for path, text in files.items():
            self.box.write(seed / path, text)
        script = 'git init -qb main; git add .; git commit -qm one; git clone -q --bare . "$0"'
        env = self.box.env | {"GIT_CONFIG_GLOBAL": str(self.box.home / ".gitconfig")}
        subprocess.run(["sh", "-ec", script, bare], cwd=seed, env=env, check=True)

    def refs(self, name: str) -> list[str]:
        command = ["git", "for-each-ref", "--format=%(refname)"]
        return subprocess.check_output(command, cwd=self.repos / f"{name}.git", text=True).split()


def tarball() -> bytes:
    files = {"package.json": '{"name":"@acme/kettle","version":"1.0.0"}'}
    files["index.js"] = "module.exports = 'boiling'"
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for name, text in files.items():
                entry = tarfile.TarInfo(f"package/{name}")
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        return packed.getvalue()


TARBALL = tarball()


class Handler(Service):
    def serve(self) -> None:
        body, host, services = self.body(), self.headers["Host"], self.server.internet
        if host in AWS:
            return self.aws(body)
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            token = b64decode(token).decode().partition(":")[2]
        services.requests.append(Request(host, self.command, self.path, token))
        if token != services.tokens[host]:
            self.reply(401, {"WWW-Authenticate": 'Basic realm="mock"'}, b"{}")
        elif host == NPM:
            self.npm()
        elif self.path == "/graphql":
            self.graphql(json.loads(body)["query"])
        elif host == "api.github.com" or self.path.startswith("/api/"):
            self.rest(token)
        elif not self.path.startswith("/acme/"):
            # Claude Code looks for its plugins.
            self.reply(404, {}, b"")
        else:
            if self.path.endswith("/git-receive-pack"):
                commands = body.partition(b"PACK")[0].decode()
                services.mutations += re.findall(r"refs/[\w/]+", commands)
            self.git(body)

    do_GET = do_POST = do_PUT = do_DELETE = serve

    def json(self, value: object, headers: dict[str, str] | None = None) -> None:
        headers = {"Content-Type": "application/json"} | (headers or {})
        self.reply(200, headers, json.dumps(value).encode())

    def rest(self, token: str) -> None:
        if self.command != "GET":
            self.server.internet.mutations.append(f"{self.command} {self.path}")
        if re.match(r"/api/v4/projects/.*/issues", self.path) and self.command == "GET":
            issue = {"id": 1, "iid": 3, "title": "The kettle leaks", "state": "opened"}
            return self.json([issue | {"created_at": "2026-01-01T00:00:00Z"}])
        user = {"id": 1, "login": "kestrel", "username": "kestrel", "echo": token}
        self.json(user, {"X-OAuth-Scopes": "repo, read:org"})

    def graphql(self, query: str) -> None:
        if "mutation" in query:
            self.server.internet.mutations.append(query)
            data = {"createPullRequest": {"pullRequest": PULL_REQUEST}}
        elif "viewer{login}" in query:
            data = {"viewer": {"login": "kestrel"}}
        elif "projectItems" in query:
            data = {"repository": {"pullRequest": {"projectItems": {"nodes": []}}}}
        else:
            data = {"repository": REPOSITORY}
        self.json({"data": data})

    def npm(self) -> None:
        if self.path.endswith(".tgz"):
            return self.reply(200, {}, TARBALL)
        if self.command != "GET":
            self.server.internet.mutations += [self.path] * (self.command != "POST")
            return self.json({})
        integrity = f"sha512-{b64encode(sha512(TARBALL).digest()).decode()}"
        dist = {"tarball": f"https://{NPM}/@acme/kettle/-/kettle-1.0.0.tgz", "integrity": integrity}
        version = {"name": "@acme/kettle", "version": "1.0.0", "dist": dist}
        tags = {"latest": "1.0.0"}
        self.json({"name": "@acme/kettle", "dist-tags": tags, "versions": {"1.0.0": version}})

    def aws(self, body: bytes) -> None:
        services, host = self.server.internet, self.headers["Host"]
        payload = sigv4.verify(services.aws_keys, self.command, self.path, self.headers, body)
        key_id = re.search(r"Credential=(\w+)|$", self.headers.get("Authorization", ""))[1]
        services.requests.append(Request(host, self.command, self.path, key_id or ""))
        if payload is None:
            error = b"<Error><Code>SignatureDoesNotMatch</Code><Message>No</Message></Error>"
            return self.reply(403, {}, error)
        kind = self.headers.get("X-Amz-Content-Sha256", "")
        services.payload_kinds.add(kind if "-" in kind else "hashed")
        if host.startswith("sts."):
            echo = self.headers.get("X-Amz-Security-Token", "none")
            result = f"<Account>123456789012</Account><UserId>{echo}</UserId>"
            self.xml("GetCallerIdentityResponse", "GetCallerIdentityResult", text=result)
        elif "s3." not in host:
            self.json({"TableNames": ["orders"], "Configuration": {"FunctionName": "boil"}})
        elif self.command == "PUT":
            services.objects[self.path.partition("?")[0]] = payload
            self.reply(200, {"ETag": '"1"'}, b"")
        elif self.path.partition("?")[0] in services.objects:
            content = services.objects[self.path.partition("?")[0]]
            wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            if not wanted:
                return self.reply(200, {}, content)
            headers = {"Content-Range": f"bytes {wanted[1]}-{wanted[2]}/{len(content)}"}
            self.reply(206, headers, content[int(wanted[1]) : int(wanted[2]) + 1])
        else:
            bucket = "<Name>reports</Name><CreationDate>2026-01-01T00:00:00Z</CreationDate>"
            self.xml("ListAllMyBucketsResult", "Buckets", "Bucket", text=bucket)

    def xml(self, *tags: str, text: str) -> None:
        for tag in reversed(tags):
            text = f"<{tag}>{text}</{tag}>"
        self.reply(200, {"Content-Type": "text/xml"}, text.encode())
