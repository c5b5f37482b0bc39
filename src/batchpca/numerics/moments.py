"""A tile of tables or matrices, and its centred moments."""

from typing import NamedTuple

import numpy as np

from batchpca.arrays import Array, namespace, per_item

_BLOCK_ELEMENTS = 2**17
FEWEST_BLOCK_ROWS = 1024


class Options(NamedTuple):
    center: bool
    standardize: bool
    ddof: int


class Tile(NamedTuple):
    data: Array
    """`(b, n, p)` tables, or `(b, p, p)` covariance matrices, of any real dtype and layout."""
    counts: Array
    """float64 rows in each table, or in all; None for matrices."""
    is_padded: bool = False
    """Whether tables have further rows: copies of the first, or zeros if they are not centred."""
    factors: Array | None = None
    """`(b, 1, p)` powers of two by which to multiply the tables' columns."""

    @property
    def is_wide(self) -> bool:
        return bool(self.data.shape[1] < self.data.shape[2])

    def take(self, items: Array) -> "Tile":
        if len(items) == len(self.data):
            return self
        if len(items) == 1:
            items = slice(int(items[0]), int(items[0]) + 1)
        counts = None if self.counts is None else per_item(self.counts, items)
        return Tile(self.data[items], counts, self.is_padded)


class Moments(NamedTuple):
    mean: Array
    """Relative to the first row, and times the tile's factors."""
    scatter: Array


def difference(values: Array, reference: Array) -> Array:
    """Return `values - reference` as float64, rounded after the subtraction and not before."""
    xp = namespace(values)
    if values.dtype.kind in "iu" and has_hidden_digits(reference):
        high = difference(values >> 32, reference >> 32)
        return high * 2.0**32 + difference(values & 0xFFFFFFFF, reference & 0xFFFFFFFF)
    if values.dtype.itemsize > 8:
        return (values - reference).astype(np.float64)
    return xp.subtract(values, reference, dtype=np.float64)


def has_hidden_digits(first_rows: Array) -> bool:
    """Whether tables that start with these rows could lose their variance in float64."""
    if first_rows.dtype.kind == "f" or first_rows.dtype.itemsize < 8:
        return bool(first_rows.dtype.itemsize > 8)
    return bool(first_rows.max() > 2**52 or first_rows.min() < -(2**52))


def centred_block(tile: Tile, center: bool, start: int, stop: int) -> tuple[Array, Array, Array]:
    """Return some rows less their own mean, that mean less the first row, and their number."""
    xp = namespace(tile.data)
    rows, reference = tile.data[:, start:stop], tile.data[:, :1]
    if tile.factors is not None:
        rows, reference = rows * tile.factors, reference * tile.factors
    size = rows.shape[1]
    present = tile.counts if size == tile.data.shape[1] else xp.clip(tile.counts - start, 0, size)
    if not center:
        return rows.astype(np.float64), xp.zeros((len(rows), rows.shape[2])), present
    block = difference(rows, reference)
    # A product with ones is several times faster than a sum along the middle axis.
    mean = xp.ones(size) @ block
    mean /= xp.maximum(present, 1)[:, None] if tile.is_padded else size
    block -= mean[:, None]
    if tile.is_padded:
        block[xp.arange(size) >= present[:, None]] = 0
    return block, mean, present


def table_moments(tile: Tile, center: bool) -> Moments:
    """Accumulate the moments over blocks of rows, so that no table is copied whole."""
    count, n, p = tile.data.shape
    step = max(FEWEST_BLOCK_ROWS, _BLOCK_ELEMENTS // (count * p))
    for start in range(0, n, step):
        block, block_mean, present = centred_block(tile, center, start, start + step)
        block_scatter = block.swapaxes(1, 2) @ block
        if start == 0:
            mean, scatter = block_mean, block_scatter
        else:
            gap = block_mean - mean
            moved = gap * (present / (present + start))[:, None]
            scatter += block_scatter
            scatter += start * moved[:, :, None] * gap[:, None, :]
            mean += moved
    return Moments(mean, scatter)
