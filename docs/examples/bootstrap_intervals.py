"""Bootstrap intervals for the explained variance ratios and for the loadings."""

import numpy as np

import batchpca as bp

rng = np.random.default_rng(0)
variances = np.array([5, 3, 1.5, 0.5])
table = rng.standard_normal((300, 4)) * np.sqrt(variances)

whole = bp.pca(table, 2)
# A component's sign is arbitrary, so each resample's is made to agree with the whole table's.
resamples = bp.pca(bp.bootstrap(table, 2000, rng=0), 2).aligned(whole)

low, high = np.percentile(resamples.explained_variance_ratio, [2.5, 97.5], axis=0)
for c, truth in enumerate(variances[:2] / variances.sum()):
    verdict = "holds" if low[c] < truth < high[c] else "misses"
    print(f"ratio {c + 1}: {low[c]:.2f} to {high[c]:.2f}, which {verdict} the true {truth:.2f}")
print("standard errors of the first loadings:", resamples.components[:, 0].std(axis=0).round(2))
