"""A few eigenpairs of one large matrix, to a residual that is checked.

Each function returns None where an exact solve would be quicker, or is needed for the accuracy.
A spectrum comes back with the mean of its tail in place of each value there.
"""

import math
from collections.abc import Callable

import numpy as np

from batchpca import memory, progress
from batchpca.arrays import Array, dots, move, namespace
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.sparse import SparseTables
from batchpca.numerics.tables import Tables
from batchpca_kernels.limits import RESOLVED_SHARE, SAFE_LARGEST, SAFE_SMALLEST

SMALLEST_ORDER = 512
_MOST_KEPT_SHARE = 1 / 8
# An eigenvalue is off by no more than its residual, and promises 1e-8 of its size.
_TOLERANCE = 4e-9
# Round-off keeps residuals from falling much below this share of e1.
_FLOOR = 1e-14
# In mixed units, values within this share of the largest are set aside before the next round.
# Their residuals still blur the values below the second share of e1.
_LOCKED_SHARE, _DEEPEST_SHARE = 1e-2, 1e-16
_EXTRA_VECTORS = 8
_BLOCKS_IN_BASIS, _BLOCKS_AFTER_RESTART = 8, 4
_FEWEST_STEPS, _MOST_STEPS = 8, 2000
# In multiplications at the speed of a large matrix product, times the order cubed.
_EIGH_COST = 4
# A thin product, with its centring, is slower than its multiplications alone.
_THIN_OVERHEAD = 20
# The solver's own matrices, beside the one that it is given.
MATRIX_COPIES = 7


def is_worthwhile(order: int, k: int) -> bool:
    return order >= SMALLEST_ORDER and 0 < k <= _MOST_KEPT_SHARE * order


def _orthonormal_to(basis: Array, rows: Array) -> Array:
    """Twice is enough, also for rows that vanish or that repeat the basis."""
    xp = namespace(rows)
    for _ in range(2):
        rows = xp.linalg.qr(_without(rows, basis).T)[0].T
    return rows


def _iterate(
    apply: Callable[[Array], Array], order: int, k: int, total: Array, steps: int
) -> tuple[Array, Array] | None:
    """Block Lanczos with thick restarts: the basis grows by the residuals of its best vectors."""
    xp, size = namespace(total), k + _EXTRA_VECTORS
    room = min(_BLOCKS_IN_BASIS * size, order)
    basis, images, small = xp.empty((room, order)), xp.empty((room, order)), xp.empty((room, room))
    fresh, used = move(np.random.default_rng(0).standard_normal((size, order)), xp), 0
    excesses: list[float] = []
    for step in range(steps):
        progress.check()
        new, used = slice(used, used + size), used + size
        basis[new] = _orthonormal_to(basis[: new.start], fresh)
        images[new] = apply(basis[new]) / total
        small[new, :used] = images[new] @ basis[:used].T
        if not xp.isfinite(small[new, :used]).all():
            return None
        values, turns = xp.linalg.eigh(small[:used, :used], "L")
        values, turns = values[::-1], turns[:, ::-1].T
        vectors = turns[:size] @ basis[:used]
        fresh = turns[:size] @ images[:used] - values[:size, None] * vectors

        # The tail is a difference, so it bounds the values' errors too.
        sizes = xp.minimum(values[:k], (1 - values[:k].sum()) / k)
        limits = xp.maximum(_TOLERANCE * sizes, _FLOOR * values[0])
        excess = float((xp.sqrt(dots(fresh[:k], fresh[:k])) / limits).max())
        # A random block can hide a value that is only just above the others.
        if excess <= 1 and step:
            return values[:k] * total, vectors[:k]
        excesses.append(math.log(max(excess, 1)))
        if _is_hopeless(excesses, steps - step - 1):
            return None
        if used + size > room:
            kept = min(_BLOCKS_AFTER_RESTART * size, room - size)
            basis[:kept], images[:kept] = turns[:kept] @ basis[:used], turns[:kept] @ images[:used]
            small[:kept, :kept], used = xp.diag(values[:kept]), kept
    return None


def _is_hopeless(excesses: list[float], steps_left: int) -> bool:
    """Whether the residuals would not get there even at twice their recent rate."""
    span = max(3, len(excesses) // 2)
    return (
        len(excesses) > span + 1
        and 2 * (excesses[-1 - span] - excesses[-1]) / span * steps_left < excesses[-1]
    )


def _step_cost(entries: float, order: int, k: int) -> float:
    size = k + _EXTRA_VECTORS
    room = _BLOCKS_IN_BASIS * size
    return (
        entries * (size + _THIN_OVERHEAD)
        + order * size * (6 * room + 200 * size)
        + _EIGH_COST * room**3
    )


def spectrum_of(head: Array, tail: Array, rank: int, length: int) -> Array:
    xp, k = namespace(head), len(head)
    values = xp.zeros((1, length))
    values[0, :k], values[0, k:rank] = head, xp.minimum(tail / max(rank - k, 1), head[-1])
    return values


def _without(rows: Array, basis: Array) -> Array:
    return rows - (rows @ basis.T) @ basis


def _deflated(apply: Callable[[Array], Array], locked: Array) -> Callable[[Array], Array]:
    return lambda rows: _without(apply(_without(rows, locked)), locked)


def _affordable_steps(tables: Tables, k: int, length: int, is_only_way: bool) -> int:
    """Return how many steps on vectors of `length` beat an exact solve; 0 if too few would."""
    _, n, p = tables.tile.data.shape
    blocks = 2 * _BLOCKS_IN_BASIS + _BLOCKS_AFTER_RESTART
    if not memory.fits(8 * (k + _EXTRA_VECTORS) * (length * blocks + 4 * p)):
        return 0
    if is_only_way:
        return _MOST_STEPS
    exact = tables.entries * (tables.entries / max(n, p)) / 2 + _EIGH_COST * min(n, p) ** 3
    steps = int(exact / _step_cost(2 * tables.entries, length, k) / 2)
    return min(steps, _MOST_STEPS) if steps >= _FEWEST_STEPS else 0


def from_rows(
    tables: Tables, k: int, is_graded: Callable[[Array], Array]
) -> tuple[Array, Array] | None:
    """Solve one table without forming its matrix, and return `(1, order)` and `(1, k, p)`."""
    xp, (_, n, p) = tables.tile.xp, tables.tile.data.shape
    order = min(n, p)
    apply: Callable[[Array], Array] = tables.apply
    length = p
    if isinstance(tables, SparseTables) and 2 * n < p:
        # The basis would cost more than the products.
        apply, length = tables.apply_gram, n
    is_only_way = not memory.fits(MATRIX_COPIES * 8 * order**2)
    if not (steps := _affordable_steps(tables, k, length, is_only_way)):
        return None
    tables.survey()
    variances, standardize = tables.variances, tables.options.standardize
    total = (variances > 0).sum() * 1.0 if standardize else variances.sum()
    if not (SAFE_SMALLEST <= total <= SAFE_LARGEST and xp.isfinite(variances).all()):
        # The caller will flag this, and need not form a matrix to see why.
        return xp.zeros((1, order)), xp.zeros((1, k, p))
    needs_rounds = not standardize and is_graded(variances)[0]

    def as_components(vectors: Array) -> Array:
        if length == p:
            return vectors
        return tables.linalg.orthonormalise(tables.lift(vectors[None]))[0]

    head, locked, tail = xp.empty(0), xp.empty((0, length)), total
    while len(head) < k:
        product = _deflated(apply, locked) if len(head) else apply
        if (found := _iterate(product, length, k - len(head), tail, steps)) is None:
            return None
        values, vectors = found
        if needs_rounds and values[-1] < RESOLVED_SHARE * values[0]:
            count = int((values >= _LOCKED_SHARE * values[0]).sum())
            values, vectors = values[:count], vectors[:count]
        head = xp.concatenate([head, values])
        if needs_rounds and head[-1] < _DEEPEST_SHARE * head[0] and not is_only_way:
            return None
        locked = xp.concatenate([locked, _without(vectors, locked) if len(locked) else vectors])
        components, tail = as_components(locked), total - head.sum()
        if tail < RESOLVED_SHARE * total:
            tail = tables.residual(components)
    return spectrum_of(head, tail, min(int(tables.tile.ranks[0]), order), order), components[None]


def from_matrix(
    matrix: Array, k: int, rank: int, linalg: LinearAlgebra
) -> tuple[Array, Array] | None:
    """Solve a finite matrix that is positive semi-definite, within round-off."""
    order, total = len(matrix), matrix.diagonal().sum()
    if not total > 0:
        return None
    steps = int(_EIGH_COST * order**3 / _step_cost(order**2, order, k) / 4)
    found = None
    if steps >= _FEWEST_STEPS and is_worthwhile(order, k):
        found = _iterate(lambda rows: rows @ matrix, order, k, total, min(steps, _MOST_STEPS))
    found = found or linalg.leading(matrix, k)
    if found is None:
        return None
    head, rank = found[0], min(rank, order)
    tail = total - head.sum()
    if not tail >= RESOLVED_SHARE * max(float(total), float(head[0]) * (rank - k)):
        return None
    return spectrum_of(head, tail, rank, order), found[1][None]


def is_definite(matrix: Array, shift: Array, linalg: LinearAlgebra) -> bool:
    """Whether no eigenvalue is below `-shift`, which a Cholesky factorisation shows quickly."""
    xp, places = namespace(matrix), namespace(matrix).arange(len(matrix))
    matrix = matrix.copy()
    matrix[places, places] += shift
    try:
        return bool(xp.isfinite(linalg.cholesky(matrix)[places, places]).all())
    except np.linalg.LinAlgError:
        return False
