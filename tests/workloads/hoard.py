"""Keeps 80 MiB at line 8, and holds 160 MiB for a moment at line 12."""
import numpy

kept = []


def archive():
    kept.append(numpy.ones(1 << 20))


def surge():
    return numpy.ones(20 << 20).sum()


for _ in range(10):
    archive()
surge()
