"""The choice of a back end."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array, namespace
from batchpca.backends import cuda
from batchpca.backends.cpu import CpuBackend
from batchpca.backends.protocol import Backend, Job

_NAMES = ("auto", "cpu", "cuda")
_GPU_ORDER = 1024
_GPU_SECONDS = 5.0


def requested_backend(backend: Any) -> str:
    """Return the argument or, where that is "auto", BATCHPCA_BACKEND."""
    if check_choice(backend, "backend", _NAMES) != "auto":
        return str(backend)
    return check_choice(os.environ.get("BATCHPCA_BACKEND") or "auto", "BATCHPCA_BACKEND", _NAMES)


def repays_transfer(jobs: Sequence[Job]) -> bool:
    """Whether host data is worth sending to a GPU.

    The CPU kernels get through small problems about as fast as a bus could carry them, so only
    long jobs on large matrices go.
    """
    seconds = sum([job.seconds for job in jobs if job.is_decomposition and job.order >= _GPU_ORDER])
    return seconds >= _GPU_SECONDS and jobs[0].input_dtype.itemsize <= 8


def choose_backend(backend: Any, sample: Array, jobs: Sequence[Job]) -> Backend:
    name = requested_backend(backend)
    on_host = namespace(sample) is np
    if name == "auto" and on_host:
        name = "cuda" if repays_transfer(jobs) and cuda.problem() is None else "cpu"
    # CuPy's current device and stream belong to the calling thread.
    return CpuBackend(jobs, may_use_threads=on_host) if name == "cpu" else cuda.CudaBackend()


def backend_of(array: Array, jobs: Sequence[Job]) -> Backend:
    """Return the back end for work that is too light to repay moving `array`."""
    return CpuBackend(jobs, may_use_threads=True) if namespace(array) is np else cuda.CudaBackend()
