"""The densities of the top-level priors, for prior sensitivity by power scaling.

Priors that depend on other parameters are left out. Raising one to a power would change the
hierarchy, and not a belief about it (Kallioinen et al., 2024).
"""

import jax
import numpy as np
from jax import Array
from numpyro import handlers

from mthol.arrays import Mask, SiteValues
from mthol.inference.static import Arguments
from mthol.likelihoods import Likelihood
from mthol.linear.model import joint_model
from mthol.programs import program


@program()
def _site_densities(arguments: Arguments, draws: dict[str, Array]) -> dict[str, Array]:
    """Of each sample site among the ``draws`` that is one number; and of each entry of ``mu``."""

    def of_draw(draw: dict[str, Array]) -> dict[str, Array]:
        model = handlers.substitute(handlers.seed(joint_model, 0), draw)
        densities = {}
        for name, site in handlers.trace(model).get_trace(None, *arguments.unpack()).items():
            if site["type"] != "sample" or name not in draw:
                continue
            if name.split("/")[-1] == "mu":
                densities[name] = site["fn"].base_dist.log_prob(draw[name])
            elif not draw[name].ndim:
                densities[name] = site["fn"].log_prob(draw[name])
        return densities

    return jax.vmap(of_draw)(draws)


def top_level_densities(
    model_arguments: tuple[object, ...], draws: SiteValues, likelihood: Likelihood, is_flat: Mask
) -> SiteValues:
    """For each site, the log density of each draw, summed over the latent functions."""
    densities: SiteValues = {}
    for site, values in jax.device_get(
        _site_densities(Arguments.of(model_arguments), draws)
    ).items():
        name = site.split("/")[-1]
        total = values @ is_flat if name == "mu" else values
        densities[name] = densities.get(name, 0.0) + total
    if not is_flat.any():
        densities.pop("mu", None)
    for name in draws.keys() & likelihood.sites:
        of_entries = likelihood.learned_priors()[name.removeprefix("y_")].log_prob(draws[name])
        densities[name] = np.reshape(of_entries, (len(draws[name]), -1)).sum(1)
    return densities
