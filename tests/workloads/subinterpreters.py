"""Works for 300 ms in each of three places: the main interpreter, a subinterpreter that it enters,
and one that another thread enters."""
import threading

try:
    import _interpreters as interpreters
except ImportError:
    import _xxsubinterpreters as interpreters

WORK = """
import time
def {0}():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(10000))
{0}()
"""


def enter(interpreter, name):
    interpreters.run_string(interpreter, WORK.format(name))


first, second = interpreters.create(), interpreters.create()
exec(WORK.format("in_main"))
enter(first, "in_first")
thread = threading.Thread(target=enter, args=(second, "in_second"))
thread.start()
thread.join()
interpreters.destroy(first)
interpreters.destroy(second)
