"""A numba type for memory laid out as `[element][lane]`, indexed like a one-dimensional array.

Indices are never negative. They are checked when numba's bounds checking is on.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from batchpca_kernels.cpu.vector import DOUBLE, INT32, NARROW, WIDE, Vector, as_vector, define

INDEX = ir.IntType(64)


class Buffer(types.Type):
    """Vectors of `width` lanes that lie `pitch` numbers apart."""

    def __init__(self, width: int, pitch: int) -> None:
        self.width = width
        self.pitch = pitch
        super().__init__(f"Buffer{width}x{pitch}")


@register_model(Buffer)
class _BufferModel(models.StructModel):
    def __init__(self, manager: Any, kind: Buffer) -> None:
        members = [("data", types.CPointer(types.float64)), ("length", types.int64)]
        super().__init__(manager, kind, members)


def _fields(builder: Any, buffer: Any) -> tuple[Any, Any]:
    return builder.extract_value(buffer, 0), builder.extract_value(buffer, 1)


def _element(context: Any, builder: Any, kind: Buffer, buffer: Any, index: Any) -> Any:
    # Loops over buffers are short and already vectorised. Unrolling them only adds set-up code
    # and compile time, and this attribute is the way to tell LLVM so.
    builder.function.attributes.add("optsize")
    data, length = _fields(builder, buffer)
    if config.BOUNDSCHECK:
        with builder.if_then(builder.icmp_unsigned(">=", index, length), likely=False):
            context.call_conv.return_user_exc(builder, IndexError, ("lane index out of bounds",))
    return builder.gep(data, [builder.mul(index, INDEX(kind.pitch))], inbounds=True)


def vector_address(context: Any, builder: Any, kind: Buffer, buffer: Any, index: Any) -> Any:
    pointer = ir.VectorType(DOUBLE, kind.width).as_pointer()
    return builder.bitcast(_element(context, builder, kind, buffer, index), pointer)


def _viewer(width: int) -> Any:
    @intrinsic
    def view(typing_context: Any, array: Any) -> Any:
        def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
            source = context.make_array(array)(context, builder, args[0])
            length = builder.udiv(source.nitems, INDEX(width))
            return cgutils.make_anonymous_struct(builder, [source.data, length])

        return Buffer(width, width)(array), lower

    return view


narrow = _viewer(NARROW)
"""View a contiguous float64 array as vectors of NARROW lanes."""
wide = _viewer(WIDE)
"""View a contiguous float64 array as vectors of WIDE lanes."""


@intrinsic
def part(typing_context: Any, buffer: Any, index: Any) -> Any:
    """View the `index`-th NARROW lanes of a wide buffer."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        data, length = _fields(builder, args[0])
        data = builder.gep(data, [builder.mul(args[1], INDEX(NARROW))])
        return cgutils.make_anonymous_struct(builder, [data, length])

    return Buffer(NARROW, buffer.pitch)(buffer, types.int64), lower


@define(operator.getitem, Buffer, types.Integer, result=lambda buffer, _: Vector(buffer.width))
def _load(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return builder.load(vector_address(context, builder, call.args[0], *args), align=8)


def _store(context: Any, builder: Any, call: Any, args: Any) -> Any:
    kind = call.args[0]
    value = as_vector(context, builder, args[2], call.args[2], kind.width)
    builder.store(value, vector_address(context, builder, kind, *args[:2]), align=8)
    return context.get_dummy_value()


for _stored in (Vector, types.Number):
    define(operator.setitem, Buffer, types.Integer, _stored, result=lambda *_: types.none)(_store)


@define(operator.getitem, Buffer, types.SliceType, result=lambda buffer, _: buffer)
def _skip(context: Any, builder: Any, call: Any, args: Any) -> Any:
    """`buffer[start:]`, the only form of slice."""
    start = context.make_helper(builder, call.args[1], args[1]).start
    data, length = _fields(builder, args[0])
    data = builder.gep(data, [builder.mul(start, INDEX(call.args[0].pitch))])
    return cgutils.make_anonymous_struct(builder, [data, builder.sub(length, start)])


def _lane_addresses(context: Any, builder: Any, kind: Buffer, buffer: Any, indices: Any) -> Any:
    whole = builder.fptosi(indices, ir.VectorType(INT32, kind.width))
    for lane in range(kind.width):
        index = builder.sext(builder.extract_element(whole, INT32(lane)), INDEX)
        yield (
            INT32(lane),
            builder.gep(_element(context, builder, kind, buffer, index), [INDEX(lane)]),
        )


@define(operator.getitem, Buffer, Vector, result=lambda _, indices: indices)
def _gather(context: Any, builder: Any, call: Any, args: Any) -> Any:
    """`buffer[indices]`, with another index in each lane."""
    result = args[1].type(ir.Undefined)
    for lane, address in _lane_addresses(context, builder, call.args[0], *args):
        result = builder.insert_element(result, builder.load(address), lane)
    return result


@define(operator.setitem, Buffer, Vector, Vector, result=lambda *_: types.none)
def _scatter(context: Any, builder: Any, call: Any, args: Any) -> Any:
    for lane, address in _lane_addresses(context, builder, call.args[0], *args[:2]):
        builder.store(builder.extract_element(args[2], lane), address)
    return context.get_dummy_value()
