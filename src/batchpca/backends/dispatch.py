"""The choice of a back end."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array, namespace
from batchpca.backends.cpu import CpuBackend
from batchpca.backends.cuda import CudaBackend
from batchpca.backends.cuda.costs import repays_transfer
from batchpca.backends.protocol import Backend, Job

_NAMES = ("auto", "cpu", "cuda")


def requested_backend(backend: Any) -> str:
    """Return the argument or, where that is "auto", BATCHPCA_BACKEND."""
    if check_choice(backend, "backend", _NAMES) != "auto":
        return str(backend)
    return check_choice(os.environ.get("BATCHPCA_BACKEND") or "auto", "BATCHPCA_BACKEND", _NAMES)


def choose_backend(backend: Any, sample: Array, jobs: Sequence[Job]) -> Backend:
    name = requested_backend(backend)
    on_host = namespace(sample) is np
    if name == "auto" and on_host:
        name = "cuda" if repays_transfer(jobs) else "cpu"
    # CuPy's current device and stream belong to the calling thread.
    return CpuBackend(jobs, sample) if name == "cpu" else CudaBackend(on_host)


def backend_of(located: Array, sample: Array, jobs: Sequence[Job]) -> Backend:
    """Return the back end of `located`, for work on `sample` that is too light to choose for."""
    if namespace(located) is np:
        return CpuBackend(jobs, sample)
    return CudaBackend(namespace(sample) is np)
