"""From checked rows to the linear model's posterior, by NUTS."""

from typing import NamedTuple, Self

import numpy as np

from mthol.inference.degree import Degree
from mthol.inference.nuts import Sampler
from mthol.inference.run import Run
from mthol.linear.high_order_prior import high_order_prior
from mthol.linear.model import LinearPrior, sites_by_function
from mthol.linear.nuts.coordinates import WhitenedPrior
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.nuts.geometry import measure
from mthol.linear.nuts.sampling import diagnose, sample_linear
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem
from mthol.linear.scales.evidence import ScalesMode, fit_scales
from mthol.linear.terms import LinearTerms
from mthol.linear.training import LinearInference
from mthol.memory import require_bytes


def _require_memory_for_draws(problem: Problem, sampler: Sampler) -> None:
    draws = sampler.num_chains * sampler.num_samples
    of_tasks = problem.num_tasks * (problem.num_inputs + 1)
    size = (of_tasks + problem.level_layout.size) * problem.num_functions
    what = f"Keeping {draws:,} draws of {size:,} coefficients"
    require_bytes(32.0 * draws * size, what, "Use fewer samples, or MAP.")


class SampledModel(NamedTuple):
    """The prior that NUTS samples under, and its coordinates for each latent function."""

    mode: ScalesMode
    terms: LinearTerms
    prior: LinearPrior
    whitened: list[WhitenedPrior]

    @classmethod
    def of(
        cls, problem: Problem, preset: LinearPreset, degree: Degree, parameterization: str
    ) -> Self:
        mode = fit_scales(problem, preset, degree)
        # The mode's own terms may have a prior that the search has fitted to the targets.
        terms = preset.terms(problem)
        own_noise = problem.num_tasks > 1 and mode.noise_ratios is None
        prior = high_order_prior(terms, degree, own_noise)
        geometries = (measure(mode, terms, k, parameterization) for k in range(len(mode.functions)))
        return cls(mode, terms, prior, [WhitenedPrior(prior, x) for x in geometries])


def fit_nuts(
    problem: Problem,
    preset: LinearPreset,
    degree: Degree,
    parameterization: str,
    sampler: Sampler,
    rng: np.random.Generator,
) -> LinearInference:
    """Sample the posterior, and judge the run."""
    _require_memory_for_draws(problem, sampler)
    mode, terms, prior, whitened = SampledModel.of(problem, preset, degree, parameterization)
    count = problem.num_functions
    degrees = degree if isinstance(degree, tuple) else None
    chains = sample_linear(mode, terms, whitened, degrees, sampler, rng)
    functions = [
        EffectDraws.of(sites, terms, prior, mode.noise_ratios, rng)
        for sites in sites_by_function(chains.draws, count)
    ]
    diagnostics = diagnose(chains, functions, terms, problem.likelihood, degrees is not None)
    other_form = "noncentered" if whitened[0].geometry.groupings[0].is_centered else "centered"
    last_resort = f"try parameterization={other_form!r} or a fixed degree"
    return LinearInference(
        mode=mode,
        terms=terms,
        functions=functions,
        priors=[prior] * count,
        parameters={name: np.concatenate(chains.draws[name]) for name in problem.likelihood.sites},
        run=Run(degree, chains, diagnostics),
        trouble=diagnostics.trouble(sampler.target_accept, last_resort),
    )
