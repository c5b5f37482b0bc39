"""Eigenpairs of a tile, through the linear algebra that a back end offers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchpca import memory
from batchpca.arrays import Array, namespace, perhaps, put, row_sums
from batchpca.numerics import truncated
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.sparse import tables_of
from batchpca.numerics.tables import Tables, scales_of
from batchpca.numerics.tile import Options, Tile
from batchpca.precision import FLOAT32, FLOAT64, natural_dtype
from batchpca_kernels.common.resolution import resolved_share
from batchpca_kernels.limits import (
    GRADED_SPREAD,
    RESOLVED_SHARE,
    SAFE_SMALLEST,
)

# A factor F stands for a covariance C when F'F - C is below this share of C's largest eigenvalue.
_FACTOR_TOLERANCE = {FLOAT64: 5e-13, FLOAT32: 1e-6}
# Halfway, in digits, through the 1e10 that deviations may span.
_SMALL_SINGULAR_VALUE = 1e-5
# Within what any dtype allows for a negative eigenvalue.
_DEFINITE_SLACK = 1e-6
_REFINING_COPIES = 14
NO_ITEMS: Array = np.arange(0)
_NEEDS_LESS = (
    "ask pca for a small integer n_components, without keep_spectrum, which needs far less"
)
_NOT_TRUNCATED = "a few components alone could not be found accurately; try fewer, or standardize"


class Solution(NamedTuple):
    values: Array
    """`(b, min(n, p))`, descending; round-off can make them negative."""
    components: Array
    """`(b, at most width, p)`, with any signs."""
    tables: Tables | None
    """They have the mean; None for matrices."""
    variances: Array
    """`(b, p)`, before any standardizing."""


def is_deep(values: Array, ranks: Array, reported: int = 0) -> Array:
    """Whether a plain solve may have lost a variance that is reported, if an item `is_graded`.

    The smallest is the noise's, after any `reported` eigenvalues, or the last that the rank allows.
    """
    xp, order = namespace(values), values.shape[1]
    rank = xp.clip(ranks, 1, order).astype(np.int64)
    smallest = values[xp.arange(len(values)), rank - 1]
    if 0 < reported < order:
        tail = row_sums(values[:, reported:])
        smallest = xp.where(rank > reported, tail / (rank - reported), smallest)
    return smallest < resolved_share(rank) * values[:, 0]


def is_graded(variances: Array) -> Array:
    smallest = namespace(variances).where(variances > 0, variances, np.inf).min(axis=1)
    return variances.max(axis=1) > GRADED_SPREAD * smallest


def unresolved(values: Array, variances: Callable[[], Array], ranks: Array, reported: int) -> Array:
    """Return the items in mixed units of which a plain solve may have lost a reported variance."""
    xp, order = namespace(values), values.shape[1]
    last = max(min(int(ranks.max() if len(ranks) > 1 else ranks[0]), order) - 1, 0)
    # Few tiles get past this, which is far quicker.
    if not xp.count_nonzero(values[:, last] < resolved_share(order) * values[:, 0]):
        return NO_ITEMS
    return xp.flatnonzero(is_graded(variances()) & is_deep(values, ranks, reported))


def solve(
    tile: Tile,
    options: Options,
    width: int,
    linalg: LinearAlgebra,
    refine: bool,
    truncate: bool = False,
) -> Solution:
    """Solve each item. One that is not finite gets eigenvalues of zero.

    Without `refine` and `truncate`, this never waits for a device, and leaves the `unresolved`
    items inexact. With `truncate`, the values after the first `width` may all be their mean.
    """
    xp, (count, n, p) = tile.xp, tile.data.shape
    order, is_wide = min(n, p), tile.is_wide
    reported = width * truncate
    is_partial = truncate and linalg.has_leading
    truncate = truncate and count == 1 and truncated.is_worthwhile(order, width)
    tables = None if tile.counts is None else tables_of(tile, options, linalg)
    if truncate and tables and (found := truncated.from_rows(tables, width, is_graded)):
        return Solution(*found, tables, tables.variances)
    if xp is np and order >= truncated.SMALLEST_ORDER:
        size = truncated.MATRIX_COPIES * 8 * order**2
        memory.require(
            size,
            f"A full solve of order {order:,}",
            _NEEDS_LESS if not truncate else _NOT_TRUNCATED,
        )

    if tables:
        matrices = tables.grams() if is_wide else tables.covariances()
        variances = tables.variances
    else:
        # The sum of the two triangles could overflow, and their halves lose a subnormal digit.
        matrices = xp.subtract(tile.data, tile.data.swapaxes(1, 2), dtype=np.float64)
        matrices *= -0.5
        matrices += tile.data
        matrices /= tile.divisors[:, None, None]
        variances = matrices.diagonal(0, 1, 2)
    if options.standardize and not is_wide:
        matrices = _correlations(matrices, variances)
    broken = None
    if perhaps(~xp.isfinite(matrices)):
        broken = ~xp.isfinite(matrices).all(axis=(1, 2), keepdims=True)
        matrices = xp.where(broken, 0.0, matrices)

    found = None
    if truncate or is_partial:
        found = truncated.from_matrix(matrices[0], width, int(tile.ranks[0]), linalg)
    # A caller's matrix must show that it has no negative eigenvalue.
    if (
        found
        and not tables
        and not truncated.is_definite(matrices[0], _DEFINITE_SLACK * found[0][0, 0], linalg)
    ):
        found = None
    values, vectors = found or linalg.eigh(matrices, width)
    items = NO_ITEMS
    if refine and not options.standardize:
        items = unresolved(values, lambda: variances, tile.ranks, reported)
    is_refined = bool(len(items))
    if len(items) and not is_wide:
        items = _correct_values(matrices, values, width, items, linalg)
    if len(items):
        if xp is np:
            what = f"A solve of order {order:,} in mixed units"
            memory.require(_REFINING_COPIES * 8 * order**2, what, "standardize, or rescale columns")
        if tables and is_wide:
            better, refined = _refine_grams(tables, matrices[items], items, linalg)
        else:
            better, refined = _refine(
                tile, matrices[items], variances[items], values[items], linalg
            )
        values[items] = better
        if width:
            vectors[items] = refined[:, :width]
    if tables and is_wide and width:
        rows = tables.lift(vectors / scales_of(values[:, :1, None]))
        if broken is not None:
            put(rows, 0, broken)
        # QR makes them orthonormal, also where the table has no variance left to define them.
        vectors = linalg.orthonormalise(rows)
    cancels = (
        truncate and not is_refined and values[0, width:].sum() < RESOLVED_SHARE * values[0, 0]
    )
    if tables and cancels and values[0, 0] > 0:
        head, rank = xp.maximum(values[0, :width], 0), min(int(tile.ranks[0]), order)
        values = truncated.spectrum_of(head, tables.residual(vectors[0]), rank, order)
    if xp is not np or len(tile.ranks) > 1 or tile.ranks[0] < order:
        values *= xp.arange(order) < tile.ranks[:, None]
    return Solution(values, vectors, tables, variances)


def _correct_values(
    matrices: Array, values: Array, width: int, items: Array, linalg: LinearAlgebra
) -> Array:
    """Correct the `values` of the graded items whose components are resolved; return the others."""
    xp, order = namespace(values), values.shape[1]
    is_settled = values[items, max(width - 1, 0)] >= resolved_share(order) * values[items, 0]
    tried = items[is_settled]
    if len(tried):
        better = linalg.graded_values(_ordered(matrices[tried])[0])
        is_found = xp.isfinite(better[:, 0])
        values[tried[is_found]] = better[is_found]
        is_settled[xp.flatnonzero(is_settled)] = is_found
    return items[~is_settled]


def _refine(
    tile: Tile, matrices: Array, variances: Array, plain: Array, linalg: LinearAlgebra
) -> tuple[Array, Array]:
    """Return accurate eigenpairs of graded matrices, whose `plain` eigenvalues are known."""
    xp, factors = tile.xp, _factorise(matrices, variances, linalg)
    values, vectors = _solve_factors(factors, variances, linalg)
    if tile.counts is not None:
        return values, vectors
    has_factor = _reproduce(factors, matrices, plain[:, 0], tile.data.dtype)
    if natural_dtype(tile.data.dtype) == FLOAT32:
        # The factor leaves out what rounding made indefinite, which may move the rest.
        plain = xp.maximum(plain, 0)
        has_factor &= (abs(values - plain) <= 1e-4 * plain + 1e-14 * plain[:, :1]).all(axis=1)
    if len(items := xp.flatnonzero(~has_factor)):
        values[items], vectors[items] = _solve_ordered(matrices[items], linalg)
    return values, vectors


def _ordered(matrices: Array) -> tuple[Array, Array]:
    """Return matrices with the largest variable first, and that order."""
    xp = namespace(matrices)
    order = xp.argsort(-matrices.diagonal(0, 1, 2), axis=1)
    return matrices[xp.arange(len(order))[:, None, None], order[:, :, None], order[:, None]], order


def _solve_ordered(matrices: Array, linalg: LinearAlgebra) -> tuple[Array, Array]:
    """Solve indefinite matrices, largest variable first, which usually keeps small eigenvalues."""
    xp, (ordered, order) = namespace(matrices), _ordered(matrices)
    values, vectors = linalg.eigh(ordered, order.shape[1])
    return values, xp.take_along_axis(vectors, xp.argsort(order, axis=1)[:, None], axis=2)


def _refine_grams(
    tables: Tables, grams: Array, items: Array, linalg: LinearAlgebra
) -> tuple[Array, Array]:
    """Return accurate eigenpairs of the Gram matrices of wide tables in mixed units.

    Turning the rows by the plain solution mixes no columns, and leaves rows of graded lengths that
    are nearly orthogonal. Their Gram matrix keeps the small eigenvalues.
    """
    turns = linalg.eigh(grams, grams.shape[1])[1]
    turned = tables.turned_grams(items, turns)
    squares = turned.diagonal(0, 1, 2)
    values, vectors = _solve_factors(_factorise(turned, squares, linalg), squares, linalg)
    return values, vectors @ turns


def _correlations(matrices: Array, variances: Array) -> Array:
    xp = namespace(matrices)
    scales = scales_of(variances)
    correlations = matrices / scales[:, :, None] / scales[:, None, :]
    diagonal = xp.arange(variances.shape[1])
    correlations[:, diagonal, diagonal] = variances > 0
    return correlations


def _factorise(matrices: Array, variances: Array, linalg: LinearAlgebra) -> Array:
    """Return F with F'F = C, each column as accurate as its own size allows."""
    xp = namespace(matrices)
    # A variance near underflow has too few digits to divide by, and is nothing beside the largest.
    variances = xp.where(variances >= SAFE_SMALLEST, variances, 0.0)
    correlations = xp.clip(_correlations(matrices, variances), -2, 2)
    correlations *= (variances > 0)[:, :, None] & (variances > 0)[:, None, :]
    values, vectors = linalg.eigh(correlations, variances.shape[1])
    factors = vectors * xp.sqrt(xp.maximum(values, 0))[:, :, None]
    return factors * xp.sqrt(variances)[:, None, :]


def _reproduce(factors: Array, matrices: Array, largest: Array, stored: np.dtype[Any]) -> Array:
    """Whether each F'F is its matrix, beside the `largest` eigenvalue and for input of `stored`."""
    error = (factors.swapaxes(1, 2) @ factors - matrices) / largest[:, None, None]
    return (error * error).sum(axis=(1, 2)) <= _FACTOR_TOLERANCE[natural_dtype(stored)] ** 2


def _svd(factors: Array, linalg: LinearAlgebra) -> tuple[Array, Array]:
    values, vectors = linalg.svd(factors)
    # Divide and conquer can leave the vectors of a graded matrix 1e-9 from orthogonal.
    return values, linalg.orthonormalise(vectors)


def _solve_factors(factors: Array, variances: Array, linalg: LinearAlgebra) -> tuple[Array, Array]:
    """Return the eigenpairs of F'F, each eigenvalue accurate for its own size."""
    xp = namespace(factors)
    order = xp.argsort(-variances, axis=1)[:, None, :]
    factors = xp.take_along_axis(factors, order, axis=2)
    singular_values, vectors = _svd(factors, linalg)
    # Each is only good to EPSILON times the largest, so solve again within the small ones' span.
    large = (singular_values >= _SMALL_SINGULAR_VALUE * singular_values[:, :1]).sum(axis=1)
    for count in xp.unique(large).tolist():
        if 0 < count < vectors.shape[1]:
            items = xp.flatnonzero(large == count)
            images = factors[items] @ vectors[items].swapaxes(1, 2)
            left = images[:, :, :count] / singular_values[items][:, None, :count]
            small = images[:, :, count:]
            small -= left @ (left.swapaxes(1, 2) @ small)
            singular_values[items, count:], turn = _svd(small, linalg)
            vectors[items, count:] = turn @ vectors[items, count:]
    values = singular_values**2
    descending = xp.argsort(-values, axis=1)
    vectors = xp.take_along_axis(vectors, descending[:, :, None], axis=1)
    vectors = xp.take_along_axis(vectors, xp.argsort(order, axis=2), axis=2)
    return xp.take_along_axis(values, descending, axis=1), vectors


def fix_signs(components: Array, tie: float) -> Array:
    """Make the first entry within `tie` of the largest magnitude in each component positive."""
    xp = namespace(components)
    rows = components.reshape(-1, components.shape[2])
    sizes = abs(rows)
    deciding = (sizes >= sizes.max(1, keepdims=True) - tie).argmax(1)
    signs = xp.sign(rows[xp.arange(len(rows)), deciding])
    # Adding zero turns -0.0 into 0.0.
    return (rows * signs[:, None] + 0.0).reshape(components.shape)
