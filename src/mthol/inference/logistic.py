"""Gaussian integrals of the logistic function, and expectation propagation with them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_expit, log_ndtr, logsumexp

from mthol.linalg.quadrature import PROBIT_LOG_WEIGHTS, PROBIT_SCALES
from mthol.linear.two_level import Floats


def _components(mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    width = np.sqrt(variance[..., None] + PROBIT_SCALES**2)
    z = mean[..., None] / width
    return z, width, PROBIT_LOG_WEIGHTS + log_ndtr(z)


def expected_log_odds(mean: Floats, variance: Floats) -> Floats:
    """The logit of ``E[sigmoid(f)]``, for a normal ``f``."""
    above, below = (logsumexp(_components(f, variance)[2], axis=-1) for f in (mean, -mean))
    return above - below


def mixture_log_odds(means: Floats, variance: Floats) -> Floats:
    """The same for a mixture over the first axis of ``means``."""
    odds = expected_log_odds(means, variance) if variance.max() > 1e-8 else means
    return logsumexp(log_expit(odds), axis=0) - logsumexp(log_expit(-odds), axis=0)


def link_log_odds(means: Floats, variances: Floats, link: str) -> Floats:
    """The same under the logit or the probit link, with a variance for each draw."""
    if link == "logit":
        odds = np.array([expected_log_odds(*draw) for draw in zip(means, variances, strict=True)])
        return mixture_log_odds(odds, np.zeros(1))
    z = means / np.sqrt(1 + variances)
    return logsumexp(log_ndtr(z), axis=0) - logsumexp(log_ndtr(-z), axis=0)


def sample_labels(f: Floats, link: str, rng: np.random.Generator) -> NDArray[np.intp]:
    """Classes, as 0 and 1, at these latent values."""
    return ((rng.logistic if link == "logit" else rng.normal)(f) > 0).astype(np.intp)


class Sites(NamedTuple):
    """Each row's likelihood, replaced by ``exp(shift f - precision f² / 2)``."""

    precision: Floats
    shift: Floats

    @classmethod
    def start(cls, y: Floats) -> Self:
        """The expansion at ``f = 0``."""
        return cls(np.full(len(y), 0.25), y - 0.5)

    def cavity(self, weight: Floats, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Each row's marginal without its own site: a leave-one-out prediction."""
        own = np.minimum(weight, 1.0)
        rest = np.maximum(1 - own * self.precision * variance, 1e-12)
        return (mean - own * self.shift * variance) / rest, variance / rest

    def step(self, y: Floats, mean: Floats, variance: Floats) -> Self:
        """Move every site part of the way to matching its row's moments, given its `cavity`."""
        sign = 2 * y - 1
        z, width, terms = _components(sign * mean, variance)
        log_mass = logsumexp(terms, axis=-1, keepdims=True)
        density = np.exp(PROBIT_LOG_WEIGHTS - z**2 / 2 - log_mass) / (np.sqrt(2 * np.pi) * width)
        slope = sign * density.sum(-1)
        curvature = np.maximum(slope**2 + (density * z / width).sum(-1), 1e-12)
        kept = np.maximum(1 - curvature * variance, 1e-12)
        target = curvature / kept, (slope + curvature * mean) / kept
        return type(self)(*(old + 0.6 * (new - old) for old, new in zip(self, target, strict=True)))
