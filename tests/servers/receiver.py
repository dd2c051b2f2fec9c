"""receiver.py PORT_FILE: takes pushes and OTLP by the rules and the default limits of Pyroscope.

It prints `PROTOCOL SERVICE WEIGHT TYPE` for each profile that it keeps, and `broken` for one that breaks a
rule. As Pyroscope does, it takes or refuses each profile of a request by itself. Of each protocol's
profiles, the second is told to retry. The service `unwelcome` is over the limit of series. With the header `X-Refuse`, all get 400, or a partial success if
the header says `partly`.
"""

import base64
import collections
import gzip
import json
import re
import sys
import time
import traceback
from dataclasses import dataclass

import pprof
from common import Reply, serve
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
    ExportProfilesServiceResponse,
)

profile_counts = collections.Counter()
# When each profile that was put off may come again, on the monotonic clock.
retry_times = {}
# The series and the millisecond of each profile so far.
kept = set()


@dataclass
class Profile:
    """What Pyroscope makes of either protocol."""

    labels: dict
    # Each is the type, the unit, the period's type and the period's unit.
    types: list
    time_ns: int
    # For each sample, its first value and its own labels.
    samples: list

    def keys(self):
        """Pyroscope keeps only one profile for each of these."""
        all_labels = {frozenset({**self.labels, **own}.items()) for _, own in self.samples}
        time_ms = self.time_ns // 1_000_000
        return {(labels, kind, time_ms) for labels in all_labels for kind in self.types}

    def check(self):
        assert time.time() - self.time_ns / 1e9 < 3600
        assert len(self.samples) <= 16_000
        assert re.fullmatch("[a-z_]+", self.labels["__name__"])
        assert not any("-" in kind[0] for kind in self.types)
        # It would take this type for a running total, and store only the differences.
        if self.labels["__name__"] == "memory" and self.types[0][0] == "alloc_space":
            assert self.labels["__delta__"] == "false"
        for labels, _, _ in self.keys():
            assert len(labels) <= 30
            for name, value in labels:
                assert re.fullmatch("[a-zA-Z_][a-zA-Z0-9_.]*", name) and len(value.encode()) <= 2048
                assert name not in ("pid", "tid", "process.pid", "thread.id")
        assert kept.isdisjoint(self.keys()), "a series has two profiles at one time"


def read_pprof(encoded, labels):
    assert len(encoded) <= 2 << 20
    profile = pprof.fields(encoded)
    strings = [text.decode() for text in profile[pprof.STRING_TABLE]]

    def names(value_type):
        return tuple(strings[pprof.fields(value_type)[field][0]] for field in (pprof.TYPE, pprof.UNIT))

    for table in (pprof.MAPPING, pprof.LOCATION, pprof.FUNCTION):
        # An id of 0 is left out of the message.
        assert all(pprof.fields(entry)[pprof.ID] for entry in profile[table])
    samples = [pprof.fields(sample) for sample in profile[pprof.SAMPLE]]
    assert not any(sample[pprof.LABEL] for sample in samples)
    period = names(profile[pprof.PERIOD_TYPE][0])
    types = [names(sample_type) + period for sample_type in profile[pprof.SAMPLE_TYPE]]
    values = [(next(pprof.varints(sample[pprof.VALUE][0])), {}) for sample in samples]
    return Profile(labels, types, profile[pprof.TIME_NANOS][0], values)


def pyroscope(request, body):
    """Yields the profiles of a push."""
    assert request.headers["X-Scope-OrgID"] == "tenant"
    for series in json.loads(body)["series"]:
        labels = {label["name"]: label["value"] for label in series["labels"]}
        assert len(labels) == len(series["labels"])
        for sample in series["samples"]:
            yield read_pprof(gzip.decompress(base64.b64decode(sample["rawProfile"])), labels)


def text_of(value):
    return str(value.int_value) if value.HasField("int_value") else value.string_value


def read_otlp(profile, dictionary, attributes):
    """Derives the name, the type and the scale of the values."""
    strings = dictionary.string_table
    kind = [strings[profile.sample_type.type_strindex], strings[profile.sample_type.unit_strindex]]
    period = profile.period_type
    kind += [strings[period.type_strindex], strings[period.unit_strindex]] if profile.period else ["", ""]
    scale = 1
    if kind == ["samples", "count", "cpu", "nanoseconds"]:
        name = "process_cpu"
        kind = ["cpu", "nanoseconds"] * 2
        scale = profile.period
    elif kind == ["off_cpu", "nanoseconds", "", ""]:
        name = "off_cpu"
    else:
        name = kind[2]
    labels = {"__name__": name, "__delta__": "false", "__otel__": "true", **attributes}
    labels["service_name"] = attributes["service.name"]
    samples = []
    for sample in profile.samples:
        own = [dictionary.attribute_table[index] for index in sample.attribute_indices]
        [value] = sample.values
        samples.append((value * scale, {strings[one.key_strindex]: text_of(one.value) for one in own}))
    return Profile(labels, [tuple(kind)], profile.time_unix_nano, samples)


def otlp(request, body):
    """Yields the profiles of an export request."""
    assert len(body) <= 2 << 20
    assert request.headers["Content-Type"] == "application/x-protobuf"
    message = ExportProfilesServiceRequest.FromString(body)
    dictionary = message.dictionary
    assert dictionary.string_table[0] == ""
    assert not dictionary.stack_table[0].location_indices
    assert len(set(dictionary.string_table)) == len(dictionary.string_table)
    for resource in message.resource_profiles:
        attributes = {pair.key: text_of(pair.value) for pair in resource.resource.attributes}
        assert attributes["host.name"]
        for profile in resource.scope_profiles[0].profiles:
            yield read_otlp(profile, dictionary, attributes)


PROTOCOLS = {"/push.v1.PusherService/Push": pyroscope, "/v1development/profiles": otlp}


def refuse(how, body):
    # The hash shows whether a refused request is sent again.
    print("refused", hash(body), flush=True)
    if how != "partly":
        return Reply(400, b"no")
    rejection = {"rejected_profiles": 1, "error_message": "over the quota"}
    return Reply(200, ExportProfilesServiceResponse(partial_success=rejection).SerializeToString())


def take(protocol, profile):
    """Keeps a profile, or returns False if it has to come again."""
    profile.check()
    keys = frozenset(profile.keys())
    profile_counts[protocol] += 1
    if profile_counts[protocol] == 2:
        retry_times[keys] = time.monotonic() + 1
        return False
    assert time.monotonic() >= retry_times.get(keys, 0)
    kept.update(keys)
    weight = sum(value for value, _ in profile.samples)
    kind = ":".join([profile.labels["__name__"], *profile.types[0]])
    print(protocol.__name__, profile.labels["service_name"], weight, kind, flush=True)
    return True


def answer(request, body):
    protocol = PROTOCOLS[request.path]
    if request.headers["X-Refuse"]:
        return refuse(request.headers["X-Refuse"], body)
    try:
        profiles = list(protocol(request, body))
        if any(profile.labels["service_name"] == "unwelcome" for profile in profiles):
            return Reply(429, b"Maximum active series limit exceeded (5000/5000)")
        taken = [take(protocol, profile) for profile in profiles]
    except (AssertionError, KeyError):
        print("broken", traceback.format_exc(), flush=True)
        return Reply(400, b"against a rule")
    return Reply(200) if all(taken) else Reply(429, b"later", {"Retry-After": 1})


serve(sys.argv[1], answer)
