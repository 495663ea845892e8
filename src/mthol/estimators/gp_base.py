"""What the GP regressor and classifier share: fitting, taking in rows, and describing the fit."""

from abc import abstractmethod
from contextlib import AbstractContextManager
from operator import itemgetter
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from mthol.estimators import settings, summary
from mthol.estimators.base import Fitted
from mthol.estimators.bayesian import BayesianEstimator
from mthol.gp import export as gp_export
from mthol.gp import fitting as gp_fit
from mthol.gp.model import kernel_from, kernel_values
from mthol.gp.posterior import FittedGP
from mthol.gp.problem import GPProblem, starting_kernel
from mthol.inference import relations
from mthol.inference.mixtures import spaced
from mthol.inference.search import Search
from mthol.kernels import Kernel
from mthol.linear.posterior import Tasks
from mthol.linear.two_level import Floats
from mthol.tables.schema import Rows, Schema

_MATRIX_DRAWS = 200


class GPEstimator(BayesianEstimator):
    kernel: Any
    solver: Any
    optimizer: Any
    standardize: bool
    _problem: GPProblem
    _posterior: FittedGP
    _run: gp_fit.GPRun
    kernel_: Kernel

    @abstractmethod
    def _targets(self) -> tuple[str, str | None]:
        """How the targets are scaled, and the link if they are classes."""

    @property
    def _takes_sparse(self) -> bool:
        return True

    def _may_propagate(self) -> bool:
        return False

    def _fit(self, schema: Schema, rows: Rows) -> Fitted:
        inference = settings.choice("inference", self.inference, ["map", "nuts"])
        degree = settings.degree(self.degree, inference)
        rng = settings.generator(self.random_state)
        problem = GPProblem.learn(rows, len(schema.tasks), bool(self.standardize), *self._targets())
        problem = problem._replace(propagate=self._may_propagate() and inference == "map")
        kernel = starting_kernel(self.kernel, problem.inputs(rows.X))
        sampler = settings.sampler(self, 0, rows)
        optimizer, max_steps = (
            settings.optimizer(self.optimizer),
            settings.count("max_steps", self.max_steps),
        )
        search = Search(optimizer, max_steps, sampler.progress, sampler.checkpoint)
        with settings.numerics(len(rows.y)):
            solver = settings.solver(self.solver, rng)
            if inference == "map":
                fitted = gp_fit.fit_map(problem, kernel, degree, solver, search, rng)
            else:
                fitted = gp_fit.fit_nuts(problem, kernel, degree, solver, search, sampler, rng)
        fitted.attributes.update(
            self._describe(*itemgetter("_problem", "_posterior")(fitted.attributes))
        )
        return fitted

    def _describe(self, problem: GPProblem, posterior: FittedGP) -> dict[str, Any]:
        typical = {
            k: np.exp(np.log(posterior.draws[k]).mean(0))
            for k in kernel_values(posterior.prior.kernel)
        }
        found = {"_problem": problem, "kernel_": kernel_from(posterior.prior.kernel, typical)}
        if is_regressor(self):
            found["noise_"] = (problem.units.scale * posterior.noise(posterior.draws).mean(0))[:-1]
        return found

    def _numerics(self) -> AbstractContextManager[None]:
        check_is_fitted(self)
        return settings.numerics(len(self._problem.rows.y))

    def _latent(self, X: Any, task: Tasks, spread: bool = True) -> tuple[Floats, Floats, Floats]:
        """``(draws, rows)`` means, variances and noise variances, in the user's units."""
        with self._numerics():
            means, variances, noises = self._posterior.moments(
                self._problem.inputs(X), task, spread
            )
        offset, scale = self._problem.units.of(task)
        return offset + scale * means, scale**2 * variances, scale**2 * noises

    def _latent_draws(
        self, X: Any, task: Tasks, count: Any, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        with self._numerics():
            inputs, count = self._problem.inputs(X), settings.count("num_draws", count)
            draws, noises = self._posterior.sample(inputs, task, count, rng)
        offset, scale = self._problem.units.of(task)
        return offset + scale * draws, scale**2 * noises

    def _take_in(self, schema: Schema, rows: Rows) -> Self:
        problem, before = self._problem.plus(rows, len(schema.tasks)), self._posterior
        with self._numerics():
            data = problem.data(before.solver.memory_budget)
            posterior = before.with_rows(data, problem.prior(before.prior.kernel))
            posterior.given(0)
        for name, value in self._describe(problem, posterior).items():
            setattr(self, name, value)
        self._posterior, self._schema, self.tasks_ = posterior, schema, schema.tasks
        return self

    def _some_draws(self) -> list[dict[str, Floats]]:
        check_is_fitted(self)
        return [self._posterior.sites(i) for i in spaced(len(self._posterior), _MATRIX_DRAWS)]

    def _correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        if spread and self._run.chains is None:
            raise ValueError("The GP's mode has no spread in its tasks. Fit with inference='nuts'.")
        draws = self._some_draws()
        roots = (relations.task_root(sites, len(self.tasks_), deviations) for sites in draws)
        factors = (relations.correlation_factor(root, order, own) for root, own in roots)
        return relations.stack(factors, len(draws))

    def _signals(self) -> Floats:
        """The square root of the diagonal of `task_covariance`."""
        roots = (relations.task_root(sites, len(self.tasks_)) for sites in self._some_draws())
        variances = np.mean([(root**2).sum(1) + own**2 for root, own in roots], axis=0)
        return np.sqrt(variances) * self._problem.units.scale[:-1]

    def task_covariance(self) -> pd.DataFrame:
        """``B``, which multiplies ``kernel_``, in the units of y: its mode or posterior mean."""
        draws, scale = self._some_draws(), self._problem.units.scale[:-1]
        relations.require_matrices(4, len(scale), "task_covariance")
        mean = sum(map(self._posterior.task_covariance, draws)) / len(draws)
        return self._by_task(mean * np.outer(scale, scale))

    def _require_own_rows(self) -> None:
        if self._posterior.prior.num_tasks > self._posterior.draws["mean"].shape[1]:
            raise ValueError(
                "condition brought new tasks, which the fit has no draws of. Fit again."
            )

    def _export(self, pointwise: bool) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        self._require_own_rows()
        with self._numerics():
            groups = gp_export.groups(self._problem, self._posterior, self._run, pointwise)
        attrs = {
            "solver": self._run.solver,
            "approximate": int(self._run.approximate),
            "leave_one_out": "estimated" if self._run.approximate else "exact",
        }
        return groups, gp_export.dims(self._posterior, len(self.input_names_)), attrs

    def _log_likelihood(self) -> tuple[Floats, Floats] | None:
        with self._numerics():
            if self._run.chains is None:
                return None
            return self._problem.rows.y, gp_export.log_likelihood(
                self._problem, self._posterior, self._run
            )

    def lengthscales(self) -> pd.DataFrame:
        """The kernel's lengthscales in the units of each input; a long one matters little."""
        check_is_fitted(self)
        spread, p = self._problem.spread, len(self.input_names_)
        found = {
            name: x * (np.ones(p) if spread is None else spread)
            for name, x in kernel_values(self.kernel_).items()
            if name.startswith("lengthscale") and np.shape(x) in ((), (p,))
        }
        return pd.DataFrame(found, self.input_names_)

    def _tables(self, max_rows: int) -> tuple[int, list[str]]:
        rows = self._problem.rows
        tasks = {"rows": np.bincount(rows.task), "signal": self._signals()}
        if hasattr(self, "noise_"):
            tasks["noise"] = self.noise_
        note = "; approximate" * self._run.approximate
        names = jax.tree.map(
            lambda x: "·" if np.size(x) > 1 else float(f"{x.item():.3g}"), self.kernel_
        )
        return len(rows.y), [
            f"Kernel: {names}\nSolver: {self._run.solver}{note}".replace("'·'", "below"),
            summary.table("Lengthscales", self.lengthscales(), max_rows),
            summary.task_table(pd.DataFrame(tasks, self.tasks_), max_rows),
        ]
