"""Eigenvalues that the caller has computed."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from batchpca.arrays import Stack, one_for_all
from batchpca.batches.base import ReadPart
from batchpca.batches.padding import padded_parts
from batchpca.frames import check_same_items
from batchpca.inputs import as_real_arrays, common_dtype, is_list_of
from batchpca.origin import origin_of, read_array
from batchpca.plans import MOST_COMPARED
from batchpca.status import Status, at_label


class Spectra:
    signature: Hashable = None
    """As for a `Batch`."""

    def __init__(self, eigenvalues: Any) -> None:
        if type(eigenvalues) is not np.ndarray and is_list_of(eigenvalues, 1):
            arrays = as_real_arrays(eigenvalues, "eigenvalues", 1, "a spectrum, (p,)")
            self.sample, self.dtype = arrays[0], common_dtype(arrays)
            self.origin = origin_of(eigenvalues[0], self.sample)
            self.shape: tuple[int, ...] = (len(arrays),)
            self.lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
            if not self.lengths.all():
                raise ValueError(f"eigenvalues[{self.lengths.argmin()}] is empty.")
            self.parts = list(padded_parts(arrays, self.lengths, self.dtype))
            if len(arrays) <= MOST_COMPARED:
                self.signature = self.lengths.tobytes(), self.dtype
        else:
            array, self.origin = read_array(eigenvalues, "eigenvalues")
            if not array.ndim or not array.shape[-1]:
                raise ValueError(
                    f"eigenvalues has shape {array.shape}; it must be (..., p), with p at least 1."
                )
            if self.origin.heading and array.shape[1] == 1 < len(array):
                raise ValueError(
                    "eigenvalues is a frame of one column, but each of its rows would be a "
                    "spectrum; pass the column itself."
                )
            self.sample, stack = array, Stack(array, 1)
            self.shape, self.dtype = stack.shape, array.dtype
            self.lengths = one_for_all(array.shape[-1])
            self.signature = array.shape, array.dtype, stack.is_flat
            self.parts = [
                ReadPart(stack.n_items, stack.item_shape, stack.__getitem__, stack.is_flat)
            ]

    def check_labels(self, **arguments: Any) -> None:
        if self.origin.heading:
            for name, value in arguments.items():
                check_same_items(value, name, lambda: self.origin.rows)

    def where(self, item: int, status: Status) -> str:
        return at_label(self.origin.rows, item)
