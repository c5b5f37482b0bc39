"""A PCA for each list of row numbers."""

from collections.abc import ValuesView
from typing import Any

import numpy as np

from batchpca.arrays import Array, Items, Namespace, Stack, move, namespace
from batchpca.batches.base import Batch
from batchpca.batches.labels import code_dtype
from batchpca.batches.one_table import Listed, OneTable
from batchpca.inputs import as_real_array, as_real_arrays, is_list_of
from batchpca.libraries import is_pandas


def _check_integers(indices: Array, name: str) -> None:
    if indices.size and indices.dtype.kind not in "iu":
        remedy = "; turn a mask into row numbers with np.flatnonzero" * (indices.dtype.kind == "b")
        raise TypeError(f"{name} must hold integers, not {indices.dtype}{remedy}.")


def _is_in_range(indices: Array, n: int) -> bool:
    if not indices.size:
        return True
    if indices.dtype.kind == "i" and indices.dtype.isnative and n <= np.iinfo(indices.dtype).max:
        # A negative number is a large one without its sign, so one pass finds both.
        return int(indices.view(f"u{indices.dtype.itemsize}").max()) < n
    return int(indices.min()) >= 0 and int(indices.max()) < n


def _check_range(indices: Array, name: str, n: int) -> None:
    if not _is_in_range(indices, n):
        numbers = move(indices, np)
        place = np.unravel_index(np.argmax((numbers < 0) | (numbers >= n)), numbers.shape)
        raise ValueError(
            f"{name}[{', '.join(map(str, place))}] is {numbers[place]}, but X has {n} rows; "
            f"each index must be from 0 to {n - 1}."
        )


class Subsets(OneTable):
    def __init__(self, X: Any, indices: Any) -> None:
        super().__init__(X)
        array = as_real_array(indices, "indices")
        if not array.ndim:
            raise ValueError("indices must be an array (..., m), or a list of index arrays.")
        _check_integers(array, "indices")
        self._stack = Stack(array, 1)
        self.shape = self._stack.shape
        self._set_lengths(array.shape[-1])
        with self.origin.working():
            _check_range(array, "indices", len(self.table))

    def rows_at(self, items: Items, positions: slice, xp: Namespace) -> Array:
        numbers = self._stack[items][:, positions]
        # The caller may have changed them since, and a kernel would read whatever lies there.
        if namespace(numbers) is np and not _is_in_range(numbers, len(self.table)):
            raise ValueError("indices has changed, and is out of range; call subsets again.")
        return move(numbers, xp).astype(np.int64, copy=False)


class ListedSubsets(Listed):
    def __init__(self, X: Any, indices: Any) -> None:
        super().__init__(X)
        arrays = as_real_arrays(indices, "indices", 1, "an array of row numbers, (m,)")
        xp = namespace(arrays[0])
        with self.origin.working():
            for i, array in enumerate(arrays):
                _check_integers(array, f"indices[{i}]")
            order = xp.concatenate([array.astype(np.int64, copy=False) for array in arrays])
            if not _is_in_range(order, len(self.table)):
                for i, array in enumerate(arrays):
                    _check_range(array, f"indices[{i}]", len(self.table))
        order = order.astype(code_dtype(len(self.table)), copy=False)
        self._list(order, np.fromiter(map(len, arrays), np.int64, len(arrays)))

    def __repr__(self) -> str:
        return super().__repr__().removeprefix("listed")


def subsets(X: Any, indices: Any) -> Batch:
    """Make a batch with one item for each list of rows of a table, such as a point's neighbours.

    Parameters
    ----------
    X : array, shape (n, p)
    indices : integer array of shape (..., m), or list of index arrays of any lengths
        From 0 to n - 1. A negative index is refused, since -1 often stands for "none found".

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.spectrum(bp.subsets([[0.0], [2.0], [6.0]], [[0, 1], [1, 2]]))
    array([[2.],
           [8.]])
    """
    if getattr(indices, "dtype", None) == np.dtype(object) and indices.ndim == 1:
        # This is what SciPy's and scikit-learn's radius queries return.
        indices = list(indices)
    elif isinstance(indices, ValuesView | list | tuple):
        indices = [np.asarray(rows) if isinstance(rows, range) else rows for rows in indices]
    first = indices[0] if isinstance(indices, list) and indices else indices
    is_labels = is_pandas(first, "Index") and is_pandas(X, "DataFrame")
    if is_labels and not np.array_equal(X.index, np.arange(len(X))):
        raise TypeError(
            "indices holds a pandas Index, but must hold positions and not the frame's labels; "
            "pass groupby(...).indices.values(), or use X.index.get_indexer."
        )
    return (ListedSubsets if is_list_of(indices, 1) else Subsets)(X, indices)
