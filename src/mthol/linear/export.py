"""A linear fit's variables for ArviZ."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from mthol.arrays import Floats, SiteValues, chunks, joined
from mthol.fitted.export import Export
from mthol.fitted.fit import Fit
from mthol.fitted.numpyro_model import MOST_PRIOR_LATENT
from mthol.inference.run import Run
from mthol.likelihoods import Likelihood
from mthol.linear.log_prior import top_level_densities
from mthol.linear.model import joint_model
from mthol.linear.observations import FamilyRows
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.predictor import linear_predictor
from mthol.linear.problem import Problem
from mthol.linear.variables import LinearVariables
from mthol.rows import Rows

_BLOCK_ROWS = 512
_MOST_POINTWISE = 300_000_000
#: From the likelihood, some rows' targets, and draws of their latent values and sizes, to results.
Pointwise = Callable[[Likelihood, Floats, Floats, Floats], Floats]


class LinearExport(Export):
    def __init__(
        self,
        fit: Fit,
        run: Run,
        problem: Problem,
        variables: LinearVariables,
        functions: Sequence[EffectsPosterior],
    ) -> None:
        self.units = variables.labels.units
        super().__init__(fit, run, problem.rows_in(self.units), problem.num_inputs)
        self.problem = problem
        self.variables = variables
        self.functions = functions

    @cached_property
    def _posterior_sites(self) -> list[SiteValues]:
        if self.run.chains is not None:
            chains = self.run.chains.draws
            return self.variables.with_effects(
                {name: np.concatenate(x) for name, x in chains.items()}
            )
        common = dict(self.fit.parameters)
        if self.problem.likelihood.has_noise:
            common["noise"] = self.functions[0].noise[None, :-1]
        return [
            common | {"effects": x.effects[None], "level_effect": x.level_effects[None]}
            for x in self.functions
        ]

    @property
    def _model_arguments(self) -> tuple[object, ...]:
        """Those of `joint_model` after the degree. It observes one row, of no weight."""
        problem = self.problem
        row = Rows.of(
            X=np.zeros((1, problem.num_inputs)),
            task=np.zeros(1, np.intp),
            y=np.zeros(1),
            weight=np.zeros(1),
        )
        data = FamilyRows(row, problem.likelihood, np.asarray(problem.origin))
        return data, problem.num_tasks, list(self.variables.priors)

    @cached_property
    def _prior_sites(self) -> list[SiteValues]:
        return self.variables.with_effects(self.sample_prior(joint_model, *self._model_arguments))

    def log_prior(self) -> SiteValues:
        if self.run.chains is None:
            return {}
        draws = {name: np.concatenate(x) for name, x in self.run.chains.draws.items()}
        if isinstance(self.run.degree, tuple):
            del draws["degree"]
        likelihood = self.problem.likelihood
        is_flat = np.isin(
            np.arange(self.variables.terms.num_inputs), self.variables.terms.population.inputs
        )
        return top_level_densities(self._model_arguments, draws, likelihood, is_flat)

    def posterior(self) -> SiteValues:
        return self.variables.of(self._posterior_sites)

    def prior(self) -> SiteValues:
        return self.variables.of(self._prior_sites)

    def dims(self) -> dict[str, list[str]]:
        return self.variables.dims(self._prior_sites[0])

    def require_rows(self, what: str, alternative: str = "") -> None:
        self.problem.require_rows(what, alternative)

    def _pointwise(self, by_function: list[SiteValues], compute: Pointwise) -> Floats:
        """``(draws, rows)`` results for the training rows."""
        problem, first, y = self.problem, by_function[0], self.rows.y
        num_draws = len(first["effects"])
        if num_draws * len(y) > _MOST_POINTWISE:
            raise MemoryError(
                f"A value for every draw and each of {len(y):,} rows would take gigabytes. "
                "Use to_arviz(pointwise=False), and compare models by K-fold."
            )
        family = problem.likelihood.over(first, np.arange(num_draws))
        results = np.empty((num_draws, len(y)))
        for positions in chunks(np.argsort(problem.rows.task), _BLOCK_ROWS):
            block = problem.take(positions)
            effects = [(x["effects"], x.get("level_effect")) for x in by_function]
            f = joined([linear_predictor(block.rows, *x, problem.level_layout) for x in effects])
            size = self.units.scale * block.sizes(first.get("noise", np.ones(0)))
            size = np.broadcast_to(size, f.shape[:2])
            f = self.units.latent(f) + block.rows.offsets
            results[:, positions] = compute(family, y[positions], f, size)
        return results

    def log_likelihood(self) -> Floats:
        densities = self._pointwise(self._posterior_sites, lambda family, *x: family.log_probs(*x))
        return self.rows.weight * densities

    def _new_targets(self, family: Likelihood, _: Floats, f: Floats, size: Floats) -> Floats:
        reach = np.inf if family.has_noise else MOST_PRIOR_LATENT
        return family.draw(f.clip(-reach, reach), size, self.rng)

    def posterior_predictive(self) -> Floats:
        return self._pointwise(self._posterior_sites, self._new_targets)

    def prior_predictive(self) -> Floats:
        return self._pointwise(self._prior_sites, self._new_targets)
