"""Reads as much of pprof's protobuf as the receiver checks."""

import collections

LENGTH_DELIMITED = 2

# The numbers of the fields of `Profile`.
SAMPLE_TYPE = 1
SAMPLE = 2
MAPPING = 3
LOCATION = 4
FUNCTION = 5
STRING_TABLE = 6
TIME_NANOS = 9
PERIOD_TYPE = 11
# Of `Sample`.
VALUE = 2
LABEL = 3
# Of `ValueType`.
TYPE = 1
UNIT = 2
# Of `Mapping`, `Location` and `Function`.
ID = 1


def varints(data):
    value = 0
    shift = 0
    for byte in data:
        value |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            yield value
            value = 0
            shift = 0


def fields(message):
    """Maps each field's number to its values, which are integers or bytes."""
    found = collections.defaultdict(list)
    # Both iterators advance through the same bytes.
    rest = iter(message)
    numbers = varints(rest)
    for key in numbers:
        value = next(numbers)
        if key & 7 == LENGTH_DELIMITED:
            value = bytes(next(rest) for _ in range(value))
        found[key >> 3].append(value)
    return found
