"""The mode of the multi-task linear model, by SVI with AutoDelta."""

import jax
import numpy as np
import optax
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta

from mthol.models import GaussianStatistics, LinearPrior, linear_model

INPUTS, TASKS, ROWS = 4, 20, 10

rng = np.random.default_rng(0)
truth = rng.normal(size=INPUTS) + 0.3 * rng.normal(size=(TASKS, INPUTS))
X = rng.normal(size=(TASKS, ROWS, INPUTS))
y = X @ truth[..., None] + 0.5 * rng.normal(size=(TASKS, ROWS, 1))
task = np.repeat(np.arange(TASKS), ROWS)

# With sufficient statistics, a step costs the same however many rows there are.
data = GaussianStatistics.from_rows(X.reshape(-1, INPUTS), task, y.ravel(), TASKS)
prior = LinearPrior(degree=2.0, scale=0.2, noise_level=0.5)

ridge = np.linalg.solve(X.mT @ X + 0.25 * np.eye(INPUTS), X.mT @ y)[..., 0]
# W has a last row for the intercepts. Above degree 1 it must start at full rank.
W = np.vstack([(ridge - ridge.mean(0)).T, 0.1 * rng.normal(size=TASKS)])
start = {"mu": ridge.mean(0), "W": W, "grand_intercept": 0.0}
guide = AutoDelta(linear_model, init_loc_fn=init_to_value(values=start))
svi = SVI(linear_model, guide, optax.adam(optax.cosine_decay_schedule(0.02, 1000)), Trace_ELBO())
result = svi.run(jax.random.key(0), 1000, data, TASKS, prior, progress_bar=False)

mode = guide.median(result.params)
coef = mode["mu"] + mode["W"][:-1].T
print(f"Error of the mode:        {np.sqrt(np.mean((coef - truth) ** 2)):.3f}")
print(f"Error of separate ridges: {np.sqrt(np.mean((ridge - truth) ** 2)):.3f}")
