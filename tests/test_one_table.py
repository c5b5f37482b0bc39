"""Batches from one table: their arguments, their sizes, devices, and `aligned`."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from reference import G
from test_batches import KINDS, LABELS, NEIGHBOURS, N, every_kind

X = G(10, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: bp.rolling(X, 11), ValueError, "window is 11, but X has only 10 rows"),
        (lambda: bp.rolling(X, 0), ValueError, "window must be at least 1.*not 0"),
        (lambda: bp.rolling(X, 2.0), TypeError, "window must be an integer, not 2.0"),
        (lambda: bp.rolling(X, 3, -1), ValueError, "step must be at least 1.*not -1"),
        (lambda: bp.rolling(X[:, 0], 3), ValueError, r"X has shape \(10,\)"),
        (lambda: bp.pca(bp.rolling(G(9, 5), 3), 4), ValueError, "at most 3, the number of rows"),
        (lambda: bp.expanding(X, 12), ValueError, "min_periods is 12, but X has only 10"),
        (lambda: bp.ewm(X, -1, 2), ValueError, "halflife must be positive and finite, not -1"),
        (lambda: bp.ewm(X, "4 days", 2), TypeError, "number of rows, not '4 days'"),
        (lambda: bp.groups(X, [1, 2]), ValueError, r"shape \(2,\), but X has 10 rows"),
        (lambda: bp.groups(X, [1.0] * 7 + [np.nan] * 3), ValueError, r"labels\[7\] is nan"),
        (lambda: bp.groups(X, ["a"] * 9 + [None]), ValueError, r"labels\[9\] is None"),
        (lambda: bp.groups(X, np.array([0] * 9 + ["NaT"], "M8[s]")), ValueError, r"\[9\] is NaT"),
        (lambda: bp.groups(X, np.ma.masked_equal(range(10), 4)), ValueError, r"\[4\] is masked"),
        (lambda: bp.groups(X, [(1, np.nan)] * 10), ValueError, r"\[0\] is \(1, nan\)"),
        (lambda: bp.groups(X, [1, "1"] * 5), TypeError, "cannot be sorted"),
        (lambda: bp.groups(X, [[1]] * 10), TypeError, "numbers, text, dates or tuples"),
        (lambda: bp.subsets(X, np.array([[0, 1], [10, 2]])), ValueError, r"\[1, 0\] is 10.*0 to 9"),
        (lambda: bp.subsets(X, np.array([[0, -1]], "i1")), ValueError, r"\[0, 1\] is -1"),
        (lambda: bp.subsets(G(300, 1), np.array([[-1]], "i1")), ValueError, "is -1"),
        (lambda: bp.subsets(X, [[0], [1, 2, 12]]), ValueError, r"indices\[1\]\[2\] is 12"),
        (lambda: bp.subsets(X, [[0.0, 1.0]]), TypeError, "must hold integers, not float64"),
        (lambda: bp.subsets(X, np.ones((2, 10), bool)), TypeError, "np.flatnonzero"),
        (lambda: bp.subsets(X, 3), ValueError, "indices must be an array"),
        (lambda: bp.bootstrap(X, 0), ValueError, "n_resamples must be at least 1"),
        (lambda: bp.bootstrap(X, 3, "seed"), TypeError, "rng must be.*'seed'"),
        (lambda: bp.pca(X, weights=np.arange(10) - 0.5), ValueError, r"weights\[0\] is -0.5"),
        (lambda: bp.pca(X, weights=[1] * 9 + [np.nan]), ValueError, r"weights\[9\] is nan"),
        (lambda: bp.pca(X, weights=[1e307] * 10), ValueError, "largest of weights is 1e.307"),
        (lambda: bp.bootstrap(X, 3).indices(3), IndexError, "no resample 3 among 3"),
        (lambda: bp.pca(X, weights=[1, 2]), ValueError, r"shape \(2,\); it must be \(10,\)"),
        (lambda: bp.pca(bp.rolling(X, 3), weights=[1] * 3), ValueError, r"must be \(10,\)"),
        (lambda: bp.pca([X, X], weights=[[1] * 10]), ValueError, "each of the 2 tables"),
        (lambda: bp.pca(bp.covariances(np.eye(2)), weights=[1]), ValueError, "applies to rows"),
        (lambda: bp.pca(bp.covariances(np.eye(2)), nan_policy="omit"), ValueError, "applies to"),
        (lambda: bp.pca(X, nan_policy="drop"), ValueError, "nan_policy must be one of"),
        (lambda: bp.pca(X).aligned(np.ones(2)), ValueError, r"reference has shape \(2,\)"),
        (lambda: bp.pca([X] * 3).aligned(G(2, 2, 2)), ValueError, r"the shape \(3,\)"),
        (lambda: bp.pca([X] * 3).transform(bp.rolling(X, 9)), ValueError, "one table for each"),
    ],
)
def test_a_wrong_argument_is_named(cpu_engine, call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("dtype", ["i8", "U7", "O"])
def test_many_groups_of_very_different_sizes(cpu_engine, dtype):
    rng = np.random.default_rng(0)
    codes = rng.permutation(
        np.r_[np.arange(40_000).repeat(2), np.full(70_000, 7), np.full(900, 11)]
    )
    table = G(len(codes), 2) + 1e6
    result = bp.pca(bp.groups(table, (codes + 10**6).astype(dtype)), 1)
    assert_array_equal(result.index.astype(int), np.arange(40_000) + 10**6)
    assert_array_equal(result.n_samples, np.bincount(codes))
    for code in (0, 7, 11, 39_999):
        reference.assert_pca(result[code], table[codes == code], 1)


def test_empty_batches(cpu_engine):
    assert bp.pca(bp.groups(X[:0], [])).components.shape[0] == 0
    assert bp.spectrum(bp.subsets(X, np.zeros((0, 4), int))).shape == (0, 2)
    assert bp.pca(bp.subsets(X, np.arange(4))).shape == ()


def test_neighbours_within_a_radius_come_as_an_array_of_arrays():
    indices = np.empty(2, object)
    indices[:] = [[0, 1, 2], np.array([3, 4], "u4")]
    assert_allclose(bp.spectrum(bp.subsets(X, indices)), bp.spectrum([X[:3], X[3:5]]), 0, 1e-14)


def test_subsets_from_ranges_and_from_a_dictionary():
    batch = bp.subsets(X, {"a": range(3), "b": range(3, 5)}.values())
    assert_allclose(bp.spectrum(batch), bp.spectrum([X[:3], X[3:5]]), 0, 1e-14)


def test_resamples_are_uniform_independent_and_fixed():
    batch = bp.bootstrap(G(50, 2), 4000, rng=0)
    draws = np.array([batch.indices(i) for i in range(4000)])
    for pairs in (draws[:, 1:] * 50 + draws[:, :-1], draws[1:] * 50 + draws[:-1]):
        counts = np.bincount(pairs.ravel(), minlength=2500)
        # Chi-squared with 2,499 degrees of freedom has a deviation of 71.
        assert abs(((counts - counts.mean()) ** 2).sum() / counts.mean() - 2499) < 300
    assert_array_equal(pickle.loads(pickle.dumps(batch)).indices(-1), draws[-1])
    assert_array_equal(bp.bootstrap(G(50, 2), 9, np.random.default_rng(0)).indices(3), draws[3])
    assert (bp.bootstrap(G(50, 2), 1).indices(0) != bp.bootstrap(G(50, 2), 1).indices(0)).any()


@pytest.mark.parametrize(
    "make",
    [
        lambda X: bp.rolling(X, 100_000, 4),
        lambda X: bp.bootstrap(X, 40, 0),
        lambda X: bp.groups(X, np.arange(len(X)) < 9),
    ],
)
def test_no_batch_copies_its_table(make):
    table = G(400_000, 16)
    bp.set_num_threads(2)
    bp.pca(make(table), 1)
    tracemalloc.start()
    result = bp.quality_metrics(bp.spectrum(make(table)), 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.valid.all()
    assert peak < table.nbytes / 2


@every_kind
def test_on_a_device(cupy, kind):
    table, weights = G(N, 3), np.arange(N) % 3 + 1
    table[9, 1] = np.nan
    make = {
        "groups": lambda X: bp.groups(X, cupy.asarray(LABELS)),
        "subsets": lambda X: bp.subsets(X, cupy.asarray(NEIGHBOURS)),
    }.get(kind, KINDS[kind][0])
    batch = make(cupy.asarray(table))
    result = bp.pca(batch, 2, weights=cupy.asarray(weights), nan_policy="omit").aligned()
    expected = bp.pca(KINDS[kind][0](table), 2, weights=weights, nan_policy="omit").aligned()
    assert_allclose(result.components.get(), expected.components, 0, 1e-11)
    assert_array_equal(result.n_samples.get(), expected.n_samples)
    assert expected.index is None or (result[1:].index.get() == expected.index[1:]).all()
    assert_allclose(
        result.transform(batch)[1].get(), expected.transform(KINDS[kind][0](table))[1], 0, 1e-10
    )


@pytest.mark.usefixtures("float32_first")
@every_kind
def test_on_a_device_the_host_waits_once(stand_in, kind):
    table = G(N, 3).astype("f4")
    batch = KINDS[kind][0](stand_in.asarray(table))
    result = bp.pca(batch, 2)
    assert stand_in.card.waits == 1
    assert_allclose(
        result.noise_variance.get(), bp.pca(KINDS[kind][0](table), 2).noise_variance, 1e-4
    )


def turning(angles):
    """Return covariances whose first component points at these angles."""
    first = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    return first, bp.covariances(3 * first[..., :, None] * first[..., None, :] + np.eye(2))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_alignment_follows_a_full_turn_along_the_last_axis(dtype):
    first, batch = turning(np.linspace(0, 6.3, 40) * [[1], [-1]])
    result = bp.pca(batch, 1, dtype=dtype).aligned()
    assert result.components.dtype == dtype
    assert_allclose(result.components[:, :, 0], first, 0, 1e-6)
    assert_allclose(result.transform(np.eye(2))[..., 0], first, 0, 1e-6)


def test_alignment_passes_over_invalid_items_and_padding():
    first, batch = turning(np.linspace(0, 6.3, 40))
    batch.sample[14:17] = np.nan
    kept = np.arange(40) % 3 != 1
    result = bp.pca(batch, kept.astype(int), on_invalid="nan").aligned()
    assert_allclose(
        result.components[result.valid, 0], (first * kept[:, None])[result.valid], 0, 1e-12
    )


def test_alignment_with_a_reference():
    table = G(100, 4) * [4, 3, 2.5, 1] @ np.linalg.qr(G(4, 4))[0]
    whole, result = bp.pca(table, 2), bp.pca(bp.bootstrap(table, 50, 0), 3)
    for given, sign in [(whole, 1), (-whole.components, -1)]:
        aligned = result.aligned(given).components
        assert (sign * (aligned[:, :2] * whole.components).sum(axis=2) > 0).all()
        assert_array_equal(aligned[:, 2], result.components[:, 2])
    assert_array_equal(result.aligned(-result.components).components, -result.components)
    assert whole.aligned() is whole


@pytest.mark.parametrize(
    "names", [np.array(["x", "y", "z"]), np.arange(3).astype("M8[D]"), np.arange(3) * 5]
)
def test_new_groups_are_matched_by_label(names):
    table, new = G(30, 2), G(6, 2, seed=1)
    result = bp.pca(bp.groups(table, names[np.arange(30) % 3]), 1)
    first, second = result.transform(bp.groups(new, names[[2, 1] * 3]))
    assert_allclose(
        [first, second], [result[1].transform(new[1::2]), result[2].transform(new[::2])]
    )
    with pytest.raises(ValueError, match="no item for the group"):
        result[:2].transform(bp.groups(new, names[[2, 1] * 3]))
