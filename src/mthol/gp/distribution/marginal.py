"""The multi-task Gaussian process as a NumPyro distribution over its observations."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions import Distribution

from mthol.distributions.protocol import real_vector, refused
from mthol.gp.covariance.matrix import Covariance, Grid
from mthol.gp.distribution.checks import check_covariance, check_observations, check_vector
from mthol.gp.distribution.conditional import Conditional, draw
from mthol.gp.solvers.auto import exact_solver
from mthol.gp.solvers.base import Solver
from mthol.gp.solvers.failures import checked
from mthol.kernels import Kernel
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate
from mthol.linalg.precision import full_precision
from mthol.linalg.sharding import on_their_mesh
from mthol.linalg.sparse import KernelInputs
from mthol.programs import program
from mthol.trees import as_dtype


@program()
@full_precision
@on_their_mesh
def estimate_by(solver: Solver, covariance: Covariance, r: Array) -> Estimate:
    """The log density of each vector along the last axis of ``r``, under a zero mean."""
    batched = jnp.vectorize(
        lambda vector: tuple(solver.estimate(covariance, vector)), signature="(n)->(),(),(),(),()"
    )
    return Estimate(*batched(r))


@program()
@full_precision
@on_their_mesh
def _solve(solver: Solver, covariance: Covariance, v: Array) -> Solution:
    return solver.loose().system(covariance).solve(v)


@program()
@full_precision
@on_their_mesh
def fix_solver(solver: Solver, covariance: Covariance) -> Solver:
    return solver.fixed(covariance)


class MultiTaskGP(Distribution):
    """Observations of related functions, one for each task, with normal noise::

        cov(y_a, y_b) = task_covariance[task_a, task_b] * kernel(x_a, x_b) + noise_a * [a = b]

    Parameters
    ----------
    kernel : one of `mthol.kernels`, or a list of them for a sum of terms
    X : array or sparse matrix of shape (n, p)
        KernelInputs that the tasks share are found and used, unless ``X`` or ``task`` is traced.
    task : integers from 0, of shape (n,)
    task_covariance : array of shape (m, m), or a list with an entry for each kernel
        In a list, a number is the variance of one function that all the tasks share, and an array
        of shape (m,) holds those of a function that each task has to itself.
    noise_variance : array of shape (m,), or a number
    solver : one of `mthol.solvers`, optional
        The default is exact: `Kronecker` where it applies, and otherwise `Cholesky`.
    loc : number or array of shape (n,), default 0
        The mean. For one in each task, pass ``means[task]``.
    row_noise : array of shape (n,), optional
        Known variances, added to the noise.
    grid : Grid, optional
        The shared inputs, if they were found before ``X`` was traced.

    Examples
    --------
    >>> from mthol import kernels, solvers
    >>> X, task = jnp.linspace(0, 5, 40)[:, None], jnp.arange(40) % 2
    >>> B = jnp.array([[1.0, 0.8], [0.8, 1.0]])
    >>> gp = MultiTaskGP(kernels.RBF(1.0), X, task, B, 0.1, solver=solvers.Auto(key=0))
    >>> y = gp.sample(jax.random.key(0))
    >>> mean, variance = gp.condition(y).predict(X[:3], task[:3])
    >>> gp.log_prob(y).shape, mean.shape
    ((), (3,))
    """

    arg_constraints = {"loc": real_vector}
    support = real_vector
    pytree_data_fields = ("covariance", "solver", "loc")
    scale = refused(
        "MultiTaskGP has no single scale, so LocScaleReparam does not apply. Its latent functions "
        "are integrated out already: pass y as obs."
    )

    def __init__(
        self,
        kernel: Kernel | Sequence[Kernel],
        X: KernelInputs,
        task: ArrayLike,
        task_covariance: ArrayLike | Sequence[ArrayLike],
        noise_variance: ArrayLike,
        *,
        solver: Solver | None = None,
        loc: ArrayLike = 0.0,
        row_noise: ArrayLike | None = None,
        validate_args: bool | None = None,
        grid: Grid | None = None,
    ) -> None:
        if not isinstance(solver, Solver | None):
            raise TypeError(
                f"solver must be one of mthol.solvers, such as Auto(key), not {solver!r}."
            )
        # A compiled function that closes over X holds its Gram matrix as a constant.
        budget = (solver or Solver).memory_budget / 8
        self.covariance = covariance = check_covariance(
            kernel, X, task, task_covariance, noise_variance, row_noise, budget, grid
        )
        self.solver = exact_solver(covariance) if solver is None else solver.resolve(covariance)
        self.loc = check_vector("loc", loc, len(covariance), "rows", signed=True)
        super().__init__((), (len(covariance),), validate_args=validate_args)

    def centered(self, y: ArrayLike) -> tuple[Covariance, Array]:
        """The `Covariance` and ``y - loc``, in one type: the arguments of a solver's methods."""
        r = check_observations(y, len(self.covariance)) - self.loc
        return as_dtype((self.covariance, r), jnp.result_type(self.covariance.dtype, r))

    @property
    def mean(self) -> Array:
        return self.loc

    @property
    def variance(self) -> Array:
        return self.covariance.variances(self.covariance.rows) + self.covariance.noise

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        draws = draw(self.solver, self.covariance, key, math.prod(sample_shape))
        return self.loc + draws.T.reshape(*sample_shape, len(draws))

    def estimate(self, y: ArrayLike) -> Estimate:
        """`log_prob` as ``value``, with its ``standard_error`` and how the solver fared.

        It gives no warning: look at ``converged``, ``status``, ``iterations`` and ``residual``.
        """
        if self.loc.ndim > 1:
            return self._estimate_stacked(jnp.asarray(y))
        return estimate_by(self.solver, *self.centered(y))

    def _estimate_stacked(self, y: Array) -> Estimate:
        """NumPyro's ``scan`` stacks its steps' distributions into one, along leading axes."""
        stack = self.loc.shape[:-1]
        batch = jnp.broadcast_shapes(stack, y.shape[:-1])

        def of_member(item: tuple[Array, tuple[Array, ...]]) -> Estimate:
            vector, place = item
            member = jax.tree.map(lambda leaf: leaf[place], self)
            return member.estimate(vector)

        places = tuple(jnp.broadcast_to(index, batch).ravel() for index in jnp.indices(stack))
        vectors = jnp.broadcast_to(y, (*batch, y.shape[-1])).reshape(-1, y.shape[-1])
        estimates = jax.lax.map(of_member, (vectors, places))
        return jax.tree.map(lambda leaf: leaf.reshape(batch), estimates)

    def log_prob(self, value: ArrayLike) -> Array:
        estimate = self.estimate(value)
        return checked(estimate.value, estimate.status, self.solver.is_stochastic)

    def solve(self, v: ArrayLike) -> Solution:
        """The inverse covariance times an ``(n,)`` or ``(n, k)`` array, and how the solve went."""
        columns = check_observations(jnp.transpose(jnp.asarray(v)), len(self.covariance)).T
        columns = columns.reshape(len(columns), -1).astype(self.covariance.dtype)
        solved = _solve(self.solver, *jax.lax.stop_gradient((self.covariance, columns)))
        return solved.column(0) if jnp.ndim(v) == 1 else solved

    def condition(self, y: ArrayLike) -> Conditional:
        """The latent functions given ``y``: ``predict``, ``covariance``, ``sample`` and more."""
        if jnp.ndim(y) != 1:
            raise ValueError(f"y must be one vector, not of shape {jnp.shape(y)}.")
        return Conditional.of(self.solver, *self.centered(y))

    def fixed_solver(self) -> Solver:
        """The solver, with its pivots held where these hyperparameters put them.

        With it, `log_prob` is a smooth function of the hyperparameters, which NUTS needs.
        """
        return fix_solver(self.solver, self.covariance)
