"""Seasons of a known period: a pattern that the tasks share, and each task's departure from it.

Both may change slowly. Each is a state-space model (Solin and Särkkä, 2014), so `StateSpace`
solves it exactly.
"""

from numbers import Real
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol import kernels
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.kernels.grouped import Finite
from mthol.linalg.sparse import KernelInputs
from mthol.trees import saved_as, static

# Six harmonics give any pattern of twelve months.
_MOST_HARMONICS = 6
# The prior centre of the shared season's size, in a task's standard deviations.
_SEASON_SCALE = 0.7
# That of the time over which a pattern changes: in periods, or in the time's standard deviations.
_PERSISTENCE = 20.0


class Harmonics(Finite):
    """``Σ w_j cos(2π j (x - z) / period)`` over ``j = 1, ..., count``, of one input.

    The weights ``w_j`` are proportional to ``j^(-2 smoothness)``, and sum to 1. There is no
    constant, so a draw averages 0 over a period.
    """

    smoothness: ArrayLike
    _period: ArrayLike = saved_as("period")
    count: int = static()

    def _features(self, X: KernelInputs) -> Array:
        orders = np.arange(1.0, self.count + 1)
        amplitudes = jnp.power(orders, -jnp.asarray(self.smoothness))
        amplitudes /= jnp.linalg.norm(amplitudes)
        angles = 2 * np.pi * orders * jnp.asarray(X) / self._period
        return jnp.hstack([amplitudes * jnp.cos(angles), amplitudes * jnp.sin(angles)])


def _periods(given: object) -> list[float]:
    periods: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    for period in periods or [None]:
        if (
            isinstance(period, bool)
            or not isinstance(period, Real)
            or not 0 < float(period) < np.inf
        ):
            raise ValueError(
                "kernel['seasonal'] must be a period above 0 in the units of time_column, which "
                f"for dates are days, or a list of periods; not {given!r}."
            )
    return [float(period) for period in periods]


def _season_kernel(context: TermContext, time: int, period: float) -> kernels.Kernel:
    spread = context.problem.input_spreads[time]
    times = np.unique(context.problem.rows.X[:, time])
    step = np.diff(times).min(initial=np.inf)
    # A harmonic needs two steps in its own period. Months differ in length, hence the margin.
    count = min(int(period / step / 2 + 0.01), _MOST_HARMONICS)
    if not count:
        raise ValueError(
            f"A season of period {period:g} cannot be seen in times that are at least {step:g} "
            "apart. Give the period in the units of time_column, which for dates are days."
        )
    pattern = Harmonics(np.asarray(1.0), np.asarray(period / spread), count).on([time])
    periods_a_deviation = context.problem.rows.X[:, time].std() / period
    persistence = _PERSISTENCE * max(1.0, 1 / periods_a_deviation)
    return pattern * context.in_time(kernels.Matern12, persistence)


def seasons(context: TermContext, given: object) -> list[KernelTerm]:
    """The terms of each period in ``given``, which is a number or a list of them."""
    if context.time is None:
        raise ValueError("kernel['seasonal'] needs to know the time. Name it as time_column.")
    terms = []
    for number, period in enumerate(_periods(given), 1):
        kernel = _season_kernel(context, context.time, period)
        scale = _SEASON_SCALE * context.targets.within
        title = f"season of {period:g}"
        terms.append(context.shared_term(f"season_{number}", f"the shared {title}", kernel, scale))
        if context.problem.num_tasks > 1:
            terms.append(context.own_term(f"own_season_{number}", f"each task's {title}", kernel))
    return [term._replace(tries_shorter=False) for term in terms]
