"""The columns of a list of terms, with each factor coded as R's ``model.matrix`` codes it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from mthol.arrays import Floats
from mthol.formulas.functions import MOST_COLUMNS, as_numbers
from mthol.formulas.syntax import Expression
from mthol.formulas.terms import FACTOR_CALLS, TermList
from mthol.formulas.values import BasisValues, FactorValues, Smooth, Value

_MOST_CELLS = 500_000_000


class Coded(NamedTuple):
    """Columns that belong together."""

    names: list[str]
    values: Floats
    #: The number of their term.
    term: int = 0
    #: Whether they are a smooth's curves, whose coefficients have one variance.
    are_wiggles: bool = False
    #: Whether they are an indicator for each level or cell, so that they add up to 1.
    are_exhaustive: bool = False


def subject(variable: Expression) -> Expression:
    """What a factor or a smooth is of."""
    if variable.is_call(*FACTOR_CALLS, "s") and variable.arguments:
        return subject(variable.arguments[0].bare)
    return variable


def _of_variable(variable: Expression, value: Value, has_reference: bool) -> Coded:
    """A smooth gives its line."""
    if isinstance(value, FactorValues):
        names = [f"{subject(variable)}={label}" for label in value.labels]
        if has_reference:
            return Coded(names[1:], value.memberships[:, 1:])
        return Coded(names, value.memberships, are_exhaustive=True)
    if isinstance(value, BasisValues):
        return _numbered(variable, value.values)
    if isinstance(value, Smooth):
        return Coded([str(subject(variable))], value.x[:, None])
    numbers = as_numbers(value, variable)
    if not numbers.ndim:
        raise variable.place.error("This is the same in every row. A term must use a column.")
    return Coded([str(variable)], numbers[:, None])


def _numbered(variable: Expression, values: Floats) -> Coded:
    return Coded([f"{variable}[{k + 1}]" for k in range(values.shape[1])], values)


def _product(parts: list[Coded], where: Expression, used: int) -> Coded:
    """The first variable's columns change fastest. The model has ``used`` columns already."""
    width = used + np.prod([len(part.names) for part in parts], dtype=float)
    if width > MOST_COLUMNS or width * len(parts[0].values) > _MOST_CELLS:
        raise where.place.error(
            f"With this term the model has {width:,.0f} columns, and the limits are "
            f"{MOST_COLUMNS:,} columns and {_MOST_CELLS:,} cells. Make a factor of many levels a "
            "grouping, as in (1 | g)."
        )
    if not all(part.names for part in parts):
        return Coded([], parts[0].values[:, :0])
    names, values = parts[0].names, parts[0].values
    for part in parts[1:]:
        names = [f"{first}:{second}" for second in part.names for first in names]
        with np.errstate(all="ignore"):
            values = (part.values[:, :, None] * values[:, None]).reshape(len(values), -1)
    return Coded(names, values, are_exhaustive=all(part.are_exhaustive for part in parts))


def coded_terms(
    effects: TermList, value_of: Callable[[Expression], Value], of_grouping: bool
) -> Iterator[Coded]:
    """A factor loses its reference level if an earlier term holds the rest of its own term.

    A smooth's curves are shrunk, so they need no reference, and every level gets its own.
    """
    earlier = [frozenset[str]()] * effects.has_intercept
    has_constant = effects.has_intercept
    used = 0
    for number, term in enumerate(effects.terms):
        values = list(map(value_of, term))
        spellings = list(map(str, term))
        parts = []
        for variable, value, spelling in zip(term, values, spellings, strict=True):
            cofactors = frozenset(spellings) - {spelling}
            has_reference = any(cofactors <= x for x in earlier) if cofactors else has_constant
            parts.append(_of_variable(variable, value, has_reference))
        coded = _product(parts, term[-1], used)._replace(term=number)
        has_constant |= coded.are_exhaustive
        earlier.append(frozenset(spellings))
        used += len(coded.names)
        yield coded

        smooths = [(k, value) for k, value in enumerate(values) if isinstance(value, Smooth)]
        if len(smooths) > 1:
            raise term[-1].place.error("A term may have one smooth. Use ns(x, 3) for the other.")
        for k, smooth in smooths:
            parts = [_of_variable(*pair, False) for pair in zip(term, values, strict=True)]
            count = smooth.num_own if of_grouping else None
            parts[k] = _numbered(term[k], smooth.wiggles[:, :count])
            coded = _product(parts, term[k], used)._replace(term=number, are_wiggles=True)
            used += len(coded.names)
            yield coded
