"""A linear fit as ArviZ groups, in the user's units."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpyro import handlers
from scipy.special import expit

from mthol.inference.static import Arguments
from mthol.linear.fitting import Run, Units
from mthol.linear.nuts import SCALARS, effects_of
from mthol.linear.posterior import Posterior, blocks
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats, normal_log_density
from mthol.models import BernoulliRows, GaussianRows, linear_model

DIMS = {
    "W": ["input", "task"],
    "coef": ["task", "input"],
    "mu": ["input"],
    "intercept": ["task"],
    "noise": ["task"],
    "y": ["row"],
    "row_task": ["row"],
    "row_position": ["row"],
}
_PRIOR_DRAWS = 500
_MOST_POINTWISE = 300_000_000


@partial(jax.jit, static_argnames="count")
def _from_prior(arguments: Arguments, key: Array, count: int) -> dict[str, Array]:
    degrees, data, num_tasks, prior = arguments.unpack()

    def one(key: Array) -> dict[str, Array]:
        keys = jax.random.split(key)
        chosen = {} if degrees is None else {"degree": jax.random.choice(keys[0], degrees)}
        model = handlers.trace(handlers.seed(linear_model, keys[1]))
        sites = model.get_trace(data, num_tasks, prior._replace(**chosen))
        return {k: site["value"] for k, site in sites.items() if site["type"] != "plate"} | chosen

    return jax.lax.map(one, jax.random.split(key, count))


def prior_sites(problem: Problem, run: Run, rng: np.random.Generator) -> dict[str, Floats]:
    """One chain of draws from the prior of a fit."""
    row = (BernoulliRows if problem.binary else GaussianRows)(problem.X[:1], problem.task[:1])
    degrees = np.array(run.degree) if isinstance(run.degree, tuple) else None
    arguments = Arguments.of((degrees, row, problem.num_tasks, run.prior))
    sites = _from_prior(arguments, jax.random.key(rng.integers(2**31)), _PRIOR_DRAWS)
    sites = {name: np.asarray(value)[None] for name, value in sites.items()}
    return sites | {"effects": effects_of(sites, run.prior)}


def posterior_sites(posterior: Posterior, run: Run, binary: bool) -> dict[str, Floats]:
    """The chains, or the mode as one chain of one draw; with the effects as ``"effects"``."""
    if run.chains is not None:
        return run.chains.draws | {"effects": effects_of(run.chains.draws, run.prior)}
    noise = {} if binary else {"noise": posterior.noise[None, None, :-1]}
    return {"effects": posterior.effects[None, None]} | noise


def _pointwise(
    problem: Problem, sites: dict[str, Floats], rule: Callable[[Floats, Any, Floats], Floats]
) -> Floats:
    """Apply ``rule(predictor, noise variance, y)`` to every draw and training row."""
    shape = (*sites["effects"].shape[:2], len(problem.y))
    if np.prod(shape) > _MOST_POINTWISE:
        raise MemoryError(
            f"A value for every draw and each of {len(problem.y):,} rows would take gigabytes. Use "
            "to_arviz(pointwise=False), and compare models by K-fold."
        )
    out = np.empty(shape)
    for i, rows, design in blocks(problem.X, problem.task, 1024):
        known = 0.0 if problem.row_noise is None else problem.row_noise[rows]
        variance = None if problem.binary else sites["noise"][..., i, None] ** 2 + known
        out[..., rows] = rule(sites["effects"][..., i, :] @ design.T, variance, problem.y[rows])
    return out


def log_likelihood(problem: Problem, units: Units, sites: dict[str, Floats]) -> Floats:
    """Each row's log likelihood times its weight, for each draw."""

    def rule(f: Floats, variance: Any, y: Floats) -> Floats:
        if variance is None:
            return -np.logaddexp(0, (1 - 2 * y) * f)
        return normal_log_density(y, f, variance) - np.log(units.y_scale)

    return problem.weight * _pointwise(problem, sites, rule)


def replicate(
    problem: Problem, units: Units, sites: dict[str, Floats], rng: np.random.Generator
) -> Any:
    """New targets at the training rows, for each draw."""
    if problem.binary:
        return _pointwise(problem, sites, lambda f, *_: rng.random(f.shape) < expit(f)).astype(int)
    return units.target(_pointwise(problem, sites, lambda f, v, _: rng.normal(f, np.sqrt(v))))


def parameters(units: Units, sites: dict[str, Floats]) -> dict[str, Floats]:
    """The variables of the posterior or the prior. The scalar scales stay standardised."""
    coef, intercept = units.effects(sites["effects"])
    named = {
        "W": (coef[..., :-1, :] - coef[..., -1:, :]).mT,
        "coef": coef[..., :-1, :],
        "mu": coef[..., -1, :],
        "intercept": intercept[..., :-1],
    }
    if "noise" in sites:
        named["noise"] = units.y_scale * sites["noise"]
    return {name: sites[name] for name in SCALARS if name in sites} | {
        name: value for name, value in named.items() if value.size
    }


def groups(
    problem: Problem, units: Units, posterior: Posterior, run: Run, pointwise: bool
) -> dict[str, dict[str, Any]]:
    """Every group of the export."""
    rng = np.random.default_rng(0)
    after, before = posterior_sites(posterior, run, problem.binary), prior_sites(problem, run, rng)
    out: dict[str, dict[str, Any]] = {
        "posterior": parameters(units, after),
        "prior": parameters(units, before),
        "observed_data": {
            "y": problem.y.astype(int) if problem.binary else units.target(problem.y)
        },
        "constant_data": {"row_task": problem.task},
    }
    if run.chains is not None:
        out["sample_stats"] = run.chains.statistics
    if pointwise:
        out["log_likelihood"] = {"y": log_likelihood(problem, units, after)}
        out["posterior_predictive"] = {"y": replicate(problem, units, after, rng)}
        out["prior_predictive"] = {"y": replicate(problem, units, before, rng)}
    return out
