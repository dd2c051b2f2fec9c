"""receiver.py NAME: takes Pyroscope's pushes within its default limits, and OTLP. It prints a line
for each profile. Of each protocol's requests, the second is told to retry; with the header
`X-Refuse`, all get 400, or a partial success if it says `partly`."""

import base64
import collections
import gzip
import json
import re
import sys
import time

from common import serve
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)

requests, not_before = collections.Counter(), {}


def varints(data):
    value = shift = 0
    for byte in data:
        value, shift = value | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield value
            value = shift = 0


def fields(message):
    found, rest = collections.defaultdict(list), iter(message)
    numbers = varints(rest)
    for key in numbers:
        value = next(numbers)
        found[key >> 3].append(bytes(next(rest) for _ in range(value)) if key & 7 == 2 else value)
    return found


def pyroscope(request, body):
    assert len(body) <= 2_000_000 and request.headers["X-Scope-OrgID"] == "tenant"
    for series in json.loads(body)["series"]:
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"]) <= 30 and labels["__name__"] == "process_cpu"
        assert all(re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", name) for name in labels) and "pid" not in labels
        for sample in series["samples"]:
            plain = gzip.decompress(base64.b64decode(sample["rawProfile"]))
            profile = fields(plain)
            strings, samples = [text.decode() for text in profile[6]], [fields(own) for own in profile[2]]
            assert len(plain) <= 4 << 20 and len(samples) <= 16_000 and time.time() - profile[9][0] / 1e9 < 3600
            assert not any("-" in strings[fields(kind)[1][0]] for kind in profile[1]) and not any(own[3] for own in samples)
            assert all(fields(entry)[1] for table in (3, 4, 5) for entry in profile[table])
            yield labels["service_name"], sum(next(varints(own[2][0])) for own in samples)


def otlp(request, body):
    assert len(body) <= 4 << 20 and request.headers["Content-Type"] == "application/x-protobuf"
    message = ExportProfilesServiceRequest.FromString(body)
    assert message.dictionary.string_table[0] == "" and not message.dictionary.stack_table[0].location_indices
    assert len(set(message.dictionary.string_table)) == len(message.dictionary.string_table)
    for resource in message.resource_profiles:
        facts = {fact.key: fact.value.string_value for fact in resource.resource.attributes}
        assert facts["host.name"]
        yield facts["service.name"], sum(sample.values[0] for sample in resource.scope_profiles[0].profiles[0].samples)


def answer(request, body):
    read = {"/push.v1.PusherService/Push": pyroscope, "/v1development/profiles": otlp}[request.path]
    requests[read] += 1
    if request.headers["X-Refuse"]:
        print("refused", hash(body), flush=True)
        if request.headers["X-Refuse"] == "partly":
            part = {"rejected_profiles": 1, "error_message": "over the quota"}
            return 200, ExportProfilesServiceResponse(partial_success=part).SerializeToString(), {}
        return 400, b"no", {}
    if requests[read] == 2:
        not_before[read] = time.monotonic() + 1
        return 429, b"later", {"Retry-After": 1}
    try:
        assert time.monotonic() >= not_before.get(read, 0)
        for service, weight in list(read(request, body)):
            print(read.__name__, service, weight, flush=True)
    except AssertionError as error:
        print("broken", error.__traceback__.tb_next and error.__traceback__.tb_next.tb_lineno, flush=True)
        return 400, b"over a limit", {}
    return 200, b"", {}


serve(sys.argv[1], answer)
