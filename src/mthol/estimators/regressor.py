"""The methods of every regressor."""

from collections.abc import Hashable
from typing import Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from mthol import likelihoods
from mthol.arrays import Floats
from mthol.estimators.base import Estimator, TrainingTable, fit_of
from mthol.estimators.groupings import group_context
from mthol.fitted.fit import Fit
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood
from mthol.rows import Rows
from mthol.tables.columns import Table
from mthol.tables.schema import Schema
from mthol.tables.targets import Numbers
from mthol.tables.training import learn


class Regressor(RegressorMixin, Estimator):
    """Targets that are numbers. A subclass may take these three as arguments."""

    likelihood: str | Likelihood = "gaussian"
    exposure_column: Hashable | None = None
    trials_column: Hashable | None = None

    def _size_column(self, family: Likelihood) -> Hashable | None:
        given = {"exposure": self.exposure_column, "trials": self.trials_column}
        for role, column in given.items():
            if column is not None and family.size_is != role:
                users = [repr(k) for k, kind in likelihoods.NAMED.items() if kind.size_is == role]
                raise ValueError(
                    f"{type(family).__name__} has no use for {role}_column. Leave it out, or set "
                    f"likelihood to {' or '.join(users)}."
                )
        return given.get(str(family.size_is))

    @staticmethod
    def _numbers(family: Likelihood, row_noise: object = None) -> Numbers:
        """How the targets are read and checked."""

        def invalid(y: Floats, size: Floats) -> np.ndarray:
            with numerics(0):
                return family.invalid(y, size)

        if row_noise is not None:
            family.require_noise("row_noise")
        return Numbers(invalid, f"under {type(family).__name__} it must be {family.rule}")

    def fit(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> Self:
        """Fit all the tasks.

        Parameters
        ----------
        X : DataFrame or array of shape (n, columns)
            The inputs, and the task column if there is one.
        y : array of shape (n,), or (n, tasks) with NaN where a task was not observed
        sample_weight : array of shape (n,) or that of y, optional
            Copies of each row: 2 is the row twice, and 0 leaves it out.
        row_noise : array of shape (n,) or that of y, optional
            Known variances, in the squared units of y, added to the noise that is learned.
        """
        table = self._training_table(X, y, sample_weight, row_noise)
        return self._adopt(self._fit_table(X, *table))

    def _training_table(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> TrainingTable:
        family = self._with_priors(likelihoods.for_targets(self.likelihood))
        column, targets = self._size_column(family), self._numbers(family, row_noise)
        size = None if column is None else (str(family.size_is), column)
        schema, rows = learn(
            self._table(X),
            y,
            self.task_column,
            targets,
            sample_weight,
            row_noise,
            size,
            self.group_columns,
            group_context(self, learns_noise=family.has_noise and row_noise is None),
        )
        return TrainingTable(schema, rows, family)

    def _fit_table(self, X: Table, schema: Schema, rows: Rows, family: Likelihood) -> Fit:
        """Fit the rows of X. A subclass may make up for the inputs that were filled."""
        return self._fit(schema, rows, family)

    def predict(
        self,
        X: Table,
        return_std: bool = False,
        *,
        include_noise: bool = True,
        row_noise: Table | float | None = None,
    ) -> Floats | tuple[Floats, Floats]:
        """Each row's mean. For a task not seen in training, it averages over that task's effects.

        Parameters
        ----------
        X : DataFrame or array
        return_std : bool, default False
            Also return the standard deviation of a new observation.
        include_noise : bool, default True
            If False, the standard deviation is that of the mean, without the noise.
        row_noise : array, optional
            Known variances of the new rows, added to the noise.

        Returns
        -------
        mean, or (mean, std) : arrays of shape (n,), or (n, tasks) after a wide fit
        """
        mean, variance, noise = fit_of(self).moments(self._read(X, row_noise), bool(return_std))
        return (
            (mean, np.sqrt(variance + noise if include_noise else variance)) if return_std else mean
        )

    def log_predictive_density(
        self, X: Table, y: Table, *, row_noise: Table | float | None = None
    ) -> Floats:
        """Each target's log density, or a count's log probability; NaN in a wide y's gaps."""
        fit, new = fit_of(self), self._read(X, row_noise)
        return fit.log_density(new, fit.schema.observed(y, new, self._numbers(fit.likelihood)))

    def score(self, X: Table, y: Table, sample_weight: Table | None = None) -> float:
        """R²; for a wide y, its mean over the tasks, each on its observed rows."""
        return self._mean_score(
            X, y, sample_weight, lambda a, b, w: r2_score(a, b, sample_weight=w)
        )
