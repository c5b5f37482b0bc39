"""Tables with different numbers of rows, in a list."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchpca.arrays import Array, as_real_arrays, common_dtype, pad, size_classes
from batchpca.batches.base import Batch, Part
from batchpca.numerics.moments import has_hidden_digits
from batchpca.origin import origin_of

# A larger array is worth a call of its own, where it lies.
_MOST_COPIED_ENTRIES = 2**16


def padded_parts(
    arrays: list[Array], lengths: Array, dtype: Any, repeat_first: bool
) -> Iterator[Part]:
    """Yield the arrays in parts of about one length."""

    def part(places: Array) -> Part:
        length = int(lengths[places].max())
        item_shape = (length, *arrays[0].shape[1:])
        if len(places) == 1 and arrays[places[0]].dtype == dtype:
            return Part(1, item_shape, lambda span: arrays[places[0]][None], True, places)

        def read(span: slice) -> Array:
            return pad([arrays[i] for i in places[span].tolist()], length, dtype, repeat_first)

        return Part(len(places), item_shape, read, False, places)

    width = math.prod(arrays[0].shape[1:])
    for places in size_classes(lengths):
        is_long = lengths[places[0]] * width > _MOST_COPIED_ENTRIES
        yield from map(part, places[:, None] if is_long else [places])


class TableList(Batch):
    n_samples: Array

    def __init__(self, tables: Sequence[Any], name: str = "data") -> None:
        self.tables = as_real_arrays(tables, name, 2, "a table, (n, p)")
        self.sample = self.tables[0]
        self.origin = origin_of(tables[0], self.sample)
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
        self.n_samples = np.fromiter(map(len, self.tables), np.int64, len(tables))

    def parts(self, center: bool) -> Iterator[Part]:
        return padded_parts(self.tables, self.n_samples, self.dtype, center)
