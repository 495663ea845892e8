"""How the tasks move in time: slopes that drift, levels that wander, and smooth courses."""

import numpy as np

from mthol import kernels
from mthol.arrays import Floats, Integers, Mask
from mthol.gp.model.terms.context import OWN_SCALE, TermContext
from mthol.gp.model.terms.flat_prior import varies_within
from mthol.gp.model.terms.kernel_term import KernelTerm

# The prior centres of lengths, in the time's standard deviations: of a course or of the time for
# which a drift keeps its slope, and of the time in which a wandering level returns.
_COURSE_LENGTH = 2.0
WANDERING_LENGTH = 4.0
# The spread of the shared drift's log length. A line and a passing swell are within two of these.
_DRIFT_LENGTH_SPREAD = 5.0
# The times that span the traits' drift, as shares of the training span. The last two lie ahead.
_TRAIT_KNOTS = np.array([0.25, 0.5, 0.75, 1.0, 1.25, 2.0])
# Each trait costs a solver 7 features.
_MOST_TRAITS = 32


def _course_length(context: TermContext, time: int) -> float:
    return float(_COURSE_LENGTH * context.within_task_factors(context.X[:, [time]])[0])


def _drift(context: TermContext, time: int) -> kernels.Kernel:
    times = context.X[:, time]
    length = np.asarray(_course_length(context, time) * (times.std() or 1.0))
    return kernels.DampedDrift(length, np.asarray(times.min())).on([time])


def _open_to_lines(drift: KernelTerm) -> KernelTerm:
    """Steady growth is a drift of a very great length, which its prior must allow."""
    prior = drift.priors["lengthscale"]._replace(between=_DRIFT_LENGTH_SPREAD)
    return drift.with_prior("lengthscale", prior)


def shared_courses(context: TermContext, time: int, num_anchors: int | None) -> list[KernelTerm]:
    """The shared drift and level. With ``num_anchors``, they are spanned by that many times."""

    def term(name: str, title: str, kernel: kernels.Kernel) -> KernelTerm:
        if num_anchors is not None:
            kernel = context.spanned(kernel, num_anchors, of_time_alone=True)
        return context.term_of_time(name, title, kernel, OWN_SCALE)

    terms = []
    if context.rules.drifts:
        terms.append(_open_to_lines(term("trend", "the shared drift", _drift(context, time))))
    if context.problem.num_tasks > 1:
        wandering = context.in_time(kernels.Matern12, WANDERING_LENGTH)
        terms.append(term("wander", "the shared wandering", wandering))
    return terms


def traits_of(X: Floats, task: Integers, time: int | None) -> Mask:
    """Mark the inputs that tell tasks apart and never change within one, if they are not many."""
    is_trait = ~varies_within(X, task) & (np.ptp(X, axis=0) > 0) & (np.arange(X.shape[1]) != time)
    return is_trait & (is_trait.sum() <= _MOST_TRAITS)


def trait_drift(context: TermContext, time: int, traits: list[int]) -> KernelTerm:
    """How the effect of a trait, such as a treatment, changes: a slope in time, which drifts.

    Without it, each task's own drift would take that up, and a new task would not get it.
    """
    start, span = context.X[:, time].min(), np.ptp(context.X[:, time]) or 1.0
    drift = kernels.Spanned(kernels.Drift(np.asarray(start)), start + span * _TRAIT_KNOTS[:, None])
    of_traits = kernels.Affine(np.eye(len(traits) + 1, len(traits), -1) / len(traits) ** 0.5)
    kernel = of_traits.on(traits) * (kernels.Linear(np.ones(())) + drift).on([time])
    scale = OWN_SCALE * context.targets.within
    term = context.shared_term("traits", "the traits' drift", kernel, scale)
    return term._replace(tries_shorter=False)


def own_drifts(context: TermContext, time: int) -> list[KernelTerm]:
    term = context.own_term("drift", "each task's drift", _drift(context, time))
    return [term] if context.rules.drifts else []


def own_courses(context: TermContext, time: int) -> KernelTerm:
    """Each task's smooth departures from its drift."""
    kernel = context.in_time(kernels.Matern32, _course_length(context, time))
    return context.own_term("own", "each task's course", kernel, 1)._replace(can_lead=True)
