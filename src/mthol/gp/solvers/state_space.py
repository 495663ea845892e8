"""The exact solver for Matérn terms in one input: a Kalman filter that takes a row at a time.

It is a Cholesky factorisation in the order of time. Its state is what the rows so far explain of the
`Chain`'s covariance, so a step needs no process noise (Foreman-Mackey et al., 2017).
"""

from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array

from mthol.gp.covariance import Covariance
from mthol.gp.solvers.base import Solver
from mthol.kernels.base import Chain
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import LOG_2PI, Estimate
from mthol.linalg.sparse import SparseRows
from mthol.memory import COPIES, require_bytes
from mthol.trees import Node

# A derivative keeps a matrix for each row. Past this many numbers, it recomputes runs of rows.
_MOST_KEPT, _RUN = 3e7, 512


def _chains(covariance: Covariance) -> list[Chain] | None:
    each = [term.chains(covariance.rows) for term in covariance.terms]
    if isinstance(covariance.X, SparseRows) or any(x is None for x in each):
        return None
    found = [chain for chains in each for chain in chains or ()]
    return found if len({chain.column for chain in found} - {None}) <= 1 else None


def _moved(step: Array, x: Array) -> Array:
    """The transition, given by its three diagonals, times the columns of ``x``."""
    ahead = jnp.pad(x, ((0, 2), (0, 0)))
    return step[0, :, None] * x + step[1, :, None] * ahead[1:-1] + step[2, :, None] * ahead[2:]


class _Series(NamedTuple):
    """The rows in the ``order`` of time, each with the transition that leads to it."""

    order: Array
    steps: Array
    h: Array
    g: Array

    @classmethod
    def of(cls, covariance: Covariance) -> Self:
        chains = cast(list[Chain], _chains(covariance))
        time = jnp.asarray(covariance.X)[:, max(chain.column or 0 for chain in chains)]
        # The barrier keeps the compiler from sorting a constant, which it does very slowly.
        order = jnp.argsort(jax.lax.optimization_barrier(time))
        dt = jnp.diff(time[order], prepend=time[order[:1]])[:, None]
        _, *parts = zip(*chains, strict=True)
        rate, speed, h, g = (jnp.hstack(x).astype(covariance.dtype) for x in parts)
        shifts = [jnp.ones_like(dt * speed), dt * speed, dt**2 / 2 * speed * jnp.roll(speed, -1)]
        return cls(order, jnp.exp(-dt * rate)[:, None] * jnp.stack(shifts, 1), h[order], g[order])

    def past(self, gains: Array, v: Array, filtering: bool) -> Array:
        """What the earlier rows add to each, through ``v`` or, in ``filtering``, its innovations."""

        def step(state: Array, row: tuple[Array, ...]) -> tuple[Array, Array]:
            transition, h, gain, value = row
            out = h @ (state := _moved(transition, state))
            return state + gain[:, None] * (value - out if filtering else value), out

        start = jnp.zeros((self.h.shape[1], v.shape[1]), v.dtype)
        out = jax.lax.scan(step, start, (self.steps, self.h, gains, v[self.order]))[1]
        return self.in_place(out)

    def in_place(self, v: Array) -> Array:
        return jnp.zeros_like(v).at[self.order].set(v, unique_indices=True)

    def factorize(self, noise: Array) -> tuple[Array, Array]:
        """The gains, in the order of time; and each row's variance given the earlier ones."""

        @jax.checkpoint
        def step(explained: Array, row: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            transition, h, g, own = row
            still = (transition[0] == 1).all() & (transition[1] == 0).all()
            explained = jax.lax.cond(
                still, lambda: explained, lambda: _moved(transition, _moved(transition, explained).T)
            )
            left = g - explained @ h
            variance = h @ left + own
            return explained + jnp.outer(left, left) / variance, (left / variance, variance)

        (n, size), rows = self.h.shape, (self.steps, self.h, self.g, noise[self.order])
        start = jnp.zeros((size, size), noise.dtype)
        if n * size**2 <= _MOST_KEPT:
            gains, variances = jax.lax.scan(step, start, rows)[1]
        else:
            index = jnp.minimum(jnp.arange(n + -n % _RUN), n - 1).reshape(-1, _RUN)
            run = jax.checkpoint(lambda state, some: jax.lax.scan(step, state, some))
            found = jax.lax.scan(run, start, jax.tree.map(lambda x: x[index], rows))[1]
            gains, variances = (x.reshape(-1, *x.shape[2:])[:n] for x in found)
        return gains, self.in_place(variances)


class _Filter(Node):
    series: _Series
    noise: Array
    gains: Array
    variances: Array

    @property
    def log_det(self) -> Array:
        return jnp.log(self.variances).sum()

    def whiten(self, v: Array) -> Array:
        return (v - self.series.past(self.gains, v, True)) * jax.lax.rsqrt(self.variances)[:, None]

    def solve(self, v: Array) -> Solution:
        white, transposed = jax.vjp(self.whiten, v)
        return Solution.direct(transposed(white)[0])

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (self.whiten(cross) ** 2).sum(0))

    def inverse_diagonal(self) -> Solution:
        slope = jax.grad(lambda noise: jnp.log(self.series.factorize(noise)[1]).sum())
        return Solution.direct(slope(self.noise))


class StateSpace(Solver):
    """Exact, where each term is a Matérn kernel of the same one input, or has few features.

    The time is the rows times the square of the states, whatever the gaps between the times. A
    Matérn term has 1 to 3 states for each task, or for all if it is shared.
    """

    is_direct = True

    @staticmethod
    def cost(covariance: Covariance) -> tuple[float, float] | None:
        """As in `Blocks`. An operation here takes far longer than one in a matrix product."""
        shapes = jax.eval_shape(lambda c: (x := _chains(c)) and [own.h for own in x], covariance)
        if shapes is None:
            return None
        n, size = len(covariance), sum(x.shape[1] for x in shapes)
        return n * (400.0 * size**2 + 1e6), (_RUN + n / _RUN) * size**2 + 5 * n * size

    def resolve(self, covariance: Covariance) -> Solver:
        if (cost := self.cost(covariance)) is None:
            raise ValueError(
                "The StateSpace solver needs terms that are each a Matérn kernel of the same one "
                "input, or have few features. Use solvers.Auto."
            )
        size = COPIES * cost[1] * covariance.dtype.itemsize
        require_bytes(size, "The StateSpace solver", "Use solvers.Auto.")
        return self

    def system(self, covariance: Covariance) -> _Filter:
        series = _Series.of(covariance)
        return _Filter(series, covariance.noise, *series.factorize(covariance.noise))

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        found = self.system(covariance)
        fit = (found.whiten(r[:, None]) ** 2).sum()
        return Estimate.direct(-(fit + found.log_det + len(r) * LOG_2PI) / 2)

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        found = self.system(covariance)
        white = jax.random.normal(key, (len(covariance), count), covariance.dtype)
        innovations = jnp.sqrt(found.variances)[:, None] * white
        return Solution.direct(innovations + found.series.past(found.gains, innovations, False))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        series = _Series.of(covariance)
        earlier, transposed = jax.vjp(lambda x: series.past(series.g, x, False), v)
        return earlier + transposed(v)[0] + covariance.variances(covariance.rows)[:, None] * v
