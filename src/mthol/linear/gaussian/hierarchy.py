"""The normal posterior of all the effects, and what follows from it for any rows."""

from functools import cached_property

import numpy as np

from mthol.arrays import Floats, Integers, with_intercept
from mthol.linear.gaussian.eliminated import Eliminated
from mthol.linear.gaussian.factors import Scales, by_grouping, stacked
from mthol.linear.gaussian.remainder import Remainder
from mthol.linear.levels import LevelLayout
from mthol.linear.predictor import linear_predictor
from mthol.rows import Rows


class Hierarchy:
    """The posterior of the ``remainder``, and that of the ``eliminated`` grouping given it.

    That grouping has the ``position`` among those of the ``scales``. The ``layout`` is of the
    further groupings.
    """

    def __init__(
        self,
        scales: Scales,
        layout: LevelLayout,
        position: int,
        eliminated: Eliminated,
        remainder: Remainder,
    ) -> None:
        self.scales = scales
        self.layout = layout
        self.position = position
        self.eliminated = eliminated
        self.remainder = remainder
        #: The mean of the population's standardised effects, and of each grouping's, as columns.
        self.standard_means = self._by_term(
            remainder.mean, eliminated.effects(remainder.residuals())
        )
        effects, level_effects = self._effects(*self.standard_means)
        #: ``(m + 1, p + 1)``: the means of each task's effects, and then the population's.
        self.effects = effects[0] if scales.centre is None else effects[0] + scales.centre
        #: Those of the further groupings', in the vector of the ``layout``.
        self.level_effects = level_effects[0]

    @property
    def width(self) -> int:
        """``p + 1``."""
        return len(self.scales.shared)

    @property
    def num_cells(self) -> int:
        """About how many numbers it holds."""
        blocks, height, _ = self.eliminated.whitener.shape
        return blocks * height * (height + 2 * self.width) + 3 * len(self.remainder.mean) ** 2

    @property
    def population(self) -> Floats:
        return self.effects[-1]

    @cached_property
    def population_root(self) -> Floats:
        """A square root of its covariance."""
        return self.remainder.to_inputs @ self.remainder.shared_root

    def _by_term(self, remaining: Floats, eliminated: Floats) -> tuple[Floats, list[Floats]]:
        groupings = by_grouping(self.remainder.groupings, remaining[self.width :])
        groupings.insert(self.position, eliminated)
        return remaining[: self.width], groupings

    def _effects(self, shared: Floats, groupings: list[Floats]) -> tuple[Floats, Floats]:
        """From ``c`` columns of standardised effects, ``(c, m + 1, p + 1)`` and ``(c, size)``."""
        pairs = zip(self.scales.groupings, groupings, strict=True)
        of_tasks, *further = (factors.apply(z) for factors, z in pairs)
        population = (self.remainder.to_inputs @ shared).T
        effects = np.repeat(population[:, None], len(of_tasks) + 1, axis=1)
        effects[:, :-1] += of_tasks.transpose(2, 0, 1)
        return effects, np.vstack([shared[:0], *map(stacked, further)]).T

    def means(self, rows: Rows) -> Floats:
        """Of each row's latent value."""
        return linear_predictor(rows, self.effects, self.level_effects, self.layout)

    def fitted(self, design: Floats, levels: Integers) -> Floats:
        """`means`, from rows of ``[X, 1]``, and their known tasks and further levels."""
        places, values = self.layout.entries_at(design, levels[:, 1:])
        of_levels = np.einsum("nw,nw->n", values, self.level_effects[places])
        return np.einsum("np,np->n", design, self.effects[levels[:, 0]]) + of_levels

    def row_variances(self, rows: Rows) -> Floats:
        """Of each row's latent value, without what a new task or a new level adds."""
        levels = np.column_stack([rows.task, self.layout.levels(rows)])
        return self.variances(with_intercept(rows.X), levels)

    def variances(self, design: Floats, levels: Integers) -> Floats:
        """`row_variances`, from rows of ``[X, 1]``, and their tasks and further levels."""
        parts = self.eliminated.row_batches(design, levels[:, self.position])
        return self.remainder.row_variances(design, np.delete(levels, self.position, 1), parts)

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the effects and of the levels' effects, less their means.

        The eliminated grouping's is a draw from its prior, less its estimate from rows that are
        simulated with it (Hoffman and Ribak, 1991).
        """
        eliminated = self.eliminated
        remaining = self.remainder.deviations(count, rng)
        prior = rng.normal(size=(*eliminated.factors.shape, count))
        simulated = eliminated.fitted(prior) + self.remainder.fitted(remaining)
        simulated += eliminated.whiten(rng.normal(size=simulated.shape))
        return self._effects(*self._by_term(remaining, prior - eliminated.effects(simulated)))

    def covariance_times(
        self, shared: Floats, groupings: list[Floats]
    ) -> tuple[Floats, list[Floats]]:
        """The covariance of all the standardised effects, times ``c`` vectors.

        They are given and returned as ``(p + 1, c)``, and ``(levels, d, c)`` for each grouping.
        """
        others = list(groupings)
        on_eliminated = others.pop(self.position)
        fitted = self.eliminated.fitted(on_eliminated)
        on_remainder = np.vstack([shared, *map(stacked, others)]) - self.remainder.pulled(fitted)
        remaining = self.remainder.covariance_times(on_remainder)
        explained = self.eliminated.effects(fitted + self.remainder.fitted(remaining))
        return self._by_term(remaining, on_eliminated - explained)
