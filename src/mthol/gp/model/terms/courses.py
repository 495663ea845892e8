"""How the tasks move in time: drifts, whose slopes are random walks, and smooth courses."""

import numpy as np

from mthol import kernels
from mthol.gp.model.terms.context import OWN_SCALE, TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm

# The prior centre of a course's length, in the time's standard deviations.
_COURSE_LENGTH = 2.0


def _drift(context: TermContext, time: int) -> kernels.Kernel:
    return kernels.Drift(np.asarray(context.X[:, time].min())).on([time])


def shared_drift(context: TermContext, time: int, num_anchors: int | None) -> KernelTerm:
    """With ``num_anchors``, it is spanned by that many times."""
    kernel = _drift(context, time)
    if num_anchors is not None:
        kernel = context.spanned(kernel, num_anchors, of_time_alone=True)
    scale = OWN_SCALE * context.targets.within
    return context.shared_term("trend", "the shared drift", kernel, scale)


def own_courses(context: TermContext, time: int) -> list[KernelTerm]:
    """Each task's drift, and its smooth departures from that."""
    length = _COURSE_LENGTH * context.within_task_factors(context.X[:, [time]])[0]
    kernel = context.in_time(kernels.Matern32, length)
    course = context.own_term("own", "each task's course", kernel, 1)._replace(can_lead=True)
    if not context.rules.drifts:
        return [course]
    return [context.own_term("drift", "each task's drift", _drift(context, time)), course]
