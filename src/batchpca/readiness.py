"""Whether a call may use compiled kernels.

A small call never waits for numba, and a repeated call must give the same bits. So a small call
gets the kernels only once they are loaded, and keeps to NumPy if it has run there before.
"""

import collections
import os
from collections.abc import Hashable, Set

import numpy as np

from batchpca.arguments import check_choice
from batchpca.arrays import Array

SECONDS_WORTH_COMPILING = 0.02
# Many different small calls add up to a large job.
_TOTAL_WORTH_COMPILING = 2.0
_SECONDS_PER_CALL = 5e-5
_TELLING_ENTRIES = 8

_loaded: set[Hashable] = set()
_seconds_without: dict[Set[Hashable], float] = collections.defaultdict(float)
_calls_without: set[int] = set()
"""Their number is bounded, since each counts towards loading its kernels."""


def kernel_policy() -> str:
    policy = os.environ.get("BATCHPCA_KERNELS") or "auto"
    return check_choice(policy, "BATCHPCA_KERNELS", ("auto", "always", "never"))


def may_use(kernels: Set[Hashable], seconds: float, sample: Array, policy: str) -> bool:
    """Whether work on `sample` that takes NumPy this long should go to these `kernels`."""
    if policy != "auto" or seconds >= SECONDS_WORTH_COMPILING:
        return policy != "never"
    entries = sample.flat[:_TELLING_ENTRIES].tobytes() if isinstance(sample, np.ndarray) else b""
    call = hash((kernels, seconds, entries))
    if call in _calls_without:
        return False
    if kernels <= _loaded or _seconds_without[kernels] >= _TOTAL_WORTH_COMPILING:
        return True
    _calls_without.add(call)
    _seconds_without[kernels] += seconds + _SECONDS_PER_CALL
    return False


def note_loaded(kernels: Set[Hashable]) -> None:
    _loaded.update(kernels)
