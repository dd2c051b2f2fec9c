"""split.py MS: as split.c, with nothing but built-in modules."""
import sys
import time


def burn(share):
    until = time.thread_time() + share * int(sys.argv[1]) / 1000
    while time.thread_time() < until:
        sum(range(2000))


def sixty():
    burn(0.6)


def thirty():
    burn(0.3)


def ten():
    burn(0.1)


sixty()
thirty()
ten()
