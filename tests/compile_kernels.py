"""Compile every kernel for every dtype with the real numba-cuda and nvJitLink, without a GPU.

python tests/compile_kernels.py [PART OF_PARTS] prints a JSON line for each kernel and card.
"""

import json
import re
import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

import batchpca as bp
import fake_cupy
from batchpca.backends.cuda import policy
from batchpca.batches import windows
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
        with mock.patch.object(windows, "FEWEST_SCANNED", 0):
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


def report(kernel, signature, capability):
    """Build a kernel as numba-cuda does for a card: as LTO-IR, optimised when it is linked."""
    import numba.cuda.dispatcher
    from cuda.core import Linker, LinkerOptions, ObjectCode

    device = SimpleNamespace(compute_capability=capability)
    numba.cuda.dispatcher.get_current_device = lambda: device
    code, _ = runtime.cuda.compile(
        kernel.function,
        signature,
        device=False,
        abi="numba",
        cc=capability,
        output="ltoir",
        launch_bounds=kernel.launch_bounds,
    )
    card = "sm_{}{}".format(*capability)

    def link(target, **options):
        arch = card + "a" * (capability >= (9, 0))
        options = LinkerOptions(arch=arch, link_time_optimization=True, no_cache=True, **options)
        linker = Linker(ObjectCode.from_ltoir(code), options=options)
        return linker.link(target).code, linker.get_info_log()

    ptx, log = link("ptx", ptx=True)[0].decode(), link("cubin", verbose=True)[1]
    # Without these, finding no spills and no float64 would mean nothing.
    assert ".maxntid" in ptx, ptx
    assert "bytes spill" in log, log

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
    for kernel, signature in launched_variants()[part::parts]:
        for capability in CAPABILITIES:
            print(json.dumps(report(kernel, signature, capability)), flush=True)
