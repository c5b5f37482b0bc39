"""Moving NARROW items at a time between ordinary arrays and lane buffers.

Lanes past the end of an array stand for its last item, so a short last group needs no code
of its own, and an array with one item is broadcast.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from batchpca_kernels.common.ops import Flag, Value, Values, any_item
from batchpca_kernels.cpu.buffer import INDEX, vector_address
from batchpca_kernels.cpu.compiler import Array, helper, inlined
from batchpca_kernels.cpu.vector import (
    DOUBLE,
    INT32,
    NARROW,
    Vector,
    concatenate,
    mask_bits,
    repeated,
    shuffle,
)

_SHORT_RUN = 4
LEAD_BYTES = 16384
_FORTRAN_LEAD_BYTES = 128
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
def _read_block(typing_context: Any, group: Any, offset: Any, target: Any, pitch: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[0])
        columns = _transpose(builder, [emit.load(lane, args[1]) for lane in range(NARROW)])
        for column, slot in zip(
            columns, _slots(context, builder, target, args[2], NARROW, args[3]), strict=True
        ):
            builder.store(column, slot, align=8)

    return types.none(group, types.int64, target, types.int64), lower


@intrinsic
def _write_block(typing_context: Any, source: Any, group: Any, offset: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[1])
        slots = _slots(context, builder, source, args[0], NARROW)
        for lane, row in enumerate(_transpose(builder, [builder.load(s, align=8) for s in slots])):
            emit.store(row, lane, args[2])

    return types.none(source, group, types.int64), lower


@intrinsic
def _write_short(typing_context: Any, source: Any, length: Any, group: Any) -> Any:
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
def read_first(typing_context: Any, group: Any, offset: Any) -> Any:
    """Return the number at `offset` bytes into the first item."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        emit = _Emitter(context, builder, group, args[0])
        return builder.load(emit.address(0, args[1], emit.element), align=1)

    return group.dtype(group, types.int64), lower


@intrinsic
def prefetch(typing_context: Any, group: Any, lane: Any, offset: Any) -> Any:
    """Start to fetch the cache line at `offset` bytes into one item. Any offset is safe."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        _Emitter(context, builder, group, args[0]).prefetch(args[1], args[2])

    return types.none(group, types.int64, types.int64), lower


@intrinsic
def _prefetch_all(typing_context: Any, group: Any, offset: Any) -> Any:
    """Start to fetch the cache line at `offset` bytes into each item. Any offset is safe."""

    def lower(context: Any, builder: Any, call: Any, args: Any) -> None:
        emit = _Emitter(context, builder, group, args[0])
        for lane in range(0 if emit.is_picked else NARROW):
            emit.prefetch(lane, args[1])

    return types.none(group, types.int64), lower


@intrinsic
def _itemsize(typing_context: Any, group: Any) -> Any:
    return types.int64(group), lambda *_: INDEX(group.dtype.bitwidth // 8)


@intrinsic
def _stride(typing_context: Any, group: Any) -> Any:
    return types.int64(group), lambda context, builder, call, args: builder.extract_value(
        args[0], 1
    )


@intrinsic
def _bits(typing_context: Any, mask: Any) -> Any:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        return builder.zext(mask_bits(builder, args[0]), INDEX)

    return types.int64(mask), lower


@inlined
def lead(item_step: int) -> int:
    """Return the bytes ahead to prefetch: whole groups, and enough to hide memory's latency."""
    return NARROW * item_step * (1 + LEAD_BYTES // (NARROW * abs(item_step) + 1))


@inlined
def read_short_run(
    group: Any, offset: int, step: int, length: int, target: Values, ahead: int, pitch: int
) -> None:
    """Read `length` numbers, `step` bytes apart, into places `pitch` apart.

    Those `ahead` bytes further on are prefetched.
    """
    if step == _itemsize(group) and length >= NARROW:
        for block in range(0, length, NARROW):
            start = min(block, length - NARROW)
            _prefetch_all(group, offset + block * step + ahead)
            _read_block(group, offset + start * step, target[start * pitch :], pitch)
    else:
        for j in range(length):
            target[j * pitch] = read_one(group, offset + j * step)


@helper
def _read_spaced(
    group: Any, offset: int, step: int, length: int, target: Values, ahead: int, pitch: int
) -> None:
    """Do the same in a call, which saves compiling it again."""
    if _stride(group) == _itemsize(group):
        # In Fortran order each entry is a stream of its own, more than the processor can follow.
        for j in range(length):
            prefetch(group, 0, offset + j * step + _FORTRAN_LEAD_BYTES)
    read_short_run(group, offset, step, length, target, ahead, pitch)


@inlined
def read_run(group: Any, offset: int, step: int, length: int, target: Values, ahead: int) -> None:
    _read_spaced(group, offset, step, length, target, ahead, 1)


@helper
def _write_long(source: Values, length: int, group: Any, start: int) -> None:
    size = _itemsize(group)
    if length >= NARROW:
        ahead = lead(_stride(group))
        for block in range(0, length, NARROW):
            j = min(block, length - NARROW)
            _prefetch_all(group, (start + block) * size + ahead)
            _write_block(source[j:], group, (start + j) * size)
    else:
        for j in range(length):
            write_one(source[j], group, (start + j) * size)


@inlined
def write_run(source: Values, length: int, group: Any, start: int) -> None:
    """Write `length` numbers into contiguous items, from position `start` on."""
    if length and not _write_short(source, length, group):
        _write_long(source, length, group, start)


@inlined
def read_rows(tables: Array, first: int, row: int, count: int, target: Values) -> None:
    """Read `count` rows, from `row` on, of a group of a `(b, n, p)` array, row after row."""
    group = group_at(tables, first)
    _, n, p = tables.shape
    item_step, row_step, step = tables.strides
    # What is read next: these items' next rows, or the next group's first.
    ahead = count * row_step if row + count < n else NARROW * item_step - row * row_step
    if NARROW * abs(item_step) < LEAD_BYTES:
        ahead = lead(item_step)
    runs, run_step, place, length, pitch = count, row_step, p, p, 1
    if row_step == p * step:
        runs, length = 1, count * p
    elif abs(row_step) < abs(step) or p == 1:
        runs, run_step, place, length, pitch, step = p, step, 1, count, p, row_step
    for run in range(runs):
        offset = row * row_step + run * run_step
        _read_spaced(group, offset, step, length, target[run * place :], ahead, pitch)


@inlined
def per_item(array: Array, first: int) -> Value:
    if len(array) == 1:
        return repeated(array[0])
    return read_one(group_at(array, first), 0)


@inlined
def flag_unless(ordinary: Flag, suspect: Array, first: int) -> None:
    """Mark the items of a group that are not `ordinary`."""
    if any_item(not ordinary):
        bits = _bits(ordinary)
        for lane in range(min(NARROW, len(suspect) - first)):
            suspect[first + lane] |= ~bits >> lane & 1
