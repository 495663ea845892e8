"""The one quantity whose values and changes the page quotes, and how it is worded."""

from collections.abc import Hashable
from typing import Literal, NamedTuple, Self

import numpy as np
from markupsafe import Markup
from scipy.special import logit

from mthol.arrays import Floats
from mthol.estimators.scoring import LEVEL
from mthol.fitted.bayesian import BayesianFit
from mthol.formulas.schema import FormulaSchema
from mthol.likelihoods import Classes
from mthol.report.words import exact, label, sentence, with_ends
from mthol.tables.schema import Schema

_LEAST_CHANCE = 1e-12


def target_of(schema: Schema) -> str:
    return schema.target or "the target"


def _offset_exposure(schema: Schema) -> Hashable | None:
    """The column ``x`` of a formula's ``offset(log(x))``, if it is in nothing else."""
    if not isinstance(schema, FormulaSchema) or len(schema.design.formula.offsets) != 1:
        return None
    formula = schema.design.formula
    name = str(formula.offsets[0]).removeprefix("offset(log(").removesuffix("))")
    uses = [x for part in formula.variables() for x in part.walk() if x.text == name]
    return name if len(uses) == 1 and name in schema.cells else None


class Measure(NamedTuple):
    """The mean target, or a chance. It has several *parts* only for unordered classes."""

    schema: Schema
    #: What a change in it is counted in.
    changes_in: Literal["units", "ratios", "points"]
    #: The column that a rate is per, if any.
    exposure: Hashable | None
    #: What the model's values are multiplied by: 100 for a chance, and for a rate its exposure.
    factor: float = 1.0
    #: For ordered classes, the position of the lowest one that counts towards the chance.
    lowest_class: int | None = None

    @classmethod
    def of(cls, fit: BayesianFit) -> Self:
        schema, family = fit.schema, fit.likelihood
        if family.has_odds:
            is_ordered = isinstance(family, Classes) and not family.shape
            is_split = is_ordered and len(schema.class_names) > 2
            return cls(schema, "points", None, 100.0, 1 if is_split else None)
        if not family.has_log_link:
            return cls(schema, "units", None)
        return cls(schema, "ratios", schema.size[1] if schema.size else _offset_exposure(schema))

    def suited_to(self, overall: Floats) -> Self:
        """Given the model's overall mean, or each class's chance.

        A small rate is per a power of ten, and ordered classes are split nearest to their middle.
        """
        if self.lowest_class is not None:
            below = overall.cumsum()[:-1]
            return self._replace(lowest_class=1 + int(np.abs(below - 0.5).argmin()))
        if self.exposure is not None and 0 < overall.max() < 0.1:
            return self._replace(factor=10.0 ** -np.floor(np.log10(overall.max())))
        return self

    @property
    def target(self) -> str:
        return target_of(self.schema)

    @property
    def num_parts(self) -> int:
        count = len(self.schema.class_names)
        return count if count > 2 and self.lowest_class is None else 1

    def in_parts(self, values: Floats) -> Floats:
        """The model's means, with any last axis of classes replaced by one of the parts."""
        if self.lowest_class is not None:
            return values[..., self.lowest_class :].sum(-1, keepdims=True)
        return values if self.num_parts > 1 else values[..., None]

    def on_link(self, values: Floats) -> Floats:
        """Where the posterior of the model's means is near to a normal."""
        if self.changes_in == "points":
            return logit(values.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE))
        return np.log(values) if self.changes_in == "ratios" else values

    @property
    def no_change(self) -> float:
        return 1.0 if self.changes_in == "ratios" else 0.0

    def change_sizes(self, changes: Floats) -> Floats:
        """Signed, and 0 for no change."""
        return np.log(changes) if self.changes_in == "ratios" else changes

    def target_label(self, column: object = None) -> Markup:
        """``column`` is that of a wide table."""
        return label(self.target if column is None else column)

    def event(self, part: int = 0, column: object = None) -> Markup:
        """What a classifier's chance is of."""
        target, classes = self.target_label(column), self.schema.class_names
        if self.lowest_class is None:
            return sentence("{} is {}", target, label(classes[part if self.num_parts > 1 else 1]))
        above = " or higher" * (self.lowest_class < len(classes) - 1)
        return sentence("{} is {}{}", target, label(classes[self.lowest_class]), above)

    def name(self, part: int = 0, column: object = None) -> Markup:
        if self.schema.classes is not None:
            return sentence("the chance that {}", self.event(part, column))
        target = self.target_label(column)
        if self.changes_in == "points" and self.schema.size is not None:
            return sentence("the rate of {} among {}", target, label(self.schema.size[1]))
        if self.exposure is None:
            return sentence("the mean of {}", target)
        amount = "unit" if self.factor == 1 else exact(self.factor)
        return sentence("the mean of {} per {} of {}", target, amount, label(self.exposure))

    def name_of_all_parts(self, column: object = None) -> Markup:
        if self.num_parts == 1:
            return self.name(0, column)
        return sentence("the chance of each class of {}", self.target_label(column))

    def values(self, estimate: Floats) -> list[str]:
        """A mean and its interval's ends."""
        texts = with_ends(self.factor * estimate, is_positive=self.changes_in != "units")
        return [f"{text}%" for text in texts] if self.changes_in == "points" else texts

    def shown_changes(self, changes: Floats) -> Floats:
        return changes if self.changes_in == "ratios" else self.factor * changes

    def changes(self, estimate: Floats) -> list[str]:
        """A change and its interval's ends."""
        if self.changes_in == "ratios":
            return with_ends(estimate, is_positive=True)
        return with_ends(self.shown_changes(estimate), "+")

    @property
    def unit_of_change(self) -> str:
        """What follows a change."""
        return {"units": "", "ratios": " times", "points": " percentage points"}[self.changes_in]

    def value_phrase(self, estimate: Floats) -> str:
        value, lower, upper = self.values(estimate)
        return f"{value} ({LEVEL:.0%} interval {lower} to {upper})"

    def change_phrase(self, estimate: Floats, name: Markup) -> Markup:
        value, lower, upper = self.changes(estimate)
        form = "{}{} {}" if self.changes_in == "ratios" else "a change of {}{} in {}"
        change = sentence(form, value, self.unit_of_change, name)
        return sentence("{} ({:.0%} interval {} to {})", change, LEVEL, lower, upper)
