"""The arrays of torch, JAX, numba and others: to NumPy or CuPy and back."""

import contextlib
import importlib
import sys
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

import numpy as np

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


def host_kind_of(value: Any) -> Kind | None:
    """Say whose array `value` is, if results on the host go back to that library."""
    kind = kind_of(value)
    return kind if kind in ("torch", "jax") else None


def refuse_gradients(value: Any, name: str) -> None:
    if getattr(value, "requires_grad", False):
        raise TypeError(
            f"{name} requires gradients, which PCA here would lose; pass {name}.detach()."
        )


def _is_short_float(array: Any) -> bool:
    return bool(array.dtype.itemsize < 4) and "float" in str(array.dtype)


def _is_unknown_float(array: Any) -> bool:
    """Whether it holds bfloat16 or shorter floats, which NumPy lacks."""
    return _is_short_float(array) and str(array.dtype).removeprefix("torch.") != "float16"


def _as_float32(array: Any) -> Any:
    return array.float() if kind_of(array) == "torch" else array.astype(np.float32)


def as_numpy_array(value: Any, name: str) -> Any:
    """View a torch or JAX array on the CPU. Shorter floats than float32 are widened."""
    refuse_gradients(value, name)
    if _is_short_float(value):
        value = _as_float32(value)
    is_tensor = kind_of(value) == "torch"
    return value.resolve_conj().resolve_neg().numpy() if is_tensor else np.asarray(value)


def _holds_range(array: Any, kind: Kind) -> bool:
    """Whether `kind` keeps the size of each number; by default JAX rounds floats to 32 bits."""
    if kind != "jax" or array.dtype != np.float64:
        return True
    if importlib.import_module("jax").dtypes.canonicalize_dtype(array.dtype) == array.dtype:
        return True
    sizes, limits = abs(array), np.finfo(np.float32)
    too_large = (sizes > float(limits.max)) & (sizes < np.inf)
    return not (too_large | ((sizes > 0) & (sizes < float(limits.tiny)))).any()


def exported_from_host(array: Any, kind: Kind) -> Any:
    """Return a NumPy array or scalar as one of torch or JAX, on the CPU, if that can hold it."""
    if not _holds_range(array, kind):
        return array
    library = importlib.import_module(kind)
    if kind == "torch":
        # A tensor can be written to, and has no negative strides.
        return library.from_numpy(np.require(array, requirements=["C", "W"]))
    with library.default_device(library.devices("cpu")[0]):
        return library.device_put(np.asarray(array))


def holds_exactly(labels: Any, kind: Kind) -> bool:
    """Whether labels on the host survive in `kind`; by default JAX cuts numbers to 32 bits."""
    if not isinstance(labels, np.ndarray | np.generic) or labels.dtype.kind not in "biuf":
        return False
    if kind != "jax":
        return True
    dtype = importlib.import_module("jax").dtypes.canonicalize_dtype(labels.dtype)
    with np.errstate(over="ignore"):
        return bool((labels.astype(dtype) == labels).all())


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
    if kind_of(value) is None or _uses_dlpack(value):
        return None
    stream: int | None = value.__cuda_array_interface__.get("stream")
    return stream


def as_cupy_array(value: Any, name: str) -> Any:
    """View a device array, or copy it to float32 if NumPy lacks its kind of float."""
    refuse_gradients(value, name)
    # CuPy takes bfloat16 only where ml_dtypes is installed.
    if kind_of(value) in ("torch", "jax") and _is_unknown_float(value):
        value = _as_float32(value)
    array = value if kind_of(value) is None else _cupy_view(value)
    if not _is_unknown_float(array):
        return array
    with array.device:
        return _as_float32(array)


def _cupy_view(value: Any) -> Any:
    """View an array on its own device; `cupy.asarray` alone copies it to the current one."""
    cupy = importlib.import_module("cupy") if "cupy" in sys.modules else require_cupy()
    if _uses_dlpack(value):
        return cupy.from_dlpack(value)
    # CuPy would wait for the array's stream, on which our work is ordered anyway.
    interface = value.__cuda_array_interface__ | {"stream": None}
    pointer = interface["data"][0]
    with cupy.cuda.device.from_pointer(pointer) if pointer else contextlib.nullcontext():
        return cupy.asarray(SimpleNamespace(__cuda_array_interface__=interface, owner=value))


def exported(array: Any, kind: Kind, numba_stream: Any) -> Any:
    """Return a CuPy array as one of `kind`, if that can hold it, after the current stream."""
    if kind == "other" or not _holds_range(array, kind):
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
