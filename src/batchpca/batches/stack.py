"""Tables of one size, in an array."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from batchpca.arrays import Stack, as_real_array
from batchpca.batches.base import Batch, Part
from batchpca.origin import origin_of


class TableStack(Batch):
    def __init__(self, data: Any, name: str = "data") -> None:
        array = as_real_array(data, name)
        self._check_shape(array.shape)
        self._stack = Stack(array, 2)
        self.shape, self.dtype, self.sample = self._stack.shape, array.dtype, array
        self.origin = origin_of(data, array)
        self.n_features = array.shape[-1]
        self.n_samples = np.array([array.shape[-2]], np.int64)

    def _check_shape(self, shape: tuple[int, ...]) -> None:
        if len(shape) < 2 or not shape[-1]:
            raise ValueError(
                f"data has shape {shape}; it must be (..., n, p), with n rows and at least "
                "one feature. For a single feature pass data[:, None]."
            )

    def parts(self, center: bool) -> Iterator[Part]:
        yield Part(
            self._stack.n_items,
            self.sample.shape[-2:],
            self._stack.__getitem__,
            self._stack.is_flat,
        )
