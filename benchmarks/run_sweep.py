"""Draw jobs at random, check each, and time it beside its fastest peer.

python benchmarks/run_sweep.py [--seed N] [--jobs N] [--only NUMBER ...] [--output FILE]
"""

import run  # isort: skip

import argparse
import json
import statistics
import time
import warnings
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import numpy as np

from batchpca import loading
from sweep.kinds import job_for
from timing import median_seconds

_BUDGET = 0.08
# A single problem may cost this much more than its peer: a share, or a time.
_EXTRA_SHARE, _EXTRA_SECONDS = 0.1, 50e-6


def _once(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _timed(call):
    # A short call runs on one thread, which idle threads on the other cores do not disturb.
    return median_seconds(call, _BUDGET, 0.02 if _once(call) < 1e-4 else 0.15)


def fastest_peer(job):
    """Try every peer, and time the two best with care."""
    scales, rough = job.scales or {}, {}
    for name, call in job.peers.items():
        try:
            first = _once(call)
        except (np.linalg.LinAlgError, RuntimeError):
            continue  # Its solver did not converge.
        is_hopeless = first > 0.05 + 4 * min(rough.values(), default=np.inf) and "jax" not in name
        rough[name] = (
            first if is_hopeless else min(_once(call) for _ in range(2 + 8 * (first < 0.01)))
        )
    best = sorted(rough, key=rough.get)[:2]
    seconds = {name: _timed(job.peers[name]) * scales.get(name, 1) for name in best}
    return min(seconds.items(), key=lambda pair: pair[1])


def warm_job(seed, number):
    # A warm process has loaded the kernels, which a small job would not wait for.
    with mock.patch.object(loading, "may_use", return_value=True):
        job = job_for(seed, number)
        job.ours()
    job.check(job.ours())
    return job


def measure(seed, number):
    job = warm_job(seed, number)
    ours = _timed(job.ours)
    # A process that has only ever made this call.
    with mock.patch.multiple(loading, _loaded=set(), _calls_without={}, _seconds_without=Counter()):
        alone = _timed(job.ours)
    with warnings.catch_warnings(action="ignore"):
        peer, theirs = fastest_peer(job)
    jax.clear_caches()
    return {
        "number": number, "job": job.name, "shape": job.shape, "seconds": ours,
        "seconds_alone": alone, "peer": peer.split(",")[0], "peer_seconds": theirs,
    }  # fmt: skip


def ratio(row):
    return row["peer_seconds"] / row["seconds"]


def is_missed(row):
    allowance = max(_EXTRA_SHARE * row["peer_seconds"], _EXTRA_SECONDS) * (row["shape"][0] == 1)
    return row["seconds"] > row["peer_seconds"] + allowance


def job_line(row):
    shape = " x ".join(f"{size:,}" for size in row["shape"])
    times = f"{row['seconds'] * 1e3:.3g} | {row['peer']} {row['peer_seconds'] * 1e3:.3g}"
    return f"| {row['number']} | {row['job']} | {shape} | {times} | {ratio(row):.2f}x |"


def summary(rows):
    batched = [row for row in rows if row["shape"][0] > 1]
    sets = {
        "batches": batched,
        "- whose peer takes under 0.1 ms": [r for r in batched if r["peer_seconds"] < 1e-4],
        "- 0.1 to 1 ms": [r for r in batched if 1e-4 <= r["peer_seconds"] < 1e-3],
        "- 1 to 10 ms": [r for r in batched if 1e-3 <= r["peer_seconds"] < 1e-2],
        "- 10 ms or more": [r for r in batched if r["peer_seconds"] >= 1e-2],
        "single problems": [row for row in rows if row["shape"][0] == 1],
    }
    yield "| jobs | count | worst | median | geometric mean | too slow | the mean, alone |"
    yield "|---" + "|--:" * 6 + "|"
    for name, some in sets.items():
        if ratios := list(map(ratio, some)):
            figures = min(ratios), statistics.median(ratios), statistics.geometric_mean(ratios)
            cells = name, len(some), *(f"{x:.2f}x" for x in figures), sum(map(is_missed, some))
            alone = statistics.geometric_mean(r["peer_seconds"] / r["seconds_alone"] for r in some)
            yield f"| {' | '.join(map(str, cells))} | {alone:.2f}x |"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=400)
    parser.add_argument("--only", type=int, nargs="+", help="run the jobs with these numbers")
    parser.add_argument("--output", type=Path, help="save every job's times as JSON")
    options, rows = parser.parse_args(), []
    for number in options.only or range(options.jobs):
        rows.append(measure(options.seed, number))
        print(job_line(rows[-1]), flush=True)
    print("", *summary(rows), "", "The worst:", sep="\n")
    print(*map(job_line, sorted(filter(is_missed, rows), key=ratio)[:10]), sep="\n")
    if options.output:
        head = json.dumps({"machine": run.machine(), "seed": options.seed})[:-1]
        options.output.write_text(
            f'{head}, "jobs": [\n' + ",\n".join(map(json.dumps, rows)) + "\n]}\n"
        )


if __name__ == "__main__":
    main()
