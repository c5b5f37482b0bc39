"""Both sides of each threshold in batchpca.backends.cuda.policy, and the cost model's constants."""

import functools
from unittest import mock

import batchpca as bp
from batchpca.backends.cuda import policy
from gpu_jobs import harder, scaled, tables
from gpu_peers import median_seconds

_NO_THREAD = {"LARGEST_THREAD_ORDER": 0}
_NO_KERNELS = _NO_THREAD | {"LARGEST_BLOCK_ORDER": 0}
SETTINGS = {
    "thread": {"LARGEST_THREAD_ORDER": 8},
    "block": _NO_THREAD | {"LARGEST_BLOCK_ORDER": 128},
    "batched": _NO_KERNELS | {"LARGEST_BATCHED_ORDER": 10**6},
    "looped": _NO_KERNELS | {"LARGEST_BATCHED_ORDER": 0},
    "scatter": {"WIDEST_WITHOUT_GRAM": 128},
    "gram": {"WIDEST_WITHOUT_GRAM": 0},
    "float32 first": {"SECONDS_WORTH_FLOAT32": 0},
    "float64": {"SECONDS_WORTH_FLOAT32": float("inf")},
}
# A threshold, the two settings that it lies between, and the shapes around it.
SWEEPS = [
    ("LARGEST_THREAD_ORDER", "thread", "block", [(200_000, 16, p) for p in (4, 5, 6, 7, 8)]),
    ("LARGEST_BLOCK_ORDER", "block", "batched",
     [(b, 2 * p, p) for b in (16, 1000) for p in (32, 64, 96, 128)]),
    ("LARGEST_BATCHED_ORDER", "batched", "looped", [(16, p + 8, p) for p in (144, 192, 256, 384)]),
    ("WIDEST_WITHOUT_GRAM", "scatter", "gram", [(10_000, 6, p) for p in (16, 32, 64, 128)]),
    ("SECONDS_WORTH_FLOAT32", "float32 first", "float64",
     [(b, 64, 16) for b in (100, 1000, 10_000, 100_000)]),
]  # fmt: skip


def _compare(cupy, shape, dtype, sides, variant=""):
    X, seconds = harder(cupy, tables(cupy, shape, dtype), variant), {}
    for side in sides:
        with mock.patch.multiple(policy, **SETTINGS[side]):
            bp.pca(X, 3)
            seconds[side] = median_seconds(cupy, lambda: bp.pca(X, 3))
    return {
        "ours": min(seconds.values()),
        "seconds": seconds,
        "winner": min(seconds, key=seconds.get),
    }


def _transfer(cupy, shape):
    """A job that is all copying gives BYTES_PER_SECOND, and a tiny one CALL_SECONDS."""
    X = tables(cupy, shape, "f8").get()
    bp.spectrum(X, backend="cuda")
    seconds = median_seconds(cupy, lambda: bp.spectrum(X, backend="cuda"))
    return {"ours": seconds, "seconds": {"cuda": seconds}, "bytes_per_second": X.nbytes / seconds}


def measurements(cupy, scale):
    for threshold, *sides, shapes in SWEEPS:
        for shape in shapes:
            for dtype in ("f4",) if "float64" in sides else ("f4", "f8"):
                shape = scaled(shape, scale)
                name = f"{threshold}, {' x '.join(map(str, shape))}, {dtype}"
                yield name, functools.partial(_compare, cupy, shape, dtype, sides)
    # float32 does not resolve these, so it is tried in vain.
    shape, sides = scaled((10_000, 128, 64), scale), SWEEPS[-1][1:3]
    yield (
        "SECONDS_WORTH_FLOAT32, spiked",
        functools.partial(_compare, cupy, shape, "f4", sides, "spiked"),
    )
    yield "CALL_SECONDS", functools.partial(_transfer, cupy, (1, 20, 3))
    yield "BYTES_PER_SECOND", functools.partial(_transfer, cupy, scaled((30_000, 1000, 4), scale))


def describe(row):
    times = "  ".join(f"{side} {seconds * 1e3:.3f} ms" for side, seconds in row["seconds"].items())
    rate = f", {row['bytes_per_second'] / 1e9:.1f} GB/s" if "bytes_per_second" in row else ""
    return f"{row['job']:48}{times}{rate}"
