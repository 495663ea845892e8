"""The sampler's coordinates leave the density as it is."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import simulate
from internals import shrinking_preset
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer.util import constrain_fn, log_density, potential_energy

from mthol import HighOrderMatrixT
from mthol.inference.nuts import _latent_shapes
from mthol.inference.static import Arguments
from mthol.linear.nuts.coordinates import uncusped, whitened_model
from mthol.linear.nuts.geometry import measure
from mthol.linear.problem import Problem
from mthol.linear.scales.evidence import fit_scales
from mthol.linear.training import high_order_prior
from mthol.models import linear_model
from mthol.rows import Rows

NAMES = "degree scale mu_scale noise_level noise_spread group_scale mu W grand_intercept log_noise"


@pytest.mark.parametrize(("tasks", "rows", "counts"), [(5, 2, (3,)), (3, 12, ())])
def test_the_potential_is_the_models_density_with_a_numerical_jacobian(x64, tasks, rows, counts):
    X, y = simulate.table(simulate.related(tasks), rows)
    task, levels = X.pop("task").to_numpy(), np.arange(len(y))[:, None] % 3 if counts else None
    problem = Problem(Rows.of(X.to_numpy(), task, y, levels=levels), tasks, level_counts=counts)
    mode = fit_scales(problem, shrinking_preset([True] * 3))
    prior = high_order_prior(mode, mode.functions[0], "auto")
    geometry = measure(mode, mode.functions[0], centered=True, low_degree=True)
    args = None, problem.observations(), tasks, [prior], [geometry]
    shapes = _latent_shapes(whitened_model, Arguments.of((None, args[1:])))
    flat, unravel = ravel_pytree({name: jnp.zeros(shape) for name, shape in shapes.items()})

    @jax.jit
    def parts(z):
        found = constrain_fn(whitened_model, args, {}, unravel(z), True)
        sites = {k: found[k] for k in (*NAMES.split(), "level_effect") if k in found}
        gap = potential_energy(whitened_model, args, {}, unravel(z))
        gap += log_density(linear_model, (*args[1:3], prior), {}, sites)[0]
        # The auxiliary sizes are normal about something, so this is the rest of the joint density.
        off = geometry.reflection @ found["sizes_free"] - found["W_seen"]
        return jnp.append(ravel_pytree(sites)[0], off), gap - max(tasks, 4) * off @ off

    constants = []
    for z in np.random.default_rng(0).normal(size=(3, len(flat))) / 2:
        jacobian = [(parts(z + h)[0] - parts(z - h)[0]) / 2e-5 for h in 1e-5 * np.eye(len(z))]
        constants.append(parts(z)[1] + np.linalg.slogdet(jacobian)[1])
    assert np.ptp(constants) < 1e-5


def test_the_potential_stays_finite_near_a_singular_matrix_below_degree_one(x64):
    """In ``W`` itself, the density grows by 4.6 nats for each factor of 100 closer."""
    prior = HighOrderMatrixT(5, 4, 0.5)

    def log_density_at(smallest):
        V = jnp.eye(5, 4) * jnp.array([3.0, 2.0, 1.0, smallest])
        with handlers.trace() as sites:
            W = uncusped(V, jnp.array(0.5), np.array(0.2))
        return prior.log_prob(W) + sites["W_uncusped"]["fn"].log_factor

    assert abs(log_density_at(1e-4) - log_density_at(1e-2)) < 0.2
