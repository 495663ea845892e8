"""Fit an estimator on each split of a table, and put the held-out scores in a table."""

import warnings
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import _safe_indexing

from mthol.arrays import Floats, Integers
from mthol.estimators import settings, splits
from mthol.estimators.bayesian import BayesianEstimator
from mthol.estimators.formula import FormulaEstimator
from mthol.estimators.scoring import Scores, final, held_out
from mthol.estimators.splits import Split, standard_error
from mthol.tables.columns import Table, as_frame
from mthol.tables.foreign import eager
from mthol.tables.inputs import Input
from mthol.tables.per_row import as_table
from mthol.tables.schema import locate, split_table

UNCONVERGED = "a fit did not converge"


class Entries(NamedTuple):
    """The row and the task of each target that was scored."""

    row: Integers
    task: Integers

    @classmethod
    def of(cls, seen: np.ndarray, task: Integers) -> "Entries":
        """From a mask of the table of targets. In a wide one, each column is a task."""
        row, column = np.nonzero(seen)
        return cls(row, column if seen.shape[1] > 1 else task[row])


class Validated(NamedTuple):
    scores: Scores
    entries: Entries
    #: The fit to the first split's training rows.
    first: BaseEstimator
    #: Whether the fits to all the splits did.
    converged: bool


def named_column(models: Iterable[BaseEstimator], argument: str) -> Hashable | None:
    """The column that the last model to name one gives as this argument."""
    named = [getattr(final(model), argument, None) for model in models]
    return next((name for name in reversed(named) if name is not None), None)


def task_codes(X: Table, column: Hashable | None) -> Integers:
    frame = X if scipy.sparse.issparse(X) else as_frame(X)
    if column is None:
        return np.zeros(frame.shape[0], np.intp)
    labels, names, _ = split_table(frame, column)
    return pd.factorize(labels[locate("task_column", column, names)], use_na_sentinel=False)[0]


def tasks_of(models: Collection[BaseEstimator], X: Table) -> Integers:
    """Each row's task, as the last model to have any numbers them."""
    column = named_column(models, "task_column")
    with_formulas = [model for model in models if isinstance(model, FormulaEstimator)]
    for model in reversed(with_formulas if column is None else []):
        if names := model.task_columns(X):
            return (
                as_frame(X)
                .groupby(names, sort=False, dropna=False, observed=True)
                .ngroup()
                .to_numpy()
            )
    return task_codes(X, column)


def _times(X: Table, column: Hashable | None) -> Floats:
    if column is None:
        raise ValueError("hold_out='later' needs to know the time. Name it as time_column.")
    frame, names, _ = split_table(X, column)
    cells = frame[locate("time_column", column, names)]
    time = Input.learn(cells)
    if time.levels is not None:
        raise ValueError(f"time_column must hold numbers or dates, and {time.name!r} does not.")
    return time.values(cells)


def make_splits(
    X: Table,
    task: Integers,
    hold_out: str,
    time_column: Hashable | None,
    folds: int,
    rng: np.random.Generator,
) -> list[Split]:
    if settings.choice("hold_out", hold_out, splits.HOLD_OUTS) == "later":
        return splits.by_time(task, _times(X, time_column), folds)
    if hold_out == "tasks":
        return splits.by_tasks(task, folds, rng)
    return splits.by_rows(task, folds, rng)


def _take(X: Table, rows: Integers) -> Table:
    """Rows of a table, in its own library, which a pipeline's steps may rely on."""
    foreign = eager(X)
    return _safe_indexing(X, rows) if foreign is None else foreign[rows].to_native()


def validate(
    model: BaseEstimator, X: Table, y: Table, task: Integers, parts: Sequence[Split]
) -> Validated:
    """A target that several splits hold out gets the mean of its scores.

    Every split fits the terms that the whole table gets, so that it is that model which is judged.
    """
    truth, _ = as_table(y, "y", len(task))
    seen = truth.notna().to_numpy()
    totals = np.zeros((len(Scores._fields), *seen.shape))
    counts = np.zeros(seen.shape)
    first = None
    converged = True
    if isinstance(model, BayesianEstimator):
        model = model._for_folds_of(X, y)
    for train, test in parts:
        fitted = clone(model)
        with warnings.catch_warnings():
            if isinstance(fitted, BayesianEstimator):
                warnings.simplefilter("ignore", ConvergenceWarning)
            fitted.fit(_take(X, train), _safe_indexing(y, train))
        if first is None:
            first = fitted
        converged &= getattr(fitted, "converged_", True)
        scores = held_out(fitted, _take(X, test), truth.iloc[test])
        # A classifier lacks the last two scores.
        available = [values for values in scores if values is not None]
        row, column = np.nonzero(seen[test])
        totals[: len(available), test[row], column] += available
        counts[test[row], column] += 1
    means = totals[: len(available), counts > 0] / counts[counts > 0]
    return Validated(Scores(*means), Entries.of(counts > 0, task), first, converged)


def elpd_table(densities: Mapping[str, Floats], entries: Entries) -> pd.DataFrame:
    """Each model's total log density and its shortfall from the best, with standard errors."""
    best = max(densities.values(), key=lambda values: np.nan_to_num(values.sum(), nan=-np.inf))
    rows = {
        name: {
            "elpd": values.sum(),
            "se": len(values) * standard_error(values, entries.row, entries.task),
            "elpd_diff": (values - best).sum(),
            "se_diff": len(values) * standard_error(values - best, entries.row, entries.task),
        }
        for name, values in densities.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def error_terms(scores: Scores) -> Floats:
    """One for each target, whose mean is the error rate or the RMSE.

    The latter are the root's tangent at the mean loss, so their spread gives the standard error by
    the delta method.
    """
    rmse = np.sqrt(scores.loss.mean())
    return scores.loss if scores.covered is None or not rmse else (rmse + scores.loss / rmse) / 2


def mean_scores(scores: Scores, entries: Entries) -> dict[str, float]:
    """The error, the log density a row and any coverage, each followed by its standard error."""
    if scores.covered is None:
        pointwise = {"error": error_terms(scores), "log_density": scores.density}
    else:
        pointwise = {
            "rmse": error_terms(scores),
            "log_density": scores.density,
            "coverage": scores.covered,
        }
    means = {}
    for name, values in pointwise.items():
        means[name] = float(values.mean())
        means[f"{name}_se"] = standard_error(values, entries.row, entries.task)
    return means
