"""The methods of a `PCAResult`: matching rows to items, and running them in tiles."""

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from batchpca.arrays import (
    Array,
    Items,
    Stack,
    as_real_array,
    is_list_of,
    move,
    namespace,
    on_device_of,
    spread,
)
from batchpca.backends.dispatch import backend_of
from batchpca.backends.protocol import Engine, Job
from batchpca.batches.base import Batch, Part
from batchpca.batches.table_list import TableList
from batchpca.numerics.model import Fit, model_for
from batchpca.outputs import allocate
from batchpca.precision import choose_precision, natural_dtype
from batchpca_kernels.records import Operation

# A table with more entries than this is cut into blocks of rows, which count as items.
_LONG_TABLE = 2**18
_BLOCK_ELEMENTS = 2**11


class _Piece(NamedTuple):
    part: Part
    fit: Callable[[slice], Fit]
    """Returns the PCAs for a span of the part."""
    out: Callable[[slice], Array]
    """Returns the array to fill for a span of the part."""


def apply(
    fit: Fit,
    standardized: bool,
    stored_epsilon: float,
    data: Any,
    operation: Operation,
    whiten: bool = False,
) -> Any:
    """Apply `fit`, whose arrays have the batch's leading axes, to the caller's `data`."""
    *_, k, p = fit.components.shape
    name, expected, unit = (
        ("Z", k, "components") if operation == Operation.ROWS else ("X", p, "features")
    )
    if isinstance(data, Batch):
        raise TypeError(f"{name} must hold rows, and covariance matrices have none.")
    tables = TableList(data, name) if is_list_of(data, 2) else None
    sample = tables.sample if tables else as_real_array(data, name)
    if not sample.ndim or sample.shape[-1] != expected:
        raise ValueError(
            f"{name} has shape {sample.shape}; its last axis must have length {expected}, the number of {unit}."
        )
    input_dtype = tables.dtype if tables else sample.dtype
    precision = choose_precision(
        fit.components.dtype, np.promote_types(natural_dtype(input_dtype), fit.components.dtype)
    )
    columns = {Operation.SCORES: k, Operation.ROWS: p}.get(operation, 1)
    drop = (..., 0) if operation in (Operation.ERRORS, Operation.LIKELIHOODS) else (...,)
    home = namespace(sample)
    located = fit.components if home is np else sample

    def run(piece: _Piece, engine: Engine) -> None:
        xp = engine.xp

        def work(span: slice) -> None:
            some = Fit._make([move(array, xp) for array in piece.fit(span)])
            model = model_for(some, operation, whiten, standardized, stored_epsilon)
            target = piece.out(span)
            window = target if xp is home else xp.empty(target.shape, target.dtype)
            if target.size:
                engine.project(move(piece.part.read(span), xp), model, operation, window)
            if window is not target:
                target[...] = move(window, home)

        engine.for_each_tile(work)

    with on_device_of(located):
        if tables:
            result: Any = [None] * len(tables.tables)
            pieces = list(
                _list_pieces(
                    fit,
                    tables,
                    name,
                    lambda *shape: allocate(home, (*shape, columns), precision.dtype),
                    drop,
                    result,
                )
            )
        else:
            rows = sample if sample.ndim > 1 else sample[None]
            shape = _common_shape(fit, rows.shape[:-2], name)
            out = allocate(home, (math.prod(shape), rows.shape[-2], columns), precision.dtype)
            pieces = list(
                _array_pieces(
                    _stacks(fit, shape), Stack(spread(rows, shape + rows.shape[-2:]), 2), out
                )
            )
            result = out.reshape(shape + sample.shape[-2:-1] + (columns,))[drop][()]
        jobs = [Job("rows", piece.part, input_dtype, precision, p, k) for piece in pieces]
        backend = backend_of(located, jobs)
        for piece, job in zip(pieces, jobs, strict=True):
            run(piece, backend.engine(job))
    return result


def _common_shape(fit: Fit, leading: tuple[int, ...], name: str) -> tuple[int, ...]:
    shape: tuple[int, ...] = fit.components.shape[:-2]
    if not leading or leading == shape:
        return shape
    try:
        return np.broadcast_shapes(shape, leading)
    except ValueError:
        raise ValueError(
            f"{name} holds tables in the shape {leading}, but the result has shape {shape}; "
            "pass one table for each item, or one table for all."
        ) from None


def _stacks(fit: Fit, shape: tuple[int, ...]) -> list[Stack]:
    axes = fit.components.ndim - 2
    return [Stack(spread(array, shape + array.shape[axes:]), array.ndim - axes) for array in fit]


def _array_pieces(fits: list[Stack], rows: Stack, out: Array) -> Iterator[_Piece]:
    count, m, columns = out.shape
    width = rows.item_shape[1]
    if m * max(width, columns) <= _LONG_TABLE:
        part = Part(count, rows.item_shape, rows.__getitem__, rows.is_flat)
        yield _Piece(part, lambda span: Fit._make([stack[span] for stack in fits]), out.__getitem__)
        return
    step = max(8, _BLOCK_ELEMENTS // max(width, columns)) | 1
    for i in range(count):
        item = slice(i, i + 1)
        fit, table = Fit._make([stack[item] for stack in fits]), rows[item][0]
        for start, blocks, size in (0, m // step, step), (m - m % step, 1, m % step):
            span = slice(start, start + blocks * size)
            source = table[span].reshape(blocks, size, width)
            target = out[i, span].reshape(blocks, size, columns)
            yield _Piece(
                Part(blocks, (size, width), source.__getitem__, True),
                lambda _, fit=fit: fit,
                target.__getitem__,
            )


def _list_pieces(
    fit: Fit,
    tables: TableList,
    name: str,
    empty: Callable[..., Array],
    drop: Any,
    result: list[Any],
) -> Iterator[_Piece]:
    if _common_shape(fit, tables.shape, name) != tables.shape:
        raise ValueError(
            f"{name} is a list, which needs one table for each item of a result with one batch axis."
        )
    arrays = [stack[: tables.shape[0]] for stack in _stacks(fit, tables.shape)]
    xp = namespace(fit.components)

    def piece(part: Part) -> _Piece:
        out = empty(part.count, part.item_shape[0])
        places, kept = part.items(slice(None)), out[drop]
        for row, i, n in zip(kept, places.tolist(), tables.n_samples[places].tolist(), strict=True):
            result[i] = row[:n]
        return _Piece(
            part,
            lambda span: Fit._make([array[move(places[span], xp)] for array in arrays]),
            out.__getitem__,
        )

    return map(piece, tables.parts(False))
