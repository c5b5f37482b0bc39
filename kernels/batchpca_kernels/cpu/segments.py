"""The scatter of one long table of few columns, with a segment of its rows in each lane."""

import functools

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.cpu import moments
from batchpca_kernels.cpu.compiler import KEPT, Array
from batchpca_kernels.cpu.vector import NARROW

_ONES = np.ones(NARROW)


def scatter(table: Array, center: bool) -> tuple[Array, Array]:
    """Return the mean less the first row, and the scatter, of at least NARROW rows."""
    (n, p), scratch = table.shape, KEPT.scratch
    length, extra = divmod(n, NARROW)
    segments = table[: n - extra].reshape(NARROW, length, p)
    # The segments' means and the rows that are left over are points with weights.
    points, weights = np.empty((NARROW + extra, p)), np.ones(NARROW + extra)
    weights[:NARROW] = length
    (packed,) = scratch.take("segments", (NARROW * row_start(p),))
    flags, means = np.zeros(NARROW, np.int8), points[:NARROW]
    moments.scatter(segments, None, weights[:1], None, center, packed, means, flags, scratch, True)
    points[NARROW:], mean = table[n - extra :], np.zeros(p)
    if center:
        origin = table[0].astype(np.float64)
        means += segments[:, 0] - origin
        points[NARROW:] -= origin
        mean = weights @ points / n
        points -= mean
    within = (packed.reshape(-1, NARROW) @ _ONES).take(_packed_places(p))
    return mean, within + (points.T * weights) @ points


@functools.lru_cache(maxsize=16)
def _packed_places(p: int) -> Array:
    places, (i, j) = np.empty((p, p), np.intp), np.tril_indices(p)
    places[i, j] = places[j, i] = np.arange(len(i))
    return places
