"""A fitted linear model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import numpyro.distributions as dist
import pandas as pd

from mthol.arrays import Floats, Integers, SiteValues, joined
from mthol.fitted import effect_tables, relations
from mthol.fitted.bayesian import BayesianFit, Description
from mthol.fitted.fit import MIXTURE_DRAWS
from mthol.fitted.unseen import UnseenEffects
from mthol.inference.numerics import numerics
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linear.export import LinearExport
from mthol.linear.kernel_map import KernelMap
from mthol.linear.levels import numbered_through
from mthol.linear.model import EffectsPrior, sites_by_function
from mthol.linear.posterior import EffectsPosterior, LinearPosterior
from mthol.linear.priors import typical_size
from mthol.linear.problem import Problem, Units
from mthol.linear.terms import LinearTerms
from mthol.linear.unshrunk import Unshrunk
from mthol.rows import Rows
from mthol.tables.columns import listing
from mthol.tables.inputs import Input
from mthol.tables.schema import NewRows
from mthol.terms import Term

# Draws of all the effects take at most the first number of cells, if that leaves the second.
_MOST_DRAWN_CELLS = 20_000_000
_LEAST_DRAWS = 200
_CATEGORY_DRAWS = 64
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

    # The training rows.

    def without_rows(self) -> Self:
        return replace(self, problem=self.problem.take(np.zeros(0, np.intp)))

    @property
    def task_rows(self) -> Integers:
        return self.task_counts

    # Prediction.

    def listed_terms(self) -> list[Term]:
        return self.terms.listed()

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names if self.kernel_map is None else self.kernel_map.names

    @property
    def term_input_names(self) -> list[str]:
        return list(compress(self.input_names, self.units.inputs.kept))

    @property
    def posterior(self) -> LinearPosterior:
        return LinearPosterior(self.functions)

    def standardized(self, rows: Rows) -> Rows:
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
        """A new category is one more draw from the spread of the known ones' effects."""
        if new.categories is None or self.kernel_map is not None:
            return []
        coef = self.units.inputs.slopes(self.effect_draws(_CATEGORY_DRAWS)[:, :-1, ..., :-1])
        coef = coef.reshape(-1, len(self.functions), coef.shape[-1])
        unseen, end = [], 0
        for column, codes in zip(self.schema.inputs, new.categories.T, strict=True):
            begin, end = end, end + len(column.names)
            if column.shares is None or end - begin < 2:
                continue
            between = coef[..., begin:end].var(-1, ddof=1).mean(0)
            # The prediction is at the known categories' average, which has an error too.
            for number, variance in enumerate(between * (1 + column.shares @ column.shares)):
                spreads = np.full(self.posterior.num_points, np.sqrt(variance))
                unseen.append(UnseenEffects.of_intercepts(number, codes, spreads))
        return unseen

    @property
    def degree_prior(self) -> dist.LogNormal:
        return self.priors[0].degree

    def task_noise(self) -> Floats:
        return self.units.scale * self.functions[0].noise[:-1]

    # The coefficients.

    @property
    def effects(self) -> Floats:
        """Standardised, ``(m + 1, p + 1)``; with ``k`` latent functions, ``(m + 1, k, p + 1)``."""
        return joined([function.effects for function in self.functions], -2)

    def effect_draws(self, most: int) -> Floats:
        count = min(most, max(_LEAST_DRAWS, _MOST_DRAWN_CELLS // self.effects.size))
        with numerics(self.problem.num_inputs):
            draws = [x.effect_draws(count, seed) for seed, x in enumerate(self.functions)]
        return joined(draws, -2)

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
        coef, _ = self.units.effects(effects)
        return coef.reshape(*coef.shape[: -1 - len(self.likelihood.shape)], -1)

    @property
    def input_spreads(self) -> Floats:
        """The standard deviation of the input of each of `coefficient_names`."""
        return np.tile(self.units.inputs.std, len(self.functions))

    @property
    def most_varied(self) -> int:
        """Which of `coefficient_names` the tasks differ in most, for one standard deviation."""
        return int((self.coefficients(self.effects[:-1]).std(0) * self.input_spreads).argmax())

    def attributes(self) -> dict[str, object]:
        coef, intercept = self.units.effects(self.effects[:-1])
        return super().attributes() | {"coef_": coef, "intercept_": intercept}

    # The population, and the variance components.

    def _population_effect_draws(self, count: int) -> Floats:
        if self.problem.num_tasks == 1:
            # Nothing is known of other tasks, and the question is of this one.
            return self.effect_draws(count)[:, 0]
        with numerics(self.problem.num_inputs):
            draws = [x.population_draws(count, seed) for seed, x in enumerate(self.functions)]
        return joined(draws, -2)

    def population_draws(self) -> Floats:
        """Of the population's `coefficients`."""
        return self.coefficients(self._population_effect_draws(MIXTURE_DRAWS))

    @property
    def _table_inputs(self) -> list[Input]:
        if self.kernel_map is not None or self.schema.sparse:
            return list(map(Input, self.input_names))
        return self.schema.inputs

    @property
    def _contrasts(self) -> effect_tables.TreatmentContrasts:
        each_effect = np.eye(self.problem.num_inputs + 1)
        meanings = self.units._replace(origin=0.0).effects(each_effect)
        return effect_tables.TreatmentContrasts.of(self._table_inputs, *meanings)

    def population_effects(self, tails: Floats) -> pd.DataFrame:
        if self.unshrunk is None:
            estimate = self.effects[0 if self.problem.num_tasks == 1 else -1]
            draws = self._population_effect_draws(effect_tables.DRAWS)
        else:
            estimate = joined([x.mean for x in self.unshrunk], -2)
            draws = joined(
                [x.draws(effect_tables.DRAWS, seed) for seed, x in enumerate(self.unshrunk)], -2
            )
        class_names = self.schema.class_names if self.likelihood.shape else []
        return effect_tables.population_table(
            self._contrasts, self.units.origin, estimate, draws, class_names, tails
        )

    def _component_draws(self, function: EffectsPosterior) -> SiteValues:
        variation = function.variation(self.terms, self.task_weights)
        if variation is None:
            raise ValueError("This model was saved without its scales' posterior. Fit it again.")
        draws: SiteValues = {}
        for term, name, covariances in zip(
            self.terms.all_groupings, self.schema.grouping_names, variation.groupings, strict=True
        ):
            # One task shows nothing of how tasks differ.
            if term.num_levels > 1:
                contrasts = self._contrasts.varying(self.terms.varies_in(term))
                draws |= effect_tables.grouping_components(covariances, contrasts, name)
        if self.likelihood.has_noise:
            draws["sd(noise)"] = self.units.scale * variation.noise
        return draws

    def variance_components(self, tails: Floats) -> pd.DataFrame:
        draws = {
            name + suffix: values
            for suffix, function in zip(self._class_suffixes, self.functions, strict=True)
            for name, values in self._component_draws(function).items()
        }
        return effect_tables.interval_table(draws, tails)

    def tables(self) -> dict[str, pd.DataFrame]:
        """A statistician's tables under their titles, as far as the model has them."""
        title = "Population effects, with 90% intervals"
        references = [column.names[0] for column in self._table_inputs if column.levels is not None]
        if references:
            title += f"; categories are against {listing(references)}"
        titled = {title: self.population_effects(_SUMMARY_TAILS)}
        if self.functions[0].variation(self.terms, self.task_weights) is None:
            return titled
        components = self.variance_components(_SUMMARY_TAILS)
        if len(components):
            titled["Variance components, with 90% intervals"] = components
        return titled

    # How the tasks relate.

    @property
    def unrelatable(self) -> str | None:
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
        """Posterior draws of what ``Ω`` depends on. Several latent functions take turns."""
        if self.run.chains is None:
            raise ValueError("Ω needs posterior draws of W. Fit with inference='nuts'.")
        by_function = sites_by_function(self.run.chains.draws, len(self.functions))
        if "W" not in by_function[0] or not len(self.terms.tasks.inputs):
            raise ValueError("No coefficient differs between the tasks, so this model has no Ω.")
        for sites in by_function:
            W = sites["W"]
            degree = sites.setdefault("degree", np.full(W.shape[:2], self.run.mean_degree))
            d, m = W.shape[2:]
            sites.setdefault("scale", typical_size(d, m, 1.0) ** (-1 / degree))
        chosen = spaced(len(by_function) * self.num_draws, count, repeat)
        return {
            name: np.concatenate([chain for sites in by_function for chain in sites[name]])[chosen]
            for name in ("W", "degree", "scale")
        }

    # The export and the summary.

    def export(self) -> LinearExport:
        return LinearExport(
            self, self.run, self.terms, self.problem, self.units, self.functions, self.priors
        )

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
        is_kept = self.units.inputs.kept
        kinds = np.full(len(is_kept), "constant", object)
        kinds[is_kept] = np.where(self.terms.effect_varies[:-1], "per task", "shared")
        coef = self.coefficients(self.effects)
        inputs = {
            "population": coef[-1],
            "lowest task": coef[:-1].min(0),
            "highest task": coef[:-1].max(0),
            "kind": np.tile(kinds, len(self.functions)),
        }
        _, intercepts = self.units.effects(self.effects[:-1])
        by_function = intercepts.reshape(self.problem.num_tasks, -1).T
        names = [f"intercept{suffix}" for suffix in self._class_suffixes]
        return Description(
            tables=self.tables(),
            note=self._note(),
            inputs_title="Coefficients",
            inputs=pd.DataFrame(inputs, self.coefficient_names),
            tasks=dict(zip(names, by_function, strict=True)),
        )
