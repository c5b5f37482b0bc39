"""The tolerances that follow from the dtypes of the input and of the results."""

import functools
from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, namespace
from batchpca.status import Status, mark
from batchpca_kernels.limits import SAFE_LARGEST, SAFE_SMALLEST
from batchpca_kernels.records import Bounds

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

# float32 results are good to 1e-3 down to this share of the largest eigenvalue...
_FLOAT32_DEPTH = 1e-10
# ...so those must be normal numbers: subnormal ones lose digits, and CuPy flushes them to zero.
_FLOAT32_FLOOR = float(np.finfo(np.float32).tiny)
# Beside a largest eigenvalue above this, a variance that is not safe counts for nothing.
_FLOAT64_SMALLEST = 1e30 * SAFE_SMALLEST


class Precision(NamedTuple):
    dtype: np.dtype[Any]
    """Of the results."""
    epsilon: float
    """The round-off of the input as stored."""
    tie: float
    """Entries this near the largest of a component tie with it."""
    bounds: Bounds
    """A spectrum within these is valid; any other needs `classify`."""

    def classify(self, spectra: Array, status: Array, unlisted: Array = 0.0) -> None:
        """Mark the invalid ones among float64 spectra in any order."""
        xp = namespace(spectra)
        first, last = spectra.max(axis=1), spectra.min(axis=1)
        limits = np.finfo(self.dtype)
        mark(status, ~(xp.isfinite(first) & xp.isfinite(last)), Status.NOT_FINITE)
        mark(status, last < -self.bounds.negative * first, Status.NEGATIVE_EIGENVALUE)
        mark(status, first <= 0, Status.NO_VARIANCE)
        total = xp.maximum(spectra, 0).sum(axis=1) + unlisted
        lost = (first < float(limits.tiny)) | (total > float(limits.max))
        if self.dtype == FLOAT32:
            promised = spectra >= _FLOAT32_DEPTH * first[:, None]
            lost |= (promised & (spectra < _FLOAT32_FLOOR)).any(axis=1)
        mark(status, lost, Status.OUT_OF_RANGE)


def natural_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype of the results for input of `dtype`."""
    return FLOAT32 if dtype.kind == "f" and dtype.itemsize <= 4 else FLOAT64


def kernels_read(dtype: np.dtype[Any]) -> bool:
    """Whether the CPU kernels read `dtype` as it is; 64-bit integers may need an origin."""
    return dtype in (FLOAT64, FLOAT32) or (
        dtype.kind in "iu" and dtype.isnative and dtype.itemsize < 8
    )


def choose_precision(input_dtype: np.dtype[Any], dtype: Any) -> Precision:
    stored = natural_dtype(input_dtype)
    if dtype is None:
        return _precision(stored, stored)
    try:
        wanted = np.dtype(dtype)
    except TypeError:
        raise TypeError(f"dtype must be float32, float64 or None, not {dtype!r}.") from None
    if wanted not in (FLOAT32, FLOAT64):
        raise ValueError(f"dtype must be float32, float64 or None, not {wanted}.")
    return _precision(stored, wanted)


@functools.cache
def _precision(stored: np.dtype[Any], dtype: np.dtype[Any]) -> Precision:
    negative = 1e-3 if stored == FLOAT32 else 1e-5
    epsilon = float(np.finfo(stored).eps)
    if dtype == FLOAT32:
        bounds = Bounds(negative, _FLOAT32_FLOOR / _FLOAT32_DEPTH, float(np.finfo(dtype).max))
        return Precision(dtype, epsilon, 1e-3, bounds)
    return Precision(dtype, epsilon, 1e-6, Bounds(negative, _FLOAT64_SMALLEST, SAFE_LARGEST))
