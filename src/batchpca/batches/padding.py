"""Items of different lengths, in parts whose items are padded to one."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from batchpca.arrays import Array, move, namespace
from batchpca.batches.base import ReadPart
from batchpca.numerics.tile import Which

_SIZE_CLASSES_PER_DOUBLING = 3
# A part costs about as much as this many entries of a narrow table.
_ENTRIES_PER_PART = 2**18
# An entry costs twice as much at this width, for its products.
_DOUBLING_WIDTH = 16
# A larger array is worth a call of its own, where it lies.
MOST_COPIED_ENTRIES = 2**16
# A smaller one is copied more quickly with others than by itself.
_MOST_GATHERED_ROWS = 128
_FEW_ITEMS, _LONG_ITEM = 4, 2**17

_Read: TypeAlias = Callable[[Which], Array]


def similar_lengths(lengths: Array, width: int, longest_shared: int) -> list[Array]:
    """Return the places of the items that can share a tile; None stands for all."""
    spare_rows = _ENTRIES_PER_PART / (width * (1 + width / _DOUBLING_WIDTH))
    longest = int(lengths.max())
    if longest <= longest_shared and longest * len(lengths) - int(lengths.sum()) <= spare_rows:
        return [None]
    classes = np.ceil(_SIZE_CLASSES_PER_DOUBLING * np.log2(np.maximum(lengths, 0.5)))
    classes = classes.astype(np.int16)
    order = np.argsort(classes, kind="stable")
    parts: list[Array] = []
    longest = 0
    for places in reversed(np.split(order, np.flatnonzero(np.diff(classes[order])) + 1)):
        own = int(lengths[places].max())
        # A few long items leave lanes empty, where one alone fills them with its segments.
        if own > longest_shared or (len(places) < _FEW_ITEMS and own * width > _LONG_ITEM):
            parts.extend(places[:, None])
        elif longest and (longest - own) * len(places) <= spare_rows:
            parts[-1] = np.sort(np.concatenate([parts[-1], places]))
        else:
            longest = own
            parts.append(places)
    return parts if len(parts) > 1 else [None]


def _pad(arrays: list[Array], lengths: Array, length: int, dtype: Any) -> Array:
    """Stack arrays. Tables are lengthened with their first row, and others with zeros."""
    xp, row = namespace(arrays[0]), arrays[0].shape[1:]
    shape, total = (len(arrays), length, *row), int(lengths.sum())
    is_ragged = total < len(arrays) * length
    # On a device, a copy for each array would take a launch each.
    if xp is np and is_ragged and length > _MOST_GATHERED_ROWS:
        padded = np.empty(shape, dtype)
        for target, array in zip(padded, arrays, strict=True):
            target[: len(array)] = array
            target[len(array) :] = array[0] if row and len(array) else 0
        return padded
    joined = xp.empty((total + 1, *row), dtype)
    xp.concatenate(arrays, out=joined[:total])
    if not is_ragged:
        return joined[:total].reshape(shape)
    joined[total] = 0
    starts, counts = (
        move(numbers, xp)[:, None] for numbers in (lengths.cumsum() - lengths, lengths)
    )
    steps = xp.arange(length)
    return joined.take(xp.where(steps < counts, starts + steps, starts if row else total), axis=0)


def padded_parts(
    arrays: list[Array], lengths: Array, dtype: Any, weights: list[Array] | None = None
) -> Iterator[ReadPart]:
    """Yield a list's arrays in parts of about one length."""
    row = arrays[0].shape[1:]

    def part(places: Array) -> ReadPart:
        own = lengths if places is None else lengths[places]
        length, first = int(own.max()), 0 if places is None else places[0]
        is_view = len(own) == 1 and arrays[first].dtype == dtype

        def reader(source: list[Array], dtype: Any) -> _Read:
            def read(which: Which) -> Array:
                if places is None and isinstance(which, slice):
                    some = source[which]
                else:
                    some = [
                        source[i] for i in (which if places is None else places[which]).tolist()
                    ]
                return some[0][None] if is_view else _pad(some, own[which], length, dtype)

            return read

        weigh = reader(weights, np.float64) if weights else None
        made = ReadPart(len(own), (length, *row), reader(arrays, dtype), is_view, places, weigh)
        made.is_padded = bool(own.min() < length)
        return made

    width = max(1, math.prod(row))
    return map(part, similar_lengths(lengths, width, MOST_COPIED_ENTRIES // width))
