"""Gaps, and numbers that stand for gaps, whichever kind of file they came from."""

import dataclasses
from typing import Any

import numpy as np

from batchpca.arrays import column_extremes
from batchpca.cli.dataset import Dataset
from batchpca.cli.options import Options
from batchpca.cli.terminal import counted, tell

_NINES = np.array([99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 99999, 999999])
_CODES = np.concatenate([-_NINES, _NINES])
_FEWEST_TO_COMPARE = 8
# Measurements often have a long upper tail, so a high code must stand further out than a low one.
_RANGES_ABOVE = 5


def screen(dataset: Dataset, options: Options) -> Dataset:
    if options.eigenvalues:
        return _as_spectra(dataset)
    dataset = _without_gaps(dataset, options)
    if not dataset.is_covariance and not options.allow_codes:
        _refuse_codes(dataset)
    return dataset


def _has_gaps(values: Any) -> bool:
    return values.dtype.kind == "f" and bool(np.isnan(values.min()))


def _missing(dataset: Dataset, gaps: Any, advice: str) -> ValueError:
    place = dataset.place(np.unravel_index(gaps.argmax(), gaps.shape))
    return ValueError(f"{place}: the value is missing; fill it in{advice}.")


def _as_spectra(dataset: Dataset) -> Dataset:
    """Return it with a spectrum in each row, which ends at its last number."""
    values = dataset.values
    is_column = values.ndim == 2 and values.shape[1] == 1
    if _has_gaps(values):
        gaps, along = np.isnan(values), 0 if is_column else -1
        if values.ndim == 2:
            is_past_end = np.flip(np.logical_and.accumulate(np.flip(gaps, along), along), along)
            dataset.lengths = np.maximum((~is_past_end).sum(axis=along), 1)
            gaps &= ~is_past_end | is_past_end.all(axis=along, keepdims=True)
        if gaps.any():
            raise _missing(dataset, gaps, "")
    if is_column:
        return dataclasses.replace(dataset, values=values[~np.isnan(values)], lengths=None)
    return dataset


def _without_gaps(dataset: Dataset, options: Options) -> Dataset:
    values, groups = dataset.values, dataset.groups
    lacks_group = groups is not None and groups.codes.min() < 0
    if not lacks_group and not _has_gaps(values):
        return dataset
    gaps, places = np.isnan(values), dataset
    if groups:
        gaps = np.column_stack([gaps, groups.codes < 0])
        places = dataclasses.replace(dataset, names=[*dataset.names, groups.name])
    rows = gaps.any(axis=-1)
    count = counted(int(rows.sum()), "row")
    if dataset.is_covariance:
        raise _missing(places, gaps, "")
    if not options.drop_missing:
        raise _missing(places, gaps, f", or pass --drop-missing to leave out the {count} with gaps")
    worst = places.quoted(int(gaps.reshape(-1, gaps.shape[-1]).sum(axis=0).argmax()))
    if rows.all():
        raise ValueError(f"every row has a missing value; --exclude {worst}, which has the most.")
    tell(f"left out {count} with missing values; column {worst} has the most")
    # A stack keeps its shape, and the library omits the rows item by item.
    return dataset.with_rows(np.flatnonzero(~rows)) if values.ndim == 2 else dataset


def _extremes(values: Any, extreme: np.ufunc) -> Any:
    if values.ndim == 2 or values.flags.c_contiguous:
        return column_extremes(values.reshape(1, -1, values.shape[-1]), extreme)[0]
    return extreme.reduce(values, axis=tuple(range(values.ndim - 1)))


def _is_code(values: Any) -> Any:
    with np.errstate(over="ignore"):
        codes = _CODES.astype(values.dtype) if values.dtype.kind == "f" else _CODES
    return np.isin(values, codes[np.isfinite(codes)])


def _refuse_codes(dataset: Dataset) -> None:
    """Refuse a number such as -999 that lies far from the rest of its column."""
    lowest, highest = (_extremes(dataset.values, extreme) for extreme in (np.fmin, np.fmax))
    with np.errstate(invalid="ignore"):
        is_round = (lowest.astype(float) <= -99) & (lowest % 1 == 0)
    suspects = (_is_code(lowest) | _is_code(highest) | is_round) & (dataset.origin == 0)
    for j in np.flatnonzero(suspects).tolist():
        column = dataset.values[..., j]
        is_code = _is_code(column)
        rest = column[~is_code & ~np.isnan(column)]
        far = [c for c in np.unique(column[is_code]) if len(rest) and _is_far(float(c), rest)]
        if is_round[j] and not _is_code(lowest[j]) and _recurs_alone(lowest[j], rest):
            far.append(lowest[j])
        if far:
            row = np.unravel_index((column == far[0]).argmax(), column.shape)
            codes = [str(int(code)) if code % 1 == 0 else f"{code:g}" for code in far]
            raise ValueError(
                f"{dataset.place((*row, j))}: {codes[0]} is far from the other numbers, and often "
                f"means missing; pass --na-values {','.join(codes)}, or "
                "--allow-codes if it is a measurement."
            )


def _recurs_alone(lowest: Any, numbers: Any) -> bool:
    """Whether a low number, such as a sensor's -200, stands out as no measurement would."""
    others = numbers[numbers != lowest]
    return bool(0 < len(others) < len(numbers) - 2 and lowest / 2 < others.min() < others.max())


def _is_far(code: float, rest: Any) -> bool:
    low, high, are_many = float(rest.min()), float(rest.max()), len(rest) >= _FEWEST_TO_COMPARE
    if code > 0:
        return are_many and code - high > max(code / 2, _RANGES_ABOVE * (high - low))
    return low - code > max(-code / 2, high - low) or (are_many and low >= 0)
