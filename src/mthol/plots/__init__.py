"""Pictures of a fitted model. Each function takes and returns matplotlib axes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.cluster import hierarchy

_MOST_LABELS = 40


def task_correlation(model: Any, order: float = 1, ax: Axes | None = None) -> Axes:
    """Draw ``model.task_correlation(order)``, with similar tasks next to each other."""
    correlation = model.task_correlation(order)
    if len(correlation) > 2:
        distances = 1 - correlation.to_numpy()[np.triu_indices(len(correlation), 1)]
        leaves = hierarchy.leaves_list(
            hierarchy.linkage(distances, "average", optimal_ordering=True)
        )
        correlation = correlation.iloc[leaves, leaves]
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 6), layout="constrained")
    image = ax.imshow(correlation, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
    ticks = np.arange(0, len(correlation), -(-len(correlation) // _MOST_LABELS))
    names = [str(task) for task in correlation.index[ticks]]
    ax.set_xticks(ticks, names, rotation=90, fontsize="small", parse_math=False)
    ax.set_yticks(ticks, names, fontsize="small", parse_math=False)
    ax.set(xlabel="task", ylabel="task", title=f"Task correlation of order {order:g}")
    ax.figure.colorbar(image, ax=ax, label="correlation")
    return ax
