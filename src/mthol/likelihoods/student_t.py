"""Real targets with outliers."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import constraints, transforms
from scipy import special, stats

from mthol.arrays import Floats, Integers, rows_by_task
from mthol.likelihoods.base import Likelihood, is_number
from mthol.likelihoods.mixtures import Latent
from mthol.likelihoods.predictive import solved_quantiles

# A task with fewer rows is clipped by the median and the spread of all the rows.
_ROWS_FOR_A_SPREAD = 10


class StudentT(Likelihood):
    """``y = f + noise * t``, for Student's ``t``, with a noise for each task.

    Parameters
    ----------
    df : float or Distribution, optional
        The degrees of freedom: above 2, so that the variance is finite. If they are left out, they
        are learned: 2 plus a Gamma(2, 0.1) variable (the prior of Juárez and Steel, 2010).
    """

    df: ArrayLike | None = None
    size_is = "noise"
    latent_name = "target"

    def priors(self) -> dict[str, dist.Distribution]:
        shift = transforms.AffineTransform(2.0, 1.0, domain=constraints.positive)
        return {"df": dist.TransformedDistribution(dist.Gamma(2.0, 0.1), shift)}

    def require_valid(self) -> None:
        if self.is_fixed("df") and not (is_number(self.df) and np.asarray(self.df) > 2):
            raise ValueError(
                f"StudentT's df must be a finite number above 2, not {self.df!r}: at 2 or less the "
                "target has no standard deviation, and at 1 or less no mean. Use df=3.0 for very "
                "heavy tails, or leave df out to learn it."
            )

    def distribution(self, f: Array, size: Array) -> dist.Distribution:
        return dist.StudentT(self.df, f, size)

    def tamed(self, y: Floats, task: Integers) -> Floats:
        """Clipped at three robust deviations from the median: the task's, if it has the rows."""

        def clipped(values: Floats) -> Floats:
            reach = 3 * stats.median_abs_deviation(values, scale="normal") or np.inf
            return values.clip(np.median(values) - reach, np.median(values) + reach)

        tamed = clipped(y)
        for rows in rows_by_task(task):
            if len(rows) >= _ROWS_FOR_A_SPREAD:
                tamed[rows] = clipped(y[rows])
        return tamed

    def curvature(self, y: Array, f: Array, size: Array) -> Array:
        """The weights of iteratively reweighted least squares, scaled to Fisher's information.

        The true curvature is negative at an outlier.
        """
        df = jnp.asarray(self.df)
        return (df + 1) ** 2 / (df + 3) / (df * size**2 + (y - f) ** 2)

    def peak(self, y: Array, mean: Array, variance: Array, size: Array) -> tuple[Array, Array]:
        """Beside a mode near the normal's mean, there may be a narrow one at the target."""
        offset, width = super().peak(y, mean, variance, size)
        narrow = (size**2 < variance) & ((y - mean) ** 2 < 25 * variance)
        return jnp.where(narrow, y - mean, offset), jnp.where(narrow, size, width)

    def mean(self, f: Array, size: Array) -> Array:
        return f

    def draw(self, f: Floats, size: Floats, rng: np.random.Generator) -> Floats:
        return f + size * rng.standard_t(np.asarray(self.df), f.shape)

    def quantiles(self, latent: Latent, tails: Floats) -> Floats:
        def cdf(family: StudentT, y: Floats, f: Floats, size: Floats) -> Floats:
            return special.stdtr(family.df, (y - f) / size)

        return solved_quantiles(self, cdf, latent, tails, whole=False)

    def mean_quantiles(self, latent: Latent, tails: Floats) -> Floats:
        return latent.quantiles(tails)
