"""Multi-task Gaussian process regression and classification under the high-order prior."""

import copy
import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self, cast

import numpy as np
import optax
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.estimators.attributes import FittedKernel
from mthol.estimators.base import TrainingTable, fit_of
from mthol.estimators.bayesian import (
    BayesianClassifier,
    BayesianEstimator,
    BayesianRegressor,
    with_imputation_variance,
)
from mthol.estimators.forecasting import forecast_table
from mthol.estimators.priors import degree_line
from mthol.fitted.fit import Fit
from mthol.fitted.priors import NamedPrior
from mthol.gp.model import named_priors
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.fitted.function import PosteriorFunction
from mthol.gp.model.held import holding
from mthol.gp.model.numpyro_model import GPNumPyroModel, GPPriorModel
from mthol.gp.model.pilot.timeline import Timeline
from mthol.gp.model.preset import ColumnRoles, GPPreset
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.search.mode import SearchSettings
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.named_kernels import KernelChoice
from mthol.gp.model.training import fit_gp, squashed
from mthol.gp.solvers.base import Solver
from mthol.inference.degree import Degree
from mthol.inference.numerics import numerics
from mthol.inference.search import Search
from mthol.likelihoods import Classes, Gaussian, Likelihood, LogGaussian
from mthol.likelihoods.squash import Squash
from mthol.rows import Rows
from mthol.tables.columns import Table, listing
from mthol.tables.schema import Schema
from mthol.tables.targets import ClassLabels
from mthol.tables.training import extend


@dataclass(eq=False, repr=False)
class GPEstimator(BayesianEstimator, FittedKernel):
    _: KW_ONLY
    kernel: KernelChoice | Mapping[str, KernelChoice] = None  # type: ignore[assignment]
    group_columns: Sequence[Hashable | Sequence[Hashable]] | Hashable | None = None
    time_column: Hashable | None = None
    seasons: str | float | Sequence[float] | None = "auto"
    fixed: Mapping[str, ArrayLike] | None = None
    solver: Solver | None = None
    optimizer: str | optax.GradientTransformation = "lbfgs"
    max_steps: int = 1000
    warm_start: bool = False
    num_warmup: int = 300
    num_samples: int = 600

    def _columns(self, schema: Schema) -> ColumnRoles:
        groupings = {grouping.name: len(grouping.levels) for grouping in schema.groups}
        time = schema.position("time_column", self.time_column)
        return ColumnRoles(schema.input_names, time, groupings)

    def _timeline(self, table: TrainingTable) -> Timeline | None:
        """Seasons are searched for only beside the default terms."""
        schema, rows, likelihood = table
        periods = settings.periods(self.seasons)
        column = schema.position("time_column", self.time_column)
        if column is None:
            if periods:
                raise ValueError("seasons needs to know the time. Name it as time_column.")
            return None
        if self._whole_table_preset is not None:
            # A fold that lacks a category has its time at another position.
            return self._whole_table_preset.timeline._replace(column=column)
        in_days = schema.numeric("time_column", self.time_column).clock is not None
        if self.kernel is not None:
            periods = periods or ()
        return Timeline(column, in_days).with_seasons(rows, likelihood, periods)

    def _problem(self, table: TrainingTable, target_scaling: str = "shared") -> GPProblem:
        schema, rows, likelihood = table
        options = bool(self.standardize), target_scaling, likelihood, self._timeline(table)
        return GPProblem.learn(rows, len(schema.tasks), *options, self._rules)

    def _resolve(self, problem: GPProblem, columns: ColumnRoles) -> GPPreset:
        if self._whole_table_preset is not None:
            return self._whole_table_preset
        suits_sums = not isinstance(self.solver, Solver) or self.solver.suits_sums
        return GPPreset.resolve(problem, columns, self.kernel, suits_sums, self._rules)

    def _preset(self, table: TrainingTable) -> GPPreset:
        with numerics(table.rows.num_rows):
            return self._resolve(self._problem(table), self._columns(table.schema))

    def _prepared(self, table: TrainingTable, target_scaling: str) -> tuple[GPProblem, GPTerms]:
        """All that comes before the inference."""
        problem, columns = self._problem(table, target_scaling), self._columns(table.schema)
        terms = holding(
            problem, self._resolve(problem, columns).terms(problem, columns), self.fixed
        )
        if given := self._engine_priors(table.likelihood):
            terms = named_priors.with_priors(problem, terms, given)
        return problem, terms

    def _target_scaling(self, likelihood: Likelihood) -> str:
        return "shared"

    def _named_priors(self, table: TrainingTable | None) -> list[NamedPrior]:
        if table is None:
            problem, terms = self._gp.problem, self._gp.terms
        else:
            problem, terms = self._prepared(table, self._target_scaling(table.likelihood))
        named = list(named_priors.named_priors(problem, terms))
        if terms.uses_prior or terms.degree_prior is not None:
            degree = "auto" if terms.degree_prior is not None else settings.degree(self.degree)
            named.append(degree_line(degree, terms.continuous_degree))
        return named

    def _prior_model(self, table: TrainingTable, degree: Degree) -> GPPriorModel:
        problem, terms = self._prepared(table, self._target_scaling(table.likelihood))
        return GPPriorModel(table.schema, problem, terms, degree)

    def _numpyro_model(self, degree: Degree) -> GPNumPyroModel:
        return GPNumPyroModel(self._gp, degree)

    def _fit_gp(self, table: TrainingTable, target_scaling: str, may_propagate: bool) -> GPFit:
        schema, rows, _ = table
        inference = settings.choice("inference", self.inference, ["map", "nuts"])
        degree = (settings.degree_of_a_mode if inference == "map" else settings.degree)(self.degree)
        if (inference, degree) != ("nuts", "auto"):
            self._warn_of_idle_degree_prior("Set inference='nuts' and degree='auto'.")
        rng = settings.generator(self.random_state)
        sampler = settings.sampler(self, 0, rows)
        search = Search(
            optimizer=settings.optimizer(self.optimizer),
            max_steps=settings.count("max_steps", self.max_steps),
            progress=sampler.progress,
            checkpoint=sampler.checkpoint,
            last=self._gp.mode if self.warm_start and hasattr(self, "_fitted") else None,
        )
        with numerics(rows.num_rows):
            problem, terms = self._prepared(table, target_scaling)
            problem = problem._replace(may_propagate=may_propagate and inference == "map")
            how = SearchSettings(settings.solver(self.solver, rng), search, self._rules)
            nuts = sampler if inference == "nuts" else None
            return fit_gp(schema, problem, terms, degree, how, nuts, rng)

    def _starting_from(self, fit: Fit) -> Self:
        return copy.copy(self).set_params(warm_start=True)._hold(fit)

    @property
    def _gp(self) -> GPFit:
        return cast(GPFit, fit_of(self))

    def task_covariance(self) -> pd.DataFrame:
        """In the units of y: its mode or posterior mean.

        With one term it is ``B``, which multiplies ``kernel_``. In a sum, each term's ``B`` counts
        by how much its kernel varies over the training rows.
        """
        return self._by_task(self._gp.task_covariance())

    def lengthscales(self) -> pd.DataFrame:
        """Each term's lengthscales in the units of each input; a long one matters little."""
        return self._gp.lengthscales()

    def variance_shares(self) -> pd.Series:
        """The share of the training rows' variance that each term explains, and the noise's."""
        return self._gp.variance_shares()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to a file for `mthol.load`. A failure leaves an earlier file whole.

        The file holds the training data, every input and target, since a GP cannot predict without
        them. Share it only with those who may see the data.
        """
        super().save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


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
