"""The scores of several models on the same splits, and the tests of their differences."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from mthol.experiments.scores import LABELS
from mthol.plots.canvas import BLUE, GREY, axes, label_ticks, new_figure
from mthol.tables.files.writing import csv_text, markdown_table, write_text

#: That of the paired t-tests.
LEVEL = 0.05


def _paired_p(differences: pd.Series) -> float:
    """The two-sided p-value of the t-test that their mean is 0."""
    if len(differences) < 2:
        return np.nan
    if not differences.std():
        return float(not differences.any())
    return float(2 * stats.t.sf(abs(differences.mean()) / differences.sem(), len(differences) - 1))


@dataclass(frozen=True)
class Results:
    """What `evaluate` found.

    Attributes
    ----------
    scores : DataFrame
        One row for each model and split: its ``score``, ``seconds`` and any ``warning``.
    task_scores : DataFrame
        The same rows, with a column for each task.
    metric : str
    """

    scores: pd.DataFrame
    task_scores: pd.DataFrame
    metric: str

    @classmethod
    def of(cls, records: Sequence[dict[str, object]], metric: str) -> Self:
        scores = pd.DataFrame(records)
        index = pd.MultiIndex.from_frame(scores[["model", "split"]])
        task_scores = pd.DataFrame(list(scores.pop("tasks")), index)
        return cls(scores, task_scores, metric)

    def _by_split(self) -> pd.DataFrame:
        wide = self.scores.pivot(index="split", columns="model", values="score")
        return wide[self.scores.model.unique()]

    def table(self) -> pd.DataFrame:
        """Each model's ``mean`` and ``sd``, and the ``p`` of a paired t-test against the best.

        ``best`` marks that model, and those that the test cannot tell from it at 5%. The splits
        share rows, so the test speaks of these data, not of new ones.
        """
        wide = self._by_split()
        means = wide.mean()
        winner = means.idxmax() if self.metric == "auc" else means.idxmin()
        p = wide.sub(wide[winner], axis=0).apply(_paired_p)
        groups = self.scores.groupby("model")
        columns = {
            "mean": means,
            "sd": wide.std(),
            "p": p,
            "best": (p >= LEVEL) | (p.index == winner),
            "seconds": groups.seconds.median(),
            "warnings": groups.warning.agg(lambda notes: (notes != "").sum()),
        }
        return pd.DataFrame(columns, means.index)

    def anova(self) -> tuple[float, float]:
        """``F`` and its p-value, for equal means in an ANOVA with the splits as blocks."""
        wide = self._by_split().to_numpy()
        num_splits, num_models = wide.shape
        if min(num_splits, num_models) < 2:
            raise ValueError("An ANOVA needs at least two models and two splits.")
        effects = wide.mean(0) - wide.mean()
        residuals = wide - wide.mean(1, keepdims=True) - effects
        between_df = num_models - 1
        residual_df = (num_splits - 1) * between_df
        between = num_splits * (effects**2).sum() / between_df
        residual_variance = (residuals**2).sum() / residual_df
        if not residual_variance:
            return (np.inf, 0.0) if between else (0.0, 1.0)
        F = between / residual_variance
        return float(F), float(stats.f.sf(F, between_df, residual_df))

    def cells(self, digits: int = 4) -> pd.Series:
        """``mean ± sd`` in Markdown: bold for the best, with † if a fit gave a warning."""

        def cell(row: pd.Series) -> str:
            text = f"{row['mean']:.{digits}f}"
            text += f" ± {row.sd:.{digits}f}" if np.isfinite(row.sd) else ""
            if row.best:
                text = f"**{text}**"
            return f"{text}†" if row.warnings else text

        return self.table().apply(cell, axis=1)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each split's score and their mean. Filled diamonds are the best and its ties."""
        wide = self._by_split()
        table = self.table()
        ax = axes(ax, 6, 1 + 0.3 * len(table))
        rows = np.arange(len(table))
        ax.plot(wide.to_numpy().T, rows, "|", color=GREY)
        faces = np.where(table.best, BLUE, "white")
        ax.scatter(table["mean"], rows, marker="D", c=faces, edgecolors=BLUE, zorder=3)
        label_ticks(ax.yaxis, table.index)
        ax.set(xlabel=LABELS[self.metric], ylim=(len(table) - 0.5, -0.5))
        if wide.max(axis=None) > 5 * wide.min(axis=None) > 0:
            ax.set_xscale("log")
        ax.grid(axis="x", alpha=0.3)
        return ax

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write ``scores.csv``, ``task_scores.csv``, ``table.md`` and ``scores.png``."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        write_text(folder / "scores.csv", csv_text(self.scores))
        write_text(folder / "task_scores.csv", csv_text(self.task_scores.reset_index()))
        write_text(folder / "table.md", markdown_table(self.cells().to_frame(LABELS[self.metric])))
        figure = new_figure(6, 1 + 0.3 * self.scores.model.nunique())
        self.plot(figure.subplots())
        figure.savefig(folder / "scores.png")
