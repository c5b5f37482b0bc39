"""What lets a pointer stand for `Values`: `pointer[start:]`, and a few functions.

In the simulator a pointer is a flat NumPy array.
"""

import operator
from typing import Any, TypeAlias

from numba import types
from numba.extending import intrinsic, overload

Pointer: TypeAlias = Any


@intrinsic
def _advanced(typing_context: Any, pointer: Any, count: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), lower


@intrinsic
def _data(typing_context: Any, array: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), lower


@overload(operator.getitem, strict=False)
def _slice(pointer: Any, index: Any) -> Any:
    if isinstance(pointer, types.CPointer) and isinstance(index, types.SliceType):
        return lambda pointer, index: _advanced(pointer, index.start)
    return None


def element_type(pointer: Pointer) -> Any:
    return pointer.dtype


@overload(element_type, strict=False)
def _element_type(pointer: Any) -> Any:
    kind = pointer.dtype
    return lambda pointer: kind


def pointer_to(array: Any) -> Pointer:
    """Return a pointer to a shared or local array."""
    return array


@overload(pointer_to, strict=False)
def _pointer_to(array: Any) -> Any:
    return lambda array: _data(array)


def as_element(pointer: Pointer, number: Any) -> Any:
    """Return `number` in the type that `pointer` points to."""
    return pointer.dtype.type(number)


@overload(as_element, strict=False)
def _as_element(pointer: Any, number: Any) -> Any:
    kind = pointer.dtype
    return lambda pointer, number: kind(number)


def take_ticket(counter: Pointer) -> Any:
    """Add 1 to `counter[0]` atomically, and return what it held. `cuda.atomic` needs an array."""
    counter[0] += 1
    return counter[0] - 1


@intrinsic
def _increment(typing_context: Any, counter: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        one = context.get_constant(counter.dtype, 1)
        return builder.atomic_rmw("add", args[0], one, "monotonic")

    return counter.dtype(counter), lower


@overload(take_ticket, strict=False)
def _take_ticket(counter: Any) -> Any:
    return lambda counter: _increment(counter)
