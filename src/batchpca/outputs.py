"""The arrays of a result, filled tile by tile."""

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from batchpca import memory
from batchpca.arrays import Array, Items, Namespace, move, put
from batchpca.backends.protocol import Engine
from batchpca.status import Where, invalid_input

_HUGE_PAGE = 2**21
_SMALL_PAGE_ENTRIES = 2**18
_FEW_ENTRIES = 2**22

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
    for name, array in window.items():
        if name != "status" and array.size:
            blank = np.nan if array.dtype.kind == "f" else 0
            put(array, blank, invalid.reshape(-1, *[1] * (array.ndim - 1)))


class Outputs:
    """Arrays with one leading axis over the items, and a `status` among them."""

    def __init__(self, home: Namespace, count: int, fields: Fields, entries: int) -> None:
        """`entries` is about the size of an item's largest array."""
        self._home = home
        self._fields, self._entries = fields, entries
        if home is np and count * entries > _FEW_ENTRIES:
            size = count * sum(
                math.prod(shape) * dtype.itemsize for shape, dtype in fields.values()
            )
            memory.require(size, "The result", "keep fewer components, or solve the batch in parts")
        self.arrays = self._allocate(home, count)
        self.has_invalid = False

    def _allocate(self, xp: Namespace, count: int) -> Window:
        empty = (
            xp.empty
            if count * self._entries < _SMALL_PAGE_ENTRIES
            else functools.partial(allocate, xp)
        )
        leading = (count,)
        arrays = {
            name: empty(leading + shape, dtype) for name, (shape, dtype) in self._fields.items()
        }
        arrays["status"] = xp.zeros(count, np.int8)
        return arrays

    def _is_direct(self, items: Items, xp: Namespace) -> bool:
        return xp is self._home and isinstance(items, slice)

    def open(self, items: Items, count: int, xp: Namespace) -> Window:
        """Return contiguous arrays of `xp` for `count` items to be written into."""
        if not self._is_direct(items, xp):
            return self._allocate(xp, count)
        if count == len(self.arrays["status"]):
            return self.arrays
        return {name: array[items] for name, array in self.arrays.items()}

    def close(self, items: Items, window: Window, engine: Engine) -> None:
        """Store `window`, at the latest when the engine has run all its tiles."""

        def store(arrays: Window) -> None:
            places = items if isinstance(items, slice) else move(items, self._home)
            for name, array in arrays.items():
                self.arrays[name][places] = move(array, self._home)

        if not self._is_direct(items, engine.xp):
            engine.deliver({name: array for name, array in window.items() if array.size}, store)

    def raise_if_invalid(self, shape: tuple[int, ...], where: Where | None = None) -> None:
        if self.has_invalid:
            raise invalid_input(self.arrays["status"], shape, where)
