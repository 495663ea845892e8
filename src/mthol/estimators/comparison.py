"""Compare models by their predictions of rows that they did not see."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier

from mthol.arrays import Floats, Integers
from mthol.estimators import settings, validation
from mthol.estimators.base import Estimator, fit_of
from mthol.estimators.groupings import group_context
from mthol.estimators.regressor import Regressor
from mthol.estimators.scoring import final
from mthol.estimators.splits import Split
from mthol.estimators.validation import UNCONVERGED, Entries
from mthol.fitted.arviz import leave_one_out
from mthol.fitted.bayesian import BayesianFit
from mthol.likelihoods import for_targets
from mthol.tables.columns import Table
from mthol.tables.foreign import eager, to_pandas
from mthol.tables.schema import FILLED, as_table
from mthol.tables.targets import Numbers
from mthol.tables.training import REPEATED, learn

#: Each target's log density, further columns of the table, and any warnings.
Scored = tuple[Floats, dict[str, float], list[str]]


def _draws(name: str, fit: Any) -> tuple[Floats, Floats]:
    """The targets and the log likelihood of one of our estimators, or of ArviZ data."""
    held = fit_of(fit) if isinstance(fit, Estimator) else None
    if isinstance(held, BayesianFit) and held.run.chains:
        export = held.export()
        return export.rows.y, export.log_likelihood_by_chain()
    if hasattr(fit, "log_likelihood") and hasattr(fit, "observed_data"):
        variables = list(fit["log_likelihood"].data_vars)
        if len(variables) == 1 and fit["log_likelihood"].sizes["draw"] > 1:
            values = np.asarray(fit["log_likelihood"][variables[0]].transpose("chain", "draw", ...))
            y = np.ravel(fit["observed_data"][variables[0]])
            return y, values.reshape(*values.shape[:2], -1)
    raise ValueError(
        f"PSIS-LOO needs posterior draws of one log likelihood, which {name!r} does not have. "
        "Fit it with inference='nuts', or pass X and y to compare by K-fold."
    )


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
        notes += [UNCONVERGED] * (not converged)
        scored[name] = loo.pointwise, {"p_loo": loo.parameters, "high_k": high}, notes
    return scored


def _ranks(table: pd.DataFrame) -> pd.DataFrame:
    ranks = pd.factorize(table.to_numpy().ravel(), sort=True)[0].reshape(table.shape)
    return pd.DataFrame(np.where(ranks < 0, np.nan, ranks), table.index, table.columns)


def _mismatches(models: Mapping[str, Any]) -> dict[str, list[str]]:
    """A note for each regressor that gives densities, if another gives probabilities of counts."""
    regressors = {
        k: x
        for k, x in zip(models, map(final, models.values()), strict=True)
        if isinstance(x, RegressorMixin)
    }
    counting = {
        k
        for k, x in regressors.items()
        if isinstance(x, Regressor) and for_targets(x.likelihood).is_discrete
    }
    note = "its density only approximates the others' probabilities of counts"
    return {name: [note] * bool(counting and name in set(regressors) - counting) for name in models}


def _by_splits(
    models: Mapping[str, BaseEstimator], X: Table, y: Table, task: Integers, parts: list[Split]
) -> tuple[dict[str, Scored], Entries]:
    truth, _ = as_table(y, "y", len(task))
    if len({is_classifier(model) for model in models.values()}) > 1:
        raise ValueError("The models mix classifiers and regressors. Compare one kind at a time.")
    ours = [model for model in models.values() if isinstance(model, Estimator)]
    if ours:
        # Check the whole table once, so that a message has its row numbers and not a fold's.
        first = ours[0]
        groups, context = first.group_columns, group_context(first)
        learn(X, _ranks(truth), first.task_column, Numbers(), groups=groups, context=context)
    scored: dict[str, Scored] = {}
    for name, model in models.items():
        with warnings.catch_warnings():
            if ours:
                warnings.filterwarnings("ignore", f"{REPEATED}|{FILLED}")
            scores, entries, _, converged = validation.validate(model, X, y, task, parts)
        notes = ["it gives no predictive distribution"] * bool(np.isnan(scores.density).any())
        notes += [UNCONVERGED] * (not converged)
        scored[name] = scores.density, validation.mean_scores(scores, entries), notes
    return scored, entries


def compare(
    models: Mapping[str, Any],
    X: Table = None,
    y: Table = None,
    *,
    folds: int = 5,
    hold_out: str = "rows",
    time_column: Hashable | None = None,
    random_state: settings.Seed = 0,
) -> pd.DataFrame:
    """Rank models by their expected log predictive density (elpd), best first.

    Without data, the models are NUTS fits (or ArviZ data), scored by PSIS-LOO. With ``X`` and
    ``y``, they are any scikit-learn style estimators, cloned and scored by cross-validation. A
    regressor from elsewhere gets the normal of its ``return_std``.

    Parameters
    ----------
    models : dict of name to model
    X, y : optional
    folds : int, default 5
    hold_out : {"rows", "tasks", "later"}, default "rows"
        Whether you will predict further rows of the same tasks, new tasks, or later times.
        "later" forecasts from ``folds`` moments, between the median time and the 90th percentile.
    time_column : column name or position, optional
        For "later", if no model names it.
    random_state : int, Generator, RandomState or None, default 0

    Returns
    -------
    DataFrame
        ``elpd`` and its ``se``; ``elpd_diff``, which is 0 for the best model and negative for the
        others, and its ``se_diff``; and a ``warning``, empty if there is none. Warnings are raised
        too. PSIS-LOO adds ``p_loo`` and ``high_k``. Cross-validation adds the ``rmse`` or the
        ``error`` rate, the ``log_density`` a row, and for numbers the ``coverage`` of 90%
        intervals; each has a standard error, such as ``rmse_se``, that is clustered by task.
    """
    if not isinstance(models, Mapping) or not models:
        raise ValueError("Give the models as a dict of names, such as {'first': a, 'second': b}.")
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y for K-fold, or neither for PSIS-LOO.")
    if X is None:
        if hold_out != "rows":
            raise ValueError(f"PSIS-LOO holds out rows. For hold_out={hold_out!r}, give the table.")
        scored = _by_loo(models)
        rows = np.arange(len(next(iter(scored.values()))[0]))
        entries = Entries(rows, 0 * rows)
    else:
        X = X if (collected := eager(X)) is None else collected.to_native()
        y = y if (converted := to_pandas(y)) is None else converted
        task = validation.task_codes(X, validation.named_column(models.values(), "task_column"))
        if time_column is None:
            time_column = validation.named_column(models.values(), "time_column")
        how = settings.count("folds", folds, 2), settings.generator(random_state)
        parts = validation.make_splits(X, task, hold_out, time_column, *how)
        scored, entries = _by_splits(models, X, y, task, parts)

    table = validation.elpd_table({name: found[0] for name, found in scored.items()}, entries)
    table = table.join(pd.DataFrame([found[1] for found in scored.values()], table.index))
    mismatches = _mismatches(models)
    notes = {name: "; ".join(found[2] + mismatches[name]) for name, found in scored.items()}
    table.insert(6 if X is None else 5, "warning", list(notes.values()))
    if troubled := [f"{name}: {note}." for name, note in notes.items() if note]:
        warnings.warn(" ".join(troubled), stacklevel=2)
    return table.sort_values(["elpd", table.columns[4]], ascending=[False, True])
