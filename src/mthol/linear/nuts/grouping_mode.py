"""What the rows say of one grouping at the mode, and the coordinates that suit that."""

import numpy as np
from numpyro import handlers

from mthol.arrays import Floats, SiteValues
from mthol.linear.gaussian.solve import Factors
from mthol.linear.nuts.covariance import CovarianceChart
from mthol.linear.nuts.free import NormalEvidence
from mthol.linear.nuts.groupings import GroupingGeometry
from mthol.linear.priors import DF, matrix_shape
from mthol.linear.problem import Problem
from mthol.linear.terms import GroupEffects

# The rows pin the effects down if they explain this share of their variance in some direction.
_PINNED_DOWN = 0.85
# With fewer products than this, the centred form's conditionals take under a millisecond.
_CHEAP_PRODUCTS = 200_000
# Drawing each level given the earlier ones holds levels² x effects x inputs numbers.
_MOST_RELATED_NUMBERS = 5_000_000
# The covariance and the noise can make up for most of a move in one slope's scale.
_SCALE_EVIDENCE_SHARE = 0.25
# About the precision of the logarithm of the slopes' typical scale, once the degree can follow it.
_TYPICAL_SCALE_PRECISION = 4.0


def level_roots(factors: Factors) -> Floats:
    """``(levels, effects, rank)``: a root of the prior covariance of each level's effects."""
    sizes = np.linalg.norm(factors.mixing.reshape(len(factors.mixing), -1), axis=1)
    return sizes[:, None, None] * factors.loadings


class GroupingMode:
    """From the ``design`` of each level's effects, and the ``sites`` of the scales' priors.

    ``root`` is one of the mean covariance of a column of ``W``. Its columns are the directions in
    which the rows explain these ``shares`` of the variance, from the most to the least.
    ``information`` is Fisher's, on each ``log D_j`` at a fixed covariance.
    """

    def __init__(
        self, term: GroupEffects, factors: Factors, design: Floats, sites: SiteValues, degree: float
    ) -> None:
        self.term = term
        self.factors = factors
        self.design = design
        self.sites = sites
        self.degree = degree
        self.shape = matrix_shape(term.num_effects, term.num_levels)
        self.scales = np.asarray(handlers.substitute(term.scale_prior.sample, sites)(term.prefix))

        roots = level_roots(factors) / self.scales[:, None]
        covariances = roots @ roots.mT
        A = design * self.scales
        precisions = A.mT @ np.linalg.solve(np.eye(A.shape[1]) + A @ covariances @ A.mT, A)
        gains = covariances @ precisions
        signals = (gains * covariances).sum(-1)
        of_levels = gains.diagonal(0, 1, 2) ** 2 + precisions.diagonal(0, 1, 2) * signals
        self.information = of_levels.sum(0)

        root = np.transpose(np.linalg.qr(np.vstack(list(roots.mT)), mode="r")) / len(roots) ** 0.5
        shares, axes = np.linalg.eigh(root.T @ precisions.mean(0) @ root)
        self.shares = shares[::-1]
        self.root = root @ axes[:, ::-1]

    @property
    def _stiffness(self) -> float:
        """The precision that the prior of ``W`` gives one log scale, at given effects."""
        return (DF + min(self.shape) - 1) * self.degree**2

    def _suits_centering(self, problem: Problem) -> bool:
        """The noncentred form has a quicker gradient, but fails wherever the rows are precise.

        They can be so away from the mode, if the effects can fit them without noise.
        """
        levels, height, effects = self.design.shape
        if effects == 1 or levels * height**2 * effects < _CHEAP_PRODUCTS:
            return True
        fits_every_row = np.linalg.matrix_rank(self.design).sum() >= problem.rows.weight.sum()
        can_be_noiseless = fits_every_row and problem.likelihood.has_noise
        return bool(self.shares[0] > _PINNED_DOWN or can_be_noiseless)

    def _evidence(self, information: Floats) -> NormalEvidence:
        prior, name = self.term.scale_prior.slopes, f"{self.term.prefix}slope"
        if prior is None or f"{name}_logs" not in self.sites:
            return NormalEvidence()
        mean = np.log(self.sites[f"{name}_scale"]) + prior.shifts
        variance = self.sites[f"{name}_spread"] ** 2 + prior.shifts**2
        precision = _SCALE_EVIDENCE_SHARE * information[:-1]
        return NormalEvidence.at_mode(self.sites[f"{name}_logs"], precision, mean, variance)

    def _between_effects(self, plain: GroupingGeometry) -> GroupingGeometry:
        d, m = self.shape
        of_each = self.information / (self.information + self._stiffness)
        is_slope = np.arange(d) < d - 1
        common = np.outer(is_slope, is_slope) / (d - 1)
        total = self.information[is_slope].sum()
        of_common = total / (total + _TYPICAL_SCALE_PRECISION)
        information = m * np.outer(self.shares, self.shares)
        return plain._replace(
            evidence=self._evidence(of_each * self._stiffness),
            held=of_each[:, None] * (np.eye(d) - common) + of_common * common,
            chart=CovarianceChart.about(self.root, self.degree, self.shares.mean(), information),
        )

    def _between_levels(self, plain: GroupingGeometry) -> GroupingGeometry:
        m, mixing = self.term.num_levels, self.factors.mixing
        root = mixing if self.factors.relates_levels else np.diag(mixing)
        root = root * np.sqrt(m * (self.root**2).sum(1).mean() / (root**2).sum())
        # The population can make up for the levels' mean, so that axis is the least known.
        root = root @ np.linalg.svd(np.linalg.solve(root, np.ones((m, 1))))[0][:, ::-1]
        total = self.information.sum()
        information = np.full((m, m), self.shares @ self.shares)
        return plain._replace(
            held=total / (total + m * self._stiffness) * np.eye(self.term.num_effects),
            chart=CovarianceChart.about(root, self.degree, self.shares.mean(), information),
        )

    def geometry(self, parameterization: str, problem: Problem) -> GroupingGeometry:
        is_centered = parameterization == "centered"
        if parameterization == "auto":
            is_centered = self._suits_centering(problem)
        log_row_sizes = np.log((self.root**2).sum(1)) / 2
        evidence = self._evidence(self.information)
        plain = GroupingGeometry(is_centered, self.scales, log_row_sizes, evidence)
        d, m = self.shape
        if not is_centered or self.term.num_effects == 1:
            return plain
        if d < m:
            return self._between_effects(plain)
        is_small = m**2 * d * problem.num_inputs <= _MOST_RELATED_NUMBERS
        return self._between_levels(plain) if is_small else plain
