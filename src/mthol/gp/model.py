"""The multi-task Gaussian process under the high-order prior."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from numpyro.primitives import mutable

from mthol.approximate.latent import Targets, of_copies
from mthol.arrays import Floats, Integers, Mask, padded_rows
from mthol.gp.covariance import Covariance, Grid, only_term
from mthol.gp.distribution import estimate_by
from mthol.gp.latent import Process
from mthol.gp.prior import GPPrior, Sites, hyperparameters, terms_at, with_typical
from mthol.gp.solvers.base import Solver
from mthol.gp.terms import Term
from mthol.likelihoods import Gaussian, Likelihood
from mthol.linalg.precision import full_precision
from mthol.linalg.sparse import SparseRows
from mthol.trees import AnyArray, PyTree, as_dtype

_MOST_PADDED_ROWS, _PADDING = 512, 1e-14


class GPRows(NamedTuple):
    """The data, in the terms of `Targets`. A likelihood with noise has no ``size``."""

    X: Floats | SparseRows
    task: Integers
    y: Floats
    weight: Floats | None = None
    row_noise: Floats | None = None
    size: Floats | None = None
    likelihood: Likelihood = Gaussian()
    origin: Floats | float = 0.0
    grid: Grid | None = None
    #: Which rows are real, if there is padding.
    live: Mask | None = None

    def take(self, rows: Integers) -> "GPRows":
        names = "X", "task", "y", "weight", "row_noise", "size"
        chosen = {k: x[rows] for k in names if (x := getattr(self, k)) is not None}
        return self._replace(grid=None, **chosen)

    def padded_for(self, solver: Solver) -> "GPRows":
        """With rows of next to no weight, so that small tables share their compiled programs."""
        n = len(self.y)
        if not solver.is_dense or n > _MOST_PADDED_ROWS or isinstance(self.X, SparseRows):
            return self
        index = padded_rows(n)
        return self.take(index % n)._replace(live=index < n)

    @property
    def copies(self) -> Floats | None:
        """The weights, and those of the padding."""
        if self.live is None:
            return self.weight
        return (1.0 if self.weight is None else self.weight) * (self.live + _PADDING * ~self.live)

    def each(self, values: AnyArray) -> AnyArray:
        """One value a task, for each latent function."""
        shape = self.likelihood.shape
        return values[..., None] * np.ones(shape) if shape else values

    def targets(self, sites: Sites, noise: AnyArray | None) -> Targets:
        """Under these values of the likelihood's sites, and this noise in each task."""
        size = jnp.ones(len(self.y)) if self.size is None else jnp.asarray(self.size)
        if noise is not None and self.likelihood.has_noise:
            size = jnp.sqrt(
                noise[self.task] ** 2 + (0 if self.row_noise is None else self.row_noise)
            )
        weight = jnp.ones(len(self.y)) if self.copies is None else jnp.asarray(self.copies)
        return Targets(self.likelihood.at(sites), jnp.asarray(self.y), weight, size, self.origin)

    def process(
        self, solver: Solver, covariance: Covariance, mean: AnyArray, prior: GPPrior
    ) -> Process:
        """Propagation needs every row's exact variance, and one site of positive precision each."""
        found, able = (
            Process(solver, covariance, jnp.asarray(mean[self.task])),
            self.likelihood.is_log_concave,
        )
        able &= prior.propagate and solver.is_direct and self.weight is None
        return found.propagating() if able else found


def terms_and_noise(prior: GPPrior, sites: Sites) -> tuple[tuple[Term, ...], Array]:
    """The terms, and each task's noise variance."""
    noise = with_typical(sites.get("noise", jnp.ones(1)), prior.num_tasks)
    return as_dtype((terms_at(prior, sites), noise**2), float)


def covariance_of(data: GPRows, terms: tuple[Term, ...], variance: AnyArray) -> Covariance:
    """That of normal targets. For others, its noise stands in for that of their pseudo-targets."""
    known: AnyArray | None = data.row_noise
    if not data.likelihood.is_conjugate:
        variance, known = 0 * variance, np.ones(len(data.task))
    elif (copies := data.copies) is not None:
        each = variance[data.task] + (0.0 if known is None else known)
        variance, known = 0 * variance, each / copies
    grid = None if only_term(terms) is None else data.grid
    fields: PyTree = terms, data.X, data.task, variance, known, grid
    return Covariance(*fields)


def empty_record(data: GPRows) -> dict[str, np.ndarray]:
    """What one evaluation hands to the next: how the solver fared, and an approximation's state."""
    record = {"standard_error": np.zeros(()), "status": np.zeros((), int)}
    memory = np.zeros((2, len(data.y), *data.likelihood.shape))
    return record if data.likelihood.is_conjugate else record | {"memory": memory}


def _occam_factor(data: GPRows, prior: GPPrior, sites: Sites, rows: Covariance) -> Array:
    """What integrating out each task's own few parameters would cost, by Laplace's method.

    A joint mode gets them for free, and so would overfit small tasks, or collapse their spread.
    """
    m, d, out, family = prior.num_tasks, prior.rank, jnp.zeros(()), data.likelihood
    targets = data.targets(sites, sites.get("noise"))
    if family.has_noise:
        each, nominal = targets.weight / targets.size**2, jnp.asarray(2.0)
    else:
        each = targets.curvature(jnp.asarray(data.each(jnp.zeros(m) + prior.mean))[data.task])
        nominal = each.sum() / targets.weight.sum()
    precision, counts = (jax.ops.segment_sum(x, data.task, m) for x in (each, targets.weight))
    if not prior.integrate_means:
        variance = (prior.mean_scale * sites.get("mean_factor", 1.0)) ** 2
        out -= jnp.log(1 / variance + precision.T).sum() / 2
    if "noise_spread" in sites:
        out -= jnp.log1p(sites["noise_spread"] ** 2 * 2 * counts).sum() * (1 - 1 / m) / 2
    if "loading_scale" in sites:
        # The prior's mode lies on a shell, so it does not draw a task's loadings to 0. This does.
        variance = sites["loading_scale"] ** 2
        # The volume counts twice, since the latent functions adapt to the noise as well. It is
        # taken at a nominal precision, or it would reward a large noise.
        signal = (
            nominal * variance * rows.terms[0].kernel.diagonal(rows.X).mean(where=data.live) / d
        )
        cost = (sites["W"] ** 2).sum() / variance + 2 * d * jnp.log1p(signal * counts).sum()
        out -= prior.shrinkage * cost / 2
    return out


def _size(data: GPRows, prior: GPPrior, covariance: Covariance) -> Array:
    """The tasks' latent variances: summed if they are related alone, and else a typical one."""
    if prior.parts is None:
        return covariance.terms[0].amplitude.sum()
    return covariance.variances(covariance.rows).mean(where=data.live)


@full_precision
def gp_model(data: GPRows, prior: GPPrior, solver: Solver, for_mode: bool = False) -> None:
    """The GP's marginal likelihood under `hyperparameters`: exact only for normal targets.

    ``for_mode`` adds `_occam_factor`.
    """
    sites = hyperparameters(prior, family := data.likelihood)
    covariance = covariance_of(data, *terms_and_noise(prior, sites))
    covariance = as_dtype(covariance, float)
    solver = solver.resolve(covariance)
    record = mutable("record", empty_record(data))
    if family.is_conjugate:
        found = estimate_by(solver, covariance, data.y - sites["mean"][data.task])
        if data.copies is not None:
            numpyro.factor("copies", of_copies(data.copies, covariance.noise * data.copies).sum())
    else:
        process = data.process(solver, covariance, sites["mean"], prior)
        given = data.targets(sites, sites.get("noise")), jnp.asarray(record["memory"])
        found, record["memory"] = process.log_evidence(*given)
        numpyro.factor("size", -_size(data, prior, covariance) / (2 * family.latent_scale**2))
    record["standard_error"] = found.standard_error
    record["status"] = numpyro.deterministic("solver_status", found.status.astype(int))
    numpyro.factor("y", found.value)
    if for_mode:
        numpyro.factor("occam", _occam_factor(data, prior, sites, covariance))
