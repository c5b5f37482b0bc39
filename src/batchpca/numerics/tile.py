"""Some tables or matrices of one shape, which are solved together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchpca.arrays import Array, Namespace, move, namespace, per_item, rows_from, take

_BLOCK_ELEMENTS = 2**17
DEVICE_BLOCK_ELEMENTS = 2**24
FEWEST_BLOCK_ROWS = 1024

Which: TypeAlias = Any
"""Some items of a part or of a tile, as a slice or an ascending array."""


class Options(NamedTuple):
    center: bool
    standardize: bool
    ddof: int


class Selected(NamedTuple):
    """Tables that are made of the rows of one table, and are never gathered unless they must be."""

    table: Array
    rows: Callable[[slice], Array]
    """Returns some columns of the `(b, n)` row numbers."""
    shape: tuple[int, int, int]
    weights: Array = None
    """One for each row of the table."""
    listed: tuple[Array, Array] | None = None
    """If the row numbers stand in one host array already: that, and where each item starts."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.table.dtype  # type: ignore[no-any-return]

    def take(self, items: Array) -> "Selected":
        shape = (len(items), *self.shape[1:])
        return self._replace(
            rows=lambda columns: self.rows(columns)[items], shape=shape, listed=None
        )


class Tile(NamedTuple):
    """Numbers for each item, or one for all, are float64, and reach an engine on the host."""

    data: Array
    """`(b, n, p)` tables, perhaps `Selected`, or `(b, p, p)` matrices, of any real dtype."""
    counts: Array
    """The rows in each table; None for matrices."""
    divisors: Array
    """What divides each scatter matrix, or each matrix."""
    ranks: Array
    """The most non-zero eigenvalues that each item can have."""
    is_padded: bool = False
    """Whether tables have further rows, which repeat the first."""
    weights: Array = None
    """`(b, n)`. A row of weight 0 is absent, whatever it holds."""
    factors: Array = None
    """`(b, 1, p)` powers of two by which to multiply the tables' columns."""
    real: Any = np.float64
    """The dtype in which tables are centred and multiplied."""

    @property
    def xp(self) -> Namespace:
        return namespace(self.data.table if isinstance(self.data, Selected) else self.data)

    @property
    def is_wide(self) -> bool:
        return bool(self.data.shape[1] < self.data.shape[2])

    @property
    def is_weighted(self) -> bool:
        selected = isinstance(self.data, Selected) and self.data.weights is not None
        return selected or self.weights is not None

    def located(self) -> "Tile":
        """Return the tile with its numbers beside its data."""
        xp = self.xp
        if xp is np:
            return self
        counts = None if self.counts is None else move(self.counts, xp)
        return self._replace(
            counts=counts, divisors=move(self.divisors, xp), ranks=move(self.ranks, xp)
        )

    def take(self, items: Array) -> "Tile":
        if len(items) == self.data.shape[0]:
            return self
        return self._replace(
            data=self.data.take(items)
            if isinstance(self.data, Selected)
            else take(self.data, items),
            counts=None if self.counts is None else per_item(self.counts, items),
            divisors=per_item(self.divisors, items),
            ranks=per_item(self.ranks, items),
            weights=None if self.weights is None else take(self.weights, items),
        )

    def blocks(self) -> Iterator[slice]:
        """Yield spans of rows that are small enough to copy."""
        count, n, p = self.data.shape
        elements = _BLOCK_ELEMENTS if self.xp is np else DEVICE_BLOCK_ELEMENTS
        step = max(FEWEST_BLOCK_ROWS, elements // (count * p))
        return (slice(start, min(start + step, n)) for start in range(0, n, step))

    def rows(self, span: slice) -> Array:
        if isinstance(self.data, Selected):
            return rows_from(self.data.table, self.data.rows(span))
        return self.data[:, span]

    def row_weights(self, span: slice) -> Array:
        """Return float64 weights of a weighted tile, which are 0 for its padding."""
        if self.weights is None:
            weights = self.data.weights[self.data.rows(span)]
        else:
            weights = self.weights[:, span]
        weights = weights.astype(np.float64, copy=False)
        if self.is_padded:
            places = self.xp.arange(span.start, span.stop)
            weights = weights * (places < move(self.counts, self.xp)[:, None])
        return weights

    def reference(self) -> Array:
        """Return `(b, 1, p)`: the row of each table from which the others are measured.

        It is the heaviest, so its distance from the rest is part of the variance.
        """
        if not self.is_weighted:
            return self.rows(slice(0, 1))
        xp, heaviest = self.xp, None
        items = xp.arange(self.data.shape[0])
        for span in self.blocks():
            weights = self.row_weights(span)
            places = weights.argmax(axis=1)
            most = weights[items, places][:, None]
            if isinstance(self.data, Selected):
                rows = self.data.table[self.data.rows(span)[items, places]]
            else:
                rows = self.data[items, span.start + places]
            if heaviest is None:
                heaviest, found = most, rows
            else:
                heaviest, found = xp.maximum(most, heaviest), xp.where(most > heaviest, rows, found)
        return found[:, None]

    def dense(self) -> "Tile":
        """Return the tile with plain arrays for its rows and its weights."""
        if not isinstance(self.data, Selected) and not self.is_weighted:
            return self
        span = slice(0, self.data.shape[1])
        weights = self.row_weights(span) if self.is_weighted else None
        return self._replace(data=self.rows(span), weights=weights)
