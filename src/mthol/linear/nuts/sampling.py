"""Run NUTS on the linear model from the mode of its scales, and judge the run."""

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats, SiteValues, joined
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.likelihoods import Likelihood
from mthol.linear.model import SCALAR_SITES, LinearPrior, sites_by_function
from mthol.linear.nuts.coordinates import whitened_model
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.nuts.geometry import measure
from mthol.linear.scales.evidence import FunctionMode, ScalesMode

_KEPT = (*SCALAR_SITES, "group_scale", "mu", "W", "grand_intercept", "level_effect", "noise")
# The largest site that joins the dense block of the mass matrix.
_MOST_DENSE = 24
# A first guess at the posterior standard deviation of a logarithm.
_LOG_WIDTH = 0.3


def is_pinned_down(function: FunctionMode) -> bool:
    """Whether the data, more than the prior, determine the tasks' deviations in some direction."""
    local = function.solved.two_level.local
    return bool(np.linalg.eigvalsh(local.explained())[-1] > 0.85 * len(local.values))


def _prefixes(mode: ScalesMode) -> list[str]:
    """What stands before the names of each latent function's sites."""
    count = len(mode.functions)
    return [f"{number}/" for number in range(count)] if count > 1 else [""]


def _start_and_widths(mode: ScalesMode) -> tuple[SiteValues, dict[str, Floats | float]]:
    """The unconstrained sites at the mode, and guesses at their posterior spreads."""
    layout = mode.layout
    start = {"degree": np.log(2), **mode.free}
    widths: dict[str, Floats | float] = dict.fromkeys(start, _LOG_WIDTH)
    for prefix, function in zip(_prefixes(mode), mode.functions, strict=True):
        log_scale_errors = np.sqrt(function.curvature.covariance.diagonal()) / 2
        longer_side = max(function.solved.local_mean.shape)
        start[f"{prefix}group_scale"] = np.log(function.solved.scales.groups)
        widths |= {prefix + name: _LOG_WIDTH for name in (*SCALAR_SITES, "W_size", "W_diagonal")}
        widths[f"{prefix}group_scale"] = log_scale_errors[layout.groups]
        widths[f"{prefix}sizes_free"] = min(_LOG_WIDTH, 2 / np.sqrt(longer_side))
    if layout.noisy:
        point = mode.functions[0].point
        start["noise_level"] = point.theta[layout.noise].item() / 2
        start["noise_spread"] = np.log(max(point.noise.spread / 2, 0.1))
        widths["noise_level"] = log_scale_errors[layout.noise].item()
    return start, widths


def _dense_sites(mode: ScalesMode) -> tuple[str, ...]:
    """The scales, and the blocks of effects that are small and coupled with them."""
    problem = mode.problem
    sizes = {
        "levels_free": sum(problem.level_counts),
        "sizes_free": 4 * min(mode.functions[0].solved.local_mean.shape),
    }
    if problem.likelihood.shape or mode.free:
        # The likelihood couples the population to other functions', and to its own parameters.
        sizes["shared_free"] = problem.num_inputs + 1
    names = [name for name, size in sizes.items() if size * len(mode.functions) <= _MOST_DENSE]
    names += [*SCALAR_SITES, "W_size", "group_scale"]
    return "degree", *mode.free, *(prefix + name for prefix in _prefixes(mode) for name in names)


def sample_linear(
    mode: ScalesMode,
    priors: list[LinearPrior],
    degrees: tuple[float, ...] | None,
    centered: bool,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """Sample `whitened_model`. With ``degrees``, the degree is one of those."""
    problem, degree = mode.problem, priors[0].degree
    low_degree = bool(isinstance(degree, dist.Distribution) or np.min(degrees or degree) < 1)
    geometries = [measure(mode, function, centered, low_degree) for function in mode.functions]
    start, widths = _start_and_widths(mode)
    of_functions = [prefix + name for prefix in _prefixes(mode) for name in _KEPT]
    return run_nuts(
        whitened_model,
        (problem.observations(), problem.num_tasks, priors, geometries),
        sampler,
        rng,
        keep=("degree", *problem.likelihood.sites, *of_functions),
        start=start,
        widths=widths,
        dense=_dense_sites(mode),
        degrees=degrees,
        scatter=widths,
    )


def diagnose(
    chains: Chains, functions: list[EffectDraws], likelihood: Likelihood, degree_is_discrete: bool
) -> Diagnostics:
    """Of the effects and of every scale."""
    effects = joined([function.point_effects for function in functions], -2)
    if likelihood.shape:
        # What all the classes share changes no probability.
        effects = effects - effects.mean(-2, keepdims=True)
    diverging = chains.statistics["diverging"]
    effects = effects.reshape(*diverging.shape, *effects.shape[1:])
    watched = {*SCALAR_SITES, "noise", "group_scale", "level_effect", *likelihood.sites}
    if degree_is_discrete:
        # It is summed out of the chains, and the draws of a rare value upset R-hat.
        watched.remove("degree")
    by_function = sites_by_function(chains.draws, len(functions))
    names = [name for name in by_function[0] if name in watched]
    quantities = {name: joined([sites[name] for sites in by_function]) for name in names}
    quantities |= {"a coefficient": effects[..., :-1], "an intercept": effects[..., -1]}
    return Diagnostics.of(quantities, diverging)
