"""Compare models by their predictions of rows that they did not see."""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.estimators.base import Estimator, fit_of
from mthol.estimators.bayesian import BayesianEstimator
from mthol.estimators.regressor import Regressor
from mthol.inference.arviz import leave_one_out
from mthol.inference.degree import folds_within_tasks
from mthol.inference.fit import BayesianFit
from mthol.likelihoods import for_targets
from mthol.likelihoods.gaussian import normal_log_density
from mthol.tables.columns import Table, as_frame
from mthol.tables.foreign import eager, to_pandas
from mthol.tables.schema import as_table, locate, split_table
from mthol.tables.targets import Numbers
from mthol.tables.training import REPEATED, learn

Scored = tuple[Floats, dict[str, float], list[str]]
_UNCONVERGED = "a fit did not converge"


def _draws(name: str, fit: Any) -> tuple[Floats, Floats]:
    """The targets and the log likelihood of one of our estimators, or of ArviZ data."""
    held = fit_of(fit) if isinstance(fit, Estimator) else None
    found = held.log_likelihood() if isinstance(held, BayesianFit) and held.run.chains else None
    if hasattr(fit, "log_likelihood") and hasattr(fit, "observed_data"):
        variables = list(fit["log_likelihood"].data_vars)
        if len(variables) == 1 and fit["log_likelihood"].sizes["draw"] > 1:
            values = np.asarray(fit["log_likelihood"][variables[0]].transpose("chain", "draw", ...))
            found = (
                np.ravel(fit["observed_data"][variables[0]]),
                values.reshape(*values.shape[:2], -1),
            )
    if found is None:
        raise ValueError(
            f"PSIS-LOO needs posterior draws of one log likelihood, which {name!r} does not have. "
            "Fit it with inference='nuts', or pass X and y to compare by K-fold."
        )
    return found


def _by_loo(fits: Mapping[str, Any]) -> dict[str, Scored]:
    scored: dict[str, Scored] = {}
    first = None
    for name, fit in fits.items():
        y, log_likelihood = _draws(name, fit)
        first = y if first is None else first
        if y.shape != first.shape or not np.allclose(y, first, 1e-12, 1e-6 * first.std()):
            raise ValueError(
                f"{name!r} and {next(iter(fits))!r} were fitted to different targets, so their "
                "scores cannot be compared. Fit both to the same rows, in the same order."
            )
        loo = leave_one_out(log_likelihood)
        high = int((~(loo.pareto_k <= loo.good_k)).sum())
        notes = [f"Pareto k exceeds {loo.good_k:.2f} in {high} rows; use K-fold"] * bool(high)
        converged = getattr(fit, "converged_", getattr(fit, "attrs", {}).get("converged", True))
        notes += [_UNCONVERGED] * (not converged)
        scored[name] = loo.pointwise, {"p_loo": loo.parameters, "high_k": high}, notes
    return scored


def _final(model: BaseEstimator) -> BaseEstimator:
    return _final(model[-1]) if isinstance(model, Pipeline) else model


def _mean_and_std(model: BaseEstimator, X: Table) -> tuple[Floats, Floats | None]:
    if "return_std" not in inspect.signature(_final(model).predict).parameters:
        return model.predict(X), None
    # With routing on, a pipeline would pass `return_std` only to a step that has requested it.
    with config_context(enable_metadata_routing=False):
        return model.predict(X, return_std=True)


def _own_density(model: BaseEstimator, X: Table, y: pd.DataFrame) -> Floats:
    if not isinstance(model, Pipeline):
        return model.log_predictive_density(X, y)
    return _own_density(model[-1], model[:-1].transform(X) if len(model) > 1 else X, y)


def _take(X: Table, rows: NDArray[np.intp]) -> Table:
    """Rows of a table, in its own library, which a pipeline's steps may rely on."""
    found = eager(X)
    return _safe_indexing(X, rows) if found is None else found[rows].to_native()


def _ranks(table: pd.DataFrame) -> pd.DataFrame:
    ranks = pd.factorize(table.to_numpy().ravel(), sort=True)[0].reshape(table.shape)
    return pd.DataFrame(np.where(ranks < 0, np.nan, ranks), table.index, table.columns)


def _held_out(model: BaseEstimator, X: Table, truth: pd.DataFrame) -> tuple[Floats, Floats]:
    """The log density (NaN if the model has none) and the loss of each observed entry."""
    seen, y = truth.notna().to_numpy(), truth.to_numpy()
    density = np.full(seen.sum(), np.nan)
    if is_classifier(model):
        wrong = np.reshape(model.predict(X), y.shape)[seen] != y[seen]
        if hasattr(model, "predict_proba"):
            proba = np.asarray(model.predict_proba(X))
            if proba.size > y.size:
                chance = (
                    proba.reshape(*y.shape, -1)[seen] * (y[seen, None] == model.classes_)
                ).sum(1)
            else:
                chance = np.where(y[seen] == model.classes_[1], proba[seen], 1 - proba[seen])
            density = np.log(np.maximum(chance, np.finfo(float).eps))
        return density, 1.0 * wrong
    mean, std = _mean_and_std(model, X)
    squares = (np.reshape(mean, y.shape)[seen] - y[seen].astype(float)) ** 2
    if isinstance(_final(model), Estimator):
        density = _own_density(model, X, truth).reshape(y.shape)[seen]
    elif std is not None:
        variance = np.reshape(std, y.shape)[seen] ** 2
        density = normal_log_density(np.sqrt(squares), 0.0, variance)
    return density, squares


def _folds(
    models: Mapping[str, BaseEstimator], X: Table, folds: int, rng: np.random.Generator
) -> NDArray[np.intp]:
    frame = X if scipy.sparse.issparse(X) else as_frame(X)
    size = frame.shape[0]
    if folds > size:
        raise ValueError(f"There are {size} rows, too few for {folds} folds. Use fewer.")
    task = np.zeros(size, np.intp)
    for model in models.values():
        column = getattr(_final(model), "task_column", None)
        if column is not None:
            labels, names, _ = split_table(frame, column)
            task = pd.factorize(labels[locate("task_column", column, names)])[0]
    return folds_within_tasks(task, folds, rng)


def _mismatches(models: Mapping[str, Any]) -> dict[str, list[str]]:
    """A note for each regressor that gives densities, if another gives probabilities of counts."""
    regressors = {
        k: x
        for k, x in zip(models, map(_final, models.values()), strict=True)
        if isinstance(x, RegressorMixin)
    }
    counting = {
        k
        for k, x in regressors.items()
        if isinstance(x, Regressor) and for_targets(x.likelihood).is_discrete
    }
    note = "its density only approximates the others' probabilities of counts"
    return {name: [note] * bool(counting and name in set(regressors) - counting) for name in models}


def _by_folds(
    models: Mapping[str, BaseEstimator], X: Table, y: Table, fold: NDArray[np.intp]
) -> dict[str, Scored]:
    truth, _ = as_table(y, "y", len(fold))
    if len({is_classifier(model) for model in models.values()}) > 1:
        raise ValueError("The models mix classifiers and regressors. Compare one kind at a time.")
    ours = [model for model in models.values() if isinstance(model, Estimator)]
    if ours:
        # Check the whole table once, so that a message has its row numbers and not a fold's.
        learn(X, _ranks(truth), ours[0].task_column, Numbers())
    scored: dict[str, Scored] = {}
    for name, model in models.items():
        parts, converged = [], True
        for number in np.unique(fold):
            train, test = np.flatnonzero(fold != number), np.flatnonzero(fold == number)
            fitted = clone(model)
            with warnings.catch_warnings():
                if isinstance(fitted, BayesianEstimator):
                    warnings.simplefilter("ignore", ConvergenceWarning)
                if ours:
                    warnings.filterwarnings("ignore", REPEATED)
                fitted.fit(_take(X, train), _safe_indexing(y, train))
            converged &= getattr(fitted, "converged_", True)
            parts.append(_held_out(fitted, _take(X, test), truth.iloc[test]))
        density, loss = np.concatenate(parts, axis=1)
        error = {"error": loss.mean()} if is_classifier(model) else {"rmse": np.sqrt(loss.mean())}
        notes = ["it gives no predictive distribution"] * bool(np.isnan(density).any())
        scored[name] = density, error, notes + [_UNCONVERGED] * (not converged)
    return scored


def compare(
    models: Mapping[str, Any],
    X: Table = None,
    y: Table = None,
    *,
    folds: int = 5,
    random_state: settings.Seed = 0,
) -> pd.DataFrame:
    """Rank models by their expected log predictive density (elpd), best first.

    Without data, the models are NUTS fits (or ArviZ data), scored by PSIS-LOO. With ``X`` and
    ``y``, they are any scikit-learn style estimators, cloned and scored by K-fold; each task's rows
    are spread over the folds. A regressor from elsewhere gets the normal of its ``return_std``.

    Parameters
    ----------
    models : dict of name to model
    X, y : optional
    folds : int, default 5
    random_state : int, Generator, RandomState or None, default 0

    Returns
    -------
    DataFrame
        ``elpd`` and its ``se``; ``elpd_diff``, which is 0 for the best model and negative for the
        others, and its ``se_diff``; ``p_loo`` and ``high_k`` (PSIS-LOO), or ``rmse`` or ``error``
        (K-fold); and a ``warning``, empty if there is none. Warnings are raised too.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("Give the models as a dict of names, such as {'first': a, 'second': b}.")
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y for K-fold, or neither for PSIS-LOO.")
    if X is None:
        scored = _by_loo(models)
    else:
        X = X if (collected := eager(X)) is None else collected.to_native()
        y = y if (converted := to_pandas(y)) is None else converted
        fold = _folds(
            models, X, settings.count("folds", folds, 2), settings.generator(random_state)
        )
        scored = _by_folds(models, X, y, fold)

    densities = [density for density, _, _ in scored.values()]
    best = max(densities, key=lambda density: np.nan_to_num(density.sum(), nan=-np.inf))
    root, rows, mismatches = np.sqrt(len(best)), {}, _mismatches(models)
    for name, (density, extra, notes) in scored.items():
        rows[name] = {
            "elpd": density.sum(),
            "se": root * density.std(),
            "elpd_diff": (density - best).sum(),
            "se_diff": root * (density - best).std(),
            **extra,
            "warning": "; ".join(notes + mismatches[name]),
        }
    if troubled := [f"{name}: {row['warning']}." for name, row in rows.items() if row["warning"]]:
        warnings.warn(" ".join(troubled), stacklevel=2)
    table = pd.DataFrame.from_dict(rows, orient="index")
    return table.sort_values(["elpd", table.columns[4]], ascending=[False, True])
