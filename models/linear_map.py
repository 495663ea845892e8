"""The paper's exact mode of the multi-task linear model, by SVI with AutoDelta.

This is the density's highest point in W, at a fixed degree, scale and noise. The estimators' MAP is
another point. The prior sees W only through W Wᵀ, and they take it at the posterior mean of that
matrix, which adds what the data leave uncertain. Without that, the mode's singular values collapse
at degree 1 and are too even above it. Below degree 1, or with a free scale, there is no mode.
"""

import jax
import numpy as np
import optax
from numpyro.infer import SVI, Trace_ELBO, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density

from mthol import MultiTaskRegressor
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

# AutoDelta adds no Jacobian, so the density's own gradient vanishes there.
gradient = jax.grad(lambda sites: log_density(linear_model, (data, TASKS, prior), {}, sites)[0])
largest = max(np.abs(x).max() for x in jax.jit(gradient)({k: mode[k] for k in start}).values())
print(f"Largest entry of the gradient: {largest:.0e}")

table = np.column_stack([task, X.reshape(-1, INPUTS)])
by_estimator = MultiTaskRegressor(0, degree=2).fit(table, y.ravel()).coef_
for name, slopes in {"truth": truth, "exact mode": coef, "estimators' MAP": by_estimator}.items():
    spectrum = np.linalg.svd(slopes - slopes.mean(0), compute_uv=False)
    print(f"Singular values of the tasks' deviations, {name}: {spectrum.round(2)}")
