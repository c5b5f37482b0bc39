"""What a back end offers. All other code is written once, over these and the array namespace."""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np

from batchpca.arrays import Array
from batchpca.batches.base import Part, Site
from batchpca.numerics.reduction import sum_terms
from batchpca.numerics.solving import Eigenpairs
from batchpca.numerics.tile import Options, Tile
from batchpca.precision import FLOAT32, FLOAT64, Precision, kernels_read
from batchpca_kernels.records import Bounds, Cut, Metrics, Model, Operation


class Job:
    """What a back end knows when it chooses how to run a part of a batch."""

    def __init__(
        self,
        kind: Literal["tables", "matrices", "spectra", "measures", "rows"],
        part: Part,
        input_dtype: np.dtype[Any],
        precision: Precision,
        n_features: int,
        width: int,
        with_metrics: bool = False,
        reported: int = 0,
    ) -> None:
        self.kind, self.input_dtype, self.precision = kind, input_dtype, precision
        self.part = part.outline()
        self.n_features, self.with_metrics = n_features, with_metrics
        self.width = width
        """The number of components."""
        self.reported = reported
        """How many eigenvalues are results by themselves; 0 where a count hangs on last digits."""
        self.is_second_pass = False
        """Whether only flagged items are left, which are worth any care."""
        self.is_decomposition = kind in ("tables", "matrices")
        self.size = size = math.prod(part.item_shape[:-1]) * n_features
        """The number of entries in an item, or in what it is projected to if that is more."""
        self.order = order = min(part.item_shape)
        """The size of the eigenproblem, or the length of a spectrum."""
        if self.is_decomposition:
            each = (3e-7 + 2.2e-8 * order**2 + 2e-11 * order**3) * (2 if width else 1)
            read = self.part.input_entries * 10 if part.is_sparse else size
            each += read * (4e-9 + 1.5e-11 * order)
            each += part.merges * (5e-7 + 1e-8 * n_features**2)
        else:
            each = 1e-7 + 4e-9 * size
        self.seconds = part.n_items * each
        """A rough time for the job in NumPy on one core."""

    @functools.cached_property
    def second_pass(self) -> "Job":
        job = copy.copy(self)
        job.is_second_pass = True
        return job

    @property
    def may_truncate(self) -> bool:
        return 0 < self.reported == self.width < self.n_features

    @property
    def copied_entries(self) -> int:
        """About how much is copied of each item before a CPU kernel can read it."""
        part = self.part
        is_gathered = part.is_gathered and (self.kind == "rows" or self.order < self.n_features)
        if is_gathered or not part.is_view or not kernels_read(self.input_dtype):
            return self.size
        # Row numbers and weights.
        return 2 * part.item_shape[0] * part.is_gathered

    @property
    def converts_input(self) -> bool:
        """Whether each tile is copied before a CUDA kernel can read it."""
        return not self.part.is_view or self.input_dtype not in (FLOAT32, FLOAT64)


class Engine(Site, Protocol):
    """Runs one job, tile by tile. Its steps flag the items that they leave to the caller."""

    redone_entries: int
    """How much of the input a second pass may copy at a time."""
    is_one_call: bool
    """Whether the job is one tile on the host, whose steps need no thread and no BLAS.

    They can then be called without `for_each_tile`.
    """

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        """Call `work` on spans that cover the job's items, perhaps from several threads."""

    def deliver(self, arrays: dict[str, Array], store: Callable[[dict[str, Array]], None]) -> None:
        """Have `store` called on these results of a tile, or on copies on the host."""

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        """Fill `out` for the ordinary items, and set `suspect` for the others."""

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        """Fill `out`, and set `suspect` for the spectra outside `bounds`.

        A first pass may flag others too. Without `bounds`, the spectra come from `solve`.
        """

    def sum_terms(self, spectra: Array, takes_logs: bool, bounds: Bounds, suspect: Array) -> Array:
        """Return `reduction.sum_terms` of the spectra's ratios, and flag as `reduce` does."""

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        """Fill `out` by applying fitted PCAs to rows."""


def sum_terms_by_reducing(
    engine: Engine, spectra: Array, takes_logs: bool, bounds: Bounds, suspect: Array
) -> Array:
    xp, (count, length) = engine.xp, spectra.shape
    lengths, nothing = np.array([length]), xp.empty((count, 0))
    out = Metrics._make(
        [nothing, xp.empty(spectra.shape), *[nothing] * 4, nothing.astype(np.int64)]
    )
    engine.reduce(spectra, Cut(lengths, lengths, np.zeros(1), length, 0.0), bounds, out, suspect)
    return sum_terms(out.ratios, takes_logs)


class Backend(Protocol):
    name: str

    def engine(self, job: Job, sample: Array) -> Engine:
        """Return the engine for a job on the data of which `sample` is an array."""

    def carried(self, work: Callable[[], None], sample: Array) -> Callable[[], None]:
        """Return `work` in a form that another thread can run in this one's place."""
