"""The centred moments of a tile of tables."""

from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, column_extremes, namespace, put
from batchpca.numerics.tile import DEVICE_BLOCK_ELEMENTS, Options, Tile, spans_of

# The round-off of a longer float32 sum can be one-sided, and exceed what the screening allows for.
_FLOAT32_TERMS = 256
_SEARCHED_ENTRIES = 2**20


class Scatter(NamedTuple):
    weight: Array
    mean: Array
    """Relative to the reference row, and times the tile's factors."""
    matrix: Array
    """`(b, p, p)`, or only its diagonal."""


def difference(values: Array, reference: Array, real: Any = np.float64) -> Array:
    """Return `values - reference` as `real`, rounded after the subtraction and not before."""
    xp = namespace(values)
    if values.dtype.kind in "iu" and may_hide_digits(reference):
        high = xp.subtract(values >> 32, reference >> 32, dtype=real)
        return high * 2.0**32 + xp.subtract(values & 0xFFFFFFFF, reference & 0xFFFFFFFF, dtype=real)
    if values.dtype.itemsize > 8:
        return (values - reference).astype(real)
    return xp.subtract(values, reference, dtype=real)


def is_finer_than_float64(dtype: np.dtype[Any]) -> bool:
    return dtype.itemsize > 8 or (dtype.itemsize == 8 and dtype.kind != "f")


def has_hidden_digits(near: Array, dtype: np.dtype[Any] | None = None) -> bool:
    """Whether rows `near` these, of their dtype or another, could lose digits in float64."""
    dtype = near.dtype if dtype is None else dtype
    if not is_finer_than_float64(dtype) or dtype.kind == "f":
        return dtype.itemsize > 8
    if near.dtype.kind == "f":
        return bool((abs(near) > 2.0**52).any())
    return bool(near.size and (near.max() > 2**52 or near.min() < -(2**52)))


def may_hide_digits(near: Array, dtype: np.dtype[Any] | None = None) -> bool:
    """The same as `has_hidden_digits`, without waiting for a device."""
    if isinstance(near, np.ndarray):
        return has_hidden_digits(near, dtype)
    return is_finer_than_float64(near.dtype if dtype is None else dtype)


def nearby_floats(values: Array) -> Array:
    """Return numbers near `values`, and of their dtype, that float64 holds exactly."""
    if values.dtype.kind in "iu":
        return (values >> 12) << 12
    return values.astype(float).astype(values.dtype)


def left_out(mean: Array, reference: Array, offset: Array) -> Array:
    """Return what the float64 `mean` lacks of a `reference` row plus a float64 `offset`."""
    near = nearby_floats(reference)
    return ((near.astype(np.float64) - mean) + difference(reference, near)) + offset


def without_hidden_digits(tile: Tile, options: Options) -> tuple[Array, Array]:
    """Return a dense tile's data as float64 can hold them, and what was subtracted or None."""
    data = tile.data
    if tile.counts is None or not options.center or not is_finer_than_float64(data.dtype):
        return data, None
    reference = tile.reference()
    if may_hide_digits(reference):
        return difference(data, reference), reference[:, 0]
    return data, None


def centred_block(tile: Tile, reference: Array, span: slice) -> tuple[Array, Array, Array]:
    """Return some rows less their own mean, that mean less `reference`, and their total weight.

    Each row is multiplied by the root of its weight. With no `reference`, the mean stays in.
    """
    xp, rows, size = tile.xp, tile.rows(span), span.stop - span.start
    if tile.factors is not None:
        rows = rows * tile.factors
        reference = None if reference is None else reference * tile.factors
    block = rows.astype(tile.real) if reference is None else difference(rows, reference, tile.real)
    if tile.is_weighted:
        weights = tile.row_weights(span)
        present = weights @ xp.ones(size)
        put(block, 0, (weights == 0)[:, :, None])
    elif size == tile.data.shape[1]:
        present = tile.counts
    else:
        present = xp.clip(tile.counts - span.start, 0, size)

    if reference is None:
        mean = xp.zeros((len(block), block.shape[2]))
    else:
        if tile.is_weighted:
            mean = (shares_of(weights, present[:, None])[:, None] @ block)[:, 0]
        else:
            # A product with ones is several times faster than a sum along the middle axis.
            mean = xp.ones(size, tile.real) @ block
            mean /= xp.maximum(present, 1)[:, None] if tile.is_padded else size
        block -= mean[:, None]
    if tile.is_weighted:
        block *= xp.sqrt(weights)[:, :, None]
    elif tile.is_padded:
        put(block, 0, (xp.arange(size) >= present[:, None])[:, :, None])
    return block, mean.astype(np.float64, copy=False), present


def shares_of(parts: Array, totals: Array) -> Array:
    """Return `parts / totals`, and 0 for nothing of nothing."""
    return parts / (totals + (totals == 0))


def products(block: Array) -> Array:
    """Return the float64 products of each table's columns."""
    if block.dtype == np.float64:
        return block.swapaxes(1, 2) @ block
    count, n, p = block.shape
    rest = block[:, n - n % _FLOAT32_TERMS :]
    total = (rest.swapaxes(1, 2) @ rest).astype(np.float64)
    step = _FLOAT32_TERMS * max(1, DEVICE_BLOCK_ELEMENTS // (count * p * p))
    for start in range(0, n - rest.shape[1], step):
        runs = block[:, start : min(start + step, n - rest.shape[1])]
        runs = runs.reshape(count, -1, _FLOAT32_TERMS, p)
        total += (runs.swapaxes(2, 3) @ runs).sum(axis=1, dtype=np.float64)
    return total


def block_scatter(tile: Tile, reference: Array, span: slice) -> Scatter:
    block, mean, weight = centred_block(tile, reference, span)
    return Scatter(weight, mean, products(block))


def merge_scatters(total: Scatter, more: Scatter) -> Scatter:
    """Return the moments of both, in the matrix of `total`."""
    gap, matrix = more.mean - total.mean, total.matrix
    moved = gap * shares_of(more.weight, more.weight + total.weight)[:, None]
    between = total.weight[:, None] * moved
    matrix += more.matrix
    matrix += between * gap if matrix.ndim == 2 else between[:, :, None] * gap[:, None, :]
    return Scatter(total.weight + more.weight, total.mean + moved, matrix)


def extremes(tile: Tile) -> tuple[Array, Array]:
    """Return each column's largest and smallest entry, or NaN if it holds one."""
    if hasattr(tile.data, "extremes"):
        return tile.data.extremes(tile)  # type: ignore[no-any-return]
    xp, reference = tile.xp, tile.reference()
    high = low = reference[:, 0]
    for span in tile.blocks():
        rows = tile.rows(span)
        if tile.is_weighted:
            rows = xp.where((tile.row_weights(span) > 0)[:, :, None], rows, reference)
        if xp is np:
            most, least = column_extremes(rows, np.maximum), column_extremes(rows, np.minimum)
        else:
            most, least = rows.max(axis=1), rows.min(axis=1)
        high, low = xp.maximum(high, most), xp.minimum(low, least)
    return high, low


def first_not_finite(tile: Tile) -> tuple[int, str]:
    """Return the row of one table's first NaN or infinity that counts, and both in words."""
    xp, (_, n, p) = tile.xp, tile.data.shape
    for span in spans_of(n, max(1, _SEARCHED_ENTRIES // p)):
        rows = tile.rows(span)[0]
        broken = ~xp.isfinite(rows)
        if tile.is_weighted:
            broken &= (tile.row_weights(span) > 0).T
        if broken.any():
            row, column = divmod(int(broken.argmax()), p)
            place = f"column {column} of row {span.start + row:,}"
            return span.start + row, f"{float(rows[row, column])} in {place}"
    return 0, ""


def mirror(matrix: Array) -> None:
    """Copy the lower triangle to the upper."""
    xp, order = namespace(matrix), len(matrix)
    for span in spans_of(order, 64):
        matrix[: span.start, span] = matrix[span, : span.start].T
        corner = xp.tril(matrix[span, span])
        matrix[span, span] = corner + xp.tril(corner, -1).T
