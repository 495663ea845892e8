"""Compare models by their predictions of rows that they did not see."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin, is_classifier

from mthol.arrays import Floats, Integers
from mthol.estimators import settings, validation
from mthol.estimators.base import Estimator, fit_of
from mthol.estimators.formula import FormulaEstimator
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
from mthol.tables.per_row import as_table
from mthol.tables.schema import FILLED
from mthol.tables.targets import Numbers
from mthol.tables.training import REPEATED, learn


class Scored(NamedTuple):
    """One model's part of the table."""

    #: That of each held-out target.
    log_density: Floats
    #: Its values in the columns that follow the elpd's.
    columns: dict[str, float]
    #: The reasons to distrust them.
    notes: list[str]


def _draws(name: str, model: Any) -> tuple[Floats, Floats]:
    """The targets and the log likelihood of one of our estimators, or of ArviZ data."""
    fit = fit_of(model) if isinstance(model, Estimator) else None
    if isinstance(fit, BayesianFit) and fit.run.chains:
        export = fit.export()
        return export.rows.y, export.log_likelihood_by_chain()
    if hasattr(model, "log_likelihood") and hasattr(model, "observed_data"):
        variables = list(model["log_likelihood"].data_vars)
        if len(variables) == 1 and model["log_likelihood"].sizes["draw"] > 1:
            values = np.asarray(
                model["log_likelihood"][variables[0]].transpose("chain", "draw", ...)
            )
            y = np.ravel(model["observed_data"][variables[0]])
            return y, values.reshape(*values.shape[:2], -1)
    raise ValueError(
        f"PSIS-LOO needs posterior draws of one log likelihood, which {name!r} does not have. "
        "Fit it with inference='nuts', or pass X and y to compare by K-fold."
    )


def _by_loo(fits: Mapping[str, Any]) -> dict[str, Scored]:
    scored: dict[str, Scored] = {}
    first_y = None
    for name, fit in fits.items():
        y, log_likelihood = _draws(name, fit)
        if first_y is None:
            first_y = y
        tolerance = 1e-6 * first_y.std()
        if y.shape != first_y.shape or not np.allclose(y, first_y, rtol=1e-12, atol=tolerance):
            raise ValueError(
                f"{name!r} and {next(iter(fits))!r} were fitted to different targets, so their "
                "scores cannot be compared. Fit both to the same rows, in the same order."
            )
        loo = leave_one_out(log_likelihood)
        # A Pareto k that is NaN counts as high.
        num_high = int((~(loo.pareto_k <= loo.good_k)).sum())
        notes = []
        if num_high:
            notes.append(f"Pareto k exceeds {loo.good_k:.2f} in {num_high} rows; use K-fold")
        converged = getattr(fit, "converged_", getattr(fit, "attrs", {}).get("converged", True))
        if not converged:
            notes.append(UNCONVERGED)
        scored[name] = Scored(loo.pointwise, {"p_loo": loo.parameters, "high_k": num_high}, notes)
    return scored


def _ranks(table: pd.DataFrame) -> pd.DataFrame:
    """Targets of any type as numbers, with the same ties and gaps."""
    ranks = pd.factorize(table.to_numpy().ravel(), sort=True)[0].reshape(table.shape)
    return pd.DataFrame(np.where(ranks < 0, np.nan, ranks), table.index, table.columns)


def _with_densities_for_counts(models: Mapping[str, Any]) -> set[str]:
    """The regressors that give densities, if another gives probabilities of counts."""
    last_steps = {name: final(model) for name, model in models.items()}
    regressors = {name for name, step in last_steps.items() if isinstance(step, RegressorMixin)}
    of_counts = {
        name
        for name, step in last_steps.items()
        if isinstance(step, Regressor) and for_targets(step.likelihood).is_discrete
    }
    return regressors - of_counts if of_counts else set()


def _check_table(model: Estimator, X: Table, truth: pd.DataFrame) -> None:
    if isinstance(model, FormulaEstimator):
        model._training_table(X, truth)
        return
    context = group_context(model)
    learn(
        X, _ranks(truth), model.task_column, Numbers(), groups=model.group_columns, context=context
    )


def _by_splits(
    models: Mapping[str, BaseEstimator], X: Table, y: Table, task: Integers, parts: list[Split]
) -> tuple[dict[str, Scored], Entries]:
    truth, _ = as_table(y, "y", len(task))
    if len({is_classifier(model) for model in models.values()}) > 1:
        raise ValueError("The models mix classifiers and regressors. Compare one kind at a time.")
    ours = [model for model in models.values() if isinstance(model, Estimator)]
    if ours:
        # Check the whole table once, so that a message has its row numbers and not a fold's.
        _check_table(ours[0], X, truth)
    scored: dict[str, Scored] = {}
    for name, model in models.items():
        with warnings.catch_warnings():
            if ours:
                warnings.filterwarnings("ignore", f"{REPEATED}|{FILLED}")
            validated = validation.validate(model, X, y, task, parts)
        scores, entries = validated.scores, validated.entries
        notes = []
        if np.isnan(scores.density).any():
            notes.append("it gives no predictive distribution")
        if not validated.converged:
            notes.append(UNCONVERGED)
        scored[name] = Scored(scores.density, validation.mean_scores(scores, entries), notes)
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
        Formulas with one left side need only X.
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
    if (
        X is not None
        and y is None
        and all(isinstance(x, FormulaEstimator) for x in models.values())
    ):
        X, y = next(iter(models.values())).split(X)
    if (X is None) != (y is None):
        raise ValueError("Pass both X and y for K-fold, or neither for PSIS-LOO.")
    if X is None:
        if hold_out != "rows":
            raise ValueError(f"PSIS-LOO holds out rows. For hold_out={hold_out!r}, give the table.")
        scored = _by_loo(models)
        rows = np.arange(len(next(iter(scored.values())).log_density))
        entries = Entries(row=rows, task=np.zeros_like(rows))
    else:
        if (collected := eager(X)) is not None:
            X = collected.to_native()
        if (converted := to_pandas(y)) is not None:
            y = converted
        task = validation.tasks_of(models.values(), X)
        if time_column is None:
            time_column = validation.named_column(models.values(), "time_column")
        folds = settings.count("folds", folds, least=2)
        rng = settings.generator(random_state)
        parts = validation.make_splits(X, task, hold_out, time_column, folds, rng)
        scored, entries = _by_splits(models, X, y, task, parts)

    for name in _with_densities_for_counts(models):
        note = "its density only approximates the others' probabilities of counts"
        scored[name].notes.append(note)
    log_densities = {name: score.log_density for name, score in scored.items()}
    table = validation.elpd_table(log_densities, entries)
    further = pd.DataFrame([score.columns for score in scored.values()], table.index)
    table = table.join(further)
    notes = {name: "; ".join(score.notes) for name, score in scored.items()}
    table.insert(table.columns.get_loc(further.columns[1]) + 1, "warning", list(notes.values()))
    if troubled := [f"{name}: {note}." for name, note in notes.items() if note]:
        warnings.warn(" ".join(troubled), stacklevel=2)
    # Models that have no elpd are ranked by their error.
    return table.sort_values(["elpd", further.columns[0]], ascending=[False, True])
