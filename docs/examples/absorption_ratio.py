"""The absorption ratio: how much of a market's variance its first few components take, over time.

It rises when assets start to move together.
"""

import numpy as np

import batchpca as bp

# Daily returns of 20 assets for ten years. The common factor is three times as strong in year 6.
rng = np.random.default_rng(0)
days, assets = 2500, 20
strength = np.where(np.arange(days) // 250 == 6, 0.015, 0.005)
returns = 0.01 * rng.standard_normal((days, assets))
returns += (strength * rng.standard_normal(days))[:, None]
returns[rng.random(days) < 0.01, 3] = np.nan

result = bp.pca(bp.rolling(returns, 250), assets // 5, nan_policy="omit").aligned()
absorption = result.cumulative_ratio[:, -1]
for day, ratio in zip(result.index[::250], absorption[::250], strict=True):
    print(f"day {day:4}: {ratio:.2f} {'#' * round(50 * ratio)}")
print(
    f"The ratio peaks in the window that ends in year {result.index[absorption.argmax()] // 250}."
)

faster = bp.pca(bp.ewm(returns, halflife=30, min_periods=250), assets // 5, nan_policy="omit")
alarm = faster.index[np.argmax(faster.cumulative_ratio[:, -1] > 0.7)]
print(f"With exponential weights it passes 0.7 on day {alarm}; the change came on day 1500.")
