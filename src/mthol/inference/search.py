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

#: The model's mutable site, which has a ``standard_error`` and a ``status``.
Record = dict[str, np.ndarray]
#: A guess at each sample site's posterior spread.
Widths = dict[str, Floats | float]
# The steps that L-BFGS remembers.
_MEMORY = 100
# The steps over which the gain is judged: of L-BFGS on exact gradients, of L-BFGS on stochastic
# ones, and of any other optimiser.
_WINDOW = 6
_STOCHASTIC_WINDOW = 3
_FIRST_ORDER_WINDOW = 20
# A gain over a window counts as 0 below this many nats, or else this many for each row.
_GAIN = 0.01
_GAIN_PER_ROW = 1e-5
# A gradient counts as 0 below this root mean square, in guessed posterior standard deviations.
_GRADIENT = 0.3
# L-BFGS is given up after more steps than this in a row with a negligible gain.
_STALLED_STEPS = 30


class SearchModel(NamedTuple):
    """A NumPyro model, and what the search must know of it."""

    function: Callable[..., object]
    #: Samples its latent sites alone.
    sites: Callable[..., object]
    #: The arguments of both: at ``n``, with the ``n``-th set of any random probes.
    arguments: Callable[[int], tuple[object, ...]]
    #: The first value of the model's mutable site.
    record: Record
    #: Whether the density is a random estimate.
    noisy: bool
    #: The number of rows, which sets how small a gain is negligible.
    rows: float
    #: L-BFGS moves no site by more than this at once.
    longest_move: float


class Start(NamedTuple):
    """Where a search begins."""

    #: Candidate values of the sample sites. The search goes on from the best.
    points: list[SiteValues]
    widths: Widths
    #: The curvature that L-BFGS found on a smaller problem with the same sites.
    memory: optax.OptState | None = None
    #: For some sites, a matrix that multiplies their moves from the right.
    frames: SiteValues | None = None


class Search(NamedTuple):
    """How to search."""

    #: An optax optimiser, or None for L-BFGS.
    optimizer: optax.GradientTransformation | None = None
    max_steps: int = 1000
    #: Whether to show a progress bar.
    progress: bool = False
    checkpoint: Checkpoint = Checkpoint()
    #: Widens the test of convergence, for a search whose result only starts another.
    looseness: float = 1.0
    #: Where an earlier fit ended.
    last: SiteValues | None = None
    #: The search breaks off at a point for which this is true.
    too_far: Callable[[SiteValues], bool] | None = None


class Trajectory(NamedTuple):
    """After each evaluation: the best point, and its gradient."""

    #: Both are ``(steps, coordinates)``.
    positions: Floats
    gradients: Floats

    @property
    def steps(self) -> int:
        return len(self.positions)

    def plus(self, state: State) -> "Trajectory":
        return Trajectory(
            np.concatenate([self.positions, [state.position]]),
            np.concatenate([self.gradients, [state.gradient]]),
        )

    def first(self, steps: int) -> "Trajectory":
        return Trajectory(self.positions[:steps], self.gradients[:steps])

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
    """The sites' distances from ``origin`` at the coordinates ``z``."""
    _, unravel = ravel_pytree(origin)
    moves = unravel(widths * z)
    return moves | {name: moves[name] @ frame for name, frame in frames.items()}


def _rms(x: AnyArray) -> float:
    return float(np.sqrt(np.mean(x**2)))


def _steps_left(path: Trajectory, window: int, enough: float) -> float:
    """A guess at the steps until the gain is ``enough``, if it goes on falling geometrically."""
    done = path.steps
    first_gain = path.first(window + 1).gain(window)
    last_gain = path.gain(window)
    if done <= 2 * window or not enough < last_gain < first_gain:
        return window if last_gain <= enough else max(50 - done, done)
    return (done - window) * np.log(last_gain / enough) / np.log(first_gain / last_gain)


class SearchProgress(NamedTuple):
    """What a checkpoint holds."""

    state: State
    #: Of the last evaluation.
    record: Record
    path: Trajectory
    #: The solver's `Status` at the best point.
    status: np.ndarray | int
    converged: bool


class Objective:
    """The loss over ``z``: the sample sites less the first start, in their guessed spreads."""

    def __init__(self, model: SearchModel, start: Start, search: Search) -> None:
        self.model = model
        self.arguments = Arguments.of(model.arguments(0))
        self.optimizer = search.optimizer
        self.origin = origin = start.points[0]
        #: The sites' names, in the order in which JAX flattens a dict.
        self.order = sorted(origin)
        self.widths = self.flat({k: np.full(np.shape(origin[k]), start.widths[k]) for k in origin})
        self.method = Method(model.function, model.sites, search.optimizer, _MEMORY)
        self.frames = start.frames or {}
        self.offsets = jax.tree_util.Partial(_offsets, origin, self.widths, self.frames)
        #: The optimiser's state before any evaluation.
        self.fresh = jax.device_get(fresh_state(self.method, origin, self.offsets, self.widths))

    def flat(self, sites: dict[str, Floats]) -> Floats:
        """The sites' values as one vector."""
        return np.concatenate([np.ravel(sites[name]) for name in self.order])

    def named(self, z: AnyArray) -> dict[str, Floats]:
        """The sites' values at ``z``."""
        origin = self.origin
        values = np.asarray(self.widths * z)
        ends = np.cumsum([np.size(origin[k]) for k in self.order])
        parts = zip(self.order, np.split(values, ends[:-1]), strict=True)
        moves = {k: part.reshape(np.shape(origin[k])) for k, part in parts}
        moves |= {name: moves[name] @ frame for name, frame in self.frames.items()}
        return {name: origin[name] + move for name, move in moves.items()}

    def step(self, state: State, record: Record, probes: int = 0) -> tuple[State, Record]:
        """Evaluate the trial point. ``probes`` is the number of a noisy model's set of them."""
        arguments = self.arguments
        if probes and self.model.noisy:
            arguments = Arguments.of(self.model.arguments(probes))
        before = Descent.start(state, record)
        tolerance, until = 0.0, 1
        _, after = descend(
            self.method, self.origin, self.offsets, self.widths, arguments, before, tolerance, until
        )
        return jax.device_get((after.state, after.record))

    def best_start(self, start: Start, record: Record) -> tuple[State, Record]:
        """The state at the candidate of the lowest loss, with any curvature that is handed on."""
        places = [(self.flat(x) - self.flat(self.origin)) / self.widths for x in start.points]
        tried = [self.step(self.fresh._replace(position=z), record) for z in places]
        state, record = tried[np.argmin([state.loss for state, _ in tried])]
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
        state = before.state
        lbfgs = self.optimizer is None
        longest = self.model.longest_move
        if lbfgs and longest < np.inf:
            reach = np.abs(self.widths * state.direction).max() / longest
            state = state._replace(length=state.length.clip(max=1 / max(reach, 1e-12)))
        # Fixed probes keep L-BFGS's gradients consistent; fresh ones keep the others' unbiased.
        state, record = self.step(state, before.record, 0 if lbfgs else before.path.steps)
        moved = (state.position != before.state.position).any()
        status = record["status"] if moved else before.status
        return SearchProgress(state, record, before.path.plus(state), status, converged=False)


class _Stopping:
    """The test of convergence.

    An ``informed`` search began with an easier one's curvature, so its forecasts can be trusted.
    """

    def __init__(self, objective: Objective, least_gain: float, informed: bool) -> None:
        self.objective = objective
        self.least_gain = least_gain
        self.stochastic = objective.model.noisy
        self.informed = informed and self.stochastic
        self.lbfgs = objective.optimizer is None
        window = _STOCHASTIC_WINDOW if self.stochastic else _WINDOW
        self.window = window if self.lbfgs else _FIRST_ORDER_WINDOW
        #: The steps in a row with a negligible gain.
        self.quiet_steps = 0
        #: The step at which the gradient's noise was last measured.
        self.measured_at = 0

    def negligible_gain(self, now: SearchProgress) -> float:
        return max(self.least_gain, np.nan_to_num(now.record["standard_error"]) / 2)

    def _within_noise(self, now: SearchProgress) -> bool:
        """Whether the last step's gain, and what L-BFGS expects of the next, are both noise."""
        noise = np.nan_to_num(now.record["standard_error"])
        gains = now.path.gain(1), float(-now.state.gradient @ now.state.direction / 2)
        return bool(min(gains) > 0 and max(gains) < noise)

    def has_converged(self, now: SearchProgress) -> bool:
        if self.informed and self._within_noise(now):
            return True
        done, window = now.path.steps, self.window
        flat = done > window and abs(now.path.gain(window)) < self.negligible_gain(now)
        self.quiet_steps = self.quiet_steps + 1 if flat else 0
        if not flat:
            return False
        if not self.lbfgs:
            recent = now.path.gradients[-window:]
            error = _rms(recent.std(0)) / window**0.5 if self.stochastic else 0.0
            return _rms(recent.mean(0)) < max(_GRADIENT, 2 * error)
        gradient = now.state.gradient
        if _rms(gradient) < _GRADIENT:
            return True
        if not self.stochastic or done < self.measured_at + window:
            return False
        # Other probes at the same point show how much of the gradient is noise.
        self.measured_at = done
        here = self.objective.fresh._replace(position=now.state.position)
        other, _ = self.objective.step(here, now.record, probes=done)
        return _rms(gradient) < 2 * _rms(other.gradient - gradient)


def _begin(objective: Objective, start: Start, load: Callable) -> SearchProgress:
    """The checkpoint's progress, or else the first evaluation."""
    no_steps = np.zeros((0, len(objective.widths)))
    path = Trajectory(no_steps, no_steps)
    blank = SearchProgress(objective.fresh, objective.model.record, path, status=0, converged=False)
    if saved := load(blank):
        return saved
    state, record = objective.best_start(start, blank.record)
    return SearchProgress(state, record, path.plus(state), record["status"], converged=False)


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
        has_stalled = self._stopping.lbfgs and self._stopping.quiet_steps > _STALLED_STEPS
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
        state, path, converged = self.now.state, self.now.path, self.now.converged
        position = state.position
        if converged and self.objective.model.noisy and not self._stopping.lbfgs:
            position = path.positions[-self._stopping.window :].mean(0)
        return SearchResult(
            latent=self.objective.named(position),
            converged=bool(converged),
            status=int(self.now.status),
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
    with tqdm(
        desc="MAP",
        initial=run.steps,
        total=search.max_steps,
        delay=QUIET_SECONDS,
        disable=not search.progress,
        mininterval=1,
    ) as bar:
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
