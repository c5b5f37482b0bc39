import inspect
import io
import pickle

import numpy as np
import pandas
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import datasets, decomposition
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from batchpca.estimator import PCA

FITTED = [
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "singular_values_",
    "mean_",
    "noise_variance_",
    "n_components_",
    "n_samples_",
    "n_features_in_",
]
IRIS, SPECIES = datasets.load_iris(return_X_y=True)
IRIS.setflags(write=False)
NAMES = ["a", "b", "c", "d"]


def table(n, p, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, p)) @ (np.eye(p) + rng.random((p, p))) + 3


def assert_same_fit(found, expected, tolerance=1e-9):
    for name in FITTED:
        wanted = getattr(expected, name)
        assert_allclose(getattr(found, name), wanted, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("estimator", [PCA(), PCA(1, whiten=True)], ids=repr)
def test_scikit_learns_checks(estimator):
    outcomes = estimator_checks.check_estimator(estimator, on_skip=None)
    assert {o["check_name"] for o in outcomes if o["status"] != "passed"} <= {
        "check_array_api_input"
    }


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_global_output_transform_pandas",
        "check_param_validation",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
    ],
)
def test_the_checks_that_scikit_learn_keeps_for_its_own_estimators(name):
    getattr(estimator_checks, name)("PCA", PCA())


def test_the_parameters_are_scikit_learns():
    def described(kind):
        return [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]

    assert described(PCA) == described(decomposition.PCA)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("k", [None, 1, 3, np.int64(2), 0.9, "mle"])
@pytest.mark.parametrize("X", [IRIS, table(300, 12), (table(50, 5) * 9).astype(int)])
def test_agrees_with_scikit_learn(X, k, whiten):
    ours = PCA(k, whiten=whiten).fit(X)
    theirs = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(X)
    assert_same_fit(ours, theirs)
    scores = theirs.transform(X)
    assert_allclose(ours.transform(X), scores, atol=1e-9)
    assert_allclose(clone(ours).fit_transform(X), scores, atol=1e-9)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)
    # scikit-learn's Gaussian changes with `whiten`; the data's distribution does not.
    theirs.set_params(whiten=False)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X))
    assert ours.score(X) == pytest.approx(theirs.score(X))


@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "arpack", "randomized"])
def test_the_solver_parameters_change_nothing(solver):
    X = IRIS.copy()
    fitted = PCA(2, svd_solver=solver, tol=0.5, iterated_power=0, random_state=3, copy=False).fit(X)
    assert_same_fit(fitted, PCA(2).fit(IRIS), 0)
    assert_array_equal(X, IRIS)


@pytest.mark.parametrize(
    "bad",
    [{"n_components": k} for k in (-1, 1.0, 5, "kaiser", [1])]
    + [{"svd_solver": "lu"}, {"tol": -1.0}, {"whiten": "yes"}, {"n_oversamples": 0}],
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        PCA(**bad).fit(IRIS)


def test_the_noise_of_a_wide_table_is_spread_over_all_other_directions():
    X = table(6, 20)
    fitted = PCA(2).fit(X)
    assert fitted.noise_variance_ == pytest.approx(np.linalg.eigvalsh(np.cov(X.T))[:-2].mean())
    assert np.trace(fitted.get_covariance()) == pytest.approx(X.var(axis=0, ddof=1).sum())
    gaussian = stats.multivariate_normal(X.mean(axis=0), fitted.get_covariance())
    assert_allclose(fitted.score_samples(X), gaussian.logpdf(X))


def test_zero_components_keeps_none():
    ours, theirs = PCA(0).fit(IRIS), decomposition.PCA(0).fit(IRIS)
    assert_same_fit(ours, theirs)
    assert ours.transform(IRIS).shape == (150, 0)
    assert_allclose(ours.inverse_transform(ours.transform(IRIS[:1])), [IRIS.mean(axis=0)])
    assert_allclose(ours.score_samples(IRIS), theirs.score_samples(IRIS))
    assert_allclose(ours.get_precision(), theirs.get_precision())


def test_a_fraction_that_is_reached_exactly_needs_no_more():
    assert PCA(0.8).fit([[2.0, 0.0], [-2.0, 0.0], [0.0, 1.0], [0.0, -1.0]]).n_components_ == 1


@pytest.mark.parametrize(("X", "cause"), [(np.ones((9, 4)), "no variance"), (IRIS[:1], "1 sample")])
def test_data_without_a_variance_is_refused_and_leaves_no_stale_fit(X, cause):
    estimator = PCA().fit(IRIS)
    with pytest.raises(ValueError, match=cause):
        estimator.fit(X)
    with pytest.raises(NotFittedError):
        estimator.transform(IRIS)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("k", [0, 1, 5])
@pytest.mark.parametrize("method", ["fit", "transform", "score_samples"])
@pytest.mark.parametrize("n", [3, 3000])
def test_a_bad_entry_is_refused_also_where_its_loading_is_zero(method, k, bad, n):
    estimator = PCA(k).fit(np.c_[IRIS, np.zeros(150)])
    X = table(n + 5, 5)
    X[-1, -1] = bad
    with pytest.raises(ValueError, match=r"contains (NaN|infinity)"):
        getattr(estimator, method)(X)


def test_masked_entries_are_not_read_as_data():
    with pytest.raises(ValueError, match="masked"):
        PCA().fit(np.ma.masked_greater(IRIS, 7))


def test_scores_of_the_wrong_width_are_refused():
    with pytest.raises(ValueError, match=r"4 columns.*2 components"):
        PCA(2).fit(IRIS).inverse_transform(IRIS)


def test_far_from_the_origin():
    near = np.round(table(500, 3) * 64) / 64
    near -= near[0]
    far = PCA().fit(near + 1.7e9)
    assert_allclose(far.explained_variance_, np.linalg.eigvalsh(np.cov(near.T))[::-1], rtol=1e-12)
    expected = (near - (far.mean_ - 1.7e9)) @ far.components_.T
    assert_allclose(far.transform(near + 1.7e9), expected, atol=1e-12)


def test_a_component_at_round_off_level_is_whitened_to_zero():
    X = np.c_[IRIS, IRIS[:, 0] + IRIS[:, 1]]
    fitted = PCA(whiten=True).fit(X)
    assert_allclose(fitted.transform(X).std(axis=0, ddof=1), [1, 1, 1, 1, 0])
    assert_allclose(fitted.inverse_transform(fitted.transform(X)), X)
    assert np.isfinite(fitted.get_precision()).all()
    assert np.isfinite(fitted.score(X))


@pytest.mark.parametrize("offset", [0, 1e6])
def test_float32_keeps_its_type_and_its_accuracy(offset):
    X = (table(400, 4) * [1e5, 1, 1, 1] + offset).astype(np.float32)
    single, double = PCA(2).fit(X), PCA(2).fit(X.astype(float))
    for method in "transform", "score_samples":
        found = getattr(single, method)(X)
        assert found.dtype == np.float32
        assert_allclose(found, getattr(double, method)(X), rtol=1e-3, atol=1e-3)
    others = single.get_covariance(), single.get_precision(), single.singular_values_
    assert {array.dtype for array in others} == {np.dtype(np.float32)}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("offset", [0, 1e4])
def test_changed_components_are_followed(dtype, offset):
    X = (IRIS + offset).astype(dtype)
    fitted = PCA(2).fit(X)
    before = fitted.transform(X)
    fitted.components_[1] *= -1
    assert_allclose(fitted.transform(X), before * [1, -1], atol=1e-5)


@pytest.mark.parametrize("library", [pandas, polars])
def test_data_frames(library):
    frame = library.DataFrame(dict(zip(NAMES, IRIS.T, strict=True)))
    if not hasattr(decomposition.PCA().fit(frame), "feature_names_in_"):
        pytest.skip("this scikit-learn cannot read the column names of this version of polars")
    fitted = PCA(2).set_output(transform=library.__name__).fit(frame)
    scores = fitted.transform(frame)
    assert isinstance(scores, library.DataFrame)
    assert list(scores.columns) == ["pca0", "pca1"]
    assert list(fitted.feature_names_in_) == NAMES
    assert_allclose(scores.to_numpy(), decomposition.PCA(2).fit_transform(IRIS), atol=1e-9)
    with pytest.raises(ValueError, match="same order"):
        fitted.transform(frame[NAMES[::-1]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        fitted.transform(IRIS)
    assert not hasattr(fitted.fit(IRIS), "feature_names_in_")


def test_grid_search_over_a_pipeline():
    def scores(kind):
        pipeline = make_pipeline(StandardScaler(), kind(), LinearDiscriminantAnalysis())
        grid = {"pca__n_components": [1, 2, 0.99], "pca__whiten": [False, True]}
        return GridSearchCV(pipeline, grid, cv=3).fit(IRIS, SPECIES).cv_results_["mean_test_score"]

    assert_allclose(scores(PCA), scores(decomposition.PCA))


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
@pytest.mark.parametrize("shape", [(60, 8), (20, 300), (5000, 40)])
@pytest.mark.parametrize("k", [3, 0.5])
def test_sparse_input_gives_the_dense_answer(kind, shape, k):
    X = table(*shape) * (np.random.default_rng(1).random(shape) < 0.2)
    dense, fitted = PCA(k, whiten=True).fit(X), PCA(k, whiten=True)
    scores = fitted.fit_transform(kind(X))
    assert_same_fit(fitted, dense, 1e-7)
    assert type(scores) is np.ndarray
    assert_allclose(
        scores, decomposition.PCA(k, whiten=True, svd_solver="full").fit_transform(X), atol=1e-6
    )
    assert_allclose(fitted.score_samples(kind(X)), dense.score_samples(X))
    assert_allclose(
        fitted.inverse_transform(kind(scores)), dense.inverse_transform(scores), atol=1e-6
    )
    X[1, 1] = np.nan
    for method in fitted.transform, fitted.fit:
        with pytest.raises(ValueError, match="contains NaN"):
            method(kind(X))


def test_a_large_frame_of_sparse_columns_is_not_made_dense(monkeypatch):
    X = table(2000, 40) * (np.random.default_rng(1).random((2000, 40)) < 0.1)
    frame = pandas.DataFrame(X).astype(pandas.SparseDtype(float, 0))
    monkeypatch.delattr(pandas.core.generic.NDFrame, "__array__")
    assert_same_fit(PCA(2).fit(frame), PCA(2).fit(X))


@pytest.mark.parametrize("k", [None, 0, 3, 0.9, "mle"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
def test_chunks_give_the_fit_of_the_whole_table(k, kind):
    X, estimator = table(200, 6), PCA(k)
    for chunk in np.split(X, [1, 2, 4, 50, 51]):
        estimator.partial_fit(kind(chunk))
    assert_same_fit(estimator, decomposition.PCA(k, svd_solver="full").fit(X))


@pytest.mark.parametrize("n", [3, 100, 30_000])
@pytest.mark.parametrize("is_stored", [False, True])
def test_partial_fit_goes_on_from_fit(n, is_stored):
    X = table(n + 50, 6)
    first = X[:n].copy()
    estimator = PCA(2).fit(first)
    first[:] = 0
    if is_stored:
        estimator = pickle.loads(pickle.dumps(estimator))
    assert_same_fit(estimator.partial_fit(X[n:]), decomposition.PCA(2, svd_solver="full").fit(X))


def test_fit_forgets_earlier_chunks():
    estimator = PCA(2).partial_fit(table(9, 4)).fit(IRIS[:70]).partial_fit(IRIS[70:])
    assert_same_fit(estimator, decomposition.PCA(2).fit(IRIS))


def test_partial_fit_does_not_drop_the_rows_of_a_wide_fit():
    X = table(10, 257)
    with pytest.raises(ValueError, match="257 features"):
        PCA(2).fit(X).partial_fit(X)


@pytest.mark.parametrize("start", [IRIS[:2], np.ones((5, 4))])
def test_rows_that_cannot_be_fitted_yet_are_kept(start):
    estimator = PCA(3).partial_fit(start)
    with pytest.raises(NotFittedError, match=f"{len(start)} rows"):
        estimator.transform(IRIS)
    assert_same_fit(estimator.partial_fit(IRIS), decomposition.PCA(3).fit(np.r_[start, IRIS]))


@pytest.mark.parametrize(
    ("chunk", "k", "cause"),
    [(IRIS * np.nan, 2, "NaN"), (IRIS[:, :3], 2, "3 features"), (IRIS, 5, "at most 4")],
)
def test_a_refused_chunk_adds_nothing(chunk, k, cause):
    estimator = PCA(2).partial_fit(IRIS[:70])
    with pytest.raises(ValueError, match=cause):
        estimator.set_params(n_components=k).partial_fit(chunk)
    estimator.set_params(n_components=2).partial_fit(IRIS[70:])
    assert_same_fit(estimator, decomposition.PCA(2).fit(IRIS))


def test_a_tall_table_in_mixed_units_keeps_its_small_components():
    X = table(40_000, 4) * [1e-5, 1e5, 1, 1e3]
    assert_allclose(np.cov(PCA(whiten=True).fit_transform(X).T), np.eye(4), atol=1e-8)


def test_a_long_narrow_table():
    X = table(2**21 + 1, 4)
    fitted = PCA(2, whiten=True).fit(X)
    expected = (X[-9:] - X.mean(axis=0)) @ fitted.components_.T / fitted.explained_variance_**0.5
    assert_allclose(fitted.transform(X)[-9:], expected, atol=1e-9)


def test_a_pickle_does_not_hold_the_rows():
    assert len(pickle.dumps(PCA(2).fit(table(10_000, 4)))) < 5_000


class RecordingUnpickler(pickle.Unpickler):
    def __init__(self, stored):
        super().__init__(io.BytesIO(stored))
        self.names = set()

    def find_class(self, module, name):
        self.names.add(f"{module}.{name}")
        return super().find_class(module, name)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_pickle_holds_only_plain_arrays_and_numbers(method, dtype):
    frame = pandas.DataFrame(IRIS.astype(dtype), columns=NAMES)
    fitted = getattr(PCA(2, whiten=True), method)(frame)
    scores = fitted.transform(frame)
    unpickler = RecordingUnpickler(pickle.dumps(fitted))
    assert_array_equal(unpickler.load().transform(frame), scores)
    assert {n for n in unpickler.names if not n.startswith("numpy")} == {"batchpca.estimator.PCA"}


def test_the_state_of_release_0_1_still_works():
    """Never edit this state: users have stored ones like it."""
    rows = np.float32([[3, 1], [-1, 1], [1, 2], [1, 0]])
    moments = {
        "format": 1, "weight": np.array([4.0]), "pairs": np.array([0.75]), "last": np.array([0.0]),
        "high": np.array([[3.0, 1.0]]), "low": np.array([[-2.0, 0.0]]),
        "matrix": np.array([[[2.0, 0.0], [0.0, 0.5]]]), "units": np.ones(2),
        "n_rows": 4, "n_present": 4, "n_samples": 4, "is_float32": True,
    }  # fmt: skip
    state = {
        "n_components": 1, "copy": True, "whiten": False, "svd_solver": "auto", "tol": 0.0,
        "iterated_power": "auto", "n_oversamples": 10, "power_iteration_normalizer": "auto",
        "random_state": None, "n_features_in_": 2, "n_samples_": 4, "n_components_": 1,
        "components_": np.float32([[1, 0]]), "mean_": np.float32([1, 1]),
        "explained_variance_": np.float32([8 / 3]), "explained_variance_ratio_": np.float32([0.8]),
        "singular_values_": np.float32([8**0.5]), "noise_variance_": np.float32(2 / 3),
        "_deviations": np.sqrt([8 / 3, 2 / 3]), "_round_off": 5.861977570020827e-14,
        "_float64": {"components_": np.array([[1.0, 0.0]]), "mean_": np.ones(2)},
        "_moments": moments,
    }  # fmt: skip
    stored, reference = PCA.__new__(PCA), decomposition.PCA(1).fit(rows)
    stored.__setstate__(state)
    assert_allclose(stored.transform(rows), [[2], [-2], [0], [0]])
    assert_allclose(stored.score_samples(rows), reference.score_samples(rows), rtol=1e-5)
    assert_same_fit(stored.partial_fit(rows * 2), reference.fit(np.r_[rows, rows * 2]), 1e-5)


TICKS = np.random.default_rng(0).integers(0, 100, 50)
NANOSECONDS = 1_700_000_000_000_000_000 + TICKS


@pytest.mark.parametrize(
    "make",
    [
        pandas.DataFrame,
        polars.DataFrame,
        pyarrow.table,
        lambda columns: pandas.DataFrame(columns).convert_dtypes(),
    ],
)
def test_a_frame_whose_integers_would_lose_digits_is_refused(make):
    other = np.sqrt(np.arange(50))
    fitted = PCA().fit(make({"x": other, "t": TICKS}))
    assert_allclose(fitted.explained_variance_.sum(), TICKS.var(ddof=1) + other.var(ddof=1))
    for method in PCA().fit, PCA().partial_fit, fitted.transform, fitted.score_samples:
        with pytest.raises(TypeError, match=r"Column 't' of X holds exact numbers of 2\*\*53"):
            method(make({"x": other, "t": NANOSECONDS}))


@pytest.mark.parametrize("kind", ["frame", "list", "memmap"])
def test_a_table_of_integers_keeps_its_digits(kind):
    table = NANOSECONDS[:, None]
    table = {
        "frame": pandas.DataFrame(table),
        "list": table.tolist(),
        "memmap": table.view(np.memmap),
    }[kind]
    assert_allclose(PCA().fit(table).explained_variance_, [TICKS.var(ddof=1)], 1e-12)


def test_timestamps_keep_their_digits_in_the_scores():
    small = np.random.default_rng(0).integers(1000, size=(40, 3))
    late = small + 1_700_000_000_000_000_077
    stored = pickle.loads(pickle.dumps(PCA(2).fit(late)))
    assert_allclose(stored.transform(late), PCA(2).fit_transform(small), atol=1e-9)
