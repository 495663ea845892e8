"""The standardised rows, as a GP's compiled programs take them."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from mthol.approximate.latent import Targets
from mthol.arrays import Floats, Integers, Mask, padded_rows
from mthol.gp.covariance.matrix import Covariance, Grid, only_term
from mthol.gp.covariance.terms import TermCovariance
from mthol.gp.distribution.latent import LatentProcess
from mthol.gp.solvers.base import Solver
from mthol.likelihoods import Likelihood
from mthol.linalg.sparse import SparseRows
from mthol.rows import Rows
from mthol.trees import AnyArray, PyTree

_MOST_PADDED_ROWS = 512
_PADDING_WEIGHT = 1e-14


class GPData(NamedTuple):
    """It is a JAX pytree, whose flags are fixed when a program is compiled."""

    #: Their X has the further groupings' levels as its last columns.
    rows: Rows
    likelihood: Likelihood
    #: The likelihood sees ``origin + f``.
    origin: Floats | float
    #: Whether the user's weights differ from 1.
    is_weighted: bool
    #: Whether expectation propagation is wanted, where it can be used.
    may_propagate: bool
    grid: Grid | None = None
    #: If the rows are padded: which of them are not padding.
    is_real: Mask | None = None

    @property
    def num_rows(self) -> int:
        return self.rows.num_rows

    def take(self, chosen: Integers) -> Self:
        return self._replace(rows=self.rows.take(chosen), grid=None)

    def padded_for(self, solver: Solver) -> Self:
        """With rows of next to no weight, so that small tables share their compiled programs."""
        is_small = self.num_rows <= _MOST_PADDED_ROWS and not isinstance(self.rows.X, SparseRows)
        if not (solver.is_dense and is_small):
            return self
        is_real = padded_rows(self.num_rows) < self.num_rows
        return self._replace(rows=self.rows.padded(_PADDING_WEIGHT), grid=None, is_real=is_real)

    @property
    def has_copies(self) -> bool:
        """Whether any weight differs from 1, counting the padding."""
        return self.is_weighted or self.is_real is not None

    def for_each_function(self, values: AnyArray) -> AnyArray:
        """One value a task, repeated along a last axis if there are several latent functions."""
        shape = self.likelihood.shape
        return values[..., None] * np.ones(shape) if shape else values

    def targets(self, sites: Mapping[str, AnyArray], noise: AnyArray | None) -> Targets:
        """Under these values of the likelihood's sites, and this noise in each task."""
        noise = noise if self.likelihood.has_noise else None
        return Targets.of(self.rows, self.likelihood.at(sites), self.origin, noise)

    def covariance(
        self, terms: tuple[TermCovariance, ...], noise_variances: AnyArray
    ) -> Covariance:
        """That of normal targets. For others, its noise only stands in for the pseudo-targets'."""
        rows = self.rows
        by_task: AnyArray = noise_variances
        by_row: AnyArray | None = rows.known_variance
        if not self.likelihood.is_conjugate:
            by_task = 0 * noise_variances
            by_row = np.ones(self.num_rows)
        elif self.has_copies:
            by_task = 0 * noise_variances
            known = 0.0 if rows.known_variance is None else rows.known_variance
            by_row = (noise_variances[rows.task] + known) / rows.weight
        grid = None if only_term(terms) is None else self.grid
        fields: PyTree = terms, rows.X, rows.task, by_task, by_row, grid
        return Covariance(*fields)

    def latent_process(
        self, solver: Solver, covariance: Covariance, mean: AnyArray
    ) -> LatentProcess:
        """Propagation needs every row's exact variance, and one site of positive precision each."""
        process = LatentProcess(solver, covariance, jnp.asarray(mean[self.rows.task]))
        can_propagate = self.likelihood.is_log_concave and solver.is_direct and not self.is_weighted
        return process.propagating() if self.may_propagate and can_propagate else process
