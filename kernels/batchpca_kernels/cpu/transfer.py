"""Moving runs of numbers, of NARROW items at a time, between ordinary arrays and lane buffers."""

from typing import Any

from batchpca_kernels.common.ops import Flag, Value, Values, any_item, select
from batchpca_kernels.cpu.access import (
    bits_of,
    entries_at,
    group_at,
    itemsize_of,
    prefetch,
    prefetch_all,
    read_block,
    read_one,
    read_some,
    stride_of,
    write_block,
    write_one,
    write_short,
)
from batchpca_kernels.cpu.compiler import Array, helper, inlined
from batchpca_kernels.cpu.vector import NARROW, lane_numbers, repeated

LEAD_BYTES = 16384
_FORTRAN_LEAD_BYTES = 128


@inlined
def lead(item_step: int) -> int:
    """Return the bytes ahead to prefetch: whole groups, and enough to hide memory's latency."""
    return NARROW * item_step * (1 + LEAD_BYTES // (NARROW * abs(item_step) + 1))


@inlined
def read_short_run(
    group: Any, offset: int, step: int, length: int, target: Values, ahead: int, pitch: int
) -> None:
    """Read `length` numbers, `step` bytes apart, into places `pitch` apart.

    Those `ahead` bytes further on are prefetched.
    """
    if step == itemsize_of(group) and length >= NARROW:
        for block in range(0, length, NARROW):
            start = min(block, length - NARROW)
            prefetch_all(group, offset + block * step + ahead)
            read_block(group, offset + start * step, target[start * pitch :], pitch)
    else:
        for j in range(length):
            target[j * pitch] = read_one(group, offset + j * step)


@helper
def _read_spaced(
    group: Any, offset: int, step: int, length: int, target: Values, ahead: int, pitch: int
) -> None:
    """Do the same in a call, which saves compiling it again."""
    if stride_of(group) == itemsize_of(group):
        # In Fortran order each entry is a stream of its own, more than the processor can follow.
        for j in range(length):
            prefetch(group, 0, offset + j * step + _FORTRAN_LEAD_BYTES)
    read_short_run(group, offset, step, length, target, ahead, pitch)


@inlined
def read_run(group: Any, offset: int, step: int, length: int, target: Values, ahead: int) -> None:
    _read_spaced(group, offset, step, length, target, ahead, 1)


@helper
def _write_long(source: Values, length: int, group: Any, start: int) -> None:
    size = itemsize_of(group)
    if length >= NARROW:
        ahead = lead(stride_of(group))
        for block in range(0, length, NARROW):
            j = min(block, length - NARROW)
            prefetch_all(group, (start + block) * size + ahead)
            write_block(source[j:], group, (start + j) * size)
    else:
        for j in range(length):
            write_one(source[j], group, (start + j) * size)


@inlined
def write_run(source: Values, length: int, group: Any, start: int) -> None:
    """Write `length` numbers into contiguous items, from position `start` on."""
    if length and not write_short(source, length, group):
        _write_long(source, length, group, start)


@inlined
def read_rows(tables: Array, first: int, row: int, count: int, target: Values) -> None:
    """Read `count` rows, from `row` on, of a group of a `(b, n, p)` array, row after row."""
    group = group_at(tables, first)
    _, n, p = tables.shape
    item_step, row_step, step = tables.strides
    # What is read next: these items' next rows, or the next group's first.
    ahead = count * row_step if row + count < n else NARROW * item_step - row * row_step
    if NARROW * abs(item_step) < LEAD_BYTES:
        ahead = lead(item_step)
    runs, run_step, place, length, pitch = count, row_step, p, p, 1
    if row_step == p * step:
        runs, length = 1, count * p
    elif abs(row_step) < abs(step) or p == 1:
        runs, run_step, place, length, pitch, step = p, step, 1, count, p, row_step
    for run in range(runs):
        offset = row * row_step + run * run_step
        _read_spaced(group, offset, step, length, target[run * place :], ahead, pitch)


@inlined
def read_features(item: Any, offset: int, step: int, count: int) -> Value:
    """Return up to NARROW of an item's `count` numbers, `step` bytes apart, and then zeros."""
    if step == itemsize_of(item):
        return read_some(item, offset, count)
    return select(lane_numbers() < count, read_one(entries_at(item, offset, step, count), 0), 0.0)


@inlined
def per_item(array: Array, first: int) -> Value:
    if len(array) == 1:
        return repeated(array[0])
    return read_one(group_at(array, first), 0)


@inlined
def flag_unless(ordinary: Flag, suspect: Array, first: int) -> None:
    """Mark the items of a group that are not `ordinary`."""
    if any_item(not ordinary):
        bits = bits_of(ordinary)
        for lane in range(min(NARROW, len(suspect) - first)):
            suspect[first + lane] |= ~bits >> lane & 1
