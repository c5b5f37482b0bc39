"""Single loads and stores for a group of NARROW items of an ordinary array, in LLVM's terms.

Lanes past the end of an array stand for its last item, so a short last group needs no code
of its own, and an array with one item is broadcast.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from batchpca_kernels.cpu.buffer import INDEX, vector_address
from batchpca_kernels.cpu.vector import (
    DOUBLE,
    INT32,
    NARROW,
    Vector,
    concatenate,
    mask_bits,
    shuffle,
)

_SHORT_RUN = 4
_ONE = INDEX(1)
_BYTE_POINTER = ir.IntType(8).as_pointer()


class Group(types.Type):
    """NARROW consecutive items of an array of any strides."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Group({dtype})")


@register_model(Group)
class _GroupModel(models.StructModel):
    def __init__(self, manager: Any, kind: Group) -> None:
        members = [("data", types.voidptr), ("stride", types.int64), ("last", types.int64)]
        super().__init__(manager, kind, members)


@intrinsic
def group_at(typing_context: Any, array: Any, first: Any) -> Any:
    """Return the group of `array` that starts at item `first`."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        source = context.make_array(array)(context, builder, args[0])
        stride = builder.extract_value(source.strides, 0)
        end = builder.sub(builder.extract_value(source.shape, 0), INDEX(1))
        start = _smaller(builder, args[1], end)
        data = builder.gep(
            builder.bitcast(source.data, _BYTE_POINTER), [builder.mul(start, stride)]
        )
        return cgutils.make_anonymous_struct(builder, [data, stride, builder.sub(end, start)])

    return Group(array.dtype)(array, types.int64), lower


class Picked(Group):
    """NARROW rows from anywhere in a table. In place of a stride it points to their offsets."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.name = f"Picked({dtype})"


register_model(Picked)(_GroupModel)


@intrinsic
def picked_at(typing_context: Any, table: Any, offsets: Any, first: Any) -> Any:
    """Return the rows at the byte offsets that an int64 array holds from `first` on."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        data = builder.bitcast(
            context.make_array(table)(context, builder, args[0]).data, _BYTE_POINTER
        )
        listed = builder.gep(context.make_array(offsets)(context, builder, args[1]).data, [args[2]])
        return cgutils.make_anonymous_struct(
            builder, [data, builder.ptrtoint(listed, INDEX), INDEX(-1)]
        )

    return Picked(table.dtype)(table, offsets, types.int64), lower


@intrinsic
def dealt(typing_context: Any, array: Any, item: Any, start: Any, count: Any, rows: Any) -> Any:
    """View `count` runs of an item's `rows`, from row `start` on, as the items of an array."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        item_step, row_step, *steps = cgutils.unpack_tuple(builder, view.strides)
        offset = builder.add(builder.mul(args[1], item_step), builder.mul(args[2], row_step))
        data = builder.gep(builder.bitcast(view.data, _BYTE_POINTER), [offset])
        view.data = builder.bitcast(data, view.data.type)
        shape = [*args[3:], *cgutils.unpack_tuple(builder, view.shape)[2:]]
        view.shape = cgutils.pack_array(builder, shape)
        strides = [builder.mul(args[4], row_step), row_step, *steps]
        view.strides = cgutils.pack_array(builder, strides)
        return view._getvalue()

    return array(array, *[types.int64] * 4), lower


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


class _Emitter:
    """Builds the memory accesses to one group."""

    def __init__(self, context: Any, builder: Any, kind: Group, group: Any) -> None:
        self.builder, self.is_picked = builder, isinstance(kind, Picked)
        self.element = context.get_data_type(kind.dtype)
        self.itemsize, self.is_signed = (
            kind.dtype.bitwidth // 8,
            getattr(kind.dtype, "signed", True),
        )
        self.data, self.stride, self.last = cgutils.unpack_tuple(builder, group, 3)

    def address(self, lane: Any, offset: Any, pointee: Any) -> Any:
        builder = self.builder
        lane = INDEX(lane) if isinstance(lane, int) else lane
        if self.is_picked:
            item = builder.load(
                builder.gep(builder.inttoptr(self.stride, INDEX.as_pointer()), [lane])
            )
        else:
            item = builder.mul(_smaller(builder, lane, self.last), self.stride)
        pointer = builder.gep(builder.gep(self.data, [item]), [offset])
        return builder.bitcast(pointer, pointee.as_pointer())

    def is_dense(self, length: int) -> Any:
        """Whether runs of `length` numbers, one from each lane, follow each other in memory."""
        adjacent = self.builder.icmp_signed("==", self.stride, INDEX(length * self.itemsize))
        return self.builder.and_(
            adjacent, self.builder.icmp_signed(">=", self.last, INDEX(NARROW - 1))
        )

    def widen(self, value: Any) -> Any:
        target = ir.VectorType(DOUBLE, value.type.count)
        if isinstance(self.element, ir.IntType):
            return (self.builder.sitofp if self.is_signed else self.builder.uitofp)(value, target)
        return value if self.element == DOUBLE else self.builder.fpext(value, target)

    def shorten(self, value: Any) -> Any:
        target = ir.VectorType(self.element, value.type.count)
        if isinstance(self.element, ir.IntType):
            return self.builder.fptosi(value, target)
        return value if self.element == DOUBLE else self.builder.fptrunc(value, target)

    def load(self, lane: Any, offset: Any) -> Any:
        pointer = self.address(lane, offset, ir.VectorType(self.element, NARROW))
        return self.widen(self.builder.load(pointer, align=1))

    def prefetch(self, lane: Any, offset: Any) -> None:
        function_type = ir.FunctionType(ir.VoidType(), [_BYTE_POINTER, INT32, INT32, INT32])
        function = cgutils.get_or_insert_function(
            self.builder.module, function_type, "llvm.prefetch.p0"
        )
        read, second_level, data = INT32(0), INT32(2), INT32(1)
        self.builder.call(
            function, [self.address(lane, offset, ir.IntType(8)), read, second_level, data]
        )

    def masked(self, verb: str, offset: Any, count: Any, value: Any) -> Any:
        """Load into, or store, the first `count` lanes of `value`, and touch no other memory."""
        builder, places = self.builder, ir.VectorType(INDEX, NARROW)
        blank = places(ir.Undefined)
        counts = shuffle(
            builder, builder.insert_element(blank, count, INT32(0)), blank, [0] * NARROW
        )
        mask = builder.icmp_signed("<", places(list(range(NARROW))), counts)
        args = [self.address(0, offset, value.type), INT32(1), mask]
        args = [*args, value] if verb == "load" else [value, *args]
        function_type = ir.FunctionType(
            value.type if verb == "load" else ir.VoidType(), [arg.type for arg in args]
        )
        name = f"llvm.masked.{verb}.v{NARROW}{self.element.intrinsic_name}.p0"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, name), args
        )

    def store(self, value: Any, lane: int, offset: Any) -> None:
        value = self.shorten(value)
        self.builder.store(value, self.address(lane, offset, value.type), align=1)


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    span = 1
    while span < NARROW:
        low = [NARROW + j - span if j & span else j for j in range(NARROW)]
        high = [NARROW + j if j & span else j + span for j in range(NARROW)]
        rows = [
            shuffle(builder, rows[i & ~span], rows[i | span], high if i & span else low)
            for i in range(NARROW)
        ]
        span *= 2
    return rows


def _slots(
    context: Any, builder: Any, kind: Any, buffer: Any, count: int, pitch: Any = _ONE
) -> list[Any]:
    places = (builder.mul(INDEX(j), pitch) for j in range(count))
    return [vector_address(context, builder, kind, buffer, place) for place in places]


@intrinsic
def read_block(typing_context: Any, group: Any, offset: Any, target: Any, pitch: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[0])
        columns = _transpose(builder, [emit.load(lane, args[1]) for lane in range(NARROW)])
        for column, slot in zip(
            columns, _slots(context, builder, target, args[2], NARROW, args[3]), strict=True
        ):
            builder.store(column, slot, align=8)

    return types.none(group, types.int64, target, types.int64), lower


@intrinsic
def write_block(typing_context: Any, source: Any, group: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[1])
        slots = _slots(context, builder, source, args[0], NARROW)
        for lane, row in enumerate(_transpose(builder, [builder.load(s, align=8) for s in slots])):
            emit.store(row, lane, args[2])

    return types.none(source, group, types.int64), lower


@intrinsic
def write_short(typing_context: Any, source: Any, length: Any, group: Any) -> Any:
    """Write whole items of up to _SHORT_RUN numbers as one block, and say whether that worked."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        emit = _Emitter(context, builder, group, args[2])
        done = cgutils.alloca_once_value(builder, cgutils.false_bit)
        for size in range(1, _SHORT_RUN + 1):
            fits = builder.and_(
                builder.icmp_signed("==", args[1], INDEX(size)), emit.is_dense(size)
            )
            with builder.if_then(fits):
                slots = _slots(context, builder, source, args[0], size)
                columns = [builder.load(slot, align=8) for slot in slots]
                joined = concatenate(builder, (columns * _SHORT_RUN)[:_SHORT_RUN])
                picks = [j * NARROW + lane for lane in range(NARROW) for j in range(size)]
                emit.store(shuffle(builder, joined, joined, picks), 0, INDEX(0))
                builder.store(cgutils.true_bit, done)
        return builder.load(done)

    return types.boolean(source, types.int64, group), lower


@intrinsic
def read_one(typing_context: Any, group: Any, offset: Any) -> Any:
    """Return the number at `offset` bytes into each item."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        emit = _Emitter(context, builder, group, args[0])
        result = cgutils.alloca_once(builder, ir.VectorType(DOUBLE, NARROW))
        with builder.if_else(emit.is_dense(1)) as (dense, scattered):
            with dense:
                builder.store(emit.load(0, args[1]), result)
            with scattered:
                value = ir.VectorType(emit.element, NARROW)(ir.Undefined)
                for lane in range(NARROW):
                    number = builder.load(emit.address(lane, args[1], emit.element), align=1)
                    value = builder.insert_element(value, number, INT32(lane))
                builder.store(emit.widen(value), result)
        return builder.load(result)

    return Vector(NARROW)(group, types.int64), lower


@intrinsic
def write_one(typing_context: Any, value: Any, group: Any, offset: Any) -> Any:
    """Write a number at `offset` bytes into each item."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[1])
        with builder.if_else(emit.is_dense(1)) as (dense, scattered):
            with dense:
                emit.store(args[0], 0, args[2])
            with scattered:
                numbers = emit.shorten(args[0])
                for lane in range(NARROW):
                    number = builder.extract_element(numbers, INT32(lane))
                    builder.store(number, emit.address(lane, args[2], emit.element), align=1)

    return types.none(value, group, types.int64), lower


@intrinsic
def read_along(typing_context: Any, group: Any, lane: Any, offset: Any) -> Any:
    """Return NARROW contiguous numbers of one item."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return _Emitter(context, builder, group, args[0]).load(args[1], args[2])

    return Vector(NARROW)(group, types.int64, types.int64), lower


@intrinsic
def read_some(typing_context: Any, group: Any, offset: Any, count: Any) -> Any:
    """Return up to `count` contiguous numbers of the first item, and zeros for the other lanes."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        emit = _Emitter(context, builder, group, args[0])
        zeros = ir.VectorType(emit.element, NARROW)(None)
        return emit.widen(emit.masked("load", args[1], args[2], zeros))

    return Vector(NARROW)(group, types.int64, types.int64), lower


@intrinsic
def write_some(typing_context: Any, value: Any, group: Any, offset: Any, count: Any) -> Any:
    """Write up to `count` of the lanes as contiguous numbers of the first item."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[1])
        emit.masked("store", args[2], args[3], emit.shorten(args[0]))

    return types.none(value, group, types.int64, types.int64), lower


@intrinsic
def entries_at(typing_context: Any, group: Any, offset: Any, step: Any, count: Any) -> Any:
    """Return a group whose items are `count` numbers of the first, `step` bytes apart."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        data = builder.gep(builder.extract_value(args[0], 0), [args[1]])
        return cgutils.make_anonymous_struct(builder, [data, args[2], builder.sub(args[3], _ONE)])

    return group(group, *[types.int64] * 3), lower


@intrinsic
def prefetch(typing_context: Any, group: Any, lane: Any, offset: Any) -> Any:
    """Start to fetch the cache line at `offset` bytes into one item. Any offset is safe."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        _Emitter(context, builder, group, args[0]).prefetch(args[1], args[2])

    return types.none(group, types.int64, types.int64), lower


@intrinsic
def prefetch_all(typing_context: Any, group: Any, offset: Any) -> Any:
    """Start to fetch the cache line at `offset` bytes into each item. Any offset is safe."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[0])
        for lane in range(0 if emit.is_picked else NARROW):
            emit.prefetch(lane, args[1])

    return types.none(group, types.int64), lower


@intrinsic
def itemsize_of(typing_context: Any, group: Any) -> Any:
    return types.int64(group), lambda *_: INDEX(group.dtype.bitwidth // 8)


@intrinsic
def stride_of(typing_context: Any, group: Any) -> Any:
    return types.int64(group), lambda context, builder, call, args: builder.extract_value(
        args[0], 1
    )


@intrinsic
def bits_of(typing_context: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return builder.zext(mask_bits(builder, args[0]), INDEX)

    return types.int64(mask), lower
