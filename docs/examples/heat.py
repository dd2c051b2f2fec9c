"""Diffuses heat over a plate. It has two faults of memory for the guide to find."""

import numpy as np

SIZE = 600
history = []
flow = np.zeros((SIZE - 2, SIZE - 2))


def step(plate):
    np.add(plate[:-2, 1:-1], plate[2:, 1:-1], out=flow)
    np.add(flow, plate[1:-1, :-2], out=flow)
    np.add(flow, plate[1:-1, 2:], out=flow)
    np.divide(flow, 4, out=plate[1:-1, 1:-1])


def remember(plate):
    history.append(plate[::4, ::4].copy())


def spread_of_history():
    return np.stack(history).std()


plate = np.zeros((SIZE, SIZE))
plate[0] = 100
for _ in range(2000):
    step(plate)
    remember(plate)
print(spread_of_history())
