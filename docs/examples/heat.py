"""Diffuses heat over a plate. It has two faults of memory for the guide to find."""

import numpy as np

SIZE = 700
history = []


def step(plate):
    inner = plate[1:-1, 1:-1]
    inner += 0.2 * (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:] - 4 * inner)


def remember(plate):
    history.append(plate[::4, ::4].copy())


def spread_of_history():
    return np.stack(history).std()


plate = np.zeros((SIZE, SIZE))
plate[0] = 100
for _ in range(1500):
    step(plate)
    remember(plate)
print(spread_of_history())
