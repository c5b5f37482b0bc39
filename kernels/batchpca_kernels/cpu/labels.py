"""Numbering labels through a hash table, and sorting rows by those numbers, in linear time."""

import numpy as np

from batchpca_kernels.cpu.access import group_at, prefetch
from batchpca_kernels.cpu.compiler import Array, Input, kernel

# Fibonacci hashing: the high bits of a product with 2**64 over the golden ratio.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_ROWS_AHEAD = 32
_HALF = np.uint64(32)


@kernel
def _encode(
    keys: Input, slots: Array, shift: int, distinct: Array, known: Array, codes: Array
) -> None:
    words, count, mask = keys.shape[1], known[0], np.uint64(len(slots) - 1)
    for row in range(len(keys)):
        mixed = np.uint64(0)
        for word in range(words):
            mixed = (mixed ^ mixed >> _HALF ^ keys[row, word]) * _MULTIPLIER
        slot = (mixed ^ mixed >> _HALF) * _MULTIPLIER >> np.uint64(shift)
        while True:
            code = slots[slot]
            if code < 0:
                slots[slot] = code = count
                count += 1
                for word in range(words):
                    distinct[code, word] = keys[row, word]
            differs = np.uint64(0)
            for word in range(words):
                differs |= distinct[np.uint64(code), word] ^ keys[row, word]
            if not differs:
                break
            slot = (slot + np.uint64(1)) & mask
        codes[row] = code
    known[0] = count


class Encoder:
    """Numbers keys of some 64-bit words in the order in which they first come."""

    def __init__(self, words: int) -> None:
        self._distinct = np.empty((0, words), np.uint64)
        self._slots: Array = np.empty(0)
        self._known = np.zeros(1, np.int64)

    def distinct(self) -> Array:
        return self._distinct[: self._known[0]]

    def encode(self, keys: Array, codes: Array) -> None:
        if self._known[0] + len(keys) > len(self._distinct):
            earlier, room = self.distinct(), 1 << int(self._known[0] + len(keys)).bit_length()
            self._distinct = np.empty((room, keys.shape[1]), np.uint64)
            self._slots, self._known[0] = np.full(2 * room, -1, codes.dtype), 0
            self._run(earlier, np.empty(len(earlier), codes.dtype))
        self._run(keys, codes)

    def _run(self, keys: Array, codes: Array) -> None:
        shift = 65 - len(self._slots).bit_length()
        _encode(keys, self._slots, shift, self._distinct, self._known, codes)


@kernel
def count_codes(codes: Input, counts: Array) -> None:
    for row in range(len(codes)):
        counts[np.uint64(codes[row])] += 1


@kernel
def place_rows(codes: Input, first: int, cursors: Array, order: Array) -> None:
    """Store each row's number, counted from `first`, at its code's cursor, which then moves on."""
    start = group_at(order, 0)
    for row in range(len(codes)):
        ahead = np.uint64(codes[np.uint64(min(row + _ROWS_AHEAD, len(codes) - 1))])
        prefetch(start, 0, cursors[ahead] * order.itemsize)
        code = np.uint64(codes[row])
        order[np.uint64(cursors[code])] = first + row
        cursors[code] += 1
