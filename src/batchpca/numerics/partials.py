"""The moments of stretches of rows, which merge without subtracting and without losing digits."""

import numpy as np

from batchpca.arrays import Array, namespace, perhaps, put
from batchpca.numerics.moments import products, shares_of
from batchpca_kernels.records import Partials

LIGHTEST = 1e-300
"""A weight below this, but above 0, counts as this, so that its inverse is finite."""


def select(partials: Partials, key: object) -> Partials:
    return Partials._make([array[key] for array in partials])


def assign(target: Partials, key: object, source: Partials) -> None:
    for array, values in zip(target, source, strict=True):
        array[key] = values


def shapes(p: int) -> list[tuple[int, ...]]:
    return [(), (), (), (p,), (p,), (p, p)]


def nothing(like: Array, shape: tuple[int, ...], p: int) -> Partials:
    """Return the moments of no rows, beside `like`."""
    zeros = namespace(like).zeros
    return Partials._make([zeros((*shape, *own)) for own in shapes(p)])


def weigh(frequencies: Array, decay: float) -> tuple[Array, Array, Array, Array]:
    """Return the weight, pairs and last of `(b, m)` rows, and each row's share of the weight."""
    xp, (count, m) = namespace(frequencies), frequencies.shape
    is_present = frequencies > 0
    weights, last = frequencies, xp.zeros((count, 1))
    if decay < 1:
        last += (is_present * xp.arange(m)).max(axis=1, keepdims=True)
        weights = frequencies * decay ** xp.maximum(last - xp.arange(m), 0)
    total = weights @ xp.ones(m)
    shares = shares_of(weights, total[:, None])
    own_pairs = shares - shares / xp.maximum(frequencies, LIGHTEST)
    earlier = xp.zeros(shares.shape)
    earlier[:, 1:] = shares[:, :-1].cumsum(axis=1)
    pairs = (shares * (own_pairs + 2 * earlier)) @ xp.ones(m)
    return total, pairs, last[:, 0], shares


def of_rows(rows: Array, low: Array, frequencies: Array, starts: Array, decay: float) -> Partials:
    """Return the moments of `(b, m, p)` rows numbered from `starts`, plus any `low` parts.

    Their float64 `frequencies` are `(b, m)` or `(1, m)`, and each weighs `decay` times the next.
    """
    xp, count = namespace(rows), len(rows)
    total, pairs, last, shares = weigh(frequencies, decay)
    heaviest = xp.arange(count), shares.argmax(axis=1)
    high = xp.where(total[:, None] > 0, rows[heaviest].astype(np.float64), 0.0)
    block = rows - high[:, None]
    if low is not None:
        block += low
    if perhaps(is_absent := frequencies == 0):
        put(block, 0, is_absent[:, :, None])
    start = block[heaviest]
    if low is not None:
        # A constant column must come out with no variance at all.
        block -= start[:, None]
    offset = (shares[:, None] @ block)[:, 0]
    block -= offset[:, None]
    block *= xp.sqrt(shares)[:, :, None]
    return Partials(total, pairs, starts + last, high, start + offset, products(block))


def merge(earlier: Partials, later: Partials, decay: float = 1.0) -> Partials:
    """Return the moments of both, where each row weighs `decay` times the one after it."""
    xp, weight, last = namespace(earlier.weight), earlier.weight, later.last
    if decay < 1:
        last = xp.where(later.weight > 0, last, earlier.last)
        weight = weight * decay ** xp.maximum(last - earlier.last, 0)
    total = weight + later.weight
    a, b = shares_of(weight, total), shares_of(later.weight, total)
    pairs = a * a * earlier.pairs + b * b * later.pairs + 2 * a * b
    a, b = a[..., None], b[..., None]
    gap = (later.high - earlier.high) + (later.low - earlier.low)
    # From the heavier side, the step to the new mean is small beside the spread.
    anchor = xp.where(b > a, later.high, earlier.high)
    step = xp.where(b > a, later.low - a * gap, earlier.low + b * gap)
    high = anchor + step
    spread = xp.sqrt(a * b) * gap
    matrix = spread[..., :, None] * spread[..., None, :]
    matrix += a[..., None] * earlier.matrix
    matrix += b[..., None] * later.matrix
    return Partials(total, pairs, last, high, step - (high - anchor), matrix)


def accumulate(pieces: Partials, decay: float = 1.0) -> Partials:
    """Merge into each of `(b, m)` pieces all those before it."""
    distance = 1
    while distance < pieces.weight.shape[1]:
        later = np.s_[:, distance:]
        merged = merge(select(pieces, np.s_[:, :-distance]), select(pieces, later), decay)
        assign(pieces, later, merged)
        distance *= 2
    return pieces


def slide(pieces: Partials, length: int) -> Partials:
    """Return the moments of every `length` neighbours among `(m,)` pieces, by doubling."""
    count = len(pieces.weight) - length + 1
    result, done, size = nothing(pieces.weight, (count,), pieces.high.shape[1]), 0, 1
    while True:
        if length & size:
            result, done = merge(result, select(pieces, slice(done, done + count))), done + size
        if done == length:
            return result
        pieces = merge(select(pieces, slice(-size)), select(pieces, slice(size, None)))
        size *= 2
