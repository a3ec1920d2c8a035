"""Clocks and memory for the benchmarks of speed. Memory needs Linux."""

import re
import time
from pathlib import Path


def fastest(function, seconds=1.5):
    """Give a function's result and its best time, over runs that fill some seconds or are two.

    The first run may import, so it does not count towards those seconds.
    """
    times = []
    while len(times) < 2 or (sum(times[1:]) < seconds and len(times) < 50):
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return result, min(times)


def resident(field):
    """Give this process's memory in MB: "VmRSS" now, or "VmHWM" at its peak."""
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000
