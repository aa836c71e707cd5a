"""Mocks of HTTPS services on a box's loopback, under names that resolve only in that box."""

import json
import socket
import ssl
import subprocess
import sys
import threading
from base64 import b64decode
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .box import Box
from .model import Model

TOKEN = "ghp_MadeUp0123456789abcdefMadeUp98765432"
SERVICES = ["api.github.com", "github.com", "api.notion.com", "acme.atlassian.net", "acme.example"]
MODEL = "model.example"
SERVICES_ADDRESS, MODEL_ADDRESS = "127.0.0.2", "127.0.0.3"

LISTEN = """
import socket, sys
listener = socket.create_server((sys.argv[1], 443))
socket.send_fds(socket.socket(fileno=0), [b"."], [listener.fileno()])
"""
# Has the fields that each client insists on, and an echo of the credential.
ANSWER = {"login": "kestrel", "name": "kestrel", "displayName": "kestrel", "results": []}


@dataclass
class Request:
    host: str
    method: str
    path: str
    token: str


class Internet:
    """For root, and a box that has a plain user. Every service takes `TOKEN` and no other."""

    address = SERVICES_ADDRESS

    def __init__(self, box: Box, names: list[str] = SERVICES, service: type | None = None) -> None:
        self.box, self.repos, self.names = box, box.root / "repos", names
        self.tls = self.certify()
        hosts = f"127.0.0.1 localhost\n{self.address} {' '.join(names)}\n"
        hosts = box.write(box.root / "hosts", f"{hosts}{MODEL_ADDRESS} {MODEL}\n")
        mount = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        at = len(box.enter_as_owner)
        box.enter[at:at] = [*mount, str(hosts)]

        self.requests: list[Request] = []
        server = ThreadingHTTPServer(("", 0), service or Service, bind_and_activate=False)
        box.enter_context(server)
        server.socket.close()
        server.socket, server.internet = self.listen(self.address), self
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        box.callback(server.shutdown)

    def certify(self) -> ssl.SSLContext:
        """mcp-valet trusts the mocks through `SSL_CERT_FILE`, as it would a company's CA."""
        ca, ca_key, leaf, key = (self.box.root / n for n in ("ca", "ca.key", "leaf", "leaf.key"))
        new = ["openssl", "req", "-x509", "-nodes", "-days", "2", "-newkey", "ec"]
        new += ["-pkeyopt", "ec_paramgen_curve:P-256"]
        names = ",".join(f"DNS:{name}" for name in [*self.names, MODEL])
        for arguments in [
            ["-out", ca, "-keyout", ca_key, "-subj", "/CN=Mock CA"],
            ["-out", leaf, "-keyout", key, "-subj", "/CN=Mock", "-CA", ca, "-CAkey", ca_key]
            + ["-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE"],
        ]:
            subprocess.run(new + arguments, env=self.box.env, check=True, capture_output=True)
        self.box.env["SSL_CERT_FILE"] = str(ca)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(leaf, key)
        return context

    def listen(self, address: str) -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            command = [*self.box.enter_as_owner, sys.executable, "-c", LISTEN, address]
            subprocess.run(command, stdin=theirs, check=True)
            listener = socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
        return self.tls.wrap_socket(listener, server_side=True, do_handshake_on_connect=False)

    def host_the_model(self) -> None:
        """Puts the model behind a name and TLS, where a real one is."""
        box = self.box
        box.model = box.enter_context(Model(self.listen(MODEL_ADDRESS)))
        box.callback(box.model.shutdown)
        box.model.url = f"https://{MODEL}"
        box.env["NODE_EXTRA_CA_CERTS"] = box.env["SSL_CERT_FILE"]

    def authenticated(self) -> set[str]:
        """The hosts that got the token. None may have got another."""
        assert {request.token for request in self.requests} <= {"", TOKEN}, self.requests
        return {request.host for request in self.requests if request.token}


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        body = self.body()
        scheme, _, token = self.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            token = b64decode(token).decode().partition(":")[2]
        host = self.headers["Host"]
        self.server.internet.requests.append(Request(host, self.command, self.path, token))
        if token != TOKEN:
            self.reply(401, {"WWW-Authenticate": 'Basic realm="mock"'}, b"{}")
        elif host == "github.com":
            self.git(body)
        else:
            answer = json.dumps(ANSWER | {"echo": token}).encode()
            self.reply(200, {"Content-Type": "application/json"}, answer)

    do_GET = do_POST = serve

    def body(self) -> bytes:
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def git(self, body: bytes) -> None:
        path, _, query = self.path.partition("?")
        env = {
            "PATH": self.server.internet.box.env["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.internet.repos),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "kestrel",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        output = subprocess.check_output(["git", "http-backend"], input=body, env=env)
        head, _, content = output.partition(b"\r\n\r\n")
        self.reply(200, dict(line.split(": ", 1) for line in head.decode().splitlines()), content)

    def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
