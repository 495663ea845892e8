"""Multi-task Gaussian process regression and classification under the high-order prior."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self, cast

import numpy as np
import pandas as pd

from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.estimators.base import TrainingTable
from mthol.estimators.bayesian import (
    BayesianClassifier,
    BayesianRegressor,
    with_imputation_variance,
)
from mthol.estimators.forecasting import forecast_table
from mthol.estimators.gp_base import GPEstimator
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.fitted.function import PosteriorFunction
from mthol.gp.model.training import squashed
from mthol.likelihoods import Classes, Gaussian, Likelihood, LogGaussian
from mthol.likelihoods.squash import Squash
from mthol.rows import Rows
from mthol.tables.columns import Table, listing
from mthol.tables.schema import Schema
from mthol.tables.targets import ClassLabels
from mthol.tables.training import extend


@dataclass(eq=False, repr=False)
class MultiTaskGPRegressor(GPEstimator, BayesianRegressor):
    """Nonlinear regression for many related tasks. With one task it is an ordinary GP.

    Parameters
    ----------
    task_column : column name or position, optional
        The column of X that holds each row's task. With None, each column of y is a task.
    likelihood, exposure_column, trials_column
        As in `MultiTaskRegressor`.
    group_columns
        As in `MultiTaskRegressor`.
    time_column : column name or position, optional
        An input of numbers or dates along which each task wanders, alone and with the others.
    seasons : "auto", period, list of periods or None, default "auto"
        In the units of ``time_column``, which for dates are days. "auto" finds them in the data.
    kernel : str, Kernel or dict, optional
        The default is a sum of shared, related and own terms. "rbf", "matern12", "matern32",
        "matern52", "linear", a sum such as "matern52+linear", or a `Kernel` gives one related term
        instead. A dict gives one for each of its keys: "shared", "related", "own" or a grouping.
        A `Kernel`'s hyperparameters are learned too, with its values as their priors' centres.
    fixed : dict, optional
        Hyperparameters that are not learned, such as ``{"noise": 0}`` for a simulator.
    degree : float, "auto" or tuple of floats, default 2
        The degree of the prior on the task covariance, as in `MultiTaskRegressor`.
    inference : {"map", "nuts"}, default "map"
        Over the hyperparameters. The functions are always integrated out.
    priors : dict of name to NumPyro distribution, optional
        Under the names that `prior_summary` prints. A kernel's and the noise's are LogNormal.
    target_scaling : {"auto", "shared", "per_task", "log"}, default "auto"
        Whether the tasks' targets have one scale, or each its own, so that no task's units affect
        another. "auto" pools the scales as far as they look alike. Unless it is "per_task", one
        target in many small tasks has one scale, and one noise as the weight of all its rows.
        "log" fits the logarithms of positive targets. With a time, "auto" does so if they suit.
    standardize : bool, default True
        Centre and scale dense inputs. With False, the kernel sees them in their own units.
    solver : one of `mthol.solvers`, default Auto()
    optimizer : "lbfgs", "adagrad" or an optax optimiser, default "lbfgs"
        All but L-BFGS get fresh probes at each step, so their gradients are unbiased.
    max_steps : int, default 1000
        The most gradients that one search for the mode may take.
    warm_start : bool, default False
        Start that search where the last fit's ended, if the tasks, inputs and terms are as many.
    num_chains, num_warmup, num_samples : int, default 4, 300 and 600
        For NUTS; the last two are per chain.
    target_accept : float, default 0.95
        For NUTS. Nearer 1 is slower, with fewer divergences.
    progress : bool, default True
        Show the progress of long fits, and the time left, on standard error.
    checkpoint : path of a folder, optional
        Keep the state of the fit there. The same call then resumes where it was stopped.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    tasks_, input_names_, noise_, degree_, degree_scores_, likelihood_, converged_
        As in `MultiTaskRegressor`.
    seasons_ : tuple of floats
        The periods that the model has.
    kernel_ : Kernel
        The related term's, or else the first, of the inputs as it sees them. See `lengthscales`.

    Examples
    --------
    >>> x = np.linspace(0, 6, 30)[:, None]
    >>> Y = np.hstack([np.sin(x), 10 - 3 * np.sin(x)])
    >>> Y[15:, 1] = np.nan
    >>> MultiTaskGPRegressor(kernel="rbf").fit(x, Y).predict([[1.5 * np.pi]]).round().tolist()
    [[-1.0, 13.0]]
    """

    _: KW_ONLY
    target_scaling: str = "auto"

    def _target_scaling(self, likelihood: Likelihood) -> str:
        modes = ["auto", "shared", "per_task", "log"]
        if (scaling := settings.choice("target_scaling", self.target_scaling, modes)) == "per_task":
            likelihood.require_noise("target_scaling='per_task'")
        return "auto" if scaling == "log" else scaling

    def _fits_logs(self, table: TrainingTable) -> bool:
        """What the user has said in the units of y rules them out, unless they are asked for."""
        rows, is_normal = table.rows, isinstance(table.likelihood, Gaussian)
        if self.target_scaling == "log":
            if not is_normal or rows.y.min() <= 0:
                raise ValueError(
                    "target_scaling='log' needs likelihood='gaussian' and targets above 0. For "
                    "counts, leave it out and use likelihood='negative_binomial'."
                )
            return True
        if self._whole_table_preset is not None:
            return bool(self._whole_table_preset.in_logs)
        is_default = self.target_scaling == "auto" and self.kernel is None
        has_units = self.fixed or self.priors or rows.known_variance is not None
        if not (is_normal and is_default) or has_units or rows.y.min() <= 0:
            return False
        timeline = self._timeline(table)
        return timeline is not None and timeline.favours_logs(rows)

    def _training_table(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> TrainingTable:
        table = super()._training_table(X, y, sample_weight, row_noise)
        return table._replace(likelihood=LogGaussian()) if self._fits_logs(table) else table

    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> GPFit:
        scaling = self._target_scaling(likelihood)
        return self._fit_gp(
            TrainingTable(schema, rows, likelihood), scaling, not likelihood.is_conjugate
        )

    def predict(
        self,
        X: Table,
        return_std: bool = False,
        return_cov: bool = False,
        *,
        include_noise: bool = True,
        row_noise: Table | float | None = None,
    ) -> Floats | tuple[Floats, Floats]:
        """Each row's mean. For a task not seen in training, it averages over that task's function.

        Parameters
        ----------
        X : DataFrame, array or sparse matrix
        return_std, return_cov : bool, default False
            Also return the standard deviations of new observations, or their covariance. After a
            wide fit, the covariance is between the entries of ``mean.ravel()``.
        include_noise : bool, default True
            If False, those are of the means, without the noise.
        row_noise : array, optional
            Known variances of the new rows, added to the noise.

        Returns
        -------
        mean, (mean, std) or (mean, covariance)
        """
        if not return_cov:
            return super().predict(X, return_std, include_noise=include_noise, row_noise=row_noise)
        if return_std:
            raise ValueError("Ask for return_std or return_cov, not both.")
        fit, new = self._gp, self._read(X, row_noise)
        fit.likelihood.require_noise("return_cov (take np.cov of sample_predictive)")
        covariance, (mean, _, noise) = fit.covariance(new), fit.moments(new, False)
        return mean, covariance + np.diag(noise.ravel()) if include_noise else covariance

    def forecast(
        self,
        X: Table = None,
        *,
        steps: int | None = None,
        at: object = None,
        level: float = 0.9,
        total_over: Hashable | Sequence[Hashable] | None = None,
    ) -> pd.DataFrame:
        """Each task at later times. To take in newer rows first, use `condition`.

        Parameters
        ----------
        X : DataFrame or array, optional
            The tasks' rows so far, if the model has inputs besides the time. A row at a time that
            is forecast gives those inputs' values there.
        steps : int, optional
            How many times to forecast, after the last that was fitted and at the same spacing.
        at : time or list of times, optional
            In place of ``steps``.
        level : float, default 0.9
        total_over : the task column, ``time_column`` or both, optional
            Add the forecasts up over these. A total's interval comes from joint draws.

        Returns
        -------
        DataFrame, by task and time, with ``mean``, and ``lower`` and ``upper`` of an interval
        """
        fit = self._gp
        if self.time_column is None:
            raise ValueError("A forecast needs to know the time. Fit with time_column.")
        time = fit.schema.numeric("time_column", self.time_column)
        return forecast_table(fit, time, X, steps, at, settings.tails(level), total_over)

    def posterior_function(self, task: Hashable | None = None) -> PosteriorFunction:
        """One task's latent function as a pure JAX function, which needs JAX's 64-bit flag.

        ``f(X)`` gives the mean and the variance, without noise, and ``f.sample(key, X, num_draws)``
        joint draws. X has the columns of ``input_names_``. Any further grouping is at a new level.
        """
        known = self._gp.schema.tasks.tolist()
        if task not in known and (task is not None or len(known) > 1):
            raise ValueError(f"task must be one of {listing(self.tasks_)}, not {task!r}.")
        return self._gp.function(known.index(task) if task in known else 0)

    def condition(
        self,
        X: Table,
        y: Table,
        sample_weight: Table | None = None,
        row_noise: Table | float | None = None,
    ) -> Self:
        """Add rows, given as in `fit`, to this model, and keep its hyperparameters.

        A new task joins the end of ``tasks_``, and shares with the others only what they all do.
        """
        fit, targets = self._gp, self._numbers(self._gp.likelihood, row_noise)
        name = type(self).__name__
        schema, rows, filled = extend(fit.schema, name, X, y, targets, sample_weight, row_noise)
        if filled and fit.likelihood.has_noise:
            with warnings.catch_warnings(action="ignore"):
                new = self._read(X)
            if new.imputed is not None:
                rows = with_imputation_variance(fit, new, rows)
        return self._hold(fit.with_rows(schema, rows))


@dataclass(eq=False, repr=False)
class MultiTaskGPClassifier(GPEstimator, BayesianClassifier):
    """Nonlinear classification for many related tasks with the same class labels.

    It takes the arguments of `MultiTaskGPRegressor` but ``target_scaling``, the likelihood and its
    columns; and these. It has its attributes, with ``classes_`` in place of ``noise_``.

    Parameters
    ----------
    ordered : bool, default False
        As in `MultiTaskClassifier`.
    link : {"logit", "probit"}, default "logit"
        More than two classes in no order take the softmax, and so only "logit".
    approximation : {"auto", "laplace", "least_squares"}, default "auto"
        How the latent functions are integrated out. "auto" is expectation propagation, which
        predicts better, for MAP without weights on `Cholesky`, `Blocks` or `StateSpace`; and
        otherwise Laplace.
        "least_squares", for MAP and two classes, regresses on the labels and calibrates that by
        leave-one-out. It is quicker, and often errs less where the classes are balanced and nearly
        separate.
    """

    _: KW_ONLY
    link: str = "logit"
    approximation: str = "auto"

    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> GPFit:
        ways = ["auto", "laplace", "least_squares"]
        if (way := settings.choice("approximation", self.approximation, ways)) != "least_squares":
            return self._fit_gp(TrainingTable(schema, rows, likelihood), "shared", way == "auto")
        if self.inference != "map":
            raise ValueError("approximation='least_squares' has no posterior to sample. Use MAP.")
        Squash.require(family := cast(Classes, likelihood))
        return squashed(
            self._fit_gp(TrainingTable(schema, rows, Gaussian()), "shared", False), family
        )

    def condition(self, X: Table, y: Table, sample_weight: Table | None = None) -> Self:
        """Add rows, given as in `fit`, to this model, and keep its hyperparameters."""
        fit, labels = self._gp, ClassLabels(self._classes)
        schema, rows, _ = extend(fit.schema, type(self).__name__, X, y, labels, sample_weight)
        return self._hold(fit.with_rows(schema, rows))
