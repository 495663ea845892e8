"""What the two GP estimators share: from their arguments and a table, to a `GPFit`."""

import copy
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self, cast

import optax
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from mthol.estimators import settings
from mthol.estimators.attributes import FittedKernel
from mthol.estimators.base import TrainingTable, fit_of
from mthol.estimators.bayesian import (
    BayesianEstimator,
)
from mthol.estimators.priors import degree_line
from mthol.fitted.fit import Fit
from mthol.fitted.priors import NamedPrior
from mthol.gp.model import named_priors
from mthol.gp.model.fitted.fit import GPFit
from mthol.gp.model.held import holding
from mthol.gp.model.numpyro_model import GPNumPyroModel, GPPriorModel
from mthol.gp.model.pilot.timeline import Timeline
from mthol.gp.model.preset import ColumnRoles, GPPreset
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.search.mode import SearchSettings
from mthol.gp.model.term_list import GPTerms
from mthol.gp.model.terms.named_kernels import KernelChoice
from mthol.gp.model.training import fit_gp
from mthol.gp.solvers.base import Solver
from mthol.inference.degree import Degree
from mthol.inference.numerics import numerics
from mthol.inference.search import Search
from mthol.likelihoods import Likelihood
from mthol.tables.schema import Schema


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
