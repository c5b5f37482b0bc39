"""The moments of a table that comes in chunks."""

from typing import Any, Self

import numpy as np

from batchpca import memory
from batchpca.arrays import Array, as_real_array, is_list_of, is_sparse, move, namespace
from batchpca.backends.dispatch import Dispatcher
from batchpca.backends.protocol import Job
from batchpca.batches.base import Batch, Sizes
from batchpca.batches.sparse import Sparse
from batchpca.batches.stack import TableStack
from batchpca.batches.summarised import Summarised, Summary, merged
from batchpca.frames import Heading, Wanted, listed
from batchpca.libraries import is_pandas
from batchpca.numerics import partials
from batchpca.numerics.linalg import LinearAlgebra
from batchpca.numerics.moments import (
    difference,
    extremes,
    first_not_finite,
    may_hide_digits,
    nearby_floats,
)
from batchpca.numerics.solving import column_ranges, power_of_two
from batchpca.numerics.sparse import tables_of
from batchpca.numerics.tile import Options, Tile
from batchpca.origin import Origin
from batchpca.passes import run_job
from batchpca.precision import FLOAT32, choose_precision, natural_dtype
from batchpca.status import InvalidInputError, Status
from batchpca_kernels.limits import SAFE_LARGEST, SAFE_SMALLEST
from batchpca_kernels.records import Partials

_FORMAT = 1
_CENTRED = Options(center=True, standardize=False, ddof=0)
_MATRIX_COPIES = 4


class Moments:
    """Collects a table chunk by chunk, in O(p^2) memory, for `pca` and `spectrum`.

    The answer does not depend on the chunks, beyond round-off. `m1 + m2` holds the rows of both.
    It can be pickled, and later releases will open it.

    Examples
    --------
    >>> import batchpca as bp
    >>> first, second = bp.Moments().update([[0.0], [2.0]]), bp.Moments().update([4.0])
    >>> (first + second).n_samples, bp.spectrum(first + second)
    (3, array([4.]))
    """

    def __init__(self) -> None:
        self._summary: Summary | None = None
        self._origin = Origin()

    @property
    def n_samples(self) -> float:
        """The number of rows so far, or the sum of their weights."""
        return self._summary.n_samples if self._summary else 0

    @property
    def n_features(self) -> int | None:
        """None before the first chunk."""
        return len(self._summary.units) if self._summary else None

    def __repr__(self) -> str:
        return f"Moments(n_samples={self.n_samples}, n_features={self.n_features})"

    def update(self, chunk: Any, weights: Any = None, *, nan_policy: str = "raise") -> Self:
        """Add `(n, p)` rows, dense, sparse or a frame, or one `(p,)` row; return this accumulator.

        `weights` and `nan_policy` are as for `pca`. After an error nothing has been added.
        """
        names = self._origin.names
        if not is_sparse(chunk) and _is_one_row(chunk):
            weights = weights if weights is None else np.reshape(weights, -1)
            if is_pandas(chunk, "Series"):
                chunk = chunk.to_frame().T.infer_objects()
            else:
                chunk = as_real_array(chunk, "chunk")[None]
        batch: Batch = (
            Sparse(chunk)
            if is_sparse(chunk)
            else TableStack(chunk, "chunk", Wanted(names, allows_others=False))
        )
        if batch.shape:
            raise ValueError("chunk must be one table, (n, p), or one row, (p,).")
        self._check_width(batch.n_features, "chunk")
        check_room(batch.n_features)
        batch = batch.weighted(weights, nan_policy)
        with batch.origin.working():
            summary = _summarise(batch, self._summary.n_rows if self._summary else 0)
        self._add(summary, batch.origin)
        return self

    def _check_width(self, p: int, name: str) -> None:
        if self.n_features not in (None, p):
            raise ValueError(f"{name} has {p} columns, but the rows so far have {self.n_features}.")

    def _add(self, summary: Summary, origin: Origin) -> None:
        if self._summary is None:
            self._summary, self._origin = summary, origin.lasting().without_rows()
        else:
            with self._origin.working():
                self._summary = merged(self._summary, summary)
            if not self._origin.heading:
                self._origin = self._origin._replace(heading=origin.without_rows().heading)

    def __add__(self, other: "Moments") -> "Moments":
        if not isinstance(other, Moments):
            return NotImplemented
        names, others = self._origin.names, other._origin.names
        if names and others and names != others:
            raise ValueError(
                f"The accumulators have different columns: {listed(names)}, and {listed(others)}."
            )
        total = Moments()
        for part in (self, other):
            if part._summary:
                total._check_width(len(part._summary.units), "The second accumulator")
                total._add(part._summary, part._origin)
        return total

    def __radd__(self, other: Any) -> "Moments":
        """`sum` starts from 0."""
        return self + Moments() if type(other) is int and other == 0 else NotImplemented

    def as_batch(self) -> Batch:
        if self._summary is None:
            raise ValueError("The accumulator is empty; give it rows with update().")
        return Summarised(self._summary, self._origin)

    def __getstate__(self) -> dict[str, Any]:
        state: dict[str, Any] = {"format": _FORMAT}
        if summary := self._summary:
            arrays = summary.partials._asdict() | {"units": summary.units}
            state |= {name: move(array, np) for name, array in arrays.items()}
            state |= {name: getattr(summary, name) for name in Summary._fields[2:]}
        if heading := self._origin.heading:
            state |= {"library": heading.library, "names": heading.names}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > _FORMAT:
            raise ValueError("These Moments were stored by a later batchpca; upgrade it.")
        heading = Heading(state["library"], state["names"]) if "names" in state else None
        self._summary, self._origin = None, Origin(heading=heading)
        if "units" in state:
            arrays = Partials._make([state[name] for name in Partials._fields])
            self._summary = Summary(arrays, *(state[name] for name in Summary._fields[1:]))


def _is_one_row(chunk: Any) -> bool:
    return is_list_of(chunk, 0) or len(getattr(chunk, "shape", ())) == 1


def check_room(p: int) -> None:
    advice = "pass pca an array or a memory map, with a small integer n_components"
    memory.require(_MATRIX_COPIES * 8 * p * p, f"Collecting the moments of {p:,} features", advice)


def _summarise(batch: Batch, earlier_rows: int) -> Summary:
    n, p, present = int(batch.lengths[0]), batch.n_features, int(batch.n_present[0])
    counts = n, present, batch.n_samples[0].item(), natural_dtype(batch.dtype) == FLOAT32
    xp = namespace(batch.sample)
    if not present:
        return Summary(partials.nothing(batch.sample, (1,), p), xp.ones(p), *counts)
    (part,) = batch.parts(_CENTRED)
    job = Job("tables", part, batch.dtype, choose_precision(batch.dtype, None), p, 0)
    backend = Dispatcher([job]).beside(batch.sample)
    engine = backend.engine(job, batch.sample)
    found: list[tuple[Partials, Array]] = []

    @np.errstate(all="ignore")
    def work() -> None:
        sizes = Sizes(batch.lengths.astype(float), batch.n_samples.astype(float), np.ones(1))
        tile = part.tile(slice(0, 1), engine, sizes).located()
        found.append(_moments(tile, engine.linalg, earlier_rows))

    run_job(backend, batch.sample, job.seconds, work)
    moments, units = found[0]
    return Summary(moments, units, *counts)


def _moments(tile: Tile, linalg: LinearAlgebra, earlier_rows: int) -> tuple[Partials, Array]:
    xp, tables = tile.xp, tables_of(tile, _CENTRED, linalg)
    matrix, units = tables.covariances(), xp.ones(tile.data.shape[2])
    is_safe = (tables.variances >= SAFE_SMALLEST) & (tables.variances <= SAFE_LARGEST)
    if not is_safe.all():
        high, low = extremes(tile)
        if not (xp.isfinite(high) & xp.isfinite(low)).all():
            raise _not_finite(tile, earlier_rows)
        if not (is_safe | (high == low)).all():
            ranges = column_ranges(tile, center=True)
            units = xp.where(ranges > 0, power_of_two(ranges), 1.0)[0]
            tables = tables_of(tile._replace(factors=1 / units[None, None]), _CENTRED, linalg)
            matrix = tables.covariances()
    reference, offset = tables.origin()
    high = nearby_floats(reference) if may_hide_digits(reference) else reference
    low = difference(reference, high) + offset * units
    weight = tile.divisors
    return Partials(
        weight, 1 - 1 / weight, xp.zeros(1), high.astype(np.float64), low, matrix
    ), units


def _not_finite(tile: Tile, earlier_rows: int) -> InvalidInputError:
    row, where = first_not_finite(tile)
    if earlier_rows:
        where += f" of this chunk, which is row {earlier_rows + row:,} of all"
    return InvalidInputError((), Status.NOT_FINITE, 1, 1, where)
