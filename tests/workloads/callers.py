"""Spends 300 ms of CPU time in each of several stacks. The tests know these line numbers."""
import hashlib
import threading
import time


def spin():
    until = time.thread_time() + 0.3
    while time.thread_time() < until:
        sum(range(2000))


def digest():
    data, until = bytes(1 << 20), time.thread_time() + 0.3
    while time.thread_time() < until:
        hashlib.sha256(data)


def générateur():
    yield spin()


class Solver:
    def __init__(self):
        spin()


def deep(depth):
    return deep(depth - 1) if depth else spin()


def main():
    worker = threading.Thread(target=digest)
    worker.start()
    sorted([1], key=lambda _: spin())
    list(générateur())
    Solver()
    deep(200)
    worker.join()


main()
