"""Eigenvalues that the caller has computed, and their way through a back end."""

import functools
import math
from collections.abc import Collection
from typing import Any, Literal, cast

import numpy as np

from batchpca import summary
from batchpca.arguments import check_counts, check_per_item, check_samples
from batchpca.arrays import (
    Array,
    Items,
    Stack,
    as_real_arrays,
    common_dtype,
    is_list_of,
    move,
    namespace,
    per_item,
)
from batchpca.backends.dispatch import choose_backend
from batchpca.backends.protocol import Engine, Job
from batchpca.batches.base import ReadPart
from batchpca.batches.padding import padded_parts
from batchpca.choosing import Chooser
from batchpca.frames import check_same_items
from batchpca.numerics.model import relative_round_off
from batchpca.numerics.reduction import descending
from batchpca.numerics.tile import Which
from batchpca.origin import origin_of, read_array
from batchpca.outputs import Fields, Outputs, Window
from batchpca.passes import Fill, run_passes
from batchpca.precision import FLOAT32, choose_precision, natural_dtype
from batchpca.selection import Selection
from batchpca.status import Status, at_label, mark
from batchpca_kernels.records import Cut, Metrics

# Total minus head is off by about epsilon x total, and the noise variance promises 1e-3 in
# float32 and 1e-8 in float64. So the tail must be at least these shares of the total.
_SMALLEST_TAIL_FLOAT32 = 2 * 2.0**-23 / 1e-3
_SMALLEST_TAIL_FLOAT64 = 4 * 2.0**-52 / 1e-8


class Spectra:
    def __init__(
        self, eigenvalues: Any, n_features: Any, total_variance: Any, dtype: Any, backend: Any
    ) -> None:
        if is_list_of(eigenvalues, 1):
            arrays = as_real_arrays(eigenvalues, "eigenvalues", 1, "a spectrum, (p,)")
            self.sample, self.dtype = arrays[0], common_dtype(arrays)
            self.origin = origin_of(eigenvalues[0], self.sample)
            self.shape: tuple[int, ...] = (len(arrays),)
            self.lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
            if not self.lengths.all():
                raise ValueError(f"eigenvalues[{self.lengths.argmin()}] is empty.")
            self._parts = list(padded_parts(arrays, self.lengths, self.dtype))
        else:
            array, self.origin = read_array(eigenvalues, "eigenvalues")
            if not array.ndim or not array.shape[-1]:
                raise ValueError(
                    f"eigenvalues has shape {array.shape}; it must be (..., p), with p at least 1."
                )
            if self.origin.heading and array.shape[1] == 1 < len(array):
                raise ValueError(
                    "eigenvalues is a frame of one column, but each of its rows would be a "
                    "spectrum; pass the column itself."
                )
            self.sample, stack = array, Stack(array, 1)
            self.shape, self.dtype = stack.shape, array.dtype
            self.lengths = np.array([array.shape[-1]], np.int64)
            self._parts = [
                ReadPart(stack.n_items, array.shape[-1:], stack.__getitem__, stack.is_flat)
            ]
        self.longest = max([part.item_shape[0] for part in self._parts])
        self.check_labels(n_features=n_features, total_variance=total_variance)
        self.precision = choose_precision(self.dtype, dtype)
        self._totals = (
            None
            if total_variance is None
            else check_per_item(total_variance, "total_variance", self.shape)
        )
        self._n_features = (
            self.lengths if n_features is None else self._check_n_features(n_features)
        )
        self._chooser: Chooser | None = None
        self._backend = backend
        self.backend_used = ""

    def check_labels(self, **arguments: Any) -> None:
        if self.origin.heading:
            for name, value in arguments.items():
                check_same_items(value, name, lambda: self.origin.rows)

    def where(self, item: int, status: Status) -> str:
        return at_label(self.origin.rows, item)

    def use_rule(self, rule: str, n_samples: Any, rng: Any) -> None:
        if n_samples is not None:
            n_samples = check_samples(n_samples, self.shape)
        if rule and (self._n_features != self.lengths).any():
            raise ValueError(f"n_components={rule!r} needs whole spectra, and these are cut short.")
        round_off = relative_round_off(self.longest, self.precision.epsilon, False)
        self._chooser = Chooser(
            rule, self.lengths, n_samples, rng, round_off, self.precision, False
        )

    def _check_n_features(self, value: Any) -> Array:
        counts = check_counts(value, "n_features", self.shape)
        counts, lengths = np.broadcast_arrays(
            np.where(counts == 0, self.lengths, counts), self.lengths
        )
        wrong = np.flatnonzero(counts != lengths if self._totals is None else counts < lengths)
        if len(wrong):
            i = wrong[0]
            item = f" for item {i}" if len(counts) > 1 else ""
            raise ValueError(
                f"n_features is {counts[i]}{item}, but there are {lengths[i]} eigenvalues; pass "
                "one for each feature, or pass total_variance with a spectrum that is cut short."
            )
        return counts.copy()

    def run(self, selection: Selection, wanted: Collection[str]) -> Outputs:
        """Return the `wanted` metrics."""
        width = selection.width if wanted else 0
        if self._totals is not None:
            wanted = (*wanted, "noise")
        fields = summary.metric_fields(wanted, selection, width, self.precision.dtype)
        return self._run("spectra", fields, width, functools.partial(self._fill, selection))

    def measure(self, is_effective_rank: bool, dtype: Any) -> Outputs:
        """Return as "measure" each spectrum's effective rank, or else its participation ratio."""

        def fill(job: Job, engine: Engine, which: Which, items: Items, window: Window) -> None:
            spectra, status = _read(job, engine, which), window["status"]
            flags = status.copy() if job.is_second_pass else status
            sums = engine.sum_terms(spectra, is_effective_rank, self.precision.bounds, flags)
            window["measure"][...] = engine.xp.exp(-sums) if is_effective_rank else 1 / sums
            if job.is_second_pass:
                self.precision.classify(spectra.astype(np.float64), status)

        return self._run("measures", {"measure": ((), dtype)}, 0, fill)

    def _run(
        self, kind: Literal["spectra", "measures"], fields: Fields, width: int, fill: Fill
    ) -> Outputs:
        outputs = Outputs(namespace(self.sample), math.prod(self.shape), fields, width + 1)
        jobs = [
            Job(kind, part, self.dtype, self.precision, part.item_shape[0], width)
            for part in self._parts
        ]
        backend = choose_backend(self._backend, self.sample, jobs)
        self.backend_used = backend.name
        run_passes(backend, jobs, outputs, fill)
        return outputs

    def _fill(
        self,
        selection: Selection,
        job: Job,
        engine: Engine,
        which: Which,
        items: Items,
        window: Window,
    ) -> None:
        xp, width, status = engine.xp, min(job.width, job.order), window["status"]
        spectra = _read(job, engine, which)
        cut = summary.cut_for(selection, width, self._n_features, items)
        if selection.rule:
            assert self._chooser
            values = xp.maximum(descending(spectra), 0, dtype=np.float64)
            if job.is_second_pass:
                self.precision.classify(spectra.astype(np.float64), status)
            cut = self._chooser.apply(values, None, cut, selection, items, window)
        out = summary.metrics_in(window)
        if self._totals is not None:
            totals = move(per_item(self._totals, items).astype(np.float64), xp)
            lengths = per_item(self.lengths, items)
            excess = totals - xp.maximum(spectra, 0).sum(axis=1, dtype=np.float64)
            is_short = move(cut.n_features > lengths, xp)
            cut = cut._replace(unlisted=xp.where(is_short & (excess > 0), excess, 0.0))
        flags = status.copy() if job.is_second_pass else status
        reached = out if width == job.width else _first_columns(out, width)
        engine.reduce(spectra, cut, self.precision.bounds, reached, flags)
        if self._totals is not None:
            mark(status, ~xp.isfinite(totals), Status.NOT_FINITE)
        if job.is_second_pass:
            self.precision.classify(spectra.astype(np.float64), status, move(cut.unlisted, xp))
        if self._totals is not None:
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
        assert self._totals is not None
        xp = namespace(status)
        is_short = cut.n_features > lengths
        coarse = FLOAT32 in (natural_dtype(self.dtype), natural_dtype(self._totals.dtype))
        slack = self.precision.bounds.negative * totals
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


def _read(job: Job, engine: Engine, which: Which) -> Array:
    return move(cast(ReadPart, job.part).read(which), engine.xp)


def _first_columns(out: Metrics, width: int) -> Metrics:
    return Metrics._make([*(array[:, :width] for array in out[:4]), *out[4:]])


def _pad_columns(out: Metrics, width: int) -> None:
    """Fill the columns that a part's short spectra do not reach."""
    for array in (out.explained, out.ratios, out.noise_curve):
        array[:, width:] = 0
    if out.cumulative.size:
        out.cumulative[:, width:] = out.cumulative[:, width - 1 : width]
