"""Runs a script on CPU 1 once a line arrives, and prints its CPU time and the time it was blocked."""
import contextlib
import io
import os
import runpy
import sys
import time


def clocks() -> "tuple[float, float]":
    with open("/proc/self/schedstat") as file:
        runnable = int(file.read().split()[1]) / 1e9
    cpu = time.process_time()
    return cpu, time.monotonic() - cpu - runnable


os.sched_setaffinity(0, {1})
print("ready", flush=True)
input()
del sys.argv[0]
before = clocks()
with contextlib.redirect_stdout(io.StringIO()):
    runpy.run_path(sys.argv[0], run_name="__main__")
print("times", *(end - start for start, end in zip(before, clocks())), flush=True)
