"""A stand-in for CuPy, made of NumPy, that is as strict as CuPy about host and device arrays.

It lets the CUDA back end run without a GPU. It says nothing about speed, streams or cuSOLVER.
"""

import contextlib
import importlib.machinery
import sys
import types
import warnings
from types import SimpleNamespace

import numpy as np

# Only these exist, and test_cuda_compile.py checks that CuPy has each of them.
FUNCTIONS = """
add arange argsort ascontiguousarray broadcast_to clip concatenate count_nonzero einsum
empty exp flatnonzero frexp full isfinite isinf isnan ldexp log maximum minimum multiply ones
sign sort sqrt stack subtract take_along_axis unique unravel_index where zeros
""".split()  # noqa: SIM905
LINALG = ["eigh", "qr", "svd"]
METHODS = """
all any argmax astype copy diagonal max min ravel reshape sum swapaxes tolist
""".split()  # noqa: SIM905
_OPERATORS = """
abs neg invert add sub mul truediv pow matmul and or lshift rshift radd rsub rmul rtruediv rand ror
lt le gt ge eq ne iadd isub imul itruediv iand ior getitem setitem bool int float len
""".split()  # noqa: SIM905


def _host(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array was given to CuPy")
    if isinstance(value, list | tuple):
        return type(value)(map(_host, value))
    return value.host if isinstance(value, DeviceArray) else value


def _device(value):
    if isinstance(value, tuple):
        return tuple(map(_device, value))
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **keywords):
        return _device(function(*map(_host, args), **{k: _host(v) for k, v in keywords.items()}))

    return call


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None
    device = contextlib.nullcontext()

    def __init__(self, host):
        self.host = host

    def __getattr__(self, name):
        if name in ("shape", "ndim", "size", "dtype", "strides", "T"):
            return _device(getattr(self.host, name))
        raise AttributeError(name)

    @property
    def __cuda_array_interface__(self):
        return self.host.__array_interface__

    def __array__(self, *args, **keywords):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __iter__(self):
        return map(self.__getitem__, range(len(self)))

    def get(self):
        return self.host.copy()


for _name in [*METHODS, *(f"__{name}__" for name in _OPERATORS)]:
    setattr(DeviceArray, _name, _on_device(getattr(np.ndarray, _name)))


def _asarray(value):
    if isinstance(value, DeviceArray):
        return value
    return DeviceArray(
        value.host if hasattr(value, "__cuda_array_interface__") else np.array(value)
    )


def _module(name):
    module = types.ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None)
    return module


def install(monkeypatch):
    from batchpca_kernels.cuda import runtime

    cupy = _module("cupy")
    cupy.__version__ = "14.2.0"
    cupy.asarray, cupy.ndarray = _asarray, DeviceArray
    vars(cupy).update({name: _on_device(getattr(np, name)) for name in FUNCTIONS})
    cupy.linalg = SimpleNamespace(**{name: _on_device(getattr(np.linalg, name)) for name in LINALG})
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_bytes=lambda: 0)
    cupy.cuda = SimpleNamespace(
        is_available=lambda: True,
        device=SimpleNamespace(from_pointer=lambda pointer: DeviceArray.device),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
        runtime=SimpleNamespace(
            memGetInfo=lambda: (2**32, 2**33),
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda index: {"name": b"Stand-in GPU"},
            driverGetVersion=lambda: 13000,
        ),
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    if "numba_cuda" not in sys.modules:
        monkeypatch.setitem(sys.modules, "numba_cuda", _module("numba_cuda"))
    # The simulator takes NumPy arrays, and starts a Python thread for each CUDA thread.
    monkeypatch.setattr(runtime, "_device_view", lambda array: array.host)
    monkeypatch.setattr(runtime, "_stream", lambda pointer: 0)
    monkeypatch.setattr(runtime, "_FEWEST_BLOCKS", 1)
    monkeypatch.setattr(runtime, "_THREADS_PER_BLOCK", 4)
    # A GPU divides by zero in silence, and the simulator's NumPy scalars do not.
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="batchpca_kernels")
    return cupy
