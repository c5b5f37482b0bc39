"""Check that batchpca and its peers agree, time them side by side, and save the ratios.

python benchmarks/run.py [--only TEXT] [--output FILE]
"""

import os

# These pin OpenBLAS to slower kernels, which would handicap the peers.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import argparse
import functools
import importlib.metadata
import json
import platform
from pathlib import Path

import batchpca as bp
import estimator_jobs
import formulas
import frame_jobs
import large_jobs
import peers
import startup
import table_jobs
from jobs import all_jobs
from timing import checked_seconds, median_seconds

RESULTS = Path(__file__).parent / "results" / "cpu.json"
# Not a library's own batched call, so it gets a ratio of its own.
HAND_THREADED = "numpy+threads"


def measure(job):
    arrays = job.make()
    result, expected = job.ours(*arrays)
    ours = median_seconds(lambda: job.ours(*arrays))
    seconds = {}
    for name, prepare in peers.BATCHED.items() if job.formula else ():
        ways = [False] if job.formula is formulas.eigenvalues else [False, True]
        calls = (prepare(functools.partial(job.formula, by_product=way), arrays) for way in ways)
        seconds[name] = min(checked_seconds(name, call, expected) for call in calls)
    if job.loop_components:
        stack = arrays[0].reshape(-1, *job.shape[-2:])
        some = stack[: peers.LOOPED_ITEMS]
        loop = peers.scikit_learn_loop(some, job.loop_components)
        wanted = expected.reshape(len(stack), -1)[: len(some)]
        seconds["scikit-learn"] = (
            checked_seconds("scikit-learn", loop, wanted) * len(stack) / len(some)
        )
    if job.own_peers:
        seconds = job.own_peers(*arrays, expected)
    errors = seconds.pop("errors", None)
    fastest = min(seconds.keys() - {HAND_THREADED}, key=seconds.get)
    row = {
        "job": job.name, "shape": job.shape, "seconds": ours, "peer_seconds": seconds,
        "fastest_peer": fastest, "ratio": seconds[fastest] / ours, "target": job.target,
    }  # fmt: skip
    if errors:
        row["errors"] = errors
    if job.name.startswith("metrics"):
        written = 3 * result.explained_variance.nbytes + 2 * result.noise_variance.nbytes
        row["gigabytes_per_second"] = (arrays[0].nbytes + written) / ours / 1e9
    return row


COLUMNS = ["job", "size", "ours, ms", "fastest peer, ms", "ratio", "target"]
COLUMNS += ["vs NumPy on threads", "vs scikit-learn", "GB/s", "error: ours, peer's"]
HEADER = f"| {' | '.join(COLUMNS)} |\n|---|---|{'--:|' * (len(COLUMNS) - 2)}"


def table_row(row):
    def ratio(peer):
        value = row["peer_seconds"].get(peer, 0) / row["seconds"]
        return f"{value:,.{int(value < 100)}f}x" if value else ""

    target = f"{row['target']}x" if row["target"] else ""
    missed = ", **missed**" if row["ratio"] < (row["target"] or 0) else ""
    sides = "batchpca", row["fastest_peer"]
    cells = [
        row["job"],
        " x ".join(f"{size:,}" for size in row["shape"]),
        f"{row['seconds'] * 1e3:.3g}",
        f"{row['fastest_peer']} {row['peer_seconds'][row['fastest_peer']] * 1e3:.3g}",
        ratio(row["fastest_peer"]),
        target + missed,
        ratio(HAND_THREADED),
        ratio("scikit-learn"),
        f"{row['gigabytes_per_second']:.0f}" if "gigabytes_per_second" in row else "",
        ", ".join(f"{row['errors'][side]:.0e}" for side in sides) if "errors" in row else "",
    ]
    return f"| {' | '.join(cells)} |"


def machine():
    from llvmlite.binding import get_host_cpu_name

    packages = [
        "numpy",
        "numba",
        "torch",
        "jax",
        "pandas",
        "scikit-learn",
        "scikit-learn-intelex",
        "dask",
        "dask-ml",
    ]
    return {
        "cpu": f"{platform.machine()} {get_host_cpu_name()}",
        "cores": peers.CORES,
        "system": platform.system(),
        "python": platform.python_version(),
        "batchpca": bp.__version__,
    } | {name: importlib.metadata.version(name) for name in packages}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="run the jobs whose name holds this text")
    parser.add_argument("--output", type=Path, help="default for a full run: results/cpu.json")
    options = parser.parse_args()
    report = {"machine": machine(), "jobs": []}
    print(report["machine"], HEADER, sep="\n\n")
    for job in [
        *all_jobs(),
        *table_jobs.all_jobs(),
        *large_jobs.all_jobs(),
        *frame_jobs.all_jobs(),
        *estimator_jobs.all_jobs(),
    ]:
        if options.only in job.name:
            report["jobs"].append(measure(job))
            print(table_row(report["jobs"][-1]), flush=True)
    if options.only in "startup":
        report["startup"] = startup.measure()
        print(*(f"\n{name}: {value:.3g}" for name, value in report["startup"].items()))
    if output := options.output or (None if options.only else RESULTS):
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(json.dumps(report, indent=1) + "\n")


if __name__ == "__main__":
    main()
