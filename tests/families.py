"""Every family, beside its density and its draws in SciPy's terms."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
from scipy import special, stats

import mthol
from mthol import likelihoods


class ZeroInflatedPoisson(likelihoods.Likelihood):
    gate: float | None = None
    size_is = "exposure"

    def priors(self):
        return {"gate": dist.Beta(1, 2)}

    def distribution(self, f, size):
        return dist.ZeroInflatedPoisson(self.gate, size * jnp.exp(f))


class Case(NamedTuple):
    """A family with its parameters fixed, and its density at ``(y, f, size)``."""

    family: likelihoods.Likelihood
    density: object
    size: float = 1.0

    def draw(self, f, rng):
        if self.family.has_noise:
            return f + self.size * rng.standard_t(4, f.shape)
        values = np.arange(getattr(self.family, "count", 200))
        below = np.cumsum([self.density(k, f, self.size) for k in values], axis=0)
        return 1.0 * (below < rng.random(below.shape[1:])).sum(0)


def ordered(y, f, _):
    edges = np.array([-np.inf, -0.7, 0.0, 1.5, np.inf])
    y = np.asarray(y, int)
    return stats.logistic.sf(edges[y] - f) - stats.logistic.sf(edges[y + 1] - f)


def softmax(y, f, _):
    return (special.softmax(f, -1) * (np.asarray(y)[..., None] == np.arange(3))).sum(-1)


CASES = {
    "bernoulli": Case(likelihoods.Bernoulli(), lambda y, f, _: special.expit((2 * y - 1) * f)),
    "probit": Case(likelihoods.Bernoulli("probit"), lambda y, f, _: special.ndtr((2 * y - 1) * f)),
    "poisson": Case(
        likelihoods.Poisson(), lambda y, f, s: stats.poisson.pmf(y, s * np.exp(f)), 3.0
    ),
    "negative_binomial": Case(
        likelihoods.NegativeBinomial(0.5),
        lambda y, f, s: stats.nbinom.pmf(y, 2, 2 / (2 + s * np.exp(f))),
        3.0,
    ),
    "binomial": Case(
        likelihoods.Binomial(), lambda y, f, s: stats.binom.pmf(y, s, special.expit(f)), 5.0
    ),
    "student_t": Case(likelihoods.StudentT(4.0), lambda y, f, s: stats.t.pdf(y, 4, f, s), 0.5),
    "ordinal": Case(likelihoods.Ordinal(4, 1, gaps=np.array([0.7, 1.5])), ordered),
    "categorical": Case(likelihoods.Categorical(3), softmax),
    "own": Case(
        ZeroInflatedPoisson(0.25),
        lambda y, f, s: 0.25 * (y == 0) + 0.75 * stats.poisson.pmf(y, s * np.exp(f)),
        3.0,
    ),
}


def sample(name, rows=120, seed=0):
    """A table of four tasks, its targets, and their true latent values. Sizes vary by row."""
    case, rng, task = CASES[name], np.random.default_rng(seed), np.arange(rows) % 4
    X = pd.DataFrame({"task": task, "x": rng.uniform(-2, 2, rows)})
    f = np.array([0.9, 0.7, 0.8, 0.6])[task] * X.x.to_numpy() + np.array([0.5, -0.5, 0.2, 0])[task]
    f = np.outer(f, [1, 0, -1]) if case.family.shape else f
    if case.family.size_is in ("exposure", "trials"):
        X["size"] = case.size * rng.integers(1, 3, rows)
    return X, case._replace(size=np.asarray(X.get("size", case.size))).draw(f, rng), f


def estimator(name, model="linear", **options):
    """For the tables of `sample`, with the family's parameters left to be learned."""
    family, prefix = CASES[name].family, {"linear": "MultiTask", "gp": "MultiTaskGP"}[model]
    options = {"task_column": "task", "progress": False} | options
    # A sum of terms takes long to compile, and meets a family just as one term does.
    if model == "gp" and name not in ("binomial", "bernoulli"):
        options = {"kernel": "matern52+linear"} | options
    if isinstance(family, likelihoods.Classes):
        return getattr(mthol, f"{prefix}Classifier")(ordered=name == "ordinal", **options)
    if family.size_is in ("exposure", "trials"):
        options[f"{family.size_is}_column"] = "size"
    likelihood = name if name in likelihoods.NAMED else type(family)()
    return getattr(mthol, f"{prefix}Regressor")(likelihood=likelihood, **options)
