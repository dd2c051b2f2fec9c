"""A small HTTP server on loopback."""

import gzip
import os
import ssl
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)


def serve(port_file, answer, certificate=None):
    """Serves POST requests for ever, and writes its port to `port_file` once it listens.

    `answer(request, body)` returns a `Reply`, or None to hang up without one.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers.get("Content-Encoding") == "gzip":
                body = gzip.decompress(body)
            reply = answer(self, body)
            if reply is None:
                return
            self.send_response(reply.status)
            self.send_header("Content-Length", len(reply.body))
            for name, value in reply.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.body)

        def log_message(self, *_):
            pass

    # An agent opens more connections at once than the default lets wait.
    HTTPServer.request_queue_size = 64
    server = HTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    # A test waits for the file, so it must never be there half written.
    with open(port_file + ".new", "w") as file:
        file.write(str(server.server_port))
    os.rename(port_file + ".new", port_file)
    server.serve_forever()
