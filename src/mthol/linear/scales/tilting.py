"""Quadrature along one standard normal coordinate ``t`` of the posterior that the sites give.

A row *tilts* the density of ``t`` by the mean of its likelihood over its site, given ``t``.
"""

from typing import NamedTuple, Self

import numpy as np

from mthol.approximate.latent import Marginals
from mthol.arrays import Floats, Integers
from mthol.likelihoods import Likelihood
from mthol.linear.gaussian.resolution import slices
from mthol.linear.problem import Problem

#: The trapezoid rule in ``asinh(t / 2)``: fine at a likelihood's edge, and out to the prior's tail.
NODES = 2 * np.sinh(np.linspace(-1.9, 1.9, 20))
_LOG_WEIGHTS = np.log(4 + NODES**2) / 2 - NODES**2 / 2
# The nodes cannot show a density that is narrower than their spacing.
_LEAST_VARIANCE = np.diff(NODES).min() ** 2
# Gauss and Hermite's rule, for the part of a row's latent value that ``t`` leaves open.
_RESIDUAL_NODES = 3**0.5 * np.array([-1.0, 0.0, 1.0])
_RESIDUAL_WEIGHTS = np.array([1.0, 4.0, 1.0]) / 6
# That part's variance divides a difference of logarithms, so it stays clear of their rounding.
_LEAST_RESIDUAL_VARIANCE = 1e-6


class Tilts(NamedTuple):
    """``(rows, nodes)`` values."""

    logarithms: Floats
    #: Their first and second derivatives in each row's latent mean.
    gradients: Floats
    second_derivatives: Floats


class SiteRows(NamedTuple):
    """Each row's likelihood, its site, and its latent value's posterior under all the sites."""

    problem: Problem
    #: With its parameters at their present values.
    likelihood: Likelihood
    precision: Floats
    pseudo_targets: Floats
    marginals: Marginals

    def _tilts(self, rows: Integers, slopes: Floats) -> Tilts:
        observed = self.problem.rows.without_inputs().take(rows)
        open_variance = np.asarray(self.marginals.variance)[rows] - slopes**2
        spread = np.sqrt(np.maximum(open_variance, _LEAST_RESIDUAL_VARIANCE))
        f = np.asarray(self.marginals.mean)[rows] + np.outer(NODES, slopes)
        f = (f + _RESIDUAL_NODES[:, None, None] * spread).reshape(-1, len(rows))
        size = np.broadcast_to(observed.size, f.shape)
        origins = self.problem.origins(observed)
        log_likelihoods = self.likelihood.log_probs(observed.y, origins + f, size)
        log_sites = self.precision[rows] * f * (self.pseudo_targets[rows] - f / 2)
        # A likelihood that underflows at all of a row's nodes would leave no ratio between them.
        log_ratios = np.fmax(log_likelihoods - log_sites, -1e100).reshape(3, len(NODES), -1).T
        highest = log_ratios.max(-1)
        ratios = np.exp(log_ratios - highest[..., None])
        mean_ratios = ratios @ _RESIDUAL_WEIGHTS
        # By Stein's lemma, the derivatives follow from the residual's tilted mean and variance.
        mean = ratios @ (_RESIDUAL_WEIGHTS * _RESIDUAL_NODES) / mean_ratios
        variance = ratios @ (_RESIDUAL_WEIGHTS * _RESIDUAL_NODES**2) / mean_ratios - mean**2
        spread = spread[:, None]
        return Tilts(highest + np.log(mean_ratios), mean / spread, (variance - 1) / spread**2)

    def tilts(self, rows: Integers, slopes: Floats) -> Tilts:
        """Of these rows, whose latent values have these covariances with ``t``."""
        blocks = slices(len(rows), len(NODES) * len(_RESIDUAL_NODES))
        parts = [self._tilts(rows[some], slopes[some]) for some in blocks]
        return Tilts(*map(np.vstack, zip(*parts, strict=True)))


class Tilted(NamedTuple):
    """Several distributions of ``t``."""

    #: ``(distributions, nodes)``.
    masses: Floats

    @classmethod
    def by(cls, log_tilts: Floats) -> Self:
        log_masses = log_tilts + _LOG_WEIGHTS
        masses = np.exp(log_masses - log_masses.max(1, keepdims=True))
        return cls(masses / masses.sum(1, keepdims=True))

    def take(self, chosen: Integers) -> Self:
        return type(self)(self.masses[chosen])

    def mean(self, values: Floats) -> Floats:
        """Of values at the nodes, which are each distribution's own or common to all."""
        return np.einsum("...k,...k->...", self.masses, values)

    def covariance(self, first: Floats, second: Floats) -> Floats:
        return self.mean(first * second) - self.mean(first) * self.mean(second)

    @property
    def precision(self) -> Floats:
        return 1 / np.maximum(self.covariance(NODES, NODES), _LEAST_VARIANCE)
