"""Quality metrics from eigenvalues."""

from typing import Any

from batchpca import summary
from batchpca.arguments import raises_on_invalid
from batchpca.arrays import Array
from batchpca.assembly import assemble_curve, assemble_metrics
from batchpca.outputs import Outputs
from batchpca.precision import FLOAT64, choose_precision
from batchpca.results import QualityCurve, QualityMetrics
from batchpca.selection import Selection, check_available, select
from batchpca.spectra import Spectra


def quality_metrics(
    eigenvalues: Any,
    n_components: Any = None,
    *,
    n_features: Any = None,
    n_samples: Any = None,
    total_variance: Any = None,
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
    rng: Any = None,
) -> QualityMetrics:
    """Return the explained variance, its ratios and the noise variance of each spectrum.

    Parameters
    ----------
    eigenvalues : array of shape (..., p), or list of spectra of different lengths
        In any order.
    n_components : int, float, str or integer array of shape (...), optional
        None or 0 keeps all. A fraction keeps the fewest components whose cumulative ratio
        reaches it. An array has one count for each item, and there 0 keeps none. The rules
        are "kaiser", "broken-stick", "gavish-donoho", "mle" and "parallel".
    n_features : int or integer array of shape (...), optional
        None or 0 means the number of eigenvalues. More need `total_variance`.
    n_samples : number or array of shape (...), optional
        The rows behind each spectrum, which the last three rules need.
    total_variance : float or array of shape (...), optional
        The sum of all `n_features` eigenvalues, when only the largest are given.
    dtype, on_invalid, backend, rng
        As for `pca`.

    Examples
    --------
    >>> import batchpca as bp
    >>> metrics = bp.quality_metrics([1.0, 4.0, 2.0, 1.0], 2)
    >>> metrics.explained_variance_ratio, float(metrics.noise_variance)
    (array([0.5 , 0.25]), 1.0)
    """
    raises = raises_on_invalid(on_invalid)
    spectra = Spectra(eigenvalues, n_features, total_variance, dtype, backend)
    spectra.check_labels(n_components=n_components, n_samples=n_samples)
    length = spectra.longest
    selection = select(
        n_components, spectra.shape, spectra.lengths, length, spectra.precision.epsilon
    )
    check_available(selection, spectra.lengths, "the number of eigenvalues")
    if selection.rule or n_samples is not None or rng is not None:
        spectra.use_rule(selection.rule, n_samples, rng)

    def run(selection: Selection, in_full: bool) -> Outputs:
        return spectra.run(selection, summary.QUALITY if in_full else ())

    with spectra.origin.working():
        outputs = summary.run_selected(
            run, selection, spectra.shape, 48 * length, raises, spectra.where
        )
        return assemble_metrics(outputs.arrays, spectra.shape, spectra.backend_used, spectra.origin)


def quality_curve(
    eigenvalues: Any,
    *,
    n_features: Any = None,
    total_variance: Any = None,
    dtype: Any = None,
    on_invalid: str = "raise",
    backend: str = "auto",
) -> QualityCurve:
    """Return the cumulative ratio and the noise variance for every k; entry j is for k = j + 1.

    The parameters are those of `quality_metrics`.

    Examples
    --------
    >>> import batchpca as bp
    >>> bp.quality_curve([4.0, 3.0, 1.0]).noise_variance
    array([2., 1., 0.])
    """
    raises = raises_on_invalid(on_invalid)
    spectra = Spectra(eigenvalues, n_features, total_variance, dtype, backend)
    with spectra.origin.working():
        outputs = spectra.run(Selection(spectra.lengths), ("cumulative", "noise_curve"))
        if raises:
            outputs.raise_if_invalid(spectra.shape, spectra.where)
        return assemble_curve(outputs.arrays, spectra.shape, spectra.backend_used, spectra.origin)


def effective_rank(
    eigenvalues: Any, *, dtype: Any = None, on_invalid: str = "raise", backend: str = "auto"
) -> Array:
    """Return exp(-sum r ln r) over each spectrum's explained variance ratios r.

    The parameters are those of `quality_metrics`.

    Examples
    --------
    >>> import batchpca as bp
    >>> float(bp.effective_rank([3.0, 3.0, 0.0]))
    2.0
    """
    return _measured(eigenvalues, True, dtype, on_invalid, backend)


def participation_ratio(
    eigenvalues: Any, *, dtype: Any = None, on_invalid: str = "raise", backend: str = "auto"
) -> Array:
    """Return 1 / sum r^2 over each spectrum's explained variance ratios r.

    The parameters are those of `quality_metrics`.

    Examples
    --------
    >>> import batchpca as bp
    >>> float(bp.participation_ratio([3.0, 3.0, 0.0]))
    2.0
    """
    return _measured(eigenvalues, False, dtype, on_invalid, backend)


def _measured(
    eigenvalues: Any, is_effective_rank: bool, dtype: Any, on_invalid: str, backend: str
) -> Array:
    raises = raises_on_invalid(on_invalid)
    # A measure is at most p, so float32 holds it even where it could not hold the total variance.
    spectra = Spectra(eigenvalues, None, None, FLOAT64, backend)
    dtype = choose_precision(spectra.dtype, dtype).dtype
    with spectra.origin.working():
        outputs = spectra.measure(is_effective_rank, dtype)
        if raises:
            outputs.raise_if_invalid(spectra.shape, spectra.where)
        return spectra.origin.export(outputs.arrays["measure"].reshape(spectra.shape)[()])
