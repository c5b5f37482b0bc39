import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import batchpca as bp
import reference
from reference import G

pytestmark = pytest.mark.usefixtures("engine")


@st.composite
def stacks(draw):
    count, n, p = draw(st.integers(1, 40)), draw(st.integers(2, 45)), draw(st.integers(1, 14))
    rank, seed = draw(st.integers(1, p)), draw(st.integers(0, 2**32))
    units = np.logspace(0, draw(st.sampled_from([0, 1, 8])), p)
    return G(count, n, rank, seed=seed) @ G(count, rank, p, seed=seed + 1) * units


def assert_same_spectra(found, expected):
    assert (abs(found - expected) <= 2e-12 * expected[..., :1]).all()


@given(stacks(), st.booleans(), st.booleans())
def test_agrees_with_the_reference(tables, center, standardize):
    result = bp.pca(tables, center=center, standardize=standardize)
    for item, table in zip(result, tables, strict=True):
        reference.assert_pca(item, table, min(table.shape), center=center, standardize=standardize)


@given(stacks())
def test_rotation(tables):
    rotation = np.linalg.qr(G(tables.shape[2], tables.shape[2]))[0]
    assert_same_spectra(bp.spectrum(tables @ rotation), bp.spectrum(tables))


@given(stacks(), st.integers(-(2**40), 2**40))
def test_shift(tables, shift):
    # On this grid the shifted numbers are exact.
    tables = np.round(tables / abs(tables).max(axis=(1, 2), keepdims=True) * 2**11) / 2**8
    tables[:, 0, 0] = tables[:, 1, 0] + 1
    assert_same_spectra(bp.spectrum(tables + shift), bp.spectrum(tables))


@given(stacks(), st.floats(-140, 140))
def test_scale(tables, digits):
    assert_same_spectra(bp.spectrum(tables * 10**digits) / 100**digits, bp.spectrum(tables))


@given(stacks(), st.integers(0, 2**32))
def test_order_of_rows(tables, seed):
    shuffled = np.random.default_rng(seed).permuted(tables.argsort(axis=1)[:, :, :1], axis=1)
    assert_same_spectra(
        bp.spectrum(np.take_along_axis(tables, shuffled, axis=1)), bp.spectrum(tables)
    )


@given(stacks(), st.data())
def test_an_item_alone_equals_the_item_in_a_batch(tables, data):
    i = data.draw(st.integers(0, len(tables) - 1))
    alone, among = (
        bp.pca(tables[i], 1, keep_spectrum=True),
        bp.pca(tables, 1, keep_spectrum=True)[i],
    )
    assert_same_spectra(among.eigenvalues, alone.eigenvalues)
    assert_allclose(among.components, alone.components, 0, 1e-8)


@given(
    st.lists(st.floats(0, 1e100), min_size=1, max_size=60).filter(lambda e: max(e) > 1e-100),
    st.data(),
)
def test_metrics_of_any_spectrum(values, data):
    k = data.draw(st.integers(1, len(values)))
    result = bp.quality_metrics(values, k)
    reference.assert_metrics(result, values, k, atol=1e-200)
    assert result.cumulative_ratio.max() <= 1
    assert (np.diff(result.cumulative_ratio) >= 0).all()
