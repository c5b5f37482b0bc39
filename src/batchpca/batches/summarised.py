"""One table of which only the moments are left."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from batchpca.arrays import Array, move, namespace
from batchpca.batches.base import Batch, Findings, Part, Site, Sizes
from batchpca.numerics import partials
from batchpca.numerics.solving import power_of_two
from batchpca.numerics.tile import Options, Tile, Which
from batchpca.origin import Origin
from batchpca.precision import FLOAT32, FLOAT64, natural_dtype
from batchpca.status import Status
from batchpca_kernels.records import Partials

_ORDINARY_SIZE = 1e100


class Summary(NamedTuple):
    partials: Partials
    """With a leading axis of one. The matrix is in `units`, and the mean is not."""
    units: Array
    """`(p,)` powers of two; 1 for a column whose spread is ordinary."""
    n_rows: int
    n_present: int
    n_samples: float
    is_float32: bool


def _spreads(summary: Summary) -> Array:
    return namespace(summary.units).sqrt(summary.partials.matrix[0].diagonal()) * summary.units


def _units_for(sizes: Array) -> Array:
    is_ordinary = (sizes == 0) | ((sizes < _ORDINARY_SIZE) & (sizes > 1 / _ORDINARY_SIZE))
    return namespace(sizes).where(is_ordinary, 1.0, power_of_two(sizes))


def _matrix_in(summary: Summary, units: Array) -> Array:
    """A column without variance has no unit to keep."""
    xp, matrix = namespace(units), summary.partials.matrix
    ratios = xp.where(matrix[0].diagonal() > 0, summary.units / units, 1.0)
    return matrix if (ratios == 1).all() else matrix * ratios * ratios[:, None]


@np.errstate(all="ignore")
def merged(first: Summary, second: Summary) -> Summary:
    xp = namespace(first.units)
    second = second._replace(
        partials=Partials._make([move(a, xp) for a in second.partials]),
        units=move(second.units, xp),
    )
    counts = (
        first.n_rows + second.n_rows,
        first.n_present + second.n_present,
        first.n_samples + second.n_samples,
    )
    if not first.n_present or not second.n_present:
        kept = first if first.n_present else second
        return Summary(kept.partials, kept.units, *counts, kept.is_float32)
    a, b = first.partials, second.partials
    halves = abs((b.high / 2 - a.high / 2) + (b.low - a.low) / 2)[0]
    units = _units_for(xp.maximum(xp.maximum(_spreads(first), _spreads(second)), halves))

    def in_units(summary: Summary) -> Partials:
        own = summary.partials
        return own._replace(
            high=own.high / units, low=own.low / units, matrix=_matrix_in(summary, units)
        )

    total = partials.merge(in_units(first), in_units(second))
    total = total._replace(high=total.high * units, low=total.low * units)
    return Summary(total, units, *counts, first.is_float32 and second.is_float32)


class Summarised(Batch):
    shape = ()
    has_fine_rows = True

    def __init__(self, summary: Summary, origin: Origin) -> None:
        self._summary, self.origin, self.sample = summary, origin, summary.units
        self.n_features, self.dtype = len(summary.units), FLOAT32 if summary.is_float32 else FLOAT64
        self.lengths, self.n_present, self.n_samples = (np.array([n]) for n in summary[2:5])

    def __repr__(self) -> str:
        return "Moments"

    def parts(self, options: Options) -> Iterator[Part]:
        yield _SummarisedPart(self._summary, options)

    def _set_weights(self, weights: Any, omit_nan: bool) -> bool:
        raise ValueError("Moments keep no rows; give weights and nan_policy to update().")


def not_finite(n: int, p: int, dtype: np.dtype[Any]) -> Summarised:
    """Return what stands for a table that holds NaN."""
    unknown = Partials._make([np.full((1, *shape), np.nan) for shape in partials.shapes(p)])
    return Summarised(
        Summary(unknown, np.ones(p), n, n, n, natural_dtype(dtype) == FLOAT32), Origin()
    )


class _SummarisedPart(Part):
    has_rows = False

    def __init__(self, summary: Summary, options: Options) -> None:
        super().__init__(1, (len(summary.units),) * 2, True)
        self._summary, self._options = summary, options

    def tile(self, which: Which, site: Site, sizes: Sizes) -> Tile:
        xp, summary, (center, standardize, _) = site.xp, self._summary, self._options
        high, low = summary.partials.high, summary.partials.low
        mean, spreads = (high + low)[0], _spreads(summary)
        if not center:
            spreads = namespace(spreads).maximum(spreads, abs(mean))
        units = _units_for(spreads if standardize else spreads * 0)
        matrix = _matrix_in(summary, units)
        if not center:
            matrix = matrix + (mean / units) * (mean / units)[:, None]
        is_lost = ~namespace(matrix).isfinite(matrix).all() | (
            (spreads.max() > 0) & (matrix.max() == 0)
        )
        faults = [
            (move(namespace(mean).isnan(mean).any(), xp), Status.NOT_FINITE),
            (move(is_lost, xp), Status.OUT_OF_RANGE),
        ]
        findings = Findings(faults, (move(high, xp), move(low, xp)), move(units, xp))
        divisors = sizes.divisors / (summary.n_samples or 1)
        return Tile(move(matrix, xp), None, divisors, sizes.ranks, findings=findings)
