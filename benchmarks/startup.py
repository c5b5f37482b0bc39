"""Import time, compilation, loading and scratch memory, each in a fresh process."""

import os
import statistics
import subprocess
import sys
import tempfile

_IMPORT = """
import time, numpy
start = time.perf_counter()
import batchpca
print(time.perf_counter() - start)
"""
_FIRST_CALL = """
import time, numpy, batchpca
X = numpy.random.default_rng(0).standard_normal((100_000, 20, 3))
start = time.perf_counter()
batchpca.pca(X, 3)
print(time.perf_counter() - start)
"""
_MEMORY = """
import tracemalloc, numpy, batchpca
most = 0
for shape in (4_000_000, 20, 3), (4_000, 125, 67), (200, 400, 256), (2, 4_000_000, 16):
    X = numpy.random.default_rng(0).standard_normal(shape)
    batchpca.pca(X[:200], 3)
    tracemalloc.start()
    result = batchpca.pca(X, 3)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    most = max(most, peak - held)
    del X, result
print(most / 1e6)
"""


def measure():
    with tempfile.TemporaryDirectory() as cache:
        # An installed package has its bytecode, which a checkout may be unable to write.
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}

        def run(code, **variables):
            environment = os.environ | {"NUMBA_CACHE_DIR": cache} | variables
            return float(subprocess.check_output([sys.executable, "-c", code], env=environment))

        return {
            "import beyond NumPy's, s": statistics.median(
                run(_IMPORT, **bytecode) for _ in range(5)
            ),
            "first large call, compiling, s": run(_FIRST_CALL),
            "first large call, from the cache, s": statistics.median(
                run(_FIRST_CALL) for _ in range(3)
            ),
            "peak memory beyond input and result, MB": run(_MEMORY),
        }
