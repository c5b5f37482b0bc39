"""A batch with checked options, and its way through a back end."""

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from batchpca import summary
from batchpca.arguments import check_count, check_flag
from batchpca.arrays import Array, Items, move, namespace, one_for_all, perhaps, put
from batchpca.backends.protocol import Engine, Job
from batchpca.batches.base import Batch, Findings, Part, Sizes
from batchpca.choosing import Chooser, check_mle
from batchpca.numerics.model import relative_round_off
from batchpca.numerics.solving import Eigenpairs, solve_any, store_mean
from batchpca.numerics.tile import Options, Tile, Which
from batchpca.outputs import Fields, Layout, Outputs, Window
from batchpca.passes import Passes
from batchpca.precision import FLOAT32, FLOAT64, choose_precision
from batchpca.selection import Selection
from batchpca.status import Status, mark

# Weights that were made to sum to `ddof` do so only within round-off, perhaps that of float32.
_WEIGHT_SLACK = 1e-6
_ONE = np.ones(1)
_AFTER_VALUES = operator.itemgetter(*Eigenpairs._fields[1:])
_FLOAT32_SMALLEST, _FLOAT32_LARGEST = float(np.finfo(FLOAT32).tiny), float(np.finfo(FLOAT32).max)


class Problem:
    """The options of a call, and what they need of a batch. It holds none of the data."""

    def __init__(
        self, batch: Batch, center: Any, standardize: Any, ddof: Any, dtype: Any, backend: Any
    ) -> None:
        self.options = Options(
            check_flag(center, "center"),
            check_flag(standardize, "standardize"),
            check_count(ddof, "ddof"),
        )
        self.precision, self.backend = choose_precision(batch.dtype, dtype), backend
        self.count, self.input_dtype = math.prod(batch.shape), batch.dtype
        self.p, self.n_features = batch.n_features, one_for_all(batch.n_features)
        self.has_rows, self.has_fine_rows = batch.has_rows, batch.has_fine_rows
        self._counts = batch.lengths, batch.n_present, batch.n_samples
        self.round_off = relative_round_off(self.p, self.precision.epsilon, self.has_rows)
        self.chooser: Chooser | None = None

    def use_rule(self, batch: Batch, rule: str, rng: Any) -> None:
        self.chooser = Chooser(
            rule,
            self.n_features,
            batch.effective_samples() if rule else None,
            rng,
            self.round_off,
            self.precision,
            self.options.standardize,
        )
        if rule == "mle" and batch.has_rows and not batch.is_ragged:
            check_mle(max(batch.lengths[0], batch.n_samples.max(initial=0)), batch.n_features)

    def count_rows(self, items: Items, selection: Selection | None) -> tuple[Sizes, Array]:
        """Return a tile's sizes, and which items have too few rows, or None."""
        center, _, ddof = self.options
        if not self.has_rows:
            return Sizes(None, _ONE, self.n_features.astype(np.float64)), None
        lengths, present, samples = (_numbers(counts, items) for counts in self._counts)
        too_few = (samples <= ddof * (1 + _WEIGHT_SLACK)) | ((present <= center) & (samples <= 1))
        if selection:
            too_few = too_few | (present < _numbers(selection.kept, items))
        sizes = [
            np.array(own, float, ndmin=1) for own in (lengths, samples - ddof, present - center)
        ]
        is_short = too_few is True or (too_few is not False and too_few.any())
        return Sizes(*sizes), np.asarray(too_few) if is_short else None


class _Setup(NamedTuple):
    items: Items
    sizes: Sizes
    too_few: Array
    cut: Any


class Solving(Passes[_Setup]):
    """Solves every item. A `selection` adds its counts, and `in_full` all that `pca` returns."""

    def __init__(
        self, problem: Problem, selection: Selection | None, in_full: bool, keep_spectrum: bool
    ) -> None:
        self._problem, self._selection = problem, selection
        p, dtype = problem.p, problem.precision.dtype
        self._width = width = selection.width if selection and in_full else 0
        has_mean = in_full and problem.has_rows and problem.options.center
        self._has_low = has_mean and problem.has_fine_rows
        self._is_single = dtype == FLOAT32
        self._stores_values = keep_spectrum and not self._is_single
        fields: Fields = {
            "eigenvalues": ((p * keep_spectrum,), dtype),
            "components": ((width, p), FLOAT64),
            "mean": ((p * has_mean,), FLOAT64),
            "mean_low": ((p * self._has_low,), FLOAT64),
            "deviations": ((p * (in_full or bool(selection and selection.rule)),), FLOAT64),
        }
        if selection:
            wanted = summary.QUALITY if in_full else ()
            fields |= summary.metric_fields(wanted, selection, width, dtype)
            if self._is_single:
                fields["rounded_components"] = ((width, p), dtype)
        reported = p if keep_spectrum or not selection else selection.width
        self._reported = reported * (not (selection and selection.is_open))
        super().__init__(Layout(problem.count, fields), problem.backend)

    def run(self, batch: Batch) -> Outputs:
        return self._run(batch.sample, batch.parts(self._problem.options))

    def _job(self, part: Part) -> Job:
        problem = self._problem
        return Job(
            "tables" if part.has_rows else "matrices",
            part,
            problem.input_dtype,
            problem.precision,
            problem.p,
            self._width,
            self._selection is not None,
            self._reported,
        )

    def _set_up(self, job: Job, items: Items) -> _Setup:
        problem, selection = self._problem, self._selection
        cut = selection and summary.cut_for(selection, self._width, problem.n_features, items)
        return _Setup(items, *problem.count_rows(items, selection), cut)

    def _fill(
        self, job: Job, engine: Engine, part: Part, which: Which, setup: _Setup, window: Window
    ) -> None:
        if setup.too_few is not None:
            mark(window["status"], move(setup.too_few, engine.xp), Status.TOO_FEW_ROWS)
        if job.order:
            values = self._solve(job, engine, part.tile(which, engine, setup.sizes), window)
            if self._selection:
                self._summarise(job, engine, values, self._selection, setup, window)

    def _solve(self, job: Job, engine: Engine, tile: Tile, window: Window) -> Array:
        """Fill the window's eigenpairs and statuses, and return float64 spectra."""
        problem, status, stored = self._problem, window["status"], window["eigenvalues"]
        values = stored if self._stores_values else engine.xp.empty((len(status), problem.p))
        out = tuple.__new__(Eigenpairs, (values, *_AFTER_VALUES(window)))
        if self._has_low:
            out.mean_low[...] = 0
        findings: Findings | None = tile.findings
        if findings:
            for condition, cause in findings.faults:
                mark(status, condition, cause)
            if findings.mean and out.mean.size:
                store_mean(out, *findings.mean)
        if job.is_second_pass:
            solve_any(
                tile.located(),
                problem.options,
                problem.precision,
                engine.linalg,
                out,
                status,
                job.may_truncate,
            )
        else:
            engine.solve(tile, problem.options, out, status)
        if findings and findings.units is not None and out.deviations.size:
            out.deviations[...] *= findings.units
        if self._is_single:
            if problem.input_dtype != FLOAT32:
                _mark_beyond_float32(out.mean, status, 0.0)
            if problem.options.standardize:
                _mark_beyond_float32(out.deviations, status, _FLOAT32_SMALLEST)
            if stored.size:
                stored[...] = values
        return values

    def _summarise(
        self,
        job: Job,
        engine: Engine,
        values: Array,
        selection: Selection,
        setup: _Setup,
        window: Window,
    ) -> None:
        cut, status = setup.cut, window["status"]
        flags = status.copy() if job.is_second_pass else status
        if selection.rule:
            chooser = self._problem.chooser
            assert chooser
            cut = chooser.apply(values, window["deviations"], cut, selection, setup.items, window)
        engine.reduce(values, cut, None, summary.metrics_in(window), flags)
        if selection.is_open or len(selection.kept) > 1:
            kept = window["found"] if selection.is_open else move(cut.kept, engine.xp)[:, None]
            _zero_unkept(window["components"], kept)
        if self._is_single:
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
    lost = (sizes > _FLOAT32_LARGEST) | ((sizes < smallest) & (sizes > 0))
    if lost.size and perhaps(lost):
        mark(status, lost.any(axis=1), Status.OUT_OF_RANGE)
