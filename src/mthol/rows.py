"""The one record of rows, from a checked table to either engine."""

from collections.abc import Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import scipy.sparse

from mthol.arrays import Floats, Inputs, Integers, Mask, padded_rows

#: A NumPy or a JAX array.
ArrayT = TypeVar("ArrayT")


class Rows(NamedTuple):
    """One observation a row, in the user's units or in standardised ones. It is a JAX pytree.

    A negative task or level is one that the fit has not seen, and different ones have different
    numbers.
    """

    #: ``x``: ``(n, p)`` encoded inputs.
    X: Inputs
    #: ``i``: the task's number.
    task: Integers
    #: ``(n, groupings)``: the level in each further grouping.
    levels: Integers
    #: The target; NaN in a row that is to be predicted.
    y: Floats
    #: How many copies of the row there are.
    weight: Floats
    #: The exposure or the trials; 1 if no column gives them.
    size: Floats
    #: A variance that adds to the noise, if the user gave any.
    known_variance: Floats | None
    #: The row's place in the user's table.
    position: Integers
    #: What divides the variance of the learned noise, if the user gave any.
    precision: Floats | None = None
    #: What adds to the latent value, if a formula has an offset.
    offset: Floats | None = None

    @classmethod
    def of(
        cls,
        X: Inputs,
        task: Integers,
        y: Floats | None = None,
        *,
        levels: Integers | None = None,
        weight: Floats | None = None,
        size: Floats | None = None,
        known_variance: Floats | None = None,
        position: Integers | None = None,
    ) -> Self:
        """Rows with the neutral value in each field that is left out."""
        count = len(task)
        return cls(
            X=X,
            task=task,
            levels=np.zeros((count, 0), np.intp) if levels is None else levels,
            y=np.full(count, np.nan) if y is None else y,
            weight=np.ones(count) if weight is None else weight,
            size=np.ones(count) if size is None else size,
            known_variance=known_variance,
            position=np.arange(count) if position is None else position,
        )

    @property
    def num_rows(self) -> int:
        return len(self.task)

    def take(self, chosen: Mask | Integers) -> Self:
        return self._replace(
            **{name: x[chosen] for name, x in self._asdict().items() if x is not None}
        )

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Dense rows that have the same fields, one after another."""
        fields = zip(*parts, strict=True)
        return cls(*(None if x[0] is None else np.concatenate(x) for x in fields))  # type: ignore[arg-type]

    def without_inputs(self) -> Self:
        """For work that needs no inputs, and should not copy them."""
        return self._replace(X=np.zeros((self.num_rows, 0)))

    def padded(self, padding_weight: float) -> Self:
        """With the first rows repeated, at this share of their weight, up to one of a few lengths.

        Tables of about the same length then share their compiled programs.
        """
        index = padded_rows(self.num_rows)
        rows = self.take(index % self.num_rows)
        factor = np.where(index < self.num_rows, 1.0, padding_weight)
        return rows._replace(weight=rows.weight * factor)

    def plus(self, more: "Rows") -> "Rows":
        """These rows and then the others, whose positions count on."""
        if scipy.sparse.issparse(self.X):
            X = scipy.sparse.vstack([self.X, more.X], "csr")
        else:
            X = np.vstack([self.X, more.X])
        known_variance = None
        if self.known_variance is not None or more.known_variance is not None:
            known_variance = np.concatenate([self._known_or_zero, more._known_or_zero])
        return Rows(
            X=X,
            task=np.concatenate([self.task, more.task]),
            levels=np.vstack([self.levels, more.levels]),
            y=np.concatenate([self.y, more.y]),
            weight=np.concatenate([self.weight, more.weight]),
            size=np.concatenate([self.size, more.size]),
            known_variance=known_variance,
            position=np.concatenate([self.position, self.position.max() + 1 + more.position]),
        )

    @property
    def _known_or_zero(self) -> Floats:
        return np.zeros(self.num_rows) if self.known_variance is None else self.known_variance

    def with_more_variance(self, variance: Floats) -> Self:
        return self._replace(known_variance=self._known_or_zero + variance)

    @property
    def offsets(self) -> Floats | float:
        return 0.0 if self.offset is None else self.offset

    @property
    def has_own_noise(self) -> bool:
        """Whether the rows of one task can differ in their noise."""
        return self.known_variance is not None or self.precision is not None

    def learned_noise(self, of_tasks: ArrayT) -> ArrayT:
        """The standard deviation of the learned part of each row's noise, given its task's."""
        return of_tasks if self.precision is None else of_tasks / self.precision**0.5  # type: ignore[operator]

    def total_noise(self, of_tasks: ArrayT) -> ArrayT:
        """That of all of it."""
        learned = self.learned_noise(of_tasks)
        if self.known_variance is None:
            return learned
        return (learned**2 + self.known_variance) ** 0.5  # type: ignore[operator]

    def noise_is_known(self, num_tasks: int) -> bool:
        """Whether the known variances are all the noise, as in a meta-analysis.

        With one row a task, nothing tells further noise from the tasks' own effects.
        """
        if self.known_variance is None:
            return False
        return self.num_rows == num_tasks and bool(self.known_variance.all())
