"""Which tasks respond to the inputs alike."""

from typing import NamedTuple, Self

import numpy as np
from markupsafe import Markup

from mthol.arrays import Floats, Labels
from mthol.fitted import relations
from mthol.fitted.bayesian import BayesianFit
from mthol.report.words import label, sentence, series

# A phone has room for this many columns.
_MOST_SHOWN = 12
_NEIGHBOURS = 3


class CorrelationGrid(NamedTuple):
    labels: list[Markup]
    correlations: Floats
    num_tasks: int


class Likeness(NamedTuple):
    """The numbers of `task_correlation`."""

    tasks: Labels
    factors: Floats
    #: Of all the pairs, unless the tasks are many.
    correlations: Floats | None

    @classmethod
    def of(cls, fit: BayesianFit) -> Self:
        factors = fit.correlation_factors(order=1.0, deviations=False, spread=False)
        are_few = len(fit.schema.tasks) <= relations.MANY_TASKS
        return cls(
            fit.schema.tasks, factors, relations.mean_correlation(factors) if are_few else None
        )

    def grid(self) -> CorrelationGrid:
        shown = relations.most_varied(self.factors, _MOST_SHOWN)
        correlations = relations.mean_correlation(self.factors[:, shown])
        order = relations.alike_together(correlations)
        labels = list(map(label, self.tasks[shown[order]]))
        return CorrelationGrid(labels, correlations[np.ix_(order, order)], len(self.tasks))

    def on_task(self, task: int) -> list[Markup]:
        """The grid says it all, where it holds every task."""
        if self.correlations is None or len(self.tasks) <= _MOST_SHOWN:
            return []
        row = self.correlations[task]
        nearest = [k for k in np.argsort(-row, kind="stable") if k != task][:_NEIGHBOURS]
        items = (sentence("{} ({:.2f})", label(self.tasks[k]), row[k]) for k in nearest)
        return [sentence("The highest correlations are with {}.", series(items))]
