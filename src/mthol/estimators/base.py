"""What every multi-task estimator shares: reading tables, and shaping predictions."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import r2_score
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats
from mthol.tables import columns
from mthol.tables.schema import Rows, Schema, as_table, extend, in_order, learn, per_observation


class Fitted(NamedTuple):
    """The attributes that a fit sets, and what to warn of if it did not converge."""

    attributes: dict[str, Any]
    trouble: str | None = None


def _target_name(column: pd.Series, wide: bool) -> str:
    return f"Column {columns.plain(column.name)!r} of y" if wide else "y"


def real_targets(table: pd.DataFrame, wide: bool) -> Floats:
    parts = (column for _, column in table.items())
    return np.column_stack(
        [columns.numbers(c, _target_name(c, wide), allow_missing=wide) for c in parts]
    )


class TableEstimator(BaseEstimator, ABC):
    """An estimator of long tables with a task column, and of wide ones with a column per task."""

    task_column: Any
    tasks_: NDArray[Any]
    input_names_: NDArray[Any]
    converged_: bool
    _schema: Schema

    @abstractmethod
    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        """Fit to checked rows, without changing ``self``."""

    @property
    def _takes_sparse(self) -> bool:
        return False

    def _learn(self, X: Any, y: Any, *reading: Any) -> tuple[Schema, Rows]:
        return learn(
            X if self._takes_sparse else columns.as_frame(X), y, self.task_column, *reading
        )

    def _read_more(self, X: Any, y: Any, *reading: Any) -> tuple[Schema, Rows]:
        check_is_fitted(self)
        return extend(self._schema, type(self).__name__, X, y, *reading)

    def _adopt(self, schema: Schema, rows: Rows, **extra: Any) -> Self:
        """Fit, and only then replace the earlier fit, so that a failure loses nothing."""
        attributes, trouble = self._fit(schema, rows)
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        if "input_names_" not in attributes:
            attributes["input_names_"] = np.array(schema.input_names, object)
        for name, value in {**attributes, **extra, "_schema": schema}.items():
            setattr(self, name, value)
        self.tasks_ = schema.tasks
        self.n_features_in_ = len(schema.columns)
        if all(isinstance(name, str) for name in schema.columns):
            self.feature_names_in_ = np.array(schema.columns, object)
        self.converged_ = trouble is None
        if trouble is not None:
            warnings.warn(trouble, ConvergenceWarning, stacklevel=3)
        return self

    def _read(self, X: Any) -> tuple[Floats, Tasks, tuple[int, ...]]:
        check_is_fitted(self)
        return self._schema.read(X, type(self).__name__)

    def _required_state(self) -> list[str]:
        """What a saved model cannot do without."""
        return ["_schema", "tasks_", "input_names_", "converged_"]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file for `mthol.load`. A failure leaves an earlier file whole.

        The file of a multi-task estimator holds its training rows.
        """
        from mthol.storage import save

        save(self, path)

    def _mean_score(
        self, X: Any, y: Any, sample_weight: Any, metric: Callable[[Any, Any, Floats], float]
    ) -> float:
        """Average a metric over the columns of y, each on the rows where it is observed."""
        predicted = np.asarray(self.predict(X))
        predicted = predicted.reshape(len(predicted), -1)
        truth = in_order(as_table(y, "y", len(predicted))[0], self._schema.outputs)
        if self._schema.outputs is None:
            columns.labels(truth.iloc[:, 0], "y")
        seen = truth.notna().to_numpy()
        weight = 1.0 if sample_weight is None else sample_weight
        weight = per_observation(weight, "sample_weight", seen, self._schema.outputs)
        scores = [
            metric(truth.iloc[rows, j].to_numpy(), predicted[rows, j], weight[rows, j])
            for j, rows in enumerate(seen.T)
            if rows.any()
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.input_tags.sparse = self._takes_sparse
        return tags


class TableRegressor(RegressorMixin, TableEstimator):
    """Real targets."""

    @abstractmethod
    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        """Each row's mean, the variance of that mean, and the variance of the noise."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, row_noise: Any = None) -> Self:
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
        return self._adopt(*self._learn(X, y, real_targets, sample_weight, row_noise))

    def predict(
        self, X: Any, return_std: bool = False, *, include_noise: bool = True, row_noise: Any = None
    ) -> Any:
        """Predict each row; a task not seen in training is predicted from the population.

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
        inputs, task, shape = self._read(X)
        mean, variance, noise = self._moments(inputs, task)
        if not return_std:
            return mean.reshape(shape)
        known = known_noise(row_noise, shape, self._schema.outputs)
        variance = variance + include_noise * (noise + known)
        return mean.reshape(shape), np.sqrt(variance).reshape(shape)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R²; for a wide y, its mean over the tasks, each on its observed rows."""
        return self._mean_score(
            X, y, sample_weight, lambda a, b, w: r2_score(a, b, sample_weight=w)
        )


def known_noise(
    row_noise: Any, shape: tuple[int, ...], outputs: NDArray[Any] | None = None
) -> Floats:
    """The known variance of each prediction, flattened."""
    cells = np.ones(shape, bool).reshape(shape[0], -1)
    known = 0.0 if row_noise is None else row_noise
    return per_observation(known, "row_noise", cells, outputs).ravel()


def _two_classes(values: pd.Series) -> NDArray[Any]:
    classes = columns.distinct(columns.labels(values.infer_objects(), "y"))
    if len(classes) > 2 and classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("Unknown label type: y is continuous. Use a regressor for real targets.")
    if len(classes) > 2:
        raise ValueError(
            f"Only binary classification is supported, but y has {len(classes)} classes: "
            f"{columns.listing(classes)}. Use the same two labels in every task."
        )
    if len(classes) < 2:
        raise ValueError(
            f"y has one class or none ({columns.listing(classes)}). At least one task needs a row "
            "of a second class."
        )
    return classes


def _observed_labels(table: pd.DataFrame, wide: bool) -> tuple[pd.Series, NDArray[np.bool_]]:
    values = pd.Series(table.to_numpy().ravel()) if wide else table.iloc[:, 0]
    seen = values.notna().to_numpy() if wide else np.ones(len(values), bool)
    return values[seen], seen


def _class_numbers(table: pd.DataFrame, wide: bool, classes: NDArray[Any]) -> Floats:
    (values, seen), targets = _observed_labels(table, wide), np.full(table.size, np.nan)
    targets[seen] = found = columns.positions(columns.labels(values, "y"), classes, "y")
    if (found < 0).any():
        raise ValueError(
            f"y has the label {columns.plain(values[found < 0].iloc[0])!r}, but the classes are "
            f"{columns.listing(classes)}. Correct it, or fit again."
        )
    return targets.reshape(table.shape)


class TableClassifier(ClassifierMixin, TableEstimator):
    """Two classes, with the same labels in every task."""

    classes_: NDArray[Any]

    @abstractmethod
    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        """Each row's log odds of the second class."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit all the tasks.

        Parameters
        ----------
        X : DataFrame or array of shape (n, columns)
            The inputs, and the task column if there is one.
        y : array of shape (n,), or (n, tasks) with NaN or None where a task was not observed
            Any two labels.
        sample_weight : array of shape (n,) or that of y, optional
            Copies of each row: 2 is the row twice, and 0 leaves it out.
        """
        found = {}

        def read_targets(table: pd.DataFrame, wide: bool) -> Floats:
            found["classes_"] = _two_classes(_observed_labels(table, wide)[0])
            return _class_numbers(table, wide, found["classes_"])

        schema, rows = self._learn(X, y, read_targets, sample_weight)
        return self._adopt(schema, rows, **found)

    def _known_classes(self, table: pd.DataFrame, wide: bool) -> Floats:
        return _class_numbers(table, wide, self.classes_)

    def decision_function(self, X: Any) -> Floats:
        """The log odds of ``classes_[1]``: shape (n,), or (n, tasks) after a wide fit."""
        inputs, task, shape = self._read(X)
        return self._log_odds(inputs, task).reshape(shape)

    def predict_proba(self, X: Any) -> Floats:
        """Both classes' probabilities, (n, 2); after a wide fit, ``classes_[1]``'s, (n, tasks)."""
        odds = self.decision_function(X)
        return expit(odds if odds.ndim == 2 else np.column_stack([-odds, odds]))

    def predict(self, X: Any) -> NDArray[Any]:
        """The likelier class; a task not seen in training is predicted from the population."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(int)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy; for a wide y, its mean over the tasks, each on its observed rows."""
        return self._mean_score(X, y, sample_weight, lambda a, b, w: np.average(a == b, weights=w))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        tags.classifier_tags.multi_label = True
        return tags
