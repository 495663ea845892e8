"""Multi-task generalised linear models under the high-order prior."""

import os
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import compress
from typing import cast

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers
from mthol.estimators import settings
from mthol.estimators.attributes import FittedLinear
from mthol.estimators.base import TrainingTable, fit_of
from mthol.estimators.bayesian import BayesianClassifier, BayesianEstimator, BayesianRegressor
from mthol.estimators.groupings import slope_masks, warn_of_lost_slopes
from mthol.estimators.priors import degree_line
from mthol.estimators.settings import Seed
from mthol.fitted import relations
from mthol.fitted.priors import DEGREE, NamedPrior
from mthol.inference import progress
from mthol.inference.degree import Degree
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood
from mthol.linear import named_priors
from mthol.linear.fit import LinearFit
from mthol.linear.kernel_map import with_components
from mthol.linear.labels import EffectLabels, labels_of
from mthol.linear.numpyro_model import LinearNumPyroModel, LinearPriorModel
from mthol.linear.nuts import omega
from mthol.linear.nuts.training import SampledModel, fit_nuts
from mthol.linear.preset import LinearPreset
from mthol.linear.problem import Problem, Units
from mthol.linear.training import fit_map
from mthol.rows import Rows
from mthol.tables.schema import Schema

_INTERVAL_DRAWS, _MATRIX_DRAWS = 4000, 1000


def _sources(schema: Schema) -> Integers:
    """For each encoded input, the number of the column that it comes from."""
    widths = [len(column.names) for column in schema.inputs]
    return np.arange(len(widths)).repeat(widths)


@dataclass(eq=False, repr=False)
class LinearEstimator(BayesianEstimator, FittedLinear):
    _: KW_ONLY
    degree: float | str | Sequence[float] = "auto"
    shared_columns: Sequence[Hashable] | Hashable | None = None
    group_columns: Sequence[Hashable | Sequence[Hashable]] | Hashable | None = None
    group_slopes: Mapping[Hashable, Sequence[Hashable] | Hashable] | None = None
    num_components: int | None = 200
    max_steps: int = 20_000
    num_warmup: int = 500
    num_samples: int = 2000
    parameterization: str = "auto"

    def _noise_weights(self, schema: Schema) -> bool | None:
        """Whether each task's noise sets its weight; None if the fit has to find out."""
        return True

    def _resolve(self, labels: EffectLabels, problem: Problem) -> LinearPreset:
        preset = self._default_preset(labels.schema, problem, labels.units)
        if not (given := self._engine_priors(problem.likelihood)):
            return preset
        return preset.with_priors(named_priors.standardized(given, preset.terms(problem), labels))

    def _default_preset(self, schema: Schema, problem: Problem, units: Units) -> LinearPreset:
        is_kept, noise_weights = units.inputs.kept, self._noise_weights(schema)
        if self.kernel is not None:
            is_shared = np.zeros(problem.num_inputs, bool)
            return LinearPreset.resolve(problem, [], is_shared, None, noise_weights, self._rules)
        names = list(compress(schema.input_names, is_kept))
        is_shared = schema.shared(self.shared_columns)[is_kept]
        sources = _sources(schema)[is_kept]
        preset = LinearPreset.resolve(
            problem, names, is_shared, sources, noise_weights, self._rules
        )
        if self._whole_table_preset is None:
            return preset
        return preset.following(self._whole_table_preset, problem.num_tasks)

    def _problem(self, table: TrainingTable) -> tuple[Problem, Units]:
        schema, rows, likelihood = table
        alike = self.kernel is not None or not self.standardize
        tame = self._rules.tamed_inputs
        problem, units = Problem.learn(rows, len(schema.tasks), likelihood, alike, tame)
        if self.group_slopes is None or self.kernel is not None:
            return problem, units
        wanted, kept = slope_masks(self, schema), np.flatnonzero(units.inputs.kept)
        problem = problem.with_level_slopes([mask[kept] for mask in wanted])
        warn_of_lost_slopes(schema, wanted, [kept[list(x)] for x in problem.level_inputs])
        return problem, units

    def _preset(self, table: TrainingTable) -> LinearPreset | None:
        """A kernel's components belong to the rows at hand, and all are treated alike."""
        if self.kernel is not None:
            return None
        with numerics(table.rows.X.shape[1]):
            return self._default_preset(table.schema, *self._problem(table))

    def _fit(self, schema: Schema, rows: Rows, likelihood: Likelihood) -> LinearFit:
        inference = settings.choice("inference", self.inference, ["map", "nuts"])
        degree = settings.degree(self.degree)
        max_steps = settings.count("max_steps", self.max_steps)
        forms = ["auto", "centered", "noncentered"]
        form = settings.choice("parameterization", self.parameterization, forms)
        rng = settings.generator(self.random_state)
        labels, problem, preset = self._prepared(TrainingTable(schema, rows, likelihood))
        if degree != "auto":
            self._warn_of_idle_degree_prior("Set degree='auto'.")
        with numerics(problem.num_inputs):
            dimension = problem.num_tasks * int(preset.varies.sum())
            sampler = settings.sampler(self, dimension, rows)
            if inference == "nuts":
                inferred = fit_nuts(problem, preset, degree, form, sampler, rng)
            else:
                with progress.shown(bool(self.progress)):
                    inferred = fit_map(problem, preset, degree, max_steps, rng)
            return inferred.as_fit(labels, rows.X)

    def _prepared(self, table: TrainingTable) -> tuple[EffectLabels, Problem, LinearPreset]:
        """All that comes before the inference."""
        if self.kernel is not None and self.shared_columns is not None:
            raise ValueError("A kernel mixes the columns, so none can be shared. Drop one of them.")
        if self.kernel is not None and self.group_slopes:
            raise ValueError(
                "A kernel mixes the columns, so group_slopes has none. Drop one of them."
            )
        standardize = bool(self.standardize)
        kernel_map, rows = with_components(
            table.rows, self.kernel, standardize, self.num_components
        )
        with numerics(rows.X.shape[1]):
            problem, units = self._problem(table._replace(rows=rows))
            labels = labels_of(table.schema, units, kernel_map)
            return labels, problem, self._resolve(labels, problem)

    def _named_priors(self, table: TrainingTable | None) -> list[NamedPrior]:
        if table is None:
            labels, terms = self._linear.labels, self._linear.terms
        else:
            labels, problem, preset = self._prepared(table)
            terms = preset.terms(problem)
        named = named_priors.named_priors(terms, labels)
        if named_priors.has_degree(terms) or DEGREE in (self.priors or {}):
            named.append(degree_line(settings.degree(self.degree), terms.degree_prior))
        return named

    def _prior_model(self, table: TrainingTable, degree: Degree) -> LinearPriorModel:
        return LinearPriorModel(*self._prepared(table), degree)

    def _numpyro_model(self, degree: Degree) -> LinearNumPyroModel:
        fit = self._linear
        fit.problem.require_rows("to_numpyro")
        with warnings.catch_warnings(action="ignore"):
            preset = self._resolve(fit.labels, fit.problem)
        sampled = SampledModel.of(fit.problem, preset, degree, self.parameterization)
        return LinearNumPyroModel(fit, sampled, degree)

    @property
    def _linear(self) -> LinearFit:
        return cast(LinearFit, fit_of(self))

    def save(self, path: str | os.PathLike[str], *, keep_rows: bool = False) -> None:
        """Write the fit to a file for `mthol.load`. A failure leaves an earlier file whole.

        The file holds sums over each task's rows, and not the rows. With a ``kernel`` it holds
        their inputs, since predictions need those.

        Parameters
        ----------
        path : path of a file
        keep_rows : bool, default False
            Keep the training rows too. After loading, only `to_arviz` with ``pointwise``,
            `mthol.compare` of fitted models and `mthol.plots.shrinkage` need them.
        """
        if keep_rows:
            self._linear.problem.require_rows("keep_rows")
        self._write(self._linear if keep_rows else self._linear.without_rows(), path)

    def coef_interval(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The lower and upper ends of central intervals for ``coef_``, each of its shape."""
        effects = self._linear.effect_draws(_INTERVAL_DRAWS)[:, :-1]
        coef, _ = self._linear.labels.effects(effects)
        lower, upper = np.quantile(coef, settings.tails(level), 0)
        return lower, upper

    def population_effects(self, level: float = 0.9) -> pd.DataFrame:
        """The effects in an average task, in the inputs' own units and on the scale of the link.

        A category has a row for each level but its first, which is the reference. The levels are
        sorted, or in a categorical's own order. The intercept is at 0 in every number and at every
        reference. More than two unordered classes have these rows for each class against the first.
        Of many inputs, whose slopes are shrunk for prediction, the table has the slopes without
        shrinkage if the rows allow.

        Returns
        -------
        DataFrame with the columns ``mean``, and ``lower`` and ``upper`` of a central interval
        """
        return self._linear.population_effects(settings.tails(level))

    def anova(self) -> pd.DataFrame:
        """A joint test that each term, or each input, has no effect in the population.

        A term is tested beside all that do not contain it, so no test depends on a reference level.
        The tests are of the frequentist kind, and the same after MAP and after NUTS.

        Returns
        -------
        DataFrame with Wald's ``F``, its ``num df`` and ``den df``, and ``p``
        """
        return self._linear.anova()

    def variance_components(self, level: float = 0.9) -> pd.DataFrame:
        """How much the tasks and the further groupings differ, laid out as `population_effects`.

        Its rows are standard deviations and correlations, such as ``sd(day | patient)``,
        ``cor(intercept, day | patient)`` and ``sd(noise)``. Of more than six effects that vary,
        only the intercept's correlations are listed.
        """
        return self._linear.variance_components(settings.tails(level))

    def task_covariance(self) -> pd.DataFrame:
        """The posterior mean of the prior's ``Ω``, which has no units. Needs NUTS.

        ``Ω`` describes the tasks' deviations from the shared coefficients, at the order of the
        degree. To see how alike the tasks are, use `task_correlation`.
        """
        draws, m = self._linear.matrix_draws(_MATRIX_DRAWS, False), self._linear.problem.num_tasks
        relations.require_matrices(4, m, "task_covariance")
        with numerics(m):
            return self._by_task(omega.mean_covariance(draws))

    def sample_task_covariance(self, num_draws: int = 1000, *, random_state: Seed = 0) -> Floats:
        """Posterior draws of ``Ω``, of shape (num_draws, tasks, tasks). Needs NUTS."""
        count, m = settings.count("num_draws", num_draws), self._linear.problem.num_tasks
        draws = self._linear.matrix_draws(count, True)
        relations.require_matrices(count + 4, m, "sample_task_covariance")
        with numerics(m):
            return omega.sample_covariance(draws, settings.generator(random_state))


@dataclass(eq=False, repr=False)
class MultiTaskRegressor(LinearEstimator, BayesianRegressor):
    """Linear regression for many related tasks, each borrowing strength from the others.

    Parameters
    ----------
    task_column : column name or position, optional
        The column of X that holds each row's task. With None, each column of y is a task.
    likelihood : str or Likelihood, default "gaussian"
        "gaussian", "student_t", "poisson", "negative_binomial", "binomial", "beta_binomial",
        "zero_inflated_poisson", "zero_inflated_negative_binomial", "gamma", "lognormal", "beta", or
        an instance of `mthol.likelihoods.Likelihood`.
    exposure_column, trials_column : column name or position, optional
        The column of X with each row's exposure, for counts; or its trials, for "binomial", where
        y counts the successes. It is then no input.
    degree : float, "auto" or tuple of floats, default "auto"
        The degree of the prior: a low one lets a few patterns among the effects dominate. "auto"
        learns it. Among a tuple, NUTS samples it, and MAP picks by cross-validation.
    inference : {"map", "nuts"}, default "map"
    priors : dict of name to NumPyro distribution, optional
        In the user's units, under the names that `prior_summary` prints.
    shared_columns : list of column names or positions, optional
        Inputs whose coefficient is the same in every task.
    task_weights : {"auto", "equal", "noise"}, default "auto"
        Each task's own noise always sets its intervals. With "noise" it sets the task's weight too,
        which suits outputs of different kinds but biases the means of skewed targets. "auto" does
        that for a wide y, for a few large tasks of very unlike noise, and where it moves no mean.
    group_columns : list of column names or positions, optional
        Further groupings, crossed or nested. Each level has an effect on the intercept. For labels
        that are reused, such as a class "A" in every school, name the pair: ``["school:class"]``
        or ``[("school", "class")]``. A column is an input too if another argument names it so, or
        if it is in a pair and holds dates, numbers or a categorical, as in ``"site:year"``.
    group_slopes : dict, optional
        For any of those groupings, the inputs in which each level has a slope of its own, such as
        ``{"item": ["condition"]}``. A level's slopes and intercept are correlated.
    kernel : "linear", "rbf" or Kernel, optional
        Fit on the principal components of each row's kernel with the training rows; ``coef_`` is
        then on those. X may be sparse. "rbf" tunes one lengthscale; a `Kernel` is used as it is.
    num_components : int or None, default 200
        The most components of a kernel; None keeps all.
    standardize : bool, default True
        Scale each dense input by its own spread. With False, they keep their relative sizes.
    max_steps : int, default 20000
        The most steps that one search for the mode may take.
    num_chains, num_warmup, num_samples : int, default 4, 500 and 2000
        For NUTS; the last two are per chain.
    target_accept : float, optional
        For NUTS. Nearer 1 is slower, with fewer divergences. The default is 0.95, or 0.85 when
        the tasks have over 1,000 coefficients of their own.
    parameterization : {"auto", "centered", "noncentered"}, default "auto"
        For NUTS. Centred suits tasks whose data pin their coefficients down.
    progress : bool, default True
        Show the progress of NUTS, and of a MAP fit that lasts over 15 seconds, on standard error.
    checkpoint : path of a folder, optional
        For NUTS: keep the chains there. The same call then resumes where it was stopped.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    tasks_ : array of shape (tasks,)
    input_names_ : array of shape (inputs,)
        A categorical column gives one input per category.
    coef_ : array of shape (tasks, inputs)
    intercept_, noise_ : arrays of shape (tasks,)
        ``noise_`` holds standard deviations, or the scales of Student's t; other families have
        none. Coefficients are on the scale of the link: the log rate, or the log odds.
    likelihood_ : Likelihood
        With the parameters that were learned, such as ``dispersion``; after NUTS, their medians.
    degree_ : float
        The degree used, chosen or learned; after NUTS, its posterior mean.
    degree_scores_ : Series
        Only when MAP chose among a tuple: each one's held-out log density a row, less the best.
    converged_ : bool

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"shop": list("aaabbb"), "price": [1, 2, 3, 1, 2, 3]})
    >>> model = MultiTaskRegressor("shop").fit(table, [9.1, 7.9, 7.0, 5.0, 4.1, 2.9])
    >>> model.coef_.round().tolist()
    [[-1.0], [-1.0]]
    """

    _: KW_ONLY
    task_weights: str = "auto"

    def _noise_weights(self, schema: Schema) -> bool | None:
        chosen = settings.choice("task_weights", self.task_weights, ["auto", "equal", "noise"])
        if chosen != "auto":
            return chosen == "noise"
        # The columns of a wide y are outputs of their own, and not samples of one target.
        return None if schema.outputs is None else True


@dataclass(eq=False, repr=False)
class MultiTaskClassifier(LinearEstimator, BayesianClassifier):
    """Logistic regression for many related tasks with the same class labels.

    It takes the arguments of `MultiTaskRegressor` but the likelihood, its columns and
    ``task_weights``, and has its attributes with ``classes_`` in place of ``noise_``. Probabilities
    average over the uncertainty in ``coef_``, so they are not its logistic function.

    Two classes have coefficients on the log odds of ``classes_[1]``, or if they are ordered, of the
    higher. After MAP with more inputs than the rows determine, their probabilities are calibrated
    by leave-one-out. More classes have a softmax, and then ``coef_`` is (tasks, classes, inputs)
    and ``intercept_`` is (tasks, classes).

    Parameters
    ----------
    ordered : bool, default False
        Fit the proportional odds model, whose coefficients are on the log odds of a higher class.
        The order is that of an ordered categorical y, or of numbers; other text is refused.
        ``classes_`` and the columns of probabilities are sorted all the same, as in scikit-learn.
    """
