"""An optax optimiser for ``SVI``, with the state and the coordinates of `LBFGS`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from mthol.inference.lbfgs import LBFGS, Params, State
from mthol.trees import AnyArray


class FirstOrder(LBFGS):
    """Take every step that ``optimizer`` proposes, and halve one that ends where nothing is finite.

    The optimiser sees the parameters' own units: ``widths`` times those of ``z``.
    """

    def __init__(
        self,
        offsets: Callable[[Array], Params],
        widths: AnyArray,
        optimizer: optax.GradientTransformation,
    ) -> None:
        super().__init__(offsets, len(widths))
        self._widths, self._curvature = widths, optimizer

    def _advance(self, state: State, loss: Array, gradient: Array) -> State:
        widths = self._widths
        step, memory = self._curvature.update(gradient / widths, state.memory, state.trial * widths)
        moved = State(
            state.origin, state.trial, loss, gradient, step / widths, jnp.ones(()), memory
        )
        finite = jnp.isfinite(loss) & jnp.isfinite(gradient).all()
        return jax.lax.cond(finite, lambda: moved, lambda: state._replace(length=state.length / 2))
