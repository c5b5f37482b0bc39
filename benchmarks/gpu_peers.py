"""Timing on a GPU, and what users can run there today: CuPy, torch and jitted JAX."""

import functools
import importlib.util
import statistics
import sys
import time

import numpy as np

SECONDS_EACH = 0.1
# A call this long keeps the card full, so its time grows in proportion to the batch.
_LONG_ENOUGH = 0.1
_PROBE_SHARES = (1 / 256, 1 / 16, 1)


def median_seconds(cupy, call):
    """Time a call that has been made before, up to when the whole card is idle."""
    times, start = [], time.perf_counter()
    while not times or time.perf_counter() - start < SECONDS_EACH:
        cupy.cuda.runtime.deviceSynchronize()
        before = time.perf_counter()
        call()
        cupy.cuda.runtime.deviceSynchronize()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def _cupy(cupy, formula, arrays):
    return lambda: formula(cupy, *arrays), lambda result: result.get()


def _torch(cupy, formula, arrays):
    import torch

    tensors = list(map(torch.from_dlpack, arrays))
    return lambda: formula(torch, *tensors), lambda result: result.cpu().numpy()


def _jax(cupy, formula, arrays):
    import jax
    import jax.dlpack

    jax.config.update("jax_enable_x64", True)
    # JAX alone would multiply float32 in TF32, with three digits.
    jax.config.update("jax_default_matmul_precision", "highest")
    compiled = jax.jit(functools.partial(formula, jax.numpy))
    resident = list(map(jax.dlpack.from_dlpack, arrays))
    return lambda: jax.block_until_ready(compiled(*resident)), np.asarray


def available():
    peers = {"cupy": _cupy, "torch": _torch, "jax": _jax}
    return {name: peer for name, peer in peers.items() if importlib.util.find_spec(name)}


def _free_cached_memory(cupy):
    cupy.get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()


def peer_seconds(cupy, name, formula, arrays, expected, whole):
    """Check a peer against `expected`, and time it on `arrays` of items and on `whole` ones.

    One that loops over the batch could take minutes. It is timed on growing shares of the batch
    while it gets through them quickly, and its best rate counts.
    """
    _free_cached_memory(cupy)
    count = len(arrays[0])
    shares = _PROBE_SHARES if name == "torch" else _PROBE_SHARES[1:]
    timed = {}
    for size in sorted({max(1, round(count * share)) for share in shares}):
        try:
            call, fetch = available()[name](
                cupy, formula, [*(array[:size] for array in arrays), *whole]
            )
            found = fetch(call()[0][:100])
        except Exception as error:
            if not timed:
                raise
            # A user would cut a batch that cuSOLVER refuses into such shares.
            return timed | {"failed_items": size, "failure": str(error)[:200]}
        wanted = expected[: len(found)]
        tolerance = 5e-3 if wanted.dtype == np.float32 else 1e-9
        if not abs(found - wanted).max() <= tolerance * abs(wanted).max():
            raise ValueError(f"{name} and batchpca disagree by {abs(found - wanted).max():.3g}")
        seconds = median_seconds(cupy, call)
        if not timed or seconds * count / size < timed["seconds"]:
            timed = {"seconds": seconds * count / size, "timed_items": size}
        if seconds > _LONG_ENOUGH:
            break
    return timed
