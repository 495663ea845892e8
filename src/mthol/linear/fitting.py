"""From checked rows to a `LinearFit`: by MAP, or by NUTS."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats, Mask, joined
from mthol.inference.degree import Degree, choose_degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.fit import Run
from mthol.inference.nuts import Sampler
from mthol.linear.evidence import Evidence, fit_evidence
from mthol.linear.mode import LinearMode, fit_mode
from mthol.linear.model import LinearPrior, of_function
from mthol.linear.nuts import SCALARS, as_draws, default_prior, pinned_down, sample_linear
from mthol.linear.posterior import Posterior, together
from mthol.linear.problem import Problem
from mthol.memory import require_bytes


class Inferred(NamedTuple):
    """The fields of a `LinearFit` that inference gives."""

    posteriors: list[Posterior]
    priors: list[LinearPrior]
    parameters: dict[str, Floats]
    run: Run
    trouble: str | None
    misfit: str | None


def _modes(problem: Problem, evidence: Evidence, degree: float, steps: int) -> list[LinearMode]:
    return [fit_mode(problem, part, degree, steps, evidence.sharpness) for part in evidence.parts]


def _held_out_log_density(modes: list[LinearMode], evidence: Evidence, rows: Problem) -> Floats:
    found = together([mode.posterior.latent(rows.X, rows.task, 1) for mode in modes])
    size = rows.sizes(modes[0].posterior.noise)[None]
    found = found._replace(mean=rows.origin + found.mean, size=size)
    return rows.likelihood.at_free(evidence.free).log_density(rows.y, found)


def _misfit(problem: Problem, evidence: Evidence) -> str | None:
    if (left_out := evidence.left_out) is None:
        return None
    return problem.likelihood.at_free(evidence.free).misfit(
        problem.y, problem.weight, lambda: left_out
    )


def fit_map(
    problem: Problem,
    scales: Callable[[Problem], Evidence],
    degrees: Degree,
    max_steps: int,
    rng: np.random.Generator,
) -> Inferred:
    """Find the mode, at the best of the degrees if there are several."""

    def score(degrees: tuple[float, ...], held: Mask, _: int) -> Iterator[tuple[Floats, bool]]:
        train, test = problem.take(~held), problem.take(held)
        evidence = scales(train)
        for modes in (_modes(train, evidence, t, max_steps) for t in degrees):
            converged = evidence.converged and all(mode.converged for mode in modes)
            yield _held_out_log_density(modes, evidence, test), converged

    degree, scores, troubles = choose_degree(degrees, problem.task, problem.weight, score, rng)
    evidence = scales(problem)
    modes = _modes(problem, evidence, degree, max_steps)
    if not evidence.converged:
        troubles.append(
            f"The scales were still moving after {evidence.steps} steps. The data may be nearly "
            "free of noise, or have far more inputs than they can inform: remove some inputs."
        )
    if not (worst := max(modes, key=lambda found: found.mode.gradient)).converged:
        remedy = "Raise max_steps" if worst.mode.steps >= max_steps else "Try a lower degree"
        troubles.append(
            f"The search for the mode stopped after {worst.mode.steps} steps, about "
            f"{worst.mode.gradient:.1g} standard deviations short of it. {remedy}."
        )
    return Inferred(
        [mode.posterior for mode in modes],
        [mode.prior for mode in modes],
        {k: np.asarray(x)[None] for k, x in problem.likelihood.constrain(evidence.free).items()},
        Run(degree, gradients=worst.mode.gradients, scores=scores),
        " ".join(troubles) or None,
        _misfit(problem, evidence),
    )


def fit_nuts(
    problem: Problem, degree: Degree, form: str, sampler: Sampler, rng: np.random.Generator
) -> Inferred:
    """Sample the posterior in the parameterisation ``form``, and judge the run."""
    draws = sampler.num_chains * sampler.num_samples
    size = problem.num_tasks * (problem.X.shape[1] + 1) * max(problem.likelihood.shape, default=1)
    what = f"Keeping {draws:,} draws of {size:,} coefficients"
    require_bytes(32.0 * draws * size, what, "Use fewer samples, or MAP.")
    evidence = fit_evidence(problem)
    priors = [default_prior(problem, part, degree) for part in evidence.parts]
    centered = any(map(pinned_down, evidence.parts)) if form == "auto" else form == "centered"
    degrees = degree if isinstance(degree, tuple) else None
    chains = sample_linear(problem, evidence, priors, degrees, centered, sampler, rng)
    each = of_function(chains.draws, len(priors))
    posteriors = [as_draws(problem, *own) for own in zip(each, evidence.parts, priors, strict=True)]

    effects = joined([found.all_effects for found in posteriors], -2)
    effects = effects.reshape(sampler.num_chains, -1, *effects.shape[1:])
    # A discrete degree is summed out of the chains, and the draws of a rare value upset R-hat.
    watched = {*SCALARS, "noise", *problem.likelihood.sites} - ({"degree"} if degrees else set())
    quantities = {k: joined([own[k] for own in each]) for k in each[0] if k in watched}
    quantities |= {"a coefficient": effects[..., :-1], "an intercept": effects[..., -1]}
    diagnostics = Diagnostics.of(quantities, chains.statistics["diverging"])
    other = "noncentered" if centered else "centered"
    last_resort = f"try parameterization={other!r} or a fixed degree of at least 2"
    return Inferred(
        list(posteriors),
        priors,
        {name: np.concatenate(chains.draws[name]) for name in problem.likelihood.sites},
        Run(degree, chains, diagnostics),
        diagnostics.trouble(sampler.target_accept, last_resort),
        _misfit(problem, evidence),
    )
