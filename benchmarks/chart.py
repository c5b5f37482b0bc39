"""Draw docs/images/speed.png from the saved CPU figures.

python benchmarks/chart.py
"""

import json
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks/results/cpu.json"
PICTURE = ROOT / "docs/images/speed.png"
# A job belongs to the first kind that its name matches.
KINDS = {
    "estimator": "scikit-learn estimator",
    "large": "one large table",
    "rolling": "rolling windows",
    "groups": "groups",
    "neighbours": "neighbourhoods",
    "resamples": "bootstrap",
    "eigenvalues": "eigenvalues of many matrices",
    "metrics": "metrics of many spectra",
}
STACKS = {"spectrum": "spectra of many tables", "pca": "PCA of many tables"}


def kind_of(row):
    """Return the job's line in the chart, or None."""
    name = row["job"]
    # These are measured against batchpca itself.
    if "overhead" in name or "allowance" in row["fastest_peer"]:
        return None
    for word, kind in KINDS.items():
        if word in name:
            return kind
    for word, kind in STACKS.items():
        if word in name and len(row["shape"]) == 3:
            return kind
    return "one small table" if "pca" in name else None


def draw(report):
    ratios = defaultdict(list)
    for row in report["jobs"]:
        if kind := kind_of(row):
            ratios[kind].append(row["ratio"])
    kinds = sorted(ratios, key=lambda kind: max(ratios[kind]))
    figure = Figure(figsize=(7.5, 1.3 + 0.32 * len(kinds)), layout="constrained")
    ax = figure.subplots()
    for y, kind in enumerate(kinds):
        low, high = min(ratios[kind]), max(ratios[kind])
        ax.plot([low, high], [y, y], color="C0", alpha=0.25, linewidth=7, solid_capstyle="round")
        ax.plot(ratios[kind], [y] * len(ratios[kind]), "o", color="C0", markersize=4)
        label = " to ".join(dict.fromkeys(f"{r:.{int(r < 10)}f}x" for r in (low, high)))
        ax.annotate(label, (high, y), (8, 0), textcoords="offset points", va="center", fontsize=9)
    ax.axvline(1, color="0.4", linewidth=1, linestyle="--")
    ax.set_xscale("log")
    ax.set_xlim(right=3 * max(ratios[kinds[-1]]))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.set_ylim(-0.6, len(kinds) - 0.4)
    ax.set_yticks(range(len(kinds)), kinds)
    ax.set_xlabel("speed-up over the fastest other library; each dot is one job")
    ax.set_title("batchpca on {cores} CPU cores ({cpu})".format(**report["machine"]), loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    return figure


if __name__ == "__main__":
    PICTURE.parent.mkdir(exist_ok=True)
    draw(json.loads(RESULTS.read_text())).savefig(PICTURE, dpi=120, metadata={"Software": None})
