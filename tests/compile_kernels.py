"""Compile every kernel for every dtype with the real numba-cuda and ptxas, which need no GPU.

python tests/compile_kernels.py [PART OF_PARTS] prints a JSON line for each kernel and card.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import batchpca as bp
import fake_cupy
from batchpca.backends.cuda import policy
from batchpca_kernels.cuda import runtime

CAPABILITIES = [(7, 5), (9, 0)]
# Loads, stores, moves and conversions of float64 results are not arithmetic.
_FLOAT64_ARITHMETIC = re.compile(r"^\s*(?:@\S+\s+)?(?!ld\.|st\.|mov\.|cvt\.|\.)\S*\.f64\s", re.M)


def run_every_kernel():
    """Make small calls that between them reach each kernel with each set of dtypes."""
    rng, options = np.random.default_rng(0), {"backend": "cuda", "on_invalid": "nan"}
    for dtype in ("f4", "f8"):
        for p in (*range(1, 8), 109):
            # Only a float64 matrix of order 109 outgrows shared memory.
            matrices = bp.covariances(np.eye(p, dtype=dtype))
            bp.spectrum(matrices, **options)
            if p < 8:
                bp.pca(matrices, 1, **options)
        bp.pca(rng.standard_normal((300, 2)).astype(dtype), 1, **options)
        bp.pca(rng.standard_normal((2, 40)).astype(dtype), 1, **options)
        table = rng.standard_normal((300, 2)).astype(dtype)
        bp.pca(bp.bootstrap(table, 2), 1, **options)
        bp.pca(bp.rolling(table, 20), 1, **options)
        for length in (3, 40):
            for k, result in [(1, "f4"), (0.5, "f4"), (1, "f8")]:
                bp.quality_metrics(np.ones(length, dtype), k, dtype=result, **options)


def launched_variants():
    variants = {}

    def note(kernel, stream, grid, *args):
        variants[kernel, kernel.signature(args)] = grid

    with pytest.MonkeyPatch.context() as patch:
        fake_cupy.install(patch)
        patch.setattr(runtime.Kernel, "__call__", note)
        patch.setattr(policy, "SECONDS_WORTH_FLOAT32", 0)
        run_every_kernel()
    return list(variants)


def arithmetic_of(kernel, signature):
    """Return the dtype that a variant computes in: that of its scratch or of its sums."""
    arguments = dict(zip(kernel.function.__code__.co_varnames, signature, strict=False))
    for path in (
        "packed",
        "problem.packed",
        "target.packed",
        "cut.unlisted.data",
        "taus",
        "out.matrix",
    ):
        name, *fields = path.split(".")
        kind = arguments.get(name)
        for field in fields if kind is not None else ():
            kind = kind[kind.fields.index(field)] if field in getattr(kind, "fields", ()) else None
        if kind is not None:
            return str(kind.dtype)
    return "float32"


def ptxas():
    import nvidia

    return next(path for root in nvidia.__path__ for path in Path(root).glob("*/bin/ptxas"))


def report(kernel, signature, capability, folder):
    import numba.cuda.dispatcher

    device = SimpleNamespace(compute_capability=capability)
    numba.cuda.dispatcher.get_current_device = lambda: device
    ptx, _ = runtime.cuda.compile_ptx(
        kernel.function, signature, cc=capability, launch_bounds=kernel.launch_bounds
    )
    (folder / "kernel.ptx").write_text(ptx)
    card = "sm_{}{}".format(*capability)
    command = [ptxas(), "-v", f"-arch={card}", "kernel.ptx", "-o", "kernel.cubin"]
    log = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr

    def total(what):
        return sum(map(int, re.findall(rf"(\d+) {what}", log)))

    return {
        "kernel": kernel.name,
        "arithmetic": arithmetic_of(kernel, signature),
        "card": card,
        "registers": total("registers"),
        "spilled_bytes": total("bytes spill"),
        "stack_bytes": total("bytes stack frame"),
        "static_shared_bytes": total("bytes smem"),
        "float64_operations": len(_FLOAT64_ARITHMETIC.findall(ptx)),
    }


if __name__ == "__main__":
    part, parts = map(int, sys.argv[1:] or (0, 1))
    with tempfile.TemporaryDirectory() as folder:
        for kernel, signature in launched_variants()[part::parts]:
            for capability in CAPABILITIES:
                print(json.dumps(report(kernel, signature, capability, Path(folder))), flush=True)
