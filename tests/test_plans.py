"""A call that finds the plan of an earlier one must do just what it would do without."""

import contextlib
import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import batchpca as bp
from batchpca import plans
from batchpca.results import fields_of

pytestmark = pytest.mark.usefixtures("cpu_engine")

LABELS = np.arange(48) % 4
BATCHES = {
    "table": lambda X: X,
    "stack": lambda X: X.reshape(4, 12, 5),
    "wide": lambda X: X.reshape(12, 4, 5),
    "grid": lambda X: X.reshape(2, 3, 8, 5).swapaxes(0, 1),
    "list": lambda X: [X[:9], X[9:30], X[30:]],
    "covariances": lambda X: bp.covariances(X.reshape(4, 12, 5).mT @ X.reshape(4, 12, 5), 12),
    "rolling": lambda X: bp.rolling(X, 10),
    "long windows": lambda X: bp.rolling(X, 20),
    "expanding": lambda X: bp.expanding(X, 10),
    "ewm": lambda X: bp.ewm(X, 4, 10),
    "groups": lambda X: bp.groups(X, LABELS),
    "subsets": lambda X: bp.subsets(X, np.argsort(X[:, 0]).reshape(4, 12)),
    "bootstrap": lambda X: bp.bootstrap(X, 5, rng=int(abs(X[0, 0]))),
    "Moments": lambda X: bp.Moments().update(X),
}


@pytest.fixture(autouse=True)
def bound_kernels_keep_their_dtypes(monkeypatch):
    """A bound kernel looks only at its first array, and would misread any other that changed."""
    from batchpca_kernels.cpu.compiler import Kernel

    bind = Kernel.bind

    def checked(kernel, *first):
        bound, seen = bind(kernel, *first), {}

        def call(*rest):
            dtypes = [getattr(argument, "dtype", type(argument)) for argument in rest]
            assert seen.setdefault(dtypes[0], dtypes) == dtypes
            bound(*rest)

        return call

    monkeypatch.setattr(Kernel, "bind", checked)


def table(seed, dtype=np.float64):
    return (100 * np.random.default_rng(seed).standard_normal((48, 5))).astype(dtype)


def assert_same(found, expected):
    if isinstance(expected, np.ndarray | np.generic):
        assert_array_equal(found, expected, strict=True)
    else:
        for name, value in fields_of(expected).items():
            assert_array_equal(fields_of(found)[name], value, strict=True)


def assert_independent(calls):
    """Each call gives the same after all the others, and on its own."""
    found = [call() for call in calls for _ in range(2)]
    for i, call in enumerate(calls):
        plans._kept.clear()
        expected = call()
        assert_same(found[2 * i], expected)
        assert_same(found[2 * i + 1], expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int64])
@pytest.mark.parametrize("k", [2, None, 0.8, "kaiser", "gavish-donoho"])
@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
def test_other_numbers_give_their_own_result(make, k, dtype):
    tables = [table(0, dtype), table(1, dtype) * [1, 10**4, 1, 1, 1], table(2, dtype)]
    tables = [X.astype(dtype) for X in tables]
    assert_independent([lambda X=X: bp.pca(make(X), k) for X in tables])


def test_every_argument_counts():
    X = table(0).reshape(4, 12, 5)
    options = [
        *({"n_components": k} for k in (1, 2, 0.5, np.float32(0.5), "mle", None)),
        *({"ddof": 0}, {"center": False}, {"standardize": True}, {"dtype": np.float32}),
        *({"weights": np.arange(12) % step} for step in (2, 3)),
        {"weights": np.arange(12)[::-1] % 3},
        {"n_components": 2, "keep_spectrum": True},
    ]
    assert_independent([lambda own=own: bp.pca(X, **own) for own in options])


def test_batches_of_one_shape_differ_by_their_own_arguments():
    X, weights = table(0), np.arange(48) % 3
    batches = [
        *(bp.rolling(X[:n], window, step) for n, window, step in [(29, 10, 1), (48, 10, 2)]),
        *(bp.rolling(X[:39], 20), bp.expanding(X, 29), bp.ewm(X, 2, 29), bp.ewm(X, 30, 29)),
        *(bp.groups(X, LABELS), bp.groups(X, np.minimum(np.arange(48) // 7, 3))),
        *(bp.covariances(np.cov(X.T), n) for n in (6, 600)),
    ]
    assert_independent([lambda own=own: bp.pca(own, "gavish-donoho") for own in batches])
    assert_independent(
        [
            lambda own=own: bp.pca(bp.ewm(X, 3, 29), "gavish-donoho", weights=own)
            for own in (weights, np.r_[weights[:27][::-1], weights[27:]])
        ]
    )


@pytest.mark.parametrize(
    "verb",
    [
        *(lambda e, k=k: bp.quality_metrics(e, k) for k in (2, 0.7, "broken-stick")),
        *(bp.quality_curve, bp.effective_rank, bp.participation_ratio),
    ],
)
def test_spectra_give_their_own_result(verb):
    spectra = [table(0) ** 2, table(1) ** 2, table(2, np.float32) ** 2, table(3)[0] ** 2]
    spectra += [[row[: 3 + (i + turn) % 3] for i, row in enumerate(spectra[0])] for turn in (0, 1)]
    assert_independent([lambda e=e: verb(e) for e in spectra])


@pytest.mark.parametrize("method", ["transform", "reconstruction_error", "score_samples"])
def test_methods_use_their_own_result(method):
    stacks = [table(seed).reshape(4, 12, 5) for seed in range(2)]
    results = [bp.pca(X, 2, standardize=flag) for X in stacks for flag in (False, True)]
    assert_independent([lambda r=r, X=X: getattr(r, method)(X) for r in results for X in stacks])
    whitened = results[0].transform(stacks[0], whiten=True)
    assert whitened.var(axis=1, ddof=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"n_components": 1}, {"n_components": 1.0}),
        ({"n_components": 1}, {"n_components": True}),
        ({"center": True}, {"center": 1}),
        ({"ddof": 1}, {"ddof": 1.0}),
    ],
)
def test_an_equal_value_of_a_wrong_type_is_still_refused(good, bad):
    bp.pca(table(0), **good)
    with pytest.raises((TypeError, ValueError)):
        bp.pca(table(0), **bad)


def test_bad_numbers_are_still_found():
    X = table(0).reshape(4, 12, 5)
    for _ in range(2):
        bp.pca(X, 2), bp.pca(bp.covariances(np.eye(3), 9), "parallel")
    X[2, 3, 1] = np.nan
    with pytest.raises(bp.InvalidInputError, match="item 2"):
        bp.pca(X, 2)
    with pytest.raises(ValueError, match="for correlations"):
        bp.pca(bp.covariances(np.diag([1.0, 2, 3]), 9), "parallel")


def test_counts_that_the_caller_changes_are_read_again():
    X, counts = table(0).reshape(4, 12, 5), np.array([1, 2, 3, 4])
    bp.pca(X, counts)
    counts[:] = 2
    assert bp.pca(X, counts).n_components.tolist() == [2] * 4


def test_the_settings_are_read_at_each_call(monkeypatch, engines_used):
    for policy, engine in [("always", "LaneEngine"), ("never", "NumpyEngine")] * 2:
        monkeypatch.setenv("BATCHPCA_KERNELS", policy)
        engines_used.clear()
        bp.pca(table(0), 2)
        assert engines_used == {engine}
    monkeypatch.setenv("BATCHPCA_BACKEND", "tpu")
    with pytest.raises(ValueError, match="BATCHPCA_BACKEND"):
        bp.pca(table(0), 2)


@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
def test_a_plan_keeps_neither_input_nor_result_alive(make):
    gc.disable()
    try:
        # The first call of a kernel leaves cycles in the compiler.
        bp.pca(make(table(0)), 2)
        plans._kept.clear()
        X = table(0)
        result = bp.pca(make(X), 2)
        components = result.components
        references = (
            weakref.ref(X),
            weakref.ref(components if components.base is None else components.base),
        )
        del X, result, components
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("make", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("k", [2, None])
def test_a_result_that_is_made_writable_cannot_change_a_plan(make, k):
    first = bp.pca(make(table(0)), k)
    expected = first.n_components.copy(), first.n_samples.copy(), first.explained_variance.copy()
    for array in filter(np.ndim, (first.n_components, first.n_samples)):
        with contextlib.suppress(ValueError):
            array.setflags(write=True)
            array[...] = 1
    second = bp.pca(make(table(0)), k)
    found = second.n_components, second.n_samples, second.explained_variance
    for own, theirs in zip(found, expected, strict=True):
        assert_array_equal(own, theirs)


def test_the_number_of_plans_is_bounded():
    for n in range(2, 2 * plans._MOST_PLANS):
        bp.quality_metrics(np.ones(n), 1)
    assert len(plans._kept) <= plans._MOST_PLANS
