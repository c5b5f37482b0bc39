"""A numba type for a SIMD vector of float64, with the arithmetic of a scalar."""

import math
import operator
from collections.abc import Callable
from itertools import product
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model

from batchpca_kernels.common.ops import (
    Value,
    any_item,
    by_precision,
    filled,
    inverse_sqrt,
    positive,
    power_of_two_below,
    reciprocal,
    select,
    sqrt,
)

FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in FEATURES.split(",")

NARROW = 8 if _HAS_AVX512 else 4
"""Lanes for work that streams through a matrix: one register, so that the matrix stays cached."""
PARTS = 4
WIDE = PARTS * NARROW
"""Lanes for chains of dependent operations: several registers hide each other's latency."""

DOUBLE = ir.DoubleType()
INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


class Mask(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Mask{width}")


@register_model(Vector)
@register_model(Mask)
class _RegisterModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector | Mask) -> None:
        element = DOUBLE if isinstance(kind, Vector) else ir.IntType(1)
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


def define(function: Any, *pattern: Any, result: Callable[..., Any]) -> Callable[[Any], Any]:
    """Compile calls of `function` on arguments of the type classes `pattern` to inline code.

    `result` maps the argument types to the result type. Going below `numba.extending.overload`
    saves the compilation of one function for each operator and width.
    """

    class Template(AbstractTemplate):
        def generic(self, args: tuple[Any, ...], keywords: Any) -> Any:
            if len(args) == len(pattern) and all(map(isinstance, args, pattern)):
                return signature(result(*args), *args)
            return None

    infer_global(function)(Template)
    return lower_builtin(function, *pattern)  # type: ignore[no-any-return]


def shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(picks))(picks))


def concatenate(builder: Any, vectors: list[Any]) -> Any:
    """Join vectors of one width, whose number is a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return vectors[0]


def as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """Return `value` as a vector, repeating a scalar in every lane."""
    if isinstance(kind, Vector):
        return value
    blank = ir.VectorType(DOUBLE, width)(ir.Undefined)
    scalar = context.cast(builder, value, kind, types.float64)
    return shuffle(builder, builder.insert_element(blank, scalar, INT32(0)), blank, [0] * width)


def _width(*kinds: Any) -> int:
    return next(kind.width for kind in kinds if isinstance(kind, Vector | Mask))


def _call(builder: Any, name: str, *args: Any) -> Any:
    function_type = ir.FunctionType(args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), args)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *args: _call(builder, f"llvm.{name}.v{args[0].type.count}f64", *args)


def _elementwise(
    function: Any, emit: Callable[..., Any], patterns: Any, kind: Any = Vector
) -> None:
    def lower(context: Any, builder: Any, call: Any, args: Any) -> Any:
        operands = [
            arg
            if isinstance(of, Mask)
            else as_vector(context, builder, arg, of, _width(*call.args))
            for arg, of in zip(args, call.args, strict=True)
        ]
        return emit(builder, *operands)

    for pattern in patterns:
        define(function, *pattern, result=lambda *kinds: kind(_width(*kinds)))(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    # "contract" allows fused multiply-adds and nothing else: NaN and infinity keep their meaning.
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _extreme(symbol: str) -> Callable[..., Any]:
    # As in Python, the first argument wins when either is NaN.
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, b, a), b, a)


def _constant(like: Any, number: float) -> Any:
    return like.type([number] * like.type.count)


def _emit_inverse_sqrt(builder: Any, x: Any) -> Any:
    if not _HAS_AVX512:
        return builder.fdiv(_constant(x, 1.0), _llvm("sqrt")(builder, x))
    # The 14-bit estimate and one fourth-order correction are good to an ulp, and several times
    # faster than a square root and a division.
    estimates = []
    for start in range(0, x.type.count, NARROW):
        part = shuffle(builder, x, x, range(start, start + NARROW))
        every_lane = ir.IntType(8)(-1)
        estimates.append(_call(builder, "llvm.x86.avx512.rsqrt14.pd.512", part, part, every_lane))
    y = concatenate(builder, estimates)
    fma = _llvm("fma")
    error = fma(builder, builder.fneg(builder.fmul(x, y)), y, _constant(x, 1.0))
    series = fma(builder, error, _constant(x, 5 / 16), _constant(x, 3 / 8))
    series = fma(builder, error, series, _constant(x, 1 / 2))
    return fma(builder, builder.fmul(y, error), series, y)


def _emit_power_of_two(builder: Any, x: Any) -> Any:
    bits = ir.VectorType(ir.IntType(64), x.type.count)
    exponent = builder.and_(builder.bitcast(x, bits), bits([0x7FF << 52] * x.type.count))
    return builder.bitcast(exponent, x.type)


def repeated(number: float) -> Value:
    """Return `number` in each of NARROW lanes."""
    raise NotImplementedError("only compiled code can call this")


@define(repeated, types.Number, result=lambda number: Vector(NARROW))
def _lower_repeated(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return as_vector(context, builder, args[0], call.args[0], NARROW)


def lane_numbers() -> Value:
    """Return 0, 1, 2 and so on, in NARROW lanes."""
    raise NotImplementedError("only compiled code can call this")


@define(lane_numbers, result=lambda: Vector(NARROW))
def _lower_lane_numbers(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return ir.VectorType(DOUBLE, NARROW)([float(lane) for lane in range(NARROW)])


def exponent(value: Value) -> Value:
    """Return the whole part of the base-2 logarithm of a positive, normal number."""
    raise NotImplementedError("only compiled code can call this")


def _emit_exponent(builder: Any, x: Any) -> Any:
    # The low bits of 2**52 count ones, which spares a conversion that AVX2 lacks.
    bits = ir.VectorType(ir.IntType(64), x.type.count)
    biased = builder.lshr(builder.bitcast(x, bits), bits([52] * x.type.count))
    counted = builder.or_(biased, builder.bitcast(_constant(x, 2.0**52), bits))
    return builder.fsub(builder.bitcast(counted, x.type), _constant(x, 2.0**52 + 1023))


def lane_sum(value: Value) -> float:
    """Return the sum over the lanes."""
    raise NotImplementedError("only compiled code can call this")


@define(lane_sum, Vector, result=lambda vector: types.float64)
def _lower_lane_sum(context: Any, builder: Any, call: Any, args: Any) -> Any:
    (x,) = args
    while (half := x.type.count // 2) > 0:
        x = builder.fadd(
            shuffle(builder, x, x, range(half)), shuffle(builder, x, x, range(half, 2 * half))
        )
    return builder.extract_element(x, INT32(0))


def lane_sums(a: Value, b: Value, c: Value, d: Value) -> Value:
    """Return the four sums over the lanes, in the first four lanes."""
    raise NotImplementedError("only compiled code can call this")


@define(lane_sums, *[Vector] * 4, result=lambda *vectors: vectors[0])
def _lower_lane_sums(context: Any, builder: Any, call: Any, args: Any) -> Any:
    def paired(x: Any, y: Any, span: int) -> Any:
        """Add lanes that are `span` apart, with those of x and y in turn."""
        low = [NARROW + j - span if j & span else j for j in range(NARROW)]
        return builder.fadd(
            shuffle(builder, x, y, low), shuffle(builder, x, y, [j + span for j in low])
        )

    sums = paired(paired(args[0], args[1], 1), paired(args[2], args[3], 1), 2)
    return sums if NARROW == 4 else paired(sums, sums, 4)


@define(by_precision, Vector, types.UniTuple, result=lambda like, pair: types.float64)
def _lower_by_precision(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return builder.extract_value(args[1], 0)


def mask_bits(builder: Any, mask: Any) -> Any:
    return builder.bitcast(mask, ir.IntType(mask.type.count))


@define(any_item, Mask, result=lambda mask: types.boolean)
def _lower_any(context: Any, builder: Any, call: Any, args: Any) -> Any:
    return cgutils.is_not_null(builder, mask_bits(builder, args[0]))


def _define_operators() -> None:
    unary = [(Vector,)]
    scalars = (types.Number, types.Boolean)
    binary = [(Vector, Vector), *product([Vector], scalars), *product(scalars, [Vector])]
    for name, instruction in [
        ("add", "fadd"),
        ("sub", "fsub"),
        ("mul", "fmul"),
        ("truediv", "fdiv"),
    ]:
        for function in (getattr(operator, name), getattr(operator, "i" + name)):
            _elementwise(function, _arithmetic(instruction), binary)
    for name, symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "==")]:
        _elementwise(getattr(operator, name), _comparison(symbol), binary, Mask)
    _elementwise(max, _extreme(">"), binary)
    _elementwise(min, _extreme("<"), binary)
    _elementwise(math.copysign, _llvm("copysign"), binary)
    _elementwise(abs, _llvm("fabs"), unary)
    _elementwise(sqrt, _llvm("sqrt"), unary)
    _elementwise(reciprocal, lambda builder, x: builder.fdiv(_constant(x, 1.0), x), unary)
    _elementwise(positive, lambda builder, x: _extreme(">")(builder, x, _constant(x, 0.0)), unary)
    _elementwise(operator.neg, ir.IRBuilder.fneg, unary)
    _elementwise(inverse_sqrt, _emit_inverse_sqrt, unary)
    _elementwise(exponent, _emit_exponent, unary)
    _elementwise(power_of_two_below, _emit_power_of_two, unary)
    _elementwise(
        filled,
        lambda builder, like, number: number,
        [(Vector, Vector), *product([Vector], scalars)],
    )
    choices = [(Mask, *pair) for pair in [*binary, (types.Number, types.Number)]]
    _elementwise(select, ir.IRBuilder.select, choices)
    for function in (operator.and_, operator.iand):
        _elementwise(function, ir.IRBuilder.and_, [(Mask, Mask)], Mask)
    for function in (operator.or_, operator.ior):
        _elementwise(function, ir.IRBuilder.or_, [(Mask, Mask)], Mask)
    _elementwise(operator.not_, ir.IRBuilder.not_, [(Mask,)], Mask)


_define_operators()
