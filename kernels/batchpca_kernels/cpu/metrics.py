"""The fused kernel from spectra, in any order, to their quality metrics."""

from typing import Any

from batchpca_kernels.common import metrics
from batchpca_kernels.common.ops import Value, Values, any_item, select
from batchpca_kernels.common.sorting import any_rises, make_descending, reverse
from batchpca_kernels.cpu.access import group_at, prefetch, read_along, read_one, write_one
from batchpca_kernels.cpu.buffer import narrow
from batchpca_kernels.cpu.compiler import (
    Array,
    Call,
    Input,
    Output,
    Scratch,
    helper,
    inlined,
    kernel,
)
from batchpca_kernels.cpu.transfer import (
    LEAD_BYTES,
    flag_unless,
    lead,
    per_item,
    read_run,
    write_run,
)
from batchpca_kernels.cpu.vector import NARROW, lane_numbers, lane_sum, repeated
from batchpca_kernels.records import Bounds


@helper
def _sum_tails(group: Any, start: int, count: int, step: int, to_head: int, sums: Array) -> bool:
    """Sum each item's `count` values from `start` on; say whether they rise towards the head.

    This runs along each spectrum, because most of a long one need never be transposed.
    """
    is_new = lane_numbers() >= -count % NARROW
    zero = repeated(0.0)
    out_of_order = zero > 0.0
    for lane in range(NARROW):
        # The last block overlaps the one before it.
        offset = (start + count - NARROW) * step
        prefetch(group, lane, offset + LEAD_BYTES)
        block = read_along(group, lane, offset)
        out_of_order |= block > read_along(group, lane, offset + to_head)
        total = select(is_new, max(block, 0.0), 0.0)
        for index in range((count - 1) // NARROW):
            offset = (start + index * NARROW) * step
            prefetch(group, lane, offset + LEAD_BYTES)
            block = read_along(group, lane, offset)
            out_of_order |= block > read_along(group, lane, offset + to_head)
            total += max(block, 0.0)
        sums[lane] = lane_sum(total)
    return not any_item(out_of_order)


@inlined
def _read_head(
    spectra: Array, first: int, head: int, ahead: int, values: Values, sums: Array
) -> bool:
    """Read the `head` largest values, and sum the others, if the spectra are sorted alike."""
    group, length, step = group_at(spectra, first), spectra.shape[1], spectra.strides[1]
    ascends = spectra[first, 0] < spectra[first, length - 1]
    read_run(group, (length - head) * step if ascends else 0, step, head, values, ahead)
    if ascends:
        reverse(values, head)
    if any_rises(values, head):
        return False
    start, to_head = (0, step) if ascends else (head, -step)
    return _sum_tails(group, start, length - head, step, to_head, sums)


@inlined
def _write_column(value: Value, target: Array, first: int) -> None:
    if target.shape[1]:
        write_one(value, group_at(target, first), 0)


@kernel
def _reduce(
    bounds: tuple[float, float, float],
    buffers: tuple[Array, ...],
    spectra: Input,
    kept_in: Input,
    n_features_in: Input,
    unlisted_in: Input,
    width: int,
    fraction: float,
    explained_out: Output,
    ratios_out: Output,
    cumulative_out: Output,
    curve_out: Output,
    noise_out: Output,
    total_out: Output,
    found_out: Output,
    suspect: Output,
) -> None:
    values, ratios, cumulative = narrow(buffers[0]), narrow(buffers[1]), narrow(buffers[2])
    count, length = spectra.shape
    item_step, step = spectra.strides
    ahead = lead(item_step)
    head = max(width, NARROW)
    is_long = length >= head + 2 * NARROW and step == spectra.itemsize and fraction == 0
    for first in range(0, count, NARROW):
        group = group_at(spectra, first)
        n_features, unlisted = per_item(n_features_in, first), per_item(unlisted_in, first)
        if is_long and _read_head(spectra, first, head, ahead, values, buffers[3]):
            listed, unlisted = head, unlisted + narrow(buffers[3])[0]
            smallest = min(read_one(group, 0), read_one(group, (length - 1) * step))
        else:
            read_run(group, 0, step, length, values, ahead)
            make_descending(values, length)
            listed, smallest = length, values[length - 1]
        kept = per_item(kept_in, first)
        if fraction > 0:
            found = metrics.count_to_reach(values, length, fraction, unlisted)
            _write_column(found, found_out, first)
            kept = min(kept, found)
        total, tail = metrics.split_sum(values, listed, width, kept, unlisted)
        flag_unless(metrics.is_ordinary(values[0], smallest, total, bounds), suspect, first)
        _write_column(total, total_out, first)
        _write_column(metrics.noise_variance(tail, kept, n_features), noise_out, first)
        if curve_out.shape[1]:
            metrics.fill_noise_curve(values, width, unlisted, n_features, ratios)
            write_run(ratios, width, group_at(curve_out, first), 0)
        metrics.fill_ratios(values, width, kept, total, values, ratios, cumulative)
        write_run(values, explained_out.shape[1], group_at(explained_out, first), 0)
        write_run(ratios, ratios_out.shape[1], group_at(ratios_out, first), 0)
        write_run(cumulative, cumulative_out.shape[1], group_at(cumulative_out, first), 0)


def reducer(length: int, width: int, bounds: Bounds, scratch: Scratch) -> Call:
    """Return `reduce(spectra, *cut, *metrics, suspect)`, for `(b, length)` spectra."""
    return _reduce.bind(tuple(bounds), scratch.take("reduce", (length, width, width, 1), NARROW))
