"""Minimise a costly function with the help of a cheap one, by expected improvement.

Usage: python bayesian_optimization.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pandas as pd
from jax.scipy.stats import norm

import mthol

numpyro.enable_x64()


def costly(x):
    return np.sin(9 * x) + 3 * (x - 0.6) ** 2


def cheap(x):
    return 0.6 * costly(x) + 1.5 * x


@jax.jit
def propose(posterior, best):
    """Climb the expected improvement from a grid of starts, and return the highest point."""

    def improvement(x):
        mean, variance = posterior(x[:, None])
        z = (best - mean) / jnp.sqrt(variance)
        return jnp.sqrt(variance) * (z * norm.cdf(z) + norm.pdf(z))

    def climb(step, x):
        slope = jax.grad(lambda x: improvement(x).sum())(x)
        return jnp.clip(x + 0.02 * 0.8**step * jnp.sign(slope), 0, 1)

    x = jax.lax.fori_loop(0, 20, climb, jnp.linspace(0, 1, 16))
    return x[improvement(x).argmax()]


rough, exact = np.linspace(0, 1, 15), np.array([0.05, 0.35, 0.7, 0.95])
X = pd.DataFrame({"code": ["cheap"] * 15 + ["costly"] * 4, "x": np.r_[rough, exact]})
model = mthol.MultiTaskGPRegressor("code", fixed={"noise": 0.0})
model.fit(X, np.r_[cheap(rough), costly(exact)])

first = best = costly(exact).min()
for _ in range(2):
    x = float(propose(model.posterior_function("costly"), best))
    model.condition(pd.DataFrame({"code": ["costly"], "x": [x]}), [costly(x)])
    best = min(best, costly(x))
    print(f"Tried {x:.3f}, which gives {costly(x):.4f}")

least = costly(np.linspace(0, 1, 10_001)).min()
print(f"Error of the best run found: {abs(best - least):.4f}")
print(f"Error of the first four:     {first - least:.4f}")
