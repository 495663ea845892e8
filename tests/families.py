"""Every family, beside its density and its draws in SciPy's terms."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from scipy import special, stats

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
    "student_t": Case(likelihoods.StudentT(4.0), lambda y, f, s: stats.t.pdf(y, 4, f, s), 0.5),
    "ordinal": Case(likelihoods.Ordinal(4, 1, gaps=np.array([0.7, 1.5])), ordered),
    "categorical": Case(likelihoods.Categorical(3), softmax),
    "own": Case(
        ZeroInflatedPoisson(0.25),
        lambda y, f, s: 0.25 * (y == 0) + 0.75 * stats.poisson.pmf(y, s * np.exp(f)),
        3.0,
    ),
}
