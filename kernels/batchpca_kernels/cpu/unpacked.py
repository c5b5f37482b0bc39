"""Plain scatter matrices of tables with few columns, for a solver other than the lanes'."""

import functools

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.cpu import moments
from batchpca_kernels.cpu.compiler import KEPT, Array
from batchpca_kernels.cpu.eigen import packed_buffer
from batchpca_kernels.cpu.vector import NARROW


def scatter(tables: Array, center: bool) -> tuple[Array, Array]:
    """Return each table's mean less its first row, and its scatter."""
    (count, n, p), scratch = tables.shape, KEPT.scratch
    packed, means = packed_buffer(count, p, scratch), np.empty((count, p))
    counts, flags = np.array([float(n)]), np.zeros(count, np.int8)
    add = moments.scatterer(tables.shape, center, packed, scratch, is_relative=True)
    add(tables, *moments.NO_PICKS, counts, moments.NO_WEIGHTS, means, flags)
    by_item = packed.reshape(-1, row_start(p), NARROW).swapaxes(1, 2)[:, :count]
    return means, by_item.reshape(-1, row_start(p))[:count].take(_packed_places(p), axis=1)


@functools.lru_cache(maxsize=16)
def _packed_places(p: int) -> Array:
    places, (i, j) = np.empty((p, p), np.intp), np.tril_indices(p)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places
