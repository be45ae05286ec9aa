"""An HTTP relay on loopback in front of a store. It keeps a record of requests, and can delay, refuse or cut them."""

import http.client
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import urlsplit

DROP = "drop"
"""The connection closes, and the store never sees the request."""
LOSE_REPLY = "lose reply"
"""The store does as it is asked, and then the connection closes."""


class Refusal(NamedTuple):
    status: int
    code: str
    message: str = "Planted."


class Cut(NamedTuple):
    """The reply ends after so many bytes of its body."""

    after_bytes: int


@dataclass
class Request:
    method: str
    path: str
    headers: http.client.HTTPMessage
    reply_bytes: int = 0


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(request := Request(self.command, self.path, self.headers))
        fate = self.server.decide(request)
        self.close_connection = fate in (DROP, LOSE_REPLY) or isinstance(fate, Cut)
        if fate == DROP:
            return
        status, headers, reply = _refused(fate) if isinstance(fate, Refusal) else self.ask_the_store(body)
        if fate == LOSE_REPLY:
            return
        reply = b"" if self.command == "HEAD" else reply[: fate.after_bytes if isinstance(fate, Cut) else None]
        request.reply_bytes = len(reply)
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() not in ("connection", "transfer-encoding"):
                self.send_header(name, value)
        if not any(name.lower() == "content-length" for name, _ in headers):
            self.send_header("Content-Length", str(len(reply)))
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(reply)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay  # noqa: N815

    def ask_the_store(self, body):
        store = http.client.HTTPConnection(self.server.upstream)
        try:
            store.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
            reply = store.getresponse()
            return reply.status, reply.getheaders(), reply.read()
        finally:
            store.close()

    def log_message(self, *_):
        pass


def _refused(refusal):
    body = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>".encode()
    return refusal.status, [("Content-Length", str(len(body))), ("x-amz-request-id", "R123")], body


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def http_relay(endpoint):
    """Its `decide` takes a Request, and returns DROP, LOSE_REPLY, a Refusal, a Cut, or None to pass it on."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.upstream, server.requests, server.decide = urlsplit(endpoint).netloc, [], lambda _: None
        server.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
