"""A square matrix under the prior, by way of an idle row: a vector autoregression. Usage: [DRAWS].

Above degree 1 the density of a square W is 0 wherever its determinant is, and neither a search nor
a chain readily crosses that wall. With a row more, which the likelihood ignores, there is none.
"""

import sys

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.diagnostics import split_gelman_rubin
from numpyro.infer import MCMC, NUTS, SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

import mthol

numpyro.enable_x64()
SERIES, TIMES, STARTS = 4, 300, 4
draws = int(sys.argv[1]) if len(sys.argv) > 1 else 1000


def model(Y, idle_rows):
    W = numpyro.sample("W", mthol.HighOrderMatrixT(SERIES + idle_rows, SERIES, 2, scale=0.3))
    A = numpyro.deterministic("A", W[:SERIES])
    numpyro.sample("Y", dist.Normal(Y[:-1] @ A, 1.0), obs=Y[1:])


rng = np.random.default_rng(0)
truth = np.diag([0.7, 0.6, 0.5, 0.4]) + 0.05 * rng.normal(size=(SERIES, SERIES))
Y = rng.normal(size=(TIMES, SERIES))
for time in range(1, TIMES):
    Y[time] += Y[time - 1] @ truth

# Half of the starts have a determinant of the wrong sign.
starts = 0.3 * rng.normal(size=(STARTS, SERIES + 1, SERIES))
signs = np.sign(np.linalg.det(starts[:, :SERIES])) * np.resize([1, -1], STARTS)
starts[:, 0] *= signs[:, None]


def modes(idle_rows):
    """The transition matrix at which the search ends, from each start."""

    def search(start):
        guide = AutoDelta(model, init_loc_fn=init_to_value(values={"W": start}))
        svi = SVI(model, guide, numpyro.optim.Adam(0.002), Trace_ELBO())
        result = svi.run(jax.random.key(0), 4000, Y, idle_rows, progress_bar=False)
        return guide.median(result.params)["W"][:SERIES]

    return jax.lax.map(search, starts[:, : SERIES + idle_rows])


for idle_rows, name in ((1, "with an idle row"), (0, "with a square W")):
    A = modes(idle_rows)
    errors = np.sqrt(np.mean((A - truth) ** 2, axis=(1, 2)))
    print(f"Error of the worst start {name}: {errors.max():.3f}")
    print(f"Starts that end at the wrong sign {name}: {np.sum(np.linalg.det(A) < 0)}")

mcmc = MCMC(
    NUTS(model),
    num_warmup=draws,
    num_samples=draws,
    num_chains=STARTS,
    chain_method=lambda run_chain: lambda chains: jax.lax.map(run_chain, chains),
    progress_bar=False,
)
mcmc.run(jax.random.key(0), Y, 1, init_params={"W": starts})
# The idle row is known only up to its sign, so A is diagnosed, and not W.
r_hat = split_gelman_rubin(mcmc.get_samples(group_by_chain=True)["A"])
print(f"Largest R-hat of NUTS with an idle row: {r_hat.max():.3f}")
