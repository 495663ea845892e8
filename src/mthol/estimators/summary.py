"""The parts of a printed summary."""

import numpy as np
import pandas as pd

from mthol.estimators.columns import plain


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def table(title: str, frame: pd.DataFrame, most: int) -> str:
    """A titled table, with the middle left out if it is long."""
    if not len(frame):
        return ""
    body = frame.to_string(float_format=lambda x: f"{x:.4g}", max_rows=most, min_rows=most)
    return f"{title}\n{body}"


def extreme_pairs(correlation: pd.DataFrame, most: int = 3) -> str:
    """The most and the least alike pairs of tasks."""
    i, j = np.triu_indices(len(correlation), 1)
    values = correlation.to_numpy()[i, j]
    order, names = np.argsort(-values), correlation.index
    lines = [
        f"  {title}: "
        + ", ".join(f"{plain(names[i[k]])} & {plain(names[j[k]])} ({values[k]:+.2f})" for k in ks)
        for title, ks in (("highest", order[:most]), ("lowest", order[most:][::-1][:most]))
        if len(ks)
    ]
    return "\n".join(["Task correlations", *lines]) if lines else ""
