"""What the batches that draw on one table share."""

import copy
import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from batchpca.arrays import Array, Items, Namespace, move, namespace, per_item, rows_from
from batchpca.batches.base import Batch, ReadPart, Site, Sizes
from batchpca.batches.padding import similar_lengths
from batchpca.frames import EVERY_COLUMN, Names, Wanted, places_of
from batchpca.numerics.tile import Selected, Tile, Which
from batchpca.origin import read_array
from batchpca.weights import check_weights, without_nan

_BLOCK_ELEMENTS = 2**18
_LONGEST_SHARED = 2**16


class OneTable(Batch):
    weights: Array = None
    """One for each row of the table."""

    def __init__(self, X: Any, wanted: Wanted = EVERY_COLUMN) -> None:
        table, self.origin = read_array(X, "X", wanted)
        self.sample = self.table = table
        if table.ndim != 2 or not table.shape[1]:
            raise ValueError(
                f"X has shape {table.shape}; it must be one table, (n, p), with at least one "
                "feature. For a single feature pass X[:, None]."
            )
        self.dtype, self.n_features = table.dtype, table.shape[1]

    def with_columns(self, names: Names) -> Self:
        """Return the batch with these columns of its frame; an array's have no names to go by."""
        places = self.origin.names and places_of(names, self.origin.names, "X")
        if not places:
            return self
        batch = copy.copy(self)
        batch.sample = batch.table = self.table[:, places]
        batch.n_features = len(places)
        return batch

    def _layout(self) -> Hashable:
        return len(self.table)

    def __repr__(self) -> str:
        return f"{type(self).__name__.lower()}(shape={self.shape}, n_features={self.n_features})"

    @abstractmethod
    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        """Return the `(b, m)` rows of the table at some positions of some items, as arrays of `xp`.

        A position past an item's end gives its first row.
        """

    def listed(self, items: Items) -> tuple[Array, Array] | None:
        """Return `Selected.listed` for some items."""
        return None

    def row_parts(self) -> Iterable[ReadPart]:
        return self._selected_parts()

    def _selected_parts(self, make: Any = None) -> Iterator["SelectedPart"]:
        make = make or SelectedPart
        tables: dict[Namespace, tuple[Array, Array]] = {}
        if not self.is_ragged:
            yield make(self, None, tables)
        elif len(self.lengths):
            for places in similar_lengths(self.lengths, self.n_features, _LONGEST_SHARED):
                yield make(self, places, tables)

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        if weights is not None:
            weights = check_weights(
                weights, "weights", self.table, self.table.shape[:1], index=self.origin.rows
            )
        self.weights = without_nan(self.table, weights) if omit_nan else weights
        return self.weights is not None

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        sums = np.zeros(math.prod(self.shape))
        for part in self._selected_parts():
            step = max(1, _BLOCK_ELEMENTS // max(1, part.item_shape[0]))
            for start in range(0, part.n_items, step):
                span = slice(start, min(start + step, part.n_items))
                sizes = Sizes(per_item(self.lengths, part.items(span)), None, None)
                tile = part.selected(span, namespace(self.table), sizes)
                for block in tile.blocks():
                    sums[part.items(span)] += move(term(tile.row_weights(block)).sum(axis=1), np)
        return sums


class SelectedPart(ReadPart):
    is_gathered = True

    def __init__(
        self, batch: OneTable, places: Array, tables: dict[Namespace, tuple[Array, Array]]
    ) -> None:
        count = math.prod(batch.shape) if places is None else len(places)
        lengths = batch.lengths if places is None else batch.lengths[places]
        length = int(lengths.max())
        self.is_padded = len(lengths) > 1 and bool(lengths.min() < length)
        self.is_listed = isinstance(batch, Listed)
        self._batch, self.shared_bytes = batch, batch.table.nbytes
        self._tables = tables
        """The table and its weights where they are needed, which all parts share."""

        # A bound method would make a cycle, which keeps the table until the collector runs.
        def gather(which: Which) -> Array:
            items = which if places is None else places[which]
            rows = batch.rows_at(items, slice(0, length), namespace(batch.table))
            return rows_from(batch.table, rows)

        super().__init__(count, (length, batch.n_features), gather, True, places)
        self.is_weighted = batch.weights is not None

    @property
    def input_entries(self) -> float:
        return (
            int(self._batch.table.size) / max(1, math.prod(self._batch.shape)) + self.item_shape[0]
        )

    def prepare(self, site: Site) -> None:
        self._located(site.xp)

    def _located(self, xp: Namespace) -> tuple[Array, Array]:
        if xp not in self._tables:
            table, weights = self._batch.table, self._batch.weights
            self._tables[xp] = move(table, xp), None if weights is None else move(weights, xp)
        return self._tables[xp]

    def selected(self, which: Which, xp: Namespace, sizes: Sizes) -> Tile:
        (table, weights), items = self._located(xp), self.items(which)
        count = items.stop - items.start if isinstance(items, slice) else len(items)
        n, p = self.item_shape
        data = Selected(
            table,
            lambda positions: self._batch.rows_at(items, positions, xp),
            (count, n, p),
            weights,
            self._batch.listed(items),
        )
        return Tile(data, *sizes, self.is_padded)

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        return self.selected(which, site.xp, sizes)


class Listed(OneTable):
    """Items whose rows stand one after another in one array."""

    is_ragged = True

    def _list(self, order: Array, lengths: Array) -> None:
        self.shape = (len(lengths),)
        self._set_lengths(lengths)
        self._order, self._starts = order, np.cumsum(lengths) - lengths

    def listed(self, items: Items) -> tuple[Array, Array] | None:
        return (self._order, self._starts[items]) if namespace(self._order) is np else None

    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        home = namespace(self._order)
        starts, lengths = (
            move(numbers[items], home)[:, None] for numbers in (self._starts, self.lengths)
        )
        places = home.arange(positions.start, positions.stop)
        places = places * (places < lengths)
        places += starts
        return move(self._order.take(places), xp)


def numbered(items: Items, xp: Namespace) -> Array:
    return xp.arange(items.start, items.stop) if isinstance(items, slice) else move(items, xp)
