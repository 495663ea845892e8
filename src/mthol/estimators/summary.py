"""The parts of a printed summary."""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mthol.estimators.columns import plain
from mthol.inference.degree import Degree, degree_prior
from mthol.inference.gaussian import Floats


class Summary(str):
    """Text that shows as itself at a prompt and in a notebook."""

    def __repr__(self) -> str:
        return str(self)


def table(title: str, frame: pd.DataFrame, most: int) -> str:
    """A titled table, with the middle left out if it is long."""
    if not len(frame):
        return ""
    if all(isinstance(label, str) and label.isdecimal() for label in frame.index):
        frame = frame.iloc[np.argsort([float(label) for label in frame.index], kind="stable")]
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


def degree_report(degree: Degree, draws: Floats) -> str:
    """The degree's posterior beside its prior, and whether the data have moved it."""
    if isinstance(degree, tuple):
        posterior = np.array([np.mean(draws == t) for t in degree])
        rows = [np.full(len(degree), 1 / len(degree)), posterior]
        names = [f"P({t:g})" for t in degree]
        little = posterior.max() < 0.8 and posterior.min() > 0.15 / len(degree)
    else:
        prior, levels = degree_prior(), [0.05, 0.5, 0.95]
        loc, scale = float(prior.loc), float(prior.scale)
        rows = [np.exp(loc + scale * ndtri(levels)), np.quantile(draws, levels)]
        names = ["5%", "median", "95%"]
        little = np.log(draws).std() > 0.6 * scale and abs(np.log(draws).mean() - loc) < scale
    text = table("Degree", pd.DataFrame(rows, ["prior", "posterior"], names).round(2), 2)
    if little:
        text += "\nThe data tell little about the degree: its posterior is close to its prior."
    return text
