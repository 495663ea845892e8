"""Equally weighted mixtures of normals, with one component for each posterior draw."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from mthol.arrays import Floats, Integers


class Latent(NamedTuple):
    """The latent values ``f`` of some rows: normal in each draw, which is the first axis."""

    #: ``(draws, rows)``, with a last axis for several latent functions.
    mean: Floats
    variance: Floats
    #: ``(draws, rows)``: the exposure, trials or noise. See `Likelihood.size_is`.
    size: Floats
    #: A factor on the log odds, from `Likelihood.sharpen`: one, or one for each row.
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
    # The mixture's quantile lies between the least and the greatest of its components'.
    quantiles = means + ndtri(probability) * scales
    low, high = quantiles.min(0), quantiles.max(0)
    width = np.sqrt((scales**2).mean(0) + means.var(0))
    x = np.clip(means.mean(0) + ndtri(probability) * width, low, high)
    for _ in range(100):
        z = (x - means) / scales
        excess = ndtr(z).mean(0) - probability
        moving = (np.abs(excess) > 1e-7) & (high - low > 1e-12 * np.abs(x))
        if not moving.any():
            break
        low = np.where(excess < 0, x, low)
        high = np.where(excess < 0, high, x)
        density = (np.exp(-(z**2) / 2) / scales).mean(0) / np.sqrt(2 * np.pi)
        newton = x - excess / np.maximum(density, 1e-300)
        trial = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
        x = np.where(moving, trial, x)
    return x
