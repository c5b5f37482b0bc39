"""Weights of rows. A row that `nan_policy="omit"` drops is one of weight 0."""

import functools
from typing import Any

import numpy as np

from batchpca import threads
from batchpca.arrays import Array, Stack, move, namespace, perhaps
from batchpca.frames import Names, check_same_rows
from batchpca.inputs import as_real_array
from batchpca.numerics.tile import spans_of

_BLOCK_ELEMENTS = 2**19
_FEW_COLUMNS = 16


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
    most = float(weights.max()) if weights.size else 0.0
    if weights.size and not (weights.min() >= 0 and most < np.inf):
        numbers = move(weights, np)
        place = np.unravel_index(np.argmin((numbers >= 0) & (numbers < np.inf)), numbers.shape)
        raise ValueError(
            f"{name}[{', '.join(map(str, place))}] is {numbers[place]}; weights count rows, "
            "so they must be finite and not negative."
        )
    if most and not 1e-30 <= most <= 1e100:
        raise ValueError(
            f"The largest of {name} is {most:.3g}; scale them to between 1e-30 and 1e100."
        )
    return weights


def check_not_a_feature(weights: Any, table: Array, names: Names | None) -> None:
    """Refuse a frame's own column, which would take a component for itself."""
    name = getattr(weights, "name", None)
    if (
        names
        and name is not None
        and name in names
        and np.array_equal(weights, table[:, names.index(name)])
    ):
        raise ValueError(
            f"weights is the column {name!r}, which is also a feature; leave it out of the data, "
            "or pass weights.to_numpy() to have it be both."
        )


def without_nan(tables: Array, weights: Array) -> Array:
    """Return `weights` (None means all ones) with 0 for the rows of `(..., n, p)` with a NaN."""
    xp = namespace(tables)
    if tables.dtype.kind != "f" or not tables.size:
        return weights
    stack, (n, p) = Stack(tables, 2), tables.shape[-2:]
    complete = xp.empty((stack.n_items, n), bool)
    step, spans = max(1, _BLOCK_ELEMENTS // (n * p)), spans_of(n, max(1, _BLOCK_ELEMENTS // p))

    def work(blocks: slice) -> None:
        first, span = divmod(blocks.start, len(spans))
        items = slice(first * step, min((first + 1) * step, stack.n_items))
        complete[items, spans[span]] = _is_complete(stack[items][:, spans[span]])

    count = len(spans) * -(-stack.n_items // step)
    threads.for_each_span(work, count, 1, threads.get_num_threads() if xp is np else 1)
    if complete.all():
        return weights
    complete = complete.reshape(tables.shape[:-1])
    return complete if weights is None else weights * complete


def _is_complete(tables: Array) -> Array:
    xp, p = namespace(tables), tables.shape[2]
    missing = xp.isnan(tables)
    if not perhaps(missing):
        return True
    if xp is np and missing.flags.c_contiguous and p <= _FEW_COLUMNS:
        # `any` along a short axis is several times slower.
        return ~functools.reduce(np.logical_or, missing.transpose(2, 0, 1))
    return ~missing.any(axis=2)
