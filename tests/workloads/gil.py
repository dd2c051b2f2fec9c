"""`hog` computes while `poll` needs the GIL after each nap, beside a pool of idle workers."""
import time
from concurrent.futures import ThreadPoolExecutor


def hog(until):
    total = 0
    while time.monotonic() < until:
        total += 1


def poll(until):
    while time.monotonic() < until:
        time.sleep(0.001)


with ThreadPoolExecutor(6) as pool:
    list(pool.map(time.sleep, [0.05] * 6))
    end = time.monotonic() + 2
    for future in [pool.submit(hog, end), pool.submit(poll, end)]:
        future.result()
