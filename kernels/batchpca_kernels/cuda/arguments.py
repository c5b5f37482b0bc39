"""Groups of arguments that describe arrays to a kernel, and the ways to read them there."""

from typing import NamedTuple

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.ops import Value, shared
from batchpca_kernels.cuda.pointers import Pointer, as_element
from batchpca_kernels.cuda.runtime import Array, Stream


class Rows(NamedTuple):
    """A 2-D array, or a 3-D one with contiguous items. An output is skipped without columns."""

    data: Array
    pitch: int
    step: int
    width: int


def rows_of(array: Array) -> Rows:
    size = array.dtype.itemsize
    return Rows(array, array.strides[0] // size, array.strides[-1] // size, array.shape[1])


@shared
def row_of(rows: Rows, item: int) -> Pointer:
    return rows.data[item * rows.pitch :]


@shared
def entry_of(rows: Rows, item: int, j: int) -> Value:
    return rows.data[item * rows.pitch + j * rows.step]


class Tables(NamedTuple):
    """A `(b, n, p)` array of any layout."""

    data: Array
    item_step: int
    row_step: int
    step: int
    n: int
    p: int


def tables_of(array: Array) -> Tables:
    item_step, row_step, step = (stride // array.dtype.itemsize for stride in array.strides)
    return Tables(array, item_step, row_step, step, *array.shape[1:])


class PerItem(NamedTuple):
    """A number for each item, or a `constant` for all, which needs no copy to the device."""

    data: Array
    step: int
    is_constant: bool
    constant: float


def per_item(values: Array, dtype: type, stream: Stream) -> PerItem:
    """Describe a host or device array that has one entry for each item, or one for all."""
    if isinstance(values, np.ndarray) and len(values) == 1:
        return PerItem(np.empty(0, dtype), 0, True, float(values[0]))
    return PerItem(stream.xp.asarray(values.astype(dtype)), int(len(values) > 1), False, 0.0)


@shared
def value_for(numbers: PerItem, item: int) -> Value:
    if numbers.is_constant:
        return as_element(numbers.data, numbers.constant)
    return numbers.data[item * numbers.step]


class Slots(NamedTuple):
    """The items of a tile to work on. Scratch arrays have one slot for each."""

    most: int
    is_listed: bool = False
    """False for all `most` items in order."""
    listed: Array = np.empty(0, np.int32)
    """Their number, and then the items. An earlier kernel fills it, so the host never waits."""


@shared
def slot_count(slots: Slots) -> int:
    return slots.listed[0] if slots.is_listed else slots.most


@shared
def item_in(slots: Slots, slot: int) -> int:
    return slots.listed[1 + slot] if slots.is_listed else slot


class Divisor(NamedTuple):
    """A GPU has no integer division, but multiplies quickly."""

    value: int
    inverse: int


def divisor(value: int) -> Divisor:
    return Divisor(value, 2**32 // max(value, 1) + 1)


@shared
def split(index: int, by: Divisor) -> tuple[int, int]:
    """Return `divmod(index, by.value)`, for an `index` below both 2**31 and 2**32 / by.value."""
    quotient = index * by.inverse >> 32
    return quotient, index - quotient * by.value


@shared
def triangle_place(element: int) -> tuple[int, int]:
    """Return the row and the column of an element of a packed matrix."""
    row = 0
    while row_start(row + 1) <= element:
        row += 1
    return row, element - row_start(row)
