"""What a back end offers. All other code is written once, over these and the array namespace."""

import math
from collections.abc import Callable, Hashable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from batchpca.arrays import Array, Namespace
from batchpca.batches.base import Part
from batchpca.numerics.eigen import LinearAlgebra
from batchpca.numerics.moments import Options, Tile
from batchpca.numerics.solving import Eigenpairs
from batchpca.precision import FLOAT32, FLOAT64, Precision
from batchpca_kernels.records import Bounds, Cut, Metrics, Model, Operation


class Job(NamedTuple):
    """What a back end knows when it chooses how to run a part of a batch."""

    kind: Literal["tables", "matrices", "spectra", "rows"]
    part: Part
    input_dtype: np.dtype[Any]
    precision: Precision
    width: int
    """The number of components to compute."""
    with_metrics: bool
    n_features: int

    @property
    def is_decomposition(self) -> bool:
        return self.kind in ("tables", "matrices")

    @property
    def size(self) -> int:
        """The number of entries in an item, or in what it is projected to if that is more."""
        return math.prod(self.part.item_shape[:-1]) * self.n_features

    @property
    def order(self) -> int:
        """The size of the eigenproblem, or the length of a spectrum."""
        return min(self.part.item_shape)

    @property
    def converts_input(self) -> bool:
        """Whether each tile is copied before a kernel can read it."""
        return not self.part.is_view or self.input_dtype not in (FLOAT32, FLOAT64)

    @property
    def variant(self) -> Hashable:
        """What decides which compiled kernels the job needs."""
        is_wide = self.kind == "tables" and self.order < self.n_features
        dtypes = self.input_dtype == FLOAT32, self.precision
        return self.kind, dtypes, self.with_metrics, is_wide, is_wide and self.width > 0

    @property
    def seconds(self) -> float:
        """A rough time for the job in NumPy on one core."""
        size, order = self.size, self.order
        if self.kind == "spectra":
            return self.part.count * (1e-7 + 5e-9 * size)
        if self.kind == "rows":
            return self.part.count * (1e-7 + self.size * (3e-9 + 1e-10 * self.width))
        solve = (3e-7 + 2.2e-8 * order**2 + 2e-11 * order**3) * (2 if self.width else 1)
        return self.part.count * (solve + size * (4e-9 + 1.5e-11 * order))


class Engine(Protocol):
    """Runs one job, tile by tile. Its steps flag the items that they leave to the caller."""

    xp: Namespace
    linalg: LinearAlgebra

    def for_each_tile(self, work: Callable[[slice], None]) -> None:
        """Call `work` on spans that cover the job's items, perhaps from several threads."""

    def solve(self, tile: Tile, options: Options, out: Eigenpairs, suspect: Array) -> None:
        """Fill `out` for the ordinary items, and set `suspect`, zero on entry, for the others."""

    def reduce(
        self, spectra: Array, cut: Cut, bounds: Bounds | None, out: Metrics, suspect: Array
    ) -> None:
        """Fill `out`, and set `suspect` for the spectra outside `bounds`.

        Without `bounds`, the spectra come from `solve`, and `suspect` may be left in any state.
        """

    def project(self, rows: Array, model: Model, operation: Operation, out: Array) -> None:
        """Fill `out` by applying fitted PCAs to rows."""


class Backend(Protocol):
    name: str

    def engine(self, job: Job) -> Engine: ...
