"""A tile of tables or matrices, and its centred moments."""

from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, move, namespace, per_item, put

_BLOCK_ELEMENTS = 2**17
_DEVICE_BLOCK_ELEMENTS = 2**24
FEWEST_BLOCK_ROWS = 1024
# The round-off of a longer float32 sum can be one-sided, and exceed what the screening allows for.
_FLOAT32_TERMS = 256


class Options(NamedTuple):
    center: bool
    standardize: bool
    ddof: int


class Tile(NamedTuple):
    data: Array
    """`(b, n, p)` tables, or `(b, p, p)` covariance matrices, of any real dtype and layout."""
    counts: Array
    """float64 rows in each table, or in all; None for matrices. An engine gets them on the host."""
    is_padded: bool = False
    """Whether tables have further rows: copies of the first, or zeros if they are not centred."""
    factors: Array | None = None
    """`(b, 1, p)` powers of two by which to multiply the tables' columns."""
    real: Any = np.float64
    """The dtype in which tables are centred and multiplied."""

    def located(self) -> "Tile":
        """Return the tile with its counts beside its data."""
        if self.counts is None or isinstance(self.data, np.ndarray):
            return self
        return self._replace(counts=move(self.counts, namespace(self.data)))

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


def difference(values: Array, reference: Array, real: Any = np.float64) -> Array:
    """Return `values - reference` as `real`, rounded after the subtraction and not before."""
    xp = namespace(values)
    if values.dtype.kind in "iu" and may_hide_digits(reference):
        high = xp.subtract(values >> 32, reference >> 32, dtype=real)
        return high * 2.0**32 + xp.subtract(values & 0xFFFFFFFF, reference & 0xFFFFFFFF, dtype=real)
    if values.dtype.itemsize > 8:
        return (values - reference).astype(real)
    return xp.subtract(values, reference, dtype=real)


def may_hide_digits(first_rows: Array) -> bool:
    """The same as `has_hidden_digits`, without waiting for a device."""
    if isinstance(first_rows, np.ndarray):
        return has_hidden_digits(first_rows)
    return bool(first_rows.dtype.kind in "iu" and first_rows.dtype.itemsize == 8)


def without_hidden_digits(tile: Tile, options: Options) -> tuple[Array, Array]:
    """Return data that float64 holds well enough, and what was subtracted from them or None."""
    data = tile.data
    if tile.counts is not None and options.center and may_hide_digits(data[:, 0]):
        return difference(data, data[:, :1]), data[:, 0]
    return data, None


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
        return rows.astype(tile.real), xp.zeros((len(rows), rows.shape[2])), present
    block = difference(rows, reference, tile.real)
    # A product with ones is several times faster than a sum along the middle axis.
    mean = xp.ones(size, tile.real) @ block
    mean /= xp.maximum(present, 1)[:, None] if tile.is_padded else size
    block -= mean[:, None]
    if tile.is_padded:
        put(block, 0, (xp.arange(size) >= present[:, None])[:, :, None])
    return block, mean.astype(np.float64, copy=False), present


def products(block: Array) -> Array:
    """Return the float64 products of each table's columns."""
    if block.dtype == np.float64:
        return block.swapaxes(1, 2) @ block
    count, n, p = block.shape
    rest = block[:, n - n % _FLOAT32_TERMS :]
    total = (rest.swapaxes(1, 2) @ rest).astype(np.float64)
    step = _FLOAT32_TERMS * max(1, _DEVICE_BLOCK_ELEMENTS // (count * p * p))
    for start in range(0, n - rest.shape[1], step):
        runs = block[:, start : min(start + step, n - rest.shape[1])]
        runs = runs.reshape(count, -1, _FLOAT32_TERMS, p)
        total += (runs.swapaxes(2, 3) @ runs).sum(axis=1, dtype=np.float64)
    return total


def table_moments(tile: Tile, center: bool) -> Moments:
    """Accumulate the moments over blocks of rows, so that no table is copied whole."""
    count, n, p = tile.data.shape
    elements = _BLOCK_ELEMENTS if isinstance(tile.data, np.ndarray) else _DEVICE_BLOCK_ELEMENTS
    step = max(FEWEST_BLOCK_ROWS, elements // (count * p))
    for start in range(0, n, step):
        block, block_mean, present = centred_block(tile, center, start, start + step)
        block_scatter = products(block)
        if start == 0:
            mean, scatter = block_mean, block_scatter
        else:
            gap = block_mean - mean
            moved = gap * (present / (present + start))[:, None]
            scatter += block_scatter
            scatter += start * moved[:, :, None] * gap[:, None, :]
            mean += moved
    return Moments(mean, scatter)
