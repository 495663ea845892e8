"""The linear estimators, told their model by a formula in the manner of lme4."""

import warnings
from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self, cast

import numpy as np
import pandas as pd

from mthol import likelihoods
from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.estimators.base import TrainingTable
from mthol.estimators.linear import LinearEstimator, MultiTaskClassifier, MultiTaskRegressor
from mthol.formulas.schema import FormulaSchema
from mthol.formulas.targets import left_columns
from mthol.formulas.terms import expand
from mthol.formulas.training import (
    Specification,
    learn_formula,
    left_side,
    task_parts,
    with_targets,
)
from mthol.likelihoods import Likelihood
from mthol.linear.formula import formula_preset, formula_problem
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem, Units
from mthol.tables.columns import Table, as_frame
from mthol.tables.per_row import as_table, per_observation
from mthol.tables.schema import Schema

# The other estimators' arguments that say what a formula says, and how it says each.
_IN_THE_FORMULA = {
    "task_column": "(1 | task)",
    "group_columns": "(1 | group)",
    "group_slopes": "(x | group)",
    "shared_columns": "x, outside the brackets",
    "exposure_column": "offset(log(exposure))",
    "trials_column": "cbind(successes, failures)",
    "kernel": "s(x)",
    "task_weights": "the argument noise_by",
    "standardize": "scale(x)",
}


@dataclass(eq=False, repr=False)
class FormulaEstimator(LinearEstimator):
    """Its ``y`` is the formula's left side, so it may be left out wherever X has those columns."""

    formula: str = ""
    _: KW_ONLY
    task_column: Hashable | None = None
    weights: Hashable | None = None

    def _specification(self) -> Specification:
        for field in fields(self):
            if field.name in _IN_THE_FORMULA and getattr(self, field.name) != field.default:
                raise ValueError(
                    f"A formula takes the place of {field.name}. Leave it out, and use "
                    f"{_IN_THE_FORMULA[field.name]}."
                )
        return Specification(self.formula, self.weights)

    def task_columns(self, X: Table) -> list[str]:
        """Those whose labels together make a task."""
        specification = self._specification()
        return task_parts(
            specification.columns(self._with_y(X, None, True)).formula.groups,
            specification.noise_by,
        )

    def _with_y(self, X: Table, y: Table, is_optional: bool = False) -> pd.DataFrame:
        """The table, with ``y`` as the target if that is one column which X lacks."""
        frame = as_frame(X)
        left = expand(self.formula).target if isinstance(self.formula, str) else None
        if (
            left is None
            or left.kind != "name"
            or left.text in frame
            or (y is None and not is_optional)
        ):
            return frame
        values = np.nan if y is None else as_table(y, "y", len(frame))[0].iloc[:, 0].array
        return frame.assign(**{left.text: values})

    def targets(self, X: Table) -> pd.Series:
        """The formula's left side in each row of this table, as the model predicts it."""
        is_fitted = hasattr(self, "_fitted")
        learned = dict(cast(FormulaSchema, self._fitted.schema).design.learned) if is_fitted else {}
        frame = as_frame(X)
        left = expand(self.formula).target
        left_columns(left, list(map(str, frame.columns)))
        return left_side(
            left, self._specification(), frame, learned, isinstance(self, MultiTaskClassifier)
        ).y

    def split(self, X: Table) -> tuple[pd.DataFrame, pd.Series]:
        """The rows of a table that have a target, and their `targets`."""
        frame, _ = self._rows_with_targets(X, None)
        return frame, self.targets(frame)

    def _rows_with_targets(
        self, X: Table, y: Table, **by_row: Table
    ) -> tuple[pd.DataFrame, list[Floats | None]]:
        """With the values that are given for each row, in those rows."""
        frame = self._with_y(X, y)
        is_kept = with_targets(frame, self._specification().columns(frame).targets)
        if y is not None:
            self._require_same(frame[is_kept], as_table(y, "y", len(frame))[0].iloc[is_kept, 0])
        values = [
            None if x is None else per_observation(x, name, is_kept[:, None])[is_kept, 0]
            for name, x in by_row.items()
        ]
        return frame if is_kept.all() else frame[is_kept], values

    def _require_same(self, frame: pd.DataFrame, y: pd.Series) -> None:
        """A ``y`` on another scale than the left side would make every score wrong."""
        left = expand(self.formula).target
        ours = left_side(
            left, self._specification(), frame, {}, isinstance(self, MultiTaskClassifier)
        ).y
        are_numbers = all(map(pd.api.types.is_numeric_dtype, (ours, y)))
        pair = (
            ours.to_numpy(float if are_numbers else object),
            y.to_numpy(float if are_numbers else object),
        )
        if not (np.allclose(*pair, atol=0) if are_numbers else np.array_equal(*pair)):
            raise ValueError(f"y is not the formula's left side, {left}. Leave y out.")

    def _problem(self, table: TrainingTable) -> tuple[Problem, Units]:
        return formula_problem(cast(FormulaSchema, table.schema), table.rows, table.likelihood)

    def _default_preset(self, schema: Schema, problem: Problem, units: Units) -> LinearPreset:
        has_noise_by = self._specification().noise_by is not None
        return formula_preset(cast(FormulaSchema, schema), problem, has_noise_by, self._rules)

    def _preset(self, table: TrainingTable) -> None:
        """The formula is the same in every fold."""

    def log_predictive_density(self, X: Table, y: Table = None, **options: Any) -> Floats:
        """Each target's log density or log probability."""
        y = self.targets(X) if y is None else y
        return super().log_predictive_density(X, y, **options)

    def score(self, X: Table, y: Table = None, sample_weight: Table | None = None) -> float:
        """R², or for classes the accuracy."""
        return super().score(X, self.targets(X) if y is None else y, sample_weight)


@dataclass(eq=False, repr=False)
class FormulaRegressor(FormulaEstimator, MultiTaskRegressor):
    """A `MultiTaskRegressor` whose terms are a formula's. `mthol.fit` has its own arguments.

    It takes the others of `MultiTaskRegressor`, but for those that name columns or a kernel.
    """

    _: KW_ONLY
    known_variance: Hashable | None = None
    noise_by: Hashable | None = None

    def _specification(self) -> Specification:
        family = likelihoods.for_targets(self.likelihood)
        for name in ("known_variance", "noise_by"):
            if getattr(self, name) is not None:
                family.require_noise(name)
        if self.known_variance is not None and (self.weights, self.noise_by) != (None, None):
            raise ValueError("known_variance is all the noise. Leave out weights and noise_by.")
        return (
            super()
            ._specification()
            ._replace(
                known_variance=self.known_variance, noise_by=self.noise_by, size_is=family.size_is
            )
        )

    def fit(
        self,
        X: Table,
        y: Table = None,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> Self:
        """As in `MultiTaskRegressor`. Rows with no target are left out, with a warning."""
        return super().fit(X, y, sample_weight, row_noise)

    def _training_table(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> TrainingTable:
        family = self._with_priors(likelihoods.for_targets(self.likelihood))
        frame, by_row = self._rows_with_targets(
            X, y, sample_weight=sample_weight, row_noise=row_noise
        )
        targets = self._numbers(family, row_noise)
        return TrainingTable(
            *learn_formula(self._specification(), frame, targets, False, *by_row), family
        )

    def _fitted_part(self, X: Table) -> Table:
        with warnings.catch_warnings(action="ignore"):
            frame = as_frame(X)
            names = [
                x
                for x in self._specification().columns(self._with_y(X, None, True)).targets
                if x in frame
            ]
            return frame[with_targets(frame, names)] if names else frame


@dataclass(eq=False, repr=False)
class FormulaClassifier(FormulaEstimator, MultiTaskClassifier):
    """A `MultiTaskClassifier` whose terms are a formula's. See `FormulaRegressor`.

    A categorical target's own order counts: effects are against its first class.
    """

    def fit(self, X: Table, y: Table = None, sample_weight: Table | None = None) -> Self:
        """As in `MultiTaskClassifier`. Rows with no target are left out, with a warning."""
        return super().fit(X, y, sample_weight)

    def _training_table(
        self, X: Table, y: Table, sample_weight: Table | None = None
    ) -> TrainingTable:
        frame, by_row = self._rows_with_targets(X, y, sample_weight=sample_weight)
        labels = self._class_labels()._replace(follows_categorical=True)
        schema, rows = learn_formula(self._specification(), frame, labels, True, *by_row)
        table = self._with_family(schema, rows)
        formula = schema.design.formula
        if table.likelihood.shape and formula.offsets:
            raise formula.offsets[0].place.error(
                "One offset would move all classes alike. Remove it."
            )
        if table.likelihood.sites and not schema.design.population.has_intercept:
            raise ValueError("Ordered classes need an intercept. Remove the 0 + or the - 1.")
        return table


def unfitted(
    formula: str, likelihood: str | Likelihood = "gaussian", **options: Any
) -> FormulaRegressor | FormulaClassifier:
    """The estimator that `fit` fits."""
    if isinstance(likelihood, Likelihood):
        return FormulaRegressor(formula, likelihood=likelihood, **options)
    settings.choice("likelihood", likelihood, [*likelihoods.NAMED, *likelihoods.OF_CLASSES])
    if likelihood in likelihoods.NAMED:
        return FormulaRegressor(formula, likelihood=likelihood, **options)
    for name in ("known_variance", "noise_by"):
        if options.pop(name, None) is not None:
            likelihoods.Bernoulli().require_noise(name)
    options.setdefault("ordered", likelihood == "ordinal")
    return FormulaClassifier(formula, **options)


def require_two_classes(model: FormulaEstimator, data: Table) -> None:
    with warnings.catch_warnings(action="ignore"):
        _, y = model.split(data)
    if (count := y.nunique()) > 2:
        raise ValueError(
            f"The target has {count:,} classes, and likelihood='bernoulli' takes two. Use "
            "likelihood='ordinal' or likelihood='categorical', or compare it, as in I(y > 0)."
        )


def fit(
    formula: str,
    data: Table,
    likelihood: str | Likelihood = "gaussian",
    *,
    sample_weight: Table | None = None,
    **options: Any,
) -> FormulaRegressor | FormulaClassifier:
    """Fit a mixed model that is written as in lme4.

    Parameters
    ----------
    formula : str
        Such as ``"distance ~ age * Sex + (age | Subject)"``. It is never run as code.
    data : DataFrame
    likelihood : str or Likelihood, default "gaussian"
        One of `MultiTaskRegressor`'s; or "bernoulli", "ordinal" or "categorical", for a classifier.
    sample_weight : array of shape (n,), optional
        Copies of each row.
    weights : column name, optional
        As in lme4: each row's noise has its variance divided by this. A share of successes is of
        this many trials, and under any other likelihood it multiplies the log likelihood.
    known_variance : column name, optional
        Variances that are all the noise there is, as in a meta-analysis.
    noise_by : column name, optional
        Each level of it has its own noise. Without it there is one.
    **options
        ``inference``, ``degree``, ``priors``, ``random_state`` and so on, as in the estimators.

    Returns
    -------
    FormulaRegressor or FormulaClassifier

    Examples
    --------
    >>> table = pd.DataFrame({"shop": list("aaabbbccc"), "price": [1, 2, 3] * 3})
    >>> table["sales"] = [9.1, 7.9, 7.0, 5.0, 4.1, 2.9, 7.0, 6.1, 5.0]
    >>> model = fit("sales ~ price + (1 | shop)", table)
    >>> float(model.contrasts("price")["mean"].round(1).iloc[0])
    -1.0
    """
    model = unfitted(formula, likelihood, **options)
    if likelihood == "bernoulli":
        require_two_classes(model, data)
    return model.fit(data, None, sample_weight)
