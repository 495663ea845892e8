"""A fitted multi-task Gaussian process."""

import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from mthol.arrays import Floats, Integers, SiteValues
from mthol.fitted import categories, relations
from mthol.fitted.bayesian import AVERAGE_DRAWS, BayesianFit, Description
from mthol.fitted.posterior import without_lone_function
from mthol.fitted.unseen import UnseenEffects
from mthol.gp.model.fitted import forecasts, shares
from mthol.gp.model.fitted.backtest import Backtest
from mthol.gp.model.fitted.export import GPExport
from mthol.gp.model.fitted.function import PosteriorFunction
from mthol.gp.model.fitted.posterior import GPPosterior
from mthol.gp.model.fitted.relations import TaskCovariance, task_covariances
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.term_list import GPTerms
from mthol.gp.solvers.base import Solver
from mthol.inference.numerics import numerics
from mthol.kernels import Kernel
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.likelihoods.squash import Squash
from mthol.memory import require_memory
from mthol.rows import Rows
from mthol.tables.schema import NewRows, Schema
from mthol.terms import Term

_MOST_MATRIX_DRAWS = 200
_STAND_INS = 400
_CATEGORY_POINTS = 4
# A forecast beyond this many spans of the training times is far beyond the backtest's half span.
_FAR_SPANS = 1.5


@dataclass(frozen=True, kw_only=True, eq=False)
class GPFit(BayesianFit):
    """It keeps the rows and the hyperparameters, from which the posterior is computed again."""

    problem: GPProblem
    terms: GPTerms
    solver: Solver
    #: The hyperparameters: NUTS's draws, or the mode as one draw.
    draws: SiteValues
    #: After MAP, the points about the mode over which predictions average.
    around: SiteValues | None
    #: The sample sites where the search for the mode ended, for another to start from.
    mode: SiteValues | None
    #: Of the solver that did the work.
    solver_name: str
    #: Whether the solver or the likelihood made the density an approximation.
    is_approximate: bool
    #: If there is one, ``problem`` is a regression on the labels of two classes.
    squash: Squash | None = None
    #: With a time, what earlier origins say of the widths of forecasts.
    backtest: Backtest | None = None
    # A rough kernel has no slope at a point, and PCG's solves would not resolve a tiny step.
    slope_step = 0.05
    # The work grows with the cube of their number.
    joint_rows = _STAND_INS

    # The posteriors, which are large and are not pickled.

    @cached_property
    def at_draws(self) -> GPPosterior:
        with self._numerics():
            data = self.problem.data(self.solver.memory_budget)
        spread = self.problem.units.new_mean_spread
        return GPPosterior(data, self.terms, self.solver, self.draws, spread, self.backtest)

    @cached_property
    def posterior(self) -> GPPosterior:
        return self.at_draws if self.around is None else self.at_draws.at(self.around)

    def reusing(self, at_draws: GPPosterior) -> Self:
        """With the `at_draws` that is at hand already, and its factorisations."""
        vars(self)["at_draws"] = at_draws
        return self

    def __getstate__(self) -> dict[str, object]:
        return {name: x for name, x in vars(self).items() if not isinstance(x, GPPosterior)}

    def numerics_size(self) -> float:
        return self.problem.rows.num_rows

    def _numerics(self) -> AbstractContextManager[None]:
        return numerics(self.numerics_size())

    # Prediction.

    def listed_terms(self) -> list[Term]:
        return self.terms.listed()

    def standardized(self, rows: Rows) -> Rows:
        return self.problem.with_model_inputs(rows)

    def in_units(self, latent: Latent, task: Integers) -> Latent:
        latent = self.problem.in_units(latent, task)
        return latent if self.squash is None else self.squash.apply(latent)

    def unseen_categories(self, new: NewRows) -> list[UnseenEffects]:
        if new.categories is None:
            return []
        posterior = self.posterior

        def means(rows: Rows) -> Floats:
            points = posterior.points(_CATEGORY_POINTS)
            return posterior.moments(self.standardized(rows), points, False)[0].mean(0)

        with self._numerics():
            return list(categories.row_by_row(new, self.schema, means, posterior.num_points))

    def covariance(self, new: NewRows) -> Floats:
        """Between the rows' means."""
        require_memory(new.rows.num_rows, float, "return_cov", "Use return_std, or fewer rows.")
        with self._numerics():
            standardized = self.posterior.covariance(self.standardized(new.rows))
        for unseen in self.unseen_categories(new):
            standardized += unseen.covariance(self.posterior.points())
        _, scale = self.problem.units.of(new.rows.task)
        covariance = standardized * np.outer(scale, scale)
        if new.imputed is not None:
            covariance += np.diag(self.widening(new).variance)
        if self.likelihood.is_additive:
            return covariance
        # The correlations are a lognormal's, and the variances those of `moments`.
        relative = np.expm1(covariance)
        factor = np.sqrt(self.moments(new)[1].ravel() / relative.diagonal().clip(1e-300))
        return relative * np.outer(factor, factor)

    def _spans_ahead(self, new: NewRows) -> Floats:
        """Each row's horizon, over the span of the training times."""
        if self.backtest is None:
            return np.zeros(new.rows.num_rows)
        training = self.at_draws.data.rows
        horizons = self.backtest.horizons_of(self.standardized(new.rows), training)
        return horizons / np.ptp(training.X[:, self.backtest.column])

    def known_units(self, new: NewRows) -> Floats:
        """The training rows hold only so many stretches that are as long as a row's horizon."""
        with np.errstate(divide="ignore"):
            stretches = np.ceil(self.problem.num_tasks / self._spans_ahead(new))
        return np.minimum(super().known_units(new), stretches)

    def quantiles(self, new: NewRows, tails: Floats, of_targets: bool) -> Floats:
        if self.backtest is not None and (self._spans_ahead(new) > _FAR_SPANS).any():
            warnings.warn(forecasts.unchecked_warning(self.problem, self.backtest), stacklevel=3)
        return super().quantiles(new, tails, of_targets)

    def function(self, task: int) -> PosteriorFunction:
        with self._numerics():
            return PosteriorFunction.of(self.problem, self.posterior, task)

    def with_rows(self, schema: Schema, rows: Rows) -> Self:
        """Given further rows, at the same hyperparameters."""
        problem = self.problem.plus(rows, len(schema.tasks))
        terms = self.terms.extended(problem.units, [len(x.levels) for x in schema.groups])
        fit = replace(self, schema=schema, problem=problem, terms=terms)
        # A solver that cannot take the rows must fail now, while the old fit still stands.
        with fit._numerics():
            fit.posterior.functions(0)
        return fit

    # Means and contrasts.

    def training_inputs(self) -> tuple[Floats, Floats]:
        return self.problem.rows.X, self.problem.rows.weight

    def num_stand_ins(self, on_link: bool) -> float:
        return _STAND_INS

    def with_labels(self, rows: Rows, task: Integers, levels: Integers) -> Rows:
        X = np.column_stack([rows.X[:, : rows.X.shape[1] - levels.shape[1]], levels])
        return rows._replace(X=X, task=task, levels=levels)

    def population_latent(self, rows: Rows, rng: np.random.Generator) -> tuple[Integers, Latent]:
        require_memory(4 * rows.num_rows, float, "This table of means", "Ask for fewer cells.")
        twins = self.with_labels(rows, rows.task - (rows.task < 0), rows.levels - (rows.levels < 0))
        points, f, variance = self.posterior.population_draws(rows, twins, AVERAGE_DRAWS, rng)
        size = self.posterior.noise(rows.task, points)
        return points, Latent(without_lone_function(f), without_lone_function(variance), size)

    # The hyperparameters.

    @property
    def degree_prior(self) -> dist.Distribution:
        return self.terms.continuous_degree

    @property
    def uses_prior(self) -> bool:
        return self.terms.uses_prior

    @property
    def task_rows(self) -> Integers:
        return np.bincount(self.problem.rows.task)

    def task_noise(self) -> Floats:
        return self.problem.task_scales * self.at_draws.point_noise.mean(0)[:-1]

    @property
    def _geometric_means(self) -> SiteValues:
        return {x: np.exp(np.log(self.draws[x]).mean(0)) for x in self.terms.positive_priors()}

    @property
    def kernel(self) -> Kernel:
        """The related term's if it relates the tasks, or else the first term's."""
        terms = self.terms.with_kernels if self.terms.relates_tasks else self.terms.kernel_terms
        return terms[0].kernel_at(self._geometric_means)

    def attributes(self) -> dict[str, object]:
        timeline = self.problem.timeline
        seasons = () if timeline is None else timeline.periods
        return super().attributes() | {"kernel_": self.kernel, "seasons_": seasons}

    @cached_property
    def _flat_slopes(self) -> Floats | None:
        with self._numerics():
            return shares.flat_slopes(self.at_draws)

    def lengthscales(self) -> pd.DataFrame:
        """A term does not change along an input that it leaves out: that length is infinite."""
        num_inputs = len(self.input_names)
        if not num_inputs:
            return pd.DataFrame(index=self.input_names)
        spreads, values = self.problem.input_spreads, self._geometric_means
        lengths = {}
        for name, inputs in self.terms.lengthscale_inputs(num_inputs).items():
            lengths[name] = np.full(num_inputs, np.inf)
            lengths[name][inputs] = values[name] * spreads[inputs]
        if self._flat_slopes is not None:
            steepness = np.sqrt((self._flat_slopes[:num_inputs] ** 2).mean(1))
            lengths["line.lengthscale"] = spreads / steepness.clip(min=1e-12)
        if not self.terms.relates_tasks and "curve.lengthscale" in lengths:
            # The shared curve and line are then the leading kernel.
            lengths = {name if "." in name else f"related.{name}": x for name, x in lengths.items()}
            leading = {"lengthscale": "curve.lengthscale", "lengthscale_2": "line.lengthscale"}
            lengths = {name: lengths.pop(site) for name, site in leading.items()} | lengths
        return pd.DataFrame(lengths, self.input_names)

    # What each term explains.

    def variance_shares(self) -> pd.Series:
        with self._numerics():
            return shares.variance_shares(self.problem, self.at_draws)

    def term_means(self, new: NewRows) -> dict[str, Floats]:
        """Each term's posterior mean at the rows, in the latent values' units."""
        rows = self.standardized(new.rows)
        with self._numerics():
            means = shares.term_means(self.posterior, rows.X, rows.task)
        _, scale = self.problem.units.of(rows.task)
        return {title: (scale * values.T).T for title, values in means.items()}

    # How the tasks relate.

    @property
    def unrelatable(self) -> str | None:
        if self.terms.relates_tasks:
            return None
        if self.terms.related is None:
            return "The model has no related term."
        return "The tasks are too many and too small to show which of them are alike."

    @property
    def _matrix_draws(self) -> Integers:
        return spaced(self.at_draws.num_points, _MOST_MATRIX_DRAWS)

    def _task_covariances(self, deviations: bool = False) -> Iterator[TaskCovariance]:
        points = map(self.at_draws.sites, self._matrix_draws)
        yield from task_covariances(self.at_draws, points, self._flat_slopes, deviations)

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        if spread and self.run.chains is None:
            raise ValueError("The GP's mode has no spread in its tasks. Fit with inference='nuts'.")
        factors = (
            relations.correlation_factor(covariance.root, order, covariance.independent)
            for covariance in self._task_covariances(deviations)
        )
        with self._numerics():
            return relations.stack(factors, len(self._matrix_draws))

    def task_covariance(self) -> Floats:
        scale = self.problem.task_scales
        relations.require_matrices(4, len(scale), "task_covariance")
        with self._numerics():
            total = sum(covariance.dense() for covariance in self._task_covariances())
        return total / len(self._matrix_draws) * np.outer(scale, scale)

    # The export and the summary.

    def export(self) -> GPExport:
        return GPExport(
            self, self.run, self.problem, self.at_draws, self.solver_name, self.is_approximate
        )

    def _note(self) -> str:
        solver = f"Solver: {self.solver_name}" + ("; approximate" if self.is_approximate else "")
        if self.terms.kernel_terms:
            return "\n".join([*forecasts.summary_lines(self.problem, self.backtest), solver])
        rounded = jax.tree.map(
            lambda x: "below" if np.size(x) > 1 else float(f"{x.item():.3g}"), self.kernel
        )
        return f"Kernel: {rounded}\n{solver}".replace("'below'", "below")

    def describe(self) -> Description:
        with self._numerics():
            variances = np.mean([x.variances for x in self._task_covariances()], axis=0)
        title = f"Terms, and their shares of {shares.variance_name(self.problem)}"
        return Description(
            tables={title: self.variance_shares().to_frame()} if self.terms.kernel_terms else {},
            note=self._note(),
            inputs_title="Lengthscales",
            inputs=self.lengthscales(),
            tasks={"signal": np.sqrt(variances) * self.problem.task_scales},
        )
