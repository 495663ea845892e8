"""MAP for a multi-task GP whose task covariance has the high-order prior, through PCG.

Usage: python gaussian_process.py [STEPS]
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

import mthol

numpyro.enable_x64()
rng = np.random.default_rng(0)
m, n = 3, 300
task, X = np.arange(n) % m, rng.uniform(-3, 3, (n, 1))
X[task == 2] = -np.abs(X[task == 2])  # The last task is never seen right of 0.
y = np.array([1.0, 0.7, -1.0])[task] * np.sin(2 * X[:, 0]) + 0.1 * rng.normal(size=n)


def process(W, lengthscale, noise, key):
    kernel, solver = mthol.kernels.RBF(lengthscale), mthol.solvers.PCG(key)
    return mthol.MultiTaskGP(kernel, X, task, W.T @ W / len(W), noise**2, solver=solver)


def model():
    W = numpyro.sample("W", mthol.HighOrderMatrixT(m + 1, m, degree=2.0, scale=0.5))
    lengthscale = numpyro.sample("lengthscale", dist.LogNormal(0.0, 1.0))
    noise = numpyro.sample("noise", dist.LogNormal(-1.0, 1.0).expand([m]).to_event(1))
    # A fresh key at each step makes the gradient unbiased. NUTS needs a fixed one.
    numpyro.sample("y", process(W, lengthscale, noise, numpyro.prng_key()), obs=y)


start = {"W": jnp.eye(m + 1, m), "lengthscale": 1.0, "noise": jnp.full(m, 0.3)}
guide = AutoDelta(model, init_loc_fn=init_to_value(values=start))
steps = int(sys.argv[1]) if len(sys.argv) > 1 else 300
svi = SVI(model, guide, optax.adagrad(0.5), Trace_ELBO())
mode = guide.median(svi.run(jax.random.key(0), steps, progress_bar=False).params)

new = np.linspace(0, 3, 32)[:, None]
mean, variance = process(**mode, key=0).condition(y).predict(new, np.full(len(new), 2))
truth = -np.sin(2 * new[:, 0])
print("Noise:", np.round(mode["noise"], 2))
print(f"Error of the last task, right of 0: {np.abs(mean - truth).mean():.3f}")
print(f"Error of its own mean:              {np.abs(y[task == 2].mean() - truth).mean():.3f}")
