"""The engine that drives the CPU's lane kernels. Importing it imports numba."""

import math
from collections.abc import Callable, Hashable, Set

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array
from batchpca.backends.cpu_costs import projects_along_rows
from batchpca.backends.host_linalg import Lapack
from batchpca.backends.lapack import HostEngine
from batchpca.backends.protocol import Job
from batchpca.numerics import reduction
from batchpca.numerics.eigen import unresolved
from batchpca.numerics.moments import centred_block, without_hidden_digits
from batchpca.numerics.solving import Eigenpairs
from batchpca.numerics.tile import Options, Selected, Tile
from batchpca.precision import kernels_read
from batchpca_kernels.cpu import (
    eigen,
    measures,
    metrics,
    moments,
    projection,
    projection_along,
    running,
    wide,
    wide_graded,
)
from batchpca_kernels.cpu.compiler import KEPT, ThreadScratch
from batchpca_kernels.cpu.vector import NARROW, WIDE
from batchpca_kernels.records import (
    UNCHECKED,
    Bounds,
    Cut,
    Metrics,
    Model,
    Operation,
    Partials,
    Scan,
    Stretch,
)

_TILE_BYTES = 2**19
_TILE_INPUT_BYTES = 2**22
_MOST_KEPT_BYTES = 2**23


def readable(array: Array) -> Array:
    """Return `array` in a dtype that the kernels read."""
    return array if kernels_read(array.dtype) else array.astype(np.float64)


def _picks(data: Selected) -> moments.Picks:
    count, n, _ = data.shape
    if data.listed:
        return moments.Picks(n, *data.listed)
    return moments.Picks(n, data.rows(slice(0, n)).reshape(-1), np.arange(0, count * n, n))


class LaneEngine(HostEngine):
    def __init__(self, job: Job, workers: int, kernels: Set[Hashable], scratch_bytes: int) -> None:
        self._job, self._kernels = job, kernels
        self._workers, self._is_along = workers, projects_along_rows(job)
        self._thread = KEPT if scratch_bytes <= _MOST_KEPT_BYTES else ThreadScratch()
        if job.part.sums_blocks:
            self.linalg = Lapack(1, kernels)

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        job, count = self._job, self._job.part.n_items
        size = job.size
        # What the steps hand to each other stays in the cache.
        handed = 4 * job.order * (job.order + 3) * job.is_decomposition
        handed += 2 * job.copied_entries
        step = min(_TILE_BYTES // max(handed, 1), _TILE_INPUT_BYTES // (8 * size))
        fewest, lanes = (1, 1) if self._is_along else (WIDE, NARROW)
        step = min(
            max(fewest, step - step % fewest), lanes * math.ceil(count / lanes / self._workers)
        )
        threads.for_each_span(work, count, job.part.whole_granules(step), self._workers)
        loading.note_loaded(self._kernels)

    def scan(self, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
        return running.scan(job, heads, tails, seeds, self._thread.scratch)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        precision, scratch, (count, n, p) = (
            self._job.precision,
            self._thread.scratch,
            tile.data.shape,
        )
        picks = origin = None
        if isinstance(tile.data, Selected) and n >= p and kernels_read(tile.data.dtype):
            picks, data = _picks(tile.data), tile.data.table[None]
            weights = tile.row_weights(slice(0, n)) if tile.is_weighted else None
        else:
            tile = tile.dense()
            data, origin = without_hidden_digits(tile, options)
            data, weights = readable(data), tile.weights
            tile = tile._replace(data=data)
        packed = eigen.packed_buffer(count, min(n, p), scratch)
        if tile.is_wide:
            self._solve_wide(tile, options, packed, out, suspect)
        else:
            if tile.counts is None:
                moments.pack(tile.data, precision.bounds.negative, packed, suspect, scratch)
            else:
                tables = data, picks, tile.counts, weights, options.center
                moments.scatter(*tables, packed, out.mean, suspect, scratch)
            eigen.solve(
                packed,
                p,
                tile.divisors,
                tile.ranks,
                self._job.reported or p,
                options.standardize,
                precision.bounds,
                precision.tie,
                out.values,
                out.components,
                out.deviations,
                suspect,
                scratch,
            )
        if origin is not None and out.mean.size:
            out.mean[...] += origin

    def _solve_wide(
        self, tile: Tile, options: Options, packed: Array, out: Eigenpairs, suspect: Array
    ) -> None:
        precision, scratch = self._job.precision, self._thread.scratch
        count, n, p = tile.data.shape
        if tile.is_weighted:
            # With the weights multiplied in, this is a plain table that needs no centring.
            reference = tile.reference() if options.center else None
            rows, mean, _ = centred_block(tile, reference, slice(0, n))
            if reference is not None and out.mean.size:
                out.mean[...] = reference[:, 0] + mean
            tile = Tile(rows, np.full(1, float(n)), tile.divisors, tile.ranks)
            options, out = options._replace(center=False), out._replace(mean=out.mean[:, :0])
        divisors, ranks = tile.divisors, tile.ranks
        deviations = out.deviations if out.deviations.size else np.empty((count, p))
        row_weights = np.empty((count, min(n, out.components.shape[1]), n))
        tables = (tile.data, tile.counts, divisors, options.center, options.standardize)
        wide.gram(*tables, packed, out.mean, deviations, suspect, scratch)
        out.values[:, n:] = 0
        eigen.solve(
            packed,
            n,
            divisors,
            ranks,
            n,
            False,
            precision.bounds,
            precision.tie,
            out.values,
            row_weights,
            deviations[:, :0],
            suspect,
            scratch,
        )
        if row_weights.size:
            out.components[:, n:] = 0
            wide.lift(
                *tables,
                precision.tie,
                out.values[:, 0],
                row_weights,
                out.components[:, :n],
                scratch,
            )

        graded = np.arange(0)
        # Standardized columns share one unit.
        if not options.standardize:
            graded = unresolved(out.values, lambda: deviations**2, ranks, self._job.reported)
        # A later small job may need that kernel, and must find it loaded.
        if len(graded) or not loading.is_loaded(self._kernels):
            self._solve_graded(tile, options, graded, out, suspect)

    def _solve_graded(
        self, tile: Tile, options: Options, items: Array, out: Eigenpairs, suspect: Array
    ) -> None:
        """Solve some wide tables again."""
        precision, tile = self._job.precision, tile.take(items)
        count, n, p = tile.data.shape
        values, flags = np.empty((count, n)), suspect[items]
        components = np.empty((count, min(n, out.components.shape[1]), p))
        wide_graded.solve(
            tile.data,
            tile.counts,
            tile.divisors,
            tile.ranks,
            options.center,
            precision.bounds,
            precision.tie,
            values,
            components,
            flags,
            self._thread.scratch,
        )
        out.values[items, :n], out.components[items, :n], suspect[items] = values, components, flags

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        metrics.reduce(
            readable(spectra), cut, bounds or UNCHECKED, out, suspect, self._thread.scratch
        )

    def sum_terms(self, spectra: Array, takes_logs: bool, bounds: Bounds, suspect: Array) -> Array:
        if self._job.is_second_pass:
            # The inverse of an extreme total is not a normal number.
            values = np.maximum(spectra, 0, dtype=np.float64)
            return reduction.sum_terms(values / values.sum(axis=1, keepdims=True), takes_logs)
        sums = np.empty(len(spectra))
        measures.sum_terms(
            readable(spectra), takes_logs, bounds, sums, suspect, self._thread.scratch
        )
        return sums

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        kernel = projection_along if self._is_along else projection
        kernel.project(readable(rows), model, operation, out, self._thread.scratch)
