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
from scipy import stats

from mthol.inference.nuts import _latent_shapes
from mthol.inference.static import Arguments
from mthol.linear.high_order_prior import high_order_prior
from mthol.linear.model import joint_model
from mthol.linear.nuts.conditionals import independent_levels, related_levels
from mthol.linear.nuts.coordinates import WhitenedPrior
from mthol.linear.nuts.geometry import measure
from mthol.linear.problem import Problem
from mthol.linear.scales.evidence import fit_scales
from mthol.models import linear_model
from mthol.rows import Rows

rng = np.random.default_rng(0)
DESIGN, TARGETS = rng.normal(size=(3, 2, 4)), rng.normal(size=(3, 2, 1))


def traced(conditional, flat, *mixing):
    """The effects and the sites, at these values of the free variables."""
    free = {"W_free": flat[:12].reshape(3, 4), "errors_free": flat[12:].reshape(3, 2)}
    with handlers.trace() as sites, handlers.substitute(data=free):
        return conditional("", DESIGN, TARGETS, *mixing).standardized(np.ones(1)), sites


def test_standard_normals_give_each_levels_ridge_posterior(x64):
    def effects(flat):
        return traced(independent_levels, flat)[0]

    covariance = np.linalg.inv(np.eye(4) + DESIGN.mT @ DESIGN)
    root = jax.jit(jax.jacrev(effects))(np.zeros(18))
    np.testing.assert_allclose(root @ root.mT, covariance)
    np.testing.assert_allclose(effects(np.zeros(18)), (covariance @ DESIGN.mT @ TARGETS)[..., 0])


@pytest.mark.parametrize("are_related", [False, True])
def test_the_auxiliary_targets_have_a_normalised_density(x64, are_related):
    mixing = jnp.tril(1 + np.eye(3)) if are_related else jnp.eye(3)
    flat = np.random.default_rng(1).normal(size=18)
    _, sites = (
        traced(related_levels, flat, mixing) if are_related else traced(independent_levels, flat)
    )
    covariances = np.eye(2) + mixing[0, 0] ** 2 * DESIGN @ DESIGN.mT
    pairs = zip(sites["simulated"]["value"], covariances, strict=True)
    expected = sum(stats.multivariate_normal(cov=S).logpdf(w) + np.log(2 * np.pi) for w, S in pairs)
    assert sites["simulated_density"]["fn"].log_factor == pytest.approx(expected)


def covariance_log_density(covariance, W):
    """As `mthol.linear.nuts.covariance` states it."""
    k, K = sorted(W.shape)
    n = max(K, 2 * k + 4)
    gram = W @ W.T if len(W) == k else W.T @ W
    return stats.invwishart(n, gram * n / K).logpdf(covariance)


@pytest.mark.parametrize(("tasks", "rows", "items"), [(5, 2, 3), (3, 12, 0)])
def test_the_potential_is_the_models_density_with_a_numerical_jacobian(x64, tasks, rows, items):
    X, y = simulate.table(simulate.related(tasks, 2), rows)
    task, levels = X.pop("task").to_numpy(), np.arange(len(y))[:, None] % 3 if items else None
    of_items = {"level_counts": (items,), "level_inputs": ((0,),)} if items else {}
    problem = Problem(Rows.of(X.to_numpy(), task, y, levels=levels), tasks, **of_items)
    mode = fit_scales(problem, shrinking_preset([True] * 2), 1.0, max_steps=5)
    prior = high_order_prior(mode.terms, "auto", own_noise=True)
    data = problem.observations()
    args = None, data, tasks, [WhitenedPrior(prior, measure(mode, mode.terms, 0, "centered"))]
    shapes = _latent_shapes(joint_model, Arguments.of((None, args[1:])))
    flat, unravel = ravel_pytree({name: jnp.zeros(shape) for name, shape in shapes.items()})
    names = _latent_shapes(joint_model, Arguments.of((None, (data, tasks, [prior]))))

    @jax.jit
    def sites_and_remainder(z):
        """What the potential has beside the model's density and the auxiliary normals'."""
        sites = constrain_fn(joint_model, args, {}, unravel(z), True)
        remainder = potential_energy(joint_model, args, {}, unravel(z))
        remainder += log_density(linear_model, (data, tasks, prior), {}, sites)[0]
        free = {name: sites[name] for name in shapes}
        for name, site in (
            handlers.trace(handlers.substitute(joint_model, free)).get_trace(*args).items()
        ):
            if name.endswith(("simulated_density", "shift_density")):
                remainder += site["fn"].log_factor
        return sites, remainder

    def variables(z):
        sites = jax.device_get(sites_and_remainder(z)[0])
        parts = [
            x for name, x in sites.items() if name in names or name.endswith(("simulated", "shift"))
        ]
        parts += [
            x[np.tril_indices(len(x))] for name, x in sites.items() if name.endswith("covariance")
        ]
        return np.concatenate([np.ravel(part) for part in parts])

    constants = []
    for z in np.random.default_rng(0).normal(size=(3, len(flat))) / 2:
        jacobian = [(variables(z + h) - variables(z - h)) / 2e-5 for h in 1e-5 * np.eye(len(z))]
        sites, remainder = jax.device_get(sites_and_remainder(z))
        remainder = float(remainder)
        for prefix in (term.prefix for term in mode.terms.all_groupings):
            remainder += covariance_log_density(sites[f"{prefix}covariance"], sites[f"{prefix}W"])
        constants.append(remainder + np.linalg.slogdet(jacobian)[1])
    assert np.ptp(constants) < 1e-5


def test_the_gradient_of_the_conditionals_is_the_numerical_one(x64):
    @jax.jit
    def value(design):
        with handlers.trace() as sites, handlers.seed(rng_seed=0):
            conditional = independent_levels("", design, TARGETS)
        total = conditional.standardized(np.ones(1)).sum() + conditional.products.sum()
        return total + sites["simulated_density"]["fn"].log_factor

    step = 1e-6 * np.random.default_rng(2).normal(size=DESIGN.shape)
    difference = float(value(DESIGN + step) - value(DESIGN - step)) / 2
    assert (jax.grad(value)(DESIGN) * step).sum() == pytest.approx(difference, rel=1e-6)
