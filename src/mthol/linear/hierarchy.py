"""The Gaussian hierarchical model at given scales.

Effects are ``(m + 1, p + 1)``: the last row is the population, and the last column the intercept. A
negative task or level is a new one.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, diags_array

from mthol.approximate.latent import Marginals
from mthol.arrays import Floats, Integers, batches
from mthol.linear.crossed import ROUGH_TOLERANCE, Crossed, LevelRows, LevelSums
from mthol.linear.observations import weighted_blocks
from mthol.linear.problem import Design, Problem
from mthol.linear.two_level import Shrinker, TwoLevel, flat
from mthol.trees import AnyArray


class Scales(NamedTuple):
    """Standard deviations. Task ``i`` deviates by ``tasks[i] * loadings`` times a standard normal.

    ``shared`` is of the population's effects in the basis of `Squares`, and ``groups`` of each
    further grouping's effects.
    """

    shared: Floats
    loadings: Floats
    tasks: Floats
    groups: Floats
    noise: Floats


class Squares(NamedTuple):
    """A likelihood as least squares with unit noise. ``root`` is as in `GaussianStatistics`.

    ``basis`` is that of `Problem`. With further groupings, ``counts`` has each one's number of
    levels, and ``sums`` what the weighted rows say of them.
    """

    root: Floats
    basis: Floats | None = None
    counts: tuple[int, ...] = ()
    sums: LevelSums | None = None

    @classmethod
    def of(cls, problem: Problem, y: Floats, weight: Floats) -> Self:
        return cls.with_rows(problem, y, weight)[0]

    @classmethod
    def with_rows(
        cls, problem: Problem, y: Floats, weight: Floats
    ) -> tuple[Self, LevelRows | None]:
        """And the rows that its ``sums`` are of."""
        if not problem.level_counts:
            return cls(problem.summarize(y, weight).root, problem.basis), None
        n, width = problem.X.shape[0], problem.X.shape[1] + 2
        height = min(width, np.bincount(problem.task).max())
        root, frame = np.zeros((problem.num_tasks, height, width)), np.zeros((n, height))
        for tasks, rows, block in weighted_blocks(problem.X, problem.task, y, weight):
            frame[rows, : rows.shape[1]], root[tasks, : rows.shape[1]] = np.linalg.qr(block)
        columns = height * problem.task[:, None] + np.arange(height)
        level_rows = LevelRows.of(
            _by_row(np.sqrt(weight)[:, None], problem.design.levels, sum(problem.level_counts)),
            _by_row(frame, columns, height * problem.num_tasks),
        )
        return cls(root, problem.basis, problem.level_counts, LevelSums.of(level_rows)), level_rows

    def times(self, factor: float) -> Self:
        if self.sums is None:
            return self._replace(root=factor * self.root)
        sums = self.sums.scaled(np.full(sum(self.counts), factor))
        sums = sums._replace(outside=factor * sums.outside)
        return self._replace(root=factor * self.root, sums=sums)

    def summed(self) -> Self:
        """The same posterior from no more than sums of products, so that no row can be read off.

        A short task's ``root`` is its rows until it is made triangular. With groupings it is so
        already, but the row after the inputs' is the direction of the task's residuals.
        """
        if self.sums is None:
            return self._replace(root=np.asarray(np.linalg.qr(self.root, mode="r")))
        is_residual = np.arange(self.root.shape[1]) == self.root.shape[2] - 1
        residuals = (self.root[..., -1] * is_residual).ravel()
        kept = diags_array(np.tile(~is_residual, len(self.root)).astype(float))
        inside = (kept @ self.sums.inside).tocsr()
        inside.eliminate_zeros()
        sums = self.sums._replace(
            inside=inside,
            outside=self.sums.outside + self.sums.inside.T @ residuals,
            inside_noise=kept @ self.sums.inside_noise,
        )
        return self._replace(root=self.root * ~is_residual[:, None], sums=sums)


def _by_row(values: Floats, columns: Integers, width: int) -> csr_array:
    n, each = columns.shape
    parts = np.broadcast_to(values, (n, each)).ravel(), columns.ravel(), each * np.arange(n + 1)
    return csr_array(parts, (n, width))


class Hierarchy(NamedTuple):
    """A Gaussian posterior. ``shared`` is the mean of the population's effects, then the levels'.

    Task ``i`` deviates by ``local_scale[i] * (loadings @ l_i)``. With standard normal ``ε``, the
    shared effects are off their mean by ``root @ ε``, and ``l_i`` by
    ``local.apply(ε_i) - V_i leak[i] ε``.
    """

    shared: Floats
    root: Floats
    loadings: Floats
    local_scale: Floats
    local_mean: Floats
    local: Shrinker
    leak: Floats

    @property
    def width(self) -> int:
        return len(self.loadings)

    def _effects(self, shared: Floats, local: Floats) -> Floats:
        effects = np.repeat(shared[..., None, : self.width], len(self.local_mean) + 1, axis=-2)
        effects[..., :-1, :] += self.local_scale * (local @ self.loadings.T)
        return effects

    @property
    def effects(self) -> Floats:
        return self._effects(self.shared, self.local_mean)

    def means(self, rows: Design) -> Floats:
        return rows.means(self.effects, self.shared[self.width :])

    def deviations(self, shared: AnyArray, local: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Turn ``(n, S)`` and ``(m, n, q)`` standard normals into deviations of both kinds."""
        leaked = (shared @ self.leak.mT) @ self.local.basis
        return shared @ self.root.T, self.local.apply(local) - leaked

    def draws(self, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draws of the effects and of the levels' effects, less their means."""
        m, q = self.local_mean.shape
        own = rng.normal(size=(m, count, q))
        shared, local = self.deviations(rng.normal(size=(count, self.root.shape[1])), own)
        shared, local = np.asarray(shared), np.asarray(local)
        return self._effects(shared, local.swapaxes(0, 1)), shared[:, self.width :]

    def variance(self, tasks: Integers, design: Floats, levels: Floats | float = 0.0) -> Floats:
        """Of ``(tasks, rows, p + 1)`` designs times their effects, plus the levels' effects."""
        own, local = self.local.of(tasks), design * self.local_scale[tasks, None] @ self.loadings
        net = design @ self.root[: self.width] + levels - local @ own.basis.mT @ self.leak[tasks]
        return (own.apply(local) ** 2).sum(-1) + (net**2).sum(-1)

    def row_variances(self, rows: Design) -> Floats:
        """Of each row's latent value, without what a new task or a new level adds."""
        out = np.empty(len(rows.task))
        root = np.vstack([self.root[self.width :], np.zeros(self.root.shape[1])])
        for tasks, chosen in batches(np.maximum(rows.task, -1)):
            design, new = rows.matrix(chosen), tasks < 0
            levels = root[np.maximum(rows.levels[chosen], -1)].sum(-2) if len(root) > 1 else 0.0
            out[chosen] = self.variance(tasks, design, levels)
            if new.any():
                out[chosen[new]] = ((design @ self.root[: self.width] + levels)[new] ** 2).sum(-1)
        return out

    def resolution(self) -> Floats:
        """``M`` such that ``l_i`` has the marginal covariance ``I - V_i M[i] V_iᵀ``."""
        s = np.asarray(self.local.values)
        return (s**2 / (1 + s**2))[..., None] * np.eye(s.shape[-1]) - self.leak @ self.leak.mT

    def mean_squares(self) -> Floats:
        """The posterior mean of each ``|l_i|²``."""
        known = np.trace(self.resolution(), axis1=1, axis2=2)
        return (1 + self.local_mean**2).sum(1) - known


class Solution:
    """A `Hierarchy`, with its factors. ``standard`` is its ``shared`` in units of their scales."""

    def __init__(self, squares: Squares, scales: Scales) -> None:
        self.squares, self.scales = squares, scales
        design, y = squares.root[..., :-1], squares.root[..., -1:]
        self.local_design = design @ scales.loadings * scales.tasks[:, None, None]
        shared_design = design if squares.basis is None else design @ squares.basis
        self.levels = levels = TwoLevel(shared_design * scales.shared, self.local_design)
        root, leak, self.crossed = levels.root, levels.leak, None
        groups = np.repeat(scales.groups, np.array(squares.counts, int))
        if squares.sums is None:
            u, found = np.zeros((0, 1)), levels.solve(y)
        else:
            self.crossed = crossed = Crossed(levels, squares.sums.scaled(groups))
            outside = crossed.sums.outside[:, None]
            u, found = crossed.solve(y, np.zeros_like(outside), outside=outside)
            moved = levels.solve(crossed.spread(crossed.root))
            root = np.block([[root, -moved.shared], [np.zeros((len(u), len(root))), crossed.root]])
            leak = np.concatenate([leak, moved.local], axis=-1)
        self.standard, self.residual = np.append(found.shared, u), found.residual[..., 0]
        self.explained = np.maximum(1 - (root**2).sum(1), 0.0)
        self.local_mean = (found.local.mT @ levels.local.basis)[:, 0]
        unit = np.append(scales.shared, groups)
        local = scales.loadings, scales.tasks[:, None], self.local_mean, levels.local, leak
        shared, root = unit * self.standard, unit[:, None] * root
        if squares.basis is not None:
            width = len(squares.basis)
            shared[:width] = squares.basis @ shared[:width]
            root[:width] = squares.basis @ root[:width]
        self.hierarchy = Hierarchy(shared, root, *local)

    @property
    def converged(self) -> bool:
        return self.crossed is None or self.crossed.converged

    def products(self, y: Floats, c: Floats) -> Floats:
        """The cross-products of the targets ``y + G c``, under their inverse covariance."""
        if self.crossed is None:
            out, found = np.zeros((y.shape[-1],) * 2), self.levels.solve(y)
        else:
            u, found = self.crossed.solve(y, c, ROUGH_TOLERANCE)
            out = u.T @ u + self.crossed.outside(c - u)
        return out + sum(x.T @ x for x in (found.shared, flat(found.local), flat(found.residual)))

    def log_evidence(self) -> float:
        """Without the term that normalises the likelihood. NaN with too many levels to factor."""
        u, total = self.standard[len(self.scales.shared) :, None], self.levels.log_determinant()
        if self.crossed is not None:
            factor = np.full((1, 1), np.nan) if self.crossed.factor is None else self.crossed.factor
            total += 2 * np.log(factor.diagonal()).sum() + self.crossed.outside(u).item()
        return (
            -(total + sum((x**2).sum() for x in (self.residual, self.standard, self.local_mean)))
            / 2
        )


class LinearLatent(NamedTuple):
    """The hierarchy as a `LatentGaussian`, with scales for each latent function."""

    problem: Problem
    scales: list[Scales]

    def _solved(self, scales: Scales, y: Floats, precision: Floats) -> tuple[Solution, Floats]:
        """One latent function's posterior, and the variances of its rows."""
        weight = self.problem.weight * precision
        squares, level_rows = Squares.with_rows(self.problem, y, weight)
        solution = Solution(squares, scales)
        variances, crossed = solution.hierarchy.row_variances(self.problem.design), solution.crossed
        if level_rows is None or crossed is None or crossed.factor is not None:
            return solution, variances
        # A cavity divides by 1 less the leverage, so that must be positive and accurate.
        sizes = scales.groups.repeat(squares.counts)
        return solution, crossed.bounded_leverages(weight * variances, level_rows, sizes) / weight

    def condition(self, pseudo_targets: AnyArray, precision: AnyArray) -> Marginals:
        """The result keeps a `Solution` for each latent function."""
        problem, shape, rows = self.problem, precision.shape, self.problem.design
        y, weight = (np.asarray(x).reshape(len(x), -1).T for x in (pseudo_targets, precision))
        parts, variances = zip(*map(self._solved, self.scales, y, weight), strict=True)
        mean = np.stack([part.hierarchy.means(rows) for part in parts], -1)
        variance = np.stack(variances, -1)
        normalizer = (np.log(weight / 2 / np.pi) @ problem.weight).sum() / 2
        total = sum(part.log_evidence() for part in parts) + normalizer
        return Marginals(mean.reshape(shape), variance.reshape(shape), total, parts)
