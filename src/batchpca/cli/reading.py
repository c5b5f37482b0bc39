"""Opening the input, and choosing its reader by its first bytes."""

import io
import sys
import tokenize
from pathlib import Path
from typing import Any

import numpy as np

from batchpca.cli import matrices
from batchpca.cli.cells import missing_numbers
from batchpca.cli.dataset import Dataset, Groups
from batchpca.cli.options import Options
from batchpca.cli.roles import group_column, named_as_labels, pick
from batchpca.cli.screening import screen
from batchpca.cli.terminal import counted, listed, tell
from batchpca.extras import require

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read(options: Options) -> Dataset:
    dataset = screen(_load(options), options)
    shape = dataset.values.shape
    if len(shape) == 2:
        size = f"{counted(shape[0], 'row')} of {counted(shape[1], 'column')}"
    else:
        size = f"an array of shape {shape}" if shape[1:] else counted(shape[0], "eigenvalue")
    tell(f"using {size}: {listed([dataset.quoted(j) for j in range(len(dataset.names))])}")
    return dataset


def _load(options: Options) -> Dataset:
    path, is_piped = Path(options.file), options.file == "-"
    if path.suffix.lower() == ".npy" and path.is_file():
        return _from_array(_load_array(path), options)
    content = sys.stdin.buffer.read() if is_piped else path.read_bytes()
    if content.startswith(np.lib.format.MAGIC_PREFIX):
        return _from_array(_load_array(content), options)
    require("polars", "cli")
    from batchpca.cli import columns, delimited, typed

    if content.startswith(_WORKBOOKS):
        sheet = typed.read_workbook(content, options)
    elif content.startswith(b"PAR1") and b"\0" in content:
        sheet = typed.read_parquet(content, options)
    else:
        sheet = delimited.read_delimited(content, options)
    del content
    return columns.to_dataset(sheet, options)


def _load_array(source: Path | bytes) -> Any:
    try:
        if isinstance(source, Path):
            return np.lib.format.open_memmap(source, mode="r")
        return np.lib.format.read_array(io.BytesIO(source))
    except (SyntaxError, tokenize.TokenError):
        raise ValueError("its .npy header is damaged.") from None


def _from_array(array: Any, options: Options) -> Dataset:
    if options.eigenvalues and array.ndim == 1:
        array = array[None]
    if array.ndim < 2 or array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            f"it holds {array.dtype} of shape {array.shape}; save real numbers of shape "
            "(..., n, p), or pass --eigenvalues for spectra."
        )
    if array.ndim > 2 and (options.group_by or options.window):
        raise ValueError(f"--group-by and --window need one table, not shape {array.shape}.")
    if options.skipped:
        raise ValueError("--skip-rows and --drop-rows do not apply to a .npy array.")
    width = array.shape[-1]
    labels, group = named_as_labels(None, width, options), group_column(None, width, options)
    used = [j for j in pick(options.columns, None, width) or range(width) if j not in labels]
    if not used:
        raise ValueError("no column is left; check --columns and --exclude.")
    if codes := missing_numbers(options):
        stored = np.array(codes, array.dtype if array.dtype.kind == "f" else float)
        array = np.where(np.isin(array, stored), np.nan, array)
    is_square = array.shape[-2] == width and matrices.may_be_covariance(options)
    is_matrix = is_square and matrices.is_covariance(array, False, options)
    lines = np.arange(1, array.shape[-2] + 1)
    values = array
    if used != list(range(width)):
        values = array[..., used]
        if is_matrix:
            values, lines = values[..., used, :], lines[used]
    names = [f"#{j + 1}" for j in used]
    dataset = Dataset(values, names, lines, is_covariance=bool(options.covariance))
    if group is not None:
        distinct, numbered = np.unique(array[:, group], return_inverse=True)
        texts = [str(label).removesuffix(".0") for label in distinct[~np.isnan(distinct)]]
        numbered[numbered >= len(texts)] = -1
        dataset.groups = Groups(f"#{group + 1}", texts, numbered)
    if labels:
        tell(f"left out: {listed([f'#{j + 1}' for j in sorted(labels)])}")
    return dataset
