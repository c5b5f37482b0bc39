"""Weights of rows. A row that `nan_policy="omit"` drops is one of weight 0."""

from typing import Any

import numpy as np

from batchpca.arrays import Array, Stack, as_real_array, move, namespace
from batchpca.frames import Names, check_same_rows

_SCANNED_ELEMENTS = 2**24
_BLOCK_ELEMENTS = 2**20


def check_weights(
    value: Any, name: str, like: Array, *shapes: tuple[int, ...], index: Any = None
) -> Array:
    """Return weights of one of `shapes`, beside the array `like`, whose frame has this `index`."""
    if isinstance(value, str):
        raise TypeError(
            f"{name} is {value!r}; pass the numbers, and leave their column out of the data."
        )
    check_same_rows(value, name, index)
    weights = as_real_array(value, name)
    if weights.shape not in shapes:
        allowed = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(
            f"{name} has shape {weights.shape}; it must be {allowed}, one for each row."
        )
    weights = move(weights, namespace(like))
    if weights.size and not (weights.min() >= 0 and weights.max() < np.inf):
        numbers = move(weights, np)
        place = np.unravel_index(np.argmin((numbers >= 0) & (numbers < np.inf)), numbers.shape)
        raise ValueError(
            f"{name}[{', '.join(map(str, place))}] is {numbers[place]}; weights count rows, "
            "so they must be finite and not negative."
        )
    if weights.size and (most := float(weights.max())) and not 1e-30 <= most <= 1e100:
        raise ValueError(
            f"The largest of {name} is {most:.3g}; scale them to between 1e-30 and 1e100."
        )
    return weights


def check_not_a_feature(weights: Any, names: Names | None) -> None:
    """Refuse a frame's own column, which would take a component for itself."""
    name = getattr(weights, "name", None)
    if names and name is not None and name in names:
        raise ValueError(
            f"weights is the column {name!r}, which is also a feature; leave it out of the data, "
            "or pass weights.to_numpy() to have it be both."
        )


def _has_nan(tables: Array) -> bool:
    xp = namespace(tables)
    if xp is not np or tables.size <= _SCANNED_ELEMENTS:
        return bool(xp.isnan(tables.min()))
    # Ctrl-C is only seen between calls.
    axis = int(np.argmax(np.abs(tables.strides) * np.array(tables.shape)))
    count = min(tables.shape[axis], tables.size // _SCANNED_ELEMENTS + 1)
    return any(np.isnan(part.min()) for part in np.array_split(tables, count, axis))


def without_nan(tables: Array, weights: Array) -> Array:
    """Return `weights` (None means all ones) with 0 for the rows of `(..., n, p)` with a NaN."""
    xp = namespace(tables)
    if tables.dtype.kind != "f" or not tables.size or not _has_nan(tables):
        return weights
    stack, (n, p) = Stack(tables, 2), tables.shape[-2:]
    complete = xp.empty((stack.n_items, n), bool)
    step, rows = max(1, _BLOCK_ELEMENTS // (n * p)), max(1, _BLOCK_ELEMENTS // p)
    for first in range(0, stack.n_items, step):
        items = slice(first, min(first + step, stack.n_items))
        for start in range(0, n, rows):
            missing = xp.isnan(stack[items][:, start : start + rows])
            # A product is several times faster than `any` along a short axis.
            complete[items, start : start + rows] = (
                missing.astype(np.float32) @ xp.ones(p, np.float32) == 0
            )
    complete = complete.reshape(tables.shape[:-1])
    return complete if weights is None else weights * complete
