"""The part that each column of a table plays in a formula. It needs only their names."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Self

from mthol.formulas.evaluation import column_names
from mthol.formulas.syntax import parse
from mthol.formulas.targets import left_columns
from mthol.formulas.terms import FACTOR_CALLS, Formula, expand


class FormulaColumns(NamedTuple):
    formula: Formula
    #: Those that a ``.`` stands for, if the formula has one.
    dot: tuple[str, ...]
    #: Those of the left side.
    targets: list[str]
    inputs: list[str]
    #: The inputs that are only ever made factors.
    categories: list[str]
    #: Those of the groupings.
    labels: list[str]

    @classmethod
    def of(cls, source: str, names: Sequence[Hashable], reserved: Sequence[Hashable] = ()) -> Self:
        """A ``.`` leaves out the ``reserved`` columns, the targets and the groupings."""
        if not isinstance(source, str):
            parse(source)
        columns = [name for name in names if isinstance(name, str)]
        formula = expand(source)
        targets = left_columns(formula.target, columns)
        if not targets:
            raise formula.target.place.error("The target must use a column.")
        labels = []
        for column in (column for term in formula.groups for column in term.columns):
            labels += list(column_names(column, columns))
            if column.text not in columns:
                raise column.place.error("A grouping must be columns, as in (1 | school/class).")
        dot: tuple[str, ...] = ()
        if any(str(variable) == "." for variable in formula.variables()):
            dot = tuple(name for name in columns if name not in (*targets, *labels, *reserved))
            formula = expand(source, dot)
        variables = list(formula.variables())
        uses = Counter(name for variable in variables for name in column_names(variable, columns))
        as_factors = Counter(
            part.arguments[0].bare.text
            for variable in variables
            for part in variable.walk()
            if part.is_call(*FACTOR_CALLS) and part.arguments
            if part.arguments[0].bare.kind == "name"
        )
        categories = [name for name, count in uses.items() if as_factors[name] == count]
        return cls(formula, dot, targets, list(uses), categories, list(dict.fromkeys(labels)))
