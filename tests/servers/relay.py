"""relay.py PORT_FILE PORT CERTIFICATE: puts TLS in front of the ClickHouse on PORT, and loses the
reply to every other insert of samples, after the server has taken it."""

import http.client
import itertools
import sys

from common import Reply, serve

port_file, clickhouse_port, certificate = sys.argv[1:]
inserts = itertools.count()


def answer(request, body):
    headers = {}
    if "Authorization" in request.headers:
        headers["Authorization"] = request.headers["Authorization"]
    clickhouse = http.client.HTTPConnection("127.0.0.1", int(clickhouse_port))
    clickhouse.request("POST", request.path, body, headers)
    response = clickhouse.getresponse()
    took_samples = "samples" in request.path and response.status == 200
    if took_samples and next(inserts) % 2 == 0:
        print("lost a reply", flush=True)
        return None
    return Reply(response.status, response.read())


serve(port_file, answer, certificate)
