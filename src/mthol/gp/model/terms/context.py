"""What a term is built from: the table's inputs, its size, and the sizes of its targets."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy.sparse

from mthol import kernels
from mthol.arrays import Floats, Inputs, Integers, Mask
from mthol.gp.model.problem import GPProblem
from mthol.gp.model.terms.anchors import choose_anchors
from mthol.gp.model.terms.kernel_sites import kernel_inputs, kernel_priors
from mthol.gp.model.terms.kernel_term import KernelTerm
from mthol.gp.model.terms.log_normals import LogNormals, spread_within
from mthol.gp.model.terms.named_kernels import KernelChoice, starting_kernel, with_units
from mthol.gp.model.terms.sizes import TableSize
from mthol.gp.model.units import TargetUnits
from mthol.kernels import Kernel
from mthol.rules import Rules
from mthol.tables.wild import tamed
from mthol.terms import TASKS

#: The prior centre of the size of a task's own function, in the task's standard deviations.
OWN_SCALE = 0.1
# How far the logarithms of each task's size and of its lengths stray from the others'.
_SIZE_SPREAD = 0.4
_STRETCH_SPREAD = 0.8
# One unit for all would cost the covariance too many digits if the tasks' means were further
# apart than this many standard deviations.
_WIDEST_MEANS = 300.0


class TargetSizes(NamedTuple):
    """The targets' standard deviations, in the ``unit`` of a shared `KernelTerm`."""

    unit: float | None
    #: Within a typical task.
    within: float
    #: Of the tasks' means.
    between: float

    @classmethod
    def of(cls, units: TargetUnits) -> Self:
        means_are_near = units.mean_spread < _WIDEST_MEANS * units.scale.min()
        if not (means_are_near and units.pools_scales):
            return cls(None, 1.0, OWN_SCALE)
        unit = float(np.mean(units.scale[:-1] ** -2.0) ** -0.5)
        return cls(unit, float(units.scale[-1] / unit), float(units.mean_spread / unit))

    @property
    def total(self) -> float:
        return float(np.hypot(self.within, self.between))


@dataclass(frozen=True)
class TermContext:
    """A builder writes its kernel on the inputs `X` alone, and passes it to a method here."""

    problem: GPProblem
    size: TableSize
    #: The position of the time among the inputs.
    time: int | None
    #: The number of levels of each further grouping, by its name.
    groupings: Mapping[str, int]
    #: The inputs whose shared slopes the rows determine.
    is_determined: Mask
    rules: Rules

    @cached_property
    def X(self) -> Inputs:
        """Standardised."""
        return self.problem.inputs(self.problem.rows.X)

    @property
    def num_inputs(self) -> int:
        return self.X.shape[1]

    @cached_property
    def targets(self) -> TargetSizes:
        return TargetSizes.of(self.problem.units)

    @property
    def series_credibility(self) -> float:
        """A bound on that of a task's sizes and noise, where its unit has its errors' size already.

        They fade with its loadings, so that many series have no parameters of their own.
        """
        has_step_units = self.time is not None and self.problem.likelihood.is_conjugate
        return self.size.loadings_credibility(in_time=True) if has_step_units else 1.0

    # Kernels.

    def within_task_factors(self, X: Floats) -> Floats:
        """What takes a length halfway, in logarithms, to each input's spread within the tasks."""
        if not self.rules.within_task_spread:
            return np.ones(X.shape[1])
        task = self.problem.rows.task
        table = pd.DataFrame(tamed(X))
        squares_within = ((table - table.groupby(task).transform("mean")) ** 2).sum()
        freedom = max(len(task) - self.problem.num_tasks, 1)
        overall = table.var(ddof=0).clip(lower=1e-300)
        ratio = np.sqrt(squares_within / freedom / overall).to_numpy()
        return np.where(ratio > 1e-9, ratio, 1.0).clip(max=1.0) ** 0.5

    def users_kernel(self, choice: KernelChoice) -> Kernel:
        return with_units(starting_kernel(choice, self.X), self.problem.input_spreads, self.time)

    def in_time(self, kind: type[kernels.Stationary], length: float) -> Kernel:
        """A kernel of the time alone, with a length in the time's standard deviations."""
        assert self.time is not None
        return kind(np.asarray(length * (self.X[:, self.time].std() or 1.0))).on([self.time])

    def spanned(self, kernel: Kernel, num_anchors: int, of_time_alone: bool = False) -> Kernel:
        """Its approximation of low rank, through some of the rows."""
        X = self.X * (np.arange(self.num_inputs) == self.time) if of_time_alone else self.X
        return kernels.Spanned(kernel, choose_anchors(X, num_anchors, self.time))

    def placed(self, kernel: Kernel) -> Kernel:
        """On the model's X, which has the groupings' levels after the inputs."""
        return kernel.on(range(self.num_inputs)) if self.groupings else kernel

    def inputs_of(self, kernel: Kernel) -> Integers:
        inputs = kernel_inputs(kernel, self.num_inputs + len(self.groupings))
        return inputs[inputs < self.problem.rows.X.shape[1]]

    # Terms.

    def shared_term(self, name: str, title: str, kernel: Kernel, scale: float | None) -> KernelTerm:
        """One function for all the tasks. ``scale`` is the prior centre of a factor on it."""
        return self.term_of_columns(name, title, self.placed(kernel), scale)

    def term_of_columns(
        self, name: str, title: str, kernel: Kernel, scale: float | None
    ) -> KernelTerm:
        """`shared_term`, for a kernel that is on the model's X already."""
        term = KernelTerm(
            name=name,
            title=title,
            inputs=self.inputs_of(kernel),
            grouping=None,
            priors=kernel_priors(kernel),
            kernel=kernel,
            unit=self.targets.unit,
        )
        return term if scale is None else term.with_prior("scale", LogNormals(np.asarray(scale)))

    def term_of_time(self, name: str, title: str, kernel: Kernel, scale: float) -> KernelTerm:
        """`shared_term`, for a kernel of the time alone. ``scale`` is in a task's deviations."""
        term = self.shared_term(name, title, kernel, scale * self.targets.within)
        return term._replace(is_of_time=True)

    def own_term(self, name: str, title: str, kernel: Kernel, num_lengths: int = 0) -> KernelTerm:
        """A function for each task. As far as is credible, each has its size and its lengths."""
        term = self.shared_term(name, title, kernel, OWN_SCALE)._replace(grouping=TASKS, unit=None)
        credibility = min(self.size.shape_credibility, self.series_credibility)
        if not credibility:
            return term
        num_tasks = self.problem.num_tasks
        sizes = LogNormals(
            np.full(num_tasks, OWN_SCALE), within=_SIZE_SPREAD, credibility=credibility
        )
        term = term.with_prior("scale", sizes)
        if not num_lengths or scipy.sparse.issparse(self.X):
            return term
        stretch = LogNormals(np.ones((num_tasks, 1)), credibility * _STRETCH_SPREAD)
        of_lengths = self.size.lengths_credibility(num_lengths)
        if num_lengths > 1 and of_lengths and not self.groupings:
            stretch = stretch._replace(
                center=np.ones((num_tasks, num_lengths)),
                within=spread_within(num_lengths),
                credibility=of_lengths,
            )
        return term.with_prior("stretch", stretch)
