"""Run NUTS on the linear model from the mode of its scales, and judge the run."""

import numpy as np

from mthol.arrays import Floats, SiteValues, joined
from mthol.inference.diagnostics import Diagnostics
from mthol.inference.nuts import Chains, Sampler, run_nuts
from mthol.likelihoods import Likelihood
from mthol.linear.model import joint_model, sites_by_function
from mthol.linear.nuts.coordinates import WhitenedPrior
from mthol.linear.nuts.draws import EffectDraws
from mthol.linear.scales.evidence import ScalesMode
from mthol.linear.terms import LinearTerms

# The sites that are one positive number each: a latent function's, and each of its groupings'.
_SCALES = ("mu_scale", "mu_spread", "flat_scale", "noise_level", "noise_spread")
_GROUPING_SCALES = ("intercept_scale", "slope_scale", "slope_spread")
# The largest site that joins the dense block of the mass matrix.
_MOST_DENSE = 24
# A first guess at the posterior standard deviation of a logarithm.
_LOG_WIDTH = 0.3


def _function_prefixes(count: int) -> list[str]:
    """What stands before the names of each latent function's sites."""
    return [f"{number}/" for number in range(count)] if count > 1 else [""]


def _of_groupings(terms: LinearTerms, *names: str) -> list[str]:
    return [term.prefix + name for term in terms.all_groupings for name in names]


def scale_names(terms: LinearTerms) -> list[str]:
    """The sites that are one positive number each."""
    of_smooths = [f"{term.name}_scale" for term in terms.smooths]
    return [*_SCALES, *of_smooths, *_of_groupings(terms, *_GROUPING_SCALES)]


def _scale_sites(terms: LinearTerms) -> list[str]:
    """With those that stand in for a scale."""
    stand_ins = _of_groupings(terms, "intercept_scale_size", "slope_scale_size")
    stand_ins += _of_groupings(terms, "slope_spread_free", "axis_level_free")
    stand_ins += "mu_spread_free", "noise_level_free", "noise_spread_free"
    return [*scale_names(terms), *stand_ins]


def start_at_mode(mode: ScalesMode, terms: LinearTerms) -> SiteValues:
    """The unconstrained sites at the mode, where they are not 0."""
    start = {"degree": np.log(mode.degree), **mode.free}
    prefixes = _function_prefixes(len(mode.functions))
    for prefix, function in zip(prefixes, mode.functions, strict=True):
        for name in _scale_sites(terms):
            start[prefix + name] = np.log(function.sites.get(name.removesuffix("_size"), 1.0))
    return start


def _small_sites(mode: ScalesMode, terms: LinearTerms) -> list[str]:
    """The blocks of free variables that are coupled with the scales, and small enough."""
    sizes = {}
    for term in terms.all_groupings:
        side = min(term.num_effects, term.num_levels)
        for name in ("axis_sizes_free", "axis_shears_free", "W_diagonal", "W_below"):
            sizes[term.prefix + name] = side * (side + 1) // 2
        sizes[f"{term.prefix}slope_logs_free"] = 4 * len(term.inputs)
    if mode.problem.likelihood.shape or mode.free:
        # The likelihood couples the population to other functions', and to its own parameters.
        sizes["population_free"] = terms.num_inputs + 1
    return [name for name, size in sizes.items() if size * len(mode.functions) <= _MOST_DENSE]


def sample_linear(
    mode: ScalesMode,
    terms: LinearTerms,
    priors: list[WhitenedPrior],
    degrees: tuple[float, ...] | None,
    sampler: Sampler,
    rng: np.random.Generator,
) -> Chains:
    """With ``degrees``, the degree is one of those."""
    problem = mode.problem

    def of_functions(*names: str) -> list[str]:
        return [prefix + name for prefix in _function_prefixes(len(priors)) for name in names]

    start = start_at_mode(mode, terms)
    logarithms = [*start, *of_functions(*_of_groupings(terms, "W_diagonal"))]
    widths: dict[str, Floats | float] = dict.fromkeys(logarithms, _LOG_WIDTH)
    kept = *scale_names(terms), *_of_groupings(terms, "effect_scales")
    kept += "mu", "grand_intercept", "W", "level_effect", "group_scale", "noise"
    return run_nuts(
        joint_model,
        (problem.observations(), problem.num_tasks, priors),
        sampler,
        rng,
        keep=("degree", *problem.likelihood.sites, *of_functions(*kept)),
        start=start,
        widths=widths,
        dense=(*start, *of_functions(*_small_sites(mode, terms))),
        degrees=degrees,
        scatter=widths,
    )


def diagnose(
    chains: Chains,
    functions: list[EffectDraws],
    terms: LinearTerms,
    likelihood: Likelihood,
    degree_is_discrete: bool,
) -> Diagnostics:
    """Of the effects and of every scale."""
    effects = joined([function.point_effects for function in functions], -2)
    if likelihood.shape:
        # What all the classes share changes no probability.
        effects = effects - effects.mean(-2, keepdims=True)
    diverging = chains.statistics["diverging"]
    effects = effects.reshape(*diverging.shape, *effects.shape[1:])
    watched = {*_scale_sites(terms), *_of_groupings(terms, "effect_scales")}
    watched |= {"noise", "level_effect", *likelihood.sites}
    # A discrete one is summed out of the chains, and the draws of a rare value upset R-hat.
    if not degree_is_discrete:
        watched.add("degree")
    by_function = sites_by_function(chains.draws, len(functions))
    names = [name for name in by_function[0] if name in watched]
    quantities = {name: joined([sites[name] for sites in by_function]) for name in names}
    quantities |= {"a coefficient": effects[..., :-1], "an intercept": effects[..., -1]}
    return Diagnostics.of(quantities, diverging)
