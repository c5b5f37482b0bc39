"""cuSOLVER through CuPy, in chunks and with its results checked: CuPy ignores non-convergence."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from batchpca.arrays import Array, Namespace
from batchpca.backends.cuda import policy
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.precision import FLOAT64
from batchpca_kernels.limits import FLOAT32_RESOLVED_SHARE

# The batched solvers are reported to fail on longer batches.
_MOST_MATRICES = 2**14
_RESIDUAL = 1e-12
# An eigenvalue is off by no more than its residual, and float32 promises 1e-3 of its size.
_FLOAT32_RESIDUAL = 2e-4


Routine: TypeAlias = Callable[[Array], Any]
"""One of `cupy.linalg`, which gives a stack to another solver than a single matrix."""
Application: TypeAlias = Callable[[Routine, Array], list[Array]]
Pair: TypeAlias = tuple[Array, Array]


class CuSolver(LinearAlgebra):
    """Solves in `real`, for a job that reports some leading values and the mean of the others.

    With `retries`, what a batched solver fails on is solved singly, for which the host waits.
    """

    def __init__(
        self,
        cupy: Namespace,
        real: np.dtype[Any] = FLOAT64,
        reported: int = 0,
        retries: bool = False,
    ) -> None:
        self._xp, self._real, self._reported, self._retries = cupy, real, reported, retries

    def _normalised(self, matrices: Array) -> tuple[Array, Array]:
        sizes = abs(matrices).max(axis=(1, 2))
        sizes = self._xp.where(sizes > 0, sizes, 1.0)
        return matrices / sizes[:, None, None], sizes

    def _in_chunks(self, routine: Routine, matrices: Array) -> list[Array]:
        step = _MOST_MATRICES
        if len(matrices) <= step:
            return list(routine(matrices))
        chunks = [routine(matrices[i : i + step]) for i in range(0, len(matrices), step)]
        return list(map(self._xp.concatenate, zip(*chunks, strict=True)))

    def _singly(self, routine: Routine, matrices: Array) -> list[Array]:
        return list(map(self._xp.stack, zip(*map(routine, matrices), strict=True)))

    def _batched(self, solve: Callable[[Array, Application], Pair], matrices: Array) -> Pair:
        values, vectors = solve(matrices, self._in_chunks)
        if self._retries and len(failed := self._xp.flatnonzero(self._xp.isnan(values[:, 0]))):
            values[failed], vectors[failed] = solve(matrices[failed], self._singly)
        return values, vectors

    def _checked(self, values: Array, errors: Array, limits: Array, sizes: Array) -> Array:
        """Return the values in their units, or NaN where a column of errors is above its limit."""
        converged = ((errors * errors).sum(axis=1) <= limits * limits).all(axis=1)
        return self._xp.where(converged[:, None], values * sizes[:, None], np.nan)

    def _residual_limits(self, ascending: Array) -> Array:
        xp, largest = self._xp, abs(ascending).max(axis=1, keepdims=True)
        if self._real == FLOAT64:
            return _RESIDUAL * largest
        floor = FLOAT32_RESOLVED_SHARE * largest
        # The values that are not reported count only through their mean, which is below the rest.
        if tail := ascending[:, : -self._reported].shape[1]:
            floor = xp.maximum(floor, ascending[:, :tail].sum(axis=1, keepdims=True) / tail)
        return _FLOAT32_RESIDUAL * xp.maximum(ascending, floor)

    def _eigh(self, matrices: Array, apply: Application) -> Pair:
        matrices, sizes = self._normalised(matrices)
        matrices = matrices.astype(self._real, copy=False)
        # Only the vectors can show that the values have converged.
        values, columns = apply(self._xp.linalg.eigh, matrices)
        errors = matrices @ columns - columns * values[:, None, :]
        return self._checked(values, errors, self._residual_limits(values), sizes), columns

    def eigh(self, matrices: Array, width: int) -> Pair:
        if len(matrices) and policy.choose_solver(matrices.shape[1], len(matrices)) == "looped":
            values, columns = self._eigh(matrices, self._singly)
        else:
            values, columns = self._batched(self._eigh, matrices)
        rows = columns[:, :, : -width - 1 : -1].swapaxes(1, 2)
        return values[:, ::-1], rows.astype(np.float64, copy=False)

    def _svd(self, matrices: Array, apply: Application) -> Pair:
        matrices, sizes = self._normalised(matrices)
        routine = functools.partial(self._xp.linalg.svd, full_matrices=False)
        left, values, right = apply(routine, matrices)
        errors = matrices @ right.swapaxes(1, 2) - left * values[:, None, :]
        return self._checked(values, errors, _RESIDUAL * values[:, :1], sizes), right

    def svd(self, matrices: Array) -> Pair:
        return self._batched(self._svd, matrices)

    def cholesky(self, matrix: Array) -> Array:
        # By default CuPy returns whatever cuSOLVER left.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return self._xp.linalg.cholesky(matrix)

    def orthonormalise(self, rows: Array) -> Array:
        columns = self._xp.linalg.qr(rows.swapaxes(1, 2))[0]
        return columns.swapaxes(1, 2).astype(np.float64, copy=False)
