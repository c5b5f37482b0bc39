"""Draw the pictures of the manual: python docs/examples/draw_plots.py [FOLDER]."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_wine

import batchpca as bp
from batchpca import plot

folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1] / "images"


def pair(*projections):
    figure = plt.figure(figsize=(11, 4.2), layout="constrained")
    return [figure.add_subplot(1, 2, i + 1, projection=kind) for i, kind in enumerate(projections)]


def save(name):
    plt.savefig(folder / f"{name}.png", dpi=80)
    plt.close()


source = load_wine(as_frame=True)
wine = source.data.rename(columns={"od280/od315_of_diluted_wines": "od280/od315"})
result = bp.pca(wine, "parallel", standardize=True)
wine["cultivar"] = source.target + 1

# Simulated returns of 12 assets, which move together more in the spring of 2022.
rng = np.random.default_rng(0)
days = pd.bdate_range("2020-01-01", "2023-12-31")
market = 0.6 + 1.6 * np.exp(-(((np.arange(len(days)) - 600) / 60) ** 2))
common = (market * rng.standard_normal(len(days)))[:, None]
returns = pd.DataFrame(common + rng.standard_normal((len(days), 12)), days)
windows = bp.pca(bp.rolling(returns, 120), 3, keep_spectrum=True)

left, right = pair(None, None)
plot.scores(result, wine, "cultivar", ax=left).set_title("One table: 178 wines")
plot.over_items(windows, ax=right).set_title(f"{len(windows)} windows of simulated returns")
save("overview")

left, right = pair(None, None)
plot.scree(result, ax=left)
plot.cumulative(result, ax=right)
save("variance")

left, right = pair(None, "3d")
plot.scores(result, wine, "cultivar", ax=left)
plot.scores(result, wine, "alcohol", components=(0, 1, 2), ax=right)
save("scores")

left, right = plt.subplots(1, 2, figsize=(11, 4.6), width_ratios=(1, 2.5), layout="constrained")[1]
plot.loadings(result, ax=left)
plot.biplot(result, wine, "cultivar", ax=right)
save("loadings")

left, right = pair(None, None)
plot.over_items(windows, "explained_variance_ratio", ax=left)
plot.spectrum_band(windows, ax=right)
save("batch")
