"""The CUDA back end: CuPy for the linear algebra, and a numba.cuda kernel for the metrics."""

import contextlib
import importlib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from batchpca.arrays import Array, Namespace
from batchpca.backends import threads
from batchpca.backends.protocol import Engine, Job
from batchpca.numerics.eigen import LinearAlgebra
from batchpca.numerics.model import project
from batchpca.numerics.moments import Options, Tile
from batchpca.numerics.solving import Eigenpairs, solve_ordinary
from batchpca_kernels.records import UNCHECKED, Bounds, Cut, Metrics, Model, Operation

_INSTALL = (
    'in a clone of batchpca, run pip install ".[cuda13]" or ".[cuda12]", '
    "for the CUDA version that nvidia-smi shows"
)
# cuSOLVER's batched solvers are reported to fail on very long batches.
_MOST_MATRICES = 2**16
# CuPy gives every stack to Jacobi's method, and only a lone matrix to divide and conquer.
_LARGEST_BATCHED_ORDER = 256
_MOST_TILE_BYTES = 2**28
# A tile's temporary arrays are up to this many times as large as its input in float64.
_COPIES = 16
_RESIDUAL = 1e-12


def problem() -> str | None:
    """Say why the CUDA back end cannot run, or return None if it can."""
    try:
        cupy = importlib.import_module("cupy")
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed; {_INSTALL}"
    except (ImportError, OSError) as error:
        return f"CuPy fails to load ({' '.join(str(error).split())}); {_INSTALL}"
    if not cupy.cuda.is_available():
        return "CuPy finds no CUDA device; install NVIDIA's driver, and check with nvidia-smi"
    if importlib.util.find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed; {_INSTALL}"
    return None


def require_cupy() -> Namespace:
    if reason := problem():
        raise RuntimeError(f"The CUDA back end is not available: {reason}.")
    return importlib.import_module("cupy")


def as_cupy_array(value: Any) -> Array:
    """View a device array on its own device; `cupy.asarray` alone copies it to the current one."""
    cupy = importlib.import_module("cupy") if "cupy" in sys.modules else require_cupy()
    if isinstance(value, cupy.ndarray):
        return value
    pointer = value.__cuda_array_interface__["data"][0]
    with cupy.cuda.device.from_pointer(pointer) if pointer else contextlib.nullcontext():
        return cupy.asarray(value)


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        self.xp = require_cupy()

    def engine(self, job: Job) -> Engine:
        if job.input_dtype.itemsize > 8:
            raise TypeError(f'CUDA has no {job.input_dtype}; pass float64, or backend="cpu".')
        return CudaEngine(job, self.xp)


class CuSolver:
    """CuPy's decompositions with a check of their results, since it ignores non-convergence."""

    def __init__(self, cupy: Namespace) -> None:
        self._xp = cupy

    def _normalised(self, matrices: Array) -> tuple[Array, Array]:
        sizes = abs(matrices).max(axis=(1, 2))
        sizes = self._xp.where(sizes > 0, sizes, 1.0)
        return matrices / sizes[:, None, None], sizes

    def _is_small(self, errors: Array, scale: Array) -> Array:
        """Whether every column of each matrix is short beside `scale`; False for NaN."""
        return (errors * errors).sum(axis=1).max(axis=1) <= (_RESIDUAL * scale) ** 2

    def eigh(self, matrices: Array, vectors: bool) -> tuple[Array, Array]:
        xp = self._xp
        matrices, sizes = self._normalised(matrices)
        # Only the vectors can show that the values have converged.
        if matrices.shape[1] <= _LARGEST_BATCHED_ORDER or not len(matrices):
            values, columns = xp.linalg.eigh(matrices)
        else:
            values, columns = map(xp.stack, zip(*map(xp.linalg.eigh, matrices), strict=True))
        converged = self._is_small(
            matrices @ columns - columns * values[:, None, :], abs(values).max(axis=1)
        )
        return xp.where(converged[:, None], values * sizes[:, None], np.nan), columns

    def svd(self, matrices: Array) -> tuple[Array, Array]:
        xp = self._xp
        matrices, sizes = self._normalised(matrices)
        left, values, right = xp.linalg.svd(matrices, full_matrices=False)
        errors = matrices @ right.swapaxes(1, 2) - left * values[:, None, :]
        converged = self._is_small(errors, values[:, 0])
        return xp.where(converged[:, None], values * sizes[:, None], np.nan), right


class CudaEngine:
    def __init__(self, job: Job, cupy: Namespace) -> None:
        self._job = job
        self.xp = cupy
        self.linalg: LinearAlgebra = CuSolver(cupy)

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        job = self._job
        free = self.xp.cuda.runtime.memGetInfo()[0] + self.xp.get_default_memory_pool().free_bytes()
        item_bytes = 8 * max(1, job.size)
        step = max(1, min(_MOST_TILE_BYTES, free // _COPIES) // item_bytes)
        if job.is_decomposition:
            step = min(step, _MOST_MATRICES)
        threads.for_each_span(work, job.part.n_items, step)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        solve_ordinary(tile, options, self._job.precision, self.linalg, out, suspect)

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        from batchpca_kernels.cuda import metrics, runtime

        xp, count = self.xp, len(spectra)
        if bounds is not None:
            # NaN sorts last, so the kernel sees it as the largest value.
            spectra = xp.sort(spectra.astype(np.float64), axis=1)[:, ::-1]
        columns = [xp.empty((max(1, rows), count)) for rows in (*[cut.width] * 4, 1, 1, 1)]
        runtime.launch(
            metrics.reduce,
            count,
            xp.cuda.get_current_stream().ptr,
            xp.ascontiguousarray(spectra.T),
            *cut,
            tuple(bounds or UNCHECKED),
            out.noise_curve.size > 0,
            *columns,
            suspect,
        )
        for target, column in zip(out, columns, strict=True):
            if target.size:
                target[...] = column.T

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        project(rows, model, operation, out)
