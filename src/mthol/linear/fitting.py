"""From checked rows to a `LinearFit`: by MAP, or by NUTS."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats, Mask, joined
from mthol.distributions.frechet import Frechet
from mthol.inference.degree import Degree, choose_degree, degree_prior
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.fit import Run
from mthol.inference.mode import Mode
from mthol.inference.nuts import Sampler
from mthol.linear import averaging, pooling
from mthol.linear.bending import bend
from mthol.linear.calibration import calibrate
from mthol.linear.evidence import Evidence, Part, fit_evidence
from mthol.linear.hierarchy import Solution
from mthol.linear.mode import ACCEPTED, find_centre
from mthol.linear.model import LinearPrior, of_function, scale_prior
from mthol.linear.nuts import SCALARS, as_draws, pinned_down, sample_linear
from mthol.linear.posterior import Mixture, Posterior, Unshrunk, together
from mthol.linear.problem import Problem
from mthol.memory import require_bytes

# A check of the arguments would compile several programs.
_half_cauchy = partial(dist.HalfCauchy, validate_args=False)


class Inferred(NamedTuple):
    """The fields of a `LinearFit` that inference gives."""

    problem: Problem
    posteriors: list[Posterior]
    priors: list[LinearPrior]
    parameters: dict[str, Floats]
    run: Run
    trouble: str | None
    misfit: str | None
    equal_weights: bool
    unshrunk: list[Unshrunk] | None


def _unsquared(evidence: Evidence) -> Evidence:
    """With an idle row added to ``W`` if it would be square.

    Above degree 1 the density is 0 at a singular matrix. That splits the square ones in two, by
    their determinant's sign, and no chain could cross.
    """
    if len(evidence.layout.own) != evidence.layout.problem.num_tasks:
        return evidence

    def padded(found: Solution) -> Solution:
        loadings = np.pad(found.scales.loadings, ((0, 0), (0, 1)))
        return Solution(found.squares, found.scales._replace(loadings=loadings))

    return evidence._replace(
        parts=[x._replace(solution=padded(x.solution)) for x in evidence.parts]
    )


def default_prior(evidence: Evidence, part: Part, degree: Degree) -> LinearPrior:
    """The prior of MAP and NUTS. The relative scales and the correlations are the evidence's."""
    scales, problem = part.solution.scales, evidence.layout.problem
    spread = dist.HalfNormal(pooling.NOISE_SPREAD / 2, validate_args=False)
    noise_is_known = problem.noise_unit < 1
    weighs_by_noise = problem.num_tasks > 1 and not (evidence.noise_ratios or noise_is_known)
    return LinearPrior(
        degree=degree_prior() if degree == "auto" else float(np.mean(degree)),
        scale=scale_prior(),
        mu_scale=Frechet(evidence.layout.shared_unit(part.point)) if problem.shrunk.any() else 1.0,
        noise_level=problem.noise_unit if noise_is_known else _half_cauchy(1.0),
        noise_spread=spread if weighs_by_noise else None,
        loadings=scales.loadings[:-1],
        task_loadings=scales.tasks,
        mu_factors=scales.shared[:-1],
        mu_shrunk=problem.shrunk,
        mu_basis=None if problem.basis is None else problem.basis[:-1, :-1],
        intercept_loadings=scales.loadings[-1],
        grand_scale=float(scales.shared[-1]),
        level_counts=problem.level_counts,
        group_scale=_half_cauchy(np.full(len(scales.groups), evidence.layout.unit)),
    )


def _gaussian(evidence: Evidence, part: Part) -> Mixture:
    """The posterior about the hierarchy's own mean."""
    fit, noise = part.solution.hierarchy, part.solution.scales.noise
    effects, components = fit.effects, averaging.components(evidence, part)
    noise = np.append(noise, np.sqrt(np.mean(noise**2))) if len(noise) else np.ones(len(effects))
    if evidence.noise_ratios:
        noise *= evidence.noise_ratios.at(np.zeros(1))[0]
    averaged = components, part.solution.squares.summed(), averaging.spreads(evidence, part)
    return Mixture(effects, fit.shared[fit.width :], noise, *averaged, sharpness=evidence.sharpness)


def _unshrunk(evidence: Evidence) -> list[Unshrunk] | None:
    """For the table of effects, if slopes that could be estimated were shrunk to predict better."""
    problem = evidence.layout.problem
    inputs = np.ones_like(problem.shrunk)
    if problem.determined is None or problem.determined.all():
        return None
    if not problem.room.can_estimate(inputs):
        return None
    basis, effects = replace(problem, determined=inputs).basis, []
    for solution in (part.solution for part in evidence.parts):
        scales = solution.scales._replace(shared=np.append(inputs, solution.scales.shared[-1]))
        fit = Solution(solution.squares._replace(basis=basis), scales).hierarchy
        effects.append(Unshrunk(fit.shared[: fit.width], fit.root[: fit.width]))
    return effects


def _at_degree(
    evidence: Evidence, gaussians: list[Mixture], degree: float, max_steps: int
) -> tuple[list[Mixture], Mode]:
    """A posterior for each latent function, and the search that ended furthest from its mode."""
    centres = [
        find_centre(part.solution, default_prior(evidence, part, degree), max_steps)
        for part in evidence.parts
    ]
    moved = [replace(own, effects=x.effects) for own, x in zip(gaussians, centres, strict=True)]
    modes = (centre.mode for centre in centres)
    return moved, max(modes, key=lambda mode: np.nan_to_num(mode.gradient, nan=np.inf))


def _learn(problem: Problem) -> tuple[Evidence, list[Mixture]]:
    """All of a MAP fit that does not depend on the degree."""
    evidence = _unsquared(calibrate(fit_evidence(problem)))
    return evidence, [_gaussian(evidence, part) for part in evidence.parts]


def _held_out_log_density(mixtures: list[Mixture], evidence: Evidence, rows: Problem) -> Floats:
    found = together([own.latent(rows.design, None) for own in mixtures])
    size = np.broadcast_to(
        rows.sizes(np.array([x.noise for x in mixtures[0].components])), found.size.shape
    )
    found = found._replace(mean=rows.origin + found.mean, size=size)
    return rows.likelihood.at_free(evidence.free).log_density(rows.y, found)


def _misfit(evidence: Evidence, names: list[str] | None) -> str | None:
    """What is wrong with the family, and with a straight line in the inputs of these names."""
    problem, found = evidence.layout.problem, []
    if (left_out := evidence.left_out) is not None:
        family = problem.likelihood.at_free(evidence.free)
        found.append(family.misfit(problem.y, problem.weight, lambda: left_out))
    if names is not None:
        y, precision = (x.reshape(len(x), -1).T for x in evidence.pseudo)
        means = (part.solution.hierarchy.means(problem.design) for part in evidence.parts)
        bends = (
            bend(problem, own, f, w, names) for own, f, w in zip(y, means, precision, strict=True)
        )
        found.append(next(filter(None, bends), None))
    return " ".join(filter(None, found)) or None


def fit_map(
    problem: Problem,
    names: list[str] | None,
    degrees: Degree,
    max_steps: int,
    rng: np.random.Generator,
) -> Inferred:
    """Find the mode, at the best of the degrees if there are several."""

    def score(degrees: tuple[float, ...], held: Mask, _: int) -> Iterator[tuple[Floats, bool]]:
        (evidence, gaussians), test = _learn(problem.take(~held)), problem.take(held)
        for mixtures, mode in (_at_degree(evidence, gaussians, t, max_steps) for t in degrees):
            converged = evidence.converged and mode.gradient <= ACCEPTED
            yield _held_out_log_density(mixtures, evidence, test), converged

    degree, scores, troubles = choose_degree(degrees, problem.task, problem.weight, score, rng)
    evidence, gaussians = _learn(problem)
    mixtures, mode = _at_degree(evidence, gaussians, degree, max_steps)
    if not evidence.converged:
        troubles.append(
            f"The scales were still moving after {evidence.steps} steps. The data may be nearly "
            "free of noise, or have far more inputs than they can inform: remove some inputs."
        )
    if not mode.gradient <= ACCEPTED:
        remedy = "Raise max_steps" if mode.steps >= max_steps else "Try a lower degree"
        troubles.append(
            f"The search for the mode stopped after {mode.steps} steps, about "
            f"{mode.gradient:.1g} standard deviations short of it. {remedy}."
        )
    return Inferred(
        evidence.layout.problem,
        list(mixtures),
        [default_prior(evidence, part, degree) for part in evidence.parts],
        {k: np.asarray(x)[None] for k, x in problem.likelihood.constrain(evidence.free).items()},
        Run(degree, gradients=mode.gradients, scores=scores),
        " ".join(troubles) or None,
        _misfit(evidence, names),
        evidence.noise_ratios is not None,
        _unshrunk(evidence),
    )


def fit_nuts(
    problem: Problem,
    names: list[str] | None,
    degree: Degree,
    form: str,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Inferred:
    """Sample the posterior in the parameterisation ``form``, and judge the run."""
    draws = sampler.num_chains * sampler.num_samples
    size = problem.num_tasks * (problem.X.shape[1] + 1) * max(problem.likelihood.shape, default=1)
    what = f"Keeping {draws:,} draws of {size:,} coefficients"
    require_bytes(32.0 * draws * size, what, "Use fewer samples, or MAP.")
    learned = not isinstance(degree, float)
    # The degree describes how the slopes are correlated, so the evidence must not take that out.
    evidence = _unsquared(fit_evidence(problem, among_slopes=not learned))
    priors = [default_prior(evidence, part, degree) for part in evidence.parts]
    centered = any(map(pinned_down, evidence.parts)) if form == "auto" else form == "centered"
    degrees = degree if isinstance(degree, tuple) else None
    chains = sample_linear(evidence, priors, degrees, centered, sampler, rng)
    each = of_function(chains.draws, len(priors))
    posteriors = [
        as_draws(*own, evidence.noise_ratios, rng) for own in zip(each, priors, strict=True)
    ]

    effects = joined([found.all_effects for found in posteriors], -2)
    if problem.likelihood.shape:
        # What all the classes share changes no probability.
        effects = effects - effects.mean(-2, keepdims=True)
    effects = effects.reshape(sampler.num_chains, -1, *effects.shape[1:])
    # A discrete degree is summed out of the chains, and the draws of a rare value upset R-hat.
    watched = {*SCALARS, "noise", "group_scale", "level_effect", *problem.likelihood.sites} - (
        {"degree"} if degrees else set()
    )
    quantities = {k: joined([own[k] for own in each]) for k in each[0] if k in watched}
    quantities |= {"a coefficient": effects[..., :-1], "an intercept": effects[..., -1]}
    diagnostics = Diagnostics.of(quantities, chains.statistics["diverging"])
    other = "noncentered" if centered else "centered"
    last_resort = f"try parameterization={other!r} or a fixed degree of at least 2"
    return Inferred(
        evidence.layout.problem,
        list(posteriors),
        priors,
        {name: np.concatenate(chains.draws[name]) for name in problem.likelihood.sites},
        Run(degree, chains, diagnostics),
        diagnostics.trouble(sampler.target_accept, last_resort),
        _misfit(evidence, names),
        evidence.noise_ratios is not None,
        _unshrunk(evidence),
    )
