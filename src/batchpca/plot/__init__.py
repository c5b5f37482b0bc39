"""Pictures of results, on matplotlib. Each function takes `ax=` and returns it."""

from batchpca.plot.items import over_items, spectrum_band
from batchpca.plot.space import biplot, loadings, scores
from batchpca.plot.variance import cumulative, scree

__all__ = ["biplot", "cumulative", "loadings", "over_items", "scores", "scree", "spectrum_band"]
