"""The search for the mode of a costly model: `descend`, judged one step at a time.

The gradient may be stochastic, so the search is judged by gradients alone: it ends when the gain
along its last steps is negligible and the gradient is within its standard error of 0.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from mthol.arrays import Floats
from mthol.inference.checkpoint import Checkpoint
from mthol.inference.lbfgs import State, adopt
from mthol.inference.mode import Descent, Method, Sites, descend, fresh_state
from mthol.inference.progress import QUIET_SECONDS
from mthol.inference.static import Arguments
from mthol.trees import AnyArray

Record = dict[str, np.ndarray]
_MEMORY = 100
_WINDOW, _STOCHASTIC_WINDOW, _FIRST_ORDER_WINDOW = 6, 3, 20
# Nats over a window, and the gradient in guessed posterior standard deviations, that count as 0.
_GAIN, _GAIN_PER_ROW, _GRADIENT = 0.01, 1e-5, 0.3
_STALLED_STEPS = 30


class Model(NamedTuple):
    """A NumPyro model, and a function that samples its latent sites alone.

    ``arguments(n)`` are theirs: for a ``noisy`` estimate, with its ``n``-th set of random probes.
    ``record`` starts the model's mutable site, which has a ``standard_error`` and a ``status``.
    L-BFGS moves no site by more than ``longest_move`` at once.
    """

    function: Callable[..., object]
    sites: Callable[..., object]
    arguments: Callable[[int], tuple[object, ...]]
    record: Record
    noisy: bool
    rows: float
    longest_move: float


class Start(NamedTuple):
    """Candidate values of the sample sites, and a guess at each site's posterior spread.

    ``memory`` is the curvature that L-BFGS found on a smaller problem with the same sites. The
    moves of a site that has one of the ``frames`` are multiplied by it, from the right.
    """

    points: list[Sites]
    widths: dict[str, Floats | float]
    memory: optax.OptState | None = None
    frames: Sites | None = None


class Search(NamedTuple):
    """How to search. ``optimizer`` is an optax one, or None for L-BFGS.

    ``looseness`` widens the test of convergence, for a search whose result only starts another.
    ``last`` is where an earlier fit ended. The search breaks off at a point that is ``too_far``.
    """

    optimizer: optax.GradientTransformation | None = None
    max_steps: int = 1000
    progress: bool = False
    checkpoint: Checkpoint = Checkpoint()
    looseness: float = 1.0
    max_seconds: float = np.inf
    last: Sites | None = None
    too_far: Callable[[Sites], bool] | None = None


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
    memory: optax.OptState
    loss: float

    def then(self, later: "Found") -> "Found":
        """This search and one that went on from its end, as one."""
        return later._replace(
            seconds=np.append(self.seconds, self.seconds[-1] + later.seconds),
            gradients=np.append(self.gradients, later.gradients),
            route={name: np.concatenate([x, later.route[name]]) for name, x in self.route.items()},
        )


def _offsets(origin: Sites, widths: Array, frames: Sites, z: Array) -> dict[str, Array]:
    moves = ravel_pytree(origin)[1](widths * z)
    return moves | {name: moves[name] @ frame for name, frame in frames.items()}


def _rms(x: AnyArray) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _steps_left(path: Path, window: int, enough: float) -> float:
    """A guess, from the rate at which the gain has been falling."""
    done = len(path.seconds)
    first, last = Path(*(x[: window + 1] for x in path)).gain(window), path.gain(window)
    if done <= 2 * window or not enough < last < first:
        return window if last <= enough else max(50 - done, done)
    return (done - window) * np.log(last / enough) / np.log(first / last)


class _Progress(NamedTuple):
    """What a checkpoint holds. ``record`` is of the last evaluation, and ``status`` of the best."""

    state: State
    record: Record
    path: Path
    status: np.ndarray | int
    converged: bool


class Objective:
    """The loss over ``z``: the sample sites less the first start, in their guessed spreads."""

    def __init__(self, model: Model, start: Start, search: Search) -> None:
        self.model, self.arguments = model, Arguments.of(model.arguments(0))
        self.origin, self.optimizer = start.points[0], search.optimizer
        # The order in which JAX flattens a dict.
        self.order = sorted(origin := self.origin)
        self.widths = self.flat({k: np.full(np.shape(origin[k]), start.widths[k]) for k in origin})
        self.method = Method(model.function, model.sites, search.optimizer, _MEMORY)
        self.frames = start.frames or {}
        self.offsets = jax.tree_util.Partial(_offsets, origin, self.widths, self.frames)
        self.setting = self.method, origin, self.offsets, self.widths
        self.fresh = jax.device_get(fresh_state(*self.setting))

    def flat(self, sites: dict[str, Floats]) -> Floats:
        return np.concatenate([np.ravel(sites[name]) for name in self.order])

    def named(self, z: AnyArray) -> dict[str, Floats]:
        origin, values = self.origin, np.asarray(self.widths * z)
        ends = np.cumsum([np.size(origin[k]) for k in self.order])
        parts = zip(self.order, np.split(values, ends[:-1], -1), strict=True)
        moves = {k: part.reshape(z.shape[:-1] + np.shape(origin[k])) for k, part in parts}
        moves |= {name: moves[name] @ frame for name, frame in self.frames.items()}
        return {name: origin[name] + move for name, move in moves.items()}

    def step(self, state: State, record: Record, probes: int = 0) -> tuple[State, Record]:
        """Evaluate the trial point, with the model's own probes or with another set."""
        other = probes and self.model.noisy
        arguments = Arguments.of(self.model.arguments(probes)) if other else self.arguments
        return jax.device_get(
            descend(*self.setting, arguments, Descent.start(state, record), 0.0, 1)[1][:2]
        )

    def best_start(self, start: Start, record: Record) -> tuple[State, Record]:
        places = [(self.flat(x) - self.flat(self.origin)) / self.widths for x in start.points]
        tried = [self.step(self.fresh._replace(position=z), record) for z in places]
        state, record = min(tried, key=lambda found: found[0].loss)
        if start.memory is not None and start.memory.count > 1:
            state = jax.device_get(adopt(state, start.memory))
        if not np.isfinite(state.loss):
            raise FloatingPointError(
                "The likelihood is not finite where the search starts. Check that the kernel is "
                "positive definite, and that its values and their gradients are finite."
            )
        return state, record

    def advance(self, before: _Progress, longest: float, begin: float) -> _Progress:
        """One step, in which L-BFGS moves no site by more than ``longest``."""
        state, lbfgs = before.state, self.optimizer is None
        if lbfgs and longest < np.inf:
            reach = np.abs(self.widths * state.direction).max() / longest
            state = state._replace(length=state.length.clip(max=1 / max(reach, 1e-12)))
        # Fixed probes keep L-BFGS's gradients consistent; fresh ones keep the others' unbiased.
        state, record = self.step(state, before.record, 0 if lbfgs else len(before.path.seconds))
        moved = (state.position != before.state.position).any()
        path = before.path.plus(state, time.monotonic() - begin)
        return _Progress(state, record, path, record["status"] if moved else before.status, False)


class _Stopping:
    """The test of convergence. ``quiet`` counts the steps in a row with a negligible gain.

    An ``informed`` search began with an easier one's curvature, so its forecasts can be trusted.
    """

    def __init__(self, objective: Objective, least_gain: float, informed: bool) -> None:
        stochastic = objective.model.noisy
        self.objective, self.stochastic, self.least_gain = objective, stochastic, least_gain
        self.informed = informed and stochastic
        self.lbfgs, self.quiet, self.checked = objective.optimizer is None, 0, 0
        window = _STOCHASTIC_WINDOW if stochastic else _WINDOW
        self.window = window if self.lbfgs else _FIRST_ORDER_WINDOW

    def negligible_gain(self, now: _Progress) -> float:
        return max(self.least_gain, np.nan_to_num(now.record["standard_error"]) / 2)

    def _within_noise(self, now: _Progress) -> bool:
        """Whether the last step's gain, and what L-BFGS expects of the next, are both noise."""
        state, noise = now.state, np.nan_to_num(now.record["standard_error"])
        gains = now.path.gain(1), float(-state.gradient @ state.direction / 2)
        return bool(min(gains) > 0 and max(gains) < noise)

    def has_converged(self, now: _Progress) -> bool:
        done, window, gradient = len(now.path.seconds), self.window, now.state.gradient
        if self.informed and self._within_noise(now):
            return True
        flat = done > window and abs(now.path.gain(window)) < self.negligible_gain(now)
        self.quiet = self.quiet + 1 if flat else 0
        if flat and not self.lbfgs:
            recent = now.path.gradients[-window:]
            error = _rms(recent.std(0)) / window**0.5 if self.stochastic else 0.0
            return _rms(recent.mean(0)) < max(_GRADIENT, 2 * error)
        small = flat and _rms(gradient) < _GRADIENT
        if small or not (flat and self.stochastic and done >= self.checked + window):
            return small
        # Other probes at the same point show how much of the gradient is noise.
        self.checked, here = done, self.objective.fresh._replace(position=now.state.position)
        other, _ = self.objective.step(here, now.record, done)
        return _rms(gradient) < 2 * _rms(other.gradient - gradient)


def _begin(objective: Objective, start: Start, load: Callable) -> _Progress:
    """The checkpoint's progress, or else the first evaluation."""
    begin, none = time.monotonic(), np.zeros((0, len(objective.widths)))
    empty = _Progress(
        objective.fresh, objective.model.record, Path(none, none, np.zeros(0)), 0, False
    )
    if saved := load(empty):
        return saved
    state, record = objective.best_start(start, empty.record)
    path = empty.path.plus(state, time.monotonic() - begin)
    return _Progress(state, record, path, record["status"], False)


def search_mode(model: Model, start: Start, search: Search, stage: str = "mode") -> Found:
    """Search from the best of the starting points, or resume ``stage`` from the checkpoint."""
    if not start.points[0]:
        return Found({}, True, 0, np.zeros(1), np.zeros(1), {}, None, 0.0)
    objective, noisy = Objective(model, start, search), model.noisy
    least_gain = search.looseness * max(_GAIN, _GAIN_PER_ROW * model.rows)
    stop = _Stopping(objective, least_gain, start.memory is not None)
    now = _begin(objective, start, partial(search.checkpoint.load, stage))
    begin, done = time.monotonic() - now.path.seconds[-1], len(now.path.seconds)
    shown = {"delay": QUIET_SECONDS, "disable": not search.progress, "mininterval": 1}
    with tqdm(desc="MAP", initial=done, total=search.max_steps, **shown) as bar:
        while not now.converged and done < search.max_steps:
            if done > 1 and search.too_far and search.too_far(objective.named(now.state.position)):
                break
            now, done = objective.advance(now, model.longest_move, begin), done + 1
            now = now._replace(converged=stop.has_converged(now))
            if not now.converged and search.checkpoint.is_due(stage):
                search.checkpoint.save(stage, now)
            left = int(_steps_left(now.path, stop.window, stop.negligible_gain(now))) + 1
            bar.total = done if now.converged else min(search.max_steps, done + left)
            bar.update()
            stalled = stop.lbfgs and stop.quiet > _STALLED_STEPS
            if stalled or now.path.seconds[-1] > search.max_seconds:
                break
    search.checkpoint.save(stage, now)
    state, _, path, status, converged = now
    averaged = converged and noisy and not stop.lbfgs
    end = objective.named(path.positions[-stop.window :].mean(0) if averaged else state.position)
    sizes, route = np.abs(path.gradients).max(1), objective.named(path.positions)
    return Found(
        end,
        bool(converged),
        int(status),
        path.seconds,
        sizes,
        route,
        state.memory,
        float(state.loss),
    )
