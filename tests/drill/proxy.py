"""A relay on loopback in front of MinIO, which sees each request and can spoil it."""

import re
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

PASS, DROP, LOSE_REPLY = "pass", "drop", "lose reply"
_REQUEST = re.compile(rb"(GET|PUT|POST|HEAD|DELETE) (/\S*) HTTP/1\.1\r\n")


def refusal(status, code):
    body = f"<Error><Code>{code}</Code><Message>Planted.</Message></Error>"
    return f"HTTP/1.1 {status} Planted\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()


def passing(_method, _path):
    return PASS


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(self.server.upstream) as store:
            for each in (store, self.request):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            fate = PASS
            while data := (source := select.select([self.request, store], [], [])[0][0]).recv(1 << 20):
                if source is store:
                    if fate == LOSE_REPLY and not data.startswith(b"HTTP/1.1 100"):
                        return
                    self.request.sendall(data)
                    continue
                if request := _REQUEST.match(data):
                    fate = self.server.decide(request[1].decode(), request[2].decode())
                if fate not in (PASS, LOSE_REPLY):
                    self.request.sendall(b"" if fate == DROP else fate)
                    return
                store.sendall(data)


@contextmanager
def relay(port):
    """Its `decide` takes a request's method and path, and returns one of the three fates or a refusal."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay, bind_and_activate=False) as server:
        server.upstream, server.decide = ("127.0.0.1", port), passing
        server.daemon_threads, server.request_queue_size = True, 128
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
