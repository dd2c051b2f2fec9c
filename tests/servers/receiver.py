"""receiver.py PORT_FILE: takes Pyroscope's pushes within its default limits, and OTLP.

It prints `PROTOCOL SERVICE WEIGHT NAME` for each profile, and `broken` for a request that breaks a rule.
Of each protocol's requests, the second is told to retry. With the header `X-Refuse`, all get 400,
or a partial success if the header says `partly`.
"""

import base64
import collections
import gzip
import json
import re
import sys
import time
import traceback

import pprof
from common import Reply, serve
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)

request_counts = collections.Counter()
# When each protocol may retry, on the monotonic clock.
retry_times = {}


def pprof_weight(encoded):
    """Checks one of Pyroscope's profiles, and returns the sum of its samples' first values."""
    assert len(encoded) <= 4 << 20
    profile = pprof.fields(encoded)
    assert time.time() - profile[pprof.TIME_NANOS][0] / 1e9 < 3600
    strings = [text.decode() for text in profile[pprof.STRING_TABLE]]
    for sample_type in profile[pprof.SAMPLE_TYPE]:
        assert "-" not in strings[pprof.fields(sample_type)[pprof.TYPE][0]]
    for table in (pprof.MAPPING, pprof.LOCATION, pprof.FUNCTION):
        # An id of 0 is left out of the message.
        assert all(pprof.fields(entry)[pprof.ID] for entry in profile[table])
    samples = [pprof.fields(sample) for sample in profile[pprof.SAMPLE]]
    assert len(samples) <= 16_000
    assert not any(sample[pprof.LABEL] for sample in samples)
    return sum(next(pprof.varints(sample[pprof.VALUE][0])) for sample in samples)


def pyroscope(request, body):
    """Checks a push, and yields each profile's service, weight and name."""
    assert len(body) <= 2_000_000
    assert request.headers["X-Scope-OrgID"] == "tenant"
    for series in json.loads(body)["series"]:
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"]) <= 30
        assert re.fullmatch("[a-z_]+", labels["__name__"])
        assert all(re.fullmatch("[a-zA-Z_][a-zA-Z0-9_]*", name) for name in labels)
        assert "pid" not in labels
        for sample in series["samples"]:
            encoded = gzip.decompress(base64.b64decode(sample["rawProfile"]))
            yield labels["service_name"], pprof_weight(encoded), labels["__name__"]


def otlp(request, body):
    """Checks an export request, and yields each profile's service, weight and name."""
    assert len(body) <= 4 << 20
    assert request.headers["Content-Type"] == "application/x-protobuf"
    message = ExportProfilesServiceRequest.FromString(body)
    dictionary = message.dictionary
    assert dictionary.string_table[0] == ""
    assert not dictionary.stack_table[0].location_indices
    assert len(set(dictionary.string_table)) == len(dictionary.string_table)
    for resource in message.resource_profiles:
        attributes = {pair.key: pair.value.string_value for pair in resource.resource.attributes}
        assert attributes["host.name"]
        for profile in resource.scope_profiles[0].profiles:
            weight = sum(sample.values[0] for sample in profile.samples)
            name = dictionary.string_table[profile.sample_type.type_strindex]
            yield attributes["service.name"], weight, name


PROTOCOLS = {"/push.v1.PusherService/Push": pyroscope, "/v1development/profiles": otlp}


def refuse(how, body):
    # The hash shows whether a refused request is sent again.
    print("refused", hash(body), flush=True)
    if how != "partly":
        return Reply(400, b"no")
    rejection = {"rejected_profiles": 1, "error_message": "over the quota"}
    return Reply(200, ExportProfilesServiceResponse(partial_success=rejection).SerializeToString())


def answer(request, body):
    protocol = PROTOCOLS[request.path]
    request_counts[protocol] += 1
    if request.headers["X-Refuse"]:
        return refuse(request.headers["X-Refuse"], body)
    if request_counts[protocol] == 2:
        retry_times[protocol] = time.monotonic() + 1
        return Reply(429, b"later", {"Retry-After": 1})
    try:
        assert time.monotonic() >= retry_times.get(protocol, 0)
        profiles = list(protocol(request, body))
    except AssertionError:
        print("broken", traceback.format_exc(), flush=True)
        return Reply(400, b"over a limit")
    for profile in profiles:
        print(protocol.__name__, *profile, flush=True)
    return Reply(200)


serve(sys.argv[1], answer)
