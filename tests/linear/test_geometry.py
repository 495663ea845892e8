"""The sampler's coordinates leave the density as it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulate
from jax.flatten_util import ravel_pytree
from numpyro.infer.util import constrain_fn, log_density, potential_energy

from mthol.inference.nuts import _latent_shapes
from mthol.inference.static import Arguments
from mthol.linear.evidence import fit_evidence
from mthol.linear.geometry import measure, whitened_model
from mthol.linear.nuts import SCALARS, default_prior
from mthol.linear.problem import Problem
from mthol.models import linear_model


@pytest.mark.parametrize("rows", [2, 12])
def test_the_centered_potential_is_the_models_density_with_a_numerical_jacobian(x64, rows):
    X, y = simulate.table(simulate.related(), rows)
    task = X.pop("task").to_numpy()
    problem = Problem(X.to_numpy(), task, y, np.ones(len(y)), None, 4, np.ones(3, bool))
    [part] = fit_evidence(problem).parts
    prior = default_prior(problem, part, "auto")
    args = problem.observations(), 4, [prior], [measure(problem, part, prior, centered=True)]
    shapes = _latent_shapes(whitened_model, Arguments.of((None, args)))
    flat, unravel = ravel_pytree({name: jnp.zeros(shape) for name, shape in shapes.items()})
    names = (*SCALARS, "mu", "W", "grand_intercept", "intercept", "log_noise")

    @jax.jit
    def parts(z):
        sites = constrain_fn(whitened_model, (None, *args), {}, unravel(z), True)
        sites = {name: sites[name] for name in names}
        gap = potential_energy(whitened_model, (None, *args), {}, unravel(z))
        return ravel_pytree(sites)[0], gap + log_density(
            linear_model, (*args[:2], prior), {}, sites
        )[0]

    constants = []
    for z in np.random.default_rng(0).normal(size=(3, len(flat))) / 2:
        jacobian = [(parts(z + h)[0] - parts(z - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(z))]
        constants.append(parts(z)[1] + np.linalg.slogdet(jacobian)[1])
    assert np.ptp(constants) < 1e-5
