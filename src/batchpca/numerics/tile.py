"""Some tables or matrices of one shape, which are solved together."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from batchpca.arrays import Array, Namespace, move, namespace, per_item, rows_from, take

_BLOCK_ELEMENTS = 2**17
DEVICE_BLOCK_ELEMENTS = 2**24
_UPLOADED_ELEMENTS = 2**22
_MOST_BLOCK_ELEMENTS = 2**22
FEWEST_BLOCK_ROWS = 1024

Which: TypeAlias = Any
"""Some items of a part or of a tile, as a slice or an ascending array."""


class Options(NamedTuple):
    center: bool
    standardize: bool
    ddof: int


def spans_of(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


class Lazy:
    """Tables that become an array only a block at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    xp: Namespace

    def block(self, rows: slice, columns: slice) -> Array:
        raise NotImplementedError

    def entries(self, places: Array) -> Array:
        """Return the row at each table's place."""
        row = int(places[0])
        return self.block(slice(row, row + 1), slice(None))[:, 0]

    def take(self, items: Array) -> "Lazy":
        """Return some of several tables."""
        raise NotImplementedError


class Hosted(Lazy):
    """One host table that is too large to be on a device whole."""

    def __init__(self, table: Array, upload: Callable[[Array], Array], xp: Namespace) -> None:
        self.shape, self.dtype = table.shape, table.dtype
        self._table, self._upload, self.xp = table, upload, xp

    def block(self, rows: slice, columns: slice) -> Array:
        return self._upload(self._table[:, rows, columns])


class Selected(Lazy):
    """Tables that are made of the rows of one table."""

    def __init__(
        self,
        table: Array,
        rows: Callable[[slice], Array],
        shape: tuple[int, ...],
        weights: Array = None,
        listed: tuple[Array, Array] | None = None,
    ) -> None:
        self.table, self.shape, self.dtype, self.xp = table, shape, table.dtype, namespace(table)
        self.rows = rows
        """Returns some columns of the `(b, n)` row numbers."""
        self.weights = weights
        """One for each row of the table."""
        self.listed = listed
        """If the row numbers stand in one host array already: that, and where each item starts."""

    def block(self, rows: slice, columns: slice) -> Array:
        return rows_from(self.table[:, columns], self.rows(rows))

    def entries(self, places: Array) -> Array:
        if len(places) == 1 and self.xp is np:
            return super().entries(places)
        return self.table[self.rows(slice(0, self.shape[1]))[self.xp.arange(len(places)), places]]

    def take(self, items: Array) -> "Selected":
        shape = (len(items), *self.shape[1:])
        return Selected(self.table, lambda span: self.rows(span)[items], shape, self.weights)


class Tile(NamedTuple):
    """Numbers for each item, or one for all, are float64, and reach an engine on the host."""

    data: Array
    """`(b, n, p)` tables, perhaps `Lazy`, or `(b, p, p)` matrices, of any real dtype."""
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
    findings: Any = None
    """For the caller: a `batches.base.Findings`, or None."""

    @property
    def xp(self) -> Namespace:
        data = self.data
        return (
            np
            if type(data) is np.ndarray
            else data.xp
            if isinstance(data, Lazy)
            else namespace(data)
        )

    @property
    def is_wide(self) -> bool:
        return bool(self.data.shape[1] < self.data.shape[2])

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or (
            type(self.data) is Selected and self.data.weights is not None
        )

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
            data=self.data.take(items) if isinstance(self.data, Lazy) else take(self.data, items),
            counts=None if self.counts is None else per_item(self.counts, items),
            divisors=per_item(self.divisors, items),
            ranks=per_item(self.ranks, items),
            weights=None if self.weights is None else take(self.weights, items),
        )

    def _spans(self, length: int, across: int, fewest: int) -> list[slice]:
        elements = _BLOCK_ELEMENTS if self.xp is np else DEVICE_BLOCK_ELEMENTS
        if isinstance(self.data, Hosted):
            elements = _UPLOADED_ELEMENTS
        return spans_of(length, max(fewest, elements // (self.data.shape[0] * across)))

    def blocks(self, fewest_rows: int = 0) -> list[slice]:
        """Return spans of rows that are small enough to copy."""
        _, n, p = self.data.shape
        # Each block's p x p matrix costs as much to merge as a few dozen rows do to multiply.
        fewest_rows = fewest_rows or max(FEWEST_BLOCK_ROWS, 4 * p * (self.data.shape[0] == 1))
        return self._spans(n, p, max(1, min(fewest_rows, _MOST_BLOCK_ELEMENTS // p)))

    def column_blocks(self) -> list[slice]:
        _, n, p = self.data.shape
        return self._spans(p, n, FEWEST_BLOCK_ROWS)

    def rows(self, span: slice) -> Array:
        return (
            self.data.block(span, slice(None))
            if isinstance(self.data, Lazy)
            else self.data[:, span]
        )

    def columns(self, span: slice) -> "Tile":
        """Return a plain tile of some columns."""
        everything = slice(0, self.data.shape[1])
        return self._replace(
            data=self.data.block(everything, span)
            if isinstance(self.data, Lazy)
            else self.data[:, :, span],
            weights=self.row_weights(everything) if self.is_weighted else None,
            factors=None if self.factors is None else self.factors[:, :, span],
        )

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
        xp, items = self.xp, self.xp.arange(self.data.shape[0])
        for span in self._spans(self.data.shape[1], 1, FEWEST_BLOCK_ROWS):
            weights = self.row_weights(span)
            own = weights.argmax(axis=1)
            most = weights[items, own]
            if span.start == 0:
                heaviest, places = most, own
            else:
                heaviest, places = (
                    xp.maximum(most, heaviest),
                    xp.where(most > heaviest, span.start + own, places),
                )
        rows = (
            self.data.entries(places) if isinstance(self.data, Lazy) else self.data[items, places]
        )
        return rows[:, None]

    def dense(self) -> "Tile":
        """Return the tile with plain arrays for its rows and its weights."""
        is_plain = not isinstance(self.data, Lazy) and not self.is_weighted
        return self if is_plain else self.columns(slice(None))
