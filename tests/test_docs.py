import doctest
import importlib
import re

import matplotlib
import pytest
from matplotlib import pyplot

import batchpca as bp
from conftest import ROOT


def with_examples(paths):
    return sorted(path for path in paths if ">>>" in path.read_text(encoding="utf-8"))


PAGES = with_examples([ROOT / "README.md", *(ROOT / "docs").rglob("*.md")])
MODULES = [
    ".".join(path.relative_to(ROOT / "src").with_suffix("").parts).removesuffix(".__init__")
    for path in with_examples((ROOT / "src").rglob("*.py"))
]


@pytest.fixture(autouse=True)
def scratch_folder(monkeypatch, tmp_path):
    """Let examples write files and draw."""
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_in_the_pages(page):
    failed, attempted = doctest.testfile(str(page), module_relative=False, encoding="utf-8")
    assert attempted
    assert not failed


@pytest.mark.parametrize("name", MODULES)
def test_examples_in_the_docstrings(name):
    failed, attempted = doctest.testmod(importlib.import_module(name))
    assert attempted
    assert not failed


def test_the_reference_lists_every_public_name():
    listed = re.findall(r"^::: batchpca\.(\w+)$", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert set(bp.__all__) - set(listed) == {"__version__"}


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
