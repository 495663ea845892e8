"""The full posterior of the linear model."""

from typing import Any

import numpy as np
import numpyro.distributions as dist
import scipy.linalg

from mthol.inference.degree import Degree, degree_prior
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.linear.coordinates import set_up
from mthol.linear.evidence import Evidence
from mthol.linear.geometry import measure, whitened_model
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import Draws, with_new_task_noise
from mthol.linear.problem import Problem
from mthol.linear.two_level import Floats, square_root

SCALARS = ("degree", "scale", "mu_scale", "intercept_scale", "noise_level", "noise_spread")
_KEPT = (*SCALARS, "mu", "W", "grand_intercept", "intercept", "noise")
_DENSE = (*SCALARS, "W_size")


def default_prior(problem: Problem, evidence: Evidence, degree: Degree) -> LinearPrior:
    """Wide priors on the scales. The inputs' and tasks' relative scales are the evidence's."""
    _, prior = set_up(problem, evidence)
    several = problem.num_tasks > 1
    return prior._replace(
        degree=degree_prior() if degree == "auto" else float(np.mean(degree)),
        scale=dist.LogNormal(-0.5, 1.5) if prior.loadings.size else 1.0,
        mu_scale=dist.LogNormal(0.0, 1.0) if problem.X.size else 1.0,
        intercept_scale=dist.HalfNormal(evidence.variances.intercept.bound),
        noise_level=dist.HalfNormal(1.0),
        noise_spread=dist.HalfNormal(1.0) if several else None,
    )


def pinned_down(evidence: Evidence) -> bool:
    """Whether the data, more than the prior, determine the tasks' deviations for some input."""
    explained = evidence.hierarchy.spread.local.explained[:, :-1]
    return bool(explained.mean(0).max(initial=0.0) > 0.85)


def sample_linear(
    problem: Problem,
    evidence: Evidence,
    prior: LinearPrior,
    degrees: tuple[float, ...] | None,
    centered: bool,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Run NUTS on `linear_model`, in the coordinates of `mthol.linear.geometry`."""
    variances = evidence.variances
    start: dict[str, Any] = {
        "degree": np.log(2),
        "intercept_scale": variances.intercept.level / 2,
        "noise_level": variances.noise.level / 2,
        "noise_spread": np.log(max(variances.noise.spread / 2, 0.1)),
    }
    widths = dict.fromkeys((*SCALARS, "W_size", "W_diagonal"), 0.3)
    widths["noise_level"] = min(0.3, 2 / np.sqrt(problem.weight.sum()))
    geometry = measure(problem, evidence, prior, centered and prior.loadings.size > 0)
    args = problem.observations(), problem.num_tasks, prior, geometry
    dense = (*_DENSE, "mu_free") if centered and problem.X.shape[1] <= 50 else _DENSE
    return run_nuts(
        whitened_model,
        args,
        sampler,
        rng,
        keep=_KEPT,
        start=start,
        widths=widths,
        dense=dense,
        degrees=degrees,
    )


def effects_of(sites: dict[str, Any], prior: LinearPrior) -> Floats:
    """Effects, ``(..., m + 1, p + 1)``, from draws of the model's sites."""
    *leading, m = sites["intercept"].shape
    effects = np.zeros((*leading, m + 1, len(prior.loadings) + 1))
    effects[..., :-1, -1], effects[..., -1, -1] = sites["intercept"], sites["grand_intercept"]
    if "mu" in sites:
        effects[..., :-1] = sites["mu"][..., None, :]
    if "W" in sites:
        effects[..., :-1, :-1] += prior.deviations(sites["W"]).mT
    return effects


def as_draws(chains: Chains, problem: Problem, evidence: Evidence, prior: LinearPrior) -> Draws:
    """Arrange the chains for prediction."""
    sites = {name: np.concatenate(value) for name, value in chains.draws.items()}
    effects, width = effects_of(sites, prior), problem.X.shape[1] + 1
    between = np.zeros((width, width))
    for draw in effects:
        between += (draw[:-1] - draw[-1]).T @ (draw[:-1] - draw[-1])
    unseen_root, unseen_scale = np.zeros((width, 0)), np.zeros(problem.num_tasks + 1)
    if "W" in sites:
        scales = evidence.variances.inputs.scales[:, None]
        unseen = scales * scipy.linalg.null_space((prior.loadings[problem.varying] / scales).T)
        unseen_root = np.zeros((width, unseen.shape[1]))
        unseen_root[np.flatnonzero(problem.varying)] = unseen
        # The median, because a few draws from the prior's heavy tail would swamp the mean.
        squares = np.median(np.mean(sites["W"] ** 2, axis=1), axis=0) * prior.task_loadings**2
        unseen_scale = np.sqrt(np.append(squares, squares.mean()))
    noise = with_new_task_noise(sites.get("noise", np.ones_like(sites["intercept"])))
    new_root = square_root(between / sites["intercept"].size)
    return Draws(effects, noise, new_root, unseen_root, unseen_scale)
