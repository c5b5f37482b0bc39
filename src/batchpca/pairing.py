"""Matching the rows that a result's method is given to its items."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, Stack, move, namespace, per_item, spread
from batchpca.batches.base import Batch, ReadPart
from batchpca.numerics.model import Fit
from batchpca.outputs import allocate
from batchpca_kernels.records import Operation

_LONG_TABLE = 2**18
# A few narrow tables leave lanes empty, and are worth cutting sooner.
_FEW_ITEMS, _NARROW, _LONG_AND_NARROW = 6, 16, 2**15
_BLOCK_ELEMENTS = 2**11


class Piece(NamedTuple):
    part: ReadPart
    fit: Callable[[slice], Fit]
    """Returns the PCAs for a span of the part."""
    out: Array
    """`(items, m, columns)`, to be filled."""


def is_long(count: int, m: int, p: int) -> bool:
    """Whether such tables are cut into blocks of rows, which count as items."""
    return m * p > (_LONG_AND_NARROW if count < _FEW_ITEMS and p < _NARROW else _LONG_TABLE)


class Pairing:
    """Returns an empty answer, and the pieces that fill it."""

    def __init__(self, fit: Fit, operation: Operation) -> None:
        self._fit, (k, self._p) = fit, fit.components.shape[-2:]
        self.name = "Z" if operation == Operation.ROWS else "X"
        is_number = operation in (Operation.ERRORS, Operation.LIKELIHOODS)
        self.columns: int = 1 if is_number else self._p if operation == Operation.ROWS else k
        self.last_axis = () if is_number else (self.columns,)
        """That of the answer, which has none for one number a row."""

    def _fits_for(self, leading: tuple[int, ...]) -> tuple[tuple[int, ...], Callable[[slice], Fit]]:
        """Return the shape that the batch and the tables share, and a reader of its PCAs."""
        shape = own = self._fit.components.shape[:-2]
        if leading and leading != own:
            try:
                shape = np.broadcast_shapes(own, leading)
            except ValueError:
                raise ValueError(
                    f"{self.name} holds tables in the shape {leading}, but the result has shape "
                    f"{own}; pass one table for each item, or one table for all."
                ) from None
        if not own:
            only = Fit._make([array[None] for array in self._fit])
            return shape, lambda span: only
        if len(shape) == 1 and shape == own:
            fit = self._fit
            return shape, lambda span: Fit._make([array[span] for array in fit])
        axes = len(own)
        stacks = [
            Stack(spread(array, shape + array.shape[axes:]), array.ndim - axes)
            for array in self._fit
        ]
        return shape, lambda span: Fit._make([stack[span] for stack in stacks])

    def of_array(self, array: Array, dtype: Any) -> tuple[Array, list[Piece]]:
        tables = array if array.ndim > 1 else array[None]
        m, width = tables.shape[-2:]
        shape, fits = self._fits_for(tables.shape[:-2])
        stack = Stack(spread(tables, (*shape, m, width)), 2)
        out = allocate(namespace(array), (math.prod(shape), m, self.columns), dtype)
        if not is_long(stack.n_items, m, self._p):
            pieces = [
                Piece(
                    ReadPart(stack.n_items, (m, width), stack.__getitem__, stack.is_flat), fits, out
                )
            ]
        else:
            spans = (slice(i, i + 1) for i in range(len(out)))
            pieces = [
                piece
                for item in spans
                for piece in self._blocks(stack[item][0], fits(item), out[item][0])
            ]
        result = out.reshape(shape + array.shape[-2:-1] + self.last_axis)
        return result, pieces

    def _blocks(self, table: Array, fit: Fit, out: Array) -> Iterator[Piece]:
        m, width = table.shape
        # An odd number of rows keeps the blocks from sharing cache sets.
        step = max(32, _BLOCK_ELEMENTS // self._p) | 1
        for start, count, size in (0, m // step, step), (m - m % step, 1, m % step):
            rows = slice(start, start + count * size)
            blocks = table[rows].reshape(count, size, width)
            part = ReadPart(count, (size, width), blocks.__getitem__, True)
            yield Piece(part, lambda span: fit, out[rows].reshape(count, size, self.columns))

    def of_batch(self, tables: Batch, dtype: Any) -> tuple[Any, list[Piece]]:
        shape, fits = self._fits_for(tables.shape)
        if shape != tables.shape:
            raise ValueError(
                f"{self.name} has items in the shape {tables.shape}, but the result has shape "
                f"{self._fit.components.shape[:-2]}; pass one table for each item."
            )
        if not tables.is_ragged:
            (part,) = tables.row_parts()
            m = part.item_shape[0]
            out = allocate(namespace(tables.sample), (part.n_items, m, self.columns), dtype)
            return out.reshape((*shape, m, *self.last_axis)), [Piece(part, fits, out)]
        every, result = fits(slice(0, shape[0])), [None] * shape[0]
        xp = namespace(every.components)

        def piece(part: ReadPart) -> Piece:
            places = np.arange(part.n_items) if part.places is None else part.places
            out = allocate(
                namespace(tables.sample), (part.n_items, part.item_shape[0], self.columns), dtype
            )
            lengths = tables.lengths[places].tolist()
            for padded, i, n in zip(
                out[..., 0] if not self.last_axis else out, places.tolist(), lengths, strict=True
            ):
                result[i] = padded[:n]
            return Piece(
                part,
                lambda span: Fit._make([per_item(a, move(places[span], xp)) for a in every]),
                out,
            )

        return result, [piece(part) for part in tables.row_parts()]
