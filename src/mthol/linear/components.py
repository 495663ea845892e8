"""Posterior draws of how a linear model's tasks and levels vary."""

import numpy as np

from mthol.arrays import Floats, SiteValues
from mthol.fitted import effect_tables
from mthol.inference.run import Run
from mthol.likelihoods.mixtures import spaced
from mthol.linear.labels import EffectLabels
from mthol.linear.model import sites_by_function
from mthol.linear.posterior import EffectsPosterior
from mthol.linear.priors import typical_size
from mthol.linear.terms import LinearTerms


def component_draws(
    function: EffectsPosterior,
    terms: LinearTerms,
    labels: EffectLabels,
    task_weights: Floats,
    has_noise: bool,
) -> SiteValues:
    """Of the variance components of one latent function, in the user's units."""
    variation = function.variation(terms, task_weights)
    if variation is None:
        raise ValueError("This model was saved without its scales' posterior. Fit it again.")
    draws: SiteValues = {}
    groupings = zip(terms.all_groupings, labels.schema.grouping_names, strict=True)
    for number, (term, name) in enumerate(groupings):
        # One task shows nothing of how tasks differ.
        if term.num_levels > 1 and not term.is_idle:
            contrasts = labels.of_grouping(terms, number)
            draws |= effect_tables.grouping_components(variation.groupings[number], contrasts, name)
    if has_noise and not labels.schema.noise_is_known:
        draws["sd(noise)"] = labels.units.scale * variation.noise
    return draws


def matrix_draws(
    run: Run, terms: LinearTerms, num_functions: int, count: int, repeat: bool
) -> SiteValues:
    """Of ``W``, the degree and the scale. Several latent functions take turns."""
    if run.chains is None:
        raise ValueError("Ω needs posterior draws of W. Fit with inference='nuts'.")
    by_function = sites_by_function(run.chains.draws, num_functions)
    if "W" not in by_function[0] or not len(terms.tasks.inputs):
        raise ValueError("No coefficient differs between the tasks, so this model has no Ω.")
    for sites in by_function:
        W = sites["W"]
        degree = sites.setdefault("degree", np.full(W.shape[:2], run.mean_degree))
        d, m = W.shape[2:]
        sites.setdefault("scale", typical_size(d, m, 1.0) ** (-1 / degree))
    draws = {
        name: np.concatenate([chain for sites in by_function for chain in sites[name]])
        for name in ("W", "degree", "scale")
    }
    chosen = spaced(len(draws["W"]), count, repeat)
    return {name: values[chosen] for name, values in draws.items()}
