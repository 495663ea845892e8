"""From checked rows to a posterior of the linear model, and back to the user's units."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mthol.estimators.base import Fitted
from mthol.estimators.degree_choice import choose_degree
from mthol.inference.degree import Degree
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains, Sampler
from mthol.linear.evidence import Evidence, fit_evidence
from mthol.linear.mode import fit_mode
from mthol.linear.model import LinearPrior
from mthol.linear.nuts import SCALARS, as_draws, default_prior, pinned_down, sample_linear
from mthol.linear.observations import rows_by_task
from mthol.linear.posterior import ModeApproximation
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats, normal_log_density
from mthol.memory import require_bytes
from mthol.tables.scaling import Scaling, target_scaling
from mthol.tables.schema import Rows


class Units(NamedTuple):
    """How the inputs and the target were standardised."""

    inputs: Scaling
    y_mean: float
    y_scale: float

    def target(self, standardized: Floats) -> Floats:
        return self.y_mean + self.y_scale * standardized

    def effects(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Coefficients and intercepts in the user's units, from ``(..., p + 1)`` effects."""
        coef = self.y_scale * self.inputs.slopes(standardized[..., :-1])
        return coef, self.target(standardized[..., -1]) - coef @ self.inputs.mean


class Run(NamedTuple):
    """How a fit was made. MAP has no chains or diagnostics, but each step's largest gradient."""

    chains: Chains | None
    prior: LinearPrior
    degree: Degree
    diagnostics: Diagnostics | None
    gradients: Floats | None = None


def to_problem(
    rows: Rows, num_tasks: int, shared: NDArray[np.bool_], binary: bool, alike: bool
) -> tuple[Problem, Units]:
    """Centre and scale. An input that is constant within every task gets a shared coefficient."""
    (n, p), most = rows.X.shape, np.bincount(rows.task).max()
    require_bytes(
        8.0 * p * (3 * n + 10 * num_tasks * min(most, p) + 6 * p),
        f"A linear fit to {n:,} rows of {p:,} inputs in {num_tasks:,} tasks",
        "Each category is an input, so leave out any column that is an identifier.",
        on_device=False,
    )
    y_mean, y_scale = (0.0, 1.0) if binary else target_scaling(rows.y, rows.weight)
    scaling = Scaling.learn(rows.X, rows.weight, alike)
    X = scaling.apply(rows.X)
    ranges = [np.ptp(X[group], axis=0) for group in rows_by_task(rows.task, num_tasks)]
    problem = Problem(
        X=X,
        task=rows.task,
        y=(rows.y - y_mean) / y_scale,
        weight=rows.weight,
        row_noise=None if rows.row_noise is None else rows.row_noise / y_scale**2,
        num_tasks=num_tasks,
        varying=(np.max(ranges, axis=0) > 1e-12) & ~shared[scaling.kept],
        binary=binary,
    )
    return problem, Units(scaling, y_mean, y_scale)


def _held_out_log_density(posterior: ModeApproximation, rows: Problem) -> Floats:
    if rows.binary:
        return -np.logaddexp(0, (1 - 2 * rows.y) * posterior.log_odds(rows.X, rows.task))
    mean, variance = posterior.latent(rows.X, rows.task)
    variance += posterior.noise[rows.task] ** 2
    variance += 0.0 if rows.row_noise is None else rows.row_noise
    return normal_log_density(rows.y, mean, variance)


def fit_map(
    problem: Problem,
    scales: Callable[[Problem], Evidence],
    degrees: Any,
    max_steps: int,
    rng: np.random.Generator,
) -> Fitted:
    """Find the mode, at the best of the degrees if there are several."""

    def score(held_out: NDArray[np.bool_], _: int) -> Iterator[tuple[Floats, bool]]:
        train, test = problem.take(~held_out), problem.take(held_out)
        evidence = scales(train)
        for found in (fit_mode(train, evidence, t, max_steps) for t in degrees):
            densities = _held_out_log_density(ModeApproximation.around(found, evidence), test)
            yield densities, found.converged and evidence.converged

    degree, attributes, troubles = choose_degree(degrees, problem.task, problem.weight, score, rng)
    evidence = scales(problem)
    found = fit_mode(problem, evidence, degree, max_steps)
    if not evidence.converged:
        troubles.append(
            f"The scales were still moving after {evidence.steps} steps. The data may be nearly "
            "free of noise, or have far more inputs than they can inform: remove some inputs."
        )
    if not found.converged:
        remedy = "Raise max_steps" if found.mode.steps >= max_steps else "Try a lower degree"
        troubles.append(
            f"The search for the mode stopped after {found.mode.steps} steps, about "
            f"{found.mode.gradient:.1g} standard deviations short of it. {remedy}."
        )
    attributes.update(
        _posterior=ModeApproximation.around(found, evidence),
        _run=Run(None, found.prior, degree, None, found.mode.gradients),
    )
    return Fitted(attributes, " ".join(troubles) or None)


def fit_nuts(
    problem: Problem,
    degree: Degree,
    parameterization: str,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Fitted:
    """Sample the posterior, and judge the run."""
    draws, size = sampler.num_chains * sampler.num_samples, problem.X.shape[1] + 1
    require_bytes(
        32.0 * draws * problem.num_tasks * size,
        f"Keeping {draws:,} draws of {problem.num_tasks * size:,} coefficients",
        "Use fewer samples, or MAP.",
    )
    evidence = fit_evidence(problem)
    prior = default_prior(problem, evidence, degree)
    centered = parameterization == "centered"
    if parameterization == "auto":
        centered = pinned_down(evidence)
    degrees = degree if isinstance(degree, tuple) else None
    chains = sample_linear(problem, evidence, prior, degrees, centered, sampler, rng)
    posterior = as_draws(chains, problem, evidence, prior)

    effects = posterior.all_effects.reshape(sampler.num_chains, -1, *posterior.effects.shape)
    # A discrete degree is summed out of the chains, and the draws of a rare value upset R-hat.
    watched = [name for name in (*SCALARS, "noise") if not (degrees and name == "degree")]
    quantities = {name: chains.draws[name] for name in watched if name in chains.draws}
    quantities |= {"a coefficient": effects[..., :-1], "an intercept": effects[..., -1]}
    diagnostics = Diagnostics.of(quantities, chains.statistics["diverging"])
    other = "noncentered" if centered else "centered"
    attributes = {
        "_posterior": posterior,
        "_run": Run(chains, prior, degree, diagnostics),
        "degree_": float(np.mean(chains.draws.get("degree", degree))),
    }
    last_resort = f"try parameterization={other!r} or a fixed degree of at least 2"
    return Fitted(attributes, diagnostics.trouble(sampler.target_accept, last_resort))
