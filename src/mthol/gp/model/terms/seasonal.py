"""Seasons of a known period: a pattern that the tasks share, and each task's departure from it.

Both may change slowly. Each is a state-space model (Solin and Särkkä, 2014), so `StateSpace`
solves it exactly.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mthol import kernels
from mthol.gp.model.pilot.series import num_harmonics
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.kernels.grouped import Finite
from mthol.linalg.sparse import KernelInputs
from mthol.trees import saved_as, static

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


def _pattern(context: TermContext, time: int, period: float, most: int) -> kernels.Kernel:
    step = np.diff(np.unique(context.problem.rows.X[:, time])).min(initial=np.inf)
    if not (count := min(num_harmonics(period, step), most)):
        raise ValueError(
            f"A season of period {period:g} cannot be seen in times that are at least {step:g} "
            "apart. Give the period in the units of time_column, which for dates are days."
        )
    spread = context.problem.input_spreads[time]
    return Harmonics(np.asarray(1.0), np.asarray(period / spread), count).on([time])


def seasons(context: TermContext, needs_features: bool) -> list[KernelTerm]:
    """The terms of each period. If the shared pattern ``needs_features``, it does not change."""
    problem, timeline = context.problem, context.problem.timeline
    if timeline is None:
        return []
    terms = []
    for number, period in enumerate(timeline.periods, 1):
        pattern = _pattern(context, timeline.column, period, timeline.harmonics[number - 1])
        period_in_deviations = period / problem.rows.X[:, timeline.column].std()
        persistence = _PERSISTENCE * max(1.0, period_in_deviations)
        changing = pattern * context.in_time(kernels.Matern12, persistence)
        name, title = f"season_{number}", f"season of {timeline.season_name(period)}"
        kernel = pattern if needs_features else changing
        shared = context.term_of_time(name, f"the shared {title}", kernel, _SEASON_SCALE)
        # Outside logarithms, a larger task has a larger season.
        terms.append(shared if problem.likelihood.has_log_link else shared._replace(unit=None))
        if problem.num_tasks > 1:
            terms.append(context.own_term(f"own_{name}", f"each task's {title}", changing))
    return [term._replace(tries_shorter=False) for term in terms]
