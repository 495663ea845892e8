"""Random Gaussian hierarchies, and their posterior by dense matrices."""

from typing import NamedTuple

import numpy as np

from mthol.linear.gaussian.least_squares import LeastSquares
from mthol.linear.gaussian.solve import Factors, Scales, Solved
from mthol.linear.levels import numbered_through
from mthol.linear.problem import Problem
from mthol.rows import Rows


class Grouping(NamedTuple):
    levels: int
    slopes: int
    idle: int = 0
    related: bool = False


class Model(NamedTuple):
    problem: Problem
    basis: np.ndarray
    scales: Scales


def random_model(seed, groupings, num_inputs, num_rows):
    """The first grouping is the tasks. Every level has a row."""
    rng = np.random.default_rng(seed)
    levels, inputs, factors = [], [], []
    for count, slopes, idle, related in groupings:
        levels.append(rng.permutation([*range(count), *rng.integers(count, size=num_rows - count)]))
        inputs.append(tuple(sorted(rng.permutation(num_inputs)[:slopes].tolist())))
        width = len(inputs[-1]) + 1
        mixing = rng.normal(size=(count, count)) if related else rng.uniform(0.3, 2, count)
        factors.append(Factors(rng.normal(size=(width, width + idle)), mixing))
    task_loadings = np.zeros((num_inputs + 1, factors[0].shape[1]))
    task_loadings[[*inputs[0], -1]] = factors[0].loadings
    factors[0] = factors[0]._replace(loadings=task_loadings)
    num_tasks, *counts = (grouping.levels for grouping in groupings)
    rows = Rows.of(
        rng.normal(size=(num_rows, num_inputs)),
        levels[0],
        rng.normal(size=num_rows),
        levels=numbered_through(np.column_stack(levels)[:, 1:], counts),
        weight=rng.uniform(0.5, 2, num_rows),
    )
    problem = Problem(rows, num_tasks, level_counts=tuple(counts), level_inputs=tuple(inputs[1:]))
    basis = rng.normal(size=(num_inputs + 1, num_inputs + 1))
    return Model(problem, basis, Scales(rng.uniform(0.3, 2, num_inputs + 1), factors, np.zeros(0)))


def solved(model):
    problem, basis, scales = model
    squares = LeastSquares.of(problem, basis, problem.rows.y, problem.rows.weight, scales)
    return Solved(squares, scales)


class Dense:
    """The standardised effects are in one vector: the population's, then each grouping's."""

    def __init__(self, model):
        self.model = model
        rows = model.problem.rows
        ends = np.cumsum([0] + [part.shape[1] for part in self._parts(rows)])
        self.spans = list(map(slice, ends[:-1], ends[1:]))
        design = self.design(rows)
        self.covariance = np.linalg.inv(np.eye(ends[-1]) + design.T * rows.weight @ design)
        self.mean = self.covariance @ design.T @ (rows.weight * rows.y)

    def _parts(self, rows):
        problem, basis, scales = self.model
        X = np.column_stack([rows.X, np.ones(rows.num_rows)])
        yield X @ basis * scales.shared
        levels = [rows.task, *(rows.levels - np.cumsum([0, *problem.level_counts])[:-1]).T]
        designs = [X, *(X[:, [*inputs, -1]] for inputs in problem.level_layout.inputs)]
        for level, design, (loadings, mixing) in zip(
            levels, designs, scales.groupings, strict=True
        ):
            mixing = mixing if mixing.ndim == 2 else np.diag(mixing)
            on_levels = (level[:, None] == np.arange(len(mixing))) @ mixing
            yield np.einsum("ni,na->nia", on_levels, design @ loadings).reshape(len(X), -1)

    def design(self, rows):
        return np.hstack(list(self._parts(rows)))

    def row_variances(self, rows):
        design = self.design(rows)
        return (design @ self.covariance * design).sum(1)
