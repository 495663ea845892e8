"""Multi-task linear and logistic regression under the high-order prior."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mthol.estimators import relations, settings, summary
from mthol.estimators.base import Fitted, TableClassifier, TableEstimator, TableRegressor
from mthol.estimators.linear_fit import Units, fit_map, standardize
from mthol.estimators.schema import Rows, Schema
from mthol.inference.gaussian import Floats
from mthol.inference.posterior import ModeApproximation, Tasks
from mthol.inference.problem import Problem


class _Linear(TableEstimator):
    _binary: ClassVar[bool]
    _problem: Problem
    _units: Units
    _posterior: ModeApproximation
    coef_: Floats
    intercept_: Floats
    degree_: float

    def __init__(
        self,
        task_column: Any = None,
        *,
        degree: Any = 2,
        inference: str = "map",
        shared_columns: Any = None,
        max_steps: int = 20_000,
        random_state: Any = 0,
    ) -> None:
        self.task_column = task_column
        self.degree = degree
        self.inference = inference
        self.shared_columns = shared_columns
        self.max_steps = max_steps
        self.random_state = random_state

    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        inference = settings.choice("inference", self.inference, ["map"])
        degree = settings.degree(self.degree, inference)
        rng = settings.generator(self.random_state)
        shared = schema.mask("shared_columns", self.shared_columns)
        problem, units = standardize(rows, len(schema.tasks), shared, self._binary)
        with settings.numerics(problem.X.shape[1]):
            fitted = fit_map(problem, degree, settings.count("max_steps", self.max_steps), rng)
        posterior = fitted.attributes["_posterior"]
        coef, intercept = units.effects(posterior.effects[:-1])
        fitted.attributes.update(_problem=problem, _units=units, coef_=coef, intercept_=intercept)
        if not self._binary:
            fitted.attributes["noise_"] = units.y_scale * posterior.noise[:-1]
        return fitted

    def task_correlation(self, order: float = 1, *, deviations: bool = False) -> pd.DataFrame:
        """How alike the tasks' coefficients are, on standardised inputs.

        With the coefficients as the columns of ``C``, this is ``(CᵀC)^order`` scaled to a unit
        diagonal. Order 1 is the cosine between two tasks; order 2 adds links through a third.

        Parameters
        ----------
        order : float, default 1
            Any number above 0.
        deviations : bool, default False
            Use the tasks' deviations from the shared coefficients. These sum to about 0, so a few
            tasks will look opposed even when they are much alike.

        Returns
        -------
        DataFrame labelled by task
        """
        check_is_fitted(self)
        effects = self._posterior.effects[None, :, :-1]
        scaling = self._units.inputs
        coef = scaling.slopes(effects[:, :-1] - deviations * effects[:, -1:]) * scaling.std
        factors = relations.correlation_factor(coef, settings.positive("order", order))
        return pd.DataFrame(relations.mean_correlation(factors), self.tasks_, self.tasks_)

    def summary(self, max_rows: int = 30) -> str:
        """Describe the fit in the user's units, with at most ``max_rows`` rows in each table."""
        check_is_fitted(self)
        problem, kept = self._problem, self._units.inputs.kept
        kind = np.full(len(kept), "constant", object)
        kind[kept] = np.where(problem.varying, "per task", "shared")
        inputs = {
            "population": self._units.effects(self._posterior.effects[-1])[0],
            "lowest": self.coef_.min(0),
            "highest": self.coef_.max(0),
            "kind": kind,
        }
        tasks = {"rows": np.bincount(problem.task), "intercept": self.intercept_}
        if hasattr(self, "noise_"):
            tasks["noise"] = self.noise_
        parts = [
            f"{type(self).__name__}: {len(self.tasks_):,} tasks, {len(problem.y):,} rows, "
            f"{len(kept):,} inputs\nMAP at degree {self.degree_:g}: "
            + ("converged" if self.converged_ else "DID NOT CONVERGE"),
            summary.table("Coefficients", pd.DataFrame(inputs, self.input_names_), max_rows),
            summary.table("Tasks", pd.DataFrame(tasks, self.tasks_), max_rows),
            summary.extreme_pairs(self.task_correlation()),
        ]
        return summary.Summary("\n\n".join(filter(None, parts)))


class MultiTaskRegressor(_Linear, TableRegressor):
    """Linear regression for many related tasks, each borrowing strength from the others.

    Parameters
    ----------
    task_column : column name or position, optional
        The column of X that holds each row's task. With None, each column of y is a task.
    degree : float, "auto" or tuple of floats, default 2
        The degree of the prior. MAP needs at least 1, and picks among a tuple (1, 2 and 3 for
        ``"auto"``) by cross-validation.
    inference : {"map"}, default "map"
    shared_columns : list of column names or positions, optional
        Inputs whose coefficient is the same in every task.
    max_steps : int, default 20000
        The most gradients that one search for the mode may take.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    tasks_ : array of shape (tasks,)
    input_names_ : array of shape (inputs,)
        A categorical column gives one input per category.
    coef_ : array of shape (tasks, inputs)
    intercept_, noise_ : arrays of shape (tasks,)
        ``noise_`` holds standard deviations.
    degree_ : float
    converged_ : bool

    Examples
    --------
    >>> table = pd.DataFrame({"shop": list("aaabbb"), "price": [1, 2, 3, 1, 2, 3]})
    >>> model = MultiTaskRegressor("shop").fit(table, [9.1, 7.9, 7.0, 5.0, 4.1, 2.9])
    >>> model.coef_.round().tolist()
    [[-1.0], [-1.0]]
    """

    _binary = False
    noise_: Floats

    def _moments(self, X: Floats, task: Tasks) -> tuple[Floats, Floats, Floats]:
        units = self._units
        mean, variance = self._posterior.latent(units.inputs.apply(X), task)
        noise = units.y_scale * self._posterior.noise[task]
        return units.y_mean + units.y_scale * mean, units.y_scale**2 * variance, noise**2


class MultiTaskClassifier(_Linear, TableClassifier):
    """Logistic regression for many related tasks with the same two class labels.

    It takes the arguments of `MultiTaskRegressor`, and has its attributes with ``classes_`` in
    place of ``noise_``. Coefficients are on the log odds of ``classes_[1]``. Probabilities average
    over their uncertainty and are calibrated by leave-one-out, so they agree with the coefficients
    on the likelier class, but are not the logistic function of them.
    """

    _binary = True

    def _log_odds(self, X: Floats, task: Tasks) -> Floats:
        return self._posterior.log_odds(self._units.inputs.apply(X), task)
