"""Spans, as OpenTelemetry's own protobuf definitions read them."""

import json
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from serving import Endpoint, serving

SECRET = "made-up-token-81Kx7w"
TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def call(endpoint: Endpoint, method: str, **params: object) -> dict:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    request = urllib.request.Request(
        endpoint.url, body, {"Authorization": f"Bearer {endpoint.bearer}"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(request, timeout=60) as response:
        return json.load(response)


def test_an_attempt_and_its_calls_are_spans(
    valet: Path, fixture_server: Path, tmp_path: Path
) -> None:
    posts = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posts.append((self.headers, self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{collector.server_port}/v1/traces"
        attempt = {
            "otlp": {"url": url, "headers": {"X-Key": "${secret:key}"}},
            "secrets": {"key": {"value": SECRET}},
            "labels": {"workflow": "nightly", "slip": SECRET},
        }
        server = {"command": str(fixture_server), "deny": ["made-*"]}
        with serving(valet, tmp_path, server, **attempt) as endpoint:
            meta = {"traceparent": f"00-{TRACE}-{PARENT}-01"}
            call(endpoint, "tools/call", name="echo", arguments={"text": "payload"}, _meta=meta)
            call(endpoint, "tools/call", name="fail", _meta={"traceparent": "00-nonsense"})
            call(endpoint, "tools/call", name=SECRET)
            call(endpoint, "resources/read", uri="fixture://public")
        collector.shutdown()

    spans = {}
    for headers, body in posts:
        assert (headers["x-key"], headers["content-type"]) == (SECRET, "application/x-protobuf")
        assert SECRET.encode() not in body and b"payload" not in body
        (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
        assert resource.resource.attributes[0].value.string_value == "mcp-valet"
        spans |= {span.name: span for span in resource.scope_spans[0].spans}
    texts = {
        name: {pair.key: pair.value.string_value for pair in span.attributes}
        for name, span in spans.items()
    }
    root, echo, fail = (
        spans["mcp-valet attempt"],
        spans["tools/call echo"],
        spans["tools/call fail"],
    )
    assert texts[root.name]["mcp_valet.label.workflow"] == "nightly"
    assert (echo.trace_id.hex(), echo.parent_span_id.hex()) == (TRACE, PARENT)
    assert echo.links[0].span_id == root.span_id and echo.kind == echo.SPAN_KIND_SERVER
    assert root.start_time_unix_nano < echo.start_time_unix_nano < echo.end_time_unix_nano
    assert texts[echo.name]["gen_ai.tool.name"] == "echo" and "error.type" not in texts[echo.name]
    assert (fail.trace_id, fail.parent_span_id) == (root.trace_id, root.span_id)
    assert fail.status.code == fail.status.STATUS_CODE_ERROR
    assert texts[fail.name]["error.type"] == "tool_error"
    assert texts["tools/call [redacted:key]"]["mcp_valet.decision"] == "deny"
    assert texts["resources/read"]["mcp.resource.uri"] == "fixture://public"


def test_a_collector_that_never_answers_holds_up_no_call_and_not_the_end(
    valet: Path, fixture_server: Path, tmp_path: Path
) -> None:
    with socket.create_server(("127.0.0.1", 0)) as silent:
        otlp = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}/v1/traces"}
        with serving(valet, tmp_path, {"command": str(fixture_server)}, otlp=otlp) as endpoint:
            call(endpoint, "tools/call", name="get_item")
            held, _ = silent.accept()
            assert "result" in call(endpoint, "tools/call", name="get_item")
        held.close()


def test_a_start_that_lacks_a_secret_has_its_span(valet: Path, tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as collector:
        attempt = {
            "otlp": {"url": f"http://127.0.0.1:{collector.getsockname()[1]}/v1/traces"},
            "secrets": {"key": {"env": "UNSET"}},
            "servers": {
                "s": {"command": "true", "env": {"K": "${secret:key}"}, "default": "allow"}
            },
        }
        command = [valet, "serve", "-c", "-", "--state-dir", tmp_path / "state"]
        line, env = json.dumps(attempt).encode() + b"\n", {"HOME": str(tmp_path)}
        ran = subprocess.run(command, input=line, env=env, capture_output=True, check=False)
        assert b"secret_unresolved" in ran.stdout
        collector.settimeout(10)
        with collector.accept()[0] as posted, posted.makefile("rb") as request:
            assert b"mcp-valet attempt" in request.read()


def test_retry_after_is_kept_and_rejected_spans_count_as_lost(
    valet: Path, fixture_server: Path, tmp_path: Path
) -> None:
    posts, taken = [], threading.Event()
    partly = {"rejected_spans": 1, "error_message": "too old"}

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            posts.append((time.monotonic(), self.rfile.read(int(self.headers["content-length"]))))
            self.send_response({1: 429, 2: 503}.get(len(posts), 200))
            self.send_header("Retry-After", "2")
            self.end_headers()
            if len(posts) == 3:
                self.wfile.write(
                    ExportTraceServiceResponse(partial_success=partly).SerializeToString()
                )
                taken.set()

    with HTTPServer(("127.0.0.1", 0), Collector) as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        attempt = {
            "otlp": {"url": f"http://127.0.0.1:{collector.server_port}/v1/traces"},
            "servers": {"s": {"command": str(fixture_server), "default": "allow"}},
        }
        (tmp_path / "valet.json").write_text(json.dumps(attempt))
        command = [valet, "run", "-c", "valet.json", "--state-dir", tmp_path / "state", "--"]
        command += ["sh", "-c", '"$0" call s get_item; cat', valet]
        env = {"HOME": str(tmp_path / "home"), "PATH": "/usr/bin:/bin"}
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=tmp_path, env=env, **pipes) as run:
            assert taken.wait(60)
            _, stderr = run.communicate("")
        collector.shutdown()

    (first, batch), (second, again), (third, last), (_, end) = posts
    assert batch == again == last != end
    assert second - first >= 2 and third - second >= 2
    assert "rejected 1: too old" in stderr and "1 span" in stderr
