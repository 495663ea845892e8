"""Draws of the mean target in each cell of a table, over the rows and the population of tasks."""

from collections.abc import Hashable
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers
from mthol.fitted.bayesian import BayesianFit, affordable_draws
from mthol.fitted.fit import refuse_overflow
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood, predictive
from mthol.likelihoods.mixtures import Latent
from mthol.memory import require_bytes
from mthol.rows import Rows
from mthol.tables.cells import Settable
from mthol.tables.columns import numbers
from mthol.tables.schema import NewRows

# Each cell has at least so many rows to stand for all.
_LEAST_STAND_INS = 10
# The centre of the draws comes from this many times as many rows, and from so many points.
_CENTRE_ROWS, _CENTRE_POINTS = 50, 16


class Reference(NamedTuple):
    """The encoded inputs that a mean is over."""

    X: Floats
    weight: Floats

    def merged(self) -> "Reference":
        """With equal rows as one. They are sorted, so that evenly spaced ones span them."""
        if not self.X.shape[1]:
            return Reference(self.X[:1], np.ones(1))
        X, row = np.unique(self.X, axis=0, return_inverse=True)
        return Reference(X, np.bincount(row.ravel(), self.weight).astype(float))

    def thinned(self, most: float) -> "Reference":
        if len(self.X) <= most:
            return self
        marks = (np.arange(int(most)) + 0.5) / int(most) * self.weight.sum()
        return Reference(self.X[self.weight.cumsum().searchsorted(marks)], np.ones(int(most)))


class Averages:
    """``cells`` has a row for each cell, and a column for each that is set.

    The column `SHIFT` has what to add to an input that is ``shifted``. With ``on_link``, the mean
    is of the latent values.
    """

    SHIFT = "\0shift"

    def __init__(
        self,
        fit: BayesianFit,
        cells: pd.DataFrame,
        reference: Reference,
        shifted: Hashable | None = None,
        on_link: bool = False,
    ) -> None:
        self.fit = fit
        self.cells = cells
        self.shifted = shifted
        self.on_link = on_link or fit.likelihood.is_additive
        self.columns = columns = Settable(fit.schema)
        self.task, self.levels = columns.labels(cells)
        inputs = cells[[x for x in cells if x == self.SHIFT or columns.input(x) is not None]]
        codes = np.zeros((len(cells), 1), np.intp)
        codes = np.column_stack([codes, *(pd.factorize(inputs[name])[0] for name in inputs)])
        _, first, setting = np.unique(codes, axis=0, return_index=True, return_inverse=True)
        #: The distinct values of the inputs, and each cell's place among them.
        self.settings = [{name: inputs[name].iloc[row] for name in inputs} for row in first]
        self.setting = setting.ravel()
        # A shift needs each row's own value, and an input that is set needs none.
        fixed = {name: x for name, x in self.settings[0].items() if name != self.SHIFT}
        self.reference = reference._replace(X=columns.with_values(reference.X, fixed)).merged()

    def _rows(self, reference: Reference, values: dict[Hashable, object]) -> Rows:
        schema = self.fit.schema
        X = self.columns.with_values(reference.X, values)
        if self.shifted is not None:
            X[:, schema.cells[self.shifted]] += cast(float, values[self.SHIFT])
        schema.require_finite(X, lambda _: "one of the cells that were asked for")
        unknown = np.full((len(X), 1 + len(schema.groups)), -1)
        return Rows.of(X, unknown[:, 0], levels=unknown[:, 1:], weight=reference.weight)

    def _in_all_cells(self, by_setting: list[Rows]) -> tuple[Rows, Integers, Integers]:
        """Each cell's rows in turn, and then the task and the levels of each of them."""
        count = by_setting[0].num_rows
        rows = Rows.stacked(by_setting).take((count * self.setting[:, None] + range(count)).ravel())
        return rows, self.task.repeat(count), self.levels.repeat(count, 0)

    def _means(self, family: Likelihood, latent: Latent) -> Floats:
        """``(draws, rows, ...)``, for one trial or one unit of exposure."""
        if self.on_link:
            return latent.mean
        size = latent.size if family.has_noise else np.ones_like(latent.size)
        with numerics():
            return predictive.integrated_means(family, latent._replace(size=size))

    def _by_cell(self, means: Floats, weight: Floats) -> Floats:
        by_row = means.reshape(len(means), len(self.cells), -1, *means.shape[2:])
        return np.average(by_row, axis=2, weights=weight[: by_row.shape[2]])

    def _centre(self, reference: Reference, shape: tuple[int, ...]) -> Floats:
        """Each cell's posterior mean, over these rows."""
        rows, task, levels = self._in_all_cells([self._rows(reference, x) for x in self.settings])
        new = NewRows(rows._replace(task=task, levels=levels), (rows.num_rows,))
        fit = self.fit
        means = np.zeros((1, rows.num_rows, *shape))
        for block in fit.blocks(new, _CENTRE_POINTS, not self.on_link):
            family = fit.likelihood.over(fit.parameters, block.draws)
            means[0, block.positions] = self._means(family, block.latent).mean(0)
        return self._by_cell(means, rows.weight)

    def centre(self) -> Floats:
        """Each cell's posterior mean on the link, which takes no draws. It needs ``on_link``."""
        [means] = self._centre(self.reference, self.fit.likelihood.shape)
        return means

    def _recentred(self, draws: Floats, few: Reference, many: Reference) -> Floats:
        """From the centre over a few rows to that over many, within the range of the means."""
        present, wanted = (self._centre(rows, draws.shape[2:]) for rows in (few, many))
        if self.on_link:
            return draws + (wanted - present)
        scaled = draws * wanted / present
        if draws.ndim == 3:
            return scaled / scaled.sum(-1, keepdims=True)
        if not self.fit.likelihood.has_odds:
            return scaled
        return scaled / (scaled + (1 - draws) * (1 - wanted) / (1 - present))

    def draws(self) -> Floats:
        """``(draws, cells)``; with more than two classes, each one's along a last axis.

        Where the rows are too many to draw together, a few give the draws' spread, and many more
        their centre.
        """
        fit, count = self.fit, len(self.cells)
        most = max(fit.num_stand_ins(self.on_link) / count, _LEAST_STAND_INS)
        few = self.reference.thinned(most)
        by_setting = [fit.stand_ins(self._rows(few, x), self.on_link) for x in self.settings]
        cells = count * by_setting[0].num_rows * fit.likelihood.num_functions
        require_bytes(
            16.0 * affordable_draws(cells) * cells, "This table of means", "Ask for fewer cells."
        )
        rows = fit.with_labels(*self._in_all_cells(by_setting))
        family, latent = fit.population_draws_at(rows, np.random.default_rng(0))
        with np.errstate(over="ignore", invalid="ignore"):
            draws = self._by_cell(self._means(family, latent), rows.weight)
            if few is not self.reference:
                draws = self._recentred(draws, few, self.reference.thinned(_CENTRE_ROWS * most))
        refuse_overflow(~np.isfinite(draws))
        size = self.columns.size
        if size is not None and size in self.cells:
            draws *= numbers(self.cells[size], f"at[{size!r}]")
        return draws
