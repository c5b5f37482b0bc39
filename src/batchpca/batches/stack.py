"""Tables of one size, in an array."""

from collections.abc import Iterator

import numpy as np

from batchpca.arrays import Array, Stack
from batchpca.batches.base import Batch, Part


class TableStack(Batch):
    def __init__(self, array: Array) -> None:
        if array.ndim < 2 or not array.shape[-1]:
            raise ValueError(
                f"data has shape {array.shape}; it must be (..., n, p), with n rows and at least "
                "one feature. For a single feature pass data[:, None]."
            )
        self._stack = Stack(array, 2)
        self.shape, self.dtype, self.sample = self._stack.shape, array.dtype, array
        self.n_features = array.shape[-1]
        self.n_samples = np.array([array.shape[-2]], np.int64)

    def parts(self, center: bool) -> Iterator[Part]:
        yield Part(
            self._stack.n_items,
            self.sample.shape[-2:],
            self._stack.__getitem__,
            self._stack.is_flat,
        )
