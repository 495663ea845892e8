"""The linear model as a NumPyro model that holds its data."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp

from mthol.arrays import Floats, SiteValues
from mthol.fitted.numpyro_model import LatentValues, NumPyroModel, PriorModel
from mthol.inference.degree import Degree
from mthol.inference.nuts import Chains
from mthol.inference.run import Run
from mthol.linear.export import LinearExport
from mthol.linear.fit import LinearFit
from mthol.linear.high_order_prior import high_order_prior
from mthol.linear.labels import EffectLabels
from mthol.linear.model import FunctionPrior, joint_effects, joint_model
from mthol.linear.nuts.sampling import start_at_mode
from mthol.linear.nuts.training import SampledModel
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem, Units
from mthol.linear.variables import LinearVariables


def _latent_values(problem: Problem, units: Units, priors: Sequence[FunctionPrior]) -> LatentValues:
    rows, data = problem.rows, problem.family_rows(problem.rows)
    effects = joint_effects(None, data, problem.num_tasks, priors)
    f = units.origin + units.scale * data.latent_values(effects)
    size = rows.size if effects.noise is None else rows.total_noise(effects.noise[rows.task])
    return LatentValues(jnp.asarray(f + rows.offsets), units.scale * jnp.asarray(size))


class LinearPriorModel(PriorModel):
    def __init__(
        self, labels: EffectLabels, problem: Problem, preset: LinearPreset, degree: Degree
    ) -> None:
        super().__init__(labels.schema, problem.likelihood, problem.rows_in(labels.units))
        self.labels = labels
        self.problem = problem
        terms = preset.terms(problem)
        own_noise = problem.num_tasks > 1 and preset.noise_sets_weights is not False
        self.priors = [high_order_prior(terms, degree, own_noise)] * problem.num_functions
        self._variables = LinearVariables(labels, terms, problem.likelihood, self.priors)

    @property
    def input_names(self) -> list[str]:
        return self.labels.input_names

    def latent(self) -> LatentValues:
        return _latent_values(self.problem, self.labels.units, self.priors)

    def variables(self, draws: SiteValues) -> tuple[SiteValues, dict[str, list[str]]]:
        by_function = self._variables.with_effects(draws)
        return self._variables.of(by_function), self._variables.dims(by_function[0])


class LinearNumPyroModel(NumPyroModel):
    """Its sample sites are the whitened ones that ``inference="nuts"`` moves."""

    def __init__(self, fit: LinearFit, sampled: SampledModel, degree: Degree) -> None:
        super().__init__(fit.problem.rows_in(fit.units))
        self._fit = fit
        self._sampled = sampled
        self._degree = degree
        self._observations = fit.problem.observations()

    def _model(self) -> None:
        joint_model(None, self._observations, self._fit.problem.num_tasks, self._sampled.whitened)

    def _latent(self) -> LatentValues:
        return _latent_values(self._fit.problem, self._fit.units, self._sampled.whitened)

    def _unconstrained_start(self) -> Mapping[str, Floats]:
        return start_at_mode(self._sampled.mode, self._sampled.terms)

    def _export(self, chains: Chains) -> LinearExport:
        fit, sampled = self._fit, self._sampled
        priors = [sampled.prior] * len(fit.functions)
        variables = LinearVariables(fit.labels, sampled.terms, fit.likelihood, priors)
        return LinearExport(fit, Run(self._degree, chains), fit.problem, variables, [])
