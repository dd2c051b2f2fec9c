"""Reads the exports in the files `otlp`, `csv`, `svg` and `firefox` with other people's parsers, and
prints totals from each as JSON."""

import csv
import json
from xml.etree import ElementTree

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)


def otlp_self_cost(function):
    request = ExportProfilesServiceRequest.FromString(open("otlp", "rb").read())
    tables = request.dictionary
    cost = 0
    for sample in request.resource_profiles[0].scope_profiles[0].profiles[0].samples:
        stack = tables.stack_table[sample.stack_index]
        leaf = tables.location_table[stack.location_indices[0]].lines[0]
        if tables.string_table[tables.function_table[leaf.function_index].name_strindex] == function:
            cost += sample.values[0]
    return cost


def svg_total():
    """The root's title is like `all (1,000 ns, 100%)`."""
    titles = ElementTree.parse("svg").iter("{http://www.w3.org/2000/svg}title")
    root = next(title.text for title in titles if title.text.startswith("all "))
    return float(root.split("(")[1].split()[0].replace(",", ""))


thread = json.load(open("firefox"))["threads"][0]
totals = {
    "otlp_sixty": otlp_self_cost("sixty"),
    "csv_total": sum(int(row["sampled cpu-clock"]) for row in csv.DictReader(open("csv"))),
    "svg_total": svg_total(),
    "firefox_samples": sum(thread["samples"]["weight"]),
    "firefox_markers": thread["markers"]["length"],
}
print(json.dumps(totals))
