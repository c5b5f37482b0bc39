"""Eigenpairs of a tile, through the linear algebra that a back end offers."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from batchpca.arrays import Array, dots, namespace, perhaps, put
from batchpca.numerics.moments import centred_block, products, table_scatter
from batchpca.numerics.tile import Options, Tile
from batchpca.precision import FLOAT32, FLOAT64, natural_dtype
from batchpca_kernels.limits import GRADED_SPREAD, RESOLVED_SHARE, SAFE_SMALLEST

# A factor F stands for a covariance C when F'F - C is below this share of C's largest eigenvalue.
_FACTOR_TOLERANCE = {FLOAT64: 5e-13, FLOAT32: 1e-6}
# Halfway, in digits, through the 1e10 that deviations may span.
_SMALL_SINGULAR_VALUE = 1e-5


class LinearAlgebra(Protocol):
    """Decompositions of stacks of finite float64 matrices. An item that fails is NaN."""

    def eigh(self, matrices: Array, width: int) -> tuple[Array, Array]:
        """Return descending eigenvalues, and up to `width` eigenvectors in rows."""

    def svd(self, matrices: Array) -> tuple[Array, Array]:
        """Return descending singular values, and as many right singular vectors in rows."""

    def orthonormalise(self, rows: Array) -> Array:
        """Return the Q of a QR factorisation of rows whose lengths are at most about 1."""


class Solution(NamedTuple):
    values: Array
    """`(b, min(n, p))`, descending; round-off can make them negative."""
    components: Array
    """`(b, at most width, p)`, with any signs."""
    mean: Array
    """`(b, p)`; None for matrices."""
    variances: Array
    """`(b, p)`, before any standardizing."""


def is_deep(values: Array, ranks: Array) -> Array:
    """Whether a plain solve may have lost the small eigenvalues, if an item `is_graded`."""
    xp = namespace(values)
    last = xp.clip(ranks, 1, values.shape[1]).astype(np.int64) - 1
    return values[xp.arange(len(values)), last] < RESOLVED_SHARE * values[:, 0]


def is_graded(variances: Array) -> Array:
    smallest = namespace(variances).where(variances > 0, variances, np.inf).min(axis=1)
    return variances.max(axis=1) > GRADED_SPREAD * smallest


def unresolved(values: Array, variances: Array, ranks: Array) -> Array:
    """Return the items in mixed units whose small eigenvalues a plain solve may have lost."""
    items = namespace(values).flatnonzero(is_deep(values, ranks))
    return items[is_graded(variances[items])]


def solve(
    tile: Tile, options: Options, width: int, linalg: LinearAlgebra, refine: bool
) -> Solution:
    """Solve each item. One that is not finite gets eigenvalues of zero.

    Without `refine`, this never waits for a device, and leaves the `unresolved` items inexact.
    """
    xp, divisors, is_wide = tile.xp, tile.divisors, tile.is_wide
    reference = tile.reference() if options.center and tile.counts is not None else None
    if is_wide:
        table, mean, _ = centred_block(tile, reference, slice(0, tile.data.shape[1]))
        table /= xp.sqrt(divisors)[:, None, None]
        columns = table.swapaxes(1, 2)
        variances = dots(columns, columns).astype(np.float64, copy=False)
        if options.standardize:
            table /= _scales(variances)[:, None, :]
        matrices = products(columns)
    else:
        if tile.counts is None:
            halves = xp.multiply(tile.data, 0.5, dtype=np.float64)
            mean, matrices = None, halves + halves.swapaxes(1, 2)
        else:
            mean, matrices = table_scatter(tile, reference)
        matrices /= divisors[:, None, None]
        variances = matrices.diagonal(0, 1, 2)
        if options.standardize:
            matrices = _correlations(matrices, variances)
    if perhaps(~xp.isfinite(matrices)):
        broken = ~xp.isfinite(matrices).all(axis=(1, 2), keepdims=True)
        matrices = xp.where(broken, 0.0, matrices)
        if is_wide:
            put(table, 0, broken)

    values, components = linalg.eigh(matrices, width)
    if is_wide and width:
        # QR makes them orthonormal, also where the table has no variance left to define them.
        weights = components / _scales(values[:, :1, None])
        components = linalg.orthonormalise(weights.astype(table.dtype, copy=False) @ table)

    if (
        refine
        and not options.standardize
        and xp.count_nonzero(values[:, -1] < RESOLVED_SHARE * values[:, 0])
    ):
        items = unresolved(values, variances, tile.ranks)
        if len(items):
            factors = (
                table[items] if is_wide else _factorise(matrices[items], variances[items], linalg)
            )
            if tile.counts is None:
                # An indefinite matrix has no factor, and keeps its plain solution.
                exact = _reproduce(factors, matrices[items], values[items, 0], tile.data.dtype)
                items, factors = items[exact], factors[exact]
            better, refined = _solve_factors(factors, variances[items], linalg)
            if tile.counts is None and natural_dtype(tile.data.dtype) == FLOAT32:
                # The factor leaves out what rounding made indefinite, which may move the rest.
                plain = xp.maximum(values[items], 0)
                close = (abs(better - plain) <= 1e-4 * plain + 1e-14 * plain[:, :1]).all(axis=1)
                items, better, refined = items[close], better[close], refined[close]
            values[items] = better
            if width:
                components[items] = refined[:, :width]
    if xp is not np or tile.ranks.min() < values.shape[1]:
        values *= xp.arange(values.shape[1]) < tile.ranks[:, None]
    if reference is not None and tile.factors is None:
        mean = reference[:, 0] + mean
    elif reference is not None:
        mean = (reference[:, 0] * tile.factors[:, 0] + mean) / tile.factors[:, 0]
    return Solution(values, components, mean, variances)


def _scales(variances: Array) -> Array:
    xp = namespace(variances)
    return xp.sqrt(xp.where(variances > 0, variances, 1.0))


def _correlations(matrices: Array, variances: Array) -> Array:
    xp = namespace(matrices)
    scales = _scales(variances)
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


def _solve_factors(factors: Array, variances: Array, linalg: LinearAlgebra) -> tuple[Array, Array]:
    """Return the eigenpairs of F'F, each eigenvalue accurate for its own size."""
    xp = namespace(factors)
    order = xp.argsort(-variances, axis=1)[:, None, :]
    factors = xp.take_along_axis(factors, order, axis=2)
    singular_values, vectors = linalg.svd(factors)
    # Each is only good to EPSILON times the largest, so solve again within the small ones' span.
    large = (singular_values >= _SMALL_SINGULAR_VALUE * singular_values[:, :1]).sum(axis=1)
    for count in xp.unique(large).tolist():
        if 0 < count < vectors.shape[1]:
            items = xp.flatnonzero(large == count)
            images = factors[items] @ vectors[items].swapaxes(1, 2)
            left = images[:, :, :count] / singular_values[items][:, None, :count]
            small = images[:, :, count:]
            small -= left @ (left.swapaxes(1, 2) @ small)
            singular_values[items, count:], turn = linalg.svd(small)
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
