"""The normals of a point cloud: for each point, the last component of its neighbours.

This needs SciPy, to find them.
"""

import numpy as np
from scipy.spatial import KDTree

import batchpca as bp

# A scan of a dome with a radius of 20 m, in map coordinates, with 2 mm of noise.
rng = np.random.default_rng(0)
outward = rng.standard_normal((50_000, 3))
outward[:, 2] = abs(outward[:, 2])
outward /= np.linalg.norm(outward, axis=1, keepdims=True)
points = 20 * outward + rng.normal(0, 0.002, outward.shape) + [452_000.0, 5_411_000.0, 35.0]

_, neighbours = KDTree(points).query(points, 16)
result = bp.pca(bp.subsets(points, neighbours))
normals, flatness = result.components[:, 2], 1 - result.explained_variance_ratio[:, 2]

errors = np.degrees(np.arccos(np.minimum(abs((normals * outward).sum(axis=1)), 1)))
print(f"The median normal is off by {np.median(errors):.1f} degrees.")
print(f"The median neighbourhood has {np.median(flatness):.2%} of its variance in a plane.")
