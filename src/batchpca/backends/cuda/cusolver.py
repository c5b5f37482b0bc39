"""cuSOLVER through CuPy, in chunks and with its results checked: CuPy ignores non-convergence."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from batchpca.arrays import Array, Namespace
from batchpca.backends.cuda import policy
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.precision import FLOAT64
from batchpca_kernels.limits import FLOAT32_RESOLVED_SHARE

# The batched solvers are reported to fail on longer batches, and index with 32 bits.
_MOST_MATRICES = 2**14
_MOST_ENTRIES = 2**30
_RESIDUAL = 1e-12
# An eigenvalue is off by no more than its residual, and float32 promises 1e-3 of its size.
_FLOAT32_RESIDUAL = 2e-4


class CuSolver(LinearAlgebra):
    def __init__(self, cupy: Namespace, real: np.dtype[Any] = FLOAT64) -> None:
        self._xp, self._real = cupy, real

    def _normalised(self, matrices: Array) -> tuple[Array, Array]:
        sizes = abs(matrices).max(axis=(1, 2))
        sizes = self._xp.where(sizes > 0, sizes, 1.0)
        return matrices / sizes[:, None, None], sizes

    def _in_chunks(self, function: Callable[[Array], Any], matrices: Array) -> list[Array]:
        entries = matrices.shape[1] * matrices.shape[2]
        step = max(1, min(_MOST_MATRICES, _MOST_ENTRIES // entries))
        if len(matrices) <= step:
            return list(function(matrices))
        chunks = [function(matrices[i : i + step]) for i in range(0, len(matrices), step)]
        return list(map(self._xp.concatenate, zip(*chunks, strict=True)))

    def _checked(self, values: Array, errors: Array, limits: Array, sizes: Array) -> Array:
        """Return the values in their units, or NaN where a column of errors is above its limit."""
        converged = ((errors * errors).sum(axis=1) <= limits * limits).all(axis=1)
        return self._xp.where(converged[:, None], values * sizes[:, None], np.nan)

    def eigh(self, matrices: Array, width: int) -> tuple[Array, Array]:
        xp = self._xp
        matrices, sizes = self._normalised(matrices)
        matrices = matrices.astype(self._real, copy=False)
        # Only the vectors can show that the values have converged.
        if len(matrices) and policy.choose_solver(matrices.shape[1], len(matrices)) == "looped":
            values, columns = map(xp.stack, zip(*map(xp.linalg.eigh, matrices), strict=True))
        else:
            values, columns = self._in_chunks(xp.linalg.eigh, matrices)
        limits = abs(values).max(axis=1, keepdims=True)
        if self._real == FLOAT64:
            limits = _RESIDUAL * limits
        else:
            limits = _FLOAT32_RESIDUAL * xp.maximum(values, FLOAT32_RESOLVED_SHARE * limits)
        errors = matrices @ columns - columns * values[:, None, :]
        values = self._checked(values, errors, limits, sizes)
        rows = columns[:, :, : -width - 1 : -1].swapaxes(1, 2)
        return values[:, ::-1], rows.astype(np.float64, copy=False)

    def svd(self, matrices: Array) -> tuple[Array, Array]:
        matrices, sizes = self._normalised(matrices)
        left, values, right = self._in_chunks(
            lambda chunk: self._xp.linalg.svd(chunk, full_matrices=False), matrices
        )
        errors = matrices @ right.swapaxes(1, 2) - left * values[:, None, :]
        return self._checked(values, errors, _RESIDUAL * values[:, :1], sizes), right

    def cholesky(self, matrix: Array) -> Array:
        # By default CuPy returns whatever cuSOLVER left.
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            return self._xp.linalg.cholesky(matrix)

    def orthonormalise(self, rows: Array) -> Array:
        columns = self._xp.linalg.qr(rows.swapaxes(1, 2))[0]
        return columns.swapaxes(1, 2).astype(np.float64, copy=False)
