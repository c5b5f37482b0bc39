"""The moments of a table that comes in chunks."""

from typing import Any, NamedTuple, Self

import numpy as np

from batchpca import memory
from batchpca.arrays import Array, move, namespace
from batchpca.backends.dispatch import Dispatcher
from batchpca.backends.protocol import Job
from batchpca.batches.base import Batch, Sizes
from batchpca.batches.sparse import Sparse
from batchpca.batches.stack import TableStack
from batchpca.batches.summarised import Summarised, Summary, merged
from batchpca.frames import Heading, Wanted, listed
from batchpca.inputs import as_real_array, is_list_of, is_sparse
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
# Entries in a chunk that may wait for others, and in all that do; and the number of those chunks.
_LARGEST_HELD, _MOST_HELD, _MOST_WAITING = 2**16, 2**18, 256


class _Held(NamedTuple):
    """All of an accumulator's rows. It is replaced whole, so that no interrupt can lose any."""

    summary: Summary | None = None
    waiting: tuple[Array, ...] = ()
    """Small chunks of one dtype that are not in the summary yet."""
    n_waiting: int = 0


class Moments:
    """Collects a table chunk by chunk, for `pca` and `spectrum`.

    It holds a p x p matrix, and up to 262,144 entries of small chunks that it has yet to sum.
    The answer does not depend on the chunks, beyond round-off. `m1 + m2` holds the rows of both.
    It can be pickled, and later releases will open it.

    Examples
    --------
    >>> import batchpca as bp
    >>> first, second = bp.Moments().update([[0.0], [2.0]]), bp.Moments().update([4.0])
    >>> (first + second).n_samples, bp.spectrum(first + second)
    (3, array([4.]))
    """

    _summed: tuple[_Held | None, Summary | None] = None, None
    """The rows that were last read, and their moments."""

    def __init__(self) -> None:
        self._held = _Held()
        self._origin = Origin()

    @property
    def _summary(self) -> Summary | None:
        """The moments of every row so far. Reading them must not undo another thread's update."""
        held, (summed, summary) = self._held, self._summed
        if not held.waiting:
            return held.summary
        if summed is not held:
            more = _summarise(TableStack(np.concatenate(held.waiting)), 0)
            summary = merged(held.summary, more) if held.summary else more
            self._summed = held, summary
        return summary

    @property
    def n_samples(self) -> float:
        """The number of rows so far, or the sum of their weights."""
        summary, _, n_waiting = self._held
        return n_waiting + (summary.n_samples if summary else 0)

    @property
    def n_features(self) -> int | None:
        """None before the first chunk."""
        summary, waiting, _ = self._held
        return len(summary.units) if summary else waiting[0].shape[1] if waiting else None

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
        if batch.n_features != self.n_features:
            self._check_width(batch.n_features, "chunk")
            check_room(batch.n_features)
        batch = batch.weighted(weights, nan_policy)
        if batch.n_samples is batch.lengths and self._origin.device is None and _may_wait(batch):
            self._hold(batch.sample, batch.origin)
            return self
        earlier = self._summary
        with batch.origin.working():
            summary = _summarise(batch, earlier.n_rows if earlier else 0)
        self._add(summary, batch.origin)
        return self

    def _hold(self, rows: Array, origin: Origin) -> None:
        """Keep a copy of a few rows, since summing them costs far less among others."""
        summary, waiting, count = self._held
        is_full = len(waiting) == _MOST_WAITING or (count + len(rows)) * rows.shape[1] > _MOST_HELD
        if waiting and (is_full or waiting[0].dtype != rows.dtype):
            summary, waiting, count = self._summary, (), 0
            self._summed = None, None
        self._note_origin(origin)
        self._held = _Held(summary, (*waiting, rows.copy()), count + len(rows))

    def _note_origin(self, origin: Origin) -> None:
        if self.n_features is None:
            self._origin = origin.lasting().without_rows()
        elif origin.heading and not self._origin.heading:
            self._origin = self._origin._replace(heading=origin.without_rows().heading)

    def _check_width(self, p: int, name: str) -> None:
        if self.n_features not in (None, p):
            raise ValueError(f"{name} has {p} columns, but the rows so far have {self.n_features}.")

    def _add(self, summary: Summary, origin: Origin) -> None:
        if earlier := self._summary:
            with self._origin.working():
                summary = merged(earlier, summary)
        self._note_origin(origin)
        self._held, self._summed = _Held(summary), (None, None)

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
            if summary := part._summary:
                total._check_width(len(summary.units), "The second accumulator")
                total._add(summary, part._origin)
        return total

    def __radd__(self, other: Any) -> "Moments":
        """`sum` starts from 0."""
        return self + Moments() if type(other) is int and other == 0 else NotImplemented

    def as_batch(self) -> Batch:
        if (summary := self._summary) is None:
            raise ValueError("The accumulator is empty; give it rows with update().")
        return Summarised(summary, self._origin)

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
        self._held, self._origin = _Held(), Origin(heading=heading)
        if "units" in state:
            arrays = Partials._make([state[name] for name in Partials._fields])
            self._held = _Held(Summary(arrays, *(state[name] for name in Summary._fields[1:])))


def _is_one_row(chunk: Any) -> bool:
    return is_list_of(chunk, 0) or len(getattr(chunk, "shape", ())) == 1


def _may_wait(batch: Batch) -> bool:
    """A chunk that is not finite must be refused at once."""
    rows = batch.sample
    is_small = (
        type(batch) is TableStack and type(rows) is np.ndarray and 0 < rows.size <= _LARGEST_HELD
    )
    return is_small and (rows.dtype.kind != "f" or bool(np.isfinite(rows).all()))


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
