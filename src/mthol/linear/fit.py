"""A fitted linear model."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd

from mthol.arrays import Floats, Integers, SiteValues, joined, with_intercept
from mthol.fitted import categories, effect_tables, relations
from mthol.fitted.bayesian import BayesianFit, Description, affordable_draws
from mthol.fitted.fit import MIXTURE_DRAWS
from mthol.fitted.posterior import without_lone_function
from mthol.fitted.unseen import UnseenEffects
from mthol.inference.numerics import numerics
from mthol.likelihoods import Likelihood
from mthol.likelihoods.mixtures import Latent
from mthol.linear.components import component_draws, matrix_draws
from mthol.linear.export import LinearExport
from mthol.linear.joint_tests import MOST_TESTED_INPUTS, JointTests
from mthol.linear.kernel_map import KernelMap
from mthol.linear.labels import EffectLabels, labels_of
from mthol.linear.levels import numbered_through
from mthol.linear.model import EffectsPrior
from mthol.linear.named_priors import has_degree
from mthol.linear.posterior import EffectsPosterior, LinearPosterior
from mthol.linear.predictor import with_task_terms
from mthol.linear.problem import Problem, Units
from mthol.linear.terms import LinearTerms
from mthol.linear.unshrunk import Unshrunk
from mthol.linear.variables import LinearVariables
from mthol.rows import Rows
from mthol.tables.columns import listing
from mthol.tables.schema import NewRows
from mthol.terms import Term

_CATEGORY_DRAWS = 64
_STAND_INS = 400
_SUMMARY_TAILS = np.array([0.05, 0.95])


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFit(BayesianFit):
    terms: LinearTerms
    #: If there is one, the inputs are its components.
    kernel_map: KernelMap | None
    units: Units
    #: It has no rows in a model that was saved without them.
    problem: Problem
    #: How many training rows each task has, and the sum of their weights.
    task_counts: Integers
    task_weights: Floats
    #: The posterior and the prior of each latent function.
    functions: Sequence[EffectsPosterior]
    priors: Sequence[EffectsPrior]
    #: Whether the tasks' own noise was kept out of their weights.
    equal_weights: bool
    unshrunk: list[Unshrunk] | None
    #: The training rows' encoded inputs, if a formula or a kernel made the model's own from them.
    table_inputs: Floats | None = None
    tests: JointTests | None = None
    # Each draw is of all the tasks' effects, however few rows it is for.
    joint_rows = 20_000

    # The training rows.

    def without_rows(self) -> Self:
        return replace(self, problem=self.problem.take(np.zeros(0, np.intp)), table_inputs=None)

    def training_inputs(self) -> tuple[Floats, Floats] | None:
        rows, scaling = self.problem.rows, self.units.inputs
        if self.table_inputs is not None:
            return self.table_inputs, rows.weight
        if not rows.num_rows or self.kernel_map is not None:
            return None
        X = np.tile(scaling.mean, (rows.num_rows, 1))
        X[:, scaling.kept] += rows.X * scaling.scale[scaling.kept]
        return X, rows.weight

    def mean_inputs(self, unset: list[Hashable]) -> Floats | None:
        is_linear = self.likelihood.has_noise and self.kernel_map is None
        return self.schema.linear_means(unset, self.units.inputs.mean) if is_linear else None

    @property
    def task_rows(self) -> Integers:
        return self.task_counts

    # Prediction.

    def listed_terms(self) -> list[Term]:
        return self.terms.listed()

    @cached_property
    def labels(self) -> EffectLabels:
        return labels_of(self.schema, self.units, self.kernel_map)

    @property
    def input_names(self) -> list[str]:
        return self.labels.input_names

    @property
    def term_input_names(self) -> list[str]:
        return self.labels.column_names

    @property
    def posterior(self) -> LinearPosterior:
        return LinearPosterior(self.functions)

    def standardized(self, rows: Rows) -> Rows:
        rows = self.schema.model_rows(rows)
        X = rows.X if self.kernel_map is None else self.kernel_map.apply(rows.X)
        levels = numbered_through(rows.levels, self.terms.level_counts)
        return rows._replace(X=self.units.inputs.apply(X), levels=levels)

    def in_units(self, latent: Latent, task: Integers) -> Latent:
        scale = self.units.scale
        return latent._replace(
            mean=self.units.latent(latent.mean),
            variance=scale**2 * latent.variance,
            size=scale * latent.size,
        )

    def unseen_categories(self, new: NewRows) -> list[UnseenEffects]:
        if new.categories is None or self.kernel_map is not None:
            return []
        if self.units.coefficients is not None:
            slopes = self.effects[-1].reshape(len(self.functions), -1)[:, :-1]

            def means(rows: Rows) -> Floats:
                return self.standardized(rows).X @ slopes.T

            return list(categories.row_by_row(new, self.schema, means, self.posterior.num_points))
        coef = self.units.inputs.slopes(self.effect_draws(_CATEGORY_DRAWS)[:, :-1, ..., :-1])
        coef = coef.reshape(-1, len(self.functions), coef.shape[-1])
        return list(categories.among_inputs(new, self.schema, coef, self.posterior.num_points))

    @property
    def uses_prior(self) -> bool:
        return has_degree(self.terms)

    @property
    def degree_prior(self) -> dist.Distribution:
        return self.priors[0].degree

    def task_noise(self) -> Floats:
        return self.units.scale * self.functions[0].noise[:-1]

    # The coefficients.

    @property
    def effects(self) -> Floats:
        """Standardised, ``(m + 1, p + 1)``; with ``k`` latent functions, ``(m + 1, k, p + 1)``."""
        return joined(
            [self._with_task_terms(x.effects, x.level_effects) for x in self.functions], -2
        )

    def _with_task_terms(self, effects: Floats, level_effects: Floats) -> Floats:
        return with_task_terms(effects, level_effects, self.terms, self.schema.task_terms)

    def effect_draws(self, most: int) -> Floats:
        count = affordable_draws(self.effects.size, most)
        with numerics(self.problem.num_inputs):
            draws = [x.effect_draws(count, seed) for seed, x in enumerate(self.functions)]
        return joined([self._with_task_terms(*x) for x in draws], -2)

    @property
    def coefficient_names(self) -> list[str]:
        """The inputs; with a latent function for each class, each class's in turn."""
        return [name + suffix for suffix in self._class_suffixes for name in self.input_names]

    @property
    def _class_suffixes(self) -> list[str]:
        """What follows a name, for each latent function."""
        if not self.likelihood.shape:
            return [""]
        return [f" ({label})" for label in self.schema.class_names]

    def coefficients(self, effects: Floats) -> Floats:
        """In the user's units, with the last axis of `coefficient_names`."""
        coef, _ = self.labels.effects(effects)
        return coef.reshape(*coef.shape[: -1 - len(self.likelihood.shape)], -1)

    @property
    def input_spreads(self) -> Floats:
        """The standard deviation of the input of each of `coefficient_names`."""
        return np.tile(self.units.spreads, len(self.functions))

    @property
    def most_varied(self) -> int:
        """Which of `coefficient_names` the tasks differ in most, for one standard deviation."""
        return int((self.coefficients(self.effects[:-1]).std(0) * self.input_spreads).argmax())

    def attributes(self) -> dict[str, object]:
        coef, intercept = self.labels.effects(self.effects[:-1])
        return super().attributes() | {"coef_": coef, "intercept_": intercept}

    # The population, and the variance components.

    @property
    def _has_lone_task(self) -> bool:
        return self.problem.num_tasks == 1 and not self.terms.tasks.is_idle

    def _population_effect_draws(self, count: int) -> Floats:
        if self._has_lone_task:
            # Nothing is known of other tasks, and the question is of this one.
            return self.effect_draws(count)[:, 0]
        with numerics(self.problem.num_inputs):
            draws = [x.population_draws(count, seed) for seed, x in enumerate(self.functions)]
        return joined(draws, -2)

    def population_draws(self) -> Floats:
        """Of the population's `coefficients`."""
        return self.coefficients(self._population_effect_draws(MIXTURE_DRAWS))

    def quoted_population(self, count: int) -> tuple[Floats, Floats]:
        """The standardised effects that tables give, and draws of them. No slope is shrunk."""
        if self.unshrunk is None:
            return self.effects[0 if self._has_lone_task else -1], self._population_effect_draws(
                count
            )
        draws = [x.draws(count, seed) for seed, x in enumerate(self.unshrunk)]
        return joined([x.mean for x in self.unshrunk], -2), joined(draws, -2)

    def population_effects(self, tails: Floats) -> pd.DataFrame:
        estimate, draws = self.quoted_population(effect_tables.DRAWS)
        class_names = self.schema.class_names if self.likelihood.shape else []
        return effect_tables.population_table(
            self.labels.population, self.units.origin, estimate, draws, class_names, tails
        )

    def anova(self) -> pd.DataFrame:
        if self.tests is None:
            raise ValueError(
                f"This model has no tests: it has over {MOST_TESTED_INPUTS} inputs, or was saved "
                "by an earlier release. Fit it again, with no more than that."
            )
        return self.tests.table()

    # Means and contrasts.

    def num_stand_ins(self, on_link: bool) -> float:
        return np.inf if on_link else _STAND_INS

    def stand_ins(self, rows: Rows, on_link: bool) -> Rows:
        """On the scale of the link the model is linear, so the rows' mean stands for them all."""
        if not on_link:
            return self.standardized(rows)
        rows = self.standardized(rows)
        share = rows.weight[None] / rows.weight.sum()
        offset = None if rows.offset is None else share @ rows.offset
        return rows.take(np.zeros(1, np.intp))._replace(X=share @ rows.X, offset=offset)

    def with_labels(self, rows: Rows, task: Integers, levels: Integers) -> Rows:
        levels = self.schema.model_levels(task, levels)
        return rows._replace(task=task, levels=numbered_through(levels, self.terms.level_counts))

    def _population_values(self, rows: Rows) -> tuple[Integers, Floats]:
        """From the effects that the tables give."""
        count = affordable_draws(rows.num_rows)
        estimate, effects = self.quoted_population(count)
        effects = effects - effects.mean(0) + estimate
        points = self.functions[0].draw_points(count)
        points = np.resize(points, len(effects))
        return points, np.moveaxis(effects @ with_intercept(rows.X).T, -1, 1)

    def _known_values(self, rows: Rows, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """Of rows in known tasks or levels."""
        posterior = self.posterior
        cells = max(rows.num_rows * len(self.functions), self.effects.size)
        count = affordable_draws(cells, MIXTURE_DRAWS)
        points = np.resize(posterior.points(count), count)
        f = posterior.joint_draws(rows, points, rng)
        if self.run.chains is None:
            sharpness = np.reshape(posterior.sharpness(rows.task), (-1, 1))
            f += sharpness * posterior.moments(rows, points[:1], False)[0] - f.mean(0)
        return points, without_lone_function(f)

    def _is_of_population(self, rows: Rows) -> bool:
        is_over_tasks = self.problem.num_tasks == 1 or (rows.task < 0).all()
        return bool(is_over_tasks and (rows.levels < 0).all())

    def _likelihood_at(self, rows: Rows, points: Integers) -> Likelihood:
        free = self.functions[0].free_parameter_draws(len(points))
        if free is None or self.unshrunk or not self._is_of_population(rows):
            return super()._likelihood_at(rows, points)
        return self.likelihood.over(
            jax.device_get(self.likelihood.constrain(free)), np.arange(len(points))
        )

    def population_latent(self, rows: Rows, rng: np.random.Generator) -> tuple[Integers, Latent]:
        posterior = self.posterior
        if self._is_of_population(rows):
            points, f = self._population_values(rows)
        else:
            points, f = self._known_values(rows, rng)
        variance = np.zeros((*f.shape[:2], len(self.functions)))
        if not self.likelihood.has_noise:
            for unseen in posterior.unseen_effects(rows):
                variance[..., unseen.function] += unseen.variances(points)
        return points, Latent(f, without_lone_function(variance), np.ones(f.shape[:2]))

    def variance_components(self, tails: Floats) -> pd.DataFrame:
        draws = {
            name + suffix: values
            for suffix, function in zip(self._class_suffixes, self.functions, strict=True)
            for name, values in component_draws(
                function, self.terms, self.labels, self.task_weights, self.likelihood.has_noise
            ).items()
        }
        return effect_tables.interval_table(draws, tails)

    def tables(self) -> dict[str, pd.DataFrame]:
        """A statistician's tables under their titles, as far as the model has them."""
        title = "Population effects, with 90% intervals"
        if references := self.labels.references:
            title += f"; categories are against {listing(references)}"
        titled = {title: self.population_effects(_SUMMARY_TAILS)}
        if self.tests is not None:
            titled["Joint tests of each term, beside those that do not contain it"] = self.anova()
        if self.functions[0].variation(self.terms, self.task_weights) is None:
            return titled
        components = self.variance_components(_SUMMARY_TAILS)
        if len(components):
            titled["Variance components, with 90% intervals"] = components
        return titled

    # How the tasks relate.

    @property
    def unrelatable(self) -> str | None:
        if self.units.coefficients is not None and not len(self.terms.tasks.inputs):
            return "The tasks' term has no slopes, so it makes them differ only in their level."
        if self.problem.num_inputs * len(self.functions) > 1:
            return None
        return "With fewer than two inputs, tasks can differ only in a level and a slope."

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        needs_draws = spread or self.run.chains is not None
        draws = self.effect_draws(MIXTURE_DRAWS) if needs_draws else self.effects[None]
        standardizer = self.input_spreads / self.units.scale

        def factor(effects: Floats) -> Floats:
            of_tasks = effects[:-1] - effects[-1:] if deviations else effects[:-1]
            return relations.correlation_factor(self.coefficients(of_tasks) * standardizer, order)

        return relations.stack(map(factor, draws), len(draws))

    def matrix_draws(self, count: int, repeat: bool) -> SiteValues:
        """Posterior draws of what ``Ω`` depends on."""
        return matrix_draws(self.run, self.terms, len(self.functions), count, repeat)

    # The export and the summary.

    def export(self) -> LinearExport:
        variables = LinearVariables(self.labels, self.terms, self.likelihood, self.priors)
        return LinearExport(self, self.run, self.problem, variables, self.functions)

    def _note(self) -> str:
        lines = []
        has_matrix = any(len(term.inputs) for term in self.terms.all_groupings)
        if has_matrix and self.run.chains is None:
            lines.append(
                "MAP takes the prior at the posterior mean of W's Gram matrix, so it gives the "
                "posterior's centre and not the density's highest point."
            )
        if self.equal_weights:
            lines.append("Each task's own noise sets its intervals, but not its weight.")
        num_shrunk = len(self.terms.shrunk.inputs)
        if self.kernel_map is None and num_shrunk:
            conjunction = "but not" if self.unshrunk else "and"
            lines.append(
                f"The slopes of {num_shrunk:,} of {self.terms.num_inputs:,} inputs are shrunk "
                f"towards 0 in predictions and coefficients, {conjunction} in the population "
                "effects."
            )
        return "\n".join(lines)

    def describe(self) -> Description:
        coef = self.coefficients(self.effects)
        kinds = np.where(np.ptp(coef, axis=0) > 0, "per task", "shared")
        inputs = {
            "population": coef[-1],
            "lowest task": coef[:-1].min(0),
            "highest task": coef[:-1].max(0),
            "kind": np.where(self.input_spreads > 0, kinds, "constant"),
        }
        _, intercepts = self.labels.effects(self.effects[:-1])
        by_function = intercepts.reshape(self.problem.num_tasks, -1).T
        names = [f"intercept{suffix}" for suffix in self._class_suffixes]
        return Description(
            tables=self.tables(),
            note=self._note(),
            inputs_title="Coefficients",
            inputs=pd.DataFrame(inputs, self.coefficient_names),
            tasks=dict(zip(names, by_function, strict=True)),
        )
