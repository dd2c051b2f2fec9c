"""relay.py NAME PORT CERTIFICATE: puts TLS in front of ClickHouse, and loses the reply to every
other insert of samples, after the server has taken it."""

import http.client
import itertools
import sys

from common import serve

inserts = itertools.count()


def answer(request, body):
    server = http.client.HTTPConnection("127.0.0.1", int(sys.argv[2]))
    server.request("POST", request.path, body, {name: request.headers[name] for name in ["Authorization"] if name in request.headers})
    reply = server.getresponse()
    if "samples" in request.path and reply.status == 200 and next(inserts) % 2 == 0:
        print("lost a reply", flush=True)
        return None
    return reply.status, reply.read(), {}


serve(sys.argv[1], answer, sys.argv[3])
