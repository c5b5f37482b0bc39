"""Each entry point's first call, and its time and scratch memory at ten times the usual size."""

import os

os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

from entry_points import MAKERS, USUAL_SIZE
from timing import median_seconds

_FIRST_CALL = """
import sys, time
sys.path.insert(0, sys.argv[1])
from entry_points import MAKERS, USUAL_SIZE
call = MAKERS[sys.argv[2]](*USUAL_SIZE)
start = time.perf_counter()
call()
print(time.perf_counter() - start)
"""


def first_calls(name):
    """Return the seconds with an empty cache, and then with a full one."""
    command = [sys.executable, "-c", _FIRST_CALL, Path(__file__).parent, name]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        return [float(subprocess.check_output(command, env=environment)) for _ in range(2)]


def seconds_and_megabytes(call):
    seconds = median_seconds(call)
    tracemalloc.start()
    result = call()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return seconds, (peak - held) / 1e6


def main():
    titles = "compiling, s", "from the cache, s", "warm, ms", "10 x B", "10 x n", "10 x p", "MB"
    print(f"| call | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    for name, make in MAKERS.items():
        sizes = [
            [size * (10 if i == axis else 1) for i, size in enumerate(USUAL_SIZE)]
            for axis in range(-1, 3)
        ]
        seconds, megabytes = zip(
            *(seconds_and_megabytes(make(*size)) for size in sizes), strict=True
        )
        cells = [f"{value:.{digits}f}" for digits, value in enumerate(first_calls(name), 1)]
        cells += [f"{seconds[0] * 1e3:.1f}", *(f"{s / seconds[0]:.1f}x" for s in seconds[1:])]
        print(f"| {name} | {' | '.join(cells)} | {max(megabytes):.0f} |", flush=True)


if __name__ == "__main__":
    main()
