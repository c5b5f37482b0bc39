"""The operations, beyond arithmetic, that the shared numerics are written in.

These are the scalar forms, for a CUDA thread. `cpu.vector` adds the forms for SIMD lanes.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

from numba import types
from numba.extending import overload, register_jitable

Value: TypeAlias = Any
"""One number for each item in flight: a scalar, or a SIMD vector."""
Flag: TypeAlias = Any
"""One truth value for each item in flight."""
Values: TypeAlias = Any
"""A one-dimensional buffer of `Value`."""

Function = TypeVar("Function", bound=Callable[..., Any])


def shared(function: Function) -> Function:
    """Let CPU kernels, CUDA kernels and the CUDA simulator call `function`."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True)(function))


def _scalar_form(function: Function) -> Function:
    def choose(*args: Any) -> Any:
        return function if isinstance(args[0], types.Number | types.Boolean) else None

    overload(function, strict=False)(choose)
    return function


@_scalar_form
def select(condition: Flag, if_true: Value, if_false: Value) -> Value:
    return if_true if condition else if_false


@_scalar_form
def any_item(condition: Flag) -> bool:
    return bool(condition)


@_scalar_form
def filled(like: Value, number: float) -> Value:
    """Return `number` for each item that `like` holds."""
    return float(number)


@_scalar_form
def inverse_sqrt(value: Value) -> Value:
    return 1.0 / math.sqrt(value)
