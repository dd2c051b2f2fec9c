"""Stands for a service with a steady load. After 40 seconds it begins to validate its orders."""

import json
import re
import time

ORDER = json.dumps([{"item": f"part-{number}", "count": number} for number in range(2000)])


def parse(text):
    return json.loads(text)


def validate(order):
    return all(re.fullmatch(r"part-\d+", line["item"]) for line in order)


def render(order):
    return "\n".join(f"{line['count']:5} {line['item']}" for line in order)


start = time.monotonic()
for request in range(8000):
    order = parse(ORDER)
    if request >= 4000:
        validate(order)
    render(order)
    time.sleep(max(0, start + request / 100 - time.monotonic()))
