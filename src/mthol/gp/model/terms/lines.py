"""Straight lines in the inputs, as in a mixed model: the shared one, and each task's own."""

import numpy as np

from mthol import kernels
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.flat_prior import flat_line
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.log_normals import LogNormals
from mthol.gp.model.terms.named_kernels import typical_length
from mthol.terms import TASKS

# The prior centre of the size of a task's slopes in all, in its standard deviations.
_SLOPE_SCALE = 0.1
# The size of the shared line where it is flat, in the standard deviations of all the targets.
_FLAT_SCALE = 10.0
# How far the log odds of a lone slope's correlation with the intercept stray: twice Fisher's z.
_ODDS_SPREAD = 2.4
# At this multiple of its usual length, an input takes no part in a linear kernel.
_IDLE_LENGTH = 1000.0


def shared_line(context: TermContext) -> KernelTerm:
    """Slopes that the rows determine have a nearly flat prior, and the others a learned one."""
    problem, total = context.problem, context.targets.total
    length = typical_length(context.X)
    root = flat_line(context.X, problem.rows.weight, context.is_determined)
    if root is not None:
        is_flat = root[1:].any(1)
        length = np.where(is_flat, _IDLE_LENGTH * length, length)
    kernel = kernels.Constant(np.asarray(total**2)) + kernels.Linear(length / total)
    term = context.shared_term("line", "the shared line", kernel, None)
    term = term._replace(tries_shorter=False)
    if root is None:
        return term
    # Under a link, a wider prior would let classes separate, and a rate without events explode.
    scale = _FLAT_SCALE * total if problem.likelihood.has_noise else problem.likelihood.latent_scale
    no_slopes_for_levels = (0, len(context.groupings)), (0, 0)
    return term._replace(flat_line=scale * np.pad(root, no_slopes_for_levels))


def own_lines(context: TermContext) -> KernelTerm:
    """Each task's intercept, and slopes that are correlated with it."""
    targets, even_odds = context.targets, np.ones(context.num_inputs)
    slopes = _SLOPE_SCALE * targets.within / typical_length(context.X)
    kernel = kernels.Lines(np.asarray(targets.between), slopes, even_odds)
    term = context.shared_term("lines", "each task's line", kernel, None)._replace(grouping=TASKS)
    odds = LogNormals(even_odds, 0.0, _ODDS_SPREAD / context.num_inputs**0.5)
    return term.with_prior("odds", odds)
