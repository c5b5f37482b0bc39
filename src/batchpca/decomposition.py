"""The two verbs: from a batch to its spectra, or to its principal components."""

import math
from typing import Any

import numpy as np

from batchpca import summary
from batchpca.arguments import check_count, check_flag, raises_on_invalid
from batchpca.arrays import Array, Items, move, namespace, per_item, perhaps, put
from batchpca.backends.dispatch import choose_backend
from batchpca.backends.protocol import Engine, Job
from batchpca.batches import as_batch
from batchpca.batches.stack import TableStack
from batchpca.numerics.moments import Options, Tile
from batchpca.numerics.solving import Eigenpairs, solve_any
from batchpca.outputs import Fields, Outputs, Window
from batchpca.passes import run_passes
from batchpca.precision import FLOAT32, FLOAT64, choose_precision
from batchpca.results import PCAResult, assemble_pca
from batchpca.selection import Selection, check_available, select
from batchpca.status import Status, mark


def spectrum(
    data: Any,
    *,
    center: bool = True,
    standardize: bool = False,
    ddof: int = 1,
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
) -> Array:
    """Return the eigenvalues of each table's covariance matrix, largest first.

    The parameters are those of `pca`.

    Returns
    -------
    array, shape (..., p)

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.spectrum([[2.0, 0.0], [-2.0, 0.0], [0.0, 1.0], [0.0, -1.0]], ddof=0)
    array([2. , 0.5])
    """
    raises = raises_on_invalid(on_invalid)
    problem = _Problem(data, center, standardize, ddof, dtype, backend)
    batch = problem.batch
    with batch.origin.working():
        outputs = problem.run(None, False, keep_spectrum=True)
        if raises:
            outputs.raise_if_invalid(batch.shape)
        values = outputs.arrays["eigenvalues"].reshape(*batch.shape, batch.n_features)
        return batch.origin.export(values)


def pca(
    data: Any,
    n_components: Any = None,
    *,
    keep_spectrum: bool = False,
    center: bool = True,
    standardize: bool = False,
    ddof: int = 1,
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
) -> PCAResult:
    """Return each table's principal components and their quality metrics.

    Parameters
    ----------
    data : array of shape (..., n, p), list of (n_i, p) arrays, or `covariances`
        One PCA is computed for each table. A 2-D array gives a result with no batch axis.
    n_components : int, float or integer array of shape (...), optional
        None or 0 keeps min(n, p). A fraction keeps the fewest components whose cumulative
        ratio reaches it. An array has one count for each item, and there 0 keeps none.
    keep_spectrum : bool
        Return all eigenvalues also when `n_components` is a positive integer.
    center : bool
        Subtract each column's mean.
    standardize : bool
        Divide each column by its standard deviation. A constant column keeps scale 1.
    ddof : int
        Variances divide by n - `ddof`.
    dtype : float32 or float64, optional
        Of the results. By default float32 gives float32; integers give float64.
    on_invalid : {"raise", "nan"}
        Whether an invalid item raises `InvalidInputError`, or is NaN with a `status`.
    backend : {"auto", "cpu", "cuda"}
        "auto" runs device arrays on their GPU, and host arrays where they should be faster.

    Examples
    --------
    >>> import numpy as np, batchpca as bp
    >>> tables = np.random.default_rng(0).standard_normal((100, 30, 4))
    >>> result = bp.pca(tables, 2)
    >>> result.components.shape, result.noise_variance.shape, result.transform(tables).shape
    ((100, 2, 4), (100,), (100, 30, 2))
    """
    raises, keep_spectrum = (
        raises_on_invalid(on_invalid),
        check_flag(keep_spectrum, "keep_spectrum"),
    )
    problem = _Problem(data, center, standardize, ddof, dtype, backend)
    batch, p = problem.batch, problem.batch.n_features
    available = problem.n_features if problem.n_rows is None else np.minimum(problem.n_rows, p)
    selection = select(n_components, batch.shape, available, p, problem.precision.epsilon)
    # A table of a list that is too short, like one that no k would suit, is only a bad item.
    if isinstance(batch, TableStack) and 1 < available[0] < p:
        check_available(selection, available, "the number of rows")
    else:
        check_available(selection, problem.n_features, "the number of features")
    keep_spectrum |= not selection.is_fixed

    def run(selection: Selection, in_full: bool) -> Outputs:
        return problem.run(selection, in_full, keep_spectrum and in_full)

    with batch.origin.working():
        outputs = summary.run_selected(run, selection, batch.shape, 8 * selection.width * p, raises)
        return assemble_pca(
            outputs, batch, problem.options.standardize, problem.precision, problem.backend_used
        )


class _Problem:
    """A batch with checked options, and its way through a back end."""

    def __init__(
        self, data: Any, center: Any, standardize: Any, ddof: Any, dtype: Any, backend: Any
    ) -> None:
        self.options = Options(
            check_flag(center, "center"),
            check_flag(standardize, "standardize"),
            check_count(ddof, "ddof"),
        )
        self.batch = batch = as_batch(data)
        self.precision = choose_precision(batch.dtype, dtype)
        self.n_features = np.array([batch.n_features], np.int64)
        self.n_rows = batch.n_samples if batch.has_rows else None
        self._backend = backend
        self.backend_used = ""

    def run(self, selection: Selection | None, in_full: bool, keep_spectrum: bool) -> Outputs:
        """Solve every item. A `selection` adds its counts, and `in_full` all that `pca` returns."""
        batch, p, dtype = self.batch, self.batch.n_features, self.precision.dtype
        width = selection.width if selection and in_full else 0
        fields: Fields = {
            "eigenvalues": ((p * keep_spectrum,), dtype),
            "components": ((width, p), FLOAT64),
            "mean": ((p * (in_full and batch.has_rows and self.options.center),), FLOAT64),
            "deviations": ((p * in_full,), FLOAT64),
        }
        if dtype == FLOAT32:
            fields["rounded_components"] = ((width, p), dtype)
        if selection:
            fields |= summary.metric_fields(
                summary.QUALITY if in_full else (), selection, width, dtype
            )
        outputs = Outputs(namespace(batch.sample), math.prod(batch.shape), fields)
        kind: Any = "tables" if batch.has_rows else "matrices"
        reported = p if keep_spectrum or not selection else selection.width
        reported *= not (selection and selection.fraction)
        jobs = [
            Job(kind, part, batch.dtype, self.precision, p, width, selection is not None, reported)
            for part in batch.parts(self.options.center)
        ]
        backend = choose_backend(self._backend, batch.sample, jobs)
        self.backend_used = backend.name

        def fill(job: Job, engine: Engine, data: Array, items: Items, window: Window) -> None:
            counts = self._count_rows(items, selection, window["status"])
            if job.order:
                values = self._solve(job, engine, Tile(data, counts, job.part.is_padded), window)
                if selection:
                    self._summarise(job, engine, values, selection, items, window)

        run_passes(backend, jobs, outputs, fill)
        return outputs

    def _count_rows(self, items: Items, selection: Selection | None, status: Array) -> Array | None:
        """Return the tables' numbers of rows, and mark those that have too few."""
        if self.n_rows is None:
            return None
        counts = per_item(self.n_rows, items)
        fewest = max(self.options.ddof, self.options.center) + 1
        if len(self.n_rows) > 1 or counts[0] < max(fewest, self.batch.n_features):
            too_few = counts < fewest
            if selection:
                too_few = too_few | (counts < per_item(selection.kept, items))
            if too_few.any():
                mark(status, move(too_few, namespace(status)), Status.TOO_FEW_ROWS)
        return counts.astype(np.float64)

    def _solve(self, job: Job, engine: Engine, tile: Tile, window: Window) -> Array:
        """Fill the window's eigenpairs and statuses, and return float64 spectra."""
        status, stored = window["status"], window["eigenvalues"]
        is_direct = stored.size and stored.dtype == FLOAT64
        values = stored if is_direct else engine.xp.empty((len(status), self.batch.n_features))
        out = Eigenpairs(values, window["components"], window["mean"], window["deviations"])
        if job.is_second_pass:
            solve_any(tile.located(), self.options, self.precision, engine.linalg, out, status)
        else:
            engine.solve(tile, self.options, out, status)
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
        engine.reduce(values, cut, None, summary.metrics_in(window), flags)
        if cut.fraction or len(selection.kept) > 1:
            kept = window["found"] if cut.fraction else move(cut.kept, engine.xp)[:, None]
            _zero_unkept(window["components"], kept)
        if job.precision.dtype == FLOAT32:
            window["rounded_components"][...] = window["components"]


def _zero_unkept(components: Array, kept: Array) -> None:
    if components.size:
        unkept = namespace(components).arange(components.shape[1]) >= kept
        put(components, 0, unkept[:, :, None])


def _mark_beyond_float32(numbers: Array, status: Array, smallest: float) -> None:
    sizes = abs(numbers)
    lost = (sizes > float(np.finfo(np.float32).max)) | ((sizes < smallest) & (sizes > 0))
    if lost.size and perhaps(lost):
        mark(status, lost.any(axis=1), Status.OUT_OF_RANGE)
