"""Tables of one size, in an array."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from batchpca.arrays import Array, Stack, move, row_sums, spread
from batchpca.batches.base import Batch, ReadPart
from batchpca.frames import EVERY_COLUMN, Wanted
from batchpca.numerics.moments import first_not_finite
from batchpca.numerics.tile import Tile
from batchpca.origin import read_array
from batchpca.status import Status
from batchpca.weights import check_weights, without_nan


def stack_part(tables: Stack, weights: Array = None) -> ReadPart:
    """Return the one part of a stack, with weights that broadcast to its rows."""
    weigh = None
    if weights is not None:
        weigh = Stack(spread(weights, (*tables.shape, tables.item_shape[0])), 1).__getitem__
    return ReadPart(
        tables.n_items, tables.item_shape, tables.__getitem__, tables.is_flat, None, weigh
    )


class TableStack(Batch):
    _weights: Array = None

    def __init__(self, data: Any, name: str = "data", wanted: Wanted = EVERY_COLUMN) -> None:
        array, self.origin = read_array(data, name, wanted)
        if array.ndim < 2 or not array.shape[-1]:
            raise ValueError(
                f"{name} has shape {array.shape}; it must be (..., n, p), with n rows and at least "
                "one feature. For a single feature pass data[:, None]."
            )
        self.sample, self._stack = array, Stack(array, 2)
        self.shape, self.dtype, self.n_features = self._stack.shape, array.dtype, array.shape[-1]
        self._set_lengths(array.shape[-2])

    def row_parts(self) -> Iterable[ReadPart]:
        return [stack_part(self._stack, self._weights)]

    def _layout(self) -> Hashable:
        return self._stack.is_flat

    def where(self, item: int, status: Status) -> str:
        if status != Status.NOT_FINITE:
            return ""
        part, span = stack_part(self._stack, self._weights), slice(item, item + 1)
        weights = part.weigh(span) if part.weigh else None
        return first_not_finite(Tile(part.read(span), None, None, None, weights=weights))[1]

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        if weights is not None:
            rows = self.sample.shape[:-1]
            weights = check_weights(
                weights, "weights", self.sample, rows[-1:], rows, index=self.origin.rows
            )
        self._weights = without_nan(self.sample, weights) if omit_nan else weights
        return self._weights is not None

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        return move(row_sums(term(self._weights)), np).reshape(-1)
