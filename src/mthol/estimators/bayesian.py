"""What the four estimators under the high-order prior share: intervals, draws and reports."""

import copy
import os
import warnings
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, cast

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from mthol.arrays import Floats, Labels
from mthol.estimators import settings, summary
from mthol.estimators.attributes import FittedBayesian
from mthol.estimators.base import Estimator, TrainingTable, fit_of
from mthol.estimators.classifier import Classifier
from mthol.estimators.priors import PriorMethods
from mthol.estimators.questions import Questions
from mthol.estimators.regressor import Regressor
from mthol.estimators.settings import Seed
from mthol.fitted import relations
from mthol.fitted.bayesian import BayesianFit
from mthol.fitted.fit import Fit
from mthol.fitted.listing import describe_terms
from mthol.kernels import Kernel
from mthol.likelihoods import Likelihood
from mthol.rows import Rows
from mthol.rules import Rules
from mthol.tables.columns import Table
from mthol.tables.schema import NewRows, Schema
from mthol.tables.targets import sorted_positions


def bayesian_fit(model: Estimator) -> BayesianFit:
    if not isinstance(fit := fit_of(model), BayesianFit):
        raise TypeError(f"{type(model).__name__} is a baseline. Use a MultiTask estimator.")
    return fit


def with_imputation_variance(fit: Fit, table: NewRows, rows: Rows) -> Rows:
    """The ``rows`` of that table, with what its imputed inputs leave unknown as known noise."""
    variances = fit.widening(table, spread=False).variance
    # A row of a wide table has a prediction for each output, of which one is this row's task.
    num_table_rows = table.shape[0]
    by_output = variances.reshape(num_table_rows, -1)[rows.position]
    tasks = table.rows.task.reshape(num_table_rows, -1)[rows.position]
    output = (tasks == rows.task[:, None]).argmax(1)
    variance = by_output[np.arange(rows.num_rows), output]
    return rows.with_more_variance(variance if fit.likelihood.is_additive else variance * rows.y**2)


@dataclass(eq=False, repr=False)
class BayesianEstimator(PriorMethods, Questions, Estimator, FittedBayesian):
    _: KW_ONLY
    degree: float | str | Sequence[float] = 2
    inference: str = "map"
    priors: Mapping[str, dist.Distribution] | None = None
    kernel: str | Kernel | None = None
    standardize: bool = True
    num_chains: int = 4
    target_accept: float | None = None
    progress: bool = True
    checkpoint: str | os.PathLike[str] | None = None
    random_state: Seed = 0
    # Not annotated, so that they are no arguments. A clone keeps them.
    _rules = Rules()
    _whole_table_preset = cast(Any, None)

    def __sklearn_clone__(self) -> Self:
        clone = super().__sklearn_clone__()
        for name in vars(self).keys() & {"_rules", "_whole_table_preset"}:
            setattr(clone, name, getattr(self, name))
        return clone

    @abstractmethod
    def _preset(self, table: TrainingTable) -> object:
        """The choices of terms that the arguments and this table imply."""

    def _for_folds_of(self, X: Table, y: Table) -> Self:
        """An unfitted copy, which fits to any part of this table the terms that suit all of it."""
        # Each fold reads its own rows, and warns of them.
        with warnings.catch_warnings(action="ignore"):
            table = self._training_table(X, y)
        clone = self.__sklearn_clone__()
        clone._whole_table_preset = self._preset(table)
        return clone

    def _starting_from(self, fit: Fit) -> Self:
        """An estimator like this one, whose search may start where that of ``fit`` ended."""
        return self

    @property
    def _bayesian(self) -> BayesianFit:
        return bayesian_fit(self)

    def _by_task(self, matrix: Floats) -> pd.DataFrame:
        return pd.DataFrame(
            matrix, bayesian_fit(self).schema.tasks, bayesian_fit(self).schema.tasks
        )

    def task_correlation(self, order: float = 1, *, deviations: bool = False) -> pd.DataFrame:
        """How alike the tasks are: ``B^order``, scaled to a unit diagonal.

        For a GP, ``B`` is the task covariance. For a linear model it is ``CᵀC``, where the columns
        of ``C`` are the coefficients on standardised inputs. Order 2 adds links through a third
        task. It is taken at the mode after MAP, and is the posterior mean after NUTS.

        Parameters
        ----------
        order : float, default 1
            Any number above 0.
        deviations : bool, default False
            Leave out what all the tasks share. What remains sums to about 0, so a few tasks will
            look opposed even when they are much alike.

        Returns
        -------
        DataFrame labelled by task
        """
        fit = bayesian_fit(self)
        relations.require_matrices(2, len(fit.schema.tasks), "task_correlation")
        factors = fit.correlation_factors(settings.positive("order", order), deviations, False)
        return self._by_task(relations.mean_correlation(factors))

    def task_correlation_interval(
        self, order: float = 1, level: float = 0.9, *, deviations: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ends of central intervals for `task_correlation`. A GP needs NUTS for them."""
        fit = bayesian_fit(self)
        relations.require_matrices(6, len(fit.schema.tasks), "task_correlation_interval")
        factors = fit.correlation_factors(settings.positive("order", order), deviations, True)
        lower, upper = relations.correlation_quantiles(factors, settings.tails(level))
        return self._by_task(lower), self._by_task(upper)

    def to_arviz(self, *, pointwise: bool = True) -> Any:
        """Export to ArviZ: an ``InferenceData`` under 0.23, and a ``DataTree`` under 1.x.

        The posterior and the prior hold ``W``, the model's other parameters, and the degree if it
        was inferred. A MAP fit has one draw, and its attribute ``point_estimate`` is 1.

        Parameters
        ----------
        pointwise : bool, default True
            Include the log likelihood and the predictive draws, which grow with the rows.
        """
        return bayesian_fit(self).export().to_arviz(pointwise)

    def summary(self, max_rows: int = 30) -> str:
        """Describe the fit in the user's units, with at most ``max_rows`` rows in each table.

        Of more than 1,000 tasks it shows the most telling, and says so.
        """
        return summary.of(bayesian_fit(self), type(self).__name__, max_rows)

    def term_summary(self) -> str:
        """List the model's terms, each with its inputs, grouping, covariance, priors and start.

        The numbers are on the scale of standardised inputs and targets.
        """
        fit = bayesian_fit(self)
        text = describe_terms(fit.listed_terms(), fit.term_input_names, fit.schema.grouping_names)
        return summary.Summary(text)


@dataclass(eq=False, repr=False)
class BayesianRegressor(Regressor, BayesianEstimator):
    _: KW_ONLY
    likelihood: str | Likelihood = "gaussian"
    exposure_column: Hashable | None = None
    trials_column: Hashable | None = None

    def _fitted_part(self, X: Table) -> Table:
        """The table that the positions of the training rows count through."""
        return X

    def _fit_table(self, X: Table, schema: Schema, rows: Rows, family: Likelihood) -> Fit:
        """A first fit says how uncertain a filled row's prediction is, which then counts as noise.

        Otherwise those rows would sway the fit as much as whole ones, and inflate everyone's noise.
        """
        with warnings.catch_warnings(action="ignore"):
            needs_pilot = schema.filled and family.has_noise
            new = schema.read(self._fitted_part(X), "") if needs_pilot else None
        if new is None or new.imputed is None:
            return self._fit(schema, rows, family)
        pilot = copy.copy(self).set_params(inference="map", degree=2, checkpoint=None)
        with warnings.catch_warnings(action="ignore"):
            first = pilot._fit(schema, rows, family)
        return self._starting_from(first)._fit(
            schema, with_imputation_variance(first, new, rows), family
        )

    def predict_interval(
        self,
        X: Table,
        level: float = 0.9,
        *,
        include_noise: bool = True,
        row_noise: Table | float | None = None,
    ) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals, with the options of `predict`.

        For counts they are whole numbers, and so hold at least ``level``.
        """
        new, tails = self._read(X, row_noise), settings.tails(level)
        lower, upper = bayesian_fit(self).quantiles(new, tails, include_noise)
        return lower, upper

    def sample_predictive(
        self,
        X: Table,
        num_draws: int = 1000,
        *,
        include_noise: bool = True,
        row_noise: Table | float | None = None,
        random_state: Seed = 0,
    ) -> Floats:
        """Joint draws at the rows of X, along a new first axis, with the options of `predict`.

        Within a draw, the rows of one new task share its effects.
        """
        new, count = self._read(X, row_noise), settings.count("num_draws", num_draws)
        return bayesian_fit(self).sample(
            new, count, settings.generator(random_state), include_noise
        )


@dataclass(eq=False, repr=False)
class BayesianClassifier(Classifier, BayesianEstimator):
    _: KW_ONLY
    ordered: bool = False

    def predict_interval(self, X: Table, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals for the probability of ``classes_[1]``.

        With more than two classes: for each one's, along a last axis.
        """
        lower, upper = bayesian_fit(self).quantiles(self._read(X), settings.tails(level), False)
        order = sorted_positions(self._classes)
        if len(order) > 2:
            return lower[..., order], upper[..., order]
        return (1 - upper, 1 - lower) if order[0] else (lower, upper)

    def sample_predictive(
        self, X: Table, num_draws: int = 1000, *, random_state: Seed = 0
    ) -> Labels:
        """Joint draws of the labels at the rows of X, along a new first axis."""
        new, count = self._read(X), settings.count("num_draws", num_draws)
        draws = bayesian_fit(self).sample(new, count, settings.generator(random_state), True)
        return self._classes[draws.astype(int)]
