"""A slice of the run in benchmarks/differential.py."""

import numpy as np
import pytest

import batchpca as bp
import hard_cases
from hard_cases import FAMILIES, LIMITS


def misses(case, reference=hard_cases.lapack):
    errors = hard_cases.errors(case, reference(case))
    return {name: error.max() for name, error in errors.items() if error.max() > LIMITS[name]}


@pytest.mark.usefixtures("cpu_engine")
@pytest.mark.parametrize("family", FAMILIES)
def test_every_promise_holds(family):
    for number in range(12):
        seed = (list(FAMILIES).index(family), number)
        case = hard_cases.draw(seed, family, (5, 12, 40, 70), entries=4000)
        assert not misses(case), f"{seed} {case}"
        assert not misses(hard_cases.among_strangers(case, seed)), f"{seed} {case}"
        if max(case.data.shape[1:]) <= 6:
            assert not misses(case.take([0]), hard_cases.exact), f"{seed} {case}"


@pytest.mark.parametrize(
    ("field", "spoil", "broken"),
    [
        ("explained_variance", lambda values: values * (1 + 1e-11), {"values", "residual"}),
        ("explained_variance", lambda values: values * [1, 1, 1 + 1e-7], {"relative"}),
        ("noise_variance", lambda noise: noise + 1e-24, {"relative"}),
        ("components", lambda rows: rows * (1 + 1e-11), {"orthonormal"}),
        ("components", np.negative, {"sign"}),
    ],
)
def test_the_checks_notice_a_wrong_result(monkeypatch, field, spoil, broken):
    tables = np.random.default_rng(0).standard_normal((5, 20, 4)) * [1, 1e-2, 1e-4, 1e-9]
    origin, fields = bp.pca(tables, 3).__getstate__()
    wrong = bp.PCAResult(origin, fields | {field: spoil(fields[field])})
    monkeypatch.setattr(bp, "pca", lambda *arguments, **options: wrong)
    assert set(misses(hard_cases.Case("graded", tables, True, 3))) == broken


@pytest.mark.usefixtures("cpu_engine")
def test_many_columns_in_each_of_two_units():
    rng = np.random.default_rng(10)
    factors = hard_cases.correlated(rng, 100, 33)
    factors *= np.where(rng.random((100, 1, 33)) < rng.random((100, 1, 1)), 1e-9, 1)
    assert not misses(hard_cases.Case("graded", factors.mT @ factors, False, 33))


@pytest.mark.usefixtures("cpu_engine")
def test_a_large_order_whose_eigenvalues_span_just_under_a_million():
    rng = np.random.default_rng(0)
    factors = hard_cases.correlated(rng, 8, 300)
    small = 1.02e-3 * np.linalg.cond(factors)[:, None, None]
    factors *= np.where(rng.random((8, 1, 300)) < 0.03, small, 1)
    assert not misses(hard_cases.Case("graded", factors.mT @ factors, False, 2))
