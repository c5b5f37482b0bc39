"""The CUDA back end. Only its engine imports numba."""

from collections.abc import Callable

from batchpca.availability import require_cupy
from batchpca.backends.protocol import Engine, Job
from batchpca.origin import on_current_stream


class CudaBackend:
    name = "cuda"

    def __init__(self, from_host: bool) -> None:
        self._cupy, self._from_host = require_cupy(), from_host

    def engine(self, job: Job) -> Engine:
        if job.input_dtype.itemsize > 8:
            raise TypeError(f'CUDA has no {job.input_dtype}; pass float64, or backend="cpu".')
        from batchpca.backends.cuda.engine import CudaEngine

        return CudaEngine(job, self._cupy, self._from_host)

    def carried(self, work: Callable[[], None]) -> Callable[[], None]:
        return on_current_stream(work)
