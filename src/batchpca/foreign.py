"""The device arrays of torch, JAX, numba and others: to CuPy and back, without a copy."""

import contextlib
import importlib
import sys
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

from batchpca.availability import require_cupy

Kind: TypeAlias = Literal["torch", "jax", "numba", "other"]

_DLPACK_CUDA = (2, 13)
_XLA_ALIGNMENT = 256


def kind_of(value: Any) -> Kind | None:
    """Say whose device array `value` is; None for CuPy's."""
    if isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ())):
        return None
    if isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ())):
        return "torch"
    if isinstance(value, getattr(sys.modules.get("jax"), "Array", ())):
        return "jax"
    return "numba" if hasattr(value, "__cuda_ndarray__") else "other"


def _exports_cuda(value: Any) -> bool:
    try:
        return value.__dlpack_device__()[0] in _DLPACK_CUDA
    except (AttributeError, BufferError, TypeError, ValueError):
        return False


def is_on_device(value: Any) -> bool:
    return _exports_cuda(value) or hasattr(value, "__cuda_array_interface__")


def _uses_dlpack(value: Any) -> bool:
    return kind_of(value) in ("torch", "jax") or not hasattr(value, "__cuda_array_interface__")


def stream_of(value: Any) -> int | None:
    """Return the stream that a device array says it is ordered on."""
    return None if _uses_dlpack(value) else value.__cuda_array_interface__.get("stream")


def as_cupy_array(value: Any, name: str) -> Any:
    """View a device array on its own device; `cupy.asarray` alone copies it to the current one."""
    if kind_of(value) is None:
        return value
    cupy = importlib.import_module("cupy") if "cupy" in sys.modules else require_cupy()
    if getattr(value, "requires_grad", False):
        raise TypeError(
            f"{name} requires gradients, which PCA here would lose; pass {name}.detach()."
        )
    if _uses_dlpack(value):
        return cupy.from_dlpack(value)
    # CuPy would wait for the array's stream, on which our work is ordered anyway.
    interface = value.__cuda_array_interface__ | {"stream": None}
    pointer = interface["data"][0]
    with cupy.cuda.device.from_pointer(pointer) if pointer else contextlib.nullcontext():
        return cupy.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=value))


def exported(array: Any, kind: Kind, numba_stream: Any) -> Any:
    """Return a CuPy array as one of `kind`, ordered after the current stream."""
    if kind == "other":
        return array
    # JAX takes no other layout, nor a slice that starts anywhere; torch no negative strides.
    if not array.flags.c_contiguous or (kind == "jax" and array.data.ptr % _XLA_ALIGNMENT):
        array = array.copy()
    if kind != "numba":
        return importlib.import_module("torch" if kind == "torch" else "jax.dlpack").from_dlpack(
            array
        )
    view = importlib.import_module("numba.cuda").as_cuda_array(array, sync=False)
    # The view knows only the stream's address, which would not keep the stream alive.
    return view.bind(numba_stream) if numba_stream else view
