"""PCA and its quality metrics for one data set or a million at once."""

from batchpca._version import __version__
from batchpca.accumulator import Moments
from batchpca.batches.bootstrap import bootstrap
from batchpca.batches.covariance import covariances
from batchpca.batches.groups import groups
from batchpca.batches.subsets import subsets
from batchpca.batches.windows import ewm, expanding, rolling
from batchpca.config import show_config
from batchpca.decomposition import pca, spectrum
from batchpca.metrics import effective_rank, participation_ratio, quality_curve, quality_metrics
from batchpca.results import PCAResult, QualityCurve, QualityMetrics
from batchpca.status import InvalidInputError, Status
from batchpca.threads import get_num_threads, set_num_threads

__all__ = [
    "InvalidInputError",
    "Moments",
    "PCAResult",
    "QualityCurve",
    "QualityMetrics",
    "Status",
    "__version__",
    "bootstrap",
    "covariances",
    "effective_rank",
    "ewm",
    "expanding",
    "get_num_threads",
    "groups",
    "participation_ratio",
    "pca",
    "quality_curve",
    "quality_metrics",
    "rolling",
    "set_num_threads",
    "show_config",
    "spectrum",
    "subsets",
]
