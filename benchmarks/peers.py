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


def _descending(xp, values):
    return values.flip(-1) if xp is torch else values[..., ::-1]


def _row_sums(xp, values, by_product):
    return values @ xp.ones(values.shape[-1], dtype=values.dtype) if by_product else values.sum(-1)


def _centred(xp, tables, by_product):
    n = tables.shape[1]
    sums = xp.ones(n, dtype=tables.dtype) @ tables if by_product else tables.sum(1)
    return tables - (sums / n)[:, None]


def _small_side_products(centred):
    n, p = centred.shape[1:]
    transposed = centred.swapaxes(1, 2)
    return (centred @ transposed if n < p else transposed @ centred) / (n - 1)


# Every formula's first output is compared with ours. `by_product` sums by a matrix product,
# which is often faster; both ways are timed.


def eigenvalues(xp, matrices, by_product):
    return (_descending(xp, xp.linalg.eigvalsh(matrices)),)


def spectrum(xp, tables, by_product):
    return eigenvalues(xp, _small_side_products(_centred(xp, tables, by_product)), by_product)


def metrics(xp, values, by_product, k, order="descending"):
    if order == "ascending":
        values = _descending(xp, values)
    elif order == "shuffled":
        values = values.sort(-1, descending=True)[0] if xp is torch else xp.sort(values)[:, ::-1]
    head, tail = values[:, :k], _row_sums(xp, values[:, k:], by_product)
    total = _row_sums(xp, head, by_product) + tail
    ratios = head / total[:, None]
    return ratios, head, ratios.cumsum(-1), tail / max(values.shape[1] - k, 1), total


def pca(xp, tables, by_product, k):
    centred = _centred(xp, tables, by_product)
    values, vectors = xp.linalg.eigh(_small_side_products(centred))
    components = _descending(xp, vectors[:, :, -k:]).swapaxes(1, 2)
    if tables.shape[1] < tables.shape[2]:
        components = components @ centred
        components = components / xp.sqrt((components * components).sum(-1))[:, :, None]
    return *metrics(xp, _descending(xp, values), by_product, k), components


def transform(xp, tables, mean, components, by_product):
    return ((tables - mean[:, None]) @ components.swapaxes(1, 2),)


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


def scikit_learn_loop(tables, k):
    # The fastest exact solvers; at some sizes the default is randomized.
    solver = "full" if tables.shape[1] < tables.shape[2] else "covariance_eigh"
    return lambda: (
        [PCA(k, svd_solver=solver).fit(table).explained_variance_ratio_ for table in tables],
    )
