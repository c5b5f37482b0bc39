"""The effective rank and the participation ratio of spectra, which need no sorting."""

import math

from batchpca_kernels.common.metrics import is_ordinary
from batchpca_kernels.common.ops import Value, positive, power_of_two_below
from batchpca_kernels.cpu.access import group_at, write_one
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import Array, Call, Input, Output, Scratch, inlined, kernel
from batchpca_kernels.cpu.transfer import flag_unless, lead, read_run
from batchpca_kernels.cpu.vector import NARROW, exponent, repeated
from batchpca_kernels.records import Bounds

_TINY = 1e-300
# The series' argument is at most 0.18, so this many terms reach round-off.
_SERIES = tuple(2 / (2 * term + 1) for term in reversed(range(11)))


@inlined
def _log(x: Value) -> Value:
    base = power_of_two_below(x * math.sqrt(2))
    s = (x - base) / (x + base)
    series = repeated(0.0)
    for coefficient in _SERIES:
        series = series * (s * s) + coefficient
    return exponent(base) * math.log(2) + s * series


@kernel
def _sum(
    takes_logs: bool,
    bounds: tuple[float, float, float],
    buffer: Array,
    spectra: Input,
    out: Output,
    suspect: Output,
) -> None:
    values, (count, length), (item_step, step) = narrow(buffer), spectra.shape, spectra.strides
    for first in range(0, count, NARROW):
        read_run(group_at(spectra, first), 0, step, length, values, lead(item_step))
        total = terms = repeated(0.0)
        largest = smallest = values[0]
        for j in range(length):
            total += positive(values[j])
            largest, smallest = max(largest, values[j]), min(smallest, values[j])
        flag_unless(is_ordinary(largest, smallest, total, bounds), suspect, first)
        inverse = 1.0 / total
        for j in range(length):
            ratio = positive(values[j]) * inverse
            terms += ratio * (_log(max(ratio, _TINY)) if takes_logs else ratio)
        write_one(terms, group_at(out, first), 0)


def summer(length: int, takes_logs: bool, bounds: Bounds, scratch: Scratch) -> Call:
    """Return `add(spectra, out, suspect)`, which sums r ln r, or else r^2, over the ratios r."""
    return _sum.bind(takes_logs, tuple(bounds), *scratch.take("measure", (length,), NARROW))
