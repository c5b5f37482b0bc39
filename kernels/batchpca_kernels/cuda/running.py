"""The moments of moving windows: a thread for each entry of the matrices of each run.

A thread follows its two means by itself, so threads share nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from batchpca_kernels.common.householder import row_start
from batchpca_kernels.common.merging import aged, merge_means, merge_weights
from batchpca_kernels.common.ops import shared
from batchpca_kernels.cuda.arguments import Rows, entry_of, rows_of, triangle_place
from batchpca_kernels.cuda.runtime import Array, Stream, covering, cuda, kernel
from batchpca_kernels.records import Partials, Scan, Stretch


class _Stretch(NamedTuple):
    rows: Rows
    low: Rows
    weights: Rows
    first: int


class _State(NamedTuple):
    weight: float
    pairs: float
    last: float
    high_i: float
    low_i: float
    high_j: float
    low_j: float
    entry: float


@shared
def _nothing() -> _State:
    return _State(0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@shared
def _merged(x: _State, y: _State, decay: float) -> _State:
    weight = aged(x.weight, decay, y.last - x.last)
    weight, pairs, a, b, root = merge_weights(weight, x.pairs, y.weight, y.pairs)
    high_i, low_i, gap_i = merge_means(x.high_i, x.low_i, y.high_i, y.low_i, a, b)
    high_j, low_j, gap_j = merge_means(x.high_j, x.low_j, y.high_j, y.low_j, a, b)
    entry = a * x.entry + b * y.entry + (root * gap_i) * (root * gap_j)
    return _State(weight, pairs, y.last, high_i, low_i, high_j, low_j, entry)


@shared
def _number(array: Rows, row: int, j: int, default: float) -> Any:
    return np.float64(entry_of(array, row, j)) if array.width else default


@shared
def _add_row(state: _State, stretch: _Stretch, number: int, i: int, j: int, decay: float) -> _State:
    row = number - stretch.first
    own = _number(stretch.weights, row, 0, 1.0)
    if not own > 0.0:
        return state
    high_i, low_i = _number(stretch.rows, row, i, 0.0), _number(stretch.low, row, i, 0.0)
    high_j, low_j = _number(stretch.rows, row, j, 0.0), _number(stretch.low, row, j, 0.0)
    alone = _State(own, 1.0 - 1.0 / own, float(number), high_i, low_i, high_j, low_j, 0.0)
    return _merged(state, alone, decay)


@shared
def _load(source: Partials, place: int, p: int, i: int, j: int) -> _State:
    at_i, at_j = place * p + i, place * p + j
    return _State(
        source.weight[place],
        source.pairs[place],
        source.last[place],
        source.high[at_i],
        source.low[at_i],
        source.high[at_j],
        source.low[at_j],
        source.matrix[at_i * p + j],
    )


@shared
def _store(state: _State, target: Partials, place: int, p: int, i: int, j: int) -> None:
    at_i = place * p + i
    target.matrix[at_i * p + j] = state.entry
    if i == j:
        target.high[at_i], target.low[at_i] = state.high_i, state.low_i
    if i == 0:
        target.weight[place], target.pairs[place] = state.weight, state.pairs
        target.last[place] = state.last


@shared
def _own_work(job: Scan, p: int, thread: int) -> tuple[int, int, int, int, int]:
    """Return a thread's run, the span of its items, and its entry of their matrices."""
    run, element = divmod(thread, row_start(p))
    run += job.first // job.run
    i, j = triangle_place(element)
    return run, max(job.first, run * job.run), min(job.first + job.size, (run + 1) * job.run), i, j


@kernel()
def _scan_heads(job: Scan, heads: _Stretch, out: Partials) -> None:
    p = heads.rows.width
    run, begin, end, i, j = _own_work(job, p, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    state, number = _nothing(), (run + 1) * job.run * job.step
    for item in range(end - 1, begin - 1, -1):
        while number > item * job.step:
            number -= 1
            state = _add_row(state, heads, number, i, j, 1.0)
        _store(state, out, item - job.first, p, i, j)


@kernel()
def _scan_tails(
    job: Scan,
    tails: _Stretch,
    has_seeds: bool,
    seeds: Partials,
    has_heads: bool,
    heads: Partials,
    out: Partials,
) -> None:
    p = tails.rows.width
    run, begin, end, i, j = _own_work(job, p, cuda.blockIdx.x * cuda.blockDim.x + cuda.threadIdx.x)
    if begin >= end:
        return
    state = _load(seeds, run - job.first // job.run, p, i, j) if has_seeds else _nothing()
    number = run * job.run * job.step + job.skip
    for item in range(begin, end):
        while number < item * job.step + job.reach:
            state = _add_row(state, tails, number, i, j, job.decay)
            number += 1
        place = item - job.first
        window = _merged(_load(heads, place, p, i, j), state, 1.0) if has_heads else state
        _store(window, out, place, p, i, j)
        out.matrix[(place * p + j) * p + i] = window.entry


def _described(stretch: Stretch) -> _Stretch:
    weights = stretch.weights[:, None] if stretch.weights.size else stretch.weights.reshape(0, 0)
    return _Stretch(rows_of(stretch.rows), rows_of(stretch.low), rows_of(weights), stretch.first)


def scan(stream: Stream, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
    """Return the windows' moments, without a meaningful `last`. The seeds must be contiguous."""
    count, p, empty = job.size, tails.rows.shape[1], stream.xp.empty

    def partials(matrix: Array) -> Partials:
        return Partials._make(
            [*(empty((count, *shape)) for shape in [(), (), (), (p,), (p,)]), matrix]
        )

    runs = (job.first + count - 1) // job.run + 1 - job.first // job.run
    grid, has_heads = covering(runs * row_start(p)), len(heads.rows) > 0
    out = ahead = partials(empty((count, p, p)))
    if has_heads:
        # Only a matrix's entry is read by none but the thread that replaces it.
        ahead = partials(out.matrix)
        _scan_heads(stream, grid, job, _described(heads), ahead)
    _scan_tails(
        stream, grid, job, _described(tails), len(seeds.weight) > 0, seeds, has_heads, ahead, out
    )
    return out
