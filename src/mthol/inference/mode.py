"""The posterior mode of a NumPyro model, by ``SVI`` with ``AutoDelta``."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from numpyro import handlers
from numpyro.infer import ELBO, SVI, init_to_value
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.util import log_density

from mthol.arrays import Floats, SiteValues
from mthol.inference import progress
from mthol.inference.first_order import FirstOrder
from mthol.inference.lbfgs import LBFGS, State
from mthol.inference.static import Arguments
from mthol.linalg.precision import full_precision
from mthol.programs import program
from mthol.trees import AnyArray

#: From the search's coordinates ``z`` to the unconstrained sites' distances from their start.
Offsets = Callable[[Array], dict[str, Array]]
# Steps in a row without a new low in the loss or in the gradient: rounding has taken over.
_PATIENCE = 50
# The gradient's size is kept for this many steps.
_RECORDED_STEPS = 20_000


class Mode(NamedTuple):
    """Where the search stopped."""

    values: SiteValues
    #: The gradient's largest entry there.
    gradient: float
    steps: int
    #: That entry after each of the first steps.
    gradients: Floats


class Method(NamedTuple):
    """What a descent is compiled for."""

    model: Callable[..., object]
    #: Samples the model's latent sites alone.
    sites: Callable[..., object]
    #: An optax optimiser, or None for L-BFGS.
    optimizer: optax.GradientTransformation | None = None
    #: The steps that L-BFGS remembers.
    memory: int = 10

    def stepper(self, offsets: Offsets, widths: AnyArray, slack: AnyArray | float = 0.0) -> LBFGS:
        def on_params(z: Array) -> dict[str, Array]:
            return as_params(offsets(z))

        if self.optimizer is None:
            return LBFGS(on_params, len(widths), self.memory, slack)
        return FirstOrder(on_params, widths, self.optimizer)


class Descent(NamedTuple):
    """The loop of `descend`."""

    state: State
    #: The model's mutable site of this name, which one evaluation hands to the next.
    record: Mapping[str, AnyArray]
    steps: AnyArray
    #: The steps since either of ``lowest`` fell.
    idle: AnyArray
    #: The lowest loss so far, and the lowest size of the gradient: its largest entry.
    lowest: AnyArray
    #: That size after each of the first steps.
    gradients: AnyArray

    @classmethod
    def start(cls, state: State, record: Mapping[str, AnyArray], recorded: int = 1) -> Self:
        zero = np.zeros((), int)
        return cls(state, record, zero, zero, np.full(2, np.inf), np.zeros(recorded))


class PointLoss(ELBO):
    """The negative log density at an ``AutoDelta``'s point.

    ``Trace_ELBO`` is the same sum, but in the order of a set, which changes from one process to
    the next. That changes the last digits of a fit, and defeats JAX's cache of compiled code.
    """

    def loss_with_mutable_state(
        self,
        rng_key: Array,
        param_map: dict[str, Array],
        model: Callable,
        guide: Callable,
        *args: object,
    ) -> dict[str, object]:
        point = handlers.substitute(handlers.seed(guide, rng_key), param_map)
        replayed = handlers.replay(model, handlers.trace(point).get_trace(*args))
        value, sites = log_density(replayed, args, {}, param_map)
        state = {name: site["value"] for name, site in sites.items() if site["type"] == "mutable"}
        return {"loss": -value, "mutable_state": state or None}


def as_params(sites: Mapping[str, AnyArray]) -> dict[str, Array]:
    """The sites under the names that ``AutoDelta`` gives their parameters."""
    return {f"{name}_auto_loc": jnp.asarray(value) for name, value in sites.items()}


@program("method")
def fresh_state(method: Method, start: SiteValues, offsets: Offsets, widths: Array) -> State:
    return method.stepper(offsets, widths).init(as_params(start))


@program("method")
@full_precision
def descend(
    method: Method,
    start: SiteValues,
    offsets: Offsets,
    widths: Array,
    arguments: Arguments,
    before: Descent,
    tolerance: float,
    until: int,
) -> tuple[SiteValues, Descent]:
    """Update until the gradient is within ``tolerance``, or the count of steps is ``until``.

    The unconstrained sites are ``start + offsets(z)``, for a vector ``z`` as long as ``widths``.
    The first result is the best point.
    """
    args = arguments.unpack()
    guide = AutoDelta(method.sites, init_loc_fn=init_to_value(values=start))
    slack = 4 * before.record.get("standard_error", 0.0)
    svi = SVI(method.sites, guide, method.stepper(offsets, widths, slack), PointLoss())
    begun = svi.init(jax.random.key(0), *args, init_params=as_params(start))
    # The start needs only the sites, which spares tracing the likelihood twice.
    svi.model = method.model

    def unfinished(now: Descent) -> Array:
        steep = (now.steps == 0) | (jnp.abs(now.state.gradient).max() > tolerance)
        return steep & (now.steps < until) & (now.idle < _PATIENCE)

    def advance(now: Descent) -> Descent:
        mutable = {"record": now.record} if now.record else None
        after, _ = svi.update(begun._replace(optim_state=now.state, mutable_state=mutable), *args)
        best = after.optim_state
        record = after.mutable_state["record"] if now.record else {}
        latest = jnp.stack([best.loss, jnp.abs(best.gradient).max()])
        idle = jnp.where((latest < now.lowest).any(), 0, now.idle + 1)
        gradients = jnp.asarray(now.gradients).at[now.steps].set(latest[1], mode="drop")
        return Descent(
            best, record, now.steps + 1, idle, jnp.minimum(latest, now.lowest), gradients
        )

    last = jax.lax.while_loop(unfinished, advance, before)
    return guide.median(svi.get_params(begun._replace(optim_state=last.state))), last


def find_mode(
    model: Callable[..., None],
    args: tuple[object, ...],
    start: SiteValues,
    offsets: jax.tree_util.Partial,
    size: int,
    *,
    tolerance: float,
    max_steps: int,
    sites: Callable[..., object] | None = None,
) -> Mode:
    """`descend` many steps at a time, as suits a cheap and exact gradient.

    For a costly or noisy one, `mthol.inference.search` judges each step. ``sites`` is as in
    `Method`.
    """
    method = Method(model, sites or model)
    widths = np.ones(size)
    state = fresh_state(method, start, offsets, widths)
    now = jax.device_put(Descent.start(state, record={}, recorded=_RECORDED_STEPS))
    resume = partial(descend, method, start, offsets, widths, Arguments.of(args))
    steps = 0
    for stride in progress.strides():
        values, now = resume(now, tolerance, min(steps + stride, max_steps))
        taken = int(now.steps) - steps
        steps += taken
        gradient = float(np.abs(np.asarray(now.state.gradient)).max())
        progress.advance(f"searching for the mode, gradient {gradient:.0e}", taken)
        if taken < stride:
            break
    return Mode(jax.device_get(values), gradient, steps, np.asarray(now.gradients)[:steps])
