"""The two ways to solve a tile in array operations: quickly, and whatever it holds."""

from typing import NamedTuple

import numpy as np

from batchpca.arrays import Array, namespace, perhaps
from batchpca.numerics import eigen
from batchpca.numerics.eigen import Solution
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import difference, extremes, left_out
from batchpca.numerics.tile import Options, Tile
from batchpca.precision import Precision
from batchpca.status import Status, mark
from batchpca_kernels.limits import SAFE_LARGESTS, SAFE_SMALLESTS

_LARGEST_EXPONENT = 1000


class Eigenpairs(NamedTuple):
    """Arrays to fill for a tile. One without entries is skipped."""

    values: Array
    """float64 `(b, p)`: descending and not negative."""
    components: Array
    """float64 `(b, width, p)`."""
    mean: Array
    """float64 `(b, p)`."""
    deviations: Array
    """float64 `(b, p)`."""
    mean_low: Array
    """float64 `(b, p)`: what the mean lacks of the rows' digits. It comes filled with zeros."""


def store_mean(out: Eigenpairs, reference: Array, offset: Array) -> None:
    """Store the sum of a row and a float64 `offset`, which may be `out.mean` itself."""
    if out.mean_low.size:
        offset = offset.copy()
    namespace(offset).add(reference, offset, out=out.mean)
    if out.mean_low.size:
        out.mean_low[...] = left_out(out.mean, reference, offset)


def solve_ordinary(
    tile: Tile,
    options: Options,
    precision: Precision,
    linalg: LinearAlgebra,
    out: Eigenpairs,
    suspect: Array,
    truncate: bool,
) -> None:
    """Solve the ordinary items and flag the others."""
    on_host = tile.xp is np
    solution = eigen.solve(tile, options, out.components.shape[1], linalg, on_host, truncate)
    values, variances = solution.values, solution.variances
    first = values[:, 0]
    negative, smallest, largest = precision.bounds
    ordinary = (first >= smallest) & (first <= largest / values.shape[1])
    if tile.counts is None:
        ordinary &= tile.divisors > 0
        ordinary &= (values[:, -1] >= -negative * first) & ~_is_asymmetric(tile.data, negative)
    if options.standardize:
        is_single = tile.real == np.float32
        safe = (variances >= SAFE_SMALLESTS[is_single]) & (variances <= SAFE_LARGESTS[is_single])
        if perhaps(~safe):
            constant = variances == 0
            if tile.counts is not None:
                constant &= column_ranges(tile, options.center) == 0
            ordinary &= (safe | constant).all(axis=1)
    elif not on_host:
        ordinary &= ~(eigen.is_deep(values, tile.ranks) & eigen.is_graded(variances))
    suspect |= ~ordinary
    _store(solution, tile, options, precision, out, slice(None))


def solve_any(
    tile: Tile,
    options: Options,
    precision: Precision,
    linalg: LinearAlgebra,
    out: Eigenpairs,
    status: Array,
    truncate: bool,
) -> None:
    """Solve the items that have no status, at any scale, or give each the one that says why not."""
    xp = tile.xp
    _screen(tile, options, precision, status)
    places = xp.flatnonzero(status == 0)
    if not len(places):
        return
    tile, units = _rescale(tile.take(places), options)
    solution = eigen.solve(tile, options, out.components.shape[1], linalg, True, truncate)
    values = solution.values
    causes = xp.zeros(len(places), np.int8)
    mark(causes, xp.isnan(values).any(axis=1), Status.NO_CONVERGENCE)
    if options.standardize:
        variances = solution.variances
        negative = variances.min(axis=1) < -precision.bounds.negative * variances.max(axis=1)
        # Only a correlation far above 1 overflows, and `solve` then returns zeros.
        negative |= (values[:, 0] == 0) & (variances.max(axis=1) > 0)
        mark(causes, negative, Status.NEGATIVE_EIGENVALUE)
    else:
        unit = units[:, :1]
        mark(
            causes,
            values[:, -1] < -precision.bounds.negative * values[:, 0],
            Status.NEGATIVE_EIGENVALUE,
        )
        varies = values[:, 0] > 0
        values = values * unit * unit
        mark(causes, varies & ((values[:, 0] == 0) | xp.isinf(values[:, 0])), Status.OUT_OF_RANGE)
    precision.classify(values, causes)
    if options.standardize:
        deviations = xp.sqrt(xp.maximum(solution.variances, 0)) * units
        lost = xp.isinf(deviations) | (
            (solution.variances > 0) & (deviations < np.finfo(float).tiny)
        )
        mark(causes, lost.any(axis=1), Status.OUT_OF_RANGE)
    status[places] = causes
    _store(solution._replace(values=values), tile, options, precision, out, places, units)


def _store(
    solution: Solution,
    tile: Tile,
    options: Options,
    precision: Precision,
    out: Eigenpairs,
    places: Array,
    units: Array = None,
) -> None:
    xp = tile.xp
    found = solution.values.shape[1]
    out.values[places, :found] = xp.maximum(solution.values, 0.0)
    if tile.is_wide:
        out.values[places, found:] = 0
        out.components[places, found:] = 0
    if out.components.size:
        out.components[places, :found] = eigen.fix_signs(solution.components, precision.tie)
    if out.deviations.size:
        # Only a caller's matrix can have a negative variance.
        variances = solution.variances
        deviations = xp.sqrt(xp.maximum(variances, 0.0) if tile.counts is None else variances)
        out.deviations[places] = deviations if units is None else deviations * units
    if out.mean.size and (tables := solution.tables):
        out.mean[places] = tables.mean
        if out.mean_low.size and tile.factors is None:
            out.mean_low[places] = left_out(out.mean[places], *tables.origin())


def _is_asymmetric(matrices: Array, tolerance: float) -> Array:
    xp = namespace(matrices)
    matrices = matrices.astype(np.float64, copy=False)
    sizes = xp.sqrt(tolerance * abs(matrices.diagonal(axis1=1, axis2=2)))
    gaps = abs(matrices - matrices.swapaxes(1, 2))
    return (gaps > sizes[:, :, None] * sizes[:, None, :]).any(axis=(1, 2))


def _screen(tile: Tile, options: Options, precision: Precision, causes: Array) -> None:
    """Mark the statuses that show before anything is computed."""
    xp = tile.xp
    high, low = extremes(tile)
    mark(causes, ~(xp.isfinite(high) & xp.isfinite(low)).all(axis=1), Status.NOT_FINITE)
    if tile.counts is None:
        mark(causes, _is_asymmetric(tile.data, precision.bounds.negative), Status.ASYMMETRIC)
    else:
        constant = high == low if options.center else (high == 0) & (low == 0)
        mark(causes, constant.all(axis=1), Status.NO_VARIANCE)


def column_ranges(tile: Tile, center: bool) -> Array:
    """Return, for each column, about its largest distance from what centring subtracts."""
    xp, (high, low) = tile.xp, extremes(tile)
    if not center:
        return xp.maximum(abs(high.astype(np.float64)), abs(low.astype(np.float64)))
    return xp.minimum(difference(high, low), np.finfo(float).max)


def _rescale(tile: Tile, options: Options) -> tuple[Tile, Array]:
    """Bring the numbers near 1, exactly; return the tile and each column's unit."""
    xp = tile.xp
    count, _, p = tile.data.shape
    # float32 matrices keep their dtype, which says how far rounding may have made them indefinite.
    is_safe = tile.counts is None and (options.standardize or tile.data.dtype.itemsize <= 4)
    if tile.data.dtype.kind != "f" or is_safe:
        return tile, xp.ones((count, p))
    if tile.counts is None:
        units = power_of_two(xp.sqrt(abs(tile.data.astype(np.float64)).max(axis=(1, 2))))[
            :, None, None
        ]
        return tile._replace(data=tile.data / units / units), units[:, 0]
    ranges = column_ranges(tile, options.center)
    units = power_of_two(ranges if options.standardize else ranges.max(axis=1, keepdims=True))
    # A constant column can be of any size beside the others, and must not overflow.
    factors = xp.where(ranges > 0, 1 / units, 1.0)
    return tile._replace(factors=factors[:, None, :]), units


def power_of_two(sizes: Array) -> Array:
    xp = namespace(sizes)
    return xp.ldexp(
        xp.ones(sizes.shape), xp.clip(xp.frexp(sizes)[1], -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
    )
