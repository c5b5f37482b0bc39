"""The numerics that a CUDA thread runs, compiled for scalars on the CPU, on many matrices."""

import numba
import numpy as np
import pytest

from batchpca_kernels.common import householder, jacobi, ql, scaling
from batchpca_kernels.common.householder import row_start
from reference import G


@numba.njit(error_model="numpy")
def solve_all(packed, p, by_jacobi, values, vectors):
    work, off = np.empty(2 * p, packed.dtype), np.empty(p, packed.dtype)
    log, sweeps = np.empty(3 * p * (p + 8), packed.dtype), np.empty(p, packed.dtype)
    for item in range(len(packed)):
        matrix, found, rows = packed[item], values[item], vectors[item]
        unit, _, _ = scaling.normalise(matrix, p, packed.dtype.type(1), False, off, work)
        if by_jacobi:
            jacobi.diagonalise(matrix, p, rows, True)
            for j in range(p):
                found[j] = matrix[row_start(j) + j]
        else:
            householder.tridiagonalise(matrix, p, found, off, work)
            used = ql.diagonalise(found, off, p, log, len(log), sweeps)
            jacobi.set_identity(rows, p)
            ql.replay(log, used, sweeps, p, rows, p)
            householder.back_transform(matrix, p, rows, p)
        found *= unit


def hard_matrices(count, p):
    rng = np.random.default_rng(p)
    spectra = np.concatenate(
        [
            rng.random((count, p)),
            rng.integers(0, 3, (count, p)) + np.eye(1, p),
            1 + rng.random((count, p)) * 10 ** rng.uniform(-17, -3, (count, 1)),
            10 ** rng.uniform(-20, 0, (count, p)) + np.eye(1, p),
        ]
    )
    axes = np.linalg.qr(G(len(spectra), p, p))[0]
    axes[::10] = np.eye(p)
    return (
        axes * spectra[:, None] @ axes.swapaxes(1, 2) * 10 ** rng.uniform(-9, 9, (4 * count, 1, 1))
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-13), ("f4", 5e-5)])
@pytest.mark.parametrize("method", ["jacobi", "ql"])
@pytest.mark.parametrize(
    ("count", "p"), [(5000, 2), (5000, 3), (2000, 6), (1000, 7), (100, 32), (4, 128)]
)
def test_eigenpairs(count, p, method, dtype, tolerance):
    lower = np.tril_indices(p)
    matrices = hard_matrices(count, p).astype(dtype)
    matrices[:, *lower[::-1]] = packed = np.ascontiguousarray(matrices[:, *lower])
    values, vectors = np.empty((len(packed), p), dtype), np.empty((len(packed), p * p), dtype)
    solve_all(packed, p, method == "jacobi", values, vectors)
    rows, matrices = vectors.reshape(-1, p, p).astype(float), matrices.astype(float)
    expected = np.linalg.eigvalsh(matrices)
    assert (abs(np.sort(values) - expected) <= tolerance * expected[:, -1:]).all()
    assert abs(rows @ rows.swapaxes(1, 2) - np.eye(p)).max() <= tolerance
    residuals = np.linalg.norm(rows @ matrices - values[:, :, None] * rows, axis=2)
    assert (residuals <= tolerance * expected[:, -1:]).all()
