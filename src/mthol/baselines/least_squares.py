"""Each task's squared loss in the eigenvectors of its inputs, and cross-validation along a path."""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic, NamedTuple, Self

import numpy as np

from mthol.arrays import Floats, with_intercept
from mthol.baselines.tuning import sharpness
from mthol.inference.degree import scoring_folds
from mthol.linear.predictor import linear_predictor
from mthol.linear.problem import Problem
from mthol.trees import T

# A path is left once this many settings in a row have been worse than its best.
_PATIENCE = 2


class Quadratic(NamedTuple):
    """Task ``t``'s squared error at ``w``, for ``u = basis[t] @ w``, is
    ``squares[t] - 2 pull[t] · u + values[t] · u²``. Coefficients are ``(m, d)``.
    """

    basis: Floats
    values: Floats
    pull: Floats
    squares: Floats
    rows: Floats

    @classmethod
    def of(cls, problem: Problem, intercept: bool = True) -> Self:
        """With ``intercept``, the last input is a constant 1."""
        X = with_intercept(problem.rows.X) if intercept else problem.rows.X
        parts = [
            (X[g].T * problem.rows.weight[g], X[g], problem.rows.y[g])
            for g in problem.task_positions
        ]
        values, vectors = np.linalg.eigh(np.array([a @ b for a, b, _ in parts]))
        basis = np.ascontiguousarray(vectors.mT)
        pull = np.matvec(basis, np.array([a @ y for a, _, y in parts]))
        sums = (problem.per_task(x) for x in (problem.rows.y**2, np.ones(len(X))))
        return cls(basis, np.maximum(values, 0.0), pull, *sums)

    def averaged(self) -> Self:
        """With each task's mean squared error in place of its sum."""
        n = self.rows[:, None]
        return self._replace(
            values=self.values / n, pull=self.pull / n, squares=self.squares / self.rows
        )

    def rotate(self, W: Floats) -> Floats:
        return np.matvec(self.basis, W)

    def unrotate(self, u: Floats) -> Floats:
        return np.vecmat(u, self.basis)

    def errors(self, u: Floats) -> Floats:
        return np.maximum(self.squares + ((self.values * u - 2 * self.pull) * u).sum(1), 0.0)

    def ridge(self, penalty: float) -> Floats:
        return self.unrotate(self.pull / (self.values + penalty))


class Choice(NamedTuple, Generic[T]):
    """A setting, and each row's prediction under it by a fit to the other folds."""

    setting: T
    held_out: Floats


def cross_validate(
    problem: Problem,
    paths: Sequence[Sequence[T]],
    fitter: Callable[[Problem], Callable[[T], Floats]],
) -> Choice[T]:
    """The setting with the least squared error in five folds.

    ``fitter(rows)`` gives a function from a setting to ``(m, p + 1)`` effects. It is called along
    each path in order, so it may start from its last answer.
    """
    fold = scoring_folds(problem.rows.task, np.random.default_rng(0), "the penalty")
    tests = [fold == number for number in np.unique(fold[fold >= 0])]
    folds = [(test, problem.take(test), fitter(problem.take(~test))) for test in tests]

    def along(path: Sequence[T]) -> Iterator[tuple[float, Choice[T]]]:
        losses: list[float] = []
        for setting in path:
            held_out = np.zeros(len(fold))
            for rows, test, fit in folds:
                held_out[rows] = linear_predictor(test.rows, fit(setting))
            losses.append(float(problem.rows.weight @ (held_out - problem.rows.y) ** 2))
            yield losses[-1], Choice(setting, held_out)
            if len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > 1.001 * min(losses):
                return

    return min((found for path in paths for found in along(path)), key=lambda found: found[0])[1]


def held_out_errors(problem: Problem, held_out: Floats) -> Floats:
    """Each task's mean squared error, with five rows' worth of the overall one."""
    squares = (held_out - problem.rows.y) ** 2
    prior = 5 * np.average(squares, weights=problem.rows.weight)
    return (problem.per_task(squares) + prior) / (problem.per_task(np.ones(len(squares))) + 5)


def as_log_odds(problem: Problem, effects: Floats, held_out: Floats) -> Floats:
    """The effects of a regression on labels 0 and 1, rescaled by its held-out predictions."""
    factor = sharpness((2 * problem.rows.y - 1) * (2 * held_out - 1), problem.rows.weight)
    return factor * (2 * effects - np.eye(effects.shape[1])[-1])
