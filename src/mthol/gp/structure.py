"""Which terms a model has: the default sum, or those that the user names.

`docs/gp.md` gives the reason for each, and `benchmarks/gp_rules.py` measures its gain.
"""

from collections.abc import Mapping
from functools import cached_property, reduce
from operator import add
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import scipy.sparse

from mthol import kernels
from mthol.arrays import Floats, Inputs, Integers
from mthol.gp.held import kernels_of
from mthol.gp.prior import (
    LOW_RANK,
    MOST_FULL_RANK,
    GPPrior,
    Part,
    Positive,
    kernel_priors,
    kernel_values,
    spread_within,
)
from mthol.gp.problem import GPProblem
from mthol.gp.solvers.auto import MOST_DENSE_ROWS
from mthol.kernels import Kernel
from mthol.tables.wild import tamed

Choice = str | Kernel | None
KERNELS = {
    "rbf": kernels.RBF,
    "matern12": kernels.Matern12,
    "matern32": kernels.Matern32,
    "matern52": kernels.Matern52,
    "linear": kernels.Linear,
}
DEFAULT_KERNEL = "matern52+linear"
# A linear term beside another starts with this much longer a lengthscale, and so a small variance.
MINOR_TERM = 2.0
# With this many rows a task, or this few tasks, each one's own term has its own size and lengths.
ROWS_FOR_OWN_SHAPE, FEW_TASKS = 20, 8
ROWS_TO_RELATE = 12
# Tasks that are no larger are solved one by one; the related and the shared curve get anchors.
LARGEST_SMALL_TASK, RELATED_ANCHORS, SHARED_ANCHORS = 1000, 32, 256
# The raw terms would cost the covariance too many digits if a task's scale were smaller.
_WIDEST_RAW = 300.0
K = dict(own="drift matern32", drift=0.3, own_scale=0.3, curve=0.7, slope=0.1, odds=1.2, sdrift=0.3, wander=0.0, length=2.0, ownlength=2.0, rel="matern12", related=None, follow=1, trend=1.0)


def _length(X: Inputs) -> Floats:
    if scipy.sparse.issparse(X):
        return np.asarray(np.sqrt(X.multiply(X).sum() / X.shape[0]) or 1.0)
    return np.full(X.shape[1], np.sqrt((tamed(X) ** 2).sum(1).mean()) or 1.0)


def _narrowing(X: Floats, task: Integers) -> Floats:
    """The root of each input's spread within the tasks over that overall; 1 if it has none."""
    table = pd.DataFrame(tamed(X))
    inside = (table - table.groupby(task).transform("mean")) ** 2
    freedom = max(len(task) - len(np.unique(task)), 1)
    ratio = np.sqrt(inside.sum() / freedom / table.var(ddof=0).clip(lower=1e-300)).to_numpy()
    return np.where(ratio > 1e-9, ratio, 1.0).clip(max=1.0) ** 0.5


def starting_kernel(choice: Choice, X: Inputs) -> Kernel:
    """The user's kernel, or a named one whose lengthscales suit these inputs."""
    if isinstance(choice, Kernel):
        for name, value in kernel_values(choice).items():
            if np.asarray(value).dtype.kind not in "iuf" or not np.all(np.asarray(value) > 0):
                raise ValueError(
                    f"The kernel's {name} is {value!r}, but every field is learned as a positive "
                    "number. Keep a fixed setting in a class attribute without an annotation."
                )
        return jax.tree.map(lambda leaf: np.asarray(leaf, float), choice)
    if choice is None:
        choice = "linear" if scipy.sparse.issparse(X) else DEFAULT_KERNEL
    names = [x.strip() for x in choice.lower().split("+")] if isinstance(choice, str) else [""]
    if not set(names) <= set(KERNELS):
        raise ValueError(
            f"kernel must be an mthol.kernels.Kernel, names joined by '+' from "
            f"{', '.join(KERNELS)}, or a dict of those by term; not {choice!r}."
        )
    longer = MINOR_TERM if len(names) > 1 else 1.0
    return reduce(add, (KERNELS[k](_length(X) * (longer if k == "linear" else 1)) for k in names))


def _anchors(X: Floats, count: int) -> Floats:
    """All the distinct rows; or of many, a random choice in which the common ones are likelier."""
    distinct, copies = np.unique(X, axis=0, return_counts=True)
    luck = np.log(copies) + np.random.default_rng(0).gumbel(size=len(copies))
    return distinct[np.argsort(-luck)[:count]]


class Roles(NamedTuple):
    """The position of time among the inputs, and each further grouping's name and levels."""

    time: int | None = None
    groups: Mapping[str, int] = {}


class _Builder:
    """Kernels are written on the inputs alone. The model's X has the groupings' levels after them."""

    def __init__(self, problem: GPProblem, roles: Roles) -> None:
        self.problem, self.roles, self.X = problem, roles, problem.inputs(problem.rows.X)
        self.m, (self.n, self.p) = problem.num_tasks, self.X.shape
        self.shaped = self.m < FEW_TASKS or self.n >= ROWS_FOR_OWN_SHAPE * self.m
        units, scale = problem.units, problem.units.scale[:-1]
        self.raw = bool(np.isfinite(units.between) and units.mean_spread < _WIDEST_RAW * scale.min())
        self.unit = float(np.mean(scale**-2.0) ** -0.5)
        #: In the raw terms' unit: a typical task's standard deviation, and that of the tasks' means.
        self.within = float(units.scale[-1] / self.unit) if self.raw else 1.0
        self.between = float(units.mean_spread / self.unit) if self.raw else 0.3
        self.total = float(np.hypot(self.within, self.between))

    def placed(self, kernel: Kernel) -> Kernel:
        return kernel.on(range(self.p)) if self.roles.groups else kernel

    def given(self, choice: Choice) -> Kernel:
        """The user's kernel, with each `Periodic` in its column's own units."""
        spread = np.ones(self.p) if self.problem.spread is None else self.problem.spread

        def located(node: object, columns: tuple[int, ...]) -> object:
            if isinstance(node, kernels.Restricted):
                inner = tuple(columns[j] for j in node.columns if -len(columns) <= j < len(columns))
                return node._replace(kernel=walk(node.kernel, inner))
            if not isinstance(node, kernels.Periodic):
                return node
            in_time = len(columns) > 1 and self.roles.time in columns
            column = self.roles.time if in_time else (*columns, 0)[0]
            unit = spread[column] if len(spread) and np.isfinite(spread[column]) else 1.0
            node = node._replace(_unit=np.asarray(unit))
            return node.on([columns.index(column)]) if in_time else node  # type: ignore[arg-type]

        def walk(kernel: Kernel, columns: tuple[int, ...]) -> Kernel:
            stop = kernels.Restricted | kernels.Periodic
            return jax.tree.map(
                lambda node: located(node, columns), kernel, is_leaf=lambda x: isinstance(x, stop)
            )

        return walk(starting_kernel(choice, self.X), tuple(range(self.p)))

    def part(self, name: str, title: str, kernel: Kernel, scale: float | None, own: bool = False) -> Part:
        priors = kernel_priors(kernel)
        if scale is not None:
            priors["scale"] = Positive(np.asarray(scale))
        return Part(name, title, self.placed(kernel), priors, own, raw=not own)

    def own(self, name: str, title: str, kernel: Kernel, stretched: int = 0) -> Part:
        """``stretched`` is how many lengthscales each task has, if the tasks can afford them."""
        part = self.part(name, title, kernel, K["own_scale"], own=True)
        if self.shaped:
            part.priors["scale"] = Positive(np.full(self.m, K["own_scale"]), within=0.4)
        if self.roles.groups or self.n < ROWS_FOR_OWN_SHAPE * self.m * min(stretched, 5):
            stretched = min(stretched, 1)
        if self.shaped and stretched:
            within = spread_within(stretched) * (stretched > 1)
            part.priors["stretch"] = Positive(np.ones((self.m, stretched)), 0.8, within)
        return part

    @cached_property
    def narrowing(self) -> Floats:
        return _narrowing(self.X, self.problem.rows.task)

    def in_time(self, name: str, length: float) -> Kernel:
        assert self.roles.time is not None
        spread = self.X[:, self.roles.time].std() or 1.0
        return KERNELS[name](np.asarray(length * spread)).on([self.roles.time])

    def drift(self) -> Kernel:
        assert self.roles.time is not None
        return kernels.Drift(np.asarray(self.X[:, self.roles.time].min())).on([self.roles.time])

    def wandering(self) -> list[Part]:
        found = []
        if "drift" in K["own"]:
            found.append(self.own("drift", "each task's drift", self.drift()))
        for k in KERNELS:
            if k in K["own"]:
                found.append(self.own("own" + "2" * any(x.name == "own" for x in found), "each task's own course", self.in_time(k, K["ownlength"] * self.narrowing[self.roles.time]), 1))
        return found

    def groups(self, chosen: Mapping[str, Choice]) -> list[Part]:
        found = []
        for j, (name, levels) in enumerate(self.roles.groups.items()):
            same, title = kernels.Same(self.p + j, levels), f"each level of {name}"
            kernel = same if name not in chosen else same * self.placed(self.given(chosen[name]))
            part = self.part(f"group_{j + 1}", title, kernel, self.total / 3)
            found.append(part._replace(kernel=kernel))
        return found

    def prior(self, kernel: Kernel | None, parts: list[Part]) -> GPPrior:
        prior = self.problem.prior(kernel and self.placed(kernel))
        loadings = self.unit / self.problem.units.scale if self.raw and parts else None
        return prior._replace(parts=parts or None, loadings=loadings, integrate_means=bool(parts))

    def named(self, choices: Mapping[str, Choice]) -> GPPrior:
        if not choices or not set(choices) <= (known := {"shared", "related", "own", *self.roles.groups}):
            raise ValueError(
                f"kernel has the terms {list(choices)}, but they must be among 'shared', 'related', "
                f"'own' and the group_columns, which are {list(self.roles.groups)}."
            )
        parts = []
        if "shared" in choices:
            parts.append(self.part("shared", "shared", self.given(choices["shared"]), self.total))
        if "own" in choices:
            kernel = self.given(choices["own"])
            parts.append(self.own("own", "each task's own", kernel, isinstance(kernel, kernels.Stationary)))
        elif self.roles.time is not None:
            parts += self.wandering()
        related = self.given(choices["related"]) if "related" in choices else None
        return self.prior(related, parts + self.groups(choices))

    def default(self, small: bool, relate: bool) -> GPPrior:
        X, m, time, large = self.X, self.m, self.roles.time, self.n > MOST_DENSE_ROWS
        length, root = _length(X), np.sqrt(self.p)
        near = length * self.narrowing
        related = kernels.Matern52(near) + kernels.Linear(MINOR_TERM * length)
        if time is not None:
            related = reduce(add, [self.in_time(k, K["length"]) for k in K["rel"].split()])
        curve: Kernel = kernels.Matern52(length * K["length"] / 2)
        relate |= m < FEW_TASKS or self.n >= m * min(m, ROWS_TO_RELATE if time is None else ROWS_FOR_OWN_SHAPE)
        relate = bool(K["related"]) if K["related"] is not None else relate
        low_rank = small and (large or m > MOST_FULL_RANK)
        if low_rank or (large and self.p > 1):
            curve = kernels.Spanned(curve, _anchors(X, SHARED_ANCHORS if small else RELATED_ANCHORS))
        if low_rank:
            anchors = _anchors(X if time is None else X * (np.arange(self.p) == time), RELATED_ANCHORS)
            related = kernels.Spanned(kernels.Matern52(near) if time is None else related, anchors)
        line = kernels.Constant(np.asarray(self.total**2)) + kernels.Linear(length / self.total / K["trend"])
        parts = [
            self.part("line", "the shared line", line, None),
            self.part("curve", "the shared curve", curve, K["curve"] * self.within),
        ]
        if time is not None and K["sdrift"]:
            parts.append(self.part("sdrift", "the shared drift", self.drift(), K["sdrift"] * self.within))
        if m > 1:
            slopes = K["slope"] * self.within / length
            lines = kernels.Lines(np.asarray(self.between), slopes, np.ones(self.p))
            parts.append(self.part("lines", "each task's line", lines, None, True)._replace(raw=True))
            parts[-1].priors["odds"] = Positive(np.ones(self.p), 0.0, K["odds"])
            own = self.own("own", "each task's curve", kernels.Matern32(near * K["ownlength"] / 2), self.p)
            parts += [own] if time is None else self.wandering()
        for part in parts if time is None and relate and K["follow"] else ():
            if part.name in ("curve", "own"):
                center = np.ones(self.p)
                part.priors["lengthscale"] = Positive(center, 1.5, spread_within(self.p) / 2, "lengthscale")
        prior = self.prior(related if relate else None, parts + self.groups({}))
        prior = prior._replace(own_rank=min(LOW_RANK, m - 1) if low_rank else m - 1 or None, common=m >= FEW_TASKS or m == 1)
        if self.raw and m > 1:
            prior = prior._replace(means=False)
        return self.problem.centered(prior)


def _with_periods_held(prior: GPPrior) -> GPPrior:
    held = {}
    for prefix, kernel in kernels_of(prior).items():
        nodes = jax.tree.leaves(kernel, lambda node: isinstance(node, kernels.Periodic))
        periods = [id(node.period) for node in nodes if isinstance(node, kernels.Periodic)]
        held |= {prefix + k: np.asarray(x) for k, x in kernel_values(kernel).items() if id(x) in periods}
    return prior._replace(held=held or None)


def choose_prior(
    problem: GPProblem, choice: Choice | Mapping[str, Choice], roles: Roles, sums: bool = True, relate: bool = False
) -> GPPrior:
    """The prior of the user's terms, or else of the default ones.

    The default is one related term where a sum has no quick solver, or ``sums`` is off. Tasks
    that are too small for the mode of ``W`` to be sound get no related term, unless ``relate``.
    """
    build = _Builder(problem, roles)
    if isinstance(choice, Mapping):
        return _with_periods_held(build.named(choice))
    small = build.m >= FEW_TASKS and np.bincount(problem.rows.task).max() <= LARGEST_SMALL_TASK
    quick = build.n <= MOST_DENSE_ROWS or small
    plain = not sums or scipy.sparse.issparse(build.X) or build.m == 1 or not quick
    if choice is not None or (plain and roles.time is None):
        return _with_periods_held(build.named({"related": choice}))
    return build.default(small, relate)
