"""Judge a fit on rows that it did not see, beside simple guesses and simpler models."""

import warnings
from collections.abc import Hashable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mthol.arrays import Floats, Integers
from mthol.baselines import SeparateClassifier, SeparateRegressor
from mthol.estimators.bayesian import BayesianEstimator, bayesian_fit
from mthol.estimators.formula import FormulaEstimator
from mthol.estimators.linear import LinearEstimator, MultiTaskClassifier, MultiTaskRegressor
from mthol.estimators.scoring import Scores, held_out
from mthol.estimators.validation import Entries, Validated, make_splits, task_codes, validate
from mthol.fitted.bayesian import BayesianFit
from mthol.formulas.terms import expand
from mthol.report.guesses import AverageGuess, CommonestGuess, LastValueGuess
from mthol.report.measure import Measure
from mthol.tables.files.frames import Training
from mthol.tables.inputs import Input
from mthol.tables.schema import row_sizes

OURS, POOLED, SEPARATE = "this model", "pooled", "separate"
UNGROUPED = "no groupings"
GUESSES = AVERAGE, COMMONEST, LAST_VALUE = "average", "commonest class", "last value"
FOLDS = 3
#: A larger table is checked on a random part of this size.
MOST_TASKS = 500
MOST_ROWS = 20_000
_FAILURES = (ValueError, MemoryError, FloatingPointError)
TargetTable: TypeAlias = pd.Series | pd.DataFrame


class Check(NamedTuple):
    """Each model's scores; and a fit like ours, with rows that it did not see."""

    scores: dict[str, Scores]
    entries: Entries
    model: BayesianEstimator
    X: pd.DataFrame
    y: TargetTable


class Evidence(NamedTuple):
    """``hold_out`` is that of `compare`, or "test" or "none". ``notes`` qualify the check."""

    data: Training
    hold_out: str
    check: Check | None
    notes: list[str]


def without_groups(model: BaseEstimator, hidden: Sequence[Hashable]) -> BaseEstimator:
    """A baseline would take a further grouping for an input, so it does not get to see one."""
    if isinstance(model, BayesianEstimator) or not hidden:
        return model
    return make_pipeline(FunctionTransformer(lambda X: X.drop(columns=list(hidden))), model)


def with_shared_effects(model: BaseEstimator, data: Training) -> BaseEstimator:
    """The linear model of the same targets and groupings, whose tasks differ only in level."""
    pooled = MultiTaskClassifier() if is_classifier(model) else MultiTaskRegressor()
    roles = "task_column group_columns ordered likelihood exposure_column trials_column"
    pooled.set_params(**{k: x for k, x in model.get_params().items() if k in roles.split()})
    return pooled.set_params(shared_columns=data.inputs, progress=False)


def _guesses(fit: BayesianFit, data: Training, hold_out: str) -> dict[str, BaseEstimator]:
    schema = fit.schema
    if schema.classes is not None:
        return {COMMONEST: CommonestGuess()}
    exposure = Measure.of(fit).exposure

    def sizes(X: pd.DataFrame) -> Floats:
        size = schema.size if exposure is None else ("exposure", exposure)
        values = row_sizes(schema.align(X, "The model")[0], size)
        return np.ones(len(X)) if values is None else values

    def tasks(X: pd.DataFrame) -> Integers:
        return schema.read(X, "The model").rows.task.reshape(len(X), -1)[:, 0]

    def times(X: pd.DataFrame) -> Floats:
        return Input.learn(data.X[data.time]).values(X[data.time])

    guesses: dict[str, BaseEstimator] = {AVERAGE: AverageGuess(sizes)}
    if hold_out == "later":
        guesses[LAST_VALUE] = LastValueGuess(sizes, tasks, times)
    return guesses


def _rivals(model: BayesianEstimator, data: Training) -> dict[str, BaseEstimator]:
    if isinstance(model, FormulaEstimator):
        formula = expand(model.formula)
        plain = {"formula": formula.without_groups(), "inference": "map", "priors": None}
        return (
            {UNGROUPED: clone(model).set_params(**plain, checkpoint=None)} if formula.groups else {}
        )
    if len(model.tasks_) < 2:
        return {}
    separate = (SeparateClassifier if is_classifier(model) else SeparateRegressor)(data.task)
    if len(data.classes) > 2:
        separate = OneVsRestClassifier(separate)
    # A wide table's columns have no unit in common, so they could share no slope.
    pooled = {} if data.task is None else {POOLED: with_shared_effects(model, data)}
    return pooled | {SEPARATE: without_groups(separate, data.labels_only)}


def _part(task: Integers, rng: np.random.Generator) -> Integers:
    """Random tasks, and of those random rows, so that a check of a huge table is quick."""
    rows = np.flatnonzero(rng.permutation(task.max() + 1)[task] < MOST_TASKS)
    return np.sort(rng.permutation(rows)[:MOST_ROWS])


def _check(
    model: BayesianEstimator,
    data: Training,
    hold_out: str,
    test: tuple[pd.DataFrame, TargetTable] | None,
    rng: np.random.Generator,
    notes: list[str],
) -> Check:
    X, y = data.X, data.y
    if test is None:
        rows = _part(task_codes(X, data.task), rng)
        if len(rows) < len(X):
            notes.append(f"To be quick, the check used a random {len(rows):,} of the rows.")
        X, y = X.iloc[rows], y.iloc[rows]
        task = task_codes(X, data.task)
        parts = make_splits(X, task, hold_out, data.time, FOLDS, rng)
        unseen = X.iloc[parts[0].test], y.iloc[parts[0].test]
        quick: dict[str, object] = {"inference": "map", "checkpoint": None}
        # The linear model's search learns its degree at no cost. Any other choice takes many fits.
        if not (isinstance(model, LinearEstimator) and model.degree == "auto"):
            quick["degree"] = max(model.degree_, 1)
        if model.inference == "nuts":
            notes.append(
                "To be quick, the check's fits search for the best model, and do not sample."
            )

        def judge(candidate: BaseEstimator) -> Validated:
            candidate = clone(candidate).set_params(**quick) if candidate is model else candidate
            return validate(candidate, X, y, task, parts)
    else:
        unseen = test
        test_X, test_y = test
        truth = pd.DataFrame(test_y)
        entries = Entries.of(truth.notna().to_numpy(), task_codes(test_X, data.task))

        def judge(candidate: BaseEstimator) -> Validated:
            candidate = candidate if candidate is model else candidate.fit(X, y)
            return Validated(held_out(candidate, test_X, truth), entries, candidate, converged=True)

    ours = judge(model)
    if not ours.converged:
        notes.append("A fit that was made for the check did not converge.")
    scores = {OURS: ours.scores}
    rivals = _guesses(bayesian_fit(model), data, hold_out) | _rivals(model, data)
    for name, rival in rivals.items():
        try:
            scores[name] = judge(rival).scores
        except _FAILURES as error:
            notes.append(f"The {name} model could not be fitted. {error}")
    return Check(scores, ours.entries, ours.first, *unseen)


def gather(
    model: BayesianEstimator,
    data: Training,
    hold_out: str,
    test: tuple[pd.DataFrame, TargetTable] | None = None,
    seed: int = 0,
) -> Evidence:
    """On the ``test`` rows if there are any. A check that fails says why, and loses no report."""
    notes: list[str] = []
    check = None
    if test is not None:
        hold_out = "test"
    try:
        # What is wrong with the table was said when the whole of it was fitted.
        with warnings.catch_warnings(action="ignore"):
            if hold_out != "none":
                check = _check(model, data, hold_out, test, np.random.default_rng(seed), notes)
    except _FAILURES as error:
        notes.append(f"The check on held-out rows could not be made. {error}")
        warnings.warn(notes[-1], stacklevel=2)
    return Evidence(data, hold_out, check, notes)
