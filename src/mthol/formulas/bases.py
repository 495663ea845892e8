"""Polynomials and splines of one input, as plain data that a saved model can hold."""

from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.interpolate import BSpline

from mthol.arrays import Floats

# A direction of a smooth with less than this share of the first one's variance is rounding error.
_LEAST_SHARE = 1e-12


class SplineBasis(NamedTuple):
    """Functions that are B-splines times ``coefficients``, with a column for each."""

    knots: Floats
    degree: int
    coefficients: Floats
    #: Whether they go on as straight lines beyond the knots, and not as polynomials.
    has_straight_ends: bool = False

    @classmethod
    def of_splines(cls, breaks: Floats, degree: int) -> Self:
        knots = np.pad(breaks, degree, mode="edge")
        return cls(knots, degree, np.eye(len(knots) - degree - 1))

    def at(self, x: Floats, derivative: int = 0) -> Floats:
        spline = BSpline(self.knots, self.coefficients, self.degree)
        if not self.has_straight_ends:
            return np.asarray(spline(x, derivative))
        inside = x.clip(self.knots[0], self.knots[-1])
        return spline(inside, derivative) + (x - inside)[:, None] * spline(inside, derivative + 1)

    def times(self, matrix: Floats) -> Self:
        return self._replace(coefficients=self.coefficients @ matrix)

    def natural(self) -> Self:
        """The combinations of these cubic splines that do not bend at either end."""
        bends = self.at(self.knots[[0, -1]], 2)
        rotation = np.linalg.qr(bends.T, mode="complete").Q
        return self.times(rotation[:, 2:])._replace(has_straight_ends=True)


def _breaks(x: Floats, count: int) -> Floats:
    """At evenly spaced quantiles; of the distinct values, if ties would make any of them meet."""
    shares = np.linspace(0, 1, count)
    breaks = np.quantile(x, shares)
    return breaks if np.diff(breaks).all() else np.quantile(np.unique(x), shares)


def line(x: Floats, centre: float, scale: float) -> SplineBasis:
    ends = np.array([x.min(), x.max()])
    return SplineBasis.of_splines(ends, 1).times((ends[:, None] - centre) / scale)


def orthogonal_polynomials(x: Floats, degree: int) -> SplineBasis:
    """As R's ``poly``: columns of length 1 over these values, at right angles to a constant."""
    bernstein = SplineBasis.of_splines(_breaks(x, 2), degree)
    standard = 2 * (x - x.min()) / np.ptp(x) - 1
    Q, R = np.linalg.qr(np.polynomial.legendre.legvander(standard, degree))
    columns = (Q * np.sign(R.diagonal()))[:, 1:]
    return bernstein.times(np.linalg.lstsq(bernstein.at(x), columns)[0])


def b_splines(x: Floats, count: int, degree: int) -> SplineBasis:
    """As R's ``bs``, which leaves the first one to the intercept."""
    splines = SplineBasis.of_splines(_breaks(x, count - degree + 2), degree)
    return splines._replace(coefficients=splines.coefficients[:, 1:])


def natural_splines(x: Floats, count: int) -> SplineBasis:
    """As R's ``ns``."""
    return b_splines(x, count + 2, 3).natural()


def wiggles(x: Floats, num_knots: int) -> SplineBasis:
    """The curves of a cubic smoothing spline beyond a line, from the smoothest on.

    They are Demmler and Reinsch's: uncorrelated over these values, with each other and with a line,
    and with a roughness ``∫ f''²`` that is their coefficients' sum of squares. So independent
    normal coefficients give the spline's own prior. The first has a variance of 1.
    """
    breaks = np.quantile(np.unique(x), np.linspace(0, 1, num_knots))
    splines = SplineBasis.of_splines(breaks, 3)
    # Gauss's two-point rule is exact here, since a second derivative is straight between knots.
    half_widths = np.diff(breaks)[:, None] / 2
    nodes = breaks[:-1, None] + half_widths * (1 + np.array([-1, 1]) / 3**0.5)
    splines = splines.natural()
    bends = splines.at(nodes.ravel(), 2) * np.sqrt(half_widths).repeat(2)[:, None]
    _, sizes, directions = np.linalg.svd(bends)
    curves = splines.times(directions[:-2].T / sizes[:-2])

    lines = np.column_stack([np.ones(len(x)), (x - x.mean()) / x.std()])
    values = curves.at(x)
    trend = np.linalg.lstsq(lines, values)[0]
    _, spreads, rotation = scipy.linalg.svd(values - lines @ trend, full_matrices=False)
    # A line's B-spline coefficients are its values at the means of the knots.
    sites = np.convolve(splines.knots[1:-1], np.ones(3) / 3, mode="valid")
    of_trend = trend[0] + np.outer((sites - x.mean()) / x.std(), trend[1])
    curves = curves._replace(coefficients=curves.coefficients - of_trend)
    curves = curves.times(rotation[spreads**2 > _LEAST_SHARE * spreads[0] ** 2].T)
    signs = np.where(curves.at(breaks[-1:])[0] < 0, -1.0, 1.0)
    return curves.times(np.diag(signs * len(x) ** 0.5 / spreads[0]))
