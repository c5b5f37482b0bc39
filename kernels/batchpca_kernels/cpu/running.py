"""The moments of moving windows, with the lanes along the features.

A state is p + 2 rows of whole vectors: the mean's high and low parts, and then the matrix.
"""

from typing import Any

import numpy as np

from batchpca_kernels.common.merging import aged, merge_means, merge_weights
from batchpca_kernels.common.ops import Values
from batchpca_kernels.cpu.access import group_at
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Input, Scratch, inlined, kernel
from batchpca_kernels.cpu.transfer import read_features
from batchpca_kernels.cpu.vector import NARROW
from batchpca_kernels.records import Partials, Scan, Stretch


@inlined
def _merge_means(state: Values, other: Values, side: int, shares: Any, spread: Array) -> None:
    a, b, root = shares
    for j in range(side):
        state[j], state[side + j], gap = merge_means(
            state[j], state[side + j], other[j], other[side + j], a, b
        )
        narrow(spread)[j] = root * gap


@inlined
def _add_rows(
    stretch: Any, start: int, stop: int, direction: int, decay: float, numbers: Any, buffers: Any
) -> tuple[float, float, float]:
    """Merge rows into the state, one at a time; return its weight, pairs and last row."""
    rows, low, weights, first = stretch
    weight, pairs, last = numbers
    state, row, spread = narrow(buffers[0]), buffers[1], buffers[2]
    p, side = rows.shape[1], len(spread) // NARROW
    for done in range(stop - start):
        number = start + done if direction > 0 else stop - 1 - done
        own = weights[number - first] if len(weights) else 1.0
        if own > 0.0:
            source, step = group_at(rows, number - first), rows.strides[1]
            for j in range(side):
                narrow(row)[j] = read_features(source, j * NARROW * step, step, p - j * NARROW)
            for j in range(low.shape[1]):
                row[side * NARROW + j] = low[number - first, j]
            weight, pairs, a, b, root = merge_weights(
                aged(weight, decay, number - last), pairs, own, 1.0 - 1.0 / own
            )
            last = float(number)
            _merge_means(state, narrow(row), side, (a, b, root), spread)
            for j in range(side):
                column, across = state[2 * side + j :], narrow(spread)[j]
                for i in range(p):
                    column[i * side] = a * column[i * side] + spread[i] * across
    return weight, pairs, last


@kernel
def _scan(
    plan: tuple[int, int, int, int, int, int],
    decay: float,
    head_rows: Input,
    head_low: Input,
    head_weights: Input,
    head_first: int,
    tail_rows: Input,
    tail_low: Input,
    tail_weights: Input,
    tail_first: int,
    seed_numbers: Input,
    seed_states: Input,
    buffers: tuple[Array, ...],
) -> None:
    first, count, run_length, step, skip, reach = plan
    heads = head_rows, head_low, head_weights, head_first
    tails = tail_rows, tail_low, tail_weights, tail_first
    state, spread, numbers_out, out = narrow(buffers[0]), buffers[2], buffers[3], narrow(buffers[4])
    p, side, size = tail_rows.shape[1], len(spread) // NARROW, len(buffers[0]) // NARROW
    for j in range(2 * side):
        narrow(buffers[1])[j] = 0.0
    for run in range(first // run_length, (first + count - 1) // run_length + 1):
        begin, end = max(first, run * run_length), min(first + count, (run + 1) * run_length)
        if len(head_rows):
            numbers, edge = (0.0, 0.0, 0.0), (run + 1) * run_length * step
            for j in range(size):
                state[j] = 0.0
            for item in range(end - 1, begin - 1, -1):
                numbers, edge = (
                    _add_rows(heads, item * step, edge, -1, 1.0, numbers, buffers),
                    item * step,
                )
                place = item - first
                numbers_out[place], numbers_out[count + place] = numbers[0], numbers[1]
                for j in range(size):
                    out[place * size + j] = state[j]

        numbers, edge = (0.0, 0.0, 0.0), run * run_length * step + skip
        for j in range(size):
            state[j] = 0.0
        if len(seed_numbers):
            seed = run - first // run_length
            numbers = seed_numbers[seed, 0], seed_numbers[seed, 1], seed_numbers[seed, 2]
            for i in range(p + 2):
                for j in range(p):
                    buffers[0][i * side * NARROW + j] = seed_states[seed, i, j]
        for item in range(begin, end):
            stop, place = item * step + reach, item - first
            numbers, edge = _add_rows(tails, edge, stop, 1, decay, numbers, buffers), stop
            window, weight, pairs = out[place * size :], numbers[0], numbers[1]
            if len(head_rows):
                weight, pairs, a, b, root = merge_weights(
                    numbers_out[place], numbers_out[count + place], weight, pairs
                )
                _merge_means(window, state, side, (a, b, root), spread)
                for j in range(side):
                    across = narrow(spread)[j]
                    for i in range(p):
                        at = (2 + i) * side + j
                        window[at] = a * window[at] + b * state[at] + spread[i] * across
            else:
                for j in range(size):
                    window[j] = state[j]
            numbers_out[place], numbers_out[count + place] = weight, pairs


def scan(job: Scan, heads: Stretch, tails: Stretch, seeds: Partials, scratch: Scratch) -> Partials:
    """Return the windows' moments, without `last`, in memory that the next call takes back."""
    count, p = job.size, tails.rows.shape[1]
    pitch = p + -p % NARROW
    size = (p + 2) * pitch
    buffers = scratch.take("scan", (size, 2 * pitch, pitch, 2 * count, count * size))
    seed_numbers, seed_states = np.empty((0, 3)), np.empty((0, 0, 0))
    if len(seeds.weight):
        seed_numbers = np.stack(seeds[:3], axis=1)
        seed_states = np.concatenate(
            [seeds.high[:, None], seeds.low[:, None], seeds.matrix], axis=1
        )
    _scan(job[:-1], job.decay, *heads, *tails, seed_numbers, seed_states, buffers)
    numbers, states = buffers[3], buffers[4].reshape(count, p + 2, pitch)[:, :, :p]
    return Partials(
        numbers[:count], numbers[count:], None, states[:, 0], states[:, 1], states[:, 2:]
    )
