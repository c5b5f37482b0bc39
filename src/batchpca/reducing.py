"""The way of a caller's spectra through a back end."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple, cast

import numpy as np

from batchpca import summary
from batchpca.arguments import check_counts, check_per_item, check_samples
from batchpca.arrays import Array, Items, move, namespace, per_item
from batchpca.backends.protocol import Engine, Job
from batchpca.batches.base import Part, ReadPart
from batchpca.choosing import Chooser
from batchpca.numerics.model import relative_round_off
from batchpca.numerics.reduction import descending
from batchpca.numerics.tile import Which
from batchpca.outputs import Fields, Layout, Outputs, Window
from batchpca.passes import Passes
from batchpca.precision import FLOAT32, FLOAT64, choose_precision, natural_dtype
from batchpca.selection import Selection
from batchpca.spectra import Spectra
from batchpca.status import Status, mark
from batchpca_kernels.records import Cut, Metrics

# Total minus head is off by about epsilon x total, and the noise variance promises 1e-3 in
# float32 and 1e-8 in float64. So the tail must be at least these shares of the total.
_SMALLEST_TAIL_FLOAT32 = 2 * 2.0**-23 / 1e-3
_SMALLEST_TAIL_FLOAT64 = 4 * 2.0**-52 / 1e-8


class Question:
    """The arguments that go with some spectra. It holds none of the eigenvalues."""

    def __init__(
        self, spectra: Spectra, n_features: Any, total_variance: Any, dtype: Any, backend: Any
    ) -> None:
        self.shape, self.lengths, self.input_dtype = spectra.shape, spectra.lengths, spectra.dtype
        self.count, self.longest = math.prod(self.shape), int(self.lengths.max())
        spectra.check_labels(n_features=n_features, total_variance=total_variance)
        self.precision, self.backend = choose_precision(spectra.dtype, dtype), backend
        self.totals: Array = None
        if total_variance is not None:
            self.totals = check_per_item(total_variance, "total_variance", self.shape)
        self.n_features = self.lengths if n_features is None else self._check_n_features(n_features)
        self.chooser: Chooser | None = None

    def use_rule(self, rule: str, n_samples: Any, rng: Any) -> None:
        if n_samples is not None:
            n_samples = check_samples(n_samples, self.shape)
        if rule and (self.n_features != self.lengths).any():
            raise ValueError(f"n_components={rule!r} needs whole spectra, and these are cut short.")
        round_off = relative_round_off(self.longest, self.precision.epsilon, False)
        self.chooser = Chooser(rule, self.lengths, n_samples, rng, round_off, self.precision, False)

    def _check_n_features(self, value: Any) -> Array:
        counts = check_counts(value, "n_features", self.shape)
        counts, lengths = np.broadcast_arrays(
            np.where(counts == 0, self.lengths, counts), self.lengths
        )
        wrong = np.flatnonzero(counts != lengths if self.totals is None else counts < lengths)
        if len(wrong):
            i = wrong[0]
            item = f" for item {i}" if len(counts) > 1 else ""
            raise ValueError(
                f"n_features is {counts[i]}{item}, but there are {lengths[i]} eigenvalues; pass "
                "one for each feature, or pass total_variance with a spectrum that is cut short."
            )
        return counts.copy()


class Measuring(Passes[None]):
    """Finds as "measure" each spectrum's effective rank, or else its participation ratio."""

    def __init__(self, spectra: Spectra, is_effective_rank: bool, dtype: Any, backend: Any) -> None:
        self._is_effective_rank, self._input_dtype = is_effective_rank, spectra.dtype
        # A measure is at most p, so float32 holds it even where it could not hold the total.
        self._precision = choose_precision(spectra.dtype, FLOAT64)
        fields: Fields = {"measure": ((), choose_precision(spectra.dtype, dtype).dtype)}
        super().__init__(Layout(math.prod(spectra.shape), fields), backend)

    def run(self, spectra: Spectra) -> Outputs:
        return self._run(spectra.sample, spectra.parts)

    def _job(self, part: Part) -> Job:
        return Job("measures", part, self._input_dtype, self._precision, part.item_shape[0], 0)

    def _set_up(self, job: Job, items: Items) -> None:
        return None

    def _fill(
        self, job: Job, engine: Engine, part: Part, which: Which, setup: None, window: Window
    ) -> None:
        spectra, status = _read(part, engine, which), window["status"]
        flags = status.copy() if job.is_second_pass else status
        sums = engine.sum_terms(spectra, self._is_effective_rank, self._precision.bounds, flags)
        window["measure"][...] = engine.xp.exp(-sums) if self._is_effective_rank else 1 / sums
        if job.is_second_pass:
            self._precision.classify(spectra.astype(np.float64), status)


class _Setup(NamedTuple):
    items: Items
    cut: Cut


class Reducing(Passes[_Setup]):
    """Finds the `wanted` metrics."""

    def __init__(self, question: Question, selection: Selection, wanted: Collection[str]) -> None:
        self._question, self._selection = question, selection
        self._width = selection.width if wanted else 0
        if question.totals is not None:
            wanted = (*wanted, "noise")
        fields = summary.metric_fields(wanted, selection, self._width, question.precision.dtype)
        super().__init__(Layout(question.count, fields), question.backend)

    def run(self, spectra: Spectra) -> Outputs:
        return self._run(spectra.sample, spectra.parts)

    def _job(self, part: Part) -> Job:
        question, length = self._question, part.item_shape[0]
        return Job("spectra", part, question.input_dtype, question.precision, length, self._width)

    def _set_up(self, job: Job, items: Items) -> _Setup:
        width, n_features = min(job.width, job.order), self._question.n_features
        return _Setup(items, summary.cut_for(self._selection, width, n_features, items))

    def _fill(
        self, job: Job, engine: Engine, part: Part, which: Which, setup: _Setup, window: Window
    ) -> None:
        question, xp, status, (items, cut) = self._question, engine.xp, window["status"], setup
        spectra, precision, width = _read(part, engine, which), question.precision, cut.width
        if self._selection.rule:
            assert question.chooser
            values = xp.maximum(descending(spectra), 0, dtype=np.float64)
            if job.is_second_pass:
                precision.classify(spectra.astype(np.float64), status)
            cut = question.chooser.apply(values, None, cut, self._selection, items, window)
        out, has_totals = summary.metrics_in(window), question.totals is not None
        if has_totals:
            totals = move(per_item(question.totals, items).astype(np.float64), xp)
            lengths = per_item(question.lengths, items)
            excess = totals - xp.maximum(spectra, 0).sum(axis=1, dtype=np.float64)
            is_short = move(cut.n_features > lengths, xp)
            cut = cut._replace(unlisted=xp.where(is_short & (excess > 0), excess, 0.0))
        flags = status.copy() if job.is_second_pass else status
        reached = out if width == job.width else _first_columns(out, width)
        engine.reduce(spectra, cut, precision.bounds, reached, flags)
        if has_totals:
            mark(status, ~xp.isfinite(totals), Status.NOT_FINITE)
        if job.is_second_pass:
            precision.classify(spectra.astype(np.float64), status, move(cut.unlisted, xp))
        if has_totals:
            cut = cut._replace(kept=move(cut.kept, xp), n_features=move(cut.n_features, xp))
            self._check_totals(spectra, totals, excess, move(lengths, xp), cut, out, status)
        if width < job.width:
            _pad_columns(out, width)

    def _check_totals(
        self,
        spectra: Array,
        totals: Array,
        excess: Array,
        lengths: Array,
        cut: Cut,
        out: Metrics,
        status: Array,
    ) -> None:
        """Mark the items whose total, `excess` above their eigenvalues' sum, cannot serve."""
        question, xp = self._question, namespace(status)
        is_short = cut.n_features > lengths
        coarse = FLOAT32 in (
            natural_dtype(question.input_dtype),
            natural_dtype(question.totals.dtype),
        )
        slack = question.precision.bounds.negative * totals
        # No eigenvalue that is left out exceeds the smallest that is listed.
        listed = xp.arange(spectra.shape[1]) < lengths[:, None]
        smallest = xp.maximum(xp.where(listed, spectra.astype(np.float64), np.inf).min(axis=1), 0)
        most = smallest * (cut.n_features - lengths)
        mark(status, (excess < -slack) | (excess > most + slack), Status.TOTAL_MISMATCH)
        kept = out.found[:, 0] if cut.fraction else cut.kept
        mark(status, kept > lengths, Status.FRACTION_NOT_REACHED)
        if cut.width or not cut.fraction:
            tail = out.noise[:, 0].astype(np.float64) * (cut.n_features - kept)
            share = _SMALLEST_TAIL_FLOAT32 if coarse else _SMALLEST_TAIL_FLOAT64
            mark(status, is_short & (tail < share * totals), Status.TAIL_CANCELS)


def _read(part: Part, engine: Engine, which: Which) -> Array:
    return move(cast(ReadPart, part).read(which), engine.xp)


def _first_columns(out: Metrics, width: int) -> Metrics:
    return Metrics._make([*(array[:, :width] for array in out[:4]), *out[4:]])


def _pad_columns(out: Metrics, width: int) -> None:
    """Fill the columns that a part's short spectra do not reach."""
    for array in (out.explained, out.ratios, out.noise_curve):
        array[:, width:] = 0
    if out.cumulative.size:
        out.cumulative[:, width:] = out.cumulative[:, width - 1 : width]
