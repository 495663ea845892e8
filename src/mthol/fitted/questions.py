"""Tables of means, contrasts and ranks, on the scale of the targets."""

from collections.abc import Hashable, Mapping
from itertools import combinations as pairs_of
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mthol.arrays import Floats
from mthol.fitted.averages import Averages, Reference
from mthol.fitted.bayesian import BayesianFit
from mthol.tables.cells import Settable, Settings, combinations, is_several, listed
from mthol.tables.columns import Table

SCALES = ("difference", "ratio", "odds_ratio")


class CellDraws(NamedTuple):
    """Draws with an axis for each column of ``labels``, between the draws' and any of classes."""

    draws: Floats
    labels: Settings
    #: Whether the estimate is their median, since their mean may be infinite.
    by_median: bool = False

    def estimates(
        self, tails: Floats, method: Literal["linear", "inverted_cdf"] = "linear"
    ) -> Floats:
        """The estimate and then the quantiles, in place of the draws."""
        centre = np.median(self.draws, axis=0) if self.by_median else self.draws.mean(0)
        return np.stack([centre, *np.quantile(self.draws, tails, axis=0, method=method)])


class Question:
    """About a ``fit``, ``at`` some values. Other inputs are as in the ``data``, or in training."""

    def __init__(
        self, fit: BayesianFit, at: object, data: Table | Reference, tails: Floats
    ) -> None:
        if fit.schema.sparse:
            raise ValueError(
                "A sparse X has no columns to set. Fit to a DataFrame, or use predict."
            )
        self.fit = fit
        self.tails = tails
        self.columns = Settable(fit.schema)
        self.at = self.columns.settings(at)
        given = at.items() if isinstance(at, Mapping) else ()
        #: Those that were given several values, and so label the table's rows.
        self.varied = [self.columns.named("at", name) for name, x in given if is_several(x)]
        inputs = fit.training_inputs() if data is None else data
        if not isinstance(data, Reference | None):
            X = fit.schema.read(data, "The model").rows.X
            inputs = X, np.ones(len(X))
        self.rows = None if inputs is None else Reference(*inputs)

    def _reference(self, settings: Settings) -> Reference:
        if self.rows is not None:
            return self.rows
        unset = [column.name for column in self.fit.schema.inputs if column.name not in settings]
        mean = self.fit.mean_inputs(unset) if unset else np.zeros(len(self.fit.schema.input_names))
        if mean is None:
            raise ValueError(
                f"A mean over {unset[0]!r} needs the training rows, and this model was saved "
                "without them. Pass them as data=, set every input with at=, or save the model "
                "with keep_rows=True."
            )
        return Reference(mean[None], np.ones(1))

    def _labels(self, by: list[Hashable]) -> Settings:
        """The columns that label the rows, with these last. Outputs have no mean in common."""
        outputs = [self.columns.task] * (self.fit.schema.outputs is not None)
        first = [
            x
            for x in (*self.varied, *outputs)
            if x not in by and (x in self.varied or x not in self.at)
        ]
        X = None if self.rows is None else self.rows.X
        return {
            x: self.at.get(x) or self.columns.values_of(x, X) for x in dict.fromkeys([*first, *by])
        }

    def _cells(
        self, labels: Settings, shifted: Hashable | None = None, on_link: bool = False
    ) -> CellDraws:
        settings = labels | {name: x for name, x in self.at.items() if name not in labels}
        reference = self._reference(settings)
        draws = Averages(self.fit, combinations(settings), reference, shifted, on_link).draws()
        return CellDraws(
            draws.reshape(len(draws), *map(len, labels.values()), *draws.shape[2:]), labels
        )

    def _named(self, argument: str, columns: object) -> list[Hashable]:
        return [self.columns.named(argument, name) for name in listed(columns)]

    def _table(
        self, cells: CellDraws, method: Literal["linear", "inverted_cdf"] = "linear"
    ) -> pd.DataFrame:
        labels = dict(cells.labels)
        if cells.draws.ndim > 1 + len(labels):
            classes = list(pd.Series(self.fit.schema.classes))
            labels["class of y" if "class" in labels else "class"] = classes
        mean, lower, upper = cells.estimates(self.tails, method).reshape(3, -1)
        index = pd.Index(["all"])
        if labels:
            index = pd.MultiIndex.from_frame(combinations(labels))
            index = index.set_names(list(labels))
            index = index.get_level_values(0) if len(labels) == 1 else index
        return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, index)

    def mean_draws(self, by: object) -> CellDraws:
        cells = self._cells(self._labels(self._named("by", by)))
        return cells._replace(by_median=self.fit.likelihood.has_log_link)

    def means(self, by: object) -> pd.DataFrame:
        return self._table(self.mean_draws(by))

    def ranks(self, by: Hashable | None) -> pd.DataFrame:
        name = self.columns.task if by is None else self.columns.named("by", by)
        if len(self.columns.levels(name) or ()) < 2:
            raise ValueError(
                f"{name!r} has no levels to rank. Name a grouping or a category, as by=."
            )
        labels = self._labels([name])
        cells = self._cells(labels, on_link=not self.fit.likelihood.shape)
        ranks = rankdata(-cells.draws, axis=len(labels))
        table = self._table(cells._replace(draws=ranks), "inverted_cdf")
        return table.sort_values("mean", kind="stable") if table.index.nlevels == 1 else table

    def _on_scale(self, draws: Floats, scale: str) -> Floats:
        """Where a contrast is a difference."""
        family = self.fit.likelihood
        if scale == "difference":
            return draws
        is_chance = family.has_odds and self.columns.size not in self.at
        if scale == "odds_ratio" and not is_chance:
            raise ValueError("Only probabilities have odds. Use scale='ratio'.")
        if not (draws > 0).all():
            raise ValueError(
                "These means may be 0 or below, so they have no ratio. Leave out scale."
            )
        if scale == "ratio":
            return np.log(draws)
        return np.log(draws) - np.log1p(-np.minimum(draws, 1 - 1e-16))

    def _slopes(self, name: Hashable, within: list[Hashable], scale: str) -> CellDraws:
        """For a column of two values, between those; and otherwise at each row's own value."""
        schema, labels = self.fit.schema, self._labels(within)
        if self.columns.input(name) is None:
            raise ValueError(f"{name!r} is no input, so it has no slope. Give it values, in at=.")
        values = None if self.rows is None else self.columns.values_of(name, self.rows.X)
        if values is not None and len(values) == 2 and name not in labels and name not in self.at:
            cells = self._cells(labels | {name: values})
            [distance] = np.diff(schema.numeric("column", name).values(pd.Series(values)))
        elif schema.jumps_in(name):
            raise ValueError(
                f"The model jumps with {name!r}, so it has no slope. Compare values of it, as in "
                f"at={{{name!r}: [1, 2]}}."
            )
        else:
            summary = schema.summary_of(name)
            distance = 2 * self.fit.slope_step * (1.0 if summary is None else summary.std)
            cells = self._cells(labels | {Averages.SHIFT: [-distance / 2, distance / 2]}, name)
        slopes = np.diff(self._on_scale(cells.draws, scale), axis=len(labels) + 1) / distance
        if labels:
            return CellDraws(np.asarray(slopes.squeeze(len(labels) + 1)), labels)
        return CellDraws(slopes, {None: [name]})

    def _differences(
        self, name: Hashable, within: list[Hashable], scale: str, pairs: bool
    ) -> CellDraws:
        cells = self._cells(labels := self._labels([*within, name]))
        levels, axis = labels[name], len(labels)
        if len(levels) < 2:
            raise ValueError(
                f"{name!r} has one level here, so there is nothing to compare it with."
            )
        compared = [(0, k) for k in range(1, len(levels))]
        names = levels[1:]
        if pairs:
            compared = list(pairs_of(range(len(levels)), 2))
            sign = "-" if scale == "difference" else "/"
            names = [f"{levels[later]} {sign} {levels[earlier]}" for earlier, later in compared]
        earlier, later = np.transpose(compared)
        draws = self._on_scale(cells.draws, scale)
        differences = np.asarray(draws.take(later, axis) - draws.take(earlier, axis))
        return CellDraws(differences, labels | {name: names})

    def contrast_draws(
        self, column: Hashable, within: object, scale: str, pairs: bool
    ) -> CellDraws:
        name, others = self.columns.named("column", column), self._named("within", within)
        has_levels = self.columns.levels(name) is not None
        if has_levels and name in others:
            raise ValueError(f"within has {name!r}, whose levels are being compared. Remove it.")
        if has_levels or (name in self.varied and name not in others):
            cells = self._differences(name, others, scale, pairs)
        else:
            cells = self._slopes(name, others, scale)
        if scale == "difference":
            return cells._replace(by_median=self.fit.likelihood.has_log_link)
        return cells._replace(draws=np.exp(cells.draws), by_median=True)

    def contrasts(self, column: Hashable, within: object, scale: str, pairs: bool) -> pd.DataFrame:
        return self._table(self.contrast_draws(column, within, scale, pairs))
