"""The high-order prior inside a NumPyro model of your own: Poisson counts for related shops."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

import mthol

INPUTS, SHOPS, DAYS = 3, 12, 25


def model(X, shop, sales=None):
    mu = numpyro.sample("mu", dist.Normal(0, 1).expand([INPUTS, 1]).to_event(2))
    # The scale is fixed: the joint mode of a scale and W is at 0.
    W = numpyro.sample("W", mthol.HighOrderMatrixT(INPUTS, SHOPS, degree=2, scale=0.15, loc=mu))
    level = numpyro.sample("level", dist.Normal(0, 3))
    with numpyro.plate("day", len(shop)):
        numpyro.sample("sales", dist.Poisson(jnp.exp(level + (X * W.T[shop]).sum(-1))), obs=sales)


rng = np.random.default_rng(0)
truth = np.array([[0.5], [-0.3], [0.0]]) + 0.2 * rng.normal(size=(INPUTS, SHOPS))
shop = np.repeat(np.arange(SHOPS), DAYS)
X = rng.normal(size=(len(shop), INPUTS))
sales = rng.poisson(np.exp(1.5 + (X * truth.T[shop]).sum(-1)))

# Above degree 1 the density is 0 where W - mu is singular, so start at a full-rank point.
start = {"mu": np.zeros((INPUTS, 1)), "W": 0.1 * rng.normal(size=(INPUTS, SHOPS)), "level": 1.0}
guide = AutoDelta(model, init_loc_fn=init_to_value(values=start))
svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO())
result = svi.run(jax.random.key(0), 1500, X, shop, sales, progress_bar=False)

W = guide.median(result.params)["W"]
pooled = truth.mean(1, keepdims=True)
print(f"Error of the mode:                  {np.sqrt(np.mean((W - truth) ** 2)):.3f}")
print(f"Error of the best pooled estimate:  {np.sqrt(np.mean((pooled - truth) ** 2)):.3f}")
