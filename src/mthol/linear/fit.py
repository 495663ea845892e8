"""A fitted linear model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers, joined
from mthol.inference import relations
from mthol.inference.fit import MIXTURE_DRAWS, BayesianFit, Block, Description, Export
from mthol.inference.numerics import numerics
from mthol.likelihoods.mixtures import Latent, spaced
from mthol.linear import export, statistics
from mthol.linear.kernel_map import KernelMap
from mthol.linear.model import LinearPrior, of_function
from mthol.linear.posterior import Posterior, Unshrunk, new_effects, together
from mthol.linear.problem import Design, Problem, Units
from mthol.tables.columns import listing
from mthol.tables.inputs import Input
from mthol.tables.schema import New

_BLOCK_ROWS = 1024


@dataclass(frozen=True, kw_only=True, eq=False)
class LinearFit(BayesianFit):
    """It has a posterior and a prior for each latent function.

    ``positions`` are the training rows' places in the user's table. They and the ``problem`` have
    no rows in a model that was saved without them, but ``task_rows`` still counts each task's, and
    ``task_weights`` sums their weights. With a ``map``, the inputs are its components.
    """

    kind = "linear"
    map: KernelMap | None
    problem: Problem
    units: Units
    positions: Integers
    task_rows: Integers
    task_weights: Floats
    posteriors: list[Posterior]
    priors: list[LinearPrior]
    #: Whether the tasks' own noise was kept out of their weights.
    equal_weights: bool = False
    unshrunk: list[Unshrunk] | None = None

    def without_rows(self) -> Self:
        none = np.zeros(0, np.intp)
        return replace(self, problem=self.problem.take(none), positions=none)

    @property
    def has_rows(self) -> bool:
        return len(self.positions) > 0

    def require_rows(self, what: str, alternative: str = "") -> None:
        if not self.has_rows:
            raise ValueError(
                f"{what} needs the training rows, and this model was saved without them. Fit it "
                "again, and keep them with save(path, keep_rows=True) or mthol fit --keep-rows."
                + alternative
            )

    @property
    def num_draws(self) -> int:
        return self.posteriors[0].num_draws

    @property
    def input_names(self) -> list[str]:
        return self.schema.input_names if self.map is None else self.map.names

    @property
    def coefficient_names(self) -> list[str]:
        """The inputs; with a latent function for each class, each class's in turn."""
        if not self.likelihood.shape:
            return self.input_names
        return [f"{name} ({k})" for k in self.schema.class_names for name in self.input_names]

    def _design(self, new: New) -> Design:
        X = self.units.inputs.apply(new.X if self.map is None else self.map.apply(new.X))
        return self.problem.place(X, new.task, new.levels)

    def _category_scales(self, new: New) -> Floats:
        """For each latent function and input, how far a new category is from the average one.

        It is one more draw from the spread of the known ones' effects.
        """
        out, end = np.zeros((len(self.posteriors), len(self.schema.inputs))), 0
        if new.unseen is None or self.map is not None:
            return out
        coef = self.units.inputs.slopes(self.effect_draws(64)[:, :-1, ..., :-1])
        coef = coef.reshape(-1, len(self.posteriors), coef.shape[-1])
        for j, column in enumerate(self.schema.inputs):
            begin, end = end, end + len(column.names)
            if column.shares is not None and end - begin > 1:
                variance = coef[..., begin:end].var(-1, ddof=1).mean(0)
                out[:, j] = np.sqrt(variance * (1 + column.shares @ column.shares))
        return out

    def _in_units(self, parts: list[Latent]) -> Latent:
        (mean, variance, noise, sharpness), scale = together(parts), self.units.scale
        return Latent(self.units.latent(mean), scale**2 * variance, scale * noise, sharpness)

    def blocks(self, new: New, most: int | None, spread: bool) -> Iterator[Block]:
        design, scales = self._design(new), self._category_scales(new)
        # After MAP a block may solve for all the tasks again, so it grows with them.
        size = (
            _BLOCK_ROWS if self.num_draws > 1 else max(64 * _BLOCK_ROWS, 5 * self.problem.num_tasks)
        )
        for rows in np.split(np.argsort(new.task, kind="stable"), range(size, len(new.task), size)):
            parts = [own.latent(design.take(rows), most, spread) for own in self.posteriors]
            if new.unseen is not None:
                added = scales**2 @ (new.unseen[rows] < 0).T
                parts = [
                    x._replace(variance=x.variance + v) for x, v in zip(parts, added, strict=True)
                ]
            yield rows, spaced(self.num_draws, len(parts[0].mean), True), self._in_units(parts)

    def draw_latent(self, new: New, count: int, rng: np.random.Generator) -> Block:
        design, scales = self._design(new), self._category_scales(new)
        parts = [own.sample(design, count, rng) for own in self.posteriors]
        if new.unseen is not None:
            added = (new_effects(new.unseen, np.tile(own, (count, 1)), rng) for own in scales)
            parts = [x._replace(mean=x.mean + f) for x, f in zip(parts, added, strict=True)]
        return np.arange(len(new.task)), spaced(self.num_draws, count, True), self._in_units(parts)

    @property
    def effects(self) -> Floats:
        """Standardised, ``(m + 1, p + 1)``; with ``k`` latent functions, ``(m + 1, k, p + 1)``."""
        return joined([own.effects for own in self.posteriors], -2)

    def effect_draws(self, most: int) -> Floats:
        count = min(most, max(200, 20_000_000 // self.effects.size))
        with numerics(self.problem.X.shape[1]):
            return joined([x.effect_draws(count, k) for k, x in enumerate(self.posteriors)], -2)

    def coefficients(self, effects: Floats) -> Floats:
        """In the user's units, with the last axis of `coefficient_names`."""
        coef = self.units.effects(effects)[0]
        return coef.reshape(*coef.shape[: -1 - len(self.likelihood.shape)], -1)

    @property
    def input_spreads(self) -> Floats:
        """The standard deviation of the input of each of `coefficient_names`."""
        return np.tile(self.units.inputs.std, len(self.posteriors))

    @property
    def most_varied(self) -> int:
        """Which of `coefficient_names` the tasks differ in most, for one standard deviation."""
        return int((self.coefficients(self.effects[:-1]).std(0) * self.input_spreads).argmax())

    def _population(self, count: int) -> Floats:
        if self.problem.num_tasks == 1:
            # Nothing is known of other tasks, and the question is of this one.
            return self.effect_draws(count)[:, 0]
        with numerics(self.problem.X.shape[1]):
            return joined([x.population_draws(count, k) for k, x in enumerate(self.posteriors)], -2)

    def population_draws(self) -> Floats:
        """Of the population's `coefficients`."""
        return self.coefficients(self._population(MIXTURE_DRAWS))

    @property
    def _inputs(self) -> list[Input]:
        plain = self.map is not None or self.schema.sparse
        return list(map(Input, self.input_names)) if plain else self.schema.inputs

    def _quoted_effects(self) -> tuple[Floats, Floats]:
        """The population's standardised effects for a table, and draws of them."""
        if self.unshrunk is None:
            row = 0 if self.problem.num_tasks == 1 else -1
            return self.effects[row], self._population(statistics.DRAWS)
        draws = [x.draws(statistics.DRAWS, k) for k, x in enumerate(self.unshrunk)]
        return joined([x.mean for x in self.unshrunk], -2), joined(draws, -2)

    def population_effects(self, tails: Floats) -> pd.DataFrame:
        names, matrix = statistics.contrasts(self._inputs, self.units)
        centre, draws = self._quoted_effects()
        values = np.concatenate([centre[None], draws]) @ matrix.T
        values[..., 0] += self.units.origin
        if self.likelihood.shape:
            names = [f"{name} ({k})" for k in self.schema.class_names[1:] for name in names]
            values = (values[:, 1:] - values[:, :1]).reshape(len(values), -1)
        return statistics.interval_table(names, values[1:].T, tails, values[0])

    def variance_components(self, tails: Floats) -> pd.DataFrame:
        task = "task" if self.schema.task_column is None else str(self.schema.task_column)
        given = (
            self.problem,
            self.task_weights,
            self.units,
            self._inputs,
            [task, *(x.name for x in self.schema.groups)],
        )
        ends = [f" ({k})" for k in self.schema.class_names] if self.likelihood.shape else [""]
        each = zip(ends, self.posteriors, strict=True)
        rows = [
            (name + end, x)
            for end, own in each
            for name, x in statistics.component_draws(own, *given)
        ]
        return statistics.interval_table(
            [name for name, _ in rows], np.array([x for _, x in rows]), tails
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """A statistician's tables under their titles, as far as the model has them."""
        tails, inputs = np.array([0.05, 0.95]), self._inputs
        references = [column.names[0] for column in inputs if column.levels is not None]
        against = f"; categories are against {listing(references)}" * bool(references)
        found = {f"Population effects, with 90% intervals{against}": self.population_effects(tails)}
        if self.posteriors[0].variation(self.problem.varying, self.task_weights) is None:
            return found
        if len(components := self.variance_components(tails)):
            found["Variance components, with 90% intervals"] = components
        return found

    def attributes(self) -> dict[str, object]:
        coef, intercept = self.units.effects(self.effects[:-1])
        found: dict[str, object] = {"coef_": coef, "intercept_": intercept}
        if self.likelihood.has_noise:
            found["noise_"] = self.units.scale * self.posteriors[0].noise[:-1]
        return super().attributes() | found

    @property
    def unrelatable(self) -> str | None:
        if self.units.inputs.kept.sum() * len(self.posteriors) > 1:
            return None
        return "With fewer than two inputs, tasks can differ only in a level and a slope."

    def correlation_factors(self, order: float, deviations: bool, spread: bool) -> Floats:
        sampled = spread or self.run.chains is not None
        effects = self.effect_draws(MIXTURE_DRAWS) if sampled else self.effects[None]
        each = (self.coefficients(x[:-1] - deviations * x[-1:]) for x in effects)
        spreads = self.input_spreads / self.units.scale
        factors = (relations.correlation_factor(coef * spreads, order) for coef in each)
        return relations.stack(factors, len(effects))

    def matrix_draws(self, count: int, repeat: bool) -> dict[str, Floats]:
        """Posterior draws of what ``Ω`` depends on. Several latent functions take turns."""
        if self.run.chains is None:
            raise ValueError("Ω needs posterior draws of W. Fit with inference='nuts'.")
        each = of_function(self.run.chains.draws, len(self.priors))
        if "W" not in each[0]:
            raise ValueError("No coefficient differs between the tasks, so this model has no Ω.")
        fixed = {"degree": np.full_like(each[0]["scale"], self.run.mean_degree)}
        picked = spaced(len(each) * self.num_draws, count, repeat)
        return {
            name: np.concatenate([x for own in each for x in (fixed | own)[name]])[picked]
            for name in ("W", "degree", "scale")
        }

    def _exporter(self) -> export.Exporter:
        given = self.problem, self.units, self.priors, self.run
        return export.Exporter(*given, self.posteriors, self.parameters)

    def log_likelihood(self) -> tuple[Floats, Floats]:
        self.require_rows("Comparing models by their log likelihood")
        exporter = self._exporter()
        with numerics(self.problem.X.shape[1]):
            return exporter.y, exporter.log_likelihood(exporter.posterior())

    def export(self, pointwise: bool) -> Export:
        if pointwise:
            self.require_rows("to_arviz", " Or leave them out, with to_arviz(pointwise=False).")
        with numerics(self.problem.X.shape[1]):
            groups = self._exporter().groups(pointwise)
        if self.has_rows:
            groups["constant_data"]["row_position"] = self.positions
        return Export(groups, export.dims(self.likelihood), {})

    def _note(self) -> str:
        """What a reader of the tables must know of the model."""
        lines = []
        if self.equal_weights:
            lines.append("Each task's own noise sets its intervals, but not its weight.")
        if self.map is None and (shrunk := self.problem.shrunk.sum()):
            tables = "but not" if self.unshrunk else "and"
            lines.append(
                f"The slopes of {shrunk:,} of {len(self.problem.shrunk):,} inputs are shrunk "
                f"towards 0 in predictions and coefficients, {tables} in the population effects."
            )
        return "\n".join(lines)

    def describe(self) -> Description:
        kept = self.units.inputs.kept
        kind = np.full(len(kept), "constant", object)
        kind[kept] = np.where(self.problem.varying, "per task", "shared")
        coef = self.coefficients(self.effects)
        inputs = {
            "population": coef[-1],
            "lowest task": coef[:-1].min(0),
            "highest task": coef[:-1].max(0),
            "kind": np.tile(kind, len(self.posteriors)),
        }
        names = [f"intercept ({k})" for k in self.schema.class_names]
        intercepts = self.units.effects(self.effects[:-1])[1].reshape(len(coef) - 1, -1).T
        tasks: dict[str, object] = {"rows": self.task_rows}
        tasks |= zip(names if self.likelihood.shape else ["intercept"], intercepts, strict=True)
        if self.likelihood.has_noise:
            tasks["noise"] = self.attributes()["noise_"]
        return Description(
            self._note(),
            "Coefficients",
            pd.DataFrame(inputs, self.coefficient_names),
            pd.DataFrame(tasks),
            self.tables(),
        )
