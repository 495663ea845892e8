"""Which terms a model has: the default sum, or those that the user names.

`docs/gp.md` gives the reason for each, and `benchmarks/gp_rules.py` measures its gain.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse

from mthol import kernels
from mthol.arrays import Floats, Integers
from mthol.gp.choices import MINOR_TERM, Choice, starting_kernel, typical_length, with_units
from mthol.gp.prior import (
    LOW_RANK,
    MOST_FULL_RANK,
    GPPrior,
    Part,
    Positive,
    kernel_priors,
    spread_within,
)
from mthol.gp.problem import GPProblem
from mthol.gp.slopes import flat_line
from mthol.gp.solvers.auto import LEAST_STRUCTURED_ROWS, MOST_DENSE_ROWS
from mthol.kernels import Kernel
from mthol.tables.wild import tamed

#: The centres of the terms' sizes, in a task's standard deviations.
CURVE_SCALE, OWN_SCALE, SLOPE_SCALE = 0.7, 0.1, 0.1
#: The size of the shared line where it is flat, in the standard deviations of all the targets.
FLAT_SCALE = 10.0
#: The centres of the lengths in time, in its standard deviations. The second is nearly a walk.
SMOOTH_LENGTH, ROUGH_LENGTH = 2.0, 10.0
#: How far the logarithms stray: of each task's size and length, and of one slope's odds.
SIZE_SPREAD, STRETCH_SPREAD, ODDS_SPREAD = 0.4, 0.8, 2.4
#: Fewer tasks than this are few. This many rows a task show its own shape, or its relations.
FEW_TASKS, ROWS_FOR_OWN_SHAPE, ROWS_TO_RELATE = 8, 20, 12
# The largest task that is solved as one block, and the most tasks that are filtered together.
_LARGEST_SMALL_TASK, _MOST_FILTERED_TASKS = 1000, 64
_FEW_ANCHORS, _MANY_ANCHORS, _AHEAD = 32, 128, 12
# Raw terms would cost the covariance too many digits if the tasks' means were further apart.
_WIDEST_RAW = 300.0
# At this multiple of its usual length, an input takes no part in a linear kernel.
_IDLE_LENGTH = 1000.0


def _narrowing(X: Floats, task: Integers) -> Floats:
    """The root of each input's spread within the tasks over that overall; 1 if it has none."""
    table = pd.DataFrame(tamed(X))
    inside = (table - table.groupby(task).transform("mean")) ** 2
    freedom = max(len(task) - len(np.unique(task)), 1)
    ratio = np.sqrt(inside.sum() / freedom / table.var(ddof=0).clip(lower=1e-300)).to_numpy()
    return np.where(ratio > 1e-9, ratio, 1.0).clip(max=1.0) ** 0.5


def _anchors(X: Floats, count: int, time: int | None) -> Floats:
    """All the distinct rows; or of many, a random choice in which the common ones are likelier.

    A few more lie ahead in time, up to as far again as the data reach, so that forecasts fan out.
    """
    distinct, copies = np.unique(X, axis=0, return_counts=True)
    luck = np.log(copies) + np.random.default_rng(0).gumbel(size=len(copies))
    chosen = distinct[np.argsort(-luck)[:count]]
    if time is None:
        return chosen
    ahead = np.resize(chosen, (_AHEAD, X.shape[1]))
    ahead[:, time] = X[:, time].max() + np.ptp(X[:, time]) * np.geomspace(1 / 64, 1, _AHEAD)
    return np.vstack([chosen, ahead])


class Roles(NamedTuple):
    """The position of time among the inputs, and each further grouping's name and levels."""

    time: int | None
    groups: Mapping[str, int]


class _Builder:
    """Kernels are written on the inputs alone. The model's X has the groupings' levels after them.

    In the raw terms' unit, ``within`` is a typical task's standard deviation, ``between`` that of
    the tasks' means, and ``total`` that of all the targets.
    """

    def __init__(self, problem: GPProblem, roles: Roles) -> None:
        self.problem, self.X = problem, problem.inputs(problem.rows.X)
        (self.time, self.levels), self.m, (self.n, self.p) = roles, problem.num_tasks, self.X.shape
        units, self.dense = problem.units, not scipy.sparse.issparse(self.X)
        near = units.mean_spread < _WIDEST_RAW * units.scale.min()
        self.raw = bool(near and np.isfinite(units.between))
        self.unit = float(np.mean(units.scale[:-1] ** -2.0) ** -0.5)
        self.within = float(units.scale[-1] / self.unit) if self.raw else 1.0
        self.between = float(units.mean_spread / self.unit) if self.raw else OWN_SCALE
        self.total = float(np.hypot(self.within, self.between))

    def placed(self, kernel: Kernel) -> Kernel:
        return kernel.on(range(self.p)) if self.levels else kernel

    def given(self, choice: Choice) -> Kernel:
        spread = self.problem.spread
        spread = spread if spread is not None and len(spread) else np.ones(self.p)
        return with_units(starting_kernel(choice, self.X), spread, self.time)

    def shared(self, name: str, title: str, kernel: Kernel, scale: float | None = None) -> Part:
        size = {} if scale is None else {"scale": Positive(np.asarray(scale))}
        return Part(name, title, self.placed(kernel), kernel_priors(kernel) | size, raw=True)

    def own(self, name: str, title: str, kernel: Kernel, lengths: int = 0) -> Part:
        """Tasks that can afford it each have a size, and up to this many ``lengths``."""
        part = self.shared(name, title, kernel, OWN_SCALE)._replace(own=True, raw=False)
        shapes = self.n / self.m / ROWS_FOR_OWN_SHAPE
        if self.m < FEW_TASKS or shapes >= 1:
            part.priors["scale"] = Positive(np.full(self.m, OWN_SCALE), within=SIZE_SPREAD)
            if lengths and self.dense:
                lengths = 1 if self.levels or shapes < min(lengths, 5) else lengths
                each = spread_within(lengths) * (lengths > 1)
                part.priors["stretch"] = Positive(np.ones((self.m, lengths)), STRETCH_SPREAD, each)
        return part

    def in_time(self, kind: type[kernels.Stationary], length: float, time: int) -> Kernel:
        return kind(np.asarray(length * (self.X[:, time].std() or 1.0))).on([time])

    def drift(self, time: int) -> Kernel:
        return kernels.Drift(np.asarray(self.X[:, time].min())).on([time])

    def wandering(self, time: int) -> list[Part]:
        length = SMOOTH_LENGTH * _narrowing(self.X[:, [time]], self.problem.rows.task)[0]
        return [
            self.own("drift", "each task's drift", self.drift(time)),
            self.own("own", "each task's course", self.in_time(kernels.Matern32, length, time), 1),
        ]

    def shared_line(self, length: Floats) -> Part:
        """Slopes that the rows determine have a nearly flat prior, and the others a learned one."""
        rows, family = self.problem.rows, self.problem.likelihood
        root = flat_line(self.X, rows.task, rows.weight)
        if root is not None:
            length = np.where(root[1:].any(1), _IDLE_LENGTH * length, length)
        line = kernels.Constant(np.asarray(self.total**2)) + kernels.Linear(length / self.total)
        part = self.shared("line", "the shared line", line)
        if root is None:
            return part
        # Under a link, a wider prior would let classes separate, and a rate without events explode.
        scale = FLAT_SCALE * self.total if family.has_noise else family.latent_scale
        return part._replace(flat_line=scale * np.pad(root, ((0, len(self.levels)), (0, 0))))

    def lines(self, length: Floats) -> Part:
        ones = np.ones(self.p)
        lines = kernels.Lines(np.asarray(self.between), SLOPE_SCALE * self.within / length, ones)
        part = self.shared("lines", "each task's line", lines)._replace(own=True)
        part.priors["odds"] = Positive(ones, 0.0, ODDS_SPREAD / self.p**0.5)
        return part

    def prior(
        self, related: Kernel | None, parts: list[Part], chosen: Mapping[str, Choice]
    ) -> GPPrior:
        """With a part for each grouping: a level's effect, or its ``chosen`` kernel."""
        for j, (name, count) in enumerate(self.levels.items()):
            kernel: Kernel = kernels.Same(self.p + j, count)
            kernel = kernel * self.placed(self.given(chosen[name])) if name in chosen else kernel
            part = self.shared(f"group_{j + 1}", f"each level of {name}", kernel, self.total / 3)
            parts = [*parts, part._replace(kernel=kernel)]
        prior = self.problem.prior(None if related is None else self.placed(related))
        loadings = self.unit / self.problem.units.scale if self.raw and parts else None
        return prior._replace(parts=parts or None, loadings=loadings, integrate_means=bool(parts))

    def named(self, chosen: Mapping[str, Choice]) -> GPPrior:
        if not chosen or not set(chosen) <= {"shared", "related", "own", *self.levels}:
            raise ValueError(
                f"kernel has the terms {list(chosen)}, but they must be among 'shared', 'related', "
                f"'own' and the group_columns, which are {list(self.levels)}."
            )
        parts = []
        if "shared" in chosen:
            parts += [self.shared("shared", "shared", self.given(chosen["shared"]), self.total)]
        if "own" in chosen:
            kernel = self.given(chosen["own"])
            lengths = np.size(kernel.lengthscale) if isinstance(kernel, kernels.Stationary) else 0
            parts += [self.own("own", "each task's own", kernel, lengths)]
        elif self.time is not None:
            parts += self.wandering(self.time)
        return self.prior(
            self.given(chosen["related"]) if "related" in chosen else None, parts, chosen
        )

    def spanned(self, kernel: Kernel, count: int, in_time: bool = False) -> Kernel:
        X = self.X * (np.arange(self.p) == self.time) if in_time else self.X
        return kernels.Spanned(kernel, _anchors(X, count, self.time))

    def default(self, small: bool, relate: bool) -> GPPrior:
        """Where the tasks are ``small`` and the rows many, what couples the tasks gets anchors."""
        (m, n, time), length = (self.m, self.n, self.time), typical_length(self.X)
        enough = min(m, ROWS_TO_RELATE) if time is None else max(m, ROWS_FOR_OWN_SHAPE)
        relate |= m < FEW_TASKS or n >= m * enough
        small &= not (relate and time is not None and m <= _MOST_FILTERED_TASKS)
        many = n > (MOST_DENSE_ROWS if relate else LEAST_STRUCTURED_ROWS) or m > MOST_FULL_RANK
        blocks, near = small and many, length * _narrowing(self.X, self.problem.rows.task)

        curve: Kernel = kernels.Matern52(length)
        if blocks or (many and self.p > 1):
            curve = self.spanned(curve, _MANY_ANCHORS if small else _FEW_ANCHORS)
        parts = [
            self.shared("curve", "the shared curve", curve, CURVE_SCALE * self.within),
            self.shared_line(length),
            *([self.lines(length)] if m > 1 else []),
        ]
        related: Kernel = kernels.Matern52(near)
        if time is None:
            parts += [self.own("own", "each task's curve", kernels.Matern32(near), self.p)]
            # An input that matters little to one curved term most likely does to the others.
            for part in (parts[0], parts[-1]) if relate else ():
                spread = spread_within(self.p) / 2
                part.priors["lengthscale"] = Positive(
                    np.ones(self.p), within=spread, follows="lengthscale"
                )
        else:
            related, drift = self.in_time(kernels.Matern12, ROUGH_LENGTH, time), self.drift(time)
            drift = self.spanned(drift, _FEW_ANCHORS, True) if blocks else drift
            parts += [self.shared("trend", "the shared drift", drift, OWN_SCALE * self.within)]
            parts += self.wandering(time) if m > 1 else []
        related = self.spanned(related, _FEW_ANCHORS, time is not None) if blocks else related
        related = related + kernels.Linear(MINOR_TERM * length) if time is None else related
        prior = self.prior(related if relate else None, parts, {})
        if m > 1:
            rank = LOW_RANK if blocks or m > MOST_FULL_RANK else m - 1
            prior = prior._replace(own_rank=rank, common=m >= FEW_TASKS, means=not self.raw)
        return self.problem.centered(prior)


def choose_prior(
    problem: GPProblem,
    choice: Choice | Mapping[str, Choice],
    roles: Roles,
    sums: bool,
    relate: bool,
) -> GPPrior:
    """The prior of the user's terms, or else of the default ones.

    The default is one related term where a sum has no quick solver, or ``sums`` is off. Tasks that
    are too small for the mode of ``W`` to be sound get no related term, unless ``relate``.
    """
    build = _Builder(problem, roles)
    if isinstance(choice, Mapping):
        return build.named(choice)
    small = build.m >= FEW_TASKS and np.bincount(problem.rows.task).max() <= _LARGEST_SMALL_TASK
    summed = sums and build.dense and build.m > 1 and (small or build.n <= MOST_DENSE_ROWS)
    if choice is None and (summed or roles.time is not None):
        return build.default(bool(small), relate)
    return build.named({"related": choice})
