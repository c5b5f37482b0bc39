"""The fused kernels from spectra to their quality metrics.

A short spectrum, in any order, gets a thread, which runs the CPU's code in shared memory. A long
one gets a team that reads along it, and is flagged unless it is sorted one way or the other.
"""

from typing import Any, NamedTuple

import numpy as np

from batchpca_kernels.common import metrics
from batchpca_kernels.common.ops import Value, filled, positive, reciprocal, select, shared
from batchpca_kernels.common.sorting import make_descending
from batchpca_kernels.cuda.arguments import (
    Divisor,
    PerItem,
    Rows,
    divisor,
    per_item,
    row_of,
    rows_of,
    split,
    value_for,
)
from batchpca_kernels.cuda.pointers import Pointer, as_element, element_type, pointer_to
from batchpca_kernels.cuda.runtime import (
    THREADS,
    WARP,
    Array,
    Grid,
    Stream,
    covering,
    cuda,
    kernel,
    threads_sharing,
)
from batchpca_kernels.cuda.teams import running_sum
from batchpca_kernels.records import Bounds, Cut, Metrics

LONGEST_SHORT = 32
_VALUES_PER_THREAD = 16
_SMALLEST_TEAM, _LARGEST_TEAM = 8, 256
_MOST_WARPS = _LARGEST_TEAM // WARP
# With fewer threads than this a large card is partly idle, and teams grow beyond a warp.
_BUSY_THREADS = 2**16
# float32 keeps its digits over the additions that a thread then makes.
_LONGEST_FLOAT32 = 2**16


class _Cut(NamedTuple):
    kept: PerItem
    n_features: PerItem
    unlisted: PerItem
    """Its dtype is that of the arithmetic."""
    width: int
    fraction: float
    seeks_count: bool


@shared
def _write_numbers(
    out: Metrics, item: int, total: Value, tail: Value, kept: int, n_features: int
) -> None:
    if out.total.width:
        row_of(out.total, item)[0] = total
    if out.noise.width:
        row_of(out.noise, item)[0] = metrics.noise_variance(tail, kept, n_features)


@cuda.jit(device=True)
def _write_rows(
    source: Pointer, pitch: int, width: Divisor, out: Rows, first: int, items: int
) -> None:
    if out.width:
        index = cuda.threadIdx.x
        while index < items * width.value:
            item, j = split(index, width)
            row_of(out, first + item)[j] = source[item * pitch + j]
            index += cuda.blockDim.x


@kernel()
def _reduce_short(
    spectra: Rows,
    count: int,
    cut: _Cut,
    bounds: Bounds,
    length: Divisor,
    width: Divisor,
    pitch: int,
    out: Metrics,
    suspect: Pointer,
) -> None:
    thread, threads = cuda.threadIdx.x, cuda.blockDim.x
    first = cuda.blockIdx.x * threads
    items = min(threads, count - first)
    if items <= 0:
        return
    memory = pointer_to(cuda.shared.array(0, element_type(cut.unlisted.data)))
    for turn in range(length.value):
        # Threads past the end copy the last value again, so that no branch keeps loads apart.
        row, j = split(min(turn * threads + thread, items * length.value - 1), length)
        memory[row * pitch + j] = row_of(spectra, first + row)[j * spectra.step]
    cuda.syncthreads()

    item, values = first + thread, memory[thread * pitch :]
    ratios, cumulative = values[length.value :], values[length.value + cut.width :]
    if thread < items:
        kept, n_features = value_for(cut.kept, item), value_for(cut.n_features, item)
        unlisted = value_for(cut.unlisted, item)
        make_descending(values, length.value)
        if cut.seeks_count:
            found = int(metrics.count_to_reach(values, length.value, cut.fraction, unlisted))
            row_of(out.found, item)[0] = found
            kept = min(kept, found)
        total, tail = metrics.split_sum(values, length.value, cut.width, kept, unlisted)
        if not metrics.is_ordinary(values[0], values[length.value - 1], total, bounds):
            suspect[item] = 1
        _write_numbers(out, item, total, tail, kept, n_features)
        if out.noise_curve.width:
            # A curve comes with no ratios, and takes their place.
            metrics.fill_noise_curve(values, cut.width, unlisted, n_features, ratios)
        metrics.fill_ratios(
            values,
            cut.width,
            kept,
            total,
            values,
            cumulative if out.noise_curve.width else ratios,
            cumulative,
        )
    cuda.syncthreads()

    _write_rows(memory, pitch, width, out.explained, first, items)
    _write_rows(memory[length.value :], pitch, width, out.ratios, first, items)
    _write_rows(memory[length.value :], pitch, width, out.noise_curve, first, items)
    _write_rows(memory[length.value + cut.width :], pitch, width, out.cumulative, first, items)


class _Spectrum(NamedTuple):
    """One sorted spectrum, from its larger end."""

    data: Pointer
    start: int
    step: int
    length: int


@shared
def _entry(spectrum: _Spectrum, j: int, like: Value) -> Value:
    """Return value `j`, or the last for a `j` beyond it."""
    index = spectrum.start + min(j, spectrum.length - 1) * spectrum.step
    return filled(like, spectrum.data[index])


@shared
def _variance(spectrum: _Spectrum, j: int, end: int, like: Value) -> Value:
    return select(j < min(end, spectrum.length), positive(_entry(spectrum, j, like)), 0.0)


@shared
def _sum_run(
    spectrum: _Spectrum, start: int, stop: int, shift: int, zero: Value
) -> tuple[Value, bool]:
    """Sum every `1 << shift`-th value of a range; say whether any is above the one before it."""
    total, rises = zero, False
    index, stride = spectrum.start + start * spectrum.step, spectrum.step << shift
    for _ in range((stop - start + (1 << shift) - 1) >> shift):
        value = filled(zero, spectrum.data[index])
        total += positive(value)
        rises |= value > filled(zero, spectrum.data[index - spectrum.step])
        index += stride
    return total, rises


@cuda.jit(device=True)
def _split_sum(
    spectrum: _Spectrum, shift: int, kept: int, zero: Value, warp_sums: Pointer
) -> tuple[Value, Value, bool]:
    """Return the sums of the head and of the tail, and whether this thread saw a value rise."""
    size, edge = 1 << shift, min(max(kept, 1), spectrum.length)
    lane = cuda.threadIdx.x & size - 1
    # The first value has none before it, so it is added apart.
    head, head_rises = _sum_run(spectrum, lane or size, edge, shift, zero)
    tail, tail_rises = _sum_run(spectrum, edge + lane, spectrum.length, shift, zero)
    first = _variance(spectrum, 0, 1, zero)
    return (
        running_sum(head, size, warp_sums)[1] + select(kept > 0, first, 0.0),
        running_sum(tail, size, warp_sums)[1] + select(kept > 0, 0.0, first),
        head_rises | tail_rises,
    )


@kernel(_LARGEST_TEAM, resident=3)
def _reduce_long(
    spectra: Rows, count: int, cut: _Cut, bounds: Bounds, shift: int, out: Metrics, suspect: Pointer
) -> None:
    first = cuda.blockIdx.x * (cuda.blockDim.x >> shift)
    if first >= count:
        return
    warp_sums = pointer_to(cuda.shared.array(_MOST_WARPS, element_type(cut.unlisted.data)))
    size = 1 << shift
    lane = cuda.threadIdx.x & size - 1
    # A team past the end must still join the shuffles, so it repeats the last item.
    item = min(first + (cuda.threadIdx.x >> shift), count - 1)
    kept, n_features = value_for(cut.kept, item), value_for(cut.n_features, item)
    unlisted, zero = value_for(cut.unlisted, item), as_element(warp_sums, 0)
    # A shorter spectrum of a list is followed by zeros.
    length = min(spectra.width, n_features)
    start, end = item * spectra.pitch, item * spectra.pitch + (length - 1) * spectra.step
    if spectra.data[start] < spectra.data[end]:
        spectrum = _Spectrum(spectra.data, end, -spectra.step, length)
    else:
        spectrum = _Spectrum(spectra.data, start, spectra.step, length)

    if cut.seeks_count:
        whole = _split_sum(spectrum, shift, 0, zero, warp_sums)[1] + unlisted
        before = short = zero
        for turn in range((spectra.width + size - 1) >> shift):
            j = (turn << shift) + lane
            running, more = running_sum(_variance(spectrum, j, length, zero), size, warp_sums)
            falls_short = (j < length) & (before + running < filled(zero, cut.fraction) * whole)
            short += select(falls_short, 1.0, zero)
            before += more
        found = 1 + int(running_sum(short, size, warp_sums)[1])
        kept = min(kept, found)
        if lane == 0:
            row_of(out.found, item)[0] = found

    head, tail, rises = _split_sum(spectrum, shift, kept, zero, warp_sums)
    tail += unlisted
    total = head + tail
    if rises:
        suspect[item] = 1
    if lane == 0:
        largest, smallest = _entry(spectrum, 0, zero), _entry(spectrum, length, zero)
        if not metrics.is_ordinary(largest, smallest, total, bounds):
            suspect[item] = 1
        _write_numbers(out, item, total, tail, kept, n_features)

    inverse, before = reciprocal(total), zero
    for turn in range((cut.width + size - 1) >> shift):
        j = (turn << shift) + lane
        value = _variance(spectrum, j, kept, zero)
        running, more = running_sum(value, size, warp_sums)
        # The ratio must end exactly where the head does, which was summed in another order.
        is_last = _variance(spectrum, j + 1, kept, zero) == zero
        running = select(is_last, head, min(before + running, head))
        before += more
        if j < out.explained.width:
            row_of(out.explained, item)[j] = value
        if j < out.ratios.width:
            row_of(out.ratios, item)[j] = metrics.share(value, total, inverse)
        if j < out.cumulative.width:
            row_of(out.cumulative, item)[j] = metrics.share(running, total, inverse)

    after = unlisted
    for turn in range((out.noise_curve.width + size - 1) >> shift):
        j = out.noise_curve.width - 1 - (turn << shift) - lane
        running, more = running_sum(
            _variance(spectrum, max(j, 0) + 1, length, zero), size, warp_sums
        )
        if j >= 0:
            row_of(out.noise_curve, item)[j] = metrics.noise_variance(
                after + running, j + 1, n_features
            )
        after += more


def _arithmetic(spectra: Array, cut: Cut, out: Metrics) -> Any:
    """Return float32 where it is enough: no count hangs on the last digits of a sum."""
    is_single = spectra.dtype == out.total.dtype == np.float32
    is_whole = isinstance(cut.unlisted, np.ndarray) and not cut.unlisted.any()
    is_enough = is_single and is_whole and not cut.fraction and spectra.shape[1] <= _LONGEST_FLOAT32
    return np.float32 if is_enough else np.float64


def _team_shift(count: int, length: int) -> int:
    size = min(max(length // _VALUES_PER_THREAD, _SMALLEST_TEAM), _LARGEST_TEAM)
    shift = size.bit_length() - 1
    if size > WARP and count * WARP >= _BUSY_THREADS:
        return WARP.bit_length() - 1
    return shift


def reduce(
    stream: Stream, spectra: Array, cut: Cut, bounds: Bounds, out: Metrics, suspect: Array
) -> None:
    """Fill `out` from float32 or float64 spectra, and flag the items outside `bounds`."""
    count, length = spectra.shape
    real = _arithmetic(spectra, cut, out)
    where = _Cut(
        per_item(cut.kept, np.int64, stream),
        per_item(cut.n_features, np.int64, stream),
        per_item(cut.unlisted, real, stream),
        cut.width,
        cut.fraction,
        cut.fraction > 0,
    )
    common = (rows_of(spectra), count, where, bounds)
    targets = Metrics._make(map(rows_of, out))
    if length <= LONGEST_SHORT:
        # An odd pitch spreads the threads over the banks.
        pitch = length + 2 * cut.width | 1
        size = pitch * np.dtype(real).itemsize
        threads = threads_sharing(size)
        sizes = (divisor(length), divisor(cut.width), pitch)
        _reduce_short(
            stream, covering(count, threads, threads * size), *common, *sizes, targets, suspect
        )
    else:
        shift = _team_shift(count, length)
        # A team of more than a warp is a whole block.
        threads = 1 << shift if 1 << shift > WARP else THREADS
        grid = Grid(-(-count // (threads >> shift)), threads)
        _reduce_long(stream, grid, *common, shift, targets, suspect)
