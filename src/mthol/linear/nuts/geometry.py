"""The shape of the posterior near the mode, by which `coordinates` steers the sampler."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mthol.arrays import Floats
from mthol.linear.gaussian.solve import Factors
from mthol.linear.nuts.compression import LevelRows, NormalRows, TaskRows
from mthol.linear.nuts.free import NormalEvidence
from mthol.linear.nuts.grouping_mode import GroupingMode, level_roots
from mthol.linear.nuts.groupings import GroupingGeometry
from mthol.linear.predictor import linear_predictor
from mthol.linear.scales.evidence import FunctionMode, ScalesMode
from mthol.linear.scales.targets import PseudoTargets
from mthol.linear.terms import LinearTerms

_LEAST_NOISE_SPREAD = 0.025


class NoiseGeometry(NamedTuple):
    #: Each task's at the mode.
    noise: Floats
    #: The part of the rows' noise variance that is learned, and not known.
    learned_share: float
    #: On each ``log σ_i``.
    evidence: NormalEvidence

    @classmethod
    def of(cls, mode: ScalesMode, function: FunctionMode) -> Self | None:
        if mode.noise_scores is None:
            return None
        noise = function.solved.scales.noise
        logs = np.log(noise)
        # The search's figures are of the log variances.
        spread = max(function.point.noise.spread / 2, _LEAST_NOISE_SPREAD)
        precision = 4 * mode.noise_scores.information
        evidence = NormalEvidence.at_mode(logs, precision, logs.mean(), spread**2)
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
    left, s, _ = np.linalg.svd(tasks.design @ level_roots(task_factors), full_matrices=False)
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
    modes = [
        GroupingMode(term, of_grouping, design, function.sites, mode.degree)
        for term, of_grouping, design in zip(terms.all_groupings, factors, designs, strict=True)
    ]
    groupings = [grouping.geometry(form, mode.problem) for grouping in modes]
    pooled = tasks.shared_design[:, terms.tasks.num_effects * groupings[0].is_centered :]
    pooled_precision = np.tensordot(pooled, pooled, ((0, 1), (0, 1)))
    return Geometry(groupings, tasks, pooled_precision, levels, NoiseGeometry.of(mode, function))
