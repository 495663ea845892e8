"""The full posterior of the linear model."""

import numpy as np
import numpyro.distributions as dist
import scipy.linalg

from mthol.arrays import Floats
from mthol.inference.degree import Degree, degree_prior
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.linear.coordinates import set_up
from mthol.linear.evidence import Evidence
from mthol.linear.geometry import measure, whitened_model
from mthol.linear.hierarchy import Part
from mthol.linear.model import LinearPrior
from mthol.linear.posterior import Draws, with_new_task_noise
from mthol.linear.problem import Problem
from mthol.linear.two_level import square_root

SCALARS = ("degree", "scale", "mu_scale", "intercept_scale", "noise_level", "noise_spread")
_KEPT = (*SCALARS, "mu", "W", "grand_intercept", "intercept", "noise")
_DENSE = (*SCALARS, "W_size")


def default_prior(problem: Problem, part: Part, degree: Degree) -> LinearPrior:
    """Wide priors on the scales. The inputs' and tasks' relative scales are the evidence's."""
    _, prior = set_up(problem, part)
    several = problem.num_tasks > 1
    return prior._replace(
        degree=degree_prior() if degree == "auto" else float(np.mean(degree)),
        scale=dist.LogNormal(-0.5, 1.5) if prior.rank(problem.X.shape[1]) else 1.0,
        mu_scale=dist.LogNormal(0.0, 1.0) if problem.X.size else 1.0,
        intercept_scale=dist.HalfNormal(part.variances.intercept.bound),
        noise_level=dist.HalfNormal(1.0),
        noise_spread=dist.HalfNormal(1.0) if several else None,
    )


def pinned_down(part: Part) -> bool:
    """Whether the data, more than the prior, determine the tasks' deviations for some input."""
    explained = part.hierarchy.spread.local.explained[:, :-1]
    return bool(explained.mean(0).max(initial=0.0) > 0.85)


def sample_linear(
    problem: Problem,
    evidence: Evidence,
    priors: list[LinearPrior],
    degrees: tuple[float, ...] | None,
    centered: bool,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Run NUTS on `joint_model`, in the coordinates of `mthol.linear.geometry`."""
    parts, family = evidence.parts, problem.likelihood
    prefixes = [f"{k}/" for k in range(len(parts))] if family.shape else [""]
    start = {"degree": np.log(2), **evidence.free}
    widths = dict.fromkeys(start, 0.3)
    for prefix, (_, variances, _) in zip(prefixes, parts, strict=True):
        start[f"{prefix}intercept_scale"] = variances.intercept.level / 2
        widths |= {prefix + name: 0.3 for name in (*SCALARS, "W_size", "W_diagonal")}
    noise = parts[0].variances.noise
    start |= {"noise_level": noise.level / 2, "noise_spread": np.log(max(noise.spread / 2, 0.1))}
    widths["noise_level"] = min(0.3, 2 / np.sqrt(problem.weight.sum()))
    whiten = centered and priors[0].rank(problem.X.shape[1]) > 0
    geometries = [measure(problem, *own, whiten) for own in zip(parts, priors, strict=True)]
    few = len(parts) * problem.X.shape[1] <= 50
    # The likelihood couples the shared effects to those of other functions, and to its parameters.
    coupled = bool(family.shape or evidence.free)
    dense = (
        *_DENSE,
        *["mu_free"] * (few and (centered or coupled)),
        *["grand_intercept_free"] * coupled,
    )
    return run_nuts(
        whitened_model,
        (problem.observations(), problem.num_tasks, priors, geometries),
        sampler,
        rng,
        keep=("degree", *family.sites, *(k + name for k in prefixes for name in _KEPT)),
        start=start,
        widths=widths,
        dense=("degree", *evidence.free, *(k + name for k in prefixes for name in dense)),
        degrees=degrees,
    )


def effects_of(sites: dict[str, Floats], prior: LinearPrior) -> Floats:
    """Effects, ``(..., m + 1, p + 1)``, from draws of the model's sites."""
    *leading, m = sites["intercept"].shape
    effects = np.zeros((*leading, m + 1, sites["mu"].shape[-1] + 1 if "mu" in sites else 1))
    effects[..., :-1, -1], effects[..., -1, -1] = sites["intercept"], sites["grand_intercept"]
    if "mu" in sites:
        effects[..., :-1] = sites["mu"][..., None, :]
    if "W" in sites:
        effects[..., :-1, :-1] += prior.deviations(sites["W"]).mT
    return effects


def as_draws(problem: Problem, chains: dict[str, Floats], part: Part, prior: LinearPrior) -> Draws:
    """Arrange the chains for prediction."""
    sites = {name: np.concatenate(value) for name, value in chains.items()}
    effects, width = effects_of(sites, prior), problem.X.shape[1] + 1
    between = np.zeros((width, width))
    for draw in effects:
        between += (draw[:-1] - draw[-1]).T @ (draw[:-1] - draw[-1])
    unseen_root, unseen_scale = np.zeros((width, 0)), np.zeros(problem.num_tasks + 1)
    if "W" in sites:
        scales = part.variances.inputs.scales[:, None]
        loadings = prior.loadings_for(width - 1)[problem.varying]
        unseen = scales * scipy.linalg.null_space((loadings / scales).T)
        unseen_root = np.zeros((width, unseen.shape[1]))
        unseen_root[np.flatnonzero(problem.varying)] = unseen
        # The median, because a few draws from the prior's heavy tail would swamp the mean.
        squares = np.median(np.mean(sites["W"] ** 2, axis=1), axis=0) * prior.task_loadings**2
        unseen_scale = np.sqrt(np.append(squares, squares.mean()))
    noise = with_new_task_noise(sites.get("noise", np.ones_like(sites["intercept"])))
    new_root = square_root(between / sites["intercept"].size)
    return Draws(effects, noise, new_root, unseen_root, unseen_scale)
