"""From checked rows to a `LinearFit`: by MAP, or by NUTS."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats, Mask, SiteValues
from mthol.distributions.frechet import Frechet
from mthol.fitted.fit import MIXTURE_DRAWS
from mthol.inference.degree import Degree, choose_degree, degree_prior
from mthol.inference.mode import Mode
from mthol.inference.nuts import Sampler
from mthol.inference.run import Run
from mthol.linear.fit import LinearFit
from mthol.linear.gaussian.solve import Solved
from mthol.linear.kernel_map import KernelMap
from mthol.linear.map.centre import ACCEPTED_GRADIENT, find_centre
from mthol.linear.map.mixture import LeastSquaresMixture
from mthol.linear.misfit import misfit
from mthol.linear.model import LinearPrior, scale_prior, sites_by_function
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.nuts.sampling import diagnose, is_pinned_down, sample_linear
from mthol.linear.posterior import EffectsPosterior, LinearPosterior
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem, Units
from mthol.linear.scales.calibration import calibrate
from mthol.linear.scales.evidence import FunctionMode, ScalesMode, fit_scales
from mthol.linear.unshrunk import unshrunk_effects
from mthol.memory import require_bytes
from mthol.rows import Rows
from mthol.tables.schema import Schema


class LinearInference(NamedTuple):
    """What MAP or NUTS gives. The lists have an entry for each latent function."""

    mode: ScalesMode
    functions: Sequence[EffectsPosterior]
    priors: list[LinearPrior]
    parameters: SiteValues
    run: Run
    trouble: str | None

    def as_fit(self, schema: Schema, units: Units, kernel_map: KernelMap | None) -> LinearFit:
        problem = self.mode.problem
        return LinearFit(
            schema=schema,
            likelihood=problem.likelihood,
            parameters=self.parameters,
            trouble=self.trouble,
            misfit=misfit(self.mode, test_curvature=kernel_map is None),
            run=self.run,
            terms=self.mode.terms,
            kernel_map=kernel_map,
            units=units,
            problem=problem,
            task_counts=np.bincount(problem.rows.task),
            task_weights=problem.per_task(1.0),
            functions=self.functions,
            priors=self.priors,
            equal_weights=self.mode.noise_ratios is not None,
            unshrunk=unshrunk_effects(self.mode),
        )


def _unsquared(mode: ScalesMode) -> ScalesMode:
    """With an idle row added to ``W`` if it would be square.

    Above degree 1 the density is 0 at a singular matrix. That splits the square ones in two, by
    their determinant's sign, and no chain could cross.
    """
    if mode.terms.effect_varies.sum() != mode.problem.num_tasks:
        return mode

    def padded(function: FunctionMode) -> FunctionMode:
        squares, scales = function.solved.squares, function.solved.scales
        loadings = np.pad(scales.loadings, ((0, 0), (0, 1)))
        return function._replace(solved=Solved(squares, scales._replace(loadings=loadings)))

    return mode._replace(functions=list(map(padded, mode.functions)))


def _with_noise_prior(prior: LinearPrior, mode: ScalesMode) -> LinearPrior:
    term = mode.terms.noise
    if term is None:
        return prior
    if term.is_negligible:
        return prior._replace(noise_level=float(term.priors["level"].scale))
    sets_weights = mode.problem.num_tasks > 1 and mode.noise_ratios is None
    spread = term.priors["spread"] if sets_weights else None
    return prior._replace(noise_level=term.priors["level"], noise_spread=spread)


def high_order_prior(mode: ScalesMode, function: FunctionMode, degree: Degree) -> LinearPrior:
    """The terms' priors, with the relative scales and the correlations of the ``mode``."""
    terms, scales = mode.terms, function.solved.scales
    has_shrunk_slopes = len(terms.shrunk.inputs) > 0
    group_scales = np.array([term.priors["intercept"].scale for term in terms.groupings])
    prior = LinearPrior(
        degree=degree_prior() if degree == "auto" else float(np.mean(degree)),
        scale=scale_prior(),
        mu_scale=Frechet(mode.layout.shared_unit(function.point)) if has_shrunk_slopes else 1.0,
        loadings=scales.loadings,
        task_loadings=scales.tasks,
        mu_factors=scales.shared[:-1],
        mu_shrunk=terms.is_shrunk,
        mu_basis=None if terms.basis is None else terms.basis[:-1, :-1],
        grand_scale=terms.population.intercept_spread,
        level_counts=terms.level_counts,
        # A check of the arguments would compile several programs.
        group_scale=dist.HalfCauchy(group_scales, validate_args=False),
    )
    return _with_noise_prior(prior, mode)


class _GaussianFit(NamedTuple):
    """All of a MAP fit that does not depend on the degree."""

    mode: ScalesMode
    mixtures: list[LeastSquaresMixture]

    @classmethod
    def of(cls, problem: Problem, preset: LinearPreset) -> "_GaussianFit":
        mode = _unsquared(calibrate(fit_scales(problem, preset)))
        return cls(mode, [LeastSquaresMixture.of(mode, function) for function in mode.functions])

    def at_degree(self, degree: float, max_steps: int) -> tuple[list[LeastSquaresMixture], Mode]:
        """The mixtures about their centres, and the search that ended furthest from its own."""
        if not self.mode.preset.rules.high_order_prior:
            return self.mixtures, Mode({}, 0.0, 0, np.zeros(1))
        moved, searches = [], []
        for function, mixture in zip(self.mode.functions, self.mixtures, strict=True):
            prior = high_order_prior(self.mode, function, degree)
            effects, search = find_centre(function.solved, prior, max_steps)
            moved.append(replace(mixture, effects=effects))
            searches.append(search)
        return moved, max(searches, key=lambda search: np.nan_to_num(search.gradient, nan=np.inf))


def _log_densities(mode: ScalesMode, posterior: LinearPosterior, rows: Rows) -> Floats:
    """Of standardised rows that were held out."""
    problem = mode.problem
    _, latent = posterior.latent(rows, MIXTURE_DRAWS)
    latent = problem.likelihood.sized(latent, rows)
    latent = latent._replace(mean=problem.origin + latent.mean)
    return problem.likelihood.at_free(mode.free).log_density(rows.y, latent)


def _map_troubles(mode: ScalesMode, search: Mode, max_steps: int) -> Iterator[str]:
    if not mode.converged:
        yield (
            f"The scales were still moving after {mode.steps} steps. The data may be nearly "
            "free of noise, or have far more inputs than they can inform: remove some inputs."
        )
    if not search.gradient <= ACCEPTED_GRADIENT:
        remedy = "Raise max_steps" if search.steps >= max_steps else "Try a lower degree"
        yield (
            f"The search for the mode stopped after {search.steps} steps, about "
            f"{search.gradient:.1g} standard deviations short of it. {remedy}."
        )


def fit_map(
    problem: Problem,
    preset: LinearPreset,
    degrees: Degree,
    max_steps: int,
    rng: np.random.Generator,
) -> LinearInference:
    """Find the mode, at the best of the degrees if there are several."""
    rows = problem.rows

    def score(degrees: tuple[float, ...], held_out: Mask, _: int) -> Iterator[tuple[Floats, bool]]:
        fold = _GaussianFit.of(problem.take(~held_out), preset)
        for degree in degrees:
            mixtures, search = fold.at_degree(degree, max_steps)
            densities = _log_densities(fold.mode, LinearPosterior(mixtures), rows.take(held_out))
            yield densities, not any(_map_troubles(fold.mode, search, max_steps))

    degree, scores, troubles = choose_degree(degrees, rows.task, rows.weight, score, rng)
    gaussian = _GaussianFit.of(problem, preset)
    mode = gaussian.mode
    mixtures, search = gaussian.at_degree(degree, max_steps)
    parameters = problem.likelihood.constrain(mode.free)
    return LinearInference(
        mode=mode,
        functions=mixtures,
        priors=[high_order_prior(mode, function, degree) for function in mode.functions],
        parameters={name: np.asarray(value)[None] for name, value in parameters.items()},
        run=Run(degree, gradients=search.gradients, scores=scores),
        trouble=" ".join([*troubles, *_map_troubles(mode, search, max_steps)]) or None,
    )


def _require_memory_for_draws(problem: Problem, sampler: Sampler) -> None:
    draws = sampler.num_chains * sampler.num_samples
    size = problem.num_tasks * (problem.num_inputs + 1) * problem.num_functions
    what = f"Keeping {draws:,} draws of {size:,} coefficients"
    require_bytes(32.0 * draws * size, what, "Use fewer samples, or MAP.")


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
    # A learned degree describes how the slopes are correlated, so the scales must leave that in.
    mode = _unsquared(fit_scales(problem, preset, link_slopes=isinstance(degree, float)))
    priors = [high_order_prior(mode, function, degree) for function in mode.functions]
    centered = parameterization == "centered"
    if parameterization == "auto":
        centered = any(map(is_pinned_down, mode.functions))
    degrees = degree if isinstance(degree, tuple) else None
    chains = sample_linear(mode, priors, degrees, centered, sampler, rng)
    functions = [
        EffectDraws.of(sites, prior, mode.noise_ratios, rng)
        for sites, prior in zip(sites_by_function(chains.draws, len(priors)), priors, strict=True)
    ]
    diagnostics = diagnose(chains, functions, problem.likelihood, degrees is not None)
    other_form = "noncentered" if centered else "centered"
    last_resort = f"try parameterization={other_form!r} or a fixed degree of at least 2"
    return LinearInference(
        mode=mode,
        functions=functions,
        priors=priors,
        parameters={name: np.concatenate(chains.draws[name]) for name in problem.likelihood.sites},
        run=Run(degree, chains, diagnostics),
        trouble=diagnostics.trouble(sampler.target_accept, last_resort),
    )
