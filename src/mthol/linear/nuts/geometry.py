"""The shape of the posterior near the mode, by which `coordinates` steers the sampler."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro import handlers

from mthol.arrays import Floats, SiteValues
from mthol.linear.gaussian.solve import Factors
from mthol.linear.nuts.compression import LevelRows, NormalRows, TaskRows
from mthol.linear.nuts.covariance import CovarianceChart
from mthol.linear.nuts.free import Evidence
from mthol.linear.nuts.groupings import GroupingGeometry
from mthol.linear.predictor import linear_predictor
from mthol.linear.priors import DF, matrix_shape
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.targets import PseudoTargets
from mthol.linear.terms import GroupEffects, LinearTerms

#: The rows pin the effects down if they explain this share of their variance in some direction.
_PINNED_DOWN = 0.85
_LEAST_NOISE_SPREAD = 0.025
# The covariance and the noise can make up for most of a move in one slope's scale.
_SCALE_EVIDENCE_SHARE = 0.25


class NoiseGeometry(NamedTuple):
    #: Each task's at the mode.
    noise: Floats
    #: The part of the rows' noise variance that is learned, and not known.
    learned_share: float
    #: On each ``log σ_i``.
    evidence: Evidence

    @classmethod
    def of(cls, mode: ScalesMode, function: FunctionMode) -> Self | None:
        if mode.noise_scores is None:
            return None
        noise = function.solved.scales.noise
        logs = np.log(noise)
        # The search's figures are of the log variances.
        spread = max(function.point.noise.spread / 2, _LEAST_NOISE_SPREAD)
        precision = 4 * mode.noise_scores.information
        evidence = Evidence.at_mode(logs, precision, logs.mean(), spread**2)
        return cls(noise, mode.learned_share, evidence)

    @property
    def level(self) -> Array:
        return jnp.exp(jnp.log(self.noise).mean())

    def weights(self, noise: Array) -> Array:
        """The factor on each task's rows that makes their noise 1 again."""
        return jax.lax.rsqrt(1 + self.learned_share * ((noise / self.noise) ** 2 - 1))


class Geometry(NamedTuple):
    """That of one latent function."""

    #: The tasks, and then the further ones.
    groupings: list[GroupingGeometry]
    tasks: TaskRows
    #: The population's precision from those of the tasks' rows that no conditional takes in.
    pooled_precision: Floats
    levels: list[LevelRows]
    noise: NoiseGeometry | None


def _level_roots(factors: Factors) -> Floats:
    """``(levels, effects, rank)``: a root of the prior covariance of each level's effects."""
    sizes = np.linalg.norm(factors.mixing.reshape(len(factors.mixing), -1), axis=1)
    return sizes[:, None, None] * factors.loadings


class _Resolution(NamedTuple):
    """What each level's rows say of its column of ``W``, in ``(levels, effects, effects)`` arrays."""

    #: The prior covariance, and the precision of the rows' estimate with that added to its error.
    covariance: Floats
    precision: Floats

    @classmethod
    def of(cls, design: Floats, roots: Floats) -> Self:
        F = design @ roots
        precision = design.mT @ np.linalg.solve(np.eye(F.shape[1]) + F @ F.mT, design)
        return cls(roots @ roots.mT, precision)

    def explained(self, root: Floats) -> Floats:
        """The share of the mean prior covariance, ``root rootᵀ``, that the rows remove."""
        return root.T @ self.precision.mean(0) @ root

    @property
    def scale_information(self) -> Floats:
        """Fisher's, on each ``log D_j`` at a fixed covariance of ``W``."""
        gain = self.covariance @ self.precision
        signal = (gain * self.covariance).sum(-1)
        return (gain.diagonal(0, 1, 2) ** 2 + self.precision.diagonal(0, 1, 2) * signal).sum(0)


def _unseen(root: Floats, shares: Floats) -> float:
    """An eigenvalue of ``root rootᵀ`` at the edge of those that the rows show."""
    variances = np.linalg.svd(root, compute_uv=False) ** 2
    edge = np.interp(shares.mean() * len(root), np.arange(len(root)), np.log(variances))
    return float(np.exp(edge) * max(1 - shares.mean(), 1e-12))


def _slope_evidence(term: GroupEffects, sites: SiteValues, precision: Floats) -> Evidence:
    prior, name = term.scale_prior.slopes, f"{term.prefix}slope"
    if prior is None or f"{name}_logs" not in sites:
        return Evidence()
    mean = np.log(sites[f"{name}_scale"]) + prior.shifts
    variance = sites[f"{name}_spread"] ** 2 + prior.shifts**2
    return Evidence.at_mode(sites[f"{name}_logs"], precision[:-1], mean, variance)


def _grouping_geometry(
    term: GroupEffects,
    factors: Factors,
    design: Floats,
    sites: SiteValues,
    degree: float,
    form: str,
) -> GroupingGeometry:
    scales = np.asarray(handlers.substitute(term.scale_prior.sample, sites)(term.prefix))
    roots = _level_roots(factors) / scales[:, None]
    resolution = _Resolution.of(design * scales, roots)
    log_row_sizes = np.log((roots**2).sum(-1).mean(0)) / 2
    vectors, sizes, _ = np.linalg.svd(np.hstack(list(roots)) / len(roots) ** 0.5, False)
    shares, axes = np.linalg.eigh(resolution.explained(vectors * sizes))
    shares, axes = shares[::-1], axes[:, ::-1]
    information = resolution.scale_information
    suits_centering = term.num_effects == 1 or shares[0] > _PINNED_DOWN
    is_centered = bool(form == "centered" or (form == "auto" and suits_centering))

    d, m = matrix_shape(term.num_effects, term.num_levels)
    # The prior's precision for one log scale, at given effects.
    stiffness = (DF + min(d, m) - 1) * degree**2
    held, chart = np.zeros((term.num_effects,) * 2), None
    if is_centered and term.num_effects > 1:
        if d < m:
            of_each = information / (information + stiffness)
            is_slope = np.arange(d) < d - 1
            common = np.outer(is_slope, is_slope) / (d - 1)
            total = information[:-1].sum()
            held = of_each[:, None] * (np.eye(d) - common) + total / (total + 4) * common
            information = of_each * stiffness
            root, of_entries = vectors * sizes @ axes, m * np.outer(shares, shares)
        else:
            held += information.sum() / (information.sum() + m * stiffness) / term.num_effects
            mixing = factors.mixing if factors.relates_levels else np.diag(factors.mixing)
            left, spreads, _ = np.linalg.svd(mixing)
            root = left * spreads * np.sqrt((sizes**2).mean() / (spreads**2).mean())
            # The population can make up for the levels' mean, so that axis is the least known.
            root = root @ np.linalg.svd(np.linalg.solve(root, np.ones((m, 1))))[0][:, ::-1]
            of_entries = np.full((m, m), shares @ shares)
        chart = CovarianceChart.about(root, degree, _unseen(root, shares), of_entries)
    evidence = _slope_evidence(term, sites, _SCALE_EVIDENCE_SHARE * information)
    return GroupingGeometry(is_centered, scales, log_row_sizes, evidence, held, chart)


def _normal_rows(mode: ScalesMode, function: FunctionMode, pseudo: PseudoTargets) -> NormalRows:
    problem, hierarchy = mode.problem, function.solved.hierarchy
    precision = problem.rows.weight * pseudo.precision
    if problem.likelihood.is_conjugate:
        precision = precision / problem.sizes(function.solved.scales.noise) ** 2
    return NormalRows(problem, pseudo.y, precision, hierarchy.effects, hierarchy.level_effects)


def _level_rows(
    normal: NormalRows, terms: LinearTerms, tasks: TaskRows, task_factors: Factors
) -> list[LevelRows]:
    if tasks.levels is None:
        return []
    rows, layout = normal.problem.rows, terms.level_layout
    left, s, _ = np.linalg.svd(tasks.design @ _level_roots(task_factors), full_matrices=False)
    hat_roots = left * (s / np.hypot(1, s))[:, None]
    absorbed = np.einsum("nh,nhk->nk", tasks.levels.frame, hat_roots[rows.task])
    fitted = linear_predictor(rows, normal.effects, normal.level_effects, layout)
    residuals = np.sqrt(normal.precision) * (normal.y - fitted)
    parts = terms.groupings, layout.levels(rows).T, layout.split(normal.level_effects)
    return [LevelRows.of(normal, *x, absorbed, residuals) for x in zip(*parts, strict=True)]


def measure(mode: ScalesMode, terms: LinearTerms, number: int, form: str) -> Geometry:
    """Of the latent function with this ``number``. ``form`` is the parameterization."""
    function = mode.functions[number]
    normal = _normal_rows(mode, function, mode.pseudo.by_function()[number])
    of_tasks, *further = function.solved.scales.groupings
    factors = [of_tasks._replace(loadings=of_tasks.loadings[terms.effect_varies]), *further]
    tasks = TaskRows.of(normal, terms)
    levels = _level_rows(normal, terms, tasks, factors[0])
    designs = [tasks.design[:, : terms.tasks.num_effects], *(rows.design for rows in levels)]
    groupings = [
        _grouping_geometry(*parts, function.sites, mode.degree, form)
        for parts in zip(terms.all_groupings, factors, designs, strict=True)
    ]
    pooled = tasks.shared_design[:, terms.tasks.num_effects * groupings[0].is_centered :]
    pooled_precision = np.tensordot(pooled, pooled, ((0, 1), (0, 1)))
    return Geometry(groupings, tasks, pooled_precision, levels, NoiseGeometry.of(mode, function))
