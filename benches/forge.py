"""git over HTTPS for the benchmark of a lent login: `git http-backend`, with streamed bodies."""

import os
import ssl
import subprocess
import sys
from base64 import b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOGIN = b64encode(f"x-access-token:{os.environ['TOKEN']}".encode()).decode()


class Forge(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self) -> None:
        if self.headers["Authorization"] != f"Basic {LOGIN}":
            self.wfile.write(
                b"HTTP/1.1 401 \r\nWWW-Authenticate: Basic\r\nContent-Length: 0\r\n\r\n"
            )
            return
        path, _, query = self.path.partition("?")
        env = os.environ | {
            "GIT_PROJECT_ROOT": os.getcwd(),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "bench",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        pipe = subprocess.PIPE
        with subprocess.Popen(["git", "http-backend"], stdin=pipe, stdout=pipe, env=env) as git:
            assert git.stdin and git.stdout
            git.stdin.write(self.rfile.read(int(self.headers.get("Content-Length", 0))))
            if "Transfer-Encoding" in self.headers:
                while size := int(self.rfile.readline(), 16):
                    git.stdin.write(self.rfile.read(size + 2)[:-2])
                self.rfile.readline()
            git.stdin.close()
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n")
            for line in git.stdout:
                self.wfile.write(line)
                if line == b"\r\n":
                    break
            while piece := git.stdout.read(1 << 16):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = serve

    def log_message(self, format: str, *args: object) -> None:
        pass


if __name__ == "__main__":
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("leaf", "leaf.key")
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Forge)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    server.serve_forever()
