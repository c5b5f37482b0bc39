"""Prove the CUDA back end on a real card: run the tests, the benchmarks and the threshold sweep.

python benchmarks/gpu.py [tests] [bench] [sweep] [--only TEXT] [--output FILE]

It runs from the source tree, with nothing installed but CuPy, numba-cuda, pytest and hypothesis.
torch and JAX are timed where they are there.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCES = [str(ROOT / name) for name in ("src", "kernels")]
sys.path[:0] = SOURCES
# JAX would take three quarters of the card at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# These pin OpenBLAS to slower kernels, which would handicap the CPU side.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)

import batchpca as bp  # noqa: E402
from batchpca import availability  # noqa: E402

# Seconds, which keep all three under eight minutes. A stage leaves the next what it does not use.
STAGES = {"tests": 200, "bench": 170, "sweep": 80}
_MOST_TEST_PROCESSES = 8


def machine(cupy):
    runtime = cupy.cuda.runtime
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    wanted = ("numpy", "numba", "numba-cuda", "torch", "jax")
    return {
        "card": runtime.getDeviceProperties(runtime.getDevice())["name"].decode(),
        "card_gigabytes": round(runtime.memGetInfo()[1] / 1e9, 1),
        "driver": _driver_release(),
        "driver_cuda": availability.version_text(runtime.driverGetVersion()),
        "runtime_cuda": availability.version_text(runtime.runtimeGetVersion()),
        "cpu_threads": bp.get_num_threads(),
        "python": platform.python_version(),
        "batchpca": bp.__version__,
        "cupy": cupy.__version__,
    } | {name: installed.get(name) for name in wanted}


def _driver_release():
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.split("\n")[0]
    except FileNotFoundError:
        return None


def _interrupted(process):
    """Let pytest report the failures so far, unless it hangs in a kernel."""
    process.send_signal(signal.SIGINT)
    try:
        return process.communicate(timeout=2)[0]
    except subprocess.TimeoutExpired:
        process.kill()
        return process.communicate()[0]


def run_tests(only, end, variables=(("BATCHPCA_TEST_GPU", "1"),)):
    """Run the tests that use CUDA, in several processes, since most of their time is compiling."""
    count = min(_MOST_TEST_PROCESSES, bp.get_num_threads())
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    environment = os.environ | dict(variables)
    processes = [
        subprocess.Popen(
            [*command, "-k", only, f"--share={share}/{count}"],
            cwd=ROOT,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for share in range(count)
    ]
    summaries, codes = [], []
    for process in processes:
        try:
            text = process.communicate(timeout=max(1, end - time.monotonic()))[0]
        except subprocess.TimeoutExpired:
            text = _interrupted(process) + "\nstopped: out of time"
        codes.append(process.returncode)
        is_fine = process.returncode in (0, 5)
        summaries.append(text.strip().splitlines()[-1] if is_fine else text[-20_000:])
        print(summaries[-1], flush=True)
    # pytest returns 5 for a share without tests.
    return {"passed": 0 in codes and set(codes) <= {0, 5}, "summaries": summaries}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("stages", nargs="*", help=f"of {', '.join(STAGES)}; by default all")
    parser.add_argument("--only", default="", help="run the tests and jobs whose name holds this")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the jobs' sizes")
    parser.add_argument("--seconds", type=float, help="the time for each stage")
    parser.add_argument("--output", type=Path, default=ROOT / "benchmarks/results/gpu.json")
    options = parser.parse_args(arguments)
    if unknown := set(options.stages) - set(STAGES):
        parser.error(f"there is no stage {unknown.pop()!r}")
    if reason := availability.problem():
        raise SystemExit(f"This needs a GPU: {reason}.")

    import gpu_jobs
    import gpu_sweep

    cupy = availability.require_cupy()
    report = {"machine": machine(cupy), "only": options.only, "scale": options.scale}
    print(report["machine"], flush=True)
    options.output.parent.mkdir(parents=True, exist_ok=True)

    def save():
        options.output.write_text(json.dumps(report, indent=1) + "\n")

    failed, end = False, time.monotonic()
    for stage in options.stages or STAGES:
        end += options.seconds or STAGES[stage]
        if stage == "tests":
            report[stage] = run_tests(options.only, end)
            failed |= not report[stage]["passed"]
            save()
            continue
        module = gpu_jobs if stage == "bench" else gpu_sweep
        rows = report[stage] = []
        for name, measure in module.measurements(cupy, options.scale):
            if options.only in name:
                rows.append({"job": name} | _attempt(measure, end))
                failed |= "ours" not in rows[-1]
                print(module.describe(rows[-1]) if "ours" in rows[-1] else rows[-1], flush=True)
                cupy.get_default_memory_pool().free_all_blocks()
                save()
    print(f"Saved {options.output}")
    return int(failed)


def _attempt(measure, end):
    """Time on a card is short, so one job's failure must not cost the others' figures."""
    if time.monotonic() > end:
        return {"skipped": "out of time; run this stage alone, with --seconds or --only"}
    try:
        return measure()
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}


if __name__ == "__main__":
    sys.exit(main())
