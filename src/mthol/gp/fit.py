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
from mthol.gp import export, shares
from mthol.gp.function import PosteriorFunction
from mthol.gp.held import kernels_of, lengthscale_inputs
from mthol.gp.posterior import FittedGP, Sites
from mthol.gp.prior import GPPrior, kernel_from, with_levels
from mthol.gp.problem import GPProblem
from mthol.gp.relations import task_covariance, task_root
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

    After MAP, ``around`` holds the points about the mode over which predictions average.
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
    around: Sites | None = None
    #: Where the search for the mode ended, for another to start from.
    mode: Sites | None = None

    @cached_property
    def posterior(self) -> FittedGP:
        with self._numerics():
            data = self.problem.data(self.solver.memory_budget)
        return FittedGP(data, self.prior, self.solver, self.draws, self.problem.new_mean_scale)

    @cached_property
    def _averaged(self) -> FittedGP:
        return self.posterior if self.around is None else replace(self.posterior, draws=self.around)

    @cached_property
    def _slopes(self) -> Floats | None:
        with self._numerics():
            return shares.line_slopes(self.posterior)

    def holding(self, posterior: FittedGP) -> Self:
        """With the `posterior` that is at hand already."""
        vars(self)["posterior"] = posterior
        return self

    def __getstate__(self) -> dict[str, object]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("posterior", "_averaged")
        }

    def _numerics(self) -> AbstractContextManager[None]:
        return numerics(len(self.problem.rows.y))

    @property
    def num_draws(self) -> int:
        return len(self.draws["mean"])

    @property
    def _typical(self) -> Sites:
        """The geometric means of the draws."""
        return {k: np.exp(np.log(self.draws[k]).mean(0)) for k in self.prior.positives()}

    @property
    def kernel(self) -> Kernel:
        """The related term's, or else the first part's."""
        prefix, template = next(iter(kernels_of(self.prior).items()))
        return kernel_from(template, self._typical, prefix)

    def attributes(self) -> dict[str, object]:
        found: dict[str, object] = {"kernel_": self.kernel}
        if self.likelihood.has_noise:
            found["noise_"] = (self.problem.units.scale * self.posterior.noise.mean(0))[:-1]
        return super().attributes() | found

    def _in_units(self, latent: Latent, task: Integers) -> Latent:
        latent = self.problem.in_units(latent, task)
        return latent if self.squash is None else self.squash.apply(latent)

    def _inputs(self, new: New) -> Inputs:
        return self.problem.inputs(new.X, new.levels)

    def _own_draws(self, chosen: Integers) -> Integers:
        """The draws of the likelihood's parameters that go with these of `_averaged`."""
        return chosen if self.around is None else 0 * chosen

    def blocks(self, new: New, most: int | None, spread: bool) -> Iterator[Block]:
        X, task, posterior = self._inputs(new), new.task, self._averaged
        with self._numerics():
            found = posterior.latent(X, task, chosen := posterior.chosen(), spread)
        found = self._in_units(found, task)
        for rows in np.split(np.arange(len(task)), range(_BLOCK_ROWS, len(task), _BLOCK_ROWS)):
            yield rows, self._own_draws(chosen), Latent(*(x[:, rows] for x in found[:3]))

    def draw_latent(self, new: New, count: int, rng: np.random.Generator) -> Block:
        X, task, posterior = self._inputs(new), new.task, self._averaged
        with self._numerics():
            every = posterior.chosen()
            chosen, found = posterior.sample(X, task, every[spaced(len(every), count)], count, rng)
        return np.arange(len(task)), self._own_draws(chosen), self._in_units(found, task)

    def covariance(self, new: New) -> Floats:
        """Between the rows' latent values."""
        require_memory(len(new.task), float, "return_cov", "Use return_std, or fewer rows.")
        with self._numerics():
            found = self._averaged.covariance(self._inputs(new), new.task)
        scale = self.problem.units.of(new.task)[1]
        found = found * np.outer(scale, scale)
        return found if new.doubt is None else found + np.diag(self.widening(new).variance)

    def with_rows(self, schema: Schema, rows: Rows) -> Self:
        """Given further rows, at the same hyperparameters."""
        problem = self.problem.plus(rows, len(schema.tasks))
        prior = with_levels(problem.centered(self.prior), [len(x.levels) for x in schema.groups])
        fit = replace(self, schema=schema, problem=problem, prior=prior)
        with fit._numerics():
            fit._averaged.given(0)
        return fit

    def _some_draws(self) -> list[Sites]:
        return [self.posterior.sites(i) for i in spaced(self.num_draws, _MATRIX_DRAWS)]

    @property
    def unrelatable(self) -> str | None:
        if self.prior.kernel is not None:
            return None
        return "The model has no related term, as when the tasks are too small to support one."

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        if spread and self.run.chains is None:
            raise ValueError("The GP's mode has no spread in its tasks. Fit with inference='nuts'.")
        draws = self._some_draws()
        roots = (task_root(self.posterior, sites, deviations, self._slopes) for sites in draws)
        factors = (relations.correlation_factor(root, order, own) for root, own in roots)
        with self._numerics():
            return relations.stack(factors, len(draws))

    def task_covariance(self) -> Floats:
        draws, scale = self._some_draws(), self.problem.units.scale[:-1]
        relations.require_matrices(4, len(scale), "task_covariance")
        with self._numerics():
            total = sum(task_covariance(self.posterior, sites, self._slopes) for sites in draws)
        return total / len(draws) * np.outer(scale, scale)

    def lengthscales(self) -> pd.DataFrame:
        """A term does not change along an input that it leaves out: that length is infinite."""
        p, typical, found = len(self.input_names), self._typical, {}
        spread = np.ones(p) if self.problem.spread is None else self.problem.spread
        for name, inputs in lengthscale_inputs(self.prior, p).items() if p else ():
            found[name] = np.full(p, np.inf)
            found[name][inputs] = typical[name] * spread[inputs]
        if self._slopes is not None:
            steepness = np.sqrt((self._slopes[:p] ** 2).mean(1))
            found["line.lengthscale"] = spread / steepness.clip(min=1e-12)
        if self.prior.kernel is None and "curve.lengthscale" in found:
            # Without a related term, the shared curve and line are the leading kernel.
            leading = {"lengthscale": "curve.lengthscale", "lengthscale_2": "line.lengthscale"}
            found = {name: found.pop(site) for name, site in leading.items()} | found
        return pd.DataFrame(found, self.input_names)

    def variance_shares(self) -> pd.Series:
        with self._numerics():
            return shares.variance_shares(self.problem, self.posterior)

    def term_means(self, new: New) -> dict[str, Floats]:
        """Each term's posterior mean at the rows, in the latent values' units."""
        with self._numerics():
            found = shares.term_means(self.posterior, self._inputs(new), new.task)
        scale = self.problem.units.of(new.task)[1]
        return {title: (scale * x.T).T for title, x in found.items()}

    def function(self, task: int) -> PosteriorFunction:
        with self._numerics():
            return PosteriorFunction.of(self.problem, self._averaged, task)

    def log_likelihood(self) -> tuple[Floats, Floats]:
        with self._numerics():
            latents = export.left_out(self.problem, self.posterior)
            densities = export.log_likelihood(self.problem, self.posterior, self.run, latents)
        return self.problem.rows.y, densities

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
        roots = (
            task_root(self.posterior, sites, slopes=self._slopes) for sites in self._some_draws()
        )
        with self._numerics():
            variances = np.mean([(root**2).sum(1) + own**2 for root, own in roots], axis=0)
        signal = np.sqrt(variances) * self.problem.units.scale[:-1]
        tasks = {"rows": np.bincount(self.problem.rows.task), "signal": signal}
        if self.likelihood.has_noise:
            tasks["noise"] = self.attributes()["noise_"]
        kernel = jax.tree.map(
            lambda x: "·" if np.size(x) > 1 else float(f"{x.item():.3g}"), self.kernel
        )
        note = f"Kernel: {kernel}\n" * (self.prior.parts is None) + f"Solver: {self.solver_name}"
        note += "; approximate" * self.approximate
        leading = {"Terms": self.variance_shares().to_frame()} if self.prior.parts else {}
        note = note.replace("'·'", "below")
        return Description(note, "Lengthscales", self.lengthscales(), pd.DataFrame(tasks), leading)
