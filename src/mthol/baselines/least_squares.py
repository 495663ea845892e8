"""Each task's squared loss in the eigenvectors of its inputs, and cross-validation along a path."""

from collections.abc import Callable, Iterator, Sequence
from operator import itemgetter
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
# A task's held-out error is pooled with this many rows' worth of the overall one.
_PRIOR_ROWS = 5


class Quadratic(NamedTuple):
    """Each task's weighted squared error, as a function of its ``d`` coefficients ``w``.

    For ``u = basis @ w`` it is ``squares - 2 cross_products · u + eigenvalues · u²``. Every field
    has the ``m`` tasks along its first axis, and so do the coefficients.
    """

    #: ``(m, d, d)``: the eigenvectors of ``XᵀX``, as rows.
    basis: Floats
    #: ``(m, d)``: those of ``XᵀX``.
    eigenvalues: Floats
    #: ``(m, d)``: ``Xᵀy`` in that basis.
    cross_products: Floats
    #: ``yᵀy``.
    squares: Floats
    #: The total weight of the rows.
    counts: Floats

    @classmethod
    def of(cls, problem: Problem, intercept: bool = True) -> Self:
        """With ``intercept``, the last input is a constant 1."""
        rows = problem.rows
        X = with_intercept(rows.X) if intercept else rows.X
        grams, cross_products = [], []
        for positions in problem.task_positions:
            weighted = X[positions].T * rows.weight[positions]
            grams.append(weighted @ X[positions])
            cross_products.append(weighted @ rows.y[positions])
        eigenvalues, vectors = np.linalg.eigh(np.array(grams))
        basis = np.ascontiguousarray(vectors.mT)
        return cls(
            basis=basis,
            eigenvalues=np.maximum(eigenvalues, 0.0),
            cross_products=np.matvec(basis, np.array(cross_products)),
            squares=problem.per_task(rows.y**2),
            counts=problem.per_task(np.ones(len(X))),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """``(m, d)``, that of the coefficients."""
        return self.cross_products.shape

    def averaged(self) -> Self:
        """With each task's mean squared error in place of its sum."""
        return self._replace(
            eigenvalues=self.eigenvalues / self.counts[:, None],
            cross_products=self.cross_products / self.counts[:, None],
            squares=self.squares / self.counts,
        )

    def rotate(self, W: Floats) -> Floats:
        return np.matvec(self.basis, W)

    def unrotate(self, u: Floats) -> Floats:
        return np.vecmat(u, self.basis)

    def errors(self, u: Floats) -> Floats:
        """Each task's squared error, at rotated coefficients."""
        change = ((self.eigenvalues * u - 2 * self.cross_products) * u).sum(1)
        return np.maximum(self.squares + change, 0.0)

    def ridge(self, penalty: float) -> Floats:
        """Each task's ``(XᵀX + penalty I)⁻¹ Xᵀy``."""
        return self.unrotate(self.cross_products / (self.eigenvalues + penalty))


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

    ``fitter(train)`` gives a function from a setting to ``(m, p + 1)`` effects. It is called along
    each path in order, so it may start from its last answer.
    """
    rows = problem.rows
    fold = scoring_folds(rows.task, np.random.default_rng(0), "the penalty")
    masks = [fold == number for number in np.unique(fold[fold >= 0])]
    folds = [(is_test, problem.take(is_test), fitter(problem.take(~is_test))) for is_test in masks]

    def trials() -> Iterator[tuple[float, Choice[T]]]:
        for path in paths:
            losses: list[float] = []
            for setting in path:
                held_out = np.zeros(len(fold))
                for is_test, test, fit in folds:
                    held_out[is_test] = linear_predictor(test.rows, fit(setting))
                losses.append(float(rows.weight @ (held_out - rows.y) ** 2))
                yield losses[-1], Choice(setting, held_out)
                if len(losses) > _PATIENCE and min(losses[-_PATIENCE:]) > 1.001 * min(losses):
                    break

    _, best = min(trials(), key=itemgetter(0))
    return best


def held_out_errors(problem: Problem, held_out: Floats) -> Floats:
    """Each task's mean squared error, shrunk towards the overall one."""
    rows = problem.rows
    squares = (held_out - rows.y) ** 2
    prior_squares = _PRIOR_ROWS * np.average(squares, weights=rows.weight)
    counts = problem.per_task(np.ones(len(squares)))
    return (problem.per_task(squares) + prior_squares) / (counts + _PRIOR_ROWS)


def as_log_odds(problem: Problem, effects: Floats, held_out: Floats) -> Floats:
    """The effects of a regression on labels 0 and 1, rescaled by its held-out predictions.

    A prediction ``f`` becomes the log odds ``factor (2 f - 1)``.
    """
    rows = problem.rows
    margins = (2 * rows.y - 1) * (2 * held_out - 1)
    unit_intercept = np.eye(effects.shape[1])[-1]
    return sharpness(margins, rows.weight) * (2 * effects - unit_intercept)
