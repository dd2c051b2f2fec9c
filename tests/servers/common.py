"""A small HTTP server on loopback."""

import gzip
import os
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer


def serve(name, answer, certificate=None):
    """Writes its port to the file `name`. `answer(request, body)` gives a status, a body and headers,
    or None to hang up."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(self, gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
            if reply:
                self.send_response(reply[0])
                for header in {"Content-Length": len(reply[1]), **reply[2]}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply[1])

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with open(name + ".new", "w") as file:
        file.write(str(server.server_port))
    os.rename(name + ".new", name)
    server.serve_forever()
