"""What every estimator shares: it reads a table, holds a `Fit`, and saves it."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import NamedTuple, Self, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mthol import storage
from mthol.arrays import Floats, Labels
from mthol.estimators.attributes import Fitted
from mthol.fitted.fit import Fit
from mthol.likelihoods import Likelihood
from mthol.rows import Rows
from mthol.tables import columns
from mthol.tables.columns import Table
from mthol.tables.per_row import as_table, in_order, per_observation
from mthol.tables.schema import NewRows, Schema


class TrainingTable(NamedTuple):
    """A checked table, and the likelihood of its targets."""

    schema: Schema
    rows: Rows
    likelihood: Likelihood


def fit_of(model: "Estimator") -> Fit:
    """What a fitted estimator holds."""
    check_is_fitted(model)
    return model._fitted


@dataclass(eq=False, repr=False)
class Estimator(Fitted, BaseEstimator, ABC):
    """An estimator of long tables with a task column, and of wide ones with a column per task.

    Its arguments are the fields of a dataclass, which gives the ``__init__`` that scikit-learn
    asks for. A subclass defines `_fit`, and everything after that is read from the `Fit`.
    """

    task_column: Hashable | None = None
    # A subclass may take this as an argument.
    group_columns = cast(object, None)

    @abstractmethod
    def _training_table(self, X: Table, y: Table) -> TrainingTable:
        """Check the arguments of ``fit``."""

    @abstractmethod
    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> Fit:
        """Fit to checked rows, without changing ``self``."""

    def _with_priors(self, family: Likelihood) -> Likelihood:
        """A subclass may have priors for its parameters."""
        return family

    def _table(self, X: Table) -> Table:
        return X if self.__sklearn_tags__().input_tags.sparse else columns.as_frame(X)

    def _hold(self, fit: Fit) -> Self:
        """Replace the earlier fit all at once, so that a failure before this loses nothing."""
        attributes = fit.attributes()
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        for name, value in attributes.items():
            setattr(self, name, value)
        self._fitted = fit
        return self

    def _adopt(self, fit: Fit) -> Self:
        """Hold a new fit, and warn of what is wrong with it."""
        self._hold(fit)
        for message, kind in ((fit.trouble, ConvergenceWarning), (fit.misfit, UserWarning)):
            if message is not None:
                warnings.warn(message, kind, stacklevel=3)
        return self

    def _read(self, X: Table, row_noise: Table | float | None = None) -> NewRows:
        fit = fit_of(self)
        if row_noise is not None:
            fit.likelihood.require_noise("row_noise")
        new = fit.schema.read(X, type(self).__name__, row_noise)
        return new._replace(shows_progress=bool(getattr(self, "progress", False)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file for `mthol.load`. A failure leaves an earlier file whole.

        With a kernel, the file holds the inputs of the training rows.
        """
        self._write(fit_of(self), path)

    def _write(self, fit: Fit, path: str | os.PathLike[str]) -> None:
        home = type(self).__module__
        if not home.startswith(("mthol.estimators.", "mthol.baselines.")):
            raise TypeError(
                f"{type(self).__name__} is a subclass, whose code a saved model cannot hold. "
                "Fit one of mthol's own estimators to save it."
            )
        name = "baselines." * home.startswith("mthol.baselines.") + type(self).__name__
        storage.write(storage.Saved(name, self.get_params(False), fit), path)

    def _mean_score(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None,
        metric: Callable[[Labels, Labels, Floats], float],
    ) -> float:
        """Average a metric over the columns of y, each on the rows where it is observed."""
        predicted, outputs = np.asarray(self.predict(X)), self._fitted.schema.outputs
        predicted = predicted.reshape(len(predicted), -1)
        truth = in_order(as_table(y, "y", len(predicted))[0], outputs)
        if outputs is None:
            columns.labels(truth.iloc[:, 0], "y")
        seen = truth.notna().to_numpy()
        weight = 1.0 if sample_weight is None else sample_weight
        weight = per_observation(weight, "sample_weight", seen, outputs)
        scores = [
            metric(truth.iloc[rows, j].to_numpy(), predicted[rows, j], weight[rows, j])
            for j, rows in enumerate(seen.T)
            if rows.any()
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = getattr(self, "kernel", None) is not None
        return tags
