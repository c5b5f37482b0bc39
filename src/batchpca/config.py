"""What this installation can use, and why."""

import platform

import numpy as np

from batchpca import availability, threads
from batchpca._version import __version__
from batchpca.backends.dispatch import requested_backend
from batchpca.loading import kernel_policy

_KERNEL_POLICIES = {
    "auto": "for large jobs, and for small ones once loaded",
    "always": "whenever they can run (BATCHPCA_KERNELS)",
    "never": "never (BATCHPCA_KERNELS)",
}
_BACKEND_POLICIES = {
    "auto": "auto: device arrays on their GPU, host arrays where they should be faster",
    "cpu": "cpu (BATCHPCA_BACKEND)",
    "cuda": "cuda (BATCHPCA_BACKEND)",
}


def show_config() -> None:
    """Print the versions, the back ends that were found, and why any is missing."""
    import numba

    from batchpca_kernels.cpu import compiler, vector

    count, reason = threads.threads_and_reason()
    lapack = (
        "over the batch"
        if threads.can_limit_blas()
        else "inside BLAS only (threadpoolctl is not installed)"
    )
    lines = {
        "batchpca": __version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "numpy": np.__version__,
        "numba": numba.__version__,
        "backend": _BACKEND_POLICIES[requested_backend("auto")],
        "cpu threads": f"{count} ({reason}); LAPACK is threaded {lapack}",
        "cpu kernels": f"{vector.NARROW} lanes, used {_KERNEL_POLICIES[kernel_policy()]}",
        "kernel cache": compiler.cache_folder() or "none is writable; set NUMBA_CACHE_DIR",
        "cuda": _describe_cuda(),
    }
    for name, text in lines.items():
        print(f"{name + ':':14}{text}")


def _describe_cuda() -> str:
    if reason := availability.problem():
        return f"not available: {reason}"
    cupy = availability.require_cupy()
    runtime = cupy.cuda.runtime
    names = [
        runtime.getDeviceProperties(i)["name"].decode() for i in range(runtime.getDeviceCount())
    ]
    driver = availability.version_text(runtime.driverGetVersion())
    return f"{', '.join(names)}; CuPy {cupy.__version__}, driver for CUDA {driver}"
