"""Timing on the CPU."""

import statistics
import time

import numpy as np


def median_seconds(call, budget=0.4, pause=0.2):
    # The previous contender's idle threads spin for a while.
    time.sleep(pause)
    call()
    times, start = [], time.perf_counter()
    while len(times) < 3 or time.perf_counter() - start < budget:
        before = time.perf_counter()
        call()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def checked_seconds(name, call, expected):
    found = np.asarray(call()[0]).reshape(expected.shape)
    tolerance = 2e-3 if expected.dtype == np.float32 else 1e-9
    if not np.abs(found - expected).max() <= tolerance * np.abs(expected).max():
        raise SystemExit(f"{name} and batchpca disagree by {np.abs(found - expected).max():.3g}")
    return median_seconds(call)
