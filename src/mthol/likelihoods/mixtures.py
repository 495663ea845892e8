"""Equally weighted mixtures of normals, with one component for each posterior draw."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from mthol.arrays import Floats, Integers


class Latent(NamedTuple):
    """The latent values of some rows: normal in each draw, which is the first axis.

    ``mean`` and ``variance`` are ``(draws, rows)``, with a last axis for several latent functions.
    ``size`` is ``(draws, rows)``: see `Likelihood`. ``sharpness`` is from `Likelihood.sharpen`.
    """

    mean: Floats
    variance: Floats
    size: Floats
    sharpness: Floats | float = 1.0

    def take(self, rows: Integers) -> "Latent":
        sharpness = np.take(self.sharpness, rows) if np.ndim(self.sharpness) else self.sharpness
        return Latent(self.mean[:, rows], self.variance[:, rows], self.size[:, rows], sharpness)

    def quantiles(self, tails: Floats) -> Floats:
        """``(tails, rows)`` quantiles of the mixture."""
        return np.array([mixture_quantile(self.mean, np.sqrt(self.variance), p) for p in tails])


def spaced(available: int, wanted: int, repeat: bool = False) -> Integers:
    """Evenly spaced positions among the draws; more than there are only if ``repeat``."""
    count = wanted if repeat else min(wanted, available)
    return np.arange(count) * available // count


def mixture_quantile(means: Floats, scales: Floats, probability: float) -> Floats:
    """A quantile for each column of ``(draws, n)`` means, by Newton steps inside a bracket."""
    # A slight blur gives draws without noise a distribution function that can be inverted.
    scales = np.broadcast_to(np.maximum(scales, 0.02 * means.std(0) + 1e-100), means.shape)
    each = means + ndtri(probability) * scales
    low, high = each.min(0), each.max(0)
    width = np.sqrt((scales**2).mean(0) + means.var(0))
    x = np.clip(means.mean(0) + ndtri(probability) * width, low, high)
    for _ in range(100):
        z = (x - means) / scales
        excess = ndtr(z).mean(0) - probability
        moving = (np.abs(excess) > 1e-7) & (high - low > 1e-12 * np.abs(x))
        if not moving.any():
            break
        low, high = np.where(excess < 0, x, low), np.where(excess < 0, high, x)
        density = (np.exp(-(z**2) / 2) / scales).mean(0) / np.sqrt(2 * np.pi)
        newton = x - excess / np.maximum(density, 1e-300)
        x = np.where(
            moving, np.where((low < newton) & (newton < high), newton, (low + high) / 2), x
        )
    return x
