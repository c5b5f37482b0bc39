"""The CUDA back end. Only its engine imports numba."""

from collections.abc import Callable

import numpy as np

from batchpca.arrays import Array, namespace
from batchpca.availability import require_cupy
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream


class CudaBackend:
    name = "cuda"

    def __init__(self) -> None:
        self._cupy = require_cupy()

    def engine(self, job: Job, sample: Array) -> Engine:
        if job.input_dtype.itemsize > 8:
            raise TypeError(f'CUDA has no {job.input_dtype}; pass float64, or backend="cpu".')
        from batchpca.backends.cuda.engine import CudaEngine

        return CudaEngine(job, self._cupy, from_host=namespace(sample) is np)

    def carried(self, work: Callable[[], None], sample: Array) -> Callable[[], None]:
        return on_current_stream(work)
