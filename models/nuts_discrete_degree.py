"""NUTS over W, with Gibbs steps among the paper's degrees 1, 2 and 3. Usage: [DRAWS]."""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS, DiscreteHMCGibbs

import mthol
from mthol.models import GaussianStatistics, LinearPrior, linear_model

numpyro.enable_x64()
INPUTS, TASKS, ROWS = 3, 12, 5
draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000


def model(data):
    degree = 1.0 + numpyro.sample("choice", dist.Categorical(np.full(3, 1 / 3)))
    half_normal = dist.HalfNormal(1.0)
    prior = LinearPrior(degree, scale=half_normal, noise_level=half_normal)
    linear_model(data, TASKS, prior)


rng = np.random.default_rng(0)
coef = 1.0 + 0.5 * rng.normal(size=(TASKS, INPUTS))
X, task = rng.normal(size=(TASKS * ROWS, INPUTS)), np.repeat(np.arange(TASKS), ROWS)
data = GaussianStatistics.from_rows(X, task, rng.normal((X * coef[task]).sum(-1), 0.8), TASKS)

kernel = DiscreteHMCGibbs(NUTS(mthol.reparameterize(model), target_accept_prob=0.9))
mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws)
mcmc.run(jax.random.key(0), data, extra_fields=("hmc_state.diverging",))

shares = np.bincount(mcmc.get_samples()["choice"], minlength=3) / draws
print("Posterior of the degree:", {t + 1: round(float(p), 2) for t, p in enumerate(shares)})
print("Divergences:", int(mcmc.get_extra_fields()["hmc_state.diverging"].sum()))
