"""Plain scatter matrices of few columns. One long table has a segment of its rows in each lane."""

import functools

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.cpu import moments
from batchpca_kernels.cpu.compiler import KEPT, Array
from batchpca_kernels.cpu.vector import NARROW

_ONES = np.ones(NARROW)


def _packed(tables: Array, center: bool, means: Array) -> Array:
    """Fill `means`, less each table's first row, and return `(groups, elements, lanes)`."""
    (count, n, p), scratch = tables.shape, KEPT.scratch
    groups = -(-count // NARROW)
    (packed,) = scratch.take("segments", (groups * NARROW * row_start(p),))
    counts, flags = np.array([float(n)]), np.zeros(count, np.int8)
    scatter = moments.scatterer(n, p, center, packed, scratch, is_relative=True)
    scatter(tables, *moments.NO_PICKS, counts, moments.NO_WEIGHTS, means, flags)
    return packed.reshape(groups, -1, NARROW)


def scatter_each(tables: Array, center: bool) -> tuple[Array, Array]:
    """Return each table's mean less its first row, and its scatter."""
    count, _, p = tables.shape
    means = np.empty((count, p))
    by_item = _packed(tables, center, means).swapaxes(1, 2).reshape(-1, row_start(p))
    return means, by_item[:count].take(_packed_places(p), axis=1)


def scatter(table: Array, center: bool, out: Array) -> Array:
    """Store the scatter of at least NARROW rows, and return their mean less the first row."""
    n, p = table.shape
    length, extra = divmod(n, NARROW)
    segments = table[: n - extra].reshape(NARROW, length, p)
    # The segments' means and the rows that are left over are points with weights.
    points, weights = np.empty((NARROW + extra, p)), np.array([length] * NARROW + [1.0] * extra)
    within = _packed(segments, center, points[:NARROW])[0] @ _ONES
    points[NARROW:], mean = table[n - extra :], np.zeros(p)
    if center:
        origin = table[0].astype(np.float64)
        points[:NARROW] += segments[:, 0] - origin
        points[NARROW:] -= origin
        mean = weights @ points / n
        points -= mean
    np.add(within.take(_packed_places(p)), (points.T * weights) @ points, out)
    return mean


@functools.lru_cache(maxsize=16)
def _packed_places(p: int) -> Array:
    places, (i, j) = np.empty((p, p), np.intp), np.tril_indices(p)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places
