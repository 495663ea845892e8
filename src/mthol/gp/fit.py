"""A fitted multi-task Gaussian process."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import pandas as pd

from mthol.arrays import Floats, Inputs, Integers
from mthol.gp import export
from mthol.gp.model import GPPrior, kernel_from, kernel_values, task_root
from mthol.gp.posterior import FittedGP, Sites
from mthol.gp.problem import GPProblem
from mthol.gp.solvers.base import Solver
from mthol.inference import relations
from mthol.inference.fit import BayesianFit, Block, Description, Export
from mthol.inference.numerics import numerics
from mthol.kernels import Kernel
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.likelihoods.squash import Squash
from mthol.memory import require_memory
from mthol.tables.schema import New, Rows, Schema

_MATRIX_DRAWS, _BLOCK_ROWS = 200, 4096


@dataclass(frozen=True, kw_only=True, eq=False)
class GPFit(BayesianFit):
    """The rows and the hyperparameters' ``draws``, from which the posterior is computed again.

    With a ``squash``, ``problem`` is a regression on the labels of two classes.
    """

    kind = "gp"
    problem: GPProblem
    prior: GPPrior
    solver: Solver
    draws: Sites
    solver_name: str
    approximate: bool
    squash: Squash | None = None

    @cached_property
    def posterior(self) -> FittedGP:
        with self._numerics():
            data = self.problem.data(self.solver.memory_budget)
        return FittedGP(data, self.prior, self.solver, self.draws, self.problem.new_mean_scale)

    def holding(self, posterior: FittedGP) -> Self:
        """With the `posterior` that is at hand already."""
        vars(self)["posterior"] = posterior
        return self

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "posterior"}

    def _numerics(self) -> AbstractContextManager[None]:
        return numerics(len(self.problem.rows.y))

    @property
    def num_draws(self) -> int:
        return len(self.draws["mean"])

    @property
    def kernel(self) -> Kernel:
        """At the geometric mean of the draws."""
        names = kernel_values(self.prior.kernel)
        return kernel_from(
            self.prior.kernel, {k: np.exp(np.log(self.draws[k]).mean(0)) for k in names}
        )

    def attributes(self) -> dict[str, object]:
        found: dict[str, object] = {"kernel_": self.kernel}
        if self.likelihood.has_noise:
            found["noise_"] = (self.problem.units.scale * self.posterior.noise(self.draws).mean(0))[
                :-1
            ]
        return super().attributes() | found

    def _in_units(self, latent: Latent, task: Integers) -> Latent:
        latent = self.problem.in_units(latent, task)
        return latent if self.squash is None else self.squash.apply(latent)

    def blocks(self, new: New, most: int | None, spread: bool) -> Iterator[Block]:
        X, task = new[:2]
        with self._numerics():
            chosen = self.posterior.chosen()
            found = self.posterior.latent(self.problem.inputs(X), task, chosen, spread)
        found = self._in_units(found, task)
        for rows in np.split(np.arange(len(task)), range(_BLOCK_ROWS, len(task), _BLOCK_ROWS)):
            yield rows, chosen, Latent(*(x[:, rows] for x in found[:3]))

    def draw_latent(self, new: New, count: int, rng: np.random.Generator) -> Block:
        X, task = new[:2]
        with self._numerics():
            chosen = self.posterior.chosen()
            chosen = chosen[spaced(len(chosen), count)]
            chosen, found = self.posterior.sample(self.problem.inputs(X), task, chosen, count, rng)
        return np.arange(len(task)), chosen, self._in_units(found, task)

    def covariance(self, X: Inputs, task: Integers) -> Floats:
        """Between the rows' latent values."""
        require_memory(len(task), float, "return_cov", "Use return_std, or fewer rows.")
        with self._numerics():
            found = self.posterior.covariance(self.problem.inputs(X), task)
        scale = self.problem.units.of(task)[1]
        return found * np.outer(scale, scale)

    def with_rows(self, schema: Schema, rows: Rows) -> Self:
        """Given further rows, at the same hyperparameters."""
        problem = self.problem.plus(rows, len(schema.tasks))
        mean, spread = problem.units.mean_prior()
        prior = self.prior._replace(num_tasks=len(schema.tasks), mean=mean, mean_scale=spread)
        fit = replace(self, schema=schema, problem=problem, prior=prior)
        with fit._numerics():
            fit.posterior.given(0)
        return fit

    def _some_draws(self) -> list[Sites]:
        return [self.posterior.sites(i) for i in spaced(self.num_draws, _MATRIX_DRAWS)]

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        if spread and self.run.chains is None:
            raise ValueError("The GP's mode has no spread in its tasks. Fit with inference='nuts'.")
        draws = self._some_draws()
        roots = (task_root(sites, self.prior.num_tasks, deviations) for sites in draws)
        factors = (relations.correlation_factor(root, order, own) for root, own in roots)
        return relations.stack(factors, len(draws))

    def task_covariance(self) -> Floats:
        draws, scale = self._some_draws(), self.problem.units.scale[:-1]
        relations.require_matrices(4, len(scale), "task_covariance")
        return sum(map(self.posterior.task_covariance, draws)) / len(draws) * np.outer(scale, scale)

    def lengthscales(self) -> pd.DataFrame:
        spread, p = self.problem.spread, len(self.input_names)
        found = {
            name: x * (np.ones(p) if spread is None else spread)
            for name, x in kernel_values(self.kernel).items()
            if name.startswith("lengthscale") and np.shape(x) in ((), (p,))
        }
        return pd.DataFrame(found, self.input_names)

    def log_likelihood(self) -> tuple[Floats, Floats]:
        with self._numerics():
            return self.problem.rows.y, export.log_likelihood(
                self.problem, self.posterior, self.run
            )

    def export(self, pointwise: bool) -> Export:
        if self.prior.num_tasks > self.draws["mean"].shape[1]:
            raise ValueError(
                "condition brought new tasks, which the fit has no draws of. Fit again."
            )
        with self._numerics():
            groups = export.groups(self.problem, self.posterior, self.run, pointwise)
        attrs: dict[str, str | int] = {
            "solver": self.solver_name,
            "approximate": int(self.approximate),
            "leave_one_out": "estimated" if self.approximate else "exact",
        }
        return Export(groups, export.dims(self.posterior, len(self.input_names)), attrs)

    def describe(self) -> Description:
        roots = (task_root(sites, self.prior.num_tasks) for sites in self._some_draws())
        variances = np.mean([(root**2).sum(1) + own**2 for root, own in roots], axis=0)
        signal = np.sqrt(variances) * self.problem.units.scale[:-1]
        tasks = {"rows": np.bincount(self.problem.rows.task), "signal": signal}
        if self.likelihood.has_noise:
            tasks["noise"] = self.attributes()["noise_"]
        kernel = jax.tree.map(
            lambda x: "·" if np.size(x) > 1 else float(f"{x.item():.3g}"), self.kernel
        )
        note = f"Kernel: {kernel}\nSolver: {self.solver_name}" + "; approximate" * self.approximate
        note = note.replace("'·'", "below")
        return Description(note, "Lengthscales", self.lengthscales(), pd.DataFrame(tasks))
