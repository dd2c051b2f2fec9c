"""cg.py [SIDE [STEPS]]: a conjugate gradient in NumPy, on a dense matrix.

It prints when its start-up, the matrix's set-up and the solve ended, on the monotonic clock.
"""
import sys
import time

import numpy as np


def set_up(side):
    matrix = np.sin(np.random.default_rng(1).random((side, side)))
    matrix += matrix.T
    matrix[np.diag_indices(side)] += side / 40
    return matrix, np.ones(side)


def solve(matrix, right, steps):
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    for _ in range(steps):
        product = matrix @ direction
        before = residual @ residual
        alpha = before / (direction @ product)
        x += alpha * direction
        residual -= alpha * product
        direction = residual + (residual @ residual) / before * direction
    return x


side, steps = (int(word) for word in (sys.argv[1:] + ["5000", "200"][len(sys.argv) - 1:]))
ends = [time.monotonic()]
system = set_up(side)
ends.append(time.monotonic())
solve(*system, steps)
print(*ends, time.monotonic())
