"""Reading one sparse table in chunks of rows."""

import itertools
from typing import Any

import numpy as np

from batchpca.arrays import Array, move, namespace, put
from batchpca.numerics.tile import Lazy, Tile

CHUNK_ENTRIES = 2**19
_SAMPLED_ENTRIES, _FEWEST_SAMPLED, _MOST_SAMPLED = 2**21, 3, 255


class SparseTable(Lazy):
    """A CSR matrix of SciPy or CuPy, as a tile of one table."""

    def __init__(self, matrix: Any) -> None:
        self.matrix, self.dtype, self.shape = matrix, matrix.dtype, (1, *matrix.shape)
        self.xp = namespace(matrix.data)

    def block(self, rows: slice, columns: slice) -> Array:
        return self.matrix[rows, columns].toarray()[None]

    def spans(self) -> list[slice]:
        """Return spans of rows with about equally many entries."""
        n, ends = self.shape[1], move(self.matrix.indptr, np)
        size = max(CHUNK_ENTRIES, self.shape[2])
        edges = np.searchsorted(ends + np.arange(n + 1), np.arange(0, int(ends[-1]) + n, size))
        return list(itertools.starmap(slice, itertools.pairwise(np.unique([*edges, n]).tolist())))

    def chunk(self, span: slice, weights: Array = None, factors: Array = None) -> Any:
        """Return a float64 copy of some rows, without the entries of those that have no weight."""
        rows = self.matrix[span].astype(np.float64)
        rows = rows.copy() if span.stop - span.start == self.shape[1] else rows
        rows.sum_duplicates()
        if factors is not None:
            rows.data *= factors[rows.indices]
        if weights is not None:
            put(rows.data, 0, for_entries(rows, weights) == 0)
        return rows

    def usual_row(self, weights: Array = None) -> Array:
        """Return each column's median in a sample: one of its values, and 0 for a sparse one."""
        xp, (_, n, p) = self.xp, self.shape
        places = xp.arange(n) if weights is None else xp.flatnonzero(weights)
        count = min(max(_SAMPLED_ENTRIES // p, _FEWEST_SAMPLED), _MOST_SAMPLED)
        if not len(places):
            return xp.zeros(p)
        sample = self.matrix[places[:: -(-len(places) // count)]].toarray().astype(np.float64)
        median = xp.sort(sample, axis=0)[len(sample) // 2]
        return xp.where(xp.isfinite(median), median, 0.0)

    def extremes(self, tile: Tile) -> tuple[Array, Array]:
        xp = self.xp
        high = low = None
        for span in self.spans():
            rows = self.chunk(span)
            if tile.is_weighted:
                rows = rows[xp.flatnonzero(tile.row_weights(span)[0])]
            if rows.shape[0]:
                # SciPy's own `max` passes over NaN in some versions.
                broken = xp.bincount(rows.indices, xp.isnan(rows.data), self.shape[2]) > 0
                own = [
                    xp.where(broken, np.nan, m.toarray().reshape(1, -1))
                    for m in (rows.max(axis=0), rows.min(axis=0))
                ]
                high, low = (
                    own if high is None else (xp.maximum(high, own[0]), xp.minimum(low, own[1]))
                )
        return (xp.zeros((1, self.shape[2])),) * 2 if high is None else (high, low)


def for_entries(rows: Any, numbers: Array) -> Array:
    """Repeat a number for each row of a CSR matrix for each of its entries."""
    xp = namespace(numbers)
    if xp is np:
        return np.repeat(numbers, np.diff(rows.indptr))
    return numbers[xp.searchsorted(rows.indptr, xp.arange(len(rows.data)), side="right") - 1]


def shifted(rows: Any, shift: Array) -> Any:
    """Subtract `shift` from every row, which fills the columns where it is not zero."""
    xp = namespace(shift)
    columns, count = xp.flatnonzero(shift), rows.shape[0]
    if not len(columns):
        return rows
    parts = (
        xp.tile(shift[columns], count),
        xp.tile(columns, count),
        xp.arange(count + 1) * len(columns),
    )
    return rows - type(rows)(parts, shape=rows.shape)
