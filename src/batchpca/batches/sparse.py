"""One sparse table, of SciPy or of CuPy."""

import importlib
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchpca.arrays import Array, Namespace, move, namespace
from batchpca.batches.base import Batch, Part, Site, Sizes
from batchpca.batches.stack import TableStack
from batchpca.inputs import as_real_array
from batchpca.numerics.moments import has_hidden_digits
from batchpca.numerics.sparse_table import SparseTable
from batchpca.numerics.tile import Options, Tile, Which
from batchpca.origin import origin_of
from batchpca.weights import check_weights

FEWEST_SPARSE = 2**18


def as_csr(matrix: Any, name: str) -> Any:
    if len(matrix.shape) != 2 or not matrix.shape[1]:
        raise ValueError(
            f"{name} has shape {matrix.shape}; a sparse table must be (n, p), with p at least 1."
        )
    matrix = matrix.tocsr()
    if has_hidden_digits(as_real_array(matrix.data, name)):
        raise TypeError(
            f"{name} holds more digits than float64; subtract an origin, and convert it."
        )
    return matrix


def moved(matrix: Any, xp: Namespace) -> Any:
    if namespace(matrix.data) is xp:
        return matrix
    if xp is np:
        return matrix.get()
    # CuPy has no sparse integers.
    matrix = matrix if matrix.dtype in (np.float32, np.float64) else matrix.astype(np.float64)
    return importlib.import_module("cupyx.scipy.sparse").csr_matrix(matrix)


class Sparse(Batch):
    shape = ()
    _weights: Array = None

    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix = as_csr(matrix, "data")
        self.sample, self.dtype, self.n_features = matrix.data, matrix.dtype, matrix.shape[1]
        self.origin = origin_of(None, self.sample)
        self._set_lengths(matrix.shape[0])

    def parts(self, options: Options) -> Iterator[Part]:
        yield _SparsePart(self._matrix, self._weights)

    def signature(self) -> None:
        # How full the matrix is decides its way, so no plan is kept.
        return None

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        xp, matrix = namespace(self.sample), self._matrix
        if weights is not None:
            weights = check_weights(weights, "weights", self.sample, matrix.shape[:1])
        if omit_nan and len(missing := xp.flatnonzero(matrix.data != matrix.data)):
            complete = xp.ones(matrix.shape[0], bool)
            complete[xp.searchsorted(matrix.indptr, missing, side="right") - 1] = False
            weights = complete if weights is None else weights * complete
        self._weights = weights
        return weights is not None

    def _sum_weights(self, term: Callable[[Array], Array]) -> Array:
        return move(term(self._weights).sum(dtype=np.float64), np).reshape(1)


class _SparsePart(Part):
    is_sparse = True

    def __init__(self, matrix: Any, weights: Array) -> None:
        super().__init__(1, matrix.shape, True)
        self._matrix, self._weights = matrix, weights

    @property
    def input_entries(self) -> float:
        return 1.5 * int(self._matrix.nnz)

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        weights = None if self._weights is None else move(self._weights, site.xp)[None]
        return Tile(SparseTable(moved(self._matrix, site.xp)), *sizes, weights=weights)


def sparse_batch(matrix: Any) -> Batch:
    """A small matrix is solved densely, in less time than sparse operations take to start."""
    matrix = as_csr(matrix, "data")
    is_small = math.prod(matrix.shape) < FEWEST_SPARSE and namespace(matrix.data) is np
    return TableStack(matrix.toarray()) if is_small else Sparse(matrix)
