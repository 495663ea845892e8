"""Simulation-based calibration of NUTS on the linear model (Talts et al. 2018).

Draw the parameters and the data from the prior, sample the posterior, and rank the truth among
the draws. The ranks are uniform if the sampler is right. The prior is fixed here, whereas the
estimators take the inputs' relative scales from the data.
"""

import argparse

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from numpyro.infer import Predictive
from scipy import stats

from mthol.inference.degree import degree_prior
from mthol.inference.nuts import Sampler
from mthol.linear.evidence import fit_evidence
from mthol.linear.hierarchy import Solution
from mthol.linear.nuts import sample_linear
from mthol.linear.problem import Problem
from mthol.models import GaussianRows, LinearPrior, linear_model

INPUTS, TASKS, ROWS, KEPT, BINS = 2, 5, 8, 99, 10
# The slopes and the intercept are correlated.
ROOT = np.linalg.cholesky(0.5 + 0.5 * np.eye(INPUTS + 1))
WATCHED = ["degree", "scale", "noise", "W", "mu"]


def ranks(sets):
    """The two parameterisations take turns."""
    rng = np.random.default_rng(0)
    X, task = rng.normal(size=(TASKS * ROWS, INPUTS)), np.repeat(np.arange(TASKS), ROWS)
    prior = LinearPrior(
        degree=degree_prior(),
        scale=dist.LogNormal(-0.5, 0.5),
        mu_scale=dist.LogNormal(-0.5, 0.5),
        noise_level=dist.LogNormal(-0.7, 0.3),
        noise_spread=dist.HalfNormal(0.3),
        loadings=ROOT[:-1],
        intercept_loadings=ROOT[-1],
        task_loadings=np.ones(TASKS),
        mu_factors=np.ones(INPUTS),
    )
    simulate = Predictive(linear_model, num_samples=sets)
    truth = jax.device_get(simulate(jax.random.key(0), GaussianRows(X, task), TASKS, prior))
    sampler, rows = Sampler(num_chains=1, num_warmup=200, num_samples=400), []
    for i, y in enumerate(truth["y"]):
        problem = Problem(X, task, y, np.ones(len(y)), None, TASKS, np.ones(INPUTS, bool))
        evidence = fit_evidence(problem)
        # The coordinates come from the data, but their loadings must be the prior's.
        [part] = evidence.parts
        shared = np.append(prior.mu_factors, prior.grand_scale)
        scales = part.solution.scales._replace(shared=shared, loadings=ROOT, tasks=np.ones(TASKS))
        part = part._replace(solution=Solution(part.solution.squares, scales))
        chains = sample_linear(
            evidence._replace(parts=[part]), [prior], None, bool(i % 2), sampler, rng
        )
        row = {"divergent": chains.statistics["diverging"].mean()}
        for name in WATCHED:
            draws = chains.draws[name].reshape(400, -1)[::4, 0][:KEPT]
            row[name] = (draws < truth[name][i].flat[0]).sum()
        rows.append(row)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500)
    sets = parser.parse_args().sets
    jax.config.update("jax_enable_x64", True)
    table = ranks(sets)
    for label, rows in {"noncentred": table[::2], "centred": table[1::2], "all": table}.items():
        print(f"{label}: {rows.divergent.mean():.2%} of draws divergent")
        for name in WATCHED:
            counts = np.bincount(rows[name] * BINS // (KEPT + 1), minlength=BINS)
            print(f"  {name:<7}{counts}  chi-squared p = {stats.chisquare(counts).pvalue:.2f}")
