"""PCA of 100,000 small tables in one call: which patches of a 3-D scan are flat?"""

import time

import numpy as np

import batchpca as bp

# Each patch is 20 points in map coordinates. Most lie on a tilted plane; every tenth is a bush.
rng = np.random.default_rng(0)
count = 100_000
is_bush = np.arange(count) % 10 == 0
patches = rng.standard_normal((count, 20, 3))
patches[~is_bush, :, 2] *= 0.02
patches[:, :, 2] += rng.normal(0, 0.3, (count, 1)) * patches[:, :, 0]
patches += [452_000.0, 5_411_000.0, 35.0]

print("Loading the kernels. The first run compiles them, which takes a few seconds.")
bp.pca(patches, 2)
start = time.perf_counter()
result = bp.pca(patches, 2)
print(f"{result} in {1e3 * (time.perf_counter() - start):.0f} ms\n")

for i in range(3):
    print(f"patch {i}: {result[i]}")

is_flat = result.cumulative_ratio[:, -1] > 0.99
print(f"\n{is_flat.sum():,} patches are flat, and {(is_flat & is_bush).sum()} of them are bushes.")
print(f"Their median roughness is {np.median(np.sqrt(result.noise_variance[is_flat])):.3f}.")
