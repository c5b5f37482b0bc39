"""The two verbs: from a batch to its spectra, or to its principal components."""

from typing import Any

import numpy as np

from batchpca.arguments import check_flag, raises_on_invalid
from batchpca.arrays import Array
from batchpca.assembly import assemble_pca, unflattened
from batchpca.batches import as_batch
from batchpca.batches.base import Batch
from batchpca.extras import require
from batchpca.frames import check_same_items
from batchpca.inputs import is_dask
from batchpca.plans import plan_for
from batchpca.problem import Problem, Solving
from batchpca.progress import shown
from batchpca.results import PCAResult
from batchpca.selection import Selection, check_available, select
from batchpca.summary import Run, Selecting


def spectrum(
    data: Any,
    *,
    center: bool = True,
    standardize: bool = False,
    ddof: int = 1,
    weights: Any = None,
    nan_policy: str = "raise",
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
    progress: bool = False,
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
    if progress is not False or (type(data) is not np.ndarray and is_dask(data)):
        options: dict[str, Any] = {
            "center": center,
            "standardize": standardize,
            "ddof": ddof,
            "weights": weights,
            "nan_policy": nan_policy,
            "dtype": dtype,
            "on_invalid": on_invalid,
            "backend": backend,
        }
        if check_flag(progress, "progress"):
            return shown(lambda: spectrum(data, **options))
        if is_dask(data):
            return require("batchpca.distributed", "dask").spectrum(data, options)
    batch = as_batch(data).weighted(weights, nan_policy)
    arguments = on_invalid, center, standardize, ddof, dtype, backend
    raises, solving = plan_for(_plan_spectrum, (batch,), batch.signature(), arguments)
    with batch.origin.working():
        outputs = solving.run(batch)
        if outputs.has_invalid and raises:
            raise outputs.error(batch.shape, batch.where)
        return batch.origin.export(unflattened(outputs.arrays["eigenvalues"], batch.shape))


def _plan_spectrum(batch: Batch, on_invalid: Any, *options: Any) -> tuple[bool, Solving]:
    return raises_on_invalid(on_invalid), Solving(Problem(batch, *options), None, False, True)


def pca(
    data: Any,
    n_components: Any = None,
    *,
    keep_spectrum: bool = False,
    rng: Any = None,
    center: bool = True,
    standardize: bool = False,
    ddof: int = 1,
    weights: Any = None,
    nan_policy: str = "raise",
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
    progress: bool = False,
) -> PCAResult:
    """Return each table's principal components and their quality metrics.

    Parameters
    ----------
    data : array of shape (..., n, p), list of (n_i, p) arrays, or batch
        One PCA is computed for each table. A 2-D array gives a result with no batch axis.
        Batches come from `covariances`, `rolling`, `expanding`, `ewm`, `groups`, `subsets`
        and `bootstrap`. One table may also be sparse, a memory map or `Moments`, and an array
        may be Dask's.
    n_components : int, float, str or integer array of shape (...), optional
        None or 0 keeps min(n, p). A fraction keeps the fewest components whose cumulative
        ratio reaches it. An array has one count for each item, and there 0 keeps none.
        The rules are "kaiser", "broken-stick", "gavish-donoho", "mle" and "parallel".
    keep_spectrum : bool
        Return all eigenvalues also when `n_components` is a positive integer.
    rng : int or numpy.random.Generator, optional
        For "parallel", which by default has a fixed seed.
    center : bool
        Subtract each column's mean.
    standardize : bool
        Divide each column by its standard deviation. A constant column keeps scale 1.
    ddof : int
        Variances divide by n - `ddof`.
    weights : array of shape (n,) or (..., n), or list of arrays, optional
        How many times each row counts.
    nan_policy : {"raise", "omit"}
        Whether a NaN makes its item invalid, or its row is left out.
    dtype : float32 or float64, optional
        Of the results. By default float32 gives float32; integers give float64.
    on_invalid : {"raise", "nan"}
        Whether an invalid item raises `InvalidInputError`, or is NaN with a `status`.
    backend : {"auto", "cpu", "cuda"}
        "auto" runs device arrays on their GPU, and host arrays where they should be faster.
    progress : bool
        Show on standard error how far the job is.

    Examples
    --------
    >>> import numpy as np, batchpca as bp
    >>> tables = np.random.default_rng(0).standard_normal((100, 30, 4))
    >>> result = bp.pca(tables, 2)
    >>> result.components.shape, result.noise_variance.shape, result.transform(tables).shape
    ((100, 2, 4), (100,), (100, 30, 2))
    """
    if progress is not False or (type(data) is not np.ndarray and is_dask(data)):
        options: dict[str, Any] = {
            "keep_spectrum": keep_spectrum,
            "rng": rng,
            "center": center,
            "standardize": standardize,
            "ddof": ddof,
            "weights": weights,
            "nan_policy": nan_policy,
            "dtype": dtype,
            "on_invalid": on_invalid,
            "backend": backend,
        }
        if check_flag(progress, "progress"):
            return shown(lambda: pca(data, n_components, **options))
        if is_dask(data):
            return require("batchpca.distributed", "dask").pca(data, n_components, options)  # type: ignore[no-any-return]
    batch = as_batch(data).weighted(weights, nan_policy)
    arguments = (
        n_components,
        keep_spectrum,
        rng,
        on_invalid,
        center,
        standardize,
        ddof,
        dtype,
        backend,
    )
    problem, selection, selecting = plan_for(_plan_pca, (batch,), batch.signature(), arguments)
    if selection.rule == "parallel" and not standardize and not batch.is_correlation():
        raise ValueError('n_components="parallel" is for correlations; pass standardize=True.')
    with batch.origin.working():
        outputs = selecting.run(batch)
        return assemble_pca(outputs, batch, problem.options.standardize, problem.round_off)


def _plan_pca(
    batch: Batch, n_components: Any, keep_spectrum: Any, rng: Any, on_invalid: Any, *options: Any
) -> tuple[Problem, Selection, Selecting]:
    raises, keeps = raises_on_invalid(on_invalid), check_flag(keep_spectrum, "keep_spectrum")
    problem, p = Problem(batch, *options), batch.n_features
    available = np.minimum(batch.n_present, p) if batch.has_rows else problem.n_features
    check_same_items(n_components, "n_components", batch.index)
    selection = select(n_components, batch.shape, available, p, problem.precision.epsilon)
    # A table of a list that is too short, like one that no k would suit, is only a bad item.
    if batch.has_rows and not batch.is_ragged and 1 < batch.lengths[0] < p:
        check_available(selection, batch.lengths, "the number of rows")
    else:
        check_available(selection, problem.n_features, "the number of features")
    keeps |= not selection.is_fixed
    if selection.rule or rng is not None:
        problem.use_rule(batch, selection.rule, rng)

    def plan(selection: Selection, in_full: bool) -> Run:
        return Solving(problem, selection, in_full, keeps and in_full).run

    item_bytes = 8 * selection.width * p
    return problem, selection, Selecting(plan, selection, problem.count, item_bytes, raises)
