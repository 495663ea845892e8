"""The exact solver for Matérn terms in one input: a Kalman filter over short runs of rows.

It is a block Cholesky factorisation in the order of time. Its state is what the rows so far explain
of the `Chain`'s covariance, so a step needs no process noise (Foreman-Mackey et al., 2017).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Self, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from mthol.gp.covariance.matrix import Covariance
from mthol.gp.covariance.splitting import blocks_of
from mthol.gp.solvers.base import Solver
from mthol.kernels.base import Chain
from mthol.linalg.cg import Solution
from mthol.linalg.estimate import LOG_2PI, Estimate
from mthol.linalg.sparse import SparseRows
from mthol.linalg.woodbury import BlockDiagonal
from mthol.memory import COPIES, require_bytes
from mthol.trees import Node

# Rows in one step: enough that its time goes into matrix products.
_RUN = 48


def _chains(covariance: Covariance) -> list[Chain] | None:
    each = [term.chains(covariance.rows) for term in covariance.terms]
    if isinstance(covariance.X, SparseRows) or any(x is None for x in each):
        return None
    found = [chain for chains in each for chain in chains or ()]
    return found if len({chain.column for chain in found} - {None}) <= 1 else None


def _moved(step: Array, x: Array) -> Array:
    """A transition, given by its three diagonals, times vectors along the last axis."""
    return sum((step[k] * jnp.roll(x, -k, -1) for k in (1, 2)), step[0] * x)


class _Series(NamedTuple):
    """Runs of rows in the order of time, each with its own covariance and the ``step`` across it.

    ``h`` reads each row from the state before its run, and ``g`` carries it to the state after.
    """

    runs: BlockDiagonal
    step: Array
    h: Array
    g: Array

    @classmethod
    def of(cls, covariance: Covariance) -> Self:
        chains, n = cast(list[Chain], _chains(covariance)), len(covariance)
        _, *parts = zip(*chains, strict=True)
        rate, speed, h, g = (jnp.hstack(x).astype(covariance.dtype) for x in parts)

        def transition(dt: Array) -> Array:
            shift = dt[..., None] * speed
            powers = jnp.stack([jnp.ones_like(shift), shift, shift * jnp.roll(shift, -1, -1) / 2])
            return jnp.exp(-dt[..., None] * rate) * powers

        time = jnp.asarray(covariance.X)[:, max(chain.column or 0 for chain in chains)]
        # The barrier keeps the compiler from sorting a constant, which it does very slowly.
        order, extra = jnp.argsort(jax.lax.optimization_barrier(time)), -n % _RUN
        time = jnp.pad(time[order], (0, extra), "edge").reshape(-1, _RUN)
        rows = jnp.pad(order, (0, extra), constant_values=n).reshape(-1, _RUN)
        h, g = (x.at[rows].get(mode="fill", fill_value=0) for x in (h, g))
        end = time[:, -1:]
        begin = jnp.vstack([time[:1, :1], end[:-1]])
        ahead = transition(time - begin) * h
        h = sum((jnp.roll(ahead[k], k, -1) for k in (1, 2)), ahead[0])
        runs = blocks_of(
            lambda j: covariance.entries(*[covariance.at(j)] * 2), rows, jnp.zeros(n, g.dtype)
        )
        return cls(
            runs, transition(end - begin).swapaxes(0, 1), h, _moved(transition(end - time), g)
        )

    def swept(self, update: Callable[..., tuple[Array, Array]], v: Array, *each: Array) -> Array:
        """``update(past, own, *each)`` gives a run's result, and what it adds to the state.

        ``own`` is the run's rows of ``v``, and ``past`` what the earlier runs' state says of them.
        """

        def visit(state: Array, run: tuple[Array, ...]) -> tuple[Array, Array]:
            step, h, *rest = run
            out, added = update(h @ state.T, *rest)
            return _moved(step, state) + added, out

        rows, start = self.runs.rows, jnp.zeros((v.shape[1], self.h.shape[-1]), v.dtype)
        own = v.at[rows].get(mode="fill", fill_value=0)
        out = jax.lax.scan(visit, start, (self.step, self.h, own, *each))[1]
        return jnp.zeros_like(v).at[rows].set(out, mode="drop")

    def factorize(self, noise: Array) -> "_Filter":
        def visit(explained: Array, run: tuple[Array, ...]) -> tuple[Array, tuple[Array, Array]]:
            step, h, g, block = run
            seen = h @ explained
            root = jnp.linalg.cholesky(block - seen @ h.T)
            gains = solve_triangular(root, g - _moved(step, seen), lower=True)
            return _moved(step, _moved(step, explained).T) + gains.T @ gains, (root, gains)

        start = jnp.zeros((self.h.shape[-1],) * 2, noise.dtype)
        runs = self.step, self.h, self.g, self.runs.plus(noise).blocks
        return _Filter(self, noise, *jax.lax.scan(visit, start, runs)[1])


class _Filter(Node):
    series: _Series
    noise: Array
    roots: Array
    gains: Array

    @property
    def log_det(self) -> Array:
        return 2 * jnp.log(jnp.diagonal(self.roots, axis1=1, axis2=2)).sum()

    def whiten(self, v: Array) -> Array:
        def update(past: Array, own: Array, root: Array, gains: Array) -> tuple[Array, Array]:
            white = solve_triangular(root, own - past, lower=True)
            return white, white.T @ gains

        return self.series.swept(update, v, self.roots, self.gains)

    def color(self, white: Array) -> Array:
        def update(past: Array, own: Array, root: Array, gains: Array) -> tuple[Array, Array]:
            return past + root @ own, own.T @ gains

        return self.series.swept(update, white, self.roots, self.gains)

    def solve(self, v: Array) -> Solution:
        white, transposed = jax.vjp(self.whiten, v)
        return Solution.direct(transposed(white)[0])

    def remaining(self, cross: Array, prior: Array) -> Solution:
        return Solution.direct(prior - (self.whiten(cross) ** 2).sum(0))

    def inverse_diagonal(self) -> Solution:
        return Solution.direct(jax.grad(lambda x: self.series.factorize(x).log_det)(self.noise))


class StateSpace(Solver):
    """Exact, where each term is a Matérn kernel of the same one input, or has few features.

    The time is the rows times the square of the states, whatever the gaps between the times. A
    Matérn term has 1 to 3 states for each task, or for all if it is shared.
    """

    is_direct = True

    @staticmethod
    def cost(covariance: Covariance) -> tuple[float, float] | None:
        """As in `Blocks`."""
        shapes = jax.eval_shape(lambda c: (x := _chains(c)) and [own.h for own in x], covariance)
        if shapes is None:
            return None
        n, size = len(covariance), sum(x.shape[1] for x in shapes)
        return n * (30.0 * size**2 + 1e4 * size + 1e5), n * (size**2 / _RUN + 4 * size)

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
        return _Series.of(covariance).factorize(covariance.noise)

    def estimate(self, covariance: Covariance, r: Array) -> Estimate:
        found = self.system(covariance)
        fit = (found.whiten(r[:, None]) ** 2).sum()
        return Estimate.direct(-(fit + found.log_det + len(r) * LOG_2PI) / 2)

    def sample(self, covariance: Covariance, key: Array, count: int) -> Solution:
        white = jax.random.normal(key, (len(covariance), count), covariance.dtype)
        return Solution.direct(self.system(covariance).color(white))

    def signal(self, covariance: Covariance, v: Array) -> Array:
        series = _Series.of(covariance)
        earlier = partial(series.swept, lambda past, own, g: (past, own.T @ g))
        found, transposed = jax.vjp(lambda x: earlier(x, series.g), v)
        return found + transposed(v)[0] + series.runs @ v
