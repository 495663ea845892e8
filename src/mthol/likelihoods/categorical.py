"""More than two classes, in no order."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from scipy.special import log_softmax, logsumexp

from mthol.arrays import Floats
from mthol.likelihoods import predictive
from mthol.likelihoods.classes import Classes
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.quadrature import normal_points
from mthol.programs import program
from mthol.trees import static

# Quasi-random points, over which the latent values are integrated out.
_POINTS = 256


def _at_points(mean: Array, variance: Array) -> Array:
    z = np.expand_dims(normal_points(_POINTS, mean.shape[-1]), tuple(range(1, mean.ndim)))
    return mean + z * jnp.sqrt(variance)


@program()
def _log_chances(mean: Array, variance: Array) -> Array:
    """``(1, rows, classes)``, over the draws and the points."""
    log_totals = jax.nn.logsumexp(jax.nn.log_softmax(_at_points(mean, variance)), (0, 1))
    return jax.nn.log_softmax(log_totals)[None]


class Categorical(Classes):
    """The softmax of one latent function for each class. No class is a reference.

    A normal approximation takes the classes' latent values to be independent.
    """

    num_classes: int = static()
    most_curvature = 0.25

    @property
    def count(self) -> int:
        return self.num_classes

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.num_classes,)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.Categorical(logits=f)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        logs = np.log(np.bincount(y.astype(int), weight, self.num_classes) + 0.5)
        return logs - logs.mean()

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        return (jax.nn.log_softmax(f) * (y[..., None] == jnp.arange(self.num_classes))).sum(-1)

    def curvature(self, y: Array, f: Array, size: Array) -> Array:
        """The Hessian's diagonal."""
        chance = jax.nn.softmax(f)
        return chance * (1 - chance) + 1e-9

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array:
        log_probs = self.log_prob(y, _at_points(mean, variance), size)
        return jax.nn.logsumexp(log_probs, 0) - np.log(_POINTS)

    def scores(self, latent: Latent) -> Floats:
        """One pass over the points serves all the classes."""
        if not latent.variance.any():
            return log_softmax(logsumexp(log_softmax(latent.mean, -1), 0), -1)
        cost = _POINTS * self.num_classes
        return predictive.by_rows(_log_chances, latent.mean, latent.variance, cost=cost)[0]

    def centered(self, f: Array) -> Array:
        return f - f.mean(-1, keepdims=True)
