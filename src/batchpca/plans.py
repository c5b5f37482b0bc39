"""Keeping what a call has settled, for later calls that differ only in their numbers.

Checking the arguments and choosing a way take far longer than a small PCA does.
"""

from collections.abc import Callable, Hashable
from types import NoneType
from typing import Any, TypeVar

import numpy as np

Plan = TypeVar("Plan")

MOST_COMPARED = 2**10
"""A plan is not kept if it has more numbers than this for its items."""

_MOST_PLANS = 512
_UNCHANGING = (NoneType, int, float, str, type, np.dtype, np.number, np.bool_)
_kept: dict[Hashable, Any] = {}


def plan_for(
    make: Callable[..., Plan],
    data: tuple[Any, ...],
    signature: Hashable,
    arguments: tuple[Any, ...] = (),
) -> Plan:
    """Return `make(*data, *arguments)`, or what it gave for data with this `signature`.

    The plan must hold none of the data. Without a signature it is not kept.
    """
    # The types tell 1 from 1.0 and True.
    key = make, signature, tuple(map(type, arguments)), arguments
    try:
        return _kept[key]  # type: ignore[no-any-return]
    except (KeyError, TypeError):
        # An array among the arguments cannot be hashed.
        pass
    plan = make(*data, *arguments)
    if signature is not None and all(isinstance(value, _UNCHANGING) for value in arguments):
        if len(_kept) >= _MOST_PLANS:
            _kept.clear()
        _kept[key] = plan
    return plan
