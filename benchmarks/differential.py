"""Check every promise of accuracy on millions of hard matrices, against LAPACK and mpmath.

python benchmarks/differential.py [--seed N] [--count N] [--output FILE]
"""

import argparse
import faulthandler
import importlib.metadata
import itertools
import json
import os
import platform
import sys
import warnings
from collections import Counter, defaultdict
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import hard_cases
from hard_cases import FAMILIES, LIMITS

SECONDS_OF_A_HANG = 300
ROUNDS_PER_NUMPY_ROUND = 3
LARGEST_EXACT_ORDER = 12


def trials(seed):
    """Yield the row of the table, the seed, a batch, its reference and the kernel policies."""
    for number, family in enumerate(itertools.cycle(FAMILIES)):
        is_shared = number // len(FAMILIES) % ROUNDS_PER_NUMPY_ROUND == 0
        policies, own = ("always", "never") if is_shared else ("always",), (seed, number)
        case = hard_cases.draw(own, family)
        yield family, own, case, hard_cases.lapack, policies
        yield "neighbours", own, hard_cases.among_strangers(case, own), hard_cases.lapack, policies
        if max(case.data.shape[1:]) <= LARGEST_EXACT_ORDER:
            yield "mpmath", own, case.take([0, 1]), hard_cases.exact, ("always", "never")


def measure(seed, count):
    """Return each row's worst errors, its matrices for each policy, and the misses."""
    worst, counts, misses = defaultdict(dict), defaultdict(Counter), []
    for row, own, case, reference, policies in trials(seed):
        faulthandler.dump_traceback_later(SECONDS_OF_A_HANG, exit=True)
        truth = reference(case)
        for policy in policies:
            os.environ["BATCHPCA_KERNELS"] = policy
            counts[row][policy] += len(case.data)
            for name, errors in hard_cases.errors(case, truth).items():
                worst[row][name] = max(worst[row].get(name, 0.0), float(errors.max()))
                if errors.max() > LIMITS[name]:
                    misses.append(
                        f"{row}: {name} is {errors.max():.2g} with kernels {policy}, "
                        f"for item {errors.argmax()} of seed {own}, {case}"
                    )
                    print(misses[-1], flush=True)
        if sum(counts[family]["always"] for family in FAMILIES) >= count:
            return worst, counts, misses


def print_table(rows):
    print(f"{'':14}{'kernels':>10}{'numpy':>10}", *(f"{name:>11}" for name in LIMITS))
    for title, row in rows.items():
        errors = (f"{row['worst'].get(name, 0):11.1e}" for name in LIMITS)
        print(f"{title:14}{row['kernels']:10}{row['numpy']:10}", *errors)
    print(f"{'limit':34}", *(f"{limit:11.0e}" for limit in LIMITS.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=10_000_000, help="the fewest matrices")
    parser.add_argument(
        "--output", type=Path, default=Path(__file__).parent / "results/accuracy.json"
    )
    arguments = parser.parse_args()
    warnings.simplefilter("error")
    worst, counts, misses = measure(arguments.seed, arguments.count)
    rows = {
        row: {
            "kernels": counts[row]["always"],
            "numpy": counts[row]["never"],
            "worst": {name: float(f"{error:.2g}") for name, error in worst[row].items()},
        }
        for row in (*FAMILIES, "neighbours", "mpmath")
    }
    print_table(rows)
    machine = {"cpu": f"{platform.machine()} {get_host_cpu_name()}"} | {
        name: importlib.metadata.version(name) for name in ("numpy", "numba", "scipy", "mpmath")
    }
    report = {"seed": arguments.seed, "machine": machine, "limits": LIMITS, "rows": rows}
    arguments.output.write_text(json.dumps(report | {"misses": misses}, indent=1) + "\n")
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
