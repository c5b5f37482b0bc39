import doctest
import sys

import pytest

import batchpca as bp
from conftest import ROOT

WITH_EXAMPLES = [name for name in bp.__all__ if ">>>" in (getattr(bp, name).__doc__ or "")]


@pytest.mark.parametrize("page", ["README.md", "docs/usage.md", "docs/batches.md"])
def test_examples_in_the_pages(page):
    failed, attempted = doctest.testfile(str(ROOT / page), module_relative=False)
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", sorted({getattr(bp, name).__module__ for name in WITH_EXAMPLES}))
def test_examples_in_the_docstrings(name):
    failed, attempted = doctest.testmod(sys.modules[name])
    assert attempted
    assert not failed


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("many_tables", ["90,000 patches are flat, and 0 of them are bushes"]),
        ("absorption_ratio", ["ends in year 6", "passes 0.7 on day 15"]),
        ("point_normals", ["off by 0.2 degrees"]),
        ("per_group", ["lathe: 1 of 8", "mill: 2 of 8", "press: 3 of 8"]),
        ("bootstrap_intervals", ["holds the true 0.50", "holds the true 0.30"]),
    ],
)
def test_the_shipped_examples(run_python, name, lines):
    output = run_python(ROOT / f"docs/examples/{name}.py")
    assert [line for line in lines if line not in output] == []
