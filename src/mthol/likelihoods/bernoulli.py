"""Two classes."""

from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.optimize
import scipy.special
from jax import Array
from scipy.special import expit, log_expit, logit, logsumexp, ndtr, ndtri
from scipy.stats import kstwobign

from mthol.arrays import Floats
from mthol.likelihoods.classes import Classes
from mthol.likelihoods.mixtures import Latent
from mthol.trees import AnyArray, static

# A logistic variable is a normal one scaled by twice a Kolmogorov variable. A quadrature over that
# scale makes the logistic function a mixture of probits, whose normal integrals are closed.
_SCALES = np.geomspace(0.6, 7.0, 12)
_WEIGHTS = scipy.special.softmax(np.log(kstwobign.pdf(_SCALES / 2) * _SCALES))
# Beyond this many standard deviations of the widest probit, only its tail counts.
_FURTHEST = 10.0
#: The logarithm of each link's distribution function.
LINKS: dict[str, Callable[[Array], Array]] = {
    "logit": jax.nn.log_sigmoid,
    "probit": jax.scipy.special.log_ndtr,
}


def require_link(link: object) -> None:
    if not isinstance(link, str) or link not in LINKS:
        raise ValueError(f"link must be 'logit' or 'probit', not {link!r}.")


class Bernoulli(Classes):
    """``y = 1`` with the probability ``sigmoid(f)``, or ``Φ(f)`` under the probit link.

    As in scikit-learn, its scores and intervals are of the second class alone.
    """

    link: str = static(default="logit")
    mean_decides = True

    def __post_init__(self) -> None:
        require_link(self.link)

    @property
    def count(self) -> int:
        return 2

    @property
    def latent_scale(self) -> float:
        return 5.0 if self.link == "logit" else 3.0

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        log_odds = f if self.link == "logit" else LINKS[self.link](f) - LINKS[self.link](-f)
        return dist.Bernoulli(logits=log_odds)

    def level(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return (logit if self.link == "logit" else ndtri)((weight @ y + 1) / (weight.sum() + 2))

    def origin(self, y: Floats, weight: Floats, size: Floats) -> Floats:
        return np.zeros(())

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        return LINKS[self.link]((2 * y - 1) * f)

    def _log_chance(
        self, mean: AnyArray, variance: AnyArray, xp: ModuleType, special: ModuleType
    ) -> Array:
        """``log E[P(y = 1)]``, by NumPy and SciPy's special functions, or by JAX's."""
        if self.link == "probit":
            return special.log_ndtr(mean / (variance + 1) ** 0.5)
        # Summing the probabilities is far quicker than summing their logarithms. Further out they
        # would underflow, and the widest one's normal tail is all that is left.
        widest = variance + float(_SCALES[-1]) ** 2
        near = xp.maximum(mean, -_FURTHEST * widest**0.5)
        scales, weights = (xp.asarray(x, near.dtype) for x in (_SCALES, _WEIGHTS))
        z = near[..., None] / xp.sqrt(2 * (variance[..., None] + scales**2))
        total = (weights * special.erfc(-z)).sum(-1)
        return xp.log(total / 2) - (mean - near) * (mean + near) / (2 * widest)

    def log_mass(self, y: Array, mean: Array, variance: Array, size: Array) -> Array:
        return self._log_chance((2 * y - 1) * mean, variance, jnp, jax.scipy.special)

    def first_sites(self, y: Array) -> tuple[Array, Array]:
        """The logistic likelihood's expansion at ``f = 0``."""
        return jnp.full(y.shape, 0.25), y - 0.5

    def sharpen(self, y: Floats, weight: Floats, left_out: Latent) -> tuple[float, float]:
        """Where the classes form separate clusters, the logistic model is too timid.

        The sharpness multiplies the log odds, and has the prior LogNormal(0, 0.5).
        """
        margins = (2 * y - 1) * self.scores(left_out)

        def loss(log_sharpness: float) -> float:
            return float(2 * log_sharpness**2 - weight @ log_expit(np.exp(log_sharpness) * margins))

        best = scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), options={"xatol": 1e-9})
        return best.fun, float(np.exp(best.x))

    def _log_odds(self, latent: Latent) -> Floats:
        """The log odds under each draw."""
        log_odds = np.array(latent.mean)
        # Under the logit link, a latent value that is known is the log odds itself.
        unsure = (latent.variance > 1e-8) | (self.link != "logit")
        for i in np.flatnonzero(unsure.any(1)):
            rows = unsure[i]
            signed_means = np.outer([1, -1], log_odds[i, rows])
            variance = latent.variance[i, rows]
            log_one, log_zero = self._log_chance(signed_means, variance, np, scipy.special)
            log_odds[i, rows] = log_one - log_zero
        return log_odds

    def scores(self, latent: Latent) -> Floats:
        """The log odds of the second class."""
        log_odds = self._log_odds(latent)
        return latent.sharpness * (
            logsumexp(log_expit(log_odds), 0) - logsumexp(log_expit(-log_odds), 0)
        )

    def chances(self, scores: Floats) -> Floats:
        return expit(scores)

    def probabilities(self, scores: Floats) -> Floats:
        """Of both classes; but for a wide table, of the second in each task."""
        return expit(scores if scores.ndim == 2 else np.column_stack([-scores, scores]))

    def likeliest(self, scores: Floats) -> np.ndarray:
        return (scores > 0).astype(int)

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return np.asarray((rng.logistic if self.link == "logit" else rng.normal)(f) > 0, float)

    def log_probs(self, y: Floats, f: Floats, size: Floats) -> Floats:
        return (log_expit if self.link == "logit" else scipy.special.log_ndtr)((2 * y - 1) * f)

    def log_masses(self, y: Floats, latent: Latent) -> Floats:
        return log_expit((2 * y - 1) * latent.sharpness * self._log_odds(latent))

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return (expit if self.link == "logit" else ndtr)(latent.sharpness * latent.quantiles(tails))
