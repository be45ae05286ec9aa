"""Servers on loopback that keep what Airflow sends them: mail, StatsD and OpenTelemetry."""

import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler
from itertools import takewhile
from socketserver import BaseRequestHandler, StreamRequestHandler, ThreadingTCPServer, UDPServer


class Mail(StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                data = b"".join(takewhile(lambda each: each != b".\r\n", self.rfile))
                self.server.received.append(message_from_bytes(data, policy=policy.default))
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


class Statsd(BaseRequestHandler):
    def handle(self):
        self.server.received += self.request[0].decode().splitlines()


class Otlp(BaseHTTPRequestHandler):
    def do_POST(self):
        from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

        request = ExportMetricsServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        scopes = (scope for each in request.resource_metrics for scope in each.scope_metrics)
        self.server.received += [metric for scope in scopes for metric in scope.metrics]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(handler):
    with (UDPServer if handler is Statsd else ThreadingTCPServer)(("127.0.0.1", 0), handler) as server:
        server.received, server.port = [], server.server_address[1]
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
