"""The mode of the GP's hyperparameters, by ``SVI`` with ``AutoDelta``, one step at a time.

The gradient may be stochastic, so the search is judged by gradients alone: it ends when the gain
along its last steps is negligible and the gradient is within its standard error of 0.
"""

import time
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.infer import SVI, init_to_value
from numpyro.infer.autoguide import AutoDelta
from tqdm import tqdm

from mthol.gp.pcg import PCG
from mthol.gp.solver import Solver
from mthol.inference.checkpoint import Checkpoint
from mthol.inference.first_order import FirstOrder
from mthol.inference.gaussian import Floats
from mthol.inference.gp_start import Start
from mthol.inference.lbfgs import LBFGS, State
from mthol.inference.mode import PointLoss, as_params
from mthol.inference.static import Arguments
from mthol.linalg.precision import full_precision
from mthol.models.gp import GPPrior, GPRows, empty_record, gp_model, hyperparameters

_MEMORY = 100
_WINDOW, _STOCHASTIC_WINDOW, _FIRST_ORDER_WINDOW = 6, 3, 20
# Nats over a window, and the gradient in guessed posterior standard deviations, that count as 0.
_GAIN, _GAIN_PER_ROW, _GRADIENT = 0.01, 1e-5, 0.3
_STALLED_STEPS = 30
# In any log hyperparameter. A wild trial can cost PCG a thousand iterations, and at an enormous
# signal the approximations for two classes break down.
_LONGEST_PCG_MOVE, _LONGEST_CLASSES_MOVE = 0.7, 3.0
_QUIET_SECONDS = 15


class Search(NamedTuple):
    """How to search. ``optimizer`` is an optax one, or None for L-BFGS.

    ``looseness`` widens the test of convergence, for a search whose result only starts another.
    """

    optimizer: Any = None
    max_steps: int = 1000
    progress: bool = False
    checkpoint: Checkpoint = Checkpoint()
    looseness: float = 1.0
    max_seconds: float = np.inf


class Path(NamedTuple):
    """After each evaluation: the best point, its gradient, and the seconds since the start."""

    positions: Floats
    gradients: Floats
    seconds: Floats

    def plus(self, state: State, seconds: float) -> "Path":
        last = state.position, state.gradient, seconds
        return Path(*(np.concatenate([old, [new]]) for old, new in zip(self, last, strict=True)))

    def gain(self, window: int) -> float:
        """The fall in the loss over the last steps, by the trapezoid rule on its gradient."""
        z, g = self.positions[-window - 1 :], self.gradients[-window - 1 :]
        return float(-np.sum(np.diff(z, axis=0) * (g[1:] + g[:-1])) / 2)


class Found(NamedTuple):
    """Where a search ended, the worst solver status there, and its best point at each step."""

    latent: dict[str, Floats]
    converged: bool
    status: int
    seconds: Floats
    #: The largest entry of the gradient at each step.
    gradients: Floats
    route: dict[str, Floats]
    memory: Any


def _optimizer(start: dict[str, Any], widths: Any, optimizer: Any, slack: Any) -> LBFGS:
    unravel = ravel_pytree(as_params(start))[1]

    def offsets(z: Array) -> Any:
        return unravel(widths * z)

    if optimizer is None:
        return LBFGS(offsets, len(widths), _MEMORY, slack)
    return FirstOrder(offsets, widths, optimizer)


@partial(jax.jit, static_argnames="optimizer")
@full_precision
def _step(
    arguments: Arguments, start: Any, widths: Array, optimizer: Any, state: State, record: Any
) -> tuple[State, Any]:
    data, prior, solver = arguments.unpack()

    def latent_sites(*_: Any) -> None:
        hyperparameters(prior, data.link is None)

    guide = AutoDelta(latent_sites, init_loc_fn=init_to_value(values=start))
    slack = 4 * record["standard_error"]
    svi = SVI(gp_model, guide, _optimizer(start, widths, optimizer, slack), PointLoss())
    args = data, prior, solver, True
    begun = svi.init(jax.random.key(0), *args, init_params=as_params(start))
    after, _ = svi.update(
        begun._replace(optim_state=state, mutable_state={"record": record}), *args
    )
    return after.optim_state, after.mutable_state["record"]


@partial(jax.jit, static_argnames="with_noise")
def _sites(prior: Arguments, latent: dict[str, Any], with_noise: bool) -> dict[str, Array]:
    return handlers.substitute(hyperparameters, latent)(prior.unpack(), with_noise)


def sites_at(data: GPRows, prior: GPPrior, latent: dict[str, Any]) -> dict[str, Floats]:
    """The hyperparameters at these values of the sample sites."""
    return jax.device_get(_sites(Arguments.of(prior), latent, data.link is None))


def _rms(x: Any) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _steps_left(path: Path, window: int, enough: float) -> float:
    """A guess, from the rate at which the gain has been falling."""
    done = len(path.seconds)
    first, last = Path(*(x[: window + 1] for x in path)).gain(window), path.gain(window)
    if done <= 2 * window or not enough < last < first:
        return window if last <= enough else max(50 - done, done)
    return (done - window) * np.log(last / enough) / np.log(first / last)


def find_gp_mode(
    data: GPRows, prior: GPPrior, solver: Solver, start: Start, search: Search, stage: str = "mode"
) -> Found:
    """Search from the best of the starting points, or resume ``stage`` from the checkpoint."""
    origin, optimizer = start.points[0], search.optimizer
    # The order in which JAX flattens the guide's parameters.
    order = sorted(origin, key=lambda name: f"{name}_auto_loc")
    flat = [np.concatenate([np.ravel(point[name]) for name in order]) for point in start.points]
    widths = np.concatenate([np.full(np.shape(origin[k]), start.widths[k]).ravel() for k in order])
    fresh = jax.device_get(_optimizer(origin, widths, optimizer, 0.0).init(as_params(origin)))
    rows, stochastic = Arguments.of((data, prior, solver)), isinstance(solver, PCG)

    def evaluate(state: State, record: Any, number: int = 0) -> tuple[State, Any]:
        arguments = rows
        if number and isinstance(solver, PCG):
            data, prior, _ = rows.unpack()
            arguments = Arguments.of(
                (data, prior, solver._replace(key=jax.random.fold_in(solver.key, number)))
            )
        return jax.device_get(_step(arguments, origin, widths, optimizer, state, record))

    def named(z: Floats) -> dict[str, Floats]:
        ends = np.cumsum([np.size(origin[k]) for k in order])
        parts = zip(order, np.split(flat[0] + widths * z, ends[:-1], -1), strict=True)
        return {k: part.reshape(z.shape[:-1] + np.shape(origin[k])) for k, part in parts}

    begin = time.monotonic()
    none = np.zeros((0, len(widths)))
    like = fresh, empty_record(data), Path(none, none, np.zeros(0)), 0, False
    if saved := search.checkpoint.load(stage, like):
        state, record, path, status, converged = saved
        begin -= path.seconds[-1]
    else:
        tried = [evaluate(fresh._replace(position=(z - flat[0]) / widths), like[1]) for z in flat]
        state, record = min(tried, key=lambda found: found[0].loss)
        if start.memory is not None and start.memory.count > 1:
            adopt = jax.jit(_optimizer(origin, widths, None, 0.0).adopt)
            state = jax.device_get(adopt(state, start.memory))
        if not np.isfinite(state.loss):
            raise FloatingPointError(
                "The likelihood is not finite where the search starts. Check that the kernel is "
                "positive definite, and that its values and their gradients are finite."
            )
        path = like[2].plus(state, time.monotonic() - begin)
        status, converged = record["status"], False

    window = _STOCHASTIC_WINDOW if stochastic else _WINDOW
    window = window if optimizer is None else _FIRST_ORDER_WINDOW
    rows_counted = len(data.y) if data.weight is None else data.weight.sum()
    least_gain = search.looseness * max(_GAIN, _GAIN_PER_ROW * rows_counted)
    quiet, checked = 0, 0
    bar = tqdm(
        desc="MAP",
        initial=len(path.seconds),
        total=search.max_steps,
        delay=_QUIET_SECONDS,
        disable=not search.progress,
        mininterval=1,
    )
    with bar:
        while not converged and len(path.seconds) < search.max_steps:
            before = state.position
            if (stochastic or data.link is not None) and optimizer is None:
                longest = _LONGEST_PCG_MOVE if stochastic else _LONGEST_CLASSES_MOVE
                reach = np.abs(widths * state.direction).max() / longest
                state = state._replace(length=np.minimum(state.length, 1 / max(reach, 1e-12)))
            # Fixed probes keep L-BFGS's gradients consistent; fresh ones keep the others' unbiased.
            state, record = evaluate(state, record, 0 if optimizer is None else len(path.seconds))
            path = path.plus(state, time.monotonic() - begin)
            status = record["status"] if (state.position != before).any() else status
            enough = max(least_gain, np.nan_to_num(record["standard_error"]) / 2)
            done = len(path.seconds)
            quiet = quiet + 1 if done > window and abs(path.gain(window)) < enough else 0
            if quiet and optimizer is not None:
                recent = path.gradients[-window:]
                error = _rms(recent.std(0)) / window**0.5 if stochastic else 0.0
                converged = _rms(recent.mean(0)) < max(_GRADIENT, 2 * error)
            elif quiet:
                converged = _rms(state.gradient) < _GRADIENT
                if stochastic and not converged and done >= checked + window:
                    checked = done
                    other, _ = evaluate(fresh._replace(position=state.position), record, done)
                    converged = _rms(state.gradient) < 2 * _rms(other.gradient - state.gradient)
            if not converged and search.checkpoint.is_due(stage):
                search.checkpoint.save(stage, (state, record, path, status, converged))
            left = 0 if converged else int(_steps_left(path, window, enough)) + 1
            bar.total = min(search.max_steps, done + left)
            bar.update()
            if (optimizer is None and quiet > _STALLED_STEPS) or path.seconds[
                -1
            ] > search.max_seconds:
                break
    search.checkpoint.save(stage, (state, record, path, status, converged))
    averaged = converged and optimizer is not None and stochastic
    end = path.positions[-window:].mean(0) if averaged else state.position
    sizes, route = np.abs(path.gradients).max(1), named(path.positions)
    return Found(named(end), bool(converged), int(status), path.seconds, sizes, route, state.memory)
