"""A formula's model under a likelihood of your own: a sensor that saturates. Usage: [DRAWS]."""

import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from jax.scipy.special import log_ndtr
from numpyro.infer import MCMC, NUTS, init_to_value

import mthol

numpyro.enable_x64()
SENSORS, ROWS, SLOPE, LIMIT = 15, 10, 2.0, 1.0
draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000

rng = np.random.default_rng(0)
table = pd.DataFrame({"sensor": np.arange(SENSORS).repeat(ROWS)})
table["dose"] = rng.normal(size=len(table))
signal = rng.normal(0, 0.7, SENSORS)[table.sensor] + SLOPE * table.dose
table["reading"] = np.minimum(signal + rng.normal(size=len(table)), LIMIT)

# This fit takes a saturated reading at its face value. It supplies the priors and the start.
naive = mthol.fit("reading ~ dose + (1 | sensor)", table)
exported = naive.to_numpyro()
is_saturated = table.reading.to_numpy()[exported.positions] >= LIMIT


def censored():
    f, noise = exported.latent()
    at_least_the_limit = log_ndtr((f - LIMIT) / noise)
    exactly = dist.Normal(f, noise).log_prob(exported.y)
    numpyro.factor("y", jnp.where(is_saturated, at_least_the_limit, exactly))


kernel = NUTS(censored, init_strategy=init_to_value(values=exported.start))
mcmc = MCMC(kernel, num_warmup=draws, num_samples=draws)
mcmc.run(jax.random.key(0))
posterior = exported.to_arviz(mcmc)["posterior"]

slope = float(posterior["mu"].sel(input="dose").mean())
print(f"Error of the slope with censoring: {abs(slope - SLOPE):.2f}")
print(f"Error of the slope without: {abs(naive.population_effects()['mean']['dose'] - SLOPE):.2f}")
