"""L-BFGS as an optimiser for ``SVI``.

``numpyro.optim.Minimize`` can diverge without a word on these models, and ``optax.lbfgs`` needs the
loss function for its line search, which ``SVI`` does not pass on. Here the line search runs across
updates, one evaluation each, so the model is also compiled only once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from numpyro.optim import _NumPyroOptim

from mthol.programs import program
from mthol.trees import AnyArray, T

Params = dict[str, Array]


class State(NamedTuple):
    """The best point so far, and the trial point ``position + length * direction``."""

    #: The parameters at ``z = 0``.
    origin: Params
    #: The best ``z``, with its loss and gradient. The loss is infinite before any evaluation.
    position: Array
    loss: Array
    gradient: Array
    direction: Array
    length: Array
    #: The last steps and their changes in the gradient, from which the curvature is estimated.
    memory: optax.ScaleByLBFGSState

    @property
    def trial(self) -> Array:
        return self.position + self.length * self.direction


@program()
def adopt(state: State, memory: optax.ScaleByLBFGSState) -> State:
    """Go on from ``state`` with another search's curvature, by repeating its last update."""
    size = len(memory.weights_memory)
    last = (memory.count - 2) % size
    memory = memory._replace(
        params=state.position - memory.diff_params_memory[last],
        updates=state.gradient - memory.diff_updates_memory[last],
    )
    step, memory = optax.scale_by_lbfgs(size).update(state.gradient, memory, state.position)
    return state._replace(direction=-step, memory=memory)


class LBFGS(_NumPyroOptim):
    """L-BFGS with a backtracking line search over ``z``, where ``params = start + offsets(z)``.

    ``offsets`` is linear. The nearer it is to a square root of the posterior covariance, the fewer
    the steps, and the nearer the gradient is to a distance in standard deviations. Losses within
    ``slack`` of each other are told apart by the gradient, as a noisy estimate's must be.
    """

    def __init__(
        self,
        offsets: Callable[[Array], Params],
        size: int,
        memory: int = 10,
        slack: AnyArray | float = 0.0,
    ) -> None:
        self._offsets, self._size, self._slack = offsets, size, slack
        self._curvature = optax.scale_by_lbfgs(memory_size=memory)

    def _at(self, origin: Params, z: Array) -> Params:
        return optax.apply_updates(origin, self._offsets(z))

    def init(self, params: Params) -> State:
        zero = jnp.zeros(self._size)
        infinity = jnp.full((), jnp.inf)
        return State(
            origin=params,
            position=zero,
            loss=infinity,
            gradient=zero + infinity,
            direction=zero,
            length=jnp.ones(()),
            memory=self._curvature.init(zero),
        )

    def get_params(self, state: State) -> Params:
        return self._at(state.origin, state.position)

    def eval_and_update(
        self, fn: Callable[[Params], tuple[Array, T]], state: State, **_: object
    ) -> tuple[tuple[Array, T], State]:
        with_gradient = jax.value_and_grad(lambda z: fn(self._at(state.origin, z)), has_aux=True)
        (loss, mutable_state), gradient = with_gradient(state.trial)
        return (loss, mutable_state), self._advance(state, loss, gradient)

    def _advance(self, state: State, loss: Array, gradient: Array) -> State:
        """Accept the trial point, which has this loss and gradient, or shorten the step to it."""
        first = jnp.isinf(state.loss)
        # The derivatives along the line, at the best point and at the trial.
        before, after = state.gradient @ state.direction, gradient @ state.direction
        # Armijo's condition.
        lower = loss <= state.loss + 1e-4 * state.length * before
        # Near the mode the loss is flat to rounding, but its derivative tells better from worse.
        flat = jnp.abs(loss - state.loss) <= jnp.fmax(1e-10 * (1 + jnp.abs(loss)), self._slack)
        better = jnp.where(flat, after <= -0.9 * before, lower | first)
        better &= jnp.isfinite(loss) & jnp.isfinite(after)

        def accept() -> State:
            step, memory = self._curvature.update(gradient, state.memory, state.trial)
            # Where the loss is concave, keep the old curvature and go further along the line.
            convex = first | ((after > before) & (step @ gradient > 0))
            onward = jnp.where(after < 0, 2.0, -0.5) * state.length * state.direction
            # The next pair must start here: one that spans the concave stretch could be negative.
            kept = state.memory._replace(params=state.trial, updates=gradient)
            memory = optax.tree.where(convex, memory, kept)
            direction = jnp.where(convex, -step, onward)
            return State(state.origin, state.trial, loss, gradient, direction, jnp.ones(()), memory)

        def retreat() -> State:
            secant = jnp.nan_to_num(before / (before - after))
            return state._replace(length=state.length * jnp.clip(secant, 0.1, 0.5))

        return jax.lax.cond(better, accept, retreat)
