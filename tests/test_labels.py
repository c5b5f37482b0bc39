"""Whatever has labels is matched by them or refused, and never taken by position."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import batchpca as bp
from reference import G

FRAME = pd.DataFrame(G(12, 3) * [1, 5, 30], columns=["x", "y", "z"])
SITES = np.repeat(["a", "b"], 6)
SPECTRA = pd.DataFrame([[3.0, 1.0], [2.0, 2.0]], index=["a", "b"])


def test_counts_in_a_series_follow_the_groups():
    batch = bp.groups(FRAME, SITES)
    assert bp.pca(batch, pd.Series({"a": 2, "b": 1})).n_components.tolist() == [2, 1]
    with pytest.raises(ValueError, match="n_components has another index"):
        bp.pca(batch, pd.Series({"b": 1, "a": 2}))


@pytest.mark.parametrize("name", ["n_components", "n_samples", "n_features", "total_variance"])
def test_a_series_follows_a_frame_of_spectra(name):
    value = 4 if name == "total_variance" else 2
    assert bp.quality_metrics(SPECTRA, **{name: pd.Series(value, ["a", "b"])}).valid.all()
    with pytest.raises(ValueError, match=f"{name} has another index"):
        bp.quality_metrics(SPECTRA, **{name: pd.Series(value, ["b", "a"])})


def test_a_frame_of_spectra_keeps_its_index():
    metrics = bp.quality_metrics(SPECTRA.rename_axis("site"), 1)
    assert metrics.to_frame()["site"].tolist() == ["a", "b"]
    assert metrics[1].index == "b"
    with pytest.raises(bp.InvalidInputError, match="index 'b'"):
        bp.effective_rank(SPECTRA.where(SPECTRA != 2))


def test_a_frame_of_one_column_is_not_many_spectra():
    column = pd.DataFrame({"eigenvalue": [5.0, 3.0, 2.0]})
    with pytest.raises(ValueError, match="pass the column itself"):
        bp.quality_metrics(column)
    assert_allclose(bp.quality_metrics(column["eigenvalue"]).cumulative_ratio, [0.5, 0.8, 1])


def test_groups_are_aligned_with_the_same_groups():
    table, labels = G(18, 3), np.repeat(["a", "b", "c"], 6)
    whole = bp.pca(bp.groups(table, labels), 1)
    flipped = whole.aligned(whole.components * np.array([1, -1, 1])[:, None, None])
    some = bp.pca(bp.groups(table[6:], labels[6:]), 1)
    assert_allclose(some.aligned(flipped).components, flipped.components[1:])
    with pytest.raises(ValueError, match="no item for the group 'a'"):
        whole.aligned(some)


def test_rows_that_are_series_share_their_index():
    rows = [row for _, row in FRAME.iterrows()]
    assert_allclose(bp.spectrum(rows), bp.spectrum(FRAME))
    with pytest.raises(ValueError, match=r"data\[1\] has another index"):
        bp.spectrum([rows[0], rows[1][::-1], *rows[2:]])


def test_moments_take_up_the_first_names_that_come():
    moments = bp.Moments().update(FRAME[:4].to_numpy()).update(FRAME[4:8])
    assert_allclose(bp.spectrum(moments.update(FRAME[8:][["z", "x", "y"]])), bp.spectrum(FRAME))


def test_subsets_refuses_a_frames_labels():
    frame = FRAME[::-1]
    grouped = frame.groupby(SITES)
    with pytest.raises(TypeError, match="positions and not the frame's labels"):
        bp.subsets(frame, grouped.groups.values())
    expected = bp.spectrum(bp.groups(frame, SITES))
    assert_allclose(bp.spectrum(bp.subsets(frame, grouped.indices.values())), expected)
    assert bp.spectrum(bp.subsets(FRAME, FRAME.groupby(SITES).groups.values())).shape == (2, 3)


def test_weights_are_not_a_feature_by_accident():
    frame = FRAME.assign(w=np.arange(1.0, 13))
    with pytest.raises(ValueError, match="'w', which is also a feature"):
        bp.pca(frame, weights=frame["w"])
    assert bp.pca(FRAME, weights=frame["w"]).n_samples == 78
    assert bp.pca(frame, weights=frame["w"] > 2).n_samples == 10
