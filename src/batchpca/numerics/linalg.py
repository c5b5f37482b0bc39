"""What the array code needs of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchpca import threads
from batchpca.arrays import Array, namespace
from batchpca.numerics.moments import Scatter, block_scatter
from batchpca.numerics.tile import Tile
from batchpca.threads import Sum


class LinearAlgebra(ABC):
    """Decompositions take stacks of finite float64 matrices. An item that fails is NaN."""

    has_leading = False
    """Whether `leading` finds anything."""

    @abstractmethod
    def eigh(self, matrices: Array, width: int) -> tuple[Array, Array]:
        """Return descending eigenvalues, and up to `width` eigenvectors in rows."""

    @abstractmethod
    def svd(self, matrices: Array) -> tuple[Array, Array]:
        """Return descending singular values, and as many right singular vectors in rows."""

    @abstractmethod
    def orthonormalise(self, rows: Array) -> Array:
        """Return the Q of a QR factorisation of rows whose lengths are at most about 1."""

    def cholesky(self, matrix: Array) -> Array:
        """Return the lower factor, or raise `LinAlgError` if there is none."""
        return np.linalg.cholesky(matrix)

    def graded_values(self, matrices: Array) -> Array:
        """Return descending eigenvalues, each accurate for its size, or NaN where that is hard.

        The matrices have their largest variables first.
        """
        return namespace(matrices).full(matrices.shape[:2], np.nan)

    def leading(self, matrix: Array, count: int) -> tuple[Array, Array] | None:
        """Return the largest eigenvalues of one matrix and their vectors, if that saves time."""
        return None

    def fold(
        self,
        work: Callable[[slice], Sum],
        add: Callable[[Sum, Sum], Sum],
        spans: Sequence[slice],
        size: int,
    ) -> Sum:
        """Add up, in order, what `work` gives for each span. Each of those takes `size` bytes."""
        return work(spans[0]) if len(spans) == 1 else threads.fold(work, add, spans, 1)

    def scatter_spans(self, tile: Tile) -> list[slice]:
        return tile.blocks()

    def scatter(self, tile: Tile, reference: Array, span: slice) -> Scatter:
        """Return the moments of some rows of each table."""
        return block_scatter(tile, reference, span)

    def add_sparse_products(self, rows: Any, total: Array) -> None:
        """Add the products of the columns of a CSR matrix to `total`, or to its lower triangle."""
        total += (rows.T @ rows).toarray()
