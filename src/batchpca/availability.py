"""Whether CUDA can be used, and if not, what to install."""

import importlib
import importlib.util
import sys
from types import ModuleType

_INSUFFICIENT_DRIVER = 35
_LIBRARIES = ("cublas", "cusolver", "cusparse")
_working: ModuleType | None = None
"""CuPy, once all has been found in order."""


def version_text(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _install(major: int | None = None) -> str:
    if major is None:
        return (
            'in a clone of batchpca, run pip install ".[cuda13]" or ".[cuda12]", '
            "for the CUDA version that nvidia-smi shows"
        )
    return f'in a clone of batchpca, run pip install ".[cuda{major}]"'


def _driver_problem(cupy: ModuleType) -> str | None:
    runtime = cupy.cuda.runtime
    driver = runtime.driverGetVersion()
    if not driver:
        return "CuPy finds no NVIDIA driver; install one, and check with nvidia-smi"
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != _INSUFFICIENT_DRIVER:
            return f"CuPy finds no CUDA device ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        remedy = "update the driver"
        if driver // 1000 == 12:
            remedy += f", or uninstall CuPy and, {_install(12)}"
        return f"CuPy is built for a newer CUDA than the driver's {version_text(driver)}; {remedy}"
    return None


def _toolkit_problem(cupy: ModuleType) -> str | None:
    """CuPy loads each library only when it needs it, and raises whatever the loader does."""
    try:
        cupy.cuda.nvrtc.getVersion()
        for library in _LIBRARIES:
            getattr(cupy.cuda, library)
    except Exception as error:
        major = _built_for(cupy)
        return (
            f"CuPy is built for CUDA {major}, whose libraries it cannot load "
            f"({_one_line(error)}); {_install(major)}"
        )
    return None


def _numba_problem(cupy: ModuleType) -> str | None:
    remedy = _install(_built_for(cupy))
    if importlib.util.find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed; {remedy}"
    try:
        can_compile = importlib.import_module("batchpca_kernels.cuda.runtime").can_compile()
    except Exception as error:
        # Beside a numba or NumPy that it does not know, it fails in any way.
        return f"numba-cuda fails to load ({_one_line(error)}); {remedy}"
    return None if can_compile else f"numba-cuda cannot load NVVM, its compiler; {remedy}"


def _built_for(cupy: ModuleType) -> int:
    return int(cupy.cuda.runtime.runtimeGetVersion() // 1000)


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())


def problem() -> str | None:
    """Say why the CUDA back end cannot run, or return None if it can."""
    global _working
    if _working is not None and _working is sys.modules.get("cupy"):
        return None
    try:
        cupy = importlib.import_module("cupy")
    except ModuleNotFoundError as error:
        return f"{error.name} is not installed; {_install()}"
    except (ImportError, OSError) as error:
        return (
            f"CuPy fails to load, as it does when built for another CUDA ({_one_line(error)}); "
            f"uninstall it and, {_install()}"
        )
    if reason := _driver_problem(cupy) or _toolkit_problem(cupy) or _numba_problem(cupy):
        return reason
    _working = cupy
    return None


def require_cupy() -> ModuleType:
    if reason := problem():
        raise RuntimeError(f"The CUDA back end is not available: {reason}.")
    return sys.modules["cupy"]
