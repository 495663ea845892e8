"""How the tasks move in time: drifts, whose slopes are random walks, and smooth courses."""

import numpy as np

from mthol import kernels
from mthol.arrays import Floats, Integers, Mask
from mthol.gp.model.terms.context import OWN_SCALE, TermContext
from mthol.gp.model.terms.flat_prior import varies_within
from mthol.gp.model.terms.kernel_term import KernelTerm

# The prior centre of a course's length, in the time's standard deviations.
_COURSE_LENGTH = 2.0
# The times that span the traits' drift, as shares of the training span. The last two lie ahead.
_TRAIT_KNOTS = np.array([0.25, 0.5, 0.75, 1.0, 1.25, 2.0])
# Each trait costs a solver 7 features.
_MOST_TRAITS = 32


def _drift(context: TermContext, time: int) -> kernels.Kernel:
    return kernels.Drift(np.asarray(context.X[:, time].min())).on([time])


def shared_drift(context: TermContext, time: int, num_anchors: int | None) -> KernelTerm:
    """With ``num_anchors``, it is spanned by that many times."""
    kernel = _drift(context, time)
    if num_anchors is not None:
        kernel = context.spanned(kernel, num_anchors, of_time_alone=True)
    scale = OWN_SCALE * context.targets.within
    return context.shared_term("trend", "the shared drift", kernel, scale)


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


def own_courses(context: TermContext, time: int) -> list[KernelTerm]:
    """Each task's drift, and its smooth departures from that."""
    length = _COURSE_LENGTH * context.within_task_factors(context.X[:, [time]])[0]
    kernel = context.in_time(kernels.Matern32, length)
    course = context.own_term("own", "each task's course", kernel, 1)._replace(can_lead=True)
    if not context.rules.drifts:
        return [course]
    return [context.own_term("drift", "each task's drift", _drift(context, time)), course]
