"""The arrays of a result, filled tile by tile."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from batchpca import memory
from batchpca.arrays import Array, Items, Namespace, move, put
from batchpca.backends.protocol import Engine
from batchpca.status import InvalidInputError, Where, invalid_input

_HUGE_PAGE = 2**21
_FEW_BYTES = 2**25
_STATUS = np.dtype(np.int8)

Fields: TypeAlias = dict[str, tuple[tuple[int, ...], Any]]
"""The shape for one item, and the dtype, of each array."""
Window: TypeAlias = dict[str, Array]
"""One tile's part of each array."""


def allocate(xp: Namespace, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Return an empty array; a large one on the host lies in whole huge pages.

    Otherwise its ends lie in small pages, whose faults can take longer than the computation.
    """
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE or xp is not np:
        return xp.empty(shape, dtype)
    pages = np.empty(size + -size % _HUGE_PAGE + _HUGE_PAGE, np.uint8)
    return np.ndarray(shape, dtype, pages, -pages.ctypes.data % _HUGE_PAGE)


def blank_invalid(window: Window) -> None:
    """Set the numbers of the items that have a status to NaN, and their counts to zero."""
    invalid = window["status"] != 0
    # On a device, finding the places would make the host wait.
    places = invalid.nonzero()[0] if type(invalid) is np.ndarray else None
    for name, array in window.items():
        if name != "status" and array.size:
            blank = np.nan if array.dtype.kind == "f" else 0
            if places is None:
                put(array, blank, invalid.reshape(-1, *[1] * (array.ndim - 1)))
            else:
                array[places] = blank


class Layout:
    """The arrays for `count` items: one leading axis over them, and a `status` among them."""

    def __init__(self, count: int, fields: Fields) -> None:
        self.count, self._fields = count, fields
        self._item_bytes = sum([math.prod(own) * dtype.itemsize for own, dtype in fields.values()])
        self.bytes = count * self._item_bytes
        self._whole = self._shapes(count)

    def _shapes(self, count: int) -> list[tuple[str, tuple[int, ...], Any]]:
        return [(name, (count, *own), dtype) for name, (own, dtype) in self._fields.items()]

    def allocate(self, xp: Namespace, count: int) -> Window:
        is_small = count * self._item_bytes < _HUGE_PAGE
        empty = xp.empty if is_small else functools.partial(allocate, xp)
        arrays = {}
        for name, shape, dtype in self._whole if count == self.count else self._shapes(count):
            arrays[name] = empty(shape, dtype)
        arrays["status"] = xp.zeros(count, _STATUS)
        return arrays


class Outputs:
    def __init__(self, home: Namespace, layout: Layout, backend: str) -> None:
        self.home, self._layout, self.backend = home, layout, backend
        if layout.bytes > _FEW_BYTES and home is np:
            advice = "keep fewer components, or solve the batch in parts"
            memory.require(layout.bytes, "The result", advice)
        self.arrays = layout.allocate(home, layout.count)
        self.has_invalid = False

    def _is_direct(self, items: Items, xp: Namespace) -> bool:
        return xp is self.home and isinstance(items, slice)

    def open(self, items: Items, count: int, xp: Namespace) -> Window:
        """Return contiguous arrays of `xp` for `count` items to be written into."""
        if not self._is_direct(items, xp):
            return self._layout.allocate(xp, count)
        if count == self._layout.count:
            return self.arrays
        return {name: array[items] for name, array in self.arrays.items()}

    def close(self, items: Items, window: Window, engine: Engine) -> None:
        """Store `window`, at the latest when the engine has run all its tiles."""

        def store(arrays: Window) -> None:
            places = items if isinstance(items, slice) else move(items, self.home)
            for name, array in arrays.items():
                self.arrays[name][places] = move(array, self.home)

        if not self._is_direct(items, engine.xp):
            engine.deliver({name: array for name, array in window.items() if array.size}, store)

    def error(self, shape: tuple[int, ...], where: Where) -> InvalidInputError:
        """Return what to raise if it `has_invalid` items."""
        return invalid_input(self.arrays["status"], shape, where)
