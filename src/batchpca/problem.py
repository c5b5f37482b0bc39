"""A batch with checked options, and its way through a back end."""

import math
from typing import Any

import numpy as np

from batchpca import summary
from batchpca.arguments import check_count, check_flag
from batchpca.arrays import Array, Items, move, namespace, perhaps, put
from batchpca.backends.dispatch import choose_backend
from batchpca.backends.protocol import Engine, Job
from batchpca.batches.base import Batch, Findings, Sizes
from batchpca.choosing import Chooser, check_mle
from batchpca.numerics.model import relative_round_off
from batchpca.numerics.solving import Eigenpairs, solve_any
from batchpca.numerics.tile import Options, Tile, Which
from batchpca.outputs import Fields, Outputs, Window
from batchpca.passes import run_passes
from batchpca.precision import FLOAT32, FLOAT64, choose_precision
from batchpca.selection import Selection
from batchpca.status import Status, mark

# Weights that were made to sum to `ddof` do so only within round-off, perhaps that of float32.
_WEIGHT_SLACK = 1e-6
_ONE = np.ones(1)


class Problem:
    def __init__(
        self, batch: Batch, center: Any, standardize: Any, ddof: Any, dtype: Any, backend: Any
    ) -> None:
        self.options = Options(
            check_flag(center, "center"),
            check_flag(standardize, "standardize"),
            check_count(ddof, "ddof"),
        )
        self.batch = batch
        self.precision = choose_precision(batch.dtype, dtype)
        self.n_features = np.array([batch.n_features], np.int64)
        self._chooser: Chooser | None = None
        self._backend = backend
        self.backend_used = ""

    def use_rule(self, rule: str, rng: Any) -> None:
        batch, standardize = self.batch, self.options.standardize
        round_off = relative_round_off(batch.n_features, self.precision.epsilon, batch.has_rows)
        self._chooser = Chooser(
            rule,
            self.n_features,
            batch.effective_samples() if rule else None,
            rng,
            round_off,
            self.precision,
            standardize,
        )
        if rule == "mle" and batch.has_rows and not batch.is_ragged:
            check_mle(max(batch.lengths[0], batch.n_samples.max(initial=0)), batch.n_features)
        if rule == "parallel" and not standardize and not batch.is_correlation():
            raise ValueError('n_components="parallel" is for correlations; pass standardize=True.')

    def run(self, selection: Selection | None, in_full: bool, keep_spectrum: bool) -> Outputs:
        """Solve every item. A `selection` adds its counts, and `in_full` all that `pca` returns."""
        batch, p, dtype = self.batch, self.batch.n_features, self.precision.dtype
        width = selection.width if selection and in_full else 0
        fields: Fields = {
            "eigenvalues": ((p * keep_spectrum,), dtype),
            "components": ((width, p), FLOAT64),
            "mean": ((p * (in_full and batch.has_rows and self.options.center),), FLOAT64),
            "deviations": ((p * (in_full or bool(selection and selection.rule)),), FLOAT64),
        }
        if dtype == FLOAT32:
            fields["rounded_components"] = ((width, p), dtype)
        if selection:
            fields |= summary.metric_fields(
                summary.QUALITY if in_full else (), selection, width, dtype
            )
        outputs = Outputs(namespace(batch.sample), math.prod(batch.shape), fields, (width + 1) * p)
        reported = p if keep_spectrum or not selection else selection.width
        reported *= not (selection and selection.is_open)
        jobs = [
            Job(
                "tables" if part.has_rows else "matrices",
                part,
                batch.dtype,
                self.precision,
                p,
                width,
                selection is not None,
                reported,
            )
            for part in batch.parts(self.options)
        ]
        backend = choose_backend(self._backend, batch.sample, jobs)
        self.backend_used = backend.name

        def fill(job: Job, engine: Engine, which: Which, items: Items, window: Window) -> None:
            sizes = self._count_rows(items, selection, window["status"])
            if job.order:
                tile = job.part.tile(which, engine, sizes)
                values = self._solve(job, engine, tile, window)
                if selection:
                    self._summarise(job, engine, values, selection, items, window)

        run_passes(backend, jobs, outputs, fill)
        return outputs

    def _count_rows(self, items: Items, selection: Selection | None, status: Array) -> Sizes:
        """Return a tile's sizes, and mark the items with too few rows."""
        batch, (center, _, ddof) = self.batch, self.options
        if not batch.has_rows:
            return Sizes(None, _ONE, self.n_features.astype(np.float64))
        present, samples = _numbers(batch.n_present, items), _numbers(batch.n_samples, items)
        too_few = (samples <= ddof * (1 + _WEIGHT_SLACK)) | ((present <= center) & (samples <= 1))
        if selection:
            too_few = too_few | (present < _numbers(selection.kept, items))
        if too_few is True or (too_few is not False and too_few.any()):
            mark(status, move(np.asarray(too_few), namespace(status)), Status.TOO_FEW_ROWS)
        return Sizes(
            np.array(_numbers(batch.lengths, items), float, ndmin=1),
            np.array(samples - ddof, float, ndmin=1),
            np.array(present - center, float, ndmin=1),
        )

    def _solve(self, job: Job, engine: Engine, tile: Tile, window: Window) -> Array:
        """Fill the window's eigenpairs and statuses, and return float64 spectra."""
        status, stored = window["status"], window["eigenvalues"]
        is_direct = stored.size and stored.dtype == FLOAT64
        values = stored if is_direct else engine.xp.empty((len(status), self.batch.n_features))
        out = Eigenpairs(values, window["components"], window["mean"], window["deviations"])
        findings: Findings | None = tile.findings
        if findings:
            for condition, cause in findings.faults:
                mark(status, condition, cause)
            if findings.mean and out.mean.size:
                engine.xp.add(*findings.mean, out=out.mean)
        if job.is_second_pass:
            solve_any(
                tile.located(),
                self.options,
                self.precision,
                engine.linalg,
                out,
                status,
                job.may_truncate,
            )
        else:
            engine.solve(tile, self.options, out, status)
        if findings and findings.units is not None and out.deviations.size:
            out.deviations[...] *= findings.units
        if self.precision.dtype == FLOAT32:
            if self.batch.dtype != FLOAT32:
                _mark_beyond_float32(out.mean, status, 0.0)
            if self.options.standardize:
                _mark_beyond_float32(out.deviations, status, float(np.finfo(np.float32).tiny))
            if stored.size:
                stored[...] = values
        return values

    def _summarise(
        self,
        job: Job,
        engine: Engine,
        values: Array,
        selection: Selection,
        items: Items,
        window: Window,
    ) -> None:
        cut = summary.cut_for(selection, job.width, self.n_features, items)
        status = window["status"]
        flags = status.copy() if job.is_second_pass else status
        if selection.rule:
            assert self._chooser
            cut = self._chooser.apply(values, window["deviations"], cut, selection, items, window)
        engine.reduce(values, cut, None, summary.metrics_in(window), flags)
        if selection.is_open or len(selection.kept) > 1:
            kept = window["found"] if selection.is_open else move(cut.kept, engine.xp)[:, None]
            _zero_unkept(window["components"], kept)
        if job.precision.dtype == FLOAT32:
            window["rounded_components"][...] = window["components"]


def _numbers(values: Array, items: Items) -> Any:
    """Like `per_item`, but one for all is a Python number, whose arithmetic is far quicker."""
    return values.item() if len(values) == 1 else values[items]


def _zero_unkept(components: Array, kept: Array) -> None:
    if components.size:
        unkept = namespace(components).arange(components.shape[1]) >= kept
        put(components, 0, unkept[:, :, None])


def _mark_beyond_float32(numbers: Array, status: Array, smallest: float) -> None:
    sizes = abs(numbers)
    lost = (sizes > float(np.finfo(np.float32).max)) | ((sizes < smallest) & (sizes > 0))
    if lost.size and perhaps(lost):
        mark(status, lost.any(axis=1), Status.OUT_OF_RANGE)
