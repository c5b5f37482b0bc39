"""The choice of a back end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from batchpca.arguments import check_choice, chosen_by_variable
from batchpca.arrays import Array, namespace
from batchpca.backends.cpu import CpuBackend
from batchpca.backends.cuda import CudaBackend
from batchpca.backends.cuda.costs import repays_transfer
from batchpca.backends.protocol import Backend, Job

_NAMES = ("auto", "cpu", "cuda")


def requested_backend(backend: Any) -> str:
    """Return the argument or, where that is "auto", BATCHPCA_BACKEND."""
    name = check_choice(backend, "backend", _NAMES)
    return name if name != "auto" else chosen_by_variable("BATCHPCA_BACKEND", _NAMES)


class Dispatcher:
    """Chooses for some jobs, each time that they run."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.jobs, self._cpu = jobs, CpuBackend(jobs)
        self.item_seconds = max([job.seconds / max(1, job.part.n_items) for job in jobs], default=0)
        """A rough time for the longest item in NumPy."""

    def choose(self, backend: Any, sample: Array) -> Backend:
        name = requested_backend(backend)
        if name == "auto" and namespace(sample) is np:
            name = "cuda" if repays_transfer(self.jobs) else "cpu"
        # CuPy's current device and stream belong to the calling thread.
        return self._cpu if name == "cpu" else CudaBackend()

    def beside(self, located: Array) -> Backend:
        """Return the back end of `located`, for work that is too light to choose for."""
        return self._cpu if namespace(located) is np else CudaBackend()
