"""From an estimator's arguments and a table, to the terms of a linear model.

`docs/method.md` derives each constant here.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from mthol.arrays import Floats, Integers, Mask
from mthol.distributions.log_range import LogRange
from mthol.formulas.design import Wiggles
from mthol.linear.flat_prior import Room, flat_prior_root
from mthol.linear.given_priors import GivenPriors
from mthol.linear.model import GRAND_INTERCEPT_SCALE
from mthol.linear.problem import Problem
from mthol.linear.terms import (
    GroupEffects,
    LinearTerms,
    Population,
    ShrunkSlopes,
    SmoothCurves,
    TaskNoise,
)
from mthol.rules import Rules
from mthol.terms import TASKS

# The scale of the half-normal prior on the spread of log standard deviations that are pooled.
_POOLED_SPREAD = 0.35
# A large effect on the scale of a link. With noise it is the targets' standard deviation, 1.
_LINK_UNIT = 2.5
# The spread of a flat prior, in standard deviations of the targets.
_FLAT_SPREAD = 300.0
# How little the slopes may move the linear predictor in all, in units.
_LEAST_SLOPES = 0.03
# Learned noise that is negligible, as a share of the least known standard deviation.
_NEGLIGIBLE_NOISE = 1e-3
# The noise that the search starts from, in units, where the tasks have no spare rows.
_LEAST_FIRST_NOISE = 0.1
# With no more degrees of freedom than these, the inverse of an estimated variance has no mean.
_FEW_SPARE_ROWS = 2
# The spread of an intercept that is held at 0, in units.
_HELD = 1e-9
_NO_INPUTS = np.zeros(0, np.intp)
# A check of the arguments would compile several programs.
_half_cauchy = partial(dist.HalfCauchy, validate_args=False)
_half_normal = partial(dist.HalfNormal, validate_args=False)


class _Sizes(NamedTuple):
    """What the priors are scaled by."""

    #: A large effect on the latent values.
    unit: float
    #: A slope at which all the inputs together have an effect of one unit.
    slope: float
    #: As in `ShrunkSlopes`, for every input.
    log_variance_ratios: Floats
    #: The share of the rows that the levels' own effects could fit exactly.
    saturation: float

    @property
    def reach(self) -> float:
        """How far the intercept, at the inputs' overall mean, is from the tasks' own rows."""
        return float(np.sqrt(1 + np.expm1(self.log_variance_ratios).sum()))

    @property
    def slopes(self) -> Floats:
        """`slope`, for each input's spread within the tasks."""
        return self.slope * np.exp(self.log_variance_ratios / 2)


class Stated(NamedTuple):
    """What a formula says of a model, beyond which slopes vary between the tasks."""

    #: The inputs in which the population has slopes.
    is_shared: Mask
    #: The population's.
    smooths: list[Wiggles]
    has_intercept: bool
    tasks_have_effects: bool
    #: Whether each task has a noise of its own.
    has_noise_by: bool
    #: Whether the rows' known variances are all the noise.
    noise_is_known: bool


class LinearPreset(NamedTuple):
    """The choices that make a model. Its priors then take their sizes from the rows at hand."""

    #: The inputs that are not constant, to which the two masks refer.
    input_names: list[str]
    #: Whether the slope differs between the tasks.
    varies: Mask
    #: Whether the population's slope has a flat prior.
    is_flat: Mask
    #: As in `TaskNoise`.
    noise_sets_weights: bool | None = True
    #: Whether slopes are shrunk even in the table of effects, as a kernel's components are.
    always_shrinks: bool = False
    #: A factor on the spread of the flat prior, for counts and classes.
    flat_prior_factor: float = 1.0
    rules: Rules = Rules()
    stated: Stated | None = None
    given: GivenPriors | None = None

    @classmethod
    def resolve(
        cls,
        problem: Problem,
        input_names: list[str],
        is_shared: Mask,
        sources: Integers | None,
        noise_sets_weights: bool | None,
        rules: Rules,
    ) -> Self:
        """A slope varies unless it ``is_shared``, or its input is constant within every task.

        ``sources`` is as in `Room.determined`, or None for a kernel's components.
        """
        # A lone task is its own population.
        varies = problem.changes_within_tasks & ~is_shared & (problem.num_tasks > 1)
        preset = cls(input_names, varies, np.zeros_like(varies), noise_sets_weights, rules=rules)
        if sources is None or not rules.flat_slopes:
            return preset.shrinking_all()
        return preset._replace(is_flat=Room.of(problem).determined(varies, sources))

    def with_priors(self, given: GivenPriors) -> Self:
        """A slope that has a prior of its own is not shrunk as well."""
        return self._replace(is_flat=self.is_flat | given.contrasts.any(0), given=given)

    def shrinking_all(self) -> Self:
        return self._replace(is_flat=np.zeros_like(self.is_flat), always_shrinks=True)

    def following(self, whole: "LinearPreset", num_tasks: int) -> Self:
        """That of a fold, with the choices that were made on the ``whole`` table.

        A fold can lack some of the inputs, such as a rare category.
        """
        places = {name: j for j, name in enumerate(whole.input_names)}
        varies, is_flat = self.varies.copy(), self.is_flat.copy()
        for j, name in enumerate(self.input_names):
            if name in places:
                varies[j] = whole.varies[places[name]] and num_tasks > 1
                is_flat[j] = whole.is_flat[places[name]]
        return self._replace(varies=varies, is_flat=is_flat)

    def _sizes(self, problem: Problem, level: Integers, inputs: Integers) -> _Sizes:
        """For a grouping in which these ``inputs`` have slopes, given each row's ``level``."""
        unit = 1.0 if problem.likelihood.has_noise else _LINK_UNIT
        ratios = np.zeros(problem.num_inputs)
        if self.rules.within_task_spread and len(inputs):
            ratios[inputs] = problem.log_variance_ratios(level, inputs)
        counts = np.bincount(level, problem.rows.weight)
        saturation = np.minimum(counts, len(inputs) + 1).sum() / counts.sum()
        # A formula names each grouping's slopes, so its other inputs have no bearing on them.
        num_inputs = len(inputs) if self.stated and len(inputs) else problem.num_inputs
        return _Sizes(unit, unit / max(num_inputs, 1) ** 0.5, ratios, saturation)

    def _further_grouping(self, problem: Problem, number: int) -> GroupEffects:
        layout = problem.level_layout
        inputs = np.array(layout.inputs[number], np.intp)
        sizes = self._sizes(problem, problem.rows.levels[:, number], inputs)
        term = self._group_effects(number + 1, layout.counts[number], inputs, sizes)
        return term._replace(last_column=layout.last_column(number))

    def terms(self, problem: Problem) -> LinearTerms:
        varying = np.flatnonzero(self.varies)
        sizes = self._sizes(problem, problem.rows.task, varying)
        numbers = range(len(problem.level_counts))
        terms = LinearTerms(
            population=self._population(problem, sizes),
            shrunk=self._shrunk_slopes(sizes),
            tasks=self._group_effects(TASKS, problem.num_tasks, varying, sizes),
            groupings=[self._further_grouping(problem, number) for number in numbers],
            noise=self._noise(problem, sizes) if problem.likelihood.has_noise else None,
        )
        if self.stated is not None:
            terms = _as_stated(terms, self.stated, sizes.unit)
        return terms if self.given is None else self.given.applied(terms)

    def _population(self, problem: Problem, sizes: _Sizes) -> Population:
        inputs = np.flatnonzero(self.is_flat)
        if problem.likelihood.has_noise:
            spread = _FLAT_SPREAD * sizes.reach
        else:
            spread = sizes.unit * self.flat_prior_factor
        root = np.zeros((0, 0))
        if len(inputs):
            rows = problem.rows
            root = flat_prior_root(rows.X[:, inputs], rows.weight, spread, sizes.slope)
        return Population(
            name="population",
            title="the effects that all tasks share",
            inputs=inputs,
            grouping=None,
            priors={},
            start={},
            intercept_spread=GRAND_INTERCEPT_SCALE * sizes.reach,
            slopes_root=root,
        )

    def _slope_priors(self, sizes: _Sizes) -> dict[str, dist.Distribution]:
        """Of the slopes' typical scale, and of how far the inputs' log scales differ."""
        least = _LEAST_SLOPES if self.rules.narrow_slope_prior else 0.99
        spread = _POOLED_SPREAD if self.rules.input_variances else 0.01
        return {
            "slopes": LogRange(least * sizes.slope, sizes.slope),
            "spread": _half_normal(spread),
        }

    def _shrunk_slopes(self, sizes: _Sizes) -> ShrunkSlopes:
        is_shrunk = ~self.is_flat
        if self.stated is not None:
            is_shrunk &= self.stated.is_shared
            for smooth in self.stated.smooths:
                is_shrunk[smooth.columns] = False
        inputs = np.flatnonzero(is_shrunk)
        return ShrunkSlopes(
            name="shrunk",
            title="the shared slopes that are shrunk towards 0",
            inputs=inputs,
            grouping=None,
            priors=self._slope_priors(sizes),
            # A narrow start could hide an effect for good.
            start={"slopes": sizes.slopes[inputs]},
            log_variance_ratios=sizes.log_variance_ratios[inputs],
        )

    def _group_effects(
        self, grouping: int, num_levels: int, inputs: Integers, sizes: _Sizes
    ) -> GroupEffects:
        priors = {"intercept": _half_cauchy(sizes.unit * sizes.reach)}
        if len(inputs):
            priors |= self._slope_priors(sizes)
        return GroupEffects(
            name="tasks" if grouping == TASKS else f"group_{grouping}",
            title="each task's deviation" if grouping == TASKS else "each level's effect",
            inputs=inputs,
            grouping=grouping,
            priors=priors,
            # Where levels have their own windows, narrow intercepts would hold their slopes at 0.
            start={
                "intercept": np.asarray(sizes.reach - 1 + 1 / np.e),
                "slopes": sizes.slopes[inputs] * max(sizes.saturation, 1 / np.e),
            },
            num_levels=num_levels,
            log_variance_ratios=sizes.log_variance_ratios[inputs],
        )

    def _noise(self, problem: Problem, sizes: _Sizes) -> TaskNoise:
        # Where no row is spare, the noise and the effects compete. A search that starts with much
        # noise can then settle before the prior has found the patterns among the effects.
        first_noise = max(((1 - sizes.saturation) / np.e) ** 0.5, _LEAST_FIRST_NOISE)
        sets_weights = self.noise_sets_weights
        spare_rows = (1 - sizes.saturation) * problem.rows.weight.sum() / problem.num_tasks
        if sets_weights is None and spare_rows <= _FEW_SPARE_ROWS:
            # With no rows to judge the noises by, the targets' own spreads must decide.
            sets_weights = problem.has_unlike_outputs()
        known_variance = problem.rows.known_variance
        is_negligible = problem.rows.noise_is_known(problem.num_tasks)
        if self.stated is not None:
            is_negligible = self.stated.noise_is_known
        # The noise is that of a row whose precision is 1.
        precision = problem.rows.precision
        scale = 1.0 if precision is None else float(np.mean(1 / precision) ** -0.5)
        if is_negligible and known_variance is not None:
            scale = _NEGLIGIBLE_NOISE * min(1.0, float(np.sqrt(known_variance.min())))
        return TaskNoise(
            name="noise",
            title="each task's noise",
            inputs=_NO_INPUTS,
            grouping=TASKS,
            priors={
                "level": _half_cauchy(scale),
                "spread": _half_normal(_POOLED_SPREAD),
            },
            start={"level": np.asarray(scale * first_noise)},
            sets_weights=sets_weights,
            is_negligible=is_negligible,
            is_common=self.stated is not None and not self.stated.has_noise_by,
        )


def _as_stated(terms: LinearTerms, stated: Stated, unit: float) -> LinearTerms:
    """With a formula's smooths. An intercept that it lacks is held at 0."""
    smooths = [
        SmoothCurves(
            name=f"smooth_{number}",
            title=smooth.name,
            inputs=smooth.columns,
            grouping=None,
            priors={"wiggle": LogRange(_LEAST_SLOPES * unit, unit)},
            start={"wiggle": np.asarray(unit / np.e)},
        )
        for number, smooth in enumerate(stated.smooths, 1)
    ]
    population, tasks = terms.population, terms.tasks
    if not stated.has_intercept:
        population = population._replace(intercept_spread=_HELD)
    if not stated.tasks_have_effects:
        held = {"priors": {"intercept": _half_normal(_HELD)}, "is_idle": True}
        tasks = tasks._replace(**held, start=tasks.start | {"intercept": np.asarray(_HELD)})
    num_unshared = int((~stated.is_shared).sum())
    return replace(
        terms, population=population, tasks=tasks, smooths=smooths, num_unshared=num_unshared
    )
