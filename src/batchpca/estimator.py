"""A replacement for `sklearn.decomposition.PCA`."""

import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

import batchpca as bp
from batchpca.arrays import Array
from batchpca.extras import require
from batchpca.numerics.model import Fit, model_for
from batchpca.origin import Origin
from batchpca.projection import Projection
from batchpca.results import fit_of
from batchpca_kernels.records import Operation

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from scipy.sparse import issparse
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import validate_data

from batchpca.estimator_input import as_table, check_frame_digits

__all__ = ["PCA"]

# A plain matrix product gives the scores unless its terms are this many times their deviation.
_MOST_CANCELLATION = 1e3
# On a longer table that is this narrow, batchpca's kernels beat that product.
_KERNEL_ENTRIES, _KERNEL_FEATURES = 2**23, 16
# `fit` keeps the moments, from which `partial_fit` goes on, while they take at most 512 KB.
_MOST_KEPT_FEATURES = 256
# Up to this size a copy of the table is quicker, and stands in for them until they are needed.
_MOST_KEPT_ENTRIES = 2**17
_SOLUTION = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "_float64",
    "_deviations",
    "_round_off",
)


class PCA(decomposition.PCA):
    """Principal component analysis with scikit-learn's interface and batchpca's arithmetic.

    Parameters
    ----------
    n_components : int, float or "mle", optional
        None keeps min(n, p), and 0 keeps none. A fraction keeps the fewest components whose
        cumulative ratio reaches it.
    whiten : bool
        Scale each score to variance 1. That of a component at round-off level is 0.
    copy : bool
        Has no effect: the input is never modified.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}
        Checked, and without effect: batchpca chooses the solver. So are `tol`, `iterated_power`,
        `n_oversamples`, `power_iteration_normalizer` and `random_state`.

    Attributes
    ----------
    components_ : array of shape (k, p)
        Rows of unit length, whose largest entry is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : array of shape (k,)
        The largest eigenvalues, their shares of the total, and the roots of n - 1 times them.
    mean_ : array of shape (p,)
        Of each column.
    noise_variance_ : float
        The mean of the other p - k eigenvalues.
    n_components_, n_samples_, n_features_in_ : int
        k, n and p.
    feature_names_in_ : array of shape (p,)
        Only after a fit to a data frame whose column names are strings.

    Examples
    --------
    >>> from batchpca.estimator import PCA
    >>> PCA(1).fit([[2.0, 0.0], [-2.0, 0.0], [0.0, 1.0], [0.0, -1.0]]).explained_variance_ratio_
    array([0.8])
    """

    # Users store fitted estimators, so every attribute is a plain array, number or dict of them,
    # and a release that changes one must still read the old state.

    # Spelled out, so that a parameter which scikit-learn adds is not ignored in silence.
    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model to the rows of `X`, forgetting any earlier ones. `y` is ignored."""
        self._fit_table(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        """Fit the model to the rows of `X`, and return their scores. `y` is ignored."""
        return self._scores(self._fit_table(X))

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add the rows of `X` to the earlier ones, and fit the model to all. `y` is ignored.

        The estimator stays unfitted until there are enough rows for `n_components`, and they
        vary. After an error nothing has been added.
        """
        self._check_parameters()
        moments = self._moments_so_far()
        table = self._read(X, reset=not moments.n_samples)
        k, p = self.n_components, table.shape[1]
        # `pca` refuses a count above p, for which no number of rows would do.
        needed = p if k == "mle" else k if isinstance(k, int | np.integer) and k <= p else 0
        try:
            if moments.update(table).n_samples < max(needed, 2):
                self._forget(*_SOLUTION)
            else:
                self._solve(moments)
        except bp.InvalidInputError as error:
            self._check_finite(table)
            if error.status != bp.Status.NO_VARIANCE:
                raise
        self._forget("_rows")
        self._moments = moments.__getstate__()
        return self

    def transform(self, X: Any) -> Array:
        """Return the scores of the rows, `(m, k)`."""
        self._check_fitted()
        return self._scores(self._read(X, reset=False))

    def inverse_transform(self, X: Any) -> Array:
        """Return the rows, `(m, p)`, that have the scores `X`."""
        self._check_fitted()
        scores = as_table(X, self, least_columns=0)
        self._check_finite(scores)
        if scores.shape[1] != len(self.components_):
            raise ValueError(
                f"X has {scores.shape[1]} columns, but must hold the scores of "
                f"{len(self.components_)} components."
            )
        if issparse(scores):
            scores = scores.toarray()
        if self.whiten:
            scores = scores * np.sqrt(self.explained_variance_)
        return self._project(scores, Operation.ROWS)

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under the Gaussian of `get_covariance`."""
        self._check_fitted()
        table = self._read(X, reset=False)
        likelihoods = self._project(table, Operation.LIKELIHOODS)
        self._check_finite(table, likelihoods)
        return likelihoods

    def score(self, X: Any, y: Any = None) -> float:
        """Return the mean log-likelihood of the rows. `y` is ignored."""
        return float(self.score_samples(X).mean(dtype=np.float64))

    def get_covariance(self) -> Array:
        """Return the matrix with the explained variances on the kept axes, and noise elsewhere."""
        self._check_fitted()
        return self._matrix_with(self.explained_variance_, self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`; a variance below round-off counts as that."""
        self._check_fitted()
        fit = self._as_fit(np.newaxis)
        model = model_for(fit, Operation.LIKELIHOODS, False, False, self._round_off)
        return self._matrix_with(model.weights[0] ** 2, model.noise_weight[0] ** 2)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if state.pop("_rows", None) is not None:
            state["_moments"] = self._moments_so_far().__getstate__()
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.array_api_support = False
        tags.input_tags.sparse = True
        return tags

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            advice = "call fit or partial_fit first"
            if seen := self._moments_so_far().n_samples:
                advice = (
                    f"its {seen} rows are too few for n_components={self.n_components!r}, or do "
                    "not vary, so give partial_fit more"
                )
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet; {advice}."
            )

    def _check_parameters(self) -> None:
        # scikit-learn's check takes a third as long as a small PCA; the usual call can skip it.
        k, defaults = self.n_components, PCA.__init__.__kwdefaults__ or {}
        is_count = k is None or (type(k) is int and k >= 0)
        if not is_count or any(getattr(self, name) is not defaults[name] for name in defaults):
            self._validate_params()

    def _read(self, X: Any, reset: bool) -> Array:
        """Return `X` as a table, having recorded its columns or compared them with the fit's."""
        table = as_table(X, self)
        if hasattr(X, "columns"):
            check_frame_digits(X, table)
            validate_data(self, X, reset=reset, skip_check_array=True)
        elif reset:
            self._forget("feature_names_in_")
            self.n_features_in_ = table.shape[1]
        elif hasattr(self, "feature_names_in_") or table.shape[1] != self.n_features_in_:
            validate_data(self, table, reset=False, skip_check_array=True)
        return table

    def _check_finite(self, table: Array, outputs: Array = ()) -> None:
        """Refuse NaN and infinity. They show in a row's output, which is quicker to read."""
        if not np.size(outputs) or not np.isfinite(outputs).all():
            assert_all_finite(table, estimator_name=type(self).__name__, input_name="X")

    def _forget(self, *names: str) -> None:
        for name in names:
            self.__dict__.pop(name, None)

    def _moments_so_far(self) -> bp.Moments:
        moments = bp.Moments()
        if hasattr(self, "_rows"):
            moments.update(self._rows)
        elif hasattr(self, "_moments"):
            moments.__setstate__(self._moments)
        elif self.__sklearn_is_fitted__():
            raise ValueError(
                f"partial_fit cannot go on from a fit to {self.n_features_in_} features, since fit "
                f"keeps the moments of at most {_MOST_KEPT_FEATURES}; give every chunk, the first "
                "too, to partial_fit of a new estimator."
            )
        return moments

    def _fit_table(self, X: Any) -> Array:
        self._check_parameters()
        self._forget(*_SOLUTION, "_rows", "_moments")
        table = self._read(X, reset=True)
        n, p = table.shape
        if n == 1:
            raise ValueError("X has 1 sample, but a variance needs at least 2.")
        try:
            if p > _MOST_KEPT_FEATURES:
                self._solve(table)
            elif n * p <= _MOST_KEPT_ENTRIES:
                self._solve(table)
                self._rows = table.copy()
            else:
                moments = bp.Moments().update(table)
                self._solve(moments)
                self._moments = moments.__getstate__()
        except bp.InvalidInputError:
            self._check_finite(table)
            raise
        return table

    def _solve(self, data: Any) -> None:
        # To `pca` the integer 0 means all, and a count in an array means itself.
        result = bp.pca(data, np.array(0) if self.n_components == 0 else self.n_components)
        assert result.n_samples is not None
        self.n_samples_ = int(result.n_samples)
        self.n_components_ = int(result.n_components)
        # Copies, since users change these in place, for instance to flip a sign.
        self.components_ = result.components.copy()
        self.mean_ = result.mean.copy()
        self.explained_variance_ = result.explained_variance.copy()
        self.explained_variance_ratio_ = result.explained_variance_ratio.copy()
        self.singular_values_ = np.sqrt(self.explained_variance_) * math.sqrt(self.n_samples_ - 1)
        self.noise_variance_ = result.noise_variance
        fit, self._round_off = fit_of(result)
        self._deviations, self._float64 = fit.deviations, {}
        if self.components_.dtype != fit.components.dtype:
            self._float64 = {"components_": fit.components, "mean_": fit.mean}
        if fit.mean_low.size:
            self._float64["mean_low"] = fit.mean_low

    def _precise(self, name: str) -> Array:
        """Return an attribute as it was before rounding to float32, unless it has been changed."""
        public, exact = getattr(self, name), self._float64.get(name)
        is_current = exact is not None and np.array_equal(exact.astype(np.float32), public)
        return exact if is_current else np.asarray(public, np.float64)

    def _as_fit(self, leading: Any) -> Fit:
        arrays = (
            self._precise("components_"),
            self._precise("mean_"),
            self._deviations,
            self.explained_variance_,
            self.noise_variance_,
            len(self.components_),
            self._float64.get("mean_low", np.empty(0)),
        )
        return Fit._make(np.asarray(array)[leading] for array in arrays)

    def _project(self, table: Array, operation: Operation) -> Array:
        whiten = self.whiten and operation == Operation.SCORES
        projection = Projection(self._as_fit(...), operation, whiten, False, self._round_off)
        return projection.apply(table, Origin())

    def _scores(self, table: Array) -> Array:
        axes, spread = self.components_, np.sqrt(self.explained_variance_)
        terms = abs(axes) @ (abs(self.mean_) + self._deviations)
        is_for_kernels = table.size > _KERNEL_ENTRIES and table.shape[1] <= _KERNEL_FEATURES
        if not is_for_kernels and (terms < _MOST_CANCELLATION * spread).all():
            if table.dtype.kind != "f":
                axes = axes.astype(np.float64, copy=False)
            # With a column-major result, BLAS and the subtraction both get long runs.
            with np.errstate(invalid="ignore"):
                scores = (axes @ table.T).T
            scores -= axes @ self.mean_
            if self.whiten:
                scores /= spread
        else:
            scores = self._project(table, Operation.SCORES)
        self._check_finite(table, scores[:, :1])
        return scores

    def _matrix_with(self, on_axes: Array, elsewhere: float) -> Array:
        """Return the symmetric matrix with these eigenvalues on the components and off them."""
        axes = self._precise("components_")
        scaled = axes * np.sqrt(on_axes, dtype=np.float64)[:, None]
        matrix = scaled.T @ scaled + elsewhere * (np.eye(axes.shape[1]) - axes.T @ axes)
        return matrix.astype(self.components_.dtype, copy=False)
