"""Arrays of NumPy and CuPy alike: where they live, and their items."""

import functools
import math
import sys
from itertools import pairwise
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy or CuPy array."""
Namespace: TypeAlias = ModuleType
"""`numpy` or `cupy`."""
Items: TypeAlias = Any
"""Some of a batch's items, as a slice or a host array of places in its flattened shape."""

_FOLD, _FEW_COLUMNS = 128, 8
_HOST_TYPES = (np.ndarray, np.generic)


def namespace(array: Array) -> Namespace:
    return np if isinstance(array, _HOST_TYPES) else sys.modules["cupy"]


def move(array: Array, xp: Namespace) -> Array:
    """Return `array` as an array of `xp`, copying it only between host and device."""
    if xp is np:
        return array if isinstance(array, _HOST_TYPES) else array.get()
    return xp.asarray(array)


def perhaps(condition: Array) -> bool:
    """Whether `condition` may hold anywhere. On a device, asking would make the host wait."""
    return not isinstance(condition, _HOST_TYPES) or bool(np.count_nonzero(condition))


def dots(a: Array, b: Array) -> Array:
    """Return the sums of products along the last axis."""
    # CuPy's einsum would make a matrix product of each.
    return np.einsum("...p,...p->...", a, b) if isinstance(a, np.ndarray) else (a * b).sum(axis=-1)


def row_sums(array: Array) -> Array:
    """Return the float64 sums along the last axis."""
    if isinstance(array, np.ndarray):
        # `sum` is several times slower along a short axis.
        return np.einsum("...p->...", array, dtype=np.float64, casting="same_kind")
    return array.sum(axis=-1, dtype=np.float64)


def column_extremes(rows: Array, extreme: Any) -> Array:
    """Reduce `(b, n, p)` along its rows, with NumPy's `maximum`, `fmin` or the like."""
    count, n, p = rows.shape
    whole = n - n % _FOLD
    if whole > _FOLD > p and rows.strides[1:] == (p * rows.itemsize, rows.itemsize):
        # NumPy is slow to reduce short rows, so many are laid side by side.
        folded = extreme.reduce(rows[:, :whole].reshape(count, -1, _FOLD * p), axis=1)
        rows = np.concatenate([folded.reshape(count, _FOLD, p), rows[:, whole:]], axis=1)
    if count * n > _FOLD * p and p < _FEW_COLUMNS and abs(rows.strides[1]) > abs(rows.strides[2]):
        return np.stack([extreme.reduce(rows[:, :, j], axis=1) for j in range(p)], axis=1)
    return extreme.reduce(rows, axis=1)


def put(array: Array, value: Any, condition: Array) -> None:
    """Assign where `condition` holds. CuPy waits for the device to index by a mask."""
    namespace(array).copyto(array, value, where=condition)


class Stack:
    """The items of an array with any number of leading axes, which is never copied whole."""

    def __init__(self, array: Array, item_ndim: int) -> None:
        whole, axes = array.shape, array.ndim - item_ndim
        self.shape: tuple[int, ...] = whole[:axes]
        self.item_shape: tuple[int, ...] = whole[axes:]
        self.n_items = math.prod(self.shape)
        self.is_flat = axes <= 1 or self.n_items <= 1 or _can_merge(self.shape, array.strides)
        if not axes:
            array = array[None]
        elif axes > 1 and self.is_flat:
            array = array.reshape(self.n_items, *self.item_shape)
        self._array = array

    def __getitem__(self, items: Items) -> Array:
        """Return a span of items, or those at some ascending places."""
        is_span = isinstance(items, slice)
        if self.is_flat:
            return self._array[items] if is_span else take(self._array, items)
        places = np.unravel_index(
            np.arange(items.start, items.stop) if is_span else items, self.shape
        )
        if len(places[0]) == 1:
            return self._array[tuple(int(place[0]) for place in places)][None]
        return self._array[tuple(move(place, namespace(self._array)) for place in places)]


def take(array: Array, places: Array) -> Array:
    """Return `array[places]`; for one place that is a view, since an item may be huge."""
    if len(places) == 1:
        return array[int(places[0]) : int(places[0]) + 1]
    return array[move(places, namespace(array))]


def rows_from(table: Array, numbers: Array) -> Array:
    """Return `table[numbers]`. `take` is several times faster, but would copy a strided table."""
    return table.take(numbers, axis=0) if table.flags.c_contiguous else table[numbers]


def sliding_view(array: Array, window: int, step: int) -> Array:
    """Return every `step`-th window along the first axis, without a copy."""
    count, stride = (len(array) - window) // step + 1, array.strides[0]
    shape, strides = (count, window, *array.shape[1:]), (step * stride, *array.strides)
    if type(array) is np.ndarray and array.flags.forc:
        return np.ndarray(shape, array.dtype, array, 0, strides)
    return namespace(array).lib.stride_tricks.as_strided(array, shape, strides)


def _can_merge(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    axes = [(size, stride) for size, stride in zip(shape, strides, strict=False) if size > 1]
    return all(outer == size * stride for (_, outer), (size, stride) in pairwise(axes))


def sealed(counts: Array) -> Array:
    """Return a copy that nothing can make writable, for plans and results to share."""
    return np.frombuffer(counts.tobytes(), counts.dtype)


@functools.lru_cache(maxsize=1024)
def one_for_all(count: int) -> Array:
    return sealed(np.array([count], np.int64))


def per_item(values: Array, items: Items) -> Array:
    """Select from an array that has one entry for each item, or one for all."""
    return values if len(values) == 1 else values[items]


def spread(values: Array, shape: tuple[int, ...]) -> Array:
    """Broadcast `values` to `shape`, quickly where it has that shape or one entry."""
    if values.shape == shape:
        return values
    if values.size == 1 and type(values) is np.ndarray:
        repeated = np.ndarray(shape, values.dtype, values, 0, (0,) * len(shape))
        repeated.setflags(write=False)
        return repeated
    return namespace(values).broadcast_to(values, shape)
