"""Turning a job's flat output arrays into a result of the batch's shape."""

from typing import Any

import numpy as np

from batchpca.arrays import Array, move, spread
from batchpca.batches.base import Batch
from batchpca.batches.groups import Groups
from batchpca.foreign import is_on_device
from batchpca.origin import Origin
from batchpca.outputs import Outputs, Window
from batchpca.results import PCAResult, QualityCurve, QualityMetrics

# The array for each field that needs only the batch's shape.
_CURVE = {"status": "status", "cumulative_ratio": "cumulative", "noise_variance": "noise_curve"}
_METRICS = {
    "status": "status",
    "explained_variance": "explained",
    "explained_variance_ratio": "ratios",
    "cumulative_ratio": "cumulative",
}
_PCA = _METRICS | {"components": "components", "_mean": "mean", "_deviations": "deviations"}


def _per_item(array: Array, shape: tuple[int, ...]) -> Array:
    """Give one number for each item the batch's shape; for a single problem that is a scalar."""
    return array.reshape(shape) if shape else array[(0,) * array.ndim]


def unflattened(array: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) == 1:
        return array
    return array.reshape(shape + array.shape[1:]) if shape else array[0]


def _shaped(arrays: Window, names: dict[str, str], shape: tuple[int, ...]) -> dict[str, Any]:
    """Return some arrays under their fields' `names`, with the batch's shape."""
    return {field: unflattened(arrays[name], shape) for field, name in names.items()}


def _metric_fields(
    outputs: Outputs, names: dict[str, str], shape: tuple[int, ...]
) -> dict[str, Any]:
    arrays = outputs.arrays
    fields = _shaped(arrays, names, shape)
    fields["backend"] = outputs.backend
    fields["noise_variance"] = _per_item(arrays["noise"], shape)
    fields["total_variance"] = _per_item(arrays["total"], shape)
    fields["n_components"] = arrays["n_components"].reshape(shape)
    return fields


def assemble_metrics(outputs: Outputs, shape: tuple[int, ...], origin: Origin) -> QualityMetrics:
    fields = _metric_fields(outputs, _METRICS, shape)
    fields["index"] = origin.rows
    return QualityMetrics(origin, fields)


def assemble_curve(outputs: Outputs, shape: tuple[int, ...], origin: Origin) -> QualityCurve:
    fields = _shaped(outputs.arrays, _CURVE, shape)
    fields["backend"] = outputs.backend
    return QualityCurve(origin, fields)


def assemble_pca(outputs: Outputs, batch: Batch, standardized: bool, round_off: float) -> PCAResult:
    arrays, shape, xp = outputs.arrays, batch.shape, outputs.home
    status, n_samples, index = arrays["status"], batch.n_samples, batch.index()
    if not arrays["mean"].shape[1]:
        zeros = xp.where(status == 0, 0.0, np.nan)[:, None] if outputs.has_invalid else xp.zeros(1)
        arrays["mean"] = spread(zeros, arrays["deviations"].shape)
    fields = _metric_fields(outputs, _PCA, shape)
    if "rounded_components" in arrays:
        fields["_components"] = fields["components"]
        fields["components"] = unflattened(arrays["rounded_components"], shape)
    else:
        fields["_components"] = None
    for field, array in ("eigenvalues", arrays["eigenvalues"]), ("_mean_low", arrays["mean_low"]):
        fields[field] = unflattened(array, shape) if array.shape[1] else None
    if n_samples is not None:
        # A plan keeps the batch's own array.
        n_samples = _per_item(spread(move(n_samples.copy(), xp), status.shape), shape)
    if index is not None and (isinstance(index, np.ndarray) or is_on_device(index)):
        # A device holds only numbers.
        index = move(index, xp if index.dtype.kind in "biuf" else np).view()
    fields["n_samples"], fields["index"] = n_samples, index
    fields["_standardized"], fields["_round_off"] = standardized, round_off
    fields["_is_grouped"] = type(batch) is Groups
    return PCAResult(batch.origin, fields)
