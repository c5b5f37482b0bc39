"""The operations, beyond arithmetic, that the shared numerics are written in.

These are the scalar forms, for a CUDA thread. `cpu.vector` adds the forms for SIMD lanes.
A bare literal would turn float32 into float64, so arithmetic takes its constants from `filled`.
`max` and `min` drop NaN on CUDA, so code that must keep it uses `select`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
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
    # Left unset, `forceinline` is inherited from the caller.
    return cast(Function, register_jitable(no_cfunc_wrapper=True, forceinline=False)(function))


def shared_inline(function: Function) -> Function:
    """The same as `shared`, at no cost for the call."""
    return cast(Function, register_jitable(no_cfunc_wrapper=True, forceinline=True)(function))


def _compiled_as(form: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Compile a function as `form(real)`, where its arguments are scalars of the type `real`."""

    def decorate(function: Function) -> Function:
        def choose(*args: Any) -> Any:
            if not isinstance(args[0], types.Number | types.Boolean):
                return None
            values = args[1:] if function.__name__ == "select" else args[:1]
            return form(np.float32 if types.float32 in values else np.float64)

        overload(function, strict=False)(choose)
        return function

    return decorate


@_compiled_as(lambda real: lambda condition, a, b: real(a) if condition else real(b))
def select(condition: Flag, if_true: Value, if_false: Value) -> Value:
    return if_true if condition else if_false


@_compiled_as(lambda real: lambda condition: condition)
def any_item(condition: Flag) -> bool:
    return bool(condition)


@_compiled_as(lambda real: lambda like, number: real(number))
def filled(like: Value, number: Value) -> Value:
    """Return `number` for each item that `like` holds, and in its precision."""
    return np.result_type(like).type(number)


@_compiled_as(lambda real: lambda like, pair: real(pair[1] if real is np.float32 else pair[0]))
def by_precision(like: Value, pair: tuple[float, float]) -> Value:
    """Return the first of `pair` where `like` is float64, and the second where it is float32."""
    return filled(like, pair[isinstance(like, np.float32)])


@_compiled_as(lambda real: lambda value: math.sqrt(value))
def sqrt(value: Value) -> Value:
    return np.sqrt(value)


@_compiled_as(lambda real: lambda value: real(1) / math.sqrt(value))
def inverse_sqrt(value: Value) -> Value:
    return 1 / np.sqrt(value)


@_compiled_as(lambda real: lambda value: real(1) / value)
def reciprocal(value: Value) -> Value:
    return np.reciprocal(value)


@_compiled_as(lambda real: lambda value: math.ldexp(real(0.5), math.frexp(value)[1]))
def power_of_two_below(value: Value) -> Value:
    """Round a positive `value` down to a power of two, by which scaling is exact."""
    return np.ldexp(filled(value, 0.5), np.frexp(value)[1])


@_compiled_as(lambda real: lambda value: real(0) if value < real(0) else value)
def positive(value: Value) -> Value:
    """Return 0 for a negative `value`, and NaN for NaN."""
    return filled(value, 0) if value < 0 else value
