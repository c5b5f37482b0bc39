"""From what callers pass in to arrays of real numbers."""

import operator
import sys
from typing import Any

import numpy as np

from batchpca import foreign
from batchpca.arrays import Array
from batchpca.frames import check_same_columns, read_frame, shared_dtype
from batchpca.libraries import may_be_frame

_DTYPE_AND_AXES = operator.attrgetter("dtype", "ndim")


def as_real_array(value: Any, name: str) -> Array:
    """Return `value` as an array of real numbers, without a copy where it is one."""
    if type(value) is np.ndarray:
        array = value
    elif read := read_frame(value, name):
        array = read[0]
    elif foreign.is_on_device(value):
        array = foreign.as_cupy_array(value, name)
    elif foreign.host_kind_of(value):
        array = foreign.as_numpy_array(value, name)
    elif is_sparse(value):
        raise TypeError(f"{name} is sparse, which only one whole table may be; pass .toarray().")
    elif _has_masked_entries(value):
        raise TypeError(f"{name} has masked entries; drop them, or mark them with .filled(np.nan).")
    else:
        check_same_columns(value, name)
        try:
            array = np.asarray(value)
        except RuntimeError:
            for i, part in enumerate(value if isinstance(value, list | tuple) else ()):
                foreign.refuse_gradients(part, f"{name}[{i}]")
            raise
        except ValueError as error:
            raise ValueError(f"{name} is not a rectangular array: {error}") from None
    if array.dtype.kind not in "fiub":
        raise TypeError(
            f"{name} must hold real numbers (floats, integers or bools), "
            f"not {array.dtype} (from a {type(value).__name__}); convert it with .astype(float)."
        )
    return array


def is_sparse(value: Any) -> bool:
    return hasattr(value, "tocsr")


def is_dask(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("dask.array"), "Array", ()))


def _has_masked_entries(value: Any) -> bool:
    parts = value if isinstance(value, list | tuple) else [value]
    return any(hasattr(part, "_mask") and np.ma.is_masked(part) for part in parts)


def is_list_of(value: Any, ndim: int) -> bool:
    """Whether `value` is a list whose first entry has `ndim` axes."""
    if not isinstance(value, list | tuple) or not value:
        return False
    first, depth = value[0], 0
    while isinstance(first, list | tuple):
        first, depth = first[0] if first else 0, depth + 1
    axes = 2 if may_be_frame(first) else getattr(first, "ndim", len(getattr(first, "shape", ())))
    return bool(depth + axes == ndim)


def as_real_arrays(values: Any, name: str, ndim: int, shape: str) -> list[Array]:
    """Return a list of real arrays that have `ndim` axes and live in one place."""
    if set(map(type, values)) == {np.ndarray} and all(
        own.kind in "fiub" and axes == ndim for own, axes in set(map(_DTYPE_AND_AXES, values))
    ):
        return list(values)
    arrays = [as_real_array(value, f"{name}[{i}]") for i, value in enumerate(values)]
    place = getattr(arrays[0], "device", None)
    for i, array in enumerate(arrays):
        if array.ndim != ndim:
            raise ValueError(f"{name}[{i}] has shape {array.shape}; each entry must be {shape}.")
        if getattr(array, "device", None) != place:
            raise ValueError(f"{name}[{i}] is not on the device of {name}[0]; move them to one.")
    return arrays


def common_dtype(arrays: list[Array]) -> np.dtype[Any]:
    return shared_dtype(list({array.dtype for array in arrays}))
