import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca import summary

pytestmark = pytest.mark.usefixtures("engine")

ORDERS = {
    "descending": lambda e: np.sort(e)[:, ::-1].copy(),
    "ascending": np.sort,
    "reversed view": lambda e: np.sort(e)[:, ::-1],
    "shuffled": lambda e: e,
    "fortran": lambda e: np.asfortranarray(np.sort(e)),
    "mixed": lambda e: np.where(np.arange(len(e))[:, None] % 3, np.sort(e), np.sort(e)[:, ::-1]),
}


def spectra(*shape):
    return np.random.default_rng(0).exponential(size=shape)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    ("p", "k"), [(1, 1), (2, 1), (5, 5), (8, 3), (13, 4), (24, 7), (41, 9), (70, 2), (600, 5)]
)
def test_matches_the_definitions(order, p, k):
    values = ORDERS[order](spectra(11, p))
    values.flags.writeable = False
    for item, row in zip(bp.quality_metrics(values, k), values, strict=True):
        reference.assert_metrics(item, row, k)


@pytest.mark.parametrize("ascending", [False, True])
def test_one_value_out_of_place_in_a_long_spectrum(ascending):
    base = np.arange(43.0, 0, -1)
    for place in range(43):
        for value in (100.0, 0.5):
            row = base.copy()
            row[place] = value
            reference.assert_metrics(
                bp.quality_metrics(row[::-1].copy() if ascending else row, 9), row, 9
            )


@pytest.mark.parametrize("place", [0, 3, 20, 39])
@pytest.mark.parametrize(
    ("value", "status"),
    [
        (np.nan, "NOT_FINITE"),
        (np.inf, "NOT_FINITE"),
        (-np.inf, "NOT_FINITE"),
        (-1.0, "NEGATIVE_EIGENVALUE"),
    ],
)
def test_a_bad_value_anywhere_spoils_only_its_item(place, value, status):
    values = ORDERS["descending"](spectra(10, 40))
    values[4, place] = value
    result = bp.quality_metrics(values, 2, on_invalid="nan")
    assert result.status.tolist() == [0] * 4 + [bp.Status[status]] + [0] * 5
    assert np.isnan([*result.explained_variance[4], result.noise_variance[4]]).all()
    reference.assert_metrics(result[5], values[5], 2)


@pytest.mark.parametrize("k", [None, 0])
def test_all_components(k):
    result = bp.quality_metrics(spectra(50, 7), k)
    assert_array_equal(result.noise_variance, 0)
    assert_array_equal(result.cumulative_ratio[:, -1], 1)
    assert_array_equal(result.n_components, 7)


def test_a_single_spectrum_has_no_batch_axis():
    result = bp.quality_metrics([1, 4, 3], 2)
    assert result.explained_variance.tolist() == [4, 3]
    assert result.noise_variance == 1
    assert isinstance(result.n_components, np.ndarray)
    assert result.n_components.shape == result.noise_variance.shape == result.valid.shape == ()


def test_one_count_for_each_item_pads_with_zeros():
    values, counts = spectra(2, 3, 5), np.array([[0, 1, 2], [3, 0, 2]])
    result = bp.quality_metrics(values, counts)
    assert result.explained_variance.shape == (2, 3, 3)
    assert_array_equal(result.explained_variance_ratio[0, 1, 1:], 0)
    assert_array_equal(result.cumulative_ratio[0, 1], result.cumulative_ratio[0, 1, 0])
    for index in np.ndindex(2, 3):
        reference.assert_metrics(result[index], values[index], counts[index])
    assert bp.quality_metrics([2.0, 1.0], result[0, 0].n_components).noise_variance == 1.5


@pytest.mark.parametrize("two_passes", [False, True])
@pytest.mark.parametrize("fraction", [1e-9, 0.5, 0.9, 1 - 1e-9])
def test_a_fraction_keeps_the_fewest_that_reach_it(fraction, two_passes, monkeypatch):
    if two_passes:
        monkeypatch.setattr(summary, "_ONE_PASS_BYTES", 0)
    values = spectra(20, 30)
    values[3, 2] = np.nan
    result = bp.quality_metrics(values, fraction, on_invalid="nan")
    assert (result.status[3], result.n_components[3]) == (bp.Status.NOT_FINITE, 0)
    assert result.explained_variance.shape[1] == result.n_components.max()
    for i in set(range(20)) - {3}:
        shares = reference.metrics(values[i], 30)["cumulative_ratio"]
        reference.assert_metrics(
            result[i], values[i], sum(share < fraction for share in shares) + 1
        )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_fraction_is_reached_within_round_off(dtype):
    tenths = np.full(10, 0.1, dtype)
    assert [bp.quality_metrics(tenths, k / 10).n_components for k in range(1, 10)] == [
        *range(1, 10)
    ]
    assert bp.quality_metrics(np.array([0.7, 0.2, 0.1], dtype), 0.9).n_components == 2
    assert bp.quality_metrics(np.array([0.7, 0.2, 0.1], dtype), 0.9001).n_components == 3


@pytest.mark.parametrize("k", [None, 2, 0.8, "each"])
def test_spectra_of_different_lengths(k):
    values = [spectra(p) for p in (3, 40, 2, 8, 7, 33, 3, 36)]
    counts = np.array([0, 40, 1, 8, 2, 5, 3, 30])
    result = bp.quality_metrics(values, counts if k == "each" else k)
    for i, row in enumerate(values):
        alone = bp.quality_metrics(row, np.asarray(counts[i]) if k == "each" else k)
        reference.assert_metrics(result[i], row, int(alone.n_components))
    assert_allclose(result.cumulative_ratio[:, -1], result.explained_variance_ratio.sum(axis=1))


def test_the_tail_is_summed_not_subtracted():
    assert bp.quality_metrics(np.float32([1e8, 3e-3, 1e-3]), 1).noise_variance == pytest.approx(
        2e-3, 1e-6
    )
    assert bp.quality_metrics([1e30, 3.0, 1.0], 1).noise_variance == 2


@pytest.mark.parametrize(("dtype", "limit"), [("f8", 1e-5), ("f4", 1e-3)])
def test_small_negative_eigenvalues_are_round_off(dtype, limit):
    result = bp.quality_metrics(
        np.array([[1, -0.9 * limit], [1, -1.1 * limit]], dtype), on_invalid="nan"
    )
    assert result.explained_variance[0].tolist() == [1, 0]
    assert result.status.tolist() == [0, bp.Status.NEGATIVE_EIGENVALUE]


def test_a_largest_eigenvalue_of_zero_is_an_error():
    with pytest.raises(bp.InvalidInputError, match="item 1: it has no variance"):
        bp.quality_metrics([[1.0, 0.0], [0.0, 0.0]])


@pytest.mark.parametrize(
    ("given", "asked", "expected"),
    [
        ("f4", None, "f4"),
        ("f8", None, "f8"),
        ("i2", None, "f8"),
        ("?", None, "f8"),
        ("f2", None, "f4"),
        (">f8", None, "f8"),
        ("f4", "f8", "f8"),
        ("f8", "f4", "f4"),
    ],
)
def test_dtypes(given, asked, expected):
    result = bp.quality_metrics(np.array([1, 0, 1, 1], given), 1, dtype=asked)
    assert result.explained_variance_ratio.dtype == result.noise_variance.dtype == expected
    assert result.noise_variance == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("values", "dtype", "valid"),
    [
        ([1e308, 1e307], None, True),
        ([1e308, 1e308], None, False),
        ([3e-308, 1e-308], None, True),
        ([1e-320, 0], None, False),
        ([1e39, 1], "f4", False),
        ([1e-39, 0], "f4", False),
        ([1e-36, 2e-38], "f4", True),
        ([1e-36, 1e-39], "f4", False),
    ],
)
def test_what_the_dtype_can_hold(values, dtype, valid):
    result = bp.quality_metrics(values, 1, dtype=dtype, on_invalid="nan")
    assert result.status == (0 if valid else bp.Status.OUT_OF_RANGE)
    if valid:
        reference.assert_metrics(result, values, 1, rtol=1e-6)


class TestCutShort:
    def test_total_variance_makes_up_for_the_rest(self):
        full = np.sort(spectra(6, 50))[:, ::-1]
        for length, k in [(4, 4), (4, 2), (40, 3)]:
            result = bp.quality_metrics(
                full[:, :length], k, n_features=50, total_variance=full.sum(axis=1)
            )
            for item, row in zip(result, full, strict=True):
                reference.assert_metrics(item, row, k, rtol=1e-12)

    def test_lengths_and_features_by_item(self):
        result = bp.quality_metrics(
            [[4, 2], [3, 2, 1]], 1, n_features=[5, 0], total_variance=[8, 6]
        )
        assert result.noise_variance.tolist() == [1, 1.5]

    @pytest.mark.parametrize(
        ("options", "status"),
        [
            ({"n_features": 5, "total_variance": 5}, "TOTAL_MISMATCH"),
            ({"n_features": 5, "total_variance": 13}, "TOTAL_MISMATCH"),
            ({"total_variance": 7}, "TOTAL_MISMATCH"),
            ({"n_features": 5, "total_variance": 6 + 1e-9}, "TAIL_CANCELS"),
            ({"n_features": 5, "total_variance": np.float32(6.0001)}, "TAIL_CANCELS"),
            ({"n_features": 5, "total_variance": np.nan}, "NOT_FINITE"),
            ({"n_features": 5, "total_variance": np.inf}, "NOT_FINITE"),
            ({"n_features": 5, "total_variance": 9, "n_components": 0.9}, "FRACTION_NOT_REACHED"),
            ({"n_features": 5, "total_variance": 6.001}, "OK"),
            ({"total_variance": 6}, "OK"),
        ],
    )
    @pytest.mark.parametrize("two_passes", [False, True])
    def test_totals_that_cannot_serve(self, options, status, two_passes, monkeypatch):
        if two_passes:
            monkeypatch.setattr(summary, "_ONE_PASS_BYTES", 0)
        result = bp.quality_metrics([[4.0, 2.0]] * 2, on_invalid="nan", **options)
        assert result.status.tolist() == [bp.Status[status]] * 2

    @pytest.mark.parametrize(
        "options", [{"n_features": 4}, {"n_features": 2}, {"n_features": 2, "total_variance": 6}]
    )
    def test_a_wrong_number_of_eigenvalues_is_an_error(self, options):
        with pytest.raises(ValueError, match=r"n_features is \d, but there are 3 eigenvalues"):
            bp.quality_metrics([3, 2, 1], **options)


def test_the_curve_holds_the_metrics_for_every_k():
    values = spectra(9, 11)
    curve = bp.quality_curve(values)
    for k in range(1, 12):
        expected = [reference.metrics(row, k) for row in values]
        assert_allclose(
            curve.noise_variance[:, k - 1], [m["noise_variance"] for m in expected], 1e-13
        )
        assert_allclose(
            curve.cumulative_ratio[:, k - 1], [m["cumulative_ratio"][-1] for m in expected], 1e-13
        )


def test_curves_of_lists_and_of_spectra_cut_short():
    curve = bp.quality_curve([[1, 3], [4, 1, 3], [1] * 7, [1] * 8])
    assert curve.noise_variance[:3].tolist() == [[1] + [0] * 7, [2, 1] + [0] * 6, [1] * 6 + [0] * 2]
    assert curve.cumulative_ratio[0].tolist() == [0.75] + [1] * 7
    short = bp.quality_curve([4, 2], n_features=4, total_variance=8)
    assert_allclose([short.noise_variance, short.cumulative_ratio], [[4 / 3, 1], [0.5, 0.75]])


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_effective_rank_and_participation_ratio(scale):
    values = spectra(2, 6, 9)
    values[0, 0, :4] = 0
    ratios = values / values.sum(axis=-1, keepdims=True)
    entropy = -(ratios * np.log(np.where(ratios > 0, ratios, 1))).sum(axis=-1)
    assert_allclose(bp.effective_rank(values * scale), np.exp(entropy), 1e-13)
    assert_allclose(bp.participation_ratio(values * scale), 1 / (ratios**2).sum(axis=-1), 1e-13)


@pytest.mark.parametrize("measure", [bp.effective_rank, bp.participation_ratio])
def test_measures_of_lists_and_bad_items(measure):
    assert_allclose(measure([[2, 2], [1, 1, 1, 0], [0.0]], on_invalid="nan"), [2, 3, np.nan])
    assert measure(np.float32([3e38, 3e38])).dtype == np.float32
    with pytest.raises(bp.InvalidInputError):
        measure([1, np.nan])


@pytest.mark.parametrize(("k", "width"), [(None, 4), (2, 2), (0.5, 0), (np.zeros(0, int), 0)])
def test_an_empty_batch(k, width):
    assert bp.quality_metrics(np.empty((0, 4)), k).explained_variance.shape == (0, width)
    assert bp.effective_rank(np.empty((3, 0, 4))).shape == (3, 0)
