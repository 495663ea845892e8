"""The normal posterior of all the effects, and what follows from it for any rows."""

from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Integers, batches, with_intercept
from mthol.linear.gaussian.two_level import Shrinker
from mthol.linear.predictor import linear_predictor
from mthol.rows import Rows
from mthol.trees import AnyArray


class Hierarchy(NamedTuple):
    """Task ``i`` has the effects ``mu + r_i L w_i``, where ``w_i`` is standard normal beforehand.

    With standard normal ``ε`` and ``ε_i``, the shared effects are off their mean by ``root @ ε``,
    and ``w_i`` by ``local.apply(ε_i) - V_i leak[i] ε``, where ``V_iᵀ`` is ``local.basis[i]``.
    """

    #: The mean of ``mu`` with its intercept, and then of the further groupings' effects.
    shared: Floats
    #: A square root of their covariance.
    root: Floats
    #: ``L``: ``(p + 1, q)``.
    loadings: Floats
    #: ``r_i``, as a column.
    local_scale: Floats
    #: ``(m, q)``: the mean of each ``w_i``.
    local_mean: Floats
    #: A square root of the covariance of each ``w_i``, given the shared effects.
    local: Shrinker
    #: How the mean of each ``w_i`` moves with ``ε``.
    leak: Floats

    @property
    def width(self) -> int:
        """``p + 1``."""
        return len(self.loadings)

    @property
    def population(self) -> Floats:
        return self.shared[: self.width]

    @property
    def population_root(self) -> Floats:
        return self.root[: self.width]

    @property
    def level_effects(self) -> Floats:
        return self.shared[self.width :]

    def _effects(self, shared: Floats, local: Floats) -> Floats:
        """``(..., m + 1, p + 1)``, from values of the shared effects and of each ``w_i``."""
        effects = np.repeat(shared[..., None, : self.width], len(self.local_mean) + 1, axis=-2)
        effects[..., :-1, :] += self.local_scale * (local @ self.loadings.T)
        return effects

    @property
    def effects(self) -> Floats:
        """Their means."""
        return self._effects(self.shared, self.local_mean)

    def means(self, rows: Rows) -> Floats:
        """Of each row's latent value."""
        return linear_predictor(rows, self.effects, self.level_effects)

    def deviations(self, shared: AnyArray, local: AnyArray) -> tuple[AnyArray, AnyArray]:
        """From ``(draws, k)`` values of ``ε`` and ``(m, draws, q)`` of ``ε_i``, to both kinds."""
        leaked = (shared @ self.leak.mT) @ self.local.basis
        return shared @ self.root.T, self.local.apply(local) - leaked

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the effects and of the levels' effects, less their means."""
        m, q = self.local_mean.shape
        local_normal = rng.normal(size=(m, count, q))
        shared_normal = rng.normal(size=(count, self.root.shape[1]))
        shared, local = map(np.asarray, self.deviations(shared_normal, local_normal))
        return self._effects(shared, local.swapaxes(0, 1)), shared[:, self.width :]

    def variance(self, tasks: Integers, design: Floats, of_levels: Floats | float = 0.0) -> Floats:
        """Of ``(tasks, rows, p + 1)`` designs times their tasks' effects.

        ``of_levels`` is how the rows' level effects, which are added, move with ``ε``.
        """
        local = self.local.of(tasks)
        on_w = design * self.local_scale[tasks, None] @ self.loadings
        leaked = on_w @ local.basis.mT @ self.leak[tasks]
        on_epsilon = design @ self.population_root + of_levels - leaked
        return (local.apply(on_w) ** 2).sum(-1) + (on_epsilon**2).sum(-1)

    def row_variances(self, rows: Rows) -> Floats:
        """Of each row's latent value, without what a new task or a new level adds."""
        variances = np.empty(rows.num_rows)
        # A new level takes the last row, of zeros.
        level_roots = np.vstack([self.root[self.width :], np.zeros(self.root.shape[1])])
        for tasks, positions in batches(np.maximum(rows.task, -1)):
            design = with_intercept(rows.X[positions])
            of_levels = 0.0
            if len(level_roots) > 1:
                of_levels = level_roots[np.maximum(rows.levels[positions], -1)].sum(-2)
            variances[positions] = self.variance(tasks, design, of_levels)
            is_new = tasks < 0
            if is_new.any():
                on_epsilon = design @ self.population_root + of_levels
                variances[positions[is_new]] = (on_epsilon[is_new] ** 2).sum(-1)
        return variances

    def resolution(self) -> Floats:
        """``M`` such that ``w_i`` has the marginal covariance ``I - V_i M[i] V_iᵀ``."""
        s = np.asarray(self.local.values)
        return (s**2 / (1 + s**2))[..., None] * np.eye(s.shape[-1]) - self.leak @ self.leak.mT

    def mean_squares(self) -> Floats:
        """The posterior mean of each ``|w_i|²``."""
        resolved = np.trace(self.resolution(), axis1=1, axis2=2)
        return (1 + self.local_mean**2).sum(1) - resolved
