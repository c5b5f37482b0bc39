"""Tables with different numbers of rows, in a list."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from batchpca.arrays import Array, common_dtype, move, namespace, pad, size_classes
from batchpca.batches.base import Batch, Part
from batchpca.frames import Names
from batchpca.numerics.moments import has_hidden_digits
from batchpca.numerics.tile import Options, Which
from batchpca.origin import read_tables
from batchpca.weights import check_weights, without_nan

# A larger array is worth a call of its own, where it lies.
_MOST_COPIED_ENTRIES = 2**16


def padded_parts(
    arrays: list[Array], lengths: Array, dtype: Any, weights: list[Array] | None = None
) -> Iterator[Part]:
    """Yield the arrays in parts of about one length. Tables repeat a row; spectra get zeros."""

    def reader(
        source: list[Array], places: Array, length: int, dtype: Any, is_view: bool
    ) -> Callable[[Which], Array]:
        if is_view:
            return lambda which: source[places[0]][None]
        return lambda which: pad(
            [source[i] for i in places[which].tolist()], length, dtype, source[0].ndim > 1
        )

    def part(places: Array) -> Part:
        length = int(lengths[places].max())
        is_view = len(places) == 1 and arrays[places[0]].dtype == dtype
        weigh = reader(weights, places, length, np.float64, is_view) if weights else None
        read = reader(arrays, places, length, dtype, is_view)
        return Part(len(places), (length, *arrays[0].shape[1:]), read, is_view, places, weigh)

    for places in similar_lengths(lengths, math.prod(arrays[0].shape[1:])):
        yield part(places)


def similar_lengths(lengths: Array, width: int) -> Iterator[Array]:
    """Yield the places of items that can share a tile."""
    for places in size_classes(lengths):
        is_long = len(places) and lengths[places[0]] * width > _MOST_COPIED_ENTRIES
        yield from places[:, None] if is_long else [places]


class TableList(Batch):
    is_ragged = True
    _weights: list[Array] | None = None

    def __init__(
        self, tables: Sequence[Any], name: str = "data", names: Names | None = None
    ) -> None:
        self.tables, self.origin, headings = read_tables(tables, name, names)
        self._indexes = {i: heading.rows for i, heading in headings.items()}
        self.sample = self.tables[0]
        self.n_features = self.sample.shape[1]
        for i, table in enumerate(self.tables):
            if table.shape[1] != self.n_features:
                raise ValueError(
                    f"{name}[{i}] has {table.shape[1]} columns but {name}[0] has "
                    f"{self.n_features}; all tables must have the same columns."
                )
        self.shape, self.dtype = (len(tables),), common_dtype(self.tables)
        if self.dtype.kind == "f":
            for i, table in enumerate(self.tables):
                if table.dtype.kind != "f" and table.size and has_hidden_digits(table[0]):
                    raise TypeError(
                        f"{name}[{i}] holds integers beyond 2**52, which would lose digits beside "
                        "tables of another dtype; pass tables of one dtype."
                    )
        self._set_lengths(np.fromiter(map(len, self.tables), np.int64, len(tables)))

    def parts(self, options: Options) -> Iterator[Part]:
        return padded_parts(self.tables, self.lengths, self.dtype, self._weights)

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        xp, count = namespace(self.sample), len(self.tables)
        if weights is None:
            weights = [None] * count
        elif not hasattr(weights, "__len__") or len(weights) != count:
            raise ValueError(
                f"weights must be a list with an array for each of the {count} tables."
            )
        else:
            weights = [
                check_weights(
                    numbers, f"weights[{i}]", table, table.shape[:1], index=self._indexes.get(i)
                )
                for i, (numbers, table) in enumerate(zip(weights, self.tables, strict=True))
            ]
        if omit_nan:
            weights = list(map(without_nan, self.tables, weights))
        if all(numbers is None for numbers in weights):
            return False
        self._weights = [
            xp.ones(len(table), bool) if numbers is None else numbers
            for numbers, table in zip(weights, self.tables, strict=True)
        ]
        return True

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        sums = np.zeros(len(self.tables))
        for part in padded_parts(self._weights or [], self.lengths, np.float64):
            step = max(1, _MOST_COPIED_ENTRIES // max(1, part.item_shape[0]))
            for start in range(0, part.n_items, step):
                span = slice(start, start + step)
                sums[part.items(span)] = move(term(part.read(span)).sum(axis=1), np)
        return sums
