"""A fitted linear model."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Inputs, Integers, joined
from mthol.inference import relations
from mthol.inference.fit import MIXTURE_DRAWS, BayesianFit, Block, Description, Export
from mthol.inference.numerics import numerics
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linear import export
from mthol.linear.kernel_map import KernelMap
from mthol.linear.model import LinearPrior, of_function
from mthol.linear.posterior import Posterior, together
from mthol.linear.problem import Problem, Units

_BLOCK_ROWS = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFit(BayesianFit):
    """It has a posterior and a prior for each latent function.

    ``positions`` are the training rows' places in the user's table. With a ``map``, the inputs are
    its components.
    """

    kind = "linear"
    map: KernelMap | None
    problem: Problem
    units: Units
    positions: Integers
    posteriors: list[Posterior]
    priors: list[LinearPrior]

    @property
    def num_draws(self) -> int:
        return self.posteriors[0].num_draws

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names if self.map is None else self.map.names

    @property
    def coefficient_names(self) -> list[str]:
        """The inputs; with a latent function for each class, each class's in turn."""
        if not self.likelihood.shape:
            return self.input_names
        return [f"{name} ({k})" for k in self.schema.class_names for name in self.input_names]

    def _standardized(self, X: Inputs) -> Floats:
        return self.units.inputs.apply(X if self.map is None else self.map.apply(X))

    def _in_units(self, parts: list[Latent]) -> Latent:
        (mean, variance, noise, sharpness), scale = together(parts), self.units.scale
        return Latent(self.units.latent(mean), scale**2 * variance, scale * noise, sharpness)

    def blocks(self, X: Inputs, task: Integers, most: int | None, spread: bool) -> Iterator[Block]:
        X, chosen = self._standardized(X), spaced(self.num_draws, most or self.num_draws)
        size = _BLOCK_ROWS if self.num_draws > 1 else 64 * _BLOCK_ROWS
        for rows in np.split(np.argsort(task, kind="stable"), range(size, len(task), size)):
            parts = [own.latent(X[rows], task[rows], most, spread) for own in self.posteriors]
            yield rows, chosen, self._in_units(parts)

    def draw_latent(self, X: Inputs, task: Integers, count: int, rng: np.random.Generator) -> Block:
        X = self._standardized(X)
        parts = [own.sample(X, task, count, rng) for own in self.posteriors]
        return np.arange(len(task)), spaced(self.num_draws, count, True), self._in_units(parts)

    @property
    def effects(self) -> Floats:
        """Standardised, ``(m + 1, p + 1)``; with ``k`` latent functions, ``(m + 1, k, p + 1)``."""
        return joined([own.effects for own in self.posteriors], -2)

    def effect_draws(self, most: int) -> Floats:
        count = min(most, max(200, 20_000_000 // self.effects.size))
        each = enumerate(self.posteriors)
        return joined([own.effect_draws(count, seed) for seed, own in each], -2)

    def coefficients(self, effects: Floats) -> Floats:
        """In the user's units, with the last axis of `coefficient_names`."""
        coef = self.units.effects(effects)[0]
        return coef.reshape(*coef.shape[: -1 - len(self.likelihood.shape)], -1)

    @property
    def input_spreads(self) -> Floats:
        """The standard deviation of the input of each of `coefficient_names`."""
        return np.tile(self.units.inputs.std, len(self.posteriors))

    def population_draws(self) -> Floats:
        """Of the population's `coefficients`."""
        count = min(MIXTURE_DRAWS, max(200, 20_000_000 // self.effects.size))
        return self.coefficients(joined([x.population_draws(count) for x in self.posteriors], -2))

    def attributes(self) -> dict[str, object]:
        coef, intercept = self.units.effects(self.effects[:-1])
        found: dict[str, object] = {"coef_": coef, "intercept_": intercept}
        if self.likelihood.has_noise:
            found["noise_"] = self.units.scale * self.posteriors[0].noise[:-1]
        return super().attributes() | found

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        sampled = spread or self.run.chains is not None
        effects = self.effect_draws(MIXTURE_DRAWS) if sampled else self.effects[None]
        each = (self.coefficients(x[:-1] - deviations * x[-1:]) for x in effects)
        spreads = self.input_spreads / self.units.scale
        factors = (relations.correlation_factor(coef * spreads, order) for coef in each)
        return relations.stack(factors, len(effects))

    def matrix_draws(self, count: int, repeat: bool) -> dict[str, Floats]:
        """Posterior draws of what ``Ω`` depends on. Several latent functions take turns."""
        if self.run.chains is None:
            raise ValueError("Ω needs posterior draws of W. Fit with inference='nuts'.")
        each = of_function(self.run.chains.draws, len(self.priors))
        if "W" not in each[0]:
            raise ValueError("No coefficient differs between the tasks, so this model has no Ω.")
        fixed = {"degree": np.full_like(each[0]["scale"], self.run.mean_degree)}
        picked = spaced(len(each) * self.num_draws, count, repeat)
        return {
            name: np.concatenate([x for own in each for x in (fixed | own)[name]])[picked]
            for name in ("W", "degree", "scale")
        }

    def _exporter(self) -> export.Exporter:
        given = self.problem, self.units, self.priors, self.run
        return export.Exporter(*given, self.posteriors, self.parameters)

    def log_likelihood(self) -> tuple[Floats, Floats]:
        exporter = self._exporter()
        with numerics(self.problem.X.shape[1]):
            return exporter.y, exporter.log_likelihood(exporter.posterior())

    def export(self, pointwise: bool) -> Export:
        with numerics(self.problem.X.shape[1]):
            groups = self._exporter().groups(pointwise)
        groups["constant_data"]["row_position"] = self.positions
        return Export(groups, export.dims(self.likelihood), {})

    def describe(self) -> Description:
        kept = self.units.inputs.kept
        kind = np.full(len(kept), "constant", object)
        kind[kept] = np.where(self.problem.varying, "per task", "shared")
        lower, upper = np.quantile(self.population_draws(), [0.05, 0.95], axis=0)
        coef = self.coefficients(self.effects)
        inputs = {
            "population": coef[-1],
            "5%": lower,
            "95%": upper,
            "lowest task": coef[:-1].min(0),
            "highest task": coef[:-1].max(0),
            "kind": np.tile(kind, len(self.posteriors)),
        }
        names = [f"intercept ({k})" for k in self.schema.class_names]
        intercepts = self.units.effects(self.effects[:-1])[1].reshape(len(coef) - 1, -1).T
        tasks: dict[str, object] = {"rows": np.bincount(self.problem.task)}
        tasks |= zip(names if self.likelihood.shape else ["intercept"], intercepts, strict=True)
        if self.likelihood.has_noise:
            tasks["noise"] = self.attributes()["noise_"]
        return Description(
            "", "Coefficients", pd.DataFrame(inputs, self.coefficient_names), pd.DataFrame(tasks)
        )
