"""The full posterior of the linear model."""

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.linear.evidence import Evidence, Part
from mthol.linear.geometry import measure, whitened_model
from mthol.linear.model import LinearPrior, effects_of
from mthol.linear.posterior import Draws
from mthol.linear.two_level import square_root
from mthol.linear.weighing import NoiseRatios

SCALARS = ("degree", "scale", "mu_scale", "intercept_scale", "noise_level", "noise_spread")
_KEPT = (*SCALARS, "group_scale", "mu", "W", "grand_intercept", "level_effect", "noise")
_MOST_DENSE = 24


def pinned_down(part: Part) -> bool:
    """Whether the data, more than the prior, determine the tasks' deviations in some direction."""
    local = part.solution.levels.local
    return bool(np.linalg.eigvalsh(local.explained())[-1] > 0.85 * len(local.values))


def sample_linear(
    evidence: Evidence,
    priors: list[LinearPrior],
    degrees: tuple[float, ...] | None,
    centered: bool,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Run NUTS on `joint_model`, in the coordinates of `mthol.linear.geometry`, from the mode."""
    parts, layout, problem = evidence.parts, evidence.layout, evidence.layout.problem
    family, (m, q) = problem.likelihood, parts[0].solution.local_mean.shape
    prefixes = [f"{k}/" for k in range(len(parts))] if family.shape else [""]
    start = {"degree": np.log(2), **evidence.free}
    widths: dict[str, Floats | float] = dict.fromkeys(start, 0.3)
    # The likelihood couples the shared effects to those of other functions, and to its parameters.
    coupled = {"shared_free": len(layout.columns)} if family.shape or evidence.free else {}
    sizes = coupled | {"levels_free": sum(problem.level_counts), "sizes_free": 4 * min(m, q)}
    dense = [name for name, size in sizes.items() if size * len(parts) <= _MOST_DENSE]
    dense += [*SCALARS, "W_size", "group_scale"]
    for prefix, (found, _, (covariance, _)) in zip(prefixes, parts, strict=True):
        doubt = np.sqrt(covariance.diagonal()) / 2
        start[f"{prefix}group_scale"] = np.log(found.scales.groups)
        widths |= {prefix + name: 0.3 for name in (*SCALARS, "W_size", "W_diagonal")}
        widths[f"{prefix}group_scale"] = doubt[layout.groups]
        widths[f"{prefix}sizes_free"] = min(0.3, 2 / np.sqrt(max(m, q)))
    if layout.noisy:
        start["noise_level"] = parts[0].point.theta[layout.noise].item() / 2
        start["noise_spread"] = np.log(max(parts[0].point.noise.spread / 2, 0.1))
        widths["noise_level"] = doubt[layout.noise].item()
    degree = priors[0].degree
    low_degree = isinstance(degree, dist.Distribution) or np.min(degrees or degree) < 1
    geometries = [measure(evidence, part, centered, bool(low_degree)) for part in parts]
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
        scatter=widths,
    )


def as_draws(
    chains: dict[str, Floats],
    prior: LinearPrior,
    noise_ratios: NoiseRatios | None,
    rng: np.random.Generator,
) -> Draws:
    """Arrange the chains for prediction."""
    sites = {name: np.concatenate(value) for name, value in chains.items()}
    effects = effects_of(sites, prior)
    count, m, width = len(effects), effects.shape[1] - 1, effects.shape[2]
    between = sum((draw[:-1] - draw[-1]).T @ (draw[:-1] - draw[-1]) for draw in effects)
    # The known tasks are a sample, so a new one's spread is theirs over a chi-squared's root.
    squares = np.mean(sites["W"] ** 2, axis=(1, 2))
    sizes = np.sqrt(squares / squares.mean() * (m + 2) / rng.chisquare(m + 2, count))
    noise, none = sites.get("noise", np.ones((count, m))), np.zeros((count, 0))
    if noise_ratios:
        noise = noise * noise_ratios.at(rng.normal(size=count))[:, :-1]
    return Draws(
        effects,
        np.column_stack([noise, noise[np.arange(count), np.arange(count) % m]]),
        sites.get("level_effect", none),
        sites.get("group_scale", none),
        square_root(between / (count * m)),
        sizes,
        np.zeros((width, 0)),
        np.zeros(m + 1),
    )
