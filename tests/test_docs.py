import doctest

import pytest

import batchpca as bp
from conftest import ROOT


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md"])
def test_examples_in_the_pages(page):
    failed, attempted = doctest.testfile(str(ROOT / page), module_relative=False)
    assert attempted
    assert not failed


@pytest.mark.parametrize("module", [bp.decomposition, bp.metrics, bp.batches.covariance])
def test_examples_in_the_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed


def test_the_shipped_example(run_python):
    output = run_python(ROOT / "docs/examples/many_tables.py")
    assert "90,000 patches are flat, and 0 of them are bushes" in output
