"""Smooth functions of the inputs: the shared curve, and each task's own."""

import numpy as np

from mthol import kernels
from mthol.gp.model.terms.context import TermContext
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.log_normals import LogNormals, spread_within
from mthol.gp.model.terms.named_kernels import KernelChoice, typical_length

# The prior centre of the shared curve's size, in a task's standard deviations.
_CURVE_SCALE = 0.7


def shared_curve(context: TermContext, num_anchors: int | None) -> KernelTerm:
    """With ``num_anchors``, it is spanned by that many rows."""
    kernel: kernels.Kernel = kernels.Matern52(typical_length(context.X))
    if num_anchors is not None:
        kernel = context.spanned(kernel, num_anchors)
    scale = _CURVE_SCALE * context.targets.within
    return context.shared_term("curve", "the shared curve", kernel, scale)._replace(can_lead=True)


def own_curves(context: TermContext) -> KernelTerm:
    kernel = kernels.Matern32(typical_length(context.X) * context.within_task_factors(context.X))
    term = context.own_term("own", "each task's curve", kernel, context.num_inputs)
    return term._replace(can_lead=True)


def following_related_lengths(curve: KernelTerm, num_inputs: int) -> KernelTerm:
    """An input that matters little to the related term most likely does to this one."""
    within = spread_within(num_inputs) / 2
    prior = LogNormals(np.ones(num_inputs), within=within, follows="lengthscale")
    return curve.with_prior("lengthscale", prior)


def users_shared_term(context: TermContext, choice: KernelChoice) -> list[KernelTerm]:
    kernel = context.users_kernel(choice)
    term = context.shared_term("shared", "shared", kernel, context.targets.total)
    return [term._replace(can_lead=True)]


def users_own_term(context: TermContext, choice: KernelChoice) -> list[KernelTerm]:
    kernel = context.users_kernel(choice)
    num_lengths = np.size(kernel.lengthscale) if isinstance(kernel, kernels.Stationary) else 0
    return [context.own_term("own", "each task's own", kernel, num_lengths)._replace(can_lead=True)]
