"""Straight lines in the inputs, as in a mixed model: the shared one, and each task's own."""

from dataclasses import KW_ONLY

import jax
import numpy as np
import numpyro
from jax import Array

from mthol import kernels
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.effects_matrix import TriangleCoordinates, triangle_at
from mthol.gp.model.terms.flat_prior import flat_line
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.log_normals import Hyperparameters
from mthol.gp.model.terms.named_kernels import typical_length
from mthol.terms import TASKS
from mthol.trees import static

# The prior centre of the size of a task's slopes in all, in its standard deviations.
_SLOPE_SCALE = 0.1
# The size of the shared line where it is flat, in the standard deviations of all the targets.
_FLAT_SCALE = 10.0
# More effects than this are independent, since their matrix would outweigh all else in a search.
_MOST_RELATED_EFFECTS = 32
# At this multiple of its usual length, an input takes no part in a linear kernel.
_IDLE_LENGTH = 1000.0


class LinesTerm(KernelTerm):
    """Each task's line. Its effects, over their sizes, have the covariance ``WᵀW / num_effects``.

    ``W`` is square, and under the high-order prior. Its size does not depend on the tasks' number.
    """

    _: KW_ONLY
    #: The intercept and the slopes.
    num_effects: int = static()

    @property
    def matrix_name(self) -> str:
        return f"{self.prefix}W"

    @property
    def coordinates_name(self) -> str:
        """That of the sample site behind the matrix."""
        return f"{self.prefix}W_coordinates"

    def describe_covariance(self) -> str:
        return f"{super().describe_covariance()}; between effects WᵀW, under HighOrderMatrixT"

    def sample_matrix(self, degree: Array) -> dict[str, Array]:
        """``W`` matters only up to a rotation, so this is its triangular factor."""
        prior = TriangleCoordinates(self.num_effects, degree)
        coordinates = numpyro.sample(self.coordinates_name, prior)
        return {self.matrix_name: triangle_at(coordinates, self.num_effects)}

    def kernel_at(self, sites: Hyperparameters) -> kernels.Kernel:
        root = sites[self.matrix_name] / self.num_effects**0.5
        return jax.tree.map(
            lambda lines: lines._replace(_root=root),
            super().kernel_at(sites),
            is_leaf=lambda node: isinstance(node, kernels.Lines),
        )


def shared_line(context: TermContext, idle: int | None = None) -> KernelTerm:
    """Slopes that the rows determine have a nearly flat prior, and the others a learned one.

    The input at the position ``idle`` has none.
    """
    problem, total = context.problem, context.targets.total
    length = typical_length(context.X)
    is_idle = np.arange(context.num_inputs) == idle
    root = flat_line(context.X, problem.rows.weight, context.is_determined & ~is_idle)
    is_flat = False if root is None else root[1:].any(1)
    length = np.where(is_idle | is_flat, _IDLE_LENGTH * length, length)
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
    """Each task's intercept and slopes."""
    targets, num_effects = context.targets, 1 + context.num_inputs
    slopes = _SLOPE_SCALE * targets.within / typical_length(context.X)
    kernel = kernels.Lines(np.asarray(targets.between), slopes)
    term = context.shared_term("lines", "each task's line", kernel, None)._replace(grouping=TASKS)
    if num_effects > _MOST_RELATED_EFFECTS or not context.rules.high_order_prior:
        return term
    return LinesTerm(**vars(term), num_effects=num_effects)
