"""The engine that drives the CPU's lane kernels. Importing it imports numba."""

import math
import threading
from collections.abc import Callable, Hashable, Set
from typing import Any

import numpy as np

from batchpca import loading, threads
from batchpca.arrays import Array
from batchpca.backends.cpu_costs import first_share, is_tall, projects_along_rows
from batchpca.backends.host_linalg import Lapack
from batchpca.backends.lane_solvers import solver_for
from batchpca.backends.lapack import HostEngine
from batchpca.backends.protocol import Job
from batchpca.numerics import reduction
from batchpca.numerics.moments import without_hidden_digits
from batchpca.numerics.solving import Eigenpairs, store_mean
from batchpca.numerics.tile import Options, Selected, Tile
from batchpca.precision import kernels_read
from batchpca_kernels.cpu import measures, metrics, projection, projection_along, running
from batchpca_kernels.cpu.compiler import KEPT, Scratch
from batchpca_kernels.cpu.vector import NARROW, WIDE
from batchpca_kernels.limits import rows_to_read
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
_MOST_SCANNED = 4096


def _readable(array: Array) -> Array:
    return array if kernels_read(array.dtype) else array.astype(np.float64)


def _tile_length(job: Job, workers: int, is_along: bool) -> int:
    # What the steps hand to each other stays in the cache.
    handed = 4 * job.order * (job.order + 3) * job.is_decomposition
    handed += 2 * job.copied_entries
    step = min(_TILE_BYTES // max(handed, 1), _TILE_INPUT_BYTES // (8 * job.size))
    if job.part.merges:
        # Such a tile takes much Python, during which the other threads would wait for the GIL.
        step = max(step, min(4 * step, _MOST_SCANNED))
    share = job.part.n_items * first_share(job, workers)
    # A few long tables fill the lanes one at a time.
    is_dealt = is_tall(job) and rows_to_read(math.ceil(share), job.part.item_shape[0], NARROW)[1]
    fewest, lanes = (1, 1) if is_along else (WIDE, 1 if is_dealt else NARROW)
    least = lanes * math.ceil(job.part.n_items / lanes / workers)
    share = max(least, lanes * int(share / lanes))
    return job.part.whole_granules(min(max(fewest, step - step % fewest), share))


class _PerThread(threading.local):
    def __init__(self, is_light: bool) -> None:
        self.scratch = KEPT.scratch if is_light else Scratch()
        self.bound: dict[Hashable, Any] = {}
        """The job's kernels, bound to that memory."""


class LaneEngine(HostEngine):
    def __init__(self, job: Job, workers: int, kernels: Set[Hashable], is_light: bool) -> None:
        """If it `is_light`, its buffers are small, and last from call to call."""
        self._job, self._kernels = job, kernels
        self._workers, self._is_along = workers, projects_along_rows(job)
        self._step = _tile_length(job, workers, self._is_along)
        self._thread, self._reads_input = _PerThread(is_light), kernels_read(job.input_dtype)
        if job.part.sums_blocks:
            self.linalg = Lapack(1, kernels)

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        part = self._job.part
        threads.for_each_span(work, part.n_items, self._step, self._workers)
        loading.note_loaded(self._kernels)
        self.is_one_call = self._step >= part.n_items and not (part.is_weighted or part.merges)

    def scan(self, job: Scan, heads: Stretch, tails: Stretch, seeds: Partials) -> Partials:
        return running.scan(job, heads, tails, seeds, self._thread.scratch)

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        data, origin, bound = tile.data, None, self._thread.bound
        is_in_place = type(data) is np.ndarray or (type(data) is Selected and not tile.is_wide)
        if not (is_in_place and self._reads_input):
            tile = tile.dense()
            data, origin = without_hidden_digits(tile, options)
            tile = tile._replace(data=_readable(data))
        if (solve := bound.get(data.shape)) is None:
            solve = bound[data.shape] = solver_for(self._job, tile, options, self._thread.scratch)
        solve(tile, out, suspect)
        if origin is not None and out.mean.size:
            store_mean(out, origin, out.mean)

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        thread = self._thread
        if (reduce := thread.bound.get("reduce")) is None:
            reduce = thread.bound["reduce"] = metrics.reducer(
                spectra.shape[1], cut.width, bounds or UNCHECKED, thread.scratch
            )
        if not self._reads_input:
            spectra = _readable(spectra)
        reduce(spectra if spectra.strides[1] >= 0 else spectra[:, ::-1], *cut, *out, suspect)

    def sum_terms(self, spectra: Array, takes_logs: bool, bounds: Bounds, suspect: Array) -> Array:
        if self._job.is_second_pass:
            # The inverse of an extreme total is not a normal number.
            values = np.maximum(spectra, 0, dtype=np.float64)
            return reduction.sum_terms(values / values.sum(axis=1, keepdims=True), takes_logs)
        thread, sums = self._thread, np.empty(len(spectra))
        if (add := thread.bound.get("add")) is None:
            add = measures.summer(spectra.shape[1], takes_logs, bounds, thread.scratch)
            thread.bound["add"] = add
        add(spectra if self._reads_input else _readable(spectra), sums, suspect)
        return sums

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        thread, job = self._thread, self._job
        if (project := thread.bound.get("project")) is None:
            kernels = projection_along if self._is_along else projection
            project = kernels.projector(job.width, job.n_features, operation, thread.scratch)
            thread.bound["project"] = project
        project(rows if self._reads_input else _readable(rows), *model, out)
