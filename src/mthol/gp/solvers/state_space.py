"""The exact solver for Matérn terms in one input: a Kalman filter over short runs of rows.

It is a block Cholesky factorisation in the order of time. Its state is what the rows so far explain
of the `Chain`'s covariance, so a step needs no process noise (Foreman-Mackey et al., 2017).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.typing import ArrayLike

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.splitting import blocks_of
from mthol.gp.solvers.base import Solver, SolverCost
from mthol.kernels.base import Chain
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import Estimate, normal_log_prob
from mthol.linalg.sparse import SparseRows
from mthol.linalg.woodbury import BlockDiagonal
from mthol.memory import COPIES, require_bytes
from mthol.trees import Node

# Rows in one step: enough that its time goes into matrix products.
_RUN = 48


def _chains(covariance: Covariance) -> list[Chain] | None:
    """All the terms' state-space models, if each has some and they share one time."""
    by_term = [term.chains(covariance.rows) for term in covariance.terms]
    if isinstance(covariance.X, SparseRows) or any(chains is None for chains in by_term):
        return None
    chains = [chain for of_term in by_term for chain in of_term or ()]
    time_columns = {chain.column for chain in chains} - {None}
    return chains if len(time_columns) <= 1 else None


def _moved(transition: Array, x: Array) -> Array:
    """A transition, given by its three diagonals, times vectors along the last axis."""
    return sum((transition[k] * jnp.roll(x, -k, -1) for k in (1, 2)), transition[0] * x)


class _Series(NamedTuple):
    """Runs of rows in the order of time. Each field has a first axis of runs."""

    #: The covariance within each run, without the noise.
    runs: BlockDiagonal
    #: ``(runs, 3, states)``: the transition across each run, as `_moved` takes it.
    step: Array
    #: ``(runs, rows, states)``: reads each row from the state before its run.
    h: Array
    #: The same shape: carries each row to the state after its run.
    g: Array

    @classmethod
    def of(cls, covariance: Covariance) -> Self:
        chains = cast(list[Chain], _chains(covariance))
        n = len(covariance)

        def joined(parts: Sequence[ArrayLike]) -> Array:
            return jnp.hstack(parts).astype(covariance.dtype)

        rate = joined([chain.rate for chain in chains])
        speed = joined([chain.speed for chain in chains])
        h = joined([chain.h for chain in chains])
        g = joined([chain.g for chain in chains])

        def transition(dt: Array) -> Array:
            """The diagonals of ``exp(-dt rate) (I + dt N + (dt N)² / 2)``."""
            shift = dt[..., None] * speed
            powers = jnp.stack([jnp.ones_like(shift), shift, shift * jnp.roll(shift, -1, -1) / 2])
            return jnp.exp(-dt[..., None] * rate) * powers

        def within_run(index: Array) -> Array:
            points = covariance.at(index)
            return covariance.entries(points, points)

        time = jnp.asarray(covariance.X)[:, max(chain.column or 0 for chain in chains)]
        # The barrier keeps the compiler from sorting a constant, which it does very slowly.
        order = jnp.argsort(jax.lax.optimization_barrier(time))
        padding = -n % _RUN
        time = jnp.pad(time[order], (0, padding), "edge").reshape(-1, _RUN)
        rows = jnp.pad(order, (0, padding), constant_values=n).reshape(-1, _RUN)
        h, g = (x.at[rows].get(mode="fill", fill_value=0) for x in (h, g))
        end = time[:, -1:]
        begin = jnp.vstack([time[:1, :1], end[:-1]])
        # h times the transition since the run began, from the left: `_moved`, transposed.
        ahead = transition(time - begin) * h
        h = sum((jnp.roll(ahead[k], k, -1) for k in (1, 2)), ahead[0])
        runs = blocks_of(within_run, rows, jnp.zeros(n, g.dtype))
        step = transition(end - begin).swapaxes(0, 1)
        return cls(runs, step, h, _moved(transition(end - time), g))

    def swept(self, update: Callable[..., tuple[Array, Array]], v: Array, *by_run: Array) -> Array:
        """``update(past, present, *by_run)`` gives a run's result, and what it adds to the state.

        ``present`` is the run's rows of ``v``, and ``past`` what the earlier runs say of them.
        """

        def visit(state: Array, run: tuple[Array, ...]) -> tuple[Array, Array]:
            step, h, *arguments = run
            result, added = update(h @ state.T, *arguments)
            return _moved(step, state) + added, result

        rows = self.runs.rows
        start = jnp.zeros((v.shape[1], self.h.shape[-1]), v.dtype)
        v_by_run = v.at[rows].get(mode="fill", fill_value=0)
        _, results = jax.lax.scan(visit, start, (self.step, self.h, v_by_run, *by_run))
        return jnp.zeros_like(v).at[rows].set(results, mode="drop")

    def factorize(self, noise: Array) -> "_Filter":
        """The Kalman filter, which carries what the rows so far explain of the state."""

        def visit(explained: Array, run: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            step, h, g, block = run
            seen = h @ explained
            root = jnp.linalg.cholesky(block - seen @ h.T)
            gains = solve_triangular(root, g - _moved(step, seen), lower=True)
            return _moved(step, _moved(step, explained).T) + gains.T @ gains, (root, gains)

        num_states = self.h.shape[-1]
        start = jnp.zeros((num_states, num_states), noise.dtype)
        runs = self.step, self.h, self.g, self.runs.plus(noise).blocks
        _, roots_and_gains = jax.lax.scan(visit, start, runs)
        return _Filter(self, noise, *roots_and_gains)


class _Filter(Node):
    """The `DirectSystem` of ``A = L Lᵀ``, where ``L`` is block triangular in the order of time."""

    series: _Series
    #: Each row's noise variance.
    noise: Array
    #: The Cholesky factor of each run's covariance given the earlier runs.
    roots: Array
    #: ``(runs, rows, states)``: what each whitened row adds to the state.
    gains: Array

    @property
    def log_det(self) -> Array:
        return 2 * jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum()

    def whiten(self, v: Array) -> Array:
        """``L⁻¹ v``."""

        def update(past: Array, present: Array, root: Array, gains: Array) -> tuple[Array, Array]:
            white = solve_triangular(root, present - past, lower=True)
            return white, white.T @ gains

        return self.series.swept(update, v, self.roots, self.gains)

    def color(self, white: Array) -> Array:
        """``L white``."""

        def update(past: Array, present: Array, root: Array, gains: Array) -> tuple[Array, Array]:
            return past + root @ present, present.T @ gains

        return self.series.swept(update, white, self.roots, self.gains)

    def solve(self, v: Array) -> Solution:
        white, transposed = jax.vjp(self.whiten, v)
        [solved] = transposed(white)
        return Solution.direct(solved)

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (self.whiten(cross) ** 2).sum(0))

    def inverse_diagonal(self) -> Solution:
        """It is the derivative of the log determinant in the noise."""
        return Solution.direct(jax.grad(lambda x: self.series.factorize(x).log_det)(self.noise))


class StateSpace(Solver):
    """Exact, where each term is a Matérn kernel of the same one input, or has few features.

    The time is the rows times the square of the states, whatever the gaps between the times. A
    Matérn term has 1 to 3 states for each task, or for all if it is shared.
    """

    is_direct = True

    @staticmethod
    def cost(covariance: Covariance) -> SolverCost | None:
        """None if it cannot apply."""

        def readouts(covariance: Covariance) -> list[Array] | None:
            chains = _chains(covariance)
            return None if chains is None else [chain.h for chain in chains]

        shapes = jax.eval_shape(readouts, covariance)
        if shapes is None:
            return None
        n = len(covariance)
        num_states = sum(h.shape[1] for h in shapes)
        return SolverCost(
            work=n * (30.0 * num_states**2 + 1e4 * num_states + 1e5),
            largest_array=n * (num_states**2 / _RUN + 4 * num_states),
        )

    def resolve(self, covariance: Covariance) -> Solver:
        cost = self.cost(covariance)
        if cost is None:
            raise ValueError(
                "The StateSpace solver needs terms that are each a Matérn kernel of the same one "
                "input, or have few features. Use solvers.Auto."
            )
        size = COPIES * cost.largest_array * covariance.dtype.itemsize
        require_bytes(size, "The StateSpace solver", "Use solvers.Auto.")
        return self

    def system(self, covariance: Covariance) -> _Filter:
        return _Series.of(covariance).factorize(covariance.noise)

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        factor = self.system(covariance)
        quadratic = (factor.whiten(r[:, None]) ** 2).sum()
        return Estimate.direct(normal_log_prob(quadratic, factor.log_det, len(r)))

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        white = jax.random.normal(key, (len(covariance), count), covariance.dtype)
        return Solution.direct(self.system(covariance).color(white))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        """The sum of the products below the diagonal's blocks, above them, and within them."""
        series = _Series.of(covariance)

        def from_earlier_runs(v: Array) -> Array:
            return series.swept(lambda past, present, g: (past, present.T @ g), v, series.g)

        below, transposed = jax.vjp(from_earlier_runs, v)
        [above] = transposed(v)
        return below + above + series.runs @ v
