"""Wald's F test of each term, with Satterthwaite's degrees of freedom.

A test must hold its level whatever the variances are, so it takes them from the rows alone, and not
from their priors. It starts at the mode, where a contrast has the variance ``v``. With ``g`` and
``A`` the evidence's gradient and average information in the scales, let

    δ = ∇log vᵀ A⁻¹ g,     ν = 2 / (∇log vᵀ A⁻¹ ∇log v)

In a stratum with ``n`` degrees of freedom and the mean square ``M``, ``δ = 1 - v / M`` and
``ν = n M / v``. So the variance ``v / (1 - δ)`` with ``ν (1 - δ)`` degrees of freedom gives the
exact test of a balanced design, and a step of REML towards that of any other.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import block_diag

from mthol.arrays import Floats
from mthol.linear.gaussian.solve import Solved
from mthol.linear.hypotheses import Hypothesis
from mthol.linear.labels import EffectLabels
from mthol.linear.scales.evidence import ScalesMode

#: The most inputs that a fit makes tests of, since each costs a solve.
MOST_TESTED_INPUTS = 300
# Directions of the scales with a smaller share of the information are redundant.
_LEAST_INFORMATION = 1e-9
# With more degrees of freedom than these, a variance is as good as known.
_MOST_FREEDOM = 1e4
# One step is not to be trusted further than this.
_LEAST_FACTOR = 0.1


class JointTests(NamedTuple):
    names: list[str]
    #: ``(terms, 3)``: each one's statistic, and its two degrees of freedom.
    values: Floats

    def table(self) -> pd.DataFrame:
        statistic, numerator, denominator = self.values.T
        p = stats.f.sf(statistic, numerator, np.minimum(denominator, 1e12))
        columns = {"F": statistic, "num df": numerator, "den df": denominator, "p": p}
        return pd.DataFrame(columns, self.names)


def _variance_step(mode: ScalesMode, solved: Solved, contrasts: Floats) -> tuple[float, float]:
    """For contrasts of unit variance: the factor on their precision, and its degrees of freedom.

    Under a link the sites are only an approximation, so the scales stay at their mode.
    """
    function, factor = mode.functions[0], 1.0
    evidence = function.evidence
    gradient, directions = evidence.variance_gradient(solved, contrasts, mode.learned_share)
    gradient /= len(contrasts)
    if mode.problem.likelihood.is_conjugate and mode.preset.rules.variance_step:
        information = directions.T @ evidence.curvature @ directions
        inverse = np.linalg.pinv(information, _LEAST_INFORMATION, hermitian=True)
        response = directions @ inverse @ directions.T @ gradient
        factor = max(1 - float(response @ evidence.gradient), _LEAST_FACTOR)
    else:
        response = function.curvature.covariance @ gradient
    variance = float(response @ gradient) / factor
    return factor, max(2 / variance, 1.0) if variance > 2 / _MOST_FREEDOM else np.inf


def _test(
    mode: ScalesMode, solutions: list[Solved], root: Floats, hypothesis: Hypothesis
) -> tuple[float, float, float]:
    """A shrunk effect counts as the share of it that the rows resolve."""
    contrasts = hypothesis.whitened(root)
    estimate = contrasts @ np.concatenate([x.hierarchy.population for x in solutions])
    # A flat slope's scale is 1, and its prior's size is in the basis.
    scales = np.concatenate([x.scales.shared for x in solutions])
    is_shrunk = np.tile(
        np.isin(np.arange(len(scales) // len(solutions)), mode.terms.scaled_inputs), len(solutions)
    ) & (scales != 1)
    of_shrunk = hypothesis.rows[(hypothesis.rows != 0) @ is_shrunk]
    open_shares = ((of_shrunk @ root) ** 2).sum(1) / (of_shrunk**2 @ scales**2)
    numerator = max(len(contrasts) - open_shares.sum(), 1.0)
    flat = contrasts[: len(contrasts) - len(of_shrunk)]
    factor, denominator = 1.0, np.inf
    if len(solutions) == 1 and len(flat):
        factor, denominator = _variance_step(mode, solutions[0], flat)
    return factor * estimate @ estimate / numerator, numerator, denominator


def joint_tests(
    mode: ScalesMode, solutions: list[Solved], labels: EffectLabels
) -> JointTests | None:
    """The ``solutions`` are each latent function's, with the effects that a table quotes."""
    if mode.problem.num_inputs > MOST_TESTED_INPUTS:
        return None
    hypotheses = [hypothesis for hypothesis in labels.hypotheses() if len(hypothesis.rows)]
    if len(solutions) > 1:
        hypotheses = [hypothesis.of_classes(len(solutions)) for hypothesis in hypotheses]
    root = block_diag(*(solved.hierarchy.population_root for solved in solutions))
    if mode.parameter_errors is not None:
        root = np.hstack([root, mode.parameter_errors.of_population])
    values = [_test(mode, solutions, root, hypothesis) for hypothesis in hypotheses]
    return JointTests([hypothesis.name for hypothesis in hypotheses], np.reshape(values, (-1, 3)))
