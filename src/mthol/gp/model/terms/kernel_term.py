"""A term with a kernel: one function that all the tasks share, or one for each task."""

from dataclasses import KW_ONLY
from typing import Self

import jax.numpy as jnp
from jax import Array

from mthol.arrays import Floats
from mthol.gp.covariance.terms import Own, Shared, TermCovariance
from mthol.gp.model.terms.kernel_sites import describe_kernel, kernel_from
from mthol.gp.model.terms.log_normals import Hyperparameters, LogNormals
from mthol.kernels import Affine, Kernel
from mthol.terms import TASKS, Term
from mthol.trees import AnyArray, static


def with_typical(values: AnyArray, count: int) -> Array:
    """Positive values for the known tasks, and their geometric mean for more, up to ``count``."""
    typical = jnp.exp(jnp.log(values).mean(0, keepdims=True))
    return jnp.concatenate([values, typical.repeat(count - len(values), 0)])


class TermWithKernel(Term):
    """A term whose covariance is ``B[task, task'] kernel(x, x')``."""

    _: KW_ONLY
    #: Its values are only a template for those that are learned.
    kernel: Kernel
    priors: dict[str, LogNormals]
    #: Whether the search also starts from shorter values of its lengthscale.
    tries_shorter: bool = static(default=True)
    #: Whether the prior discounts a lengthscale at which the rows have no neighbours.
    needs_neighbors: bool = static(default=False)

    @property
    def prefix(self) -> str:
        """What stands in front of its hyperparameters' names among the model's."""
        return f"{self.name}."

    def kernel_at(self, sites: Hyperparameters) -> Kernel:
        return kernel_from(self.kernel, sites, self.prefix)

    def with_prior(self, name: str, prior: LogNormals) -> Self:
        return self._replace(priors=self.priors | {name: prior})

    def starting_values(self) -> dict[str, Floats]:
        return {name: prior.center for name, prior in self.priors.items() if not prior.follows}


class KernelTerm(TermWithKernel):
    """``B`` is diagonal if the grouping is `TASKS`, and otherwise of rank 1.

    Besides the kernel's, ``priors`` may have a "scale", which is one number or one for each task,
    and a "stretch", by which each task multiplies the lengthscales.
    """

    _: KW_ONLY
    #: The amount of the target that counts as 1 in every task. With None, each task's own scale.
    unit: float | None = None
    #: The root of an `Affine` kernel that is added, and is not learned.
    flat_line: Floats | None = None
    #: Whether it could take up a wiggle that another term could, so that each makes a local mode.
    can_lead: bool = static(default=False)
    #: Whether it is a shared function of the time alone. A solver takes all such as one.
    is_of_time: bool = static(default=False)

    def describe_covariance(self) -> str:
        kernel = describe_kernel(self.kernel)
        if self.flat_line is not None:
            kernel += ", with nearly flat slopes where the rows determine them"
        return f"{kernel}; independent between tasks" if self.grouping == TASKS else kernel

    def covariance(self, sites: Hyperparameters, task_scales: AnyArray) -> TermCovariance:
        """For as many tasks as there are ``task_scales``, which are those of their targets."""
        count = len(task_scales)
        kernel = self.kernel_at(sites)
        if self.flat_line is not None:
            kernel += Affine(self.flat_line)
        sizes = jnp.ones(count) if self.unit is None else self.unit / jnp.asarray(task_scales)
        scale = jnp.asarray(sites.get(f"{self.prefix}scale", 1.0))
        if self.grouping != TASKS:
            return Shared(kernel, scale**2, sizes[:, None])
        sizes *= with_typical(scale, count) if scale.ndim else scale
        stretch = sites.get(f"{self.prefix}stretch")
        return Own(kernel, sizes**2, None if stretch is None else with_typical(stretch, count))
