"""Ordered classes."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.nn import sigmoid
from jax.typing import ArrayLike

from mthol.likelihoods.bernoulli import LINKS, require_link
from mthol.likelihoods.classes import Classes
from mthol.trees import static

# Stands for an infinite cut point, at which derivatives would be NaN.
_FAR = 1e3


class Ordinal(Classes):
    """The cumulative model, ``P(y <= k) = link(cutpoints[k] - f)``.

    The cut point at position ``anchor`` is 0, since the intercept takes its place. The ``gaps``
    between the cut points are LogNormal(0, 1), so a class that no row has keeps a small chance.
    """

    num_classes: int = static()
    anchor: int = static(default=0)
    link: str = static(default="logit")
    gaps: ArrayLike | None = None

    def __post_init__(self) -> None:
        require_link(self.link)

    @property
    def count(self) -> int:
        return self.num_classes

    @property
    def cutpoints(self) -> Array:
        gaps = jnp.asarray(self.gaps)
        points = jnp.cumsum(jnp.insert(gaps, 0, 0.0, axis=-1), axis=-1)
        return points - points[..., self.anchor, None]

    def priors(self) -> dict[str, dist.Distribution]:
        return {"gaps": dist.LogNormal(np.zeros(self.num_classes - 2), 1.0)}

    def _between(self, low: Array, high: Array) -> Array:
        """``log(link(high) - link(low))``, taken in the tail where it does not cancel."""
        log_link = LINKS[self.link]
        flip = low + high > 0
        upper = log_link(jnp.where(flip, -low, high))
        lower = log_link(jnp.where(flip, -high, low))
        return upper + jnp.log(-jnp.expm1(lower - upper))

    def _edges(self) -> Array:
        """The cut points, with one at either infinity."""
        ends = self.cutpoints[..., :1] * 0 + _FAR
        return jnp.concatenate([-ends, self.cutpoints, ends], -1)

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        edges = self._edges() - f[..., None]
        return dist.Categorical(logits=self._between(edges[..., :-1], edges[..., 1:]))

    def mean(self, f: Array, size: Array) -> Array:
        """For the logit, a product that neither cancels nor takes logarithms."""
        if self.link != "logit":
            return super().mean(f, size)
        edges = self._edges()
        below_top = sigmoid(edges[..., 1:] - f[..., None])
        above_bottom = sigmoid(f[..., None] - edges[..., :-1])
        return below_top * above_bottom * -jnp.expm1(-jnp.diff(edges))

    def log_prob(self, y: Array, f: Array, size: Array) -> Array:
        edges = self._edges()
        one_hot = y[..., None] == jnp.arange(self.num_classes)
        low = (one_hot * edges[..., :-1]).sum(-1) - f
        high = (one_hot * edges[..., 1:]).sum(-1) - f
        return self._between(low, high)
