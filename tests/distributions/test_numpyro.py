"""The priors and the GP among NumPyro's own tools."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from dense_gp import case
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer.reparam import LocScaleReparam
from numpyro.infer.util import log_density
from scipy import stats

from mthol import (
    HighOrderMatrixNormal,
    HighOrderMatrixT,
    MultiTaskGP,
    kernels,
    reparameterize,
    solvers,
)

pytestmark = pytest.mark.usefixtures("x64")
KEY, OMEGA, MADE = jax.random.key(0), np.array([[1.0, 0.8], [0.8, 1.0]]), case(n=6)


def normal(loc=0.0, degree=1.0):
    return HighOrderMatrixNormal(3, degree, OMEGA, loc=loc)


def student(loc=0.0, degree=1.0):
    return HighOrderMatrixT(3, 1, degree, loc=loc)


def gp(loc=0.0, solver=None):
    kernel = kernels.RBF(MADE.lengthscale)
    return MultiTaskGP(kernel, MADE.X, MADE.task, MADE.B, MADE.noise, loc=loc, solver=solver)


@pytest.mark.parametrize("make", [normal, student, gp, lambda: gp(0, solvers.PCG(0))])
def test_an_empty_batch_of_values(make):
    fn = make()
    draws = jax.eval_shape(lambda: fn.sample(KEY, (2, 0)))
    assert draws.shape == (2, 0, *fn.event_shape)
    assert jax.jit(fn.log_prob)(np.zeros(draws.shape)).shape == (2, 0)


@pytest.mark.parametrize("make", [normal, student])
def test_an_empty_batch_of_parameters(make):
    shape = make().event_shape
    for fn in make(jnp.zeros((0, *shape))), make(degree=jnp.ones(0)), make().expand((0,)):
        assert jax.eval_shape(fn.log_prob, jax.eval_shape(fn.sample, KEY)).shape == (0,)


@pytest.mark.parametrize("centered", [0, 0.5, None])
@pytest.mark.parametrize(
    ("make", "shape_params", "remedy"),
    [
        (normal, (), "mthol.reparameterize"),
        (normal, ("num_rows", "degree"), "mthol.reparameterize"),
        (student, (), "mthol.reparameterize"),
        (student, ("degree", "df"), "mthol.reparameterize"),
        (student, ("num_rows", "num_cols", "degree"), "mthol.reparameterize"),
        (gp, (), "pass y as obs"),
    ],
)
def test_loc_scale_reparam_is_refused_with_the_remedy(make, shape_params, remedy, centered):
    with (
        pytest.raises((TypeError, AttributeError), match=f"LocScaleReparam does not.*{remedy}"),
        handlers.seed(rng_seed=0),
        handlers.reparam(config={"W": LocScaleReparam(centered, shape_params)}),
    ):
        numpyro.sample("W", make())


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (normal, stats.matrix_normal(np.zeros((3, 2)), colcov=OMEGA).logpdf),
        (student, lambda W: stats.multivariate_t(np.zeros(3), df=3).logpdf(W[:, 0])),
        (gp, stats.multivariate_normal(cov=MADE.matrix).logpdf),
    ],
    ids=["normal", "t", "GP"],
)
def test_random_walks_in_scan(make, reference):
    start = np.zeros(make().event_shape)

    def model():
        def step(before, _):
            with numpyro.plate("walk", 2):
                return numpyro.sample("W", make(before))[0], None

        scan(step, start, None, length=4)

    W = np.asarray(handlers.trace(handlers.seed(model, 0)).get_trace()["W"]["value"])
    steps = W - np.stack([start, *W[:-1, 0]])[:, None]
    expected = sum(map(reference, steps.reshape(8, *start.shape)))
    assert log_density(model, (), {}, {"W": jnp.asarray(W)})[0] == pytest.approx(expected)


def test_reparameterize_takes_the_step_of_a_scan():
    def step(before, _):
        return numpyro.sample("W", student(before)), None

    def model(step):
        return scan(step, jnp.zeros((3, 1)), None, length=4)[0]

    def sites():
        found = handlers.trace(handlers.seed(model, 0)).get_trace(reparameterize(step))
        return {name: site["value"] for name, site in found.items()}

    assert jax.eval_shape(sites)["W_normal"].shape == (4, 1, 3)
    with pytest.raises(ValueError, match="pass the step function"):
        jax.eval_shape(lambda: handlers.seed(reparameterize(model), 0)(step))
