"""How one item's variance is shared among its components."""

from typing import Any

from batchpca.metrics import quality_curve
from batchpca.plot.canvas import GREY, axes, check_single, count_components, marker_for, on_host
from batchpca.results import QualityCurve, QualityMetrics


def scree(result: QualityMetrics, *, ax: Any = None) -> Any:
    """Draw the eigenvalues, with the noise variance as a level.

    The components that were left out are drawn if the result has its `eigenvalues`.
    """
    check_single(result, QualityMetrics)
    kept, noise = on_host(result.explained_variance), float(on_host(result.noise_variance))
    spectrum = getattr(result, "eigenvalues", None)
    values, k = kept if spectrum is None else on_host(spectrum), len(kept)
    ax = axes(ax)
    numbers, style = count_components(ax, len(values), "component"), marker_for(len(values))
    if k < len(values):
        ax.plot(numbers, values, color=GREY, label="left out", **style)
    if k:
        ax.plot(numbers[:k], kept, label=f"kept ({k})", **(style or marker_for(k)))
    if noise or k < len(values):
        ax.axhline(noise, color="C3", linestyle="--", label=f"noise variance ({noise:.3g})")
    ax.set_ylabel("explained variance")
    ax.update_datalim([(1, 0)])
    ax.autoscale(axis="y")
    if ax.get_legend_handles_labels()[0]:
        ax.legend(loc="best")
    return ax


def cumulative(result: QualityMetrics | QualityCurve, *, ax: Any = None) -> Any:
    """Draw the cumulative ratio against k, and mark the result's own k.

    The curve goes on beyond that k if the result has its `eigenvalues`.
    """
    check_single(result, QualityMetrics, QualityCurve)
    own, spectrum = on_host(result.cumulative_ratio), getattr(result, "eigenvalues", None)
    ratios = own
    if spectrum is not None:
        ratios = quality_curve(on_host(spectrum), backend="cpu").cumulative_ratio
    ax = axes(ax)
    numbers = count_components(ax, len(ratios), "components kept, k")
    ax.plot(numbers, ratios, **marker_for(len(ratios)))
    if isinstance(result, QualityMetrics):
        k, reached = len(own), own[-1] if len(own) else 0
        ax.plot([0, k, k], [reached, reached, 0], color="C3", linestyle=":")
        ax.plot([k], [reached], "o", color="C3", label=f"k = {k}: {reached:.1%}")
        ax.legend(loc="lower right")
    ax.set(ylabel="cumulative ratio", ylim=(0, 1.04))
    return ax
