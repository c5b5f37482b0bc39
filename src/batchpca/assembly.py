"""Turning a job's flat output arrays into a result of the batch's shape."""

from typing import Any

import numpy as np

from batchpca.arrays import Array, move, namespace, spread
from batchpca.batches.base import Batch
from batchpca.batches.groups import Groups
from batchpca.foreign import is_on_device
from batchpca.numerics.model import relative_round_off
from batchpca.origin import Origin
from batchpca.outputs import Outputs, Window
from batchpca.precision import Precision
from batchpca.results import PCAResult, QualityCurve, QualityMetrics


def _per_item(array: Array, shape: tuple[int, ...]) -> Array:
    """Give one number for each item the batch's shape; for a single problem that is a scalar."""
    return array.reshape(shape) if shape else array[(0,) * array.ndim]


def _unflattened(array: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) == 1:
        return array
    return array.reshape(shape + array.shape[1:]) if shape else array[0]


def _metric_fields(arrays: Window, shape: tuple[int, ...], backend: str) -> dict[str, Any]:
    return {
        "status": _per_item(arrays["status"], shape),
        "backend": backend,
        "explained_variance": _unflattened(arrays["explained"], shape),
        "explained_variance_ratio": _unflattened(arrays["ratios"], shape),
        "cumulative_ratio": _unflattened(arrays["cumulative"], shape),
        "noise_variance": _per_item(arrays["noise"], shape),
        "total_variance": _per_item(arrays["total"], shape),
        "n_components": arrays["n_components"].reshape(shape),
    }


def assemble_metrics(
    arrays: Window, shape: tuple[int, ...], backend: str, origin: Origin
) -> QualityMetrics:
    return QualityMetrics(origin, **_metric_fields(arrays, shape, backend), index=origin.rows)


def assemble_curve(
    arrays: Window, shape: tuple[int, ...], backend: str, origin: Origin
) -> QualityCurve:
    return QualityCurve(
        origin,
        status=_per_item(arrays["status"], shape),
        backend=backend,
        cumulative_ratio=_unflattened(arrays["cumulative"], shape),
        noise_variance=_unflattened(arrays["noise_curve"], shape),
    )


def assemble_pca(
    outputs: Outputs, batch: Batch, standardized: bool, precision: Precision, backend: str
) -> PCAResult:
    arrays = outputs.arrays
    shape, status, deviations = batch.shape, arrays["status"], arrays["deviations"]
    xp = namespace(status)
    mean, n_samples = arrays["mean"], batch.n_samples
    if not mean.shape[1]:
        zeros = xp.where(status == 0, 0.0, np.nan)[:, None] if outputs.has_invalid else xp.zeros(1)
        mean = spread(zeros, deviations.shape)
    if n_samples is not None:
        n_samples = _per_item(spread(move(n_samples, xp), status.shape), shape)
    eigenvalues, index = arrays["eigenvalues"], batch.index()
    if index is not None and (isinstance(index, np.ndarray) or is_on_device(index)):
        # A device holds only numbers.
        index = move(index, xp if index.dtype.kind in "biuf" else np).view()
    return PCAResult(
        batch.origin,
        **_metric_fields(arrays, shape, backend),
        components=_unflattened(arrays.get("rounded_components", arrays["components"]), shape),
        _components=_unflattened(arrays["components"], shape)
        if "rounded_components" in arrays
        else None,
        eigenvalues=_unflattened(eigenvalues, shape) if eigenvalues.shape[1] else None,
        n_samples=n_samples,
        index=index,
        _mean=_unflattened(mean, shape),
        _deviations=_unflattened(deviations, shape),
        _standardized=standardized,
        _is_grouped=isinstance(batch, Groups),
        _round_off=relative_round_off(batch.n_features, precision.epsilon, batch.has_rows),
    )
