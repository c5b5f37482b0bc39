"""What users can run today. Each peer turns a NumPy input into a call that is ready to time."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import torch
from sklearn.decomposition import PCA
from threadpoolctl import ThreadpoolController

jax.config.update("jax_enable_x64", True)

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
LOOPED_ITEMS = 100
_POOL = ThreadPoolExecutor(CORES)
_BLAS = ThreadpoolController().select(user_api="blas")


def _numpy(formula, arrays):
    return lambda: formula(np, *arrays)


def _torch(formula, arrays):
    tensors = [torch.from_numpy(array) for array in arrays]
    return lambda: formula(torch, *tensors)


def _jax(formula, arrays):
    compiled, resident = jax.jit(functools.partial(formula, jnp)), list(map(jnp.asarray, arrays))
    return lambda: jax.block_until_ready(compiled(*resident))


def _numpy_on_threads(formula, arrays):
    """NumPy's batched routines use one core, so split the batch by hand."""
    pieces = min(len(arrays[0]), max(CORES, arrays[0].nbytes >> 21))
    chunks = list(zip(*(np.array_split(array, pieces) for array in arrays), strict=True))

    def call():
        with _BLAS.limit(limits=1):
            results = list(_POOL.map(lambda chunk: formula(np, *chunk), chunks))
        return [np.concatenate(parts) for parts in zip(*results, strict=True)]

    return call


BATCHED = {"numpy": _numpy, "torch": _torch, "jax": _jax, "numpy+threads": _numpy_on_threads}


def in_chunks(chunk, count, step, *arrays):
    """Return calls that join `chunk(xp, start, stop, *arrays)` over cache-sized chunks."""
    spans = [(start, min(start + step, count)) for start in range(0, count, step)]

    def joined(xp, parts):
        return [xp.concatenate(results) for results in zip(*parts, strict=True)]

    def on_threads():
        with _BLAS.limit(limits=1):
            return joined(np, _POOL.map(lambda span: chunk(np, *span, *arrays), spans))

    tensors = list(map(torch.from_numpy, arrays))
    return {
        "numpy": lambda: joined(np, [chunk(np, *span, *arrays) for span in spans]),
        "torch": lambda: joined(torch, [chunk(torch, *span, *tensors) for span in spans]),
        "numpy+threads": on_threads,
    }


def scikit_learn_loop(tables, k):
    # The fastest exact solvers; at some sizes the default is randomized.
    solver = "full" if tables.shape[1] < tables.shape[2] else "covariance_eigh"
    return lambda: (
        [PCA(k, svd_solver=solver).fit(table).explained_variance_ratio_ for table in tables],
    )
