"""The accumulator."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import batchpca as bp
import reference
from batchpca import accumulator
from conftest import ROOT
from reference import G


@pytest.fixture(autouse=True, params=["held", "summed at once"])
def small_chunks(request, monkeypatch):
    if request.param != "held":
        monkeypatch.setattr(accumulator, "_LARGEST_HELD", 0)


def collected(table, size):
    moments = bp.Moments()
    for start in range(0, len(table), size):
        moments.update(table[start : start + size])
    return moments


@pytest.mark.parametrize("size", [1, 5, 50, 101])
def test_the_answer_does_not_depend_on_chunking(engine, size):
    table = G(101, 6) * [6, 5, 4, 3, 2, 1]
    assert bp.pca(collected(table, size), 2).noise_variance == pytest.approx(7.32696, 1e-6)
    for options in ({}, {"standardize": True}, {"center": False, "ddof": 0}):
        reference.assert_pca(
            bp.pca(collected(table + 1.7e9, size), **options), table + 1.7e9, 6, **options
        )


@given(
    cuts=st.lists(st.integers(0, 40), max_size=6), seed=st.integers(0, 99), weighted=st.booleans()
)
def test_accumulators_add_in_any_order(cuts, seed, weighted):
    rng = np.random.default_rng(seed)
    table, weights = (
        G(40, 4, seed=seed) * 10.0 ** rng.integers(-3, 6, 4) + 1e6,
        rng.integers(1 - weighted, 2 + weighted, 40),
    )
    rows = np.split(np.arange(40), sorted(cuts))
    parts = [bp.Moments().update(table[own], weights[own] if weighted else None) for own in rows]
    total = sum(pickle.loads(pickle.dumps(parts[i])) for i in rng.permutation(len(parts)))
    assert total.n_samples == weights.sum()
    assert_allclose(
        bp.spectrum(total), reference.exact_spectrum(table.repeat(weights, axis=0)), 1e-9
    )


@pytest.mark.parametrize("size", [1, 7])
def test_any_scale_and_any_integers(size):
    table, units = G(30, 3), 2.0 ** np.array([-900, 1000, 0])
    table[:7, 0] = 1
    result = bp.pca(collected(table * units, size), standardize=True)
    assert_allclose(result.eigenvalues, reference.spectrum(table, standardize=True), 1e-12)
    assert_allclose(
        [result.mean, result.scale] / units, [table.mean(axis=0), table.std(axis=0, ddof=1)], 1e-12
    )
    for power in (-505, 508):
        assert_allclose(
            bp.spectrum(collected(table * 2.0**power, size)) / 4.0**power,
            reference.spectrum(table),
            1e-12,
        )
    for power in (-600, 600):
        assert (
            bp.pca(collected(table * 2.0**power, size), on_invalid="nan").status
            == bp.Status.OUT_OF_RANGE
        )
    small = (table * 99).astype(int)
    assert_allclose(
        bp.spectrum(collected(small + 1_700_000_000_000_000_000, size)),
        reference.spectrum(small),
        1e-12,
    )


def test_rows_dtypes_and_bad_tables():
    moments = bp.Moments().update(np.float32([1, 2]))
    assert (repr(moments), bp.Moments().n_features) == ("Moments(n_samples=1, n_features=2)", None)
    assert bp.pca(moments, on_invalid="nan").status == bp.Status.TOO_FEW_ROWS
    assert bp.pca(moments + moments, on_invalid="nan").status == bp.Status.NO_VARIANCE
    assert bp.spectrum(moments.update(np.float32([0, 0]), weights=2)).dtype == np.float32
    assert_allclose(
        bp.spectrum(moments.update([[1, np.nan], [1, 2]], nan_policy="omit")), [5 / 3, 0], 0, 1e-15
    )
    assert bp.spectrum(moments).dtype == np.float64


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        (G(4, 2), ValueError, "chunk has 2 columns, but the rows so far have 3"),
        (
            [[1, 2, 3], [4, np.nan, 6]],
            bp.InvalidInputError,
            "nan in column 1 of row 1 of this chunk, which is row 11 of",
        ),
        ([1, 2, -np.inf], bp.InvalidInputError, "-inf in column 2 of row 0"),
        (G(2, 4, 3), ValueError, "must be one table"),
        ([["a", "b", "c"]], TypeError, "real numbers"),
    ],
)
def test_a_refused_chunk_changes_nothing(chunk, error, message):
    moments = bp.Moments().update(G(10, 3))
    before = pickle.dumps(moments)
    with pytest.raises(error, match=message):
        moments.update(chunk)
    assert pickle.dumps(moments) == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m: m + bp.Moments().update([1.0]), ValueError, "has 1 columns"),
        (lambda m: m + 1, TypeError, "unsupported operand"),
        (lambda m: bp.pca(bp.Moments()), ValueError, "empty"),
        (lambda m: bp.pca(m, weights=[1] * 9), ValueError, "to update"),
        (lambda m: bp.pca(m).transform(m), TypeError, "Moments has none"),
        (lambda m: m.__setstate__({"format": 2}), ValueError, "later batchpca"),
    ],
)
def test_wrong_uses(call, error, message):
    with pytest.raises(error, match=message):
        call(bp.Moments().update(G(9, 3)))


def test_adding_changes_neither_side():
    first, second = bp.Moments().update(G(9, 3)), bp.Moments().update(G(5, 3, seed=1))
    before = bp.spectrum(first)
    (first + second).update(G(3, 3))
    (first + bp.Moments()).update(G(3, 3))
    bp.pca(first, center=False)
    assert_array_equal(bp.spectrum(first), before)


def test_moments_stored_in_format_1_open():
    moments = pickle.loads((ROOT / "tests/stored/moments-1.pickle").read_bytes())
    reference.assert_pca(
        bp.pca(moments.update([4.0, 5.0])), np.array([[0, 1], [2, 0], [7, 3], [4, 5]]), 2
    )


def test_on_a_device(cupy):
    table = G(20, 3) + 1e9
    moments = (
        bp.Moments()
        .update(cupy.asarray(table[:9]))
        .update(table[9:19])
        .update(cupy.asarray(table[19]))
    )
    reference.assert_pca(reference.on_host(bp.pca(moments)), table, 3)
    reference.assert_pca(bp.pca(pickle.loads(pickle.dumps(moments))), table, 3)


def test_frames_are_matched_by_name():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame(G(20, 3) * [1, 2, 3], columns=list("abc"))
    moments = pickle.loads(pickle.dumps(bp.Moments().update(frame[:9])))
    moments.update(frame[9:19][["c", "a", "b"]]).update(frame.iloc[19][::-1])
    result = bp.pca(moments)
    reference.assert_pca(result, frame.to_numpy(), 3)
    assert result.feature_names == ("a", "b", "c")
    with pytest.raises(ValueError, match="no column 'b'"):
        moments.update(frame.rename(columns={"b": "x"}))
    with pytest.raises(ValueError, match="different columns"):
        moments + bp.Moments().update(frame[["c", "a", "b"]])


def test_a_buffer_may_be_filled_again():
    table, buffer, moments = G(30, 3), np.empty((10, 3)), bp.Moments()
    for chunk in np.split(table, 3):
        buffer[...] = chunk
        moments.update(buffer)
    reference.assert_pca(bp.pca(moments), table, 3)


def test_chunks_of_several_dtypes_keep_their_digits():
    small = np.random.default_rng(0).integers(1000, size=(20, 2))
    late, moments = small + 2**60, bp.Moments()
    moments.update(late[:10]).update(late[10:].astype(np.uint64))
    assert_allclose(bp.spectrum(moments), bp.spectrum(small))


@pytest.mark.parametrize(("rows", "count"), [(1, 700), (5000, 30)])
def test_the_rows_that_are_held_stay_few(rows, count):
    table, moments = G(rows * count, 4), bp.Moments()
    for i, chunk in enumerate(np.split(table, count), 1):
        waiting = moments.update(chunk)._held.waiting
        assert moments.n_samples == i * rows
        assert len(waiting) <= 256
        assert sum(own.nbytes for own in waiting) <= 2**21
    reference.assert_pca(bp.pca(moments), table, 4)


def test_reading_an_accumulator_does_not_change_it():
    watched, left_alone = bp.Moments(), bp.Moments()
    for chunk in G(20, 5, 6):
        pickle.dumps(watched.update(chunk))
        left_alone.update(chunk)
    assert_array_equal(bp.spectrum(watched), bp.spectrum(left_alone))


def test_an_update_during_a_reading_is_not_lost(monkeypatch):
    table, summarise = G(20, 3), accumulator._summarise
    moments, later = bp.Moments().update(table[:10]), [table[10:]]

    def interleaved(*arguments):
        if later:
            moments.update(later.pop())
        return summarise(*arguments)

    monkeypatch.setattr(accumulator, "_summarise", interleaved)
    bp.spectrum(moments)
    reference.assert_pca(bp.pca(moments.update(later.pop()) if later else moments), table, 3)
