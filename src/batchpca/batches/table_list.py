"""Tables with different numbers of rows, in a list."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from batchpca.arrays import Array, move, namespace
from batchpca.batches.base import Batch, ReadPart
from batchpca.batches.padding import MOST_COPIED_ENTRIES, padded_parts
from batchpca.frames import Names, shared_dtype
from batchpca.numerics.moments import has_hidden_digits
from batchpca.origin import read_tables
from batchpca.weights import check_weights, without_nan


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
        widths = [table.shape[1] for table in self.tables]
        if len(set(widths)) > 1:
            i = int(np.argmax(np.array(widths) != self.n_features))
            raise ValueError(
                f"{name}[{i}] has {widths[i]} columns but {name}[0] has "
                f"{self.n_features}; all tables must have the same columns."
            )
        dtypes = list({table.dtype for table in self.tables})
        self.shape, self.dtype = (len(tables),), shared_dtype(dtypes)
        if self.dtype.kind == "f" and len(dtypes) > 1:
            for i, table in enumerate(self.tables):
                if table.dtype.kind != "f" and table.size and has_hidden_digits(table[0]):
                    raise TypeError(
                        f"{name}[{i}] holds integers beyond 2**52, which would lose digits beside "
                        "tables of another dtype; pass tables of one dtype."
                    )
        self._set_lengths(np.fromiter(map(len, self.tables), np.int64, len(tables)))

    def row_parts(self) -> Iterator[ReadPart]:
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
            step = max(1, MOST_COPIED_ENTRIES // max(1, part.item_shape[0]))
            for start in range(0, part.n_items, step):
                span = slice(start, start + step)
                sums[part.items(span)] = move(term(part.read(span)).sum(axis=1), np)
        return sums
