"""The two verbs: from a batch to its spectra, or to its principal components."""

from typing import Any

import numpy as np

from batchpca import summary
from batchpca.arguments import check_flag, raises_on_invalid
from batchpca.arrays import Array, is_dask
from batchpca.assembly import assemble_pca
from batchpca.batches import as_batch
from batchpca.extras import require
from batchpca.frames import check_same_items
from batchpca.outputs import Outputs
from batchpca.problem import Problem
from batchpca.progress import shown
from batchpca.results import PCAResult
from batchpca.selection import Selection, check_available, select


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
    if progress is not False or type(data) is not np.ndarray:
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
    raises = raises_on_invalid(on_invalid)
    problem = Problem(
        as_batch(data).weighted(weights, nan_policy), center, standardize, ddof, dtype, backend
    )
    batch = problem.batch
    with batch.origin.working():
        outputs = problem.run(None, False, keep_spectrum=True)
        if raises:
            outputs.raise_if_invalid(batch.shape, batch.where)
        values = outputs.arrays["eigenvalues"].reshape(*batch.shape, batch.n_features)
        return batch.origin.export(values)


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
    if progress is not False or type(data) is not np.ndarray:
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
    raises, keep_spectrum = (
        raises_on_invalid(on_invalid),
        check_flag(keep_spectrum, "keep_spectrum"),
    )
    problem = Problem(
        as_batch(data).weighted(weights, nan_policy), center, standardize, ddof, dtype, backend
    )
    batch, p = problem.batch, problem.batch.n_features
    available = (
        np.minimum(batch.n_present, problem.n_features) if batch.has_rows else problem.n_features
    )
    check_same_items(n_components, "n_components", batch.index)
    selection = select(n_components, batch.shape, available, p, problem.precision.epsilon)
    # A table of a list that is too short, like one that no k would suit, is only a bad item.
    if batch.has_rows and not batch.is_ragged and 1 < batch.lengths[0] < p:
        check_available(selection, batch.lengths, "the number of rows")
    else:
        check_available(selection, problem.n_features, "the number of features")
    keep_spectrum |= not selection.is_fixed
    if selection.rule or rng is not None:
        problem.use_rule(selection.rule, rng)

    def run(selection: Selection, in_full: bool) -> Outputs:
        return problem.run(selection, in_full, keep_spectrum and in_full)

    with batch.origin.working():
        outputs = summary.run_selected(
            run, selection, batch.shape, 8 * selection.width * p, raises, batch.where
        )
        return assemble_pca(
            outputs, batch, problem.options.standardize, problem.precision, problem.backend_used
        )
