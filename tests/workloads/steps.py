"""steps.py for|while COUNT MS: a main loop of COUNT steps that take MS milliseconds each."""

import sys
import time


def advance(seconds):
    until = time.monotonic() + seconds
    total = 0
    while time.monotonic() < until:
        for i in range(50):
            total += i * i % 7


def run_for(count, seconds):
    for number in range(count):
        advance(seconds)
        if number % 3 == 0:
            continue
        try:
            int("no number")
        except ValueError:
            pass


def run_while(count, seconds):
    number = 0
    while number < count:
        number += 1
        advance(seconds)


run = run_for if sys.argv[1] == "for" else run_while
run(int(sys.argv[2]), float(sys.argv[3]) / 1000)
