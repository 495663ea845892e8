"""The search for the mode of a costly model: `descend`, judged one step at a time.

The gradient may be stochastic, so the search is judged by gradients alone: it ends when the gain
along its last steps is negligible and the gradient is within its standard error of 0.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from tqdm import tqdm

from mthol.arrays import Floats, SiteValues
from mthol.inference.checkpoint import Checkpoint
from mthol.inference.lbfgs import State, adopt
from mthol.inference.mode import Descent, Method, descend, fresh_state
from mthol.inference.progress import QUIET_SECONDS
from mthol.inference.static import Arguments
from mthol.trees import AnyArray

Record = dict[str, np.ndarray]
#: A guess at each sample site's posterior spread.
Widths = dict[str, Floats | float]
_MEMORY = 100
_WINDOW, _STOCHASTIC_WINDOW, _FIRST_ORDER_WINDOW = 6, 3, 20
# Nats over a window, and the gradient in guessed posterior standard deviations, that count as 0.
_GAIN, _GAIN_PER_ROW, _GRADIENT = 0.01, 1e-5, 0.3
_STALLED_STEPS = 30


class SearchModel(NamedTuple):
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

    points: list[SiteValues]
    widths: Widths
    memory: optax.OptState | None = None
    frames: SiteValues | None = None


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
    last: SiteValues | None = None
    too_far: Callable[[SiteValues], bool] | None = None


class Trajectory(NamedTuple):
    """After each evaluation: the best point, and its gradient."""

    positions: Floats
    gradients: Floats

    @property
    def steps(self) -> int:
        return len(self.positions)

    def plus(self, state: State) -> "Trajectory":
        last = state.position, state.gradient
        return Trajectory(
            *(np.concatenate([old, [new]]) for old, new in zip(self, last, strict=True))
        )

    def gain(self, window: int) -> float:
        """The fall in the loss over the last steps, by the trapezoid rule on its gradient."""
        z, g = self.positions[-window - 1 :], self.gradients[-window - 1 :]
        return float(-np.sum(np.diff(z, axis=0) * (g[1:] + g[:-1])) / 2)


class SearchResult(NamedTuple):
    """Where a search ended."""

    #: The values of the sample sites.
    latent: SiteValues
    converged: bool
    #: The solver's `Status` there.
    status: int
    #: The largest entry of the gradient at each step.
    gradients: Floats
    #: The curvature that L-BFGS learned.
    memory: optax.OptState
    loss: float

    @classmethod
    def at(cls, latent: SiteValues) -> "SearchResult":
        """A point that took no search."""
        return cls(latent, True, 0, np.zeros(1), None, 0.0)

    @property
    def steps(self) -> int:
        return len(self.gradients)

    def then(self, later: "SearchResult") -> "SearchResult":
        """This search and one that went on from its end, as one."""
        return later._replace(gradients=np.append(self.gradients, later.gradients))


def _offsets(origin: SiteValues, widths: Array, frames: SiteValues, z: Array) -> dict[str, Array]:
    moves = ravel_pytree(origin)[1](widths * z)
    return moves | {name: moves[name] @ frame for name, frame in frames.items()}


def _rms(x: AnyArray) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _steps_left(path: Trajectory, window: int, enough: float) -> float:
    """A guess, from the rate at which the gain has been falling."""
    done = path.steps
    first, last = Trajectory(*(x[: window + 1] for x in path)).gain(window), path.gain(window)
    if done <= 2 * window or not enough < last < first:
        return window if last <= enough else max(50 - done, done)
    return (done - window) * np.log(last / enough) / np.log(first / last)


class SearchProgress(NamedTuple):
    """What a checkpoint holds. ``record`` is of the last evaluation, and ``status`` of the best."""

    state: State
    record: Record
    path: Trajectory
    status: np.ndarray | int
    converged: bool


class Objective:
    """The loss over ``z``: the sample sites less the first start, in their guessed spreads."""

    def __init__(self, model: SearchModel, start: Start, search: Search) -> None:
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

    def advance(self, before: SearchProgress) -> SearchProgress:
        """One step, in which L-BFGS moves no site by more than the model's ``longest_move``."""
        state, lbfgs = before.state, self.optimizer is None
        longest = self.model.longest_move
        if lbfgs and longest < np.inf:
            reach = np.abs(self.widths * state.direction).max() / longest
            state = state._replace(length=state.length.clip(max=1 / max(reach, 1e-12)))
        # Fixed probes keep L-BFGS's gradients consistent; fresh ones keep the others' unbiased.
        state, record = self.step(state, before.record, 0 if lbfgs else before.path.steps)
        moved = (state.position != before.state.position).any()
        path = before.path.plus(state)
        return SearchProgress(
            state, record, path, record["status"] if moved else before.status, False
        )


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

    def negligible_gain(self, now: SearchProgress) -> float:
        return max(self.least_gain, np.nan_to_num(now.record["standard_error"]) / 2)

    def _within_noise(self, now: SearchProgress) -> bool:
        """Whether the last step's gain, and what L-BFGS expects of the next, are both noise."""
        state, noise = now.state, np.nan_to_num(now.record["standard_error"])
        gains = now.path.gain(1), float(-state.gradient @ state.direction / 2)
        return bool(min(gains) > 0 and max(gains) < noise)

    def has_converged(self, now: SearchProgress) -> bool:
        done, window, gradient = now.path.steps, self.window, now.state.gradient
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


def _begin(objective: Objective, start: Start, load: Callable) -> SearchProgress:
    """The checkpoint's progress, or else the first evaluation."""
    no_steps = np.zeros((0, len(objective.widths)))
    path = Trajectory(no_steps, no_steps)
    blank = SearchProgress(objective.fresh, objective.model.record, path, 0, False)
    if saved := load(blank):
        return saved
    state, record = objective.best_start(start, blank.record)
    return SearchProgress(state, record, path.plus(state), record["status"], False)


class SteppedSearch:
    """A search in hand. ``now`` is its progress, from the checkpoint's ``stage`` if it has one."""

    def __init__(self, model: SearchModel, start: Start, search: Search, stage: str) -> None:
        self.objective = Objective(model, start, search)
        least_gain = search.looseness * max(_GAIN, _GAIN_PER_ROW * model.rows)
        self._stopping = _Stopping(self.objective, least_gain, start.memory is not None)
        self.now = _begin(self.objective, start, partial(search.checkpoint.load, stage))

    @property
    def steps(self) -> int:
        return self.now.path.steps

    @property
    def position(self) -> SiteValues:
        """The best point so far."""
        return self.objective.named(self.now.state.position)

    @property
    def has_ended(self) -> bool:
        """Whether it has converged, or L-BFGS has stopped gaining without doing so."""
        has_stalled = self._stopping.lbfgs and self._stopping.quiet > _STALLED_STEPS
        return bool(self.now.converged or has_stalled)

    def advance(self) -> None:
        moved = self.objective.advance(self.now)
        self.now = moved._replace(converged=self._stopping.has_converged(moved))

    def steps_left(self) -> int:
        """A guess."""
        if self.now.converged:
            return 0
        enough = self._stopping.negligible_gain(self.now)
        return int(_steps_left(self.now.path, self._stopping.window, enough)) + 1

    def result(self) -> SearchResult:
        """A first-order search on noisy gradients ends at the mean of its last points."""
        state, _, path, status, converged = self.now
        position = state.position
        if converged and self.objective.model.noisy and not self._stopping.lbfgs:
            position = path.positions[-self._stopping.window :].mean(0)
        return SearchResult(
            latent=self.objective.named(position),
            converged=bool(converged),
            status=int(status),
            gradients=np.abs(path.gradients).max(1),
            memory=state.memory,
            loss=float(state.loss),
        )


def search_mode(
    model: SearchModel, start: Start, search: Search, stage: str = "mode"
) -> SearchResult:
    """Search from the best of the starting points, or resume ``stage`` from the checkpoint."""
    if not start.points[0]:
        return SearchResult.at({})
    run = SteppedSearch(model, start, search, stage)
    shown = {"delay": QUIET_SECONDS, "disable": not search.progress, "mininterval": 1}
    with tqdm(desc="MAP", initial=run.steps, total=search.max_steps, **shown) as bar:
        while not run.has_ended and run.steps < search.max_steps:
            if run.steps > 1 and search.too_far and search.too_far(run.position):
                break
            run.advance()
            if not run.now.converged and search.checkpoint.is_due(stage):
                search.checkpoint.save(stage, run.now)
            bar.total = min(search.max_steps, run.steps + run.steps_left())
            bar.update()
    search.checkpoint.save(stage, run.now)
    return run.result()
