"""The methods that ask a fitted model about its population: means, contrasts and ranks."""

from collections.abc import Hashable, Mapping, Sequence

import pandas as pd

from mthol.estimators import settings
from mthol.fitted.bayesian import BayesianFit
from mthol.fitted.questions import SCALES, Question
from mthol.tables.columns import Table

Values = Mapping[Hashable, object] | None
Names = Hashable | Sequence[Hashable] | None


class Questions:
    @property
    def _bayesian(self) -> BayesianFit:
        raise NotImplementedError

    def _question(self, at: Values, level: float, data: Table) -> Question:
        return Question(self._bayesian, at, data, settings.tails(level))

    def means(
        self, by: Names = None, at: Values = None, level: float = 0.9, *, data: Table = None
    ) -> pd.DataFrame:
        """The mean target at each level of a column, had every row had that level.

        It is over the population of tasks and further levels, and over the other inputs' rows.
        Classes get their probabilities, successes their chance, and a count its rate for one unit
        of exposure. Under a log link, ``mean`` is the posterior's median.

        Parameters
        ----------
        by : column or list of columns, optional
            A category, the tasks or a grouping gives each of its levels. A number gives its values
            in ``at``, or else a few of those that it has.
        at : dict, optional
            The value of any column, or a list of them.
        level : float, default 0.9
        data : DataFrame, optional
            The rows to average over, in place of the training rows.

        Returns
        -------
        DataFrame with the columns ``mean``, and ``lower`` and ``upper`` of a central interval
        """
        return self._question(at, level, data).means(by)

    def contrasts(
        self,
        column: Hashable,
        at: Values = None,
        level: float = 0.9,
        *,
        within: Names = None,
        scale: str = "difference",
        pairs: bool = False,
        data: Table = None,
    ) -> pd.DataFrame:
        """The `means` at each level of a column, less that at the first; for a number, its slope.

        A slope is for one unit or one day, and is the mean of the rows' own. A number that has a
        list in ``at`` is compared between those values, unless it is also ``within``.

        Parameters
        ----------
        column : column name or position
        at, level, data
            As in `means`.
        within : column or list of columns, optional
            Give the contrasts at each level of these.
        scale : {"difference", "ratio", "odds_ratio"}, default "difference"
            A ratio is of the population's means, so an odds ratio lies nearer 1 than a task's own.
        pairs : bool, default False
            Compare every pair of levels. The intervals hold for each pair alone.
        """
        scale = settings.choice("scale", scale, SCALES)
        return self._question(at, level, data).contrasts(column, within, scale, bool(pairs))

    def ranks(
        self, by: Hashable = None, at: Values = None, level: float = 0.9, *, data: Table = None
    ) -> pd.DataFrame:
        """Each task's rank, with an interval, when all have the same rows. The highest is 1.

        The tasks are ranked by their mean on the scale of the link; with more than two unordered
        classes, by each one's probability. A task counts with any grouping that it lies within.

        Parameters
        ----------
        by : column, optional
            Rank the levels of this grouping or category instead.
        at, level, data
            As in `means`.
        """
        return self._question(at, level, data).ranks(by)
