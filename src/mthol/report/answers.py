"""The page's questions, put to the code behind `means` and `contrasts`."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri

from mthol.arrays import Floats, Integers
from mthol.estimators import settings
from mthol.estimators.scoring import LEVEL
from mthol.fitted.averages import Averages, Reference
from mthol.fitted.bayesian import BayesianFit
from mthol.fitted.questions import CellDraws, Question
from mthol.likelihoods.mixtures import spaced
from mthol.report.measure import Measure
from mthol.report.steps import Steps
from mthol.tables.cells import Settable, combinations
from mthol.tables.schema import Schema

_TAILS = settings.tails(LEVEL)
# Unless one row stands for all, the levels' means take about the first number of predictions, and
# each at least the second.
_MOST_PREDICTIONS, _LEAST_ROWS = 50_000, 10
# A rough look at an input is over so many tasks.
_ROUGH_TASKS = 30


class Comparison(NamedTuple):
    """A value for each level of a grouping."""

    grouping: Hashable
    levels: list[object]
    #: ``(3, levels, parts)``: the estimate, and its interval's ends.
    estimates: Floats
    #: ``(levels, parts)``: 1 if it is clearly above the middle level's, -1 if below, or else 0.
    sides: Integers


def _average_row(schema: Schema) -> Reference | None:
    means = []
    for column in schema.inputs:
        summary = schema.summary_of(column.name) if column.shares is None else None
        if column.shares is None and summary is None:
            return None
        means.append(column.shares if summary is None else [summary.mean])
    return Reference(np.concatenate([[], *means])[None], np.ones(1))


class Answers(NamedTuple):
    fit: BayesianFit
    measure: Measure
    #: The rows that the answers are over.
    reference: Reference
    #: The encoded inputs of the training rows. Without them, the reference is an average row.
    X: Floats | None

    @classmethod
    def of(cls, fit: BayesianFit) -> Self | None:
        """None if the model has no columns to set, or knows nothing of their values."""
        if fit.schema.sparse:
            return None
        inputs = fit.training_inputs()
        reference = _average_row(fit.schema) if inputs is None else Reference(*inputs).merged()
        if reference is None:
            return None
        answers = cls(fit, Measure.of(fit), reference, None if inputs is None else inputs[0])
        if answers.measure.lowest_class is None and answers.measure.exposure is None:
            return answers
        by_class = answers._question({}).mean_draws(None).estimates(_TAILS)[0]
        overall = by_class if fit.schema.outputs is None else by_class.mean(0)
        return answers._replace(measure=answers.measure.suited_to(np.asarray(overall)))

    @property
    def is_over_rows(self) -> bool:
        return self.X is not None

    @property
    def columns(self) -> Settable:
        return Settable(self.fit.schema)

    @property
    def _is_linear(self) -> bool:
        return bool(np.isinf(self.fit.num_stand_ins(self.fit.likelihood.is_additive)))

    def rows_for(self, num_levels: int) -> Reference:
        """Those that each of so many levels is averaged over."""
        if self._is_linear:
            return self.reference
        return self.reference.thinned(max(_MOST_PREDICTIONS // num_levels, _LEAST_ROWS))

    def _question(self, at: dict[Hashable, object], num_levels: int = 1) -> Question:
        if (exposure := self.measure.exposure) is not None:
            at = at | {exposure: 1.0}
        return Question(self.fit, at, self.rows_for(num_levels), _TAILS)

    def _in_parts(self, cells: CellDraws) -> CellDraws:
        return cells._replace(draws=self.measure.in_parts(cells.draws))

    def _contrast_draws(
        self, steps: Steps, at: dict[Hashable, object], num_levels: int = 1
    ) -> CellDraws:
        question = self._question(at | {steps.name: steps.values}, num_levels)
        scale = "ratio" if self.measure.changes_in == "ratios" else "difference"
        return self._in_parts(question.contrast_draws(steps.name, None, scale, False))

    def _batches(self, levels: list[object], cells_each: int) -> Iterator[list[object]]:
        rows_each = cells_each * (1 if self._is_linear else _LEAST_ROWS)
        size = max(self.fit.joint_rows // rows_each, 4)
        for positions in np.array_split(range(len(levels)), -(-len(levels) // size)):
            yield [levels[k] for k in positions]

    def overall(self) -> Floats:
        """``(3, parts)``, over the population of a long table."""
        return self._in_parts(self._question({}).mean_draws(None)).estimates(_TAILS)

    def contrasts(self, steps: Steps) -> Floats:
        """``(3, columns, steps, parts)``. A long table has one column, over its population."""
        if self.fit.schema.outputs is None:
            return self._contrast_draws(steps, {}).estimates(_TAILS)[:, None]
        outputs = list(self.fit.schema.tasks)
        batches = (
            self._contrast_draws(steps, {self.columns.task: batch}, len(outputs)).estimates(_TAILS)
            for batch in self._batches(outputs, len(steps.values))
        )
        return np.concatenate(list(batches), axis=1)

    def by_level(self, grouping: Hashable, steps: Steps | None = None) -> Comparison:
        """Each level's mean; or its contrast between the two values of ``steps``.

        A level is clearly off the middle one if its distance passes Bonferroni's bound, so that
        among levels that are all alike, one is named with at most the chance ``1 - LEVEL``.
        """
        levels = self.columns.levels(grouping) or []
        on_link = self.measure.on_link if steps is None else self.measure.change_sizes
        estimates, errors = [], []
        for batch in self._batches(levels, 1 if steps is None else 2):
            at: dict[Hashable, object] = {grouping: batch}
            if steps is None:
                cells = self._in_parts(self._question(at, len(levels)).mean_draws(grouping))
            else:
                cells = self._contrast_draws(steps, at, len(levels))
                cells = cells._replace(draws=cells.draws[:, :, 0])
            estimates.append(cells.estimates(_TAILS))
            # What is unknown of all the levels together says nothing of how they differ.
            scatter = on_link(cells.draws) - on_link(estimates[-1][0])
            errors.append((scatter - np.median(scatter, axis=1, keepdims=True)).std(0))
        estimate = np.concatenate(estimates, axis=1)
        distances = on_link(estimate[0]) - np.median(on_link(estimate[0]), axis=0)
        bound = -ndtri(_TAILS[0] / distances.size) * np.concatenate(errors)
        sides = np.sign(distances).astype(int) * (np.abs(distances) > bound)
        return Comparison(grouping, levels, estimate, sides)

    def rough_changes(self, steps: Steps, tasks: Sequence[object]) -> Floats:
        """``(tasks, changes)`` on the link, for a few of these tasks or else for the population."""
        at = {self.columns.task: [tasks[k] for k in spaced(len(tasks), _ROUGH_TASKS)]}
        cells = combinations((at if len(tasks) else {}) | {steps.name: steps.values})
        means = Averages(
            self.fit, cells, self.reference.thinned(_LEAST_ROWS), on_link=True
        ).centre()
        means = means.reshape(-1, len(steps.values), self.fit.likelihood.num_functions)
        return (means[:, 1:] - means[:, :1]).reshape(len(means), -1)
