"""NUTS over W, its scale and a real degree, in a model of your own. Usage: [DRAWS]."""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import mthol

numpyro.enable_x64()
INPUTS, TASKS, ROWS = 4, 15, 6
draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000


def model(X, task, y=None):
    degree = numpyro.sample("degree", dist.LogNormal(np.log(2), 0.5))
    scale = numpyro.sample("scale", dist.HalfNormal(1.0))
    W = numpyro.sample("W", mthol.HighOrderMatrixT(INPUTS, TASKS, degree, scale=scale))
    noise = numpyro.sample("noise", dist.HalfNormal(1.0))
    with numpyro.plate("row", len(task)):
        numpyro.sample("y", dist.Normal((X * W.T[task]).sum(-1), noise), obs=y)


rng = np.random.default_rng(0)
truth = 0.5 * rng.normal(size=(TASKS, INPUTS))
task = np.repeat(np.arange(TASKS), ROWS)
X = rng.normal(size=(len(task), INPUTS))
y = (X * truth[task]).sum(-1) + 0.8 * rng.normal(size=len(task))

# Sampled directly, W holds the degree back. This one line changes the coordinates, not the model.
kernel = NUTS(mthol.reparameterize(model), target_accept_prob=0.9)
mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws)
mcmc.run(jax.random.key(0), X, task, y)

samples = mcmc.get_samples(group_by_chain=True)
numpyro.diagnostics.print_summary({name: samples[name] for name in ("degree", "scale", "noise")})
print("Divergences:", int(mcmc.get_extra_fields()["diverging"].sum()))
