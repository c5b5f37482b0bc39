"""Calling the library, and naming the items of its result."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import batchpca as bp
from batchpca.cli.dataset import Dataset
from batchpca.cli.options import Options
from batchpca.cli.terminal import tell

_PRODUCTS_WORTH_KERNELS = 10**11
_POLICY = "BATCHPCA_KERNELS"


@dataclass
class Analysis:
    dataset: Dataset
    result: Any
    rows: Any = None
    """The row that stands for each item: a window's last, or the spectrum itself."""

    @property
    def size(self) -> int:
        return math.prod(self.result.shape)

    def flat(self, name: str) -> Any:
        """Return one of the result's arrays with a single batch axis."""
        array = np.asarray(getattr(self.result, name))
        return array.reshape(self.size, *array.shape[len(self.result.shape) :])

    @property
    def item_heading(self) -> str:
        if self.dataset.groups:
            return self.dataset.groups.name
        if self.rows is None:
            return "item"
        return self.dataset.labels[0].name if self.dataset.labels else self.dataset.line_word

    def item_names(self, items: slice) -> list[Any]:
        if self.dataset.groups:
            return list(self.dataset.groups.labels[items])
        if self.rows is not None:
            if self.dataset.labels:
                return self.dataset.labels[0].texts(self.rows[items])
            return list(self.dataset.lines[self.rows[items]].tolist())
        numbers = range(self.size)[items]
        if len(self.result.shape) < 2:
            return list(numbers)
        indices = np.transpose(np.unravel_index(numbers, self.result.shape))
        return [",".join(map(str, index)) for index in indices.tolist()]


@contextlib.contextmanager
def fitting_kernels(dataset: Dataset, options: Options) -> Iterator[None]:
    """Keep one table from the kernels: it is solved once, sooner than numba would have loaded."""
    data = dataset.values
    is_batch = data.ndim > 2 or dataset.groups or options.window or options.eigenvalues
    if is_batch or data.size * min(data.shape) >= _PRODUCTS_WORTH_KERNELS or _POLICY in os.environ:
        yield
        return
    os.environ[_POLICY] = "never"
    try:
        yield
    finally:
        del os.environ[_POLICY]


def analyse(dataset: Dataset, options: Options) -> Analysis:
    try:
        analysis = _solve(dataset, options)
    except (ValueError, TypeError) as error:
        raise ValueError(_in_the_commands_words(str(error))) from None
    invalid = np.flatnonzero(analysis.flat("status"))
    if len(invalid):
        first = int(invalid[0])
        cause = bp.Status(analysis.flat("status")[first]).cause
        if not analysis.result.shape:
            raise ValueError(f"no result: {cause}.")
        name = analysis.item_names(slice(first, first + 1))[0]
        message = (
            f"no result for {len(invalid)} of {analysis.size} items; "
            f"first for {analysis.item_heading} {name!r}: {cause}"
        )
        if options.on_invalid == "raise" or len(invalid) == analysis.size:
            raise ValueError(message + ".")
        tell(message)
    return analysis


def _solve(dataset: Dataset, options: Options) -> Analysis:
    data, shared = dataset.values, {"on_invalid": "nan", "backend": options.backend}
    if options.eigenvalues:
        rows = np.arange(len(data)) if data.ndim == 2 else None
        if dataset.lengths is not None:
            data = [row[:length] for row, length in zip(data, dataset.lengths, strict=True)]
        metrics = bp.quality_metrics(data, options.k, n_samples=options.n_samples, **shared)
        return Analysis(dataset, metrics, rows)
    if dataset.is_covariance:
        if options.scores:
            raise ValueError("a covariance matrix has no rows to give --scores for.")
        data = bp.covariances(data, n_samples=options.n_samples)
    elif options.n_samples:
        raise ValueError("--n-samples goes with --eigenvalues or --covariance.")
    elif dataset.groups:
        data = bp.groups(data, dataset.groups.codes)
    elif options.window:
        data = bp.rolling(data, options.window, options.step or 1)
    result = bp.pca(
        data,
        options.k,
        standardize=options.standardize,
        keep_spectrum=bool(options.plot),
        nan_policy="omit" if options.drop_missing and dataset.values.ndim > 2 else "raise",
        progress=sys.stderr.isatty(),
        **shared,
    )
    if options.window:
        return Analysis(dataset, result.aligned(), result.index)
    return Analysis(dataset, result)


def _in_the_commands_words(message: str) -> str:
    for ours, theirs in {
        "n_components=": "-k ",
        "n_components": "-k",
        " to quality_metrics or to covariances": "",
        "C has shape": "the table has shape",
        "standardize=True": "--standardize",
        "n_samples": "--n-samples",
        "but X has": "but the table has",
    }.items():
        message = message.replace(ours, theirs)
    return message
