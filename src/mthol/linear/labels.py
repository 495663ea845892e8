"""What the standardised effects mean: the effects that a table lists, and the terms to test."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np

from mthol.arrays import Floats
from mthol.fitted.effect_tables import TreatmentContrasts
from mthol.formulas.coding import subject
from mthol.formulas.design import EffectBlock
from mthol.formulas.schema import FormulaSchema
from mthol.linear.hypotheses import Hypothesis
from mthol.linear.kernel_map import KernelMap
from mthol.linear.problem import Units
from mthol.linear.terms import LinearTerms
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class EffectLabels:
    """Those of a table's own inputs, or of a kernel's components."""

    schema: Schema
    units: Units
    kernel_map: KernelMap | None = None
    has_intercept = True

    @property
    def input_names(self) -> list[str]:
        """Those of the coefficients in the user's units."""
        return self.schema.input_names if self.kernel_map is None else self.kernel_map.names

    @property
    def column_names(self) -> list[str]:
        """Those of the standardised inputs."""
        return list(compress(self.input_names, self.units.inputs.kept))

    @property
    def straight_columns(self) -> dict[str, int]:
        """The positions of those in which the model is a straight line, by their names."""
        return {name: j for j, name in enumerate(self.column_names) if self.kernel_map is None}

    @property
    def _inputs(self) -> list[Input]:
        if self.kernel_map is not None or self.schema.sparse:
            return list(map(Input, self.input_names))
        return self.schema.inputs

    @property
    def references(self) -> list[str]:
        """The levels that the others are listed against."""
        return [column.names[0] for column in self._inputs if column.levels is not None]

    def effects(self, standardized: Floats) -> tuple[Floats, Floats]:
        """Coefficients and intercepts in the user's units, from ``(..., p + 1)`` effects.

        No rows can tell what a category's levels have in common from the intercept. It goes into
        the intercept, so each level's coefficient is its difference from the rows' average.
        """
        coef, intercept = self.units.effects(standardized)
        if self.kernel_map is not None or self.units.coefficients is not None:
            return coef, intercept
        for column, cells in zip(self.schema.inputs, self.schema.cells.values(), strict=True):
            if column.shares is not None:
                common = coef[..., cells] @ column.shares
                coef[..., cells] -= common[..., None]
                intercept = intercept + common
        return coef, intercept

    @property
    def _meanings(self) -> tuple[Floats, Floats]:
        """Row ``j`` of each is what standardised effect ``j`` adds to the user's own."""
        each_effect = np.eye(int(self.units.inputs.kept.sum()) + 1)
        return self.units._replace(origin=0.0).effects(each_effect)

    @cached_property
    def population(self) -> TreatmentContrasts:
        return TreatmentContrasts.of(self._inputs, *self._meanings)

    def of_grouping(self, terms: LinearTerms, number: int) -> TreatmentContrasts:
        """In terms of one level's own effects. The tasks have the number 0."""
        return self.population.varying(terms.varies_in(terms.all_groupings[number]))

    def hypotheses(self) -> Iterator[Hypothesis]:
        """That each input has no effect."""
        names, matrix = self.population
        for column in self._inputs if self.kernel_map is None else ():
            rows = matrix[1:][np.isin(names[1:], column.names)]
            yield Hypothesis(str(column.name), rows[rows.any(1)], matrix[:0])


@dataclass(frozen=True, eq=False)
class FormulaLabels(EffectLabels):
    schema: FormulaSchema

    @property
    def has_intercept(self) -> bool:  # type: ignore[override]
        return self.schema.design.population.has_intercept

    @property
    def input_names(self) -> list[str]:
        return self.schema.column_names

    @property
    def column_names(self) -> list[str]:
        return self.schema.design.names

    @property
    def straight_columns(self) -> dict[str, int]:
        """Those of the population's variables that stand alone, and have no smooth."""
        design = self.schema.design
        variables = [x for term in design.formula.population.terms for x in term]
        smoothed = {str(subject(x)) for x in variables if x.is_call("s")}
        alone = {
            str(x) for x in variables if x.kind == "name" or x.is_call("log", "scale")
        } - smoothed
        columns = design.population.columns.tolist()
        return {design.names[j]: j for j in columns if design.names[j] in alone}

    @property
    def references(self) -> list[str]:
        """Those of the factors that have a row for each of their other levels."""
        listed, references = self.schema.design.population.names, []
        for column in self.schema.inputs:
            first, *others = (
                f"{column.name}={x}" for x in self.schema.levels_of(column.name) or [0]
            )
            if others and first not in listed and others[0] in listed:
                references.append(first)
        return references

    def _of_block(self, block: EffectBlock) -> TreatmentContrasts:
        coef, intercept = self._meanings
        slopes = [self.input_names.index(self.column_names[j]) for j in block.columns]
        return TreatmentContrasts(
            block.names, block.recoding @ np.vstack([coef.T[slopes], intercept])
        )

    @cached_property
    def population(self) -> TreatmentContrasts:
        block = self.schema.design.population
        names, matrix = self._of_block(block)
        is_own = np.isin(np.arange(matrix.shape[1]), [*block.columns, matrix.shape[1] - 1])
        return TreatmentContrasts(names, matrix * is_own)

    def of_grouping(self, terms: LinearTerms, number: int) -> TreatmentContrasts:
        block = self.schema.design.groupings[number - terms.tasks.is_idle]
        names, matrix = self._of_block(block)
        return TreatmentContrasts(names, matrix[:, terms.all_groupings[number].columns])

    def hypotheses(self) -> Iterator[Hypothesis]:
        """That each term has no effect, beside the terms that do not contain it."""
        design = self.schema.design
        effects, each_effect = design.formula.population, np.eye(len(design.names) + 1)
        variables = [set(map(str, term)) for term in effects.terms]
        for name, own, columns in zip(effects.names, variables, design.term_columns, strict=True):
            pairs = zip(variables, design.term_columns, strict=True)
            of_relatives = [j for other, its_columns in pairs if own < other for j in its_columns]
            yield Hypothesis(name, each_effect[columns], each_effect[of_relatives])


def labels_of(schema: Schema, units: Units, kernel_map: KernelMap | None = None) -> EffectLabels:
    kind = FormulaLabels if isinstance(schema, FormulaSchema) else EffectLabels
    return kind(schema, units, kernel_map)  # type: ignore[arg-type]
