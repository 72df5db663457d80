"""The paper's t-SNE picture: whether a model's features tell the modalities apart."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxpose.inference.evaluation import Scene

LEAST_POINTS = 10
_MARKS = {"visible": ("#1f77b4", "o"), "infrared": ("#e8710a", "^")}


def feature_map(scenes: Sequence[Scene]) -> Figure | None:
    """None unless there are features of both modalities, and enough of them."""
    features = {
        modality: [row for scene in scenes for row in scene.features.get(modality, ())]
        for modality in _MARKS
    }
    rows = np.array([row for own in features.values() for row in own])
    if min(map(len, features.values())) < LEAST_POINTS / 2 or not np.ptp(rows, axis=0).any():
        return None
    from sklearn.manifold import TSNE  # which takes a second

    points = TSNE(perplexity=min(30, len(rows) // 4), random_state=0).fit_transform(rows)
    figure = Figure(figsize=(5.5, 4.5), dpi=110, layout="constrained")
    axes = figure.add_subplot(xticks=[], yticks=[])
    parts = np.split(points, [len(features["visible"])])
    for part, (modality, (colour, marker)) in zip(parts, _MARKS.items(), strict=True):
        label = f"{modality} ({len(part)})"
        axes.scatter(*part.T, s=16, c=colour, marker=marker, alpha=0.7, linewidths=0, label=label)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
