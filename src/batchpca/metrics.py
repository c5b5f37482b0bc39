"""Quality metrics from eigenvalues."""

from typing import Any

from batchpca.arguments import raises_on_invalid
from batchpca.arrays import Array
from batchpca.assembly import assemble_curve, assemble_metrics, unflattened
from batchpca.plans import plan_for
from batchpca.reducing import Measuring, Question, Reducing
from batchpca.results import QualityCurve, QualityMetrics
from batchpca.selection import Selection, check_available, select
from batchpca.spectra import Spectra
from batchpca.summary import QUALITY, Run, Selecting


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
    spectra = Spectra(eigenvalues)
    arguments = n_components, n_samples, rng, on_invalid, n_features, total_variance, dtype, backend
    selecting = plan_for(_plan_metrics, (spectra,), spectra.signature, arguments)
    with spectra.origin.working():
        return assemble_metrics(selecting.run(spectra), spectra.shape, spectra.origin)


def _plan_metrics(
    spectra: Spectra, n_components: Any, n_samples: Any, rng: Any, on_invalid: Any, *options: Any
) -> Selecting:
    raises, question = raises_on_invalid(on_invalid), Question(spectra, *options)
    spectra.check_labels(n_components=n_components, n_samples=n_samples)
    length, epsilon = question.longest, question.precision.epsilon
    selection = select(n_components, spectra.shape, spectra.lengths, length, epsilon)
    check_available(selection, spectra.lengths, "the number of eigenvalues")
    if selection.rule or n_samples is not None or rng is not None:
        question.use_rule(selection.rule, n_samples, rng)

    def plan(selection: Selection, in_full: bool) -> Run:
        return Reducing(question, selection, QUALITY if in_full else ()).run

    return Selecting(plan, selection, question.count, 48 * length, raises)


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
    spectra = Spectra(eigenvalues)
    arguments = on_invalid, n_features, total_variance, dtype, backend
    raises, reducing = plan_for(_plan_curve, (spectra,), spectra.signature, arguments)
    with spectra.origin.working():
        outputs = reducing.run(spectra)
        if outputs.has_invalid and raises:
            raise outputs.error(spectra.shape, spectra.where)
        return assemble_curve(outputs, spectra.shape, spectra.origin)


def _plan_curve(spectra: Spectra, on_invalid: Any, *options: Any) -> tuple[bool, Reducing]:
    raises, question = raises_on_invalid(on_invalid), Question(spectra, *options)
    return raises, Reducing(question, Selection(spectra.lengths), ("cumulative", "noise_curve"))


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
    return _measured(eigenvalues, on_invalid, True, dtype, backend)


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
    return _measured(eigenvalues, on_invalid, False, dtype, backend)


def _measured(eigenvalues: Any, *arguments: Any) -> Array:
    spectra = Spectra(eigenvalues)
    raises, measuring = plan_for(_plan_measure, (spectra,), spectra.signature, arguments)
    with spectra.origin.working():
        outputs = measuring.run(spectra)
        if outputs.has_invalid and raises:
            raise outputs.error(spectra.shape, spectra.where)
        return spectra.origin.export(unflattened(outputs.arrays["measure"], spectra.shape))


def _plan_measure(spectra: Spectra, on_invalid: Any, *options: Any) -> tuple[bool, Measuring]:
    return raises_on_invalid(on_invalid), Measuring(spectra, *options)
