import re
import tomllib

import pytest

from conftest import ROOT

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
OPTIONAL = ["dask", "jax", "matplotlib", "narwhals", "pandas", "polars", "pyarrow", "scipy"]
OPTIONAL += ["sklearn", "threadpoolctl", "torch"]


def without(libraries, code):
    """Return a program in which importing the libraries fails, as if they were not installed."""
    return f"""
import sys
sys.modules.update(dict.fromkeys({libraries}))
import numpy as np, batchpca as bp
X = np.random.default_rng(0).standard_normal((30, 3))
try:
    {code}
except ModuleNotFoundError as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("extra", "missing", "code"),
    [
        ("sklearn", ["sklearn"], "import batchpca.estimator"),
        ("sklearn", OPTIONAL, "import batchpca.estimator"),
        ("plot", OPTIONAL, "from batchpca import plot; plot.scree(bp.pca(X))"),
        ("frames", OPTIONAL, "bp.pca(X).to_frame()"),
    ],
)
def test_a_missing_library_names_its_extra(run_python, extra, missing, code):
    assert f'pip install ".[{extra}]"' in run_python("-c", without(missing, code))


def test_the_command_names_its_extra(run_python, tmp_path):
    (path := tmp_path / "table.csv").write_text("a,b\n1,2\n3,5\n4,4\n")
    code = f"from batchpca.cli import main; sys.stderr = sys.stdout; assert main([{str(path)!r}])"
    (line,) = run_python("-c", without(OPTIONAL, code)).splitlines()
    assert 'pip install ".[cli]"' in line


def test_the_core_needs_no_optional_library(run_python):
    code = "print(bp.pca(bp.rolling(X, 10), 2).transform(X).shape)"
    assert run_python("-c", without(OPTIONAL, code)) == "(21, 30, 2)\n"


def test_importing_the_package_loads_no_optional_library(run_python):
    loaded = run_python("-c", "import sys, batchpca; print(*sys.modules)").split()
    assert set(loaded) & {*OPTIONAL, "numba"} == set()


def test_every_extra_that_an_error_names_is_declared():
    source = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "src").rglob("*.py"))
    named = set(re.findall(r'\brequire\([^()]*, "(\w+)"\)', source))
    assert {"plot", "sklearn"} <= named <= EXTRAS.keys()


def test_the_manual_lists_every_extra():
    page = (ROOT / "docs/index.md").read_text(encoding="utf-8")
    assert [extra for extra in EXTRAS if f"`{extra}`" not in page] == []
