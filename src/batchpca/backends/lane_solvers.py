"""The kernels that solve a tile, bound to its shape and to one thread's scratch memory."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from batchpca.arrays import Array
from batchpca.backends.protocol import Job
from batchpca.numerics.eigen import NO_ITEMS, unresolved
from batchpca.numerics.moments import centred_block
from batchpca.numerics.solving import Eigenpairs, store_mean
from batchpca.numerics.tile import Options, Selected, Tile
from batchpca_kernels.cpu import eigen, moments, wide, wide_graded
from batchpca_kernels.cpu.compiler import Scratch

_FEW_GRADED, _LONG_JACOBI = 2, 32

Solve: TypeAlias = Callable[[Tile, Eigenpairs, Array], None]


def solver_for(job: Job, tile: Tile, options: Options, scratch: Scratch) -> Solve:
    """Return what solves the tiles of a job that are like this one, which the kernels can read."""
    if tile.is_wide:
        make = _weighted_wide_solver if tile.is_weighted else _WideSolver
        return make(job, tile.data.shape, options, scratch)
    (count, n, p), precision = tile.data.shape, job.precision
    packed = eigen.packed_buffer(count, p, scratch)
    solve = eigen.solver(
        packed,
        p,
        job.width,
        job.reported or p,
        options.standardize,
        precision.bounds,
        precision.tie,
        scratch,
    )
    if tile.counts is None:
        pack = moments.packer(p, precision.bounds.negative, packed, scratch)

        def of_matrices(tile: Tile, out: Eigenpairs, suspect: Array) -> None:
            pack(tile.data, suspect)
            solve(tile.divisors, tile.ranks, out.values, out.components, out.deviations, suspect)

        return of_matrices
    scatter, is_weighted = (
        moments.scatterer((count, n, p), options.center, packed, scratch),
        tile.is_weighted,
    )

    def of_tables(tile: Tile, out: Eigenpairs, suspect: Array) -> None:
        tables, (numbers, starts) = tile.data, moments.NO_PICKS
        if type(tables) is Selected:
            tables, (numbers, starts) = tables.table[None], _picks(tables)
        weights = tile.row_weights(slice(0, n)) if is_weighted else moments.NO_WEIGHTS
        scatter(tables, numbers, starts, tile.counts, weights, out.mean, suspect)
        solve(tile.divisors, tile.ranks, out.values, out.components, out.deviations, suspect)

    return of_tables


def _picks(data: Selected) -> tuple[Array, Array]:
    count, n, _ = data.shape
    return data.listed or (data.rows(slice(0, n)).reshape(-1), np.arange(0, count * n, n))


class _WideSolver:
    def __init__(
        self, job: Job, shape: tuple[int, ...], options: Options, scratch: Scratch
    ) -> None:
        (count, n, p), (center, standardize, _) = shape, options
        bounds, tie, k = job.precision.bounds, job.precision.tie, min(n, job.width)
        self._job, self._options, self._scratch = job, options, scratch
        packed = eigen.packed_buffer(count, n, scratch)
        self._multiply = wide.multiplier(n, center, standardize, packed, scratch)
        self._solve = eigen.solver(packed, n, k, n, False, bounds, tie, scratch)
        self._lift = wide.lifter(n, k, p, center, standardize, tie, scratch) if k else None
        row_weights, deviations = scratch.take("wide", (count * k * n, count * p))
        self._row_weights = row_weights.reshape(count, k, n)
        self._deviations = deviations.reshape(count, p)
        self._nothing = self._deviations[:, :0]
        self._has_all_kernels = False

    def __call__(self, tile: Tile, out: Eigenpairs, suspect: Array) -> None:
        tables, counts, divisors, ranks = tile[:4]
        n, values, components = tables.shape[1], out.values, out.components
        deviations = out.deviations if out.deviations.size else self._deviations
        self._multiply(tables, counts, divisors, out.mean, deviations, suspect)
        values[:, n:] = 0
        self._solve(divisors, ranks, values, self._row_weights, self._nothing, suspect)
        if self._lift:
            if components.shape[1] > n:
                components[:, n:] = 0
            self._lift(tables, counts, divisors, values[:, 0], self._row_weights, components[:, :n])
        graded = NO_ITEMS
        # Standardized columns share one unit.
        if not self._options.standardize:
            graded = unresolved(values, lambda: deviations**2, ranks, self._job.reported)
        if len(graded) <= _FEW_GRADED and n >= _LONG_JACOBI:
            # Jacobi's method takes as long with empty lanes, so the second pass is quicker.
            suspect[graded], graded = 1, NO_ITEMS
        # A later small job may need that kernel, and must find it loaded.
        if len(graded) or not self._has_all_kernels:
            self._solve_graded(tile.take(graded), graded, out, suspect)
            self._has_all_kernels = True

    def _solve_graded(self, tile: Tile, items: Array, out: Eigenpairs, suspect: Array) -> None:
        precision, (count, n, p) = self._job.precision, tile.data.shape
        values, flags = np.empty((count, n)), suspect[items]
        components = np.empty((count, self._row_weights.shape[1], p))
        wide_graded.solve(
            *tile[:4],
            self._options.center,
            precision.bounds,
            precision.tie,
            values,
            components,
            flags,
            self._scratch,
        )
        out.values[items, :n], out.components[items, :n], suspect[items] = values, components, flags


def _weighted_wide_solver(
    job: Job, shape: tuple[int, ...], options: Options, scratch: Scratch
) -> Solve:
    """With the weights multiplied in, a table is a plain one that needs no centring."""
    solve = _WideSolver(job, shape, options._replace(center=False), scratch)
    counts = np.full(1, float(shape[1]))

    def weighted(tile: Tile, out: Eigenpairs, suspect: Array) -> None:
        reference = tile.reference() if options.center else None
        rows, mean, _ = centred_block(tile, reference, slice(0, shape[1]))
        if reference is not None and out.mean.size:
            store_mean(out, reference[:, 0], mean)
        plain = Tile(rows, counts, tile.divisors, tile.ranks)
        solve(plain, out._replace(mean=out.mean[:, :0]), suspect)

    return weighted
