"""Batches from one table, with weights and missing values, against their items' own tables."""

import datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca.batches import scanning
from batchpca.batches.base import Outline
from reference import G

pytestmark = pytest.mark.usefixtures("engine")

N = 70
LABELS = np.random.default_rng(0).choice(5, N, p=[0.35, 0.3, 0.15, 0.1, 0.1]) * 3
NEIGHBOURS = np.random.default_rng(0).integers(0, N, (2, 3, 9))
RAGGED = [np.arange(start, N, step) for start, step in [(0, 1), (3, 9), (5, 8), (1, 2)]]

# Each kind's batch, and the rows of its items.
KINDS = {
    "rolling": (lambda X: bp.rolling(X, 41), lambda: [np.arange(i, i + 41) for i in range(30)]),
    "stepped": (
        lambda X: bp.rolling(X, 35, 2),
        lambda: [np.arange(i, i + 35) for i in range(0, 36, 2)],
    ),
    "short": (
        lambda X: bp.rolling(X, 9, 11),
        lambda: [np.arange(i, i + 9) for i in range(0, 62, 11)],
    ),
    "expanding": (lambda X: bp.expanding(X, 40), lambda: [np.arange(n) for n in range(40, N + 1)]),
    "groups": (
        lambda X: bp.groups(X, LABELS),
        lambda: [np.flatnonzero(3 * i == LABELS) for i in range(5)],
    ),
    "subsets": (lambda X: bp.subsets(X, NEIGHBOURS), lambda: NEIGHBOURS.reshape(6, 9)),
    "ragged": (lambda X: bp.subsets(X, RAGGED), lambda: RAGGED),
    "bootstrap": (
        lambda X: bp.bootstrap(X, 4, 1),
        lambda: list(map(bp.bootstrap(G(N, 1), 4, 1).indices, range(4))),
    ),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def items_of(result):
    return [result[index] for index in np.ndindex(result.shape)]


def check(kind, X, k, repeats=None, **options):
    make, rows = KINDS[kind]
    result = bp.pca(make(X), k, keep_spectrum=True, **options)
    options = {
        name: value for name, value in options.items() if name not in ("weights", "nan_policy")
    }
    for item, own in zip(items_of(result), rows(), strict=True):
        table = X[own] if repeats is None else X[own].repeat(repeats[own], axis=0)
        reference.assert_pca(item, table, k, **options)


@every_kind
@pytest.mark.parametrize(
    ("p", "options"),
    [(3, {}), (9, {"standardize": True}), (2, {"center": False, "ddof": 0}), (1, {"ddof": 2})],
)
def test_each_item_is_the_pca_of_its_rows(kind, p, options):
    check(
        kind,
        G(N, p) + np.arange(N)[:, None] / 9 + 1.7e9 * options.get("center", 1),
        min(p, 2),
        **options,
    )


@every_kind
@pytest.mark.parametrize(("p", "center"), [(3, True), (3, False), (12, True)])
def test_a_weight_of_two_is_the_row_twice(kind, p, center):
    X, weights = G(N, p) + 1e6 * center, np.arange(N) * 7 % 4
    # A row of weight 0 is not there.
    X[::8] = np.nan
    check(kind, X, 2, weights, weights=weights, center=center)


@every_kind
@pytest.mark.parametrize("weighted", [False, True])
def test_rows_with_nan_are_omitted(kind, weighted):
    X, weights = G(N, 3), 1 + np.arange(N) % 2 * weighted
    X[[0, 1, 13, 40, 69], [0, 1, 2, 1, 0]] = np.nan
    repeats = weights * ~np.isnan(X).any(axis=1)
    check(kind, X, 2, repeats, nan_policy="omit", weights=weights if weighted else None)


@every_kind
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_only_items_with_a_bad_row_are_invalid(kind, bad):
    X, (make, rows) = G(N, 2), KINDS[kind]
    X[45, 1] = bad
    result = bp.pca(make(X), on_invalid="nan")
    expected = [bp.Status.NOT_FINITE * (45 in own) for own in rows()]
    assert_array_equal(result.status.ravel(), expected)
    assert_array_equal(np.isnan(result.total_variance.ravel()), np.array(expected) > 0)


@every_kind
@pytest.mark.parametrize("form", ["f4", "u1", "timestamps", "F", "reversed", "f2"])
def test_any_dtype_and_layout(kind, form):
    small, (make, rows) = np.random.default_rng(0).integers(0, 200, (N, 3)), KINDS[kind]
    X = {
        "timestamps": small + 1_700_000_000_000_000_000,
        "F": np.asfortranarray(small, float),
        "reversed": small[::-1, ::-1].astype(float)[::-1, ::-1],
    }.get(form)
    values = bp.spectrum(make(small.astype(form) if X is None else X))
    assert values.dtype == ("f4" if form in ("f4", "f2") else "f8")
    expected = [reference.spectrum(small[own]) for own in rows()]
    assert_allclose(values.reshape(-1, 3), expected, 1e-6 if values.dtype == "f4" else 1e-12)


@every_kind
@pytest.mark.parametrize(
    ("units", "standardize"),
    [
        (2.0**-505, False),
        (2.0**508, False),
        (2.0 ** np.array([-900, 1000, 0]), True),
        (10.0 ** np.array([0, 9, 4]), False),
    ],
)
def test_any_scale_and_mixed_units(kind, units, standardize):
    X, (make, rows) = G(N, 3) @ (np.eye(3) + 0.3), KINDS[kind]
    result = bp.pca(make(X * units), standardize=standardize)
    for item, own in list(zip(items_of(result), rows(), strict=True))[::5]:
        if standardize:
            assert_allclose(item.eigenvalues, reference.spectrum(X[own], standardize=True), 1e-11)
            assert_allclose(item.scale / units, X[own].std(axis=0, ddof=1), 1e-12)
        else:
            assert_allclose(item.eigenvalues, reference.exact_spectrum(X[own] * units), 1e-9)
        assert_allclose(item.mean / units, X[own].mean(axis=0), 0, 1e-13)


@every_kind
def test_methods_take_the_batch_for_each_item_s_own_rows(kind):
    X, (make, rows) = G(N, 3), KINDS[kind]
    result = bp.pca(make(X), 2)
    scores, errors = result.transform(make(X)), result.reconstruction_error(make(X))
    assert isinstance(scores, list) == (kind in ("expanding", "groups", "ragged"))
    if not isinstance(scores, list):
        scores, errors = (
            scores.reshape(-1, *scores.shape[-2:]),
            errors.reshape(-1, errors.shape[-1]),
        )
    for item, own, score, error in zip(items_of(result), rows(), scores, errors, strict=True):
        assert_allclose(score, (X[own] - item.mean) @ item.components.T, 0, 1e-12)
        assert error.sum() / (len(own) - 1) == pytest.approx(item.noise_variance)
    with pytest.raises(TypeError, match="Z must hold scores"):
        result.inverse_transform(make(X))


@pytest.mark.parametrize("shape", [(5, 12, 3), (5, 4, 7), (2, 2, 40, 3)])
@pytest.mark.parametrize("form", ["shared", "each", "list", "omit", "omit list"])
def test_weights_and_omission_in_stacks_and_lists(shape, form):
    tables, weights = G(*shape) + 1e4, np.random.default_rng(0).integers(1, 4, shape[:-1])
    weights[..., 0] = 0
    if form == "shared":
        weights[...] = weights.reshape(-1, shape[-2])[0]
    if "omit" in form:
        weights = np.minimum(weights, 1)
        tables[weights == 0] = np.nan
    flat = list(zip(tables.reshape(-1, *shape[-2:]), weights.reshape(-1, shape[-2]), strict=True))
    if "list" in form:
        flat = [
            (table[: len(table) - i % 2], w[: len(w) - i % 2]) for i, (table, w) in enumerate(flat)
        ]
        tables, weights = map(list, zip(*flat, strict=True))
    given = (
        {"nan_policy": "omit"}
        if "omit" in form
        else {"weights": flat[0][1] if form == "shared" else weights}
    )
    for item, (table, own) in zip(items_of(bp.pca(tables, 1, **given)), flat, strict=True):
        reference.assert_pca(item, table.repeat(own, axis=0), 1)


def test_fractional_weights_and_a_light_outlier():
    X, weights = G(1100, 2), abs(G(1100))
    X[0], weights[0] = 1e12, 1e-30
    expected = np.cov(X.T, aweights=weights, ddof=0) * weights.sum() / (weights.sum() - 1)
    for data in (X, bp.expanding(X, 1100), bp.groups(X, np.zeros(1100))):
        result = bp.pca(data, weights=weights)
        assert_allclose(result.eigenvalues.ravel(), np.linalg.eigvalsh(expected)[::-1], 1e-12)
        assert result.n_samples == pytest.approx(weights.sum())


def test_weights_that_sum_to_one_leave_too_few_rows():
    weights = np.full(10, 0.1, "f4")
    with pytest.raises(bp.InvalidInputError, match="sum of their weights must exceed ddof"):
        bp.pca(G(10, 2), weights=weights)
    assert_allclose(bp.spectrum(G(10, 2), weights=weights, ddof=0), bp.spectrum(G(10, 2), ddof=0))


def test_short_and_constant_items_are_bad_items():
    X = np.vstack([G(20, 2), np.full((50, 2), 0.1), np.full((30, 2), np.nan)])
    options = {"on_invalid": "nan", "nan_policy": "omit"}
    status = bp.pca(bp.rolling(X, 20), 1, **options).status
    assert_array_equal(
        status, [0] * 20 + [bp.Status.NO_VARIANCE] * 49 + [bp.Status.TOO_FEW_ROWS] * 12
    )
    assert_array_equal(bp.pca(bp.expanding(X, 1), 2, **options).status[:3], [3, 0, 0])
    assert_array_equal(bp.pca(bp.ewm(X, 1, 1), ddof=2, **options).status[:4], [3, 3, 0, 0])
    assert_array_equal(
        bp.pca(bp.subsets(X, [[0, 1], [], [3], [80, 81]]), **options).status, [0, 3, 3, 3]
    )
    with pytest.raises(bp.InvalidInputError, match=r"item 1 \(index 'b'\): it has too few"):
        bp.pca(bp.groups(X[:3], ["a", "b", "a"]))


def test_all_components_are_as_many_as_the_rows_that_are_left():
    tables = G(2, 4, 6)
    tables[1, 2, 0] = np.nan
    assert_array_equal(bp.pca(tables, nan_policy="omit").n_components, [4, 3])


def test_rolling_drift():
    X = G(60, 2)
    X[5] = 1e9
    assert_allclose(bp.spectrum(bp.rolling(X, 10))[-1], [1.131961, 0.739419], 1e-6)


@pytest.mark.parametrize("spike", [1e9, 1e200, np.nan])
@pytest.mark.parametrize(("window", "step"), [(20, 1), (32, 1), (64, 1), (171, 1), (200, 3)])
def test_a_spike_leaves_no_trace(monkeypatch, window, step, spike):
    monkeypatch.setattr(scanning, "_LONGEST_RUN", 32)
    X = G(window + 100 * step, 2)
    clean = bp.spectrum(bp.rolling(X, window, step))
    assert_allclose(
        clean, [reference.spectrum(X[i : i + window]) for i in range(0, 101 * step, step)], 1e-12
    )
    X[[40 * step - 1, -1]] = spike
    values = bp.spectrum(bp.rolling(X, window, step), on_invalid="nan")
    assert_array_equal(values[40:-1], clean[40:-1])
    if spike == 1e200:
        assert (
            bp.pca(bp.rolling(X, window, step), on_invalid="nan").status[39]
            == bp.Status.OUT_OF_RANGE
        )


@pytest.mark.parametrize("make", [lambda X: bp.rolling(X, 100), lambda X: bp.ewm(X, 30, 5)])
def test_tiles_and_seeds_may_be_cut_anywhere(monkeypatch, make):
    X = G(190, 2) + 1e9
    expected = bp.pca(make(X), backend="cpu")
    monkeypatch.setattr(scanning, "_LONGEST_RUN", 32)
    monkeypatch.setattr(scanning, "_BLOCK_ELEMENTS", 20)
    monkeypatch.setattr(Outline, "whole_granules", lambda part, step: 23)
    result = bp.pca(make(X))
    assert_allclose(result.eigenvalues, expected.eigenvalues, 1e-12)
    assert_allclose(result.mean, expected.mean, 1e-15)


def pandas_spectra(covariances, skipped):
    p = covariances.shape[1]
    return np.linalg.eigvalsh(covariances.to_numpy().reshape(-1, p, p)[skipped:])[:, ::-1]


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize(("halflife", "ddof"), [(None, 1), (0.7, 1), (12, 0), (12, 1), (1e5, 1)])
def test_expanding_and_ewm_agree_with_pandas(halflife, ddof, gaps):
    pandas = pytest.importorskip("pandas")
    X = G(600, 3).cumsum(axis=0)
    if gaps:
        X[[7, 255, 256, 257, 400]] = np.nan
    frame = pandas.DataFrame(X)
    if halflife:
        batch, windows = bp.ewm(X, halflife, 5), frame.ewm(halflife=halflife, min_periods=5)
        covariances = windows.cov(bias=not ddof)
    else:
        batch, windows = bp.expanding(X, 5), frame.expanding(5)
        covariances = windows.cov()
    result, expected = bp.pca(batch, ddof=ddof, nan_policy="omit"), pandas_spectra(covariances, 4)
    assert (abs(result.eigenvalues - expected) <= 1e-10 * expected[:, :1]).all()
    assert_allclose(result.mean, windows.mean()[4:], 1e-12, 1e-12)
    assert_array_equal(result.index, np.arange(4, 600))


def test_ewm_weights_count_rows():
    X, counts = G(9, 2), np.arange(9) % 3 + 1
    decayed = (0.5 ** (np.arange(9)[::-1] / 2)).repeat(counts)
    expected = np.linalg.eigvalsh(np.cov(X.repeat(counts, axis=0).T, aweights=decayed))[::-1]
    assert_allclose(bp.spectrum(bp.ewm(X, 2, 9), weights=counts), [expected], 1e-13)


def test_ewm_forgets_a_spike_holds_through_a_gap_and_lets_a_column_go_stale():
    X = G(700, 2)
    clean = bp.spectrum(bp.ewm(X, 0.25, 2))
    X[0], X[100:600] = 1e9, np.nan
    values = bp.spectrum(bp.ewm(X[:600], 0.25, 2), nan_policy="omit")
    assert_allclose(values[50:], clean[np.minimum(np.arange(50, 599), 98)], 1e-11)
    X = np.column_stack([G(400), np.minimum(np.arange(400), 9)])
    assert_allclose(bp.spectrum(bp.ewm(X, 0.25, 2), standardize=True)[[20, -1]].sum(axis=1), [2, 1])


DAY = datetime.date(2020, 1, 1)


@pytest.mark.parametrize(
    "distinct",
    [
        np.array([-5, 0, 2**62]),
        np.array([1, 2, 200], "u1"),
        np.array([-1.5, 0.0, np.inf], "f4"),
        np.array(["", "Zürich", "a long name, of many words"]),
        np.array([b"a", b"ab", b"b"]),
        np.array(["a", "b", "c"], "T"),
        np.array(["2020-01", "2020-02", "2021-01"], "M8[M]"),
        np.array([1, 2, 3], ">i2"),
        ["a", "b", "c"],
        [1, 2, 2**70],
        [1, 2.5, 3],
        [("a", 1), ("a", 2), ("b", 0)],
        [DAY + datetime.timedelta(days) for days in range(3)],
    ],
    ids=lambda distinct: repr(distinct[1]),
)
def test_labels_of_any_ordinary_type(distinct):
    codes, X = np.array([2, 0, 1, 1, 0, 2, 2]), G(7, 1)
    labels = distinct[codes] if isinstance(distinct, np.ndarray) else [distinct[i] for i in codes]
    result = bp.pca(bp.groups(X, labels))
    assert list(result.index) == list(distinct)
    assert result[1].index == distinct[1]
    assert list(result[1:].index) == list(distinct[1:])
    assert_allclose(result.total_variance, [X[codes == i].var(ddof=1) for i in range(3)])


def test_both_zeros_are_one_label():
    assert bp.pca(bp.groups(G(4, 1), np.array([0.0, -0.0, 1, 1]))).shape == (2,)


def test_rolling_signs():
    batch = bp.rolling(G(400, 2) @ [[1, -1], [0.3, 0.3]], 60)
    result = bp.pca(batch)

    def flips(rows):
        return ((rows[1:] * rows[:-1]).sum(axis=2) < 0).sum(axis=0).tolist()

    aligned = result.aligned()
    assert (flips(result.components)[0], flips(aligned.components)) == (13, [0, 0])
    assert_array_equal(abs(aligned.components), abs(result.components))
    assert_array_equal(aligned.components[0], result.components[0])
    assert_array_equal(aligned.index, np.arange(59, 400))


def test_a_subnormal_weight_is_next_to_nothing():
    X, weights = G(60, 2), np.r_[1e-310, np.ones(59)]
    for batch in (bp.rolling(X, 30), bp.expanding(X, 3), bp.ewm(X, 9, 3)):
        assert_allclose(
            bp.spectrum(batch, weights=weights),
            bp.spectrum(batch, weights=weights > 0.5),
            1e-12,
            1e-15,
        )


def test_a_column_that_fades_is_still_a_variable_of_a_window():
    X = G(90, 2)
    X[60:, 1] *= 1e-145
    assert_allclose(
        bp.spectrum(bp.rolling(X, 20), standardize=True)[-1],
        reference.spectrum(X[-20:], standardize=True),
    )


@pytest.mark.parametrize("halflife", [np.inf, 3])
def test_wide_growing_windows_form_no_large_matrix(halflife):
    X, weights = G(9, 40) + 1e6, np.arange(9) % 3 + 1
    batch = bp.ewm(X, halflife, 3) if halflife < np.inf else bp.expanding(X, 3)
    assert all(part.has_rows for part in batch.parts(bp.numerics.tile.Options(True, False, 1)))
    for n, values in enumerate(bp.spectrum(batch, weights=weights), 3):
        matrix = np.cov(
            (X[:n] - 1e6).T, fweights=weights[:n], aweights=0.5 ** (np.arange(n)[::-1] / halflife)
        )
        assert_allclose(values, np.linalg.eigvalsh(matrix)[::-1], 0, 1e-12)
