"""Spends half a second of CPU time in each of NumPy, pandas and a function that Numba compiles."""

import time

import numba
import numpy as np
import pandas as pd


@numba.njit
def compiled(values):
    total = 0.0
    for value in values:
        total += value / (1 + total * 1e-9)
    return total


def half_a_second():
    until = time.process_time() + 0.5
    while time.process_time() < until:
        yield


values = np.random.rand(200_000)
table = pd.DataFrame({"value": values, "key": np.arange(len(values)) % 1000})
compiled(values)


# The tests know these lines by their numbers.
for _ in half_a_second(): np.sort(values)
for _ in half_a_second(): table.groupby("key").value.median()
for _ in half_a_second(): compiled(values)
