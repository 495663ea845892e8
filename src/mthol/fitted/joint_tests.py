"""Wald's test that a term has no effect, from the posterior of the population's effects.

Under a flat prior that posterior is a mixture of normals over the scales, which is about Student's.
Its degrees of freedom are those of the gamma with the precision's mean and variance, as are
Satterthwaite's. `docs/formulas.md` has the tests' calibration.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.linalg import block_diag

from mthol.arrays import Floats, Mask

_COLUMNS = ["F", "num df", "den df", "p"]
# A variance that is this well known is as good as exact.
_MOST_FREEDOM = 1e5
# A direction with a smaller share of the largest variance is rounding error.
_LEAST_SHARE = 1e-13


def _freedom(precisions: Floats) -> Floats:
    """From each point's precision over their mean, along a first axis."""
    return np.asarray(2 / np.maximum(precisions.var(0), 2 / _MOST_FREEDOM))


class Hypothesis(NamedTuple):
    """That ``rows`` times the standardised effects are 0."""

    name: str
    rows: Floats
    #: Those of the terms that contain this one. They are held at 0, which makes a test of type II.
    relatives: Floats
    #: The rows whose effects are shrunk, and so count as less than one each. They come last.
    is_shrunk: Mask | None = None

    def of_classes(self, count: int) -> "Hypothesis":
        """For the effects of so many latent functions, side by side: each against the first."""
        against_first = np.eye(count)[1:] - np.eye(count)[0]
        is_shrunk = None if self.is_shrunk is None else np.tile(self.is_shrunk, count - 1)
        rows, relatives = (np.kron(against_first, x) for x in (self.rows, self.relatives))
        return Hypothesis(self.name, rows, relatives, is_shrunk)

    def whitened(self, covariance: Floats) -> Floats:
        """Combinations that are independent with unit variance, and so of the relatives too."""
        both = np.vstack([self.relatives, self.rows])
        root = np.linalg.cholesky(both @ covariance @ both.T)
        return np.linalg.solve(root, both)[len(self.relatives) :]

    def freedom(self, covariance: Floats, prior_variances: Floats) -> float:
        """The numerator's: 1 for each flat effect, and what the rows resolve of each other."""
        if self.is_shrunk is None:
            return float(len(self.rows))
        shrunk = self.rows[self.is_shrunk]
        open_shares = (shrunk @ covariance * shrunk).sum(1) / (shrunk**2 @ prior_variances)
        return float(len(self.rows) - open_shares.sum())


class NormalMixture(NamedTuple):
    """Equally likely normals about one mean."""

    mean: Floats
    #: ``(points, effects, effects)``.
    covariances: Floats
    #: The mean over the points of each effect's prior variance.
    prior_variances: Floats

    @classmethod
    def side_by_side(cls, parts: list["NormalMixture"]) -> "NormalMixture":
        """Of several that are independent at each point."""
        means, covariances, prior_variances = zip(*parts, strict=True)
        joint = [block_diag(*at_point) for at_point in zip(*covariances, strict=True)]
        return cls(np.concatenate(means), np.array(joint), np.concatenate(prior_variances))

    def student_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """With Student's tails along each axis, which a few points of the mixture would cut short.

        The axes are uncorrelated, and part the directions whose precision is least known from those
        where it is best known. All of them share each draw's quantile of the chi-squared.
        """
        covariance = self.covariances.mean(0)
        spreads = np.sqrt(covariance.diagonal())
        inverse = np.divide(1, spreads, out=np.zeros_like(spreads), where=spreads > 0)
        values, vectors = np.linalg.eigh(covariance * np.outer(inverse, inverse))
        is_kept = values > _LEAST_SHARE * values.max()
        whitening = inverse[:, None] * vectors[:, is_kept] / np.sqrt(values[is_kept])
        precisions = np.linalg.inv(whitening.T @ self.covariances @ whitening)
        to_axes = np.linalg.inv(np.linalg.cholesky(precisions.mean(0)))
        excess = to_axes @ precisions @ to_axes.T - np.eye(len(to_axes))
        _, axes = np.linalg.eigh((excess @ excess).mean(0))
        freedom = _freedom((axes * (excess @ axes)).sum(1))
        root = covariance @ whitening @ to_axes.T @ axes

        half = (count + 1) // 2
        shares = (np.arange(half)[:, None] + 0.5) / half
        # Nearly equal degrees of freedom share their quantiles, which are slow to find.
        distinct, place = np.unique(np.exp(np.log(freedom).round(1)), return_inverse=True)
        stretches = np.sqrt(distinct / special.chdtri(distinct, shares))
        standard = rng.normal(size=(half, len(axes))) * stretches[:, place]
        return self.mean + np.vstack([standard, -standard])[:count] @ root.T

    def test(self, hypothesis: Hypothesis) -> list[float]:
        """A shrunk effect's variance follows its prior's, which is no error of the statistic."""
        covariance = self.covariances.mean(0)
        contrasts = flat = hypothesis.whitened(covariance)
        if hypothesis.is_shrunk is not None and hypothesis.is_shrunk.any():
            flat = contrasts[: max(np.count_nonzero(~hypothesis.is_shrunk), 1)]
        precisions = np.linalg.inv(flat @ self.covariances @ flat.T)
        precision = precisions.mean(0)
        of_flat, of_shrunk = np.split(contrasts @ self.mean, [len(flat)])
        numerator = max(hypothesis.freedom(covariance, self.prior_variances), 1.0)
        statistic = (of_flat @ precision @ of_flat + of_shrunk @ of_shrunk) / numerator
        # The statistic's mean under each point is in proportion to this.
        relative = np.linalg.solve(precision, precisions).trace(axis1=1, axis2=2) / len(flat)
        denominator = float(_freedom(relative))
        return [statistic, numerator, denominator, stats.f.sf(statistic, numerator, denominator)]


class Draws(NamedTuple):
    """``(draws, effects)``. The p-value is the share that lie further from their mean than 0 does."""

    values: Floats

    def test(self, hypothesis: Hypothesis) -> list[float]:
        white = self.values @ hypothesis.whitened(np.atleast_2d(np.cov(self.values.T))).T
        mean = white.mean(0)
        num_further = (((white - mean) ** 2).sum(1) >= mean @ mean).sum()
        count = len(mean)
        return [mean @ mean / count, count, np.nan, (num_further + 1) / (len(white) + 1)]


def table(hypotheses: Iterable[Hypothesis], posterior: NormalMixture | Draws) -> pd.DataFrame:
    """A term whose effects are all fixed at 0 has no row."""
    tests = {x.name: posterior.test(x) for x in hypotheses if len(x.rows)}
    return pd.DataFrame(list(tests.values()), list(tests), _COLUMNS, float)
