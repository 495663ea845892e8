"""The posterior mode of a NumPyro model, by ``SVI`` with ``AutoDelta``."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpyro import handlers
from numpyro.infer import ELBO, SVI, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density

from mthol.inference import progress
from mthol.inference.lbfgs import LBFGS
from mthol.inference.static import Arguments

# Steps in a row without a new low in the loss or in the gradient: rounding has taken over.
_PATIENCE = 50
_RECORDED_STEPS = 20_000


class Mode(NamedTuple):
    """Where the search stopped: the sites' values, the gradient's largest entry and the steps."""

    values: dict[str, Any]
    gradient: float
    steps: int
    #: That entry after each of the first steps.
    gradients: Any


class _Search(NamedTuple):
    state: Any
    steps: Array
    idle: Array
    lowest: Array
    gradient: Array
    gradients: Array


class PointLoss(ELBO):
    """The negative log density at an ``AutoDelta``'s point.

    ``Trace_ELBO`` is the same sum, but in the order of a set, which changes from one process to
    the next. That changes the last digits of a fit, and defeats JAX's cache of compiled code.
    """

    def loss_with_mutable_state(
        self, rng_key: Array, param_map: dict[str, Any], model: Any, guide: Any, *args: Any
    ) -> dict[str, Any]:
        point = handlers.substitute(handlers.seed(guide, rng_key), param_map)
        replayed = handlers.replay(model, handlers.trace(point).get_trace(*args))
        value, sites = log_density(replayed, args, {}, param_map)
        state = {name: site["value"] for name, site in sites.items() if site["type"] == "mutable"}
        return {"loss": -value, "mutable_state": state or None}


def as_params(sites: dict[str, Any]) -> dict[str, Array]:
    return {f"{name}_auto_loc": value for name, value in sites.items()}


@partial(jax.jit, static_argnames=("model", "size"))
def _search(
    model: Callable[..., None],
    arguments: Arguments,
    start: dict[str, Array],
    offsets: Callable[[Array], dict[str, Array]],
    size: int,
    tolerance: float,
    max_steps: int,
    before: _Search,
) -> tuple[dict[str, Array], _Search]:
    """Go on from ``before``, whose state is the optimiser's, or is blank before the first step."""
    args = arguments.unpack()
    guide = AutoDelta(model, init_loc_fn=init_to_value(values=start))
    optimizer = LBFGS(lambda z: as_params(offsets(z)), size)
    svi = SVI(model, guide, optimizer, PointLoss())

    def unfinished(search: _Search) -> Array:
        return (
            (search.gradient > tolerance) & (search.steps < max_steps) & (search.idle < _PATIENCE)
        )

    def advance(search: _Search) -> _Search:
        state, _ = svi.update(search.state, *args)
        best = state.optim_state
        now = jnp.stack([best.loss, jnp.abs(best.gradient).max()])
        idle = jnp.where((now < search.lowest).any(), 0, search.idle + 1)
        lowest, record = jnp.minimum(now, search.lowest), search.gradients.at[search.steps]
        return _Search(
            state, search.steps + 1, idle, lowest, now[1], record.set(now[1], mode="drop")
        )

    begun = svi.init(jax.random.key(0), *args, init_params=as_params(start))
    state = optax.tree.where(before.steps == 0, begun.optim_state, before.state)
    first = before._replace(state=begun._replace(optim_state=state))
    last = jax.lax.while_loop(unfinished, advance, first)
    return guide.median(svi.get_params(last.state)), last._replace(state=last.state.optim_state)


def find_mode(
    model: Callable[..., None],
    args: tuple[Any, ...],
    start: dict[str, Any],
    offsets: jax.tree_util.Partial,
    size: int,
    *,
    tolerance: float,
    max_steps: int,
) -> Mode:
    """Run `LBFGS` from ``start`` until no entry of the gradient exceeds ``tolerance``.

    ``offsets`` takes a vector of ``size`` entries to a change in each site's unconstrained value.
    """
    shapes = jax.eval_shape(LBFGS(offsets, size).init, as_params(start))
    blank, far = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes), np.full(2, np.inf)
    zero, record = np.zeros((), int), np.zeros(_RECORDED_STEPS)
    search = _Search(*jax.device_put((blank, zero, zero, far, far[0], record)))
    resume, steps = partial(_search, model, Arguments.of(args), start, offsets, size, tolerance), 0
    for stride in progress.strides():
        values, search = resume(min(steps + stride, max_steps), search)
        taken, steps = int(search.steps) - steps, int(search.steps)
        progress.advance(f"searching for the mode, gradient {float(search.gradient):.0e}", taken)
        if taken < stride:
            break
    values, gradients = jax.device_get((values, search.gradients))
    return Mode(values, float(search.gradient), steps, gradients[:steps])
