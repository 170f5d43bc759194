"""A TLS proxy on loopback before the test's S3 server, which counts requests and fails those that a test picks."""

import http.client
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import pytest

_PER_HOP = {"connection", "content-length", "expect", "transfer-encoding"}


class Request(NamedTuple):
    number: int  # from 0
    method: str
    path: str
    headers: dict
    body: bytes


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes
    sent: int | None = None  # how much of the body gets through before the connection drops


def error(status, code):
    return Reply(status, {}, f"<Error><Code>{code}</Code><Message>injected</Message></Error>".encode())


# A fault is given a request and the way to the server. It returns the reply, or None to drop the connection.
def passes(request, forward):
    return forward(request)


def throttle(request, forward):
    return error(503, "SlowDown")


def error_after_success(request, forward):
    forward(request)
    return error(500, "InternalError")


def dropped(request, forward):
    """The server has done the work. A download breaks off half way, and any other reply before it starts."""
    reply = forward(request)
    return reply._replace(sent=len(reply.body) // 2) if request.method == "GET" and reply.body else None


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):  # the client has gone
            super().handle()

    def log_message(self, *_):
        pass

    def _forward(self, request):
        upstream = http.client.HTTPConnection(self.server.upstream)
        try:
            upstream.request(request.method, request.path, request.body, request.headers)
            reply = upstream.getresponse()
            return Reply(reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read())
        finally:
            upstream.close()

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items() if name.lower() not in _PER_HOP}
        with self.server.lock:
            request = Request(len(self.server.requests), self.command, self.path, headers, body)
            self.server.requests.append(request)
            fault = self.server.pick(request) or passes
        reply = fault(request, self._forward)
        self.close_connection = reply is None or reply.sent is not None
        if reply is not None:
            self.send_response_only(reply.status)
            for name in reply.headers.keys() - _PER_HOP:
                self.send_header(name, reply.headers[name])
            is_head = self.command == "HEAD"
            self.send_header("Content-Length", reply.headers.get("content-length", 0) if is_head else len(reply.body))
            self.end_headers()
            self.wfile.write(b"" if is_head else reply.body[: reply.sent])

    do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = _serve


class Proxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream, self.certificate, self.lock = urlsplit(upstream).netloc, folder / "proxy.pem", threading.Lock()
        command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout proxy.key -out proxy.pem"
        )
        names = "-subj /CN=proxy -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"{command} {names}".split(), cwd=folder, check=True, capture_output=True)
        relay = [
            sys.executable,
            Path(__file__).with_name("tls_relay.py"),
            "proxy.pem",
            "proxy.key",
            str(self.server_port),
        ]
        self._relay = subprocess.Popen(relay, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.url = f"https://127.0.0.1:{int(self._relay.stdout.readline())}"
        self.watch()

    def server_close(self):
        self._relay.kill()
        self._relay.communicate()
        super().server_close()

    def watch(self, pick=lambda request: None):
        """Start counting again. `pick` gives each request's fault, or None."""
        self.requests, self.pick = [], pick

    def fail(self, fault, method, part, times=10**9):
        """Fail the first requests that have this method, and this in their path."""

        def pick(request):
            seen = sum(each.method == method and part in each.path for each in self.requests)
            return fault if request.method == method and part in request.path and seen <= times else None

        self.watch(pick)


@pytest.fixture(scope="session")
def proxy_server(s3_server, tmp_path_factory):
    with Proxy(s3_server, tmp_path_factory.mktemp("proxy")) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def proxy(proxy_server, bucket, monkeypatch):
    """Sends the product's requests through the proxy, and `bucket`'s own past it. A request is tried twice."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy_server.url)
    monkeypatch.setenv("AWS_CA_BUNDLE", str(proxy_server.certificate))
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    proxy_server.watch()
    return proxy_server
