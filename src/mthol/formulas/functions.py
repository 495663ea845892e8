"""The functions that a formula may call. Their names and arguments are R's."""

from collections.abc import Callable
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

import numpy as np
from scipy import special

from mthol.arrays import Floats
from mthol.formulas import bases
from mthol.formulas.bases import SplineBasis
from mthol.formulas.syntax import Expression
from mthol.formulas.terms import FACTOR_CALLS
from mthol.formulas.values import BasisValues, FactorValues, Learned, Levels, Smooth, Value
from mthol.tables.columns import listing

#: The most columns that a model may have, and so the most levels of a factor.
MOST_COLUMNS = 5000
_MOST_DEGREE = 12
_MOST_KNOTS = 100
# A smooth's knots, as in mgcv; and how many of its curves each level of a grouping gets.
_KNOTS = 10
_OWN_WIGGLES = 4
LearnedT = TypeVar("LearnedT", bound=Learned)


def as_numbers(value: Value, where: Expression) -> Floats:
    """One number, or one for each row. True is 1."""
    if isinstance(value, FactorValues) and value.is_logical:
        return value.memberships[:, 1]
    if isinstance(value, FactorValues):
        raise where.place.error(
            f"This must be numbers, but has the categories {listing(value.labels, 5)}. Compare it "
            f"with one of them, as in {where} == {value.labels[0]!r}, or correct the column."
        )
    if not isinstance(value, float | np.ndarray):
        raise where.place.error("This must be a number, or one column of numbers.")
    return np.asarray(value, float)


def _spelled(label: object) -> str:
    return str(label).removesuffix(".0")


def matching(factor: FactorValues, labels: list[float | str], where: Expression) -> list[int]:
    """The position of each of these among the factor's levels."""
    spelled = [_spelled(int(x) if factor.is_logical else x) for x in factor.labels]  # type: ignore[call-overload]
    for label in labels:
        if _spelled(label) not in spelled:
            raise where.place.error(
                f"No row has the level {_spelled(label)!r}. The levels: {listing(factor.labels)}."
            )
    return [spelled.index(_spelled(label)) for label in labels]


class Call(NamedTuple):
    """The first argument of every function."""

    expression: Expression
    #: As in `Evaluator`.
    learned: dict[str, Learned]

    def error(self, message: str) -> ValueError:
        return self.expression.place.error(message)

    def numbers(self, value: Value) -> Floats:
        return as_numbers(value, self.expression)

    def column(self, value: Value) -> Floats:
        if not (numbers := self.numbers(value)).ndim:
            raise self.error(f"{self.expression.text}() needs a column, and not a constant.")
        return numbers

    def whole(self, name: str, value: Value, least: int, most: int) -> int:
        if not (isinstance(value, float) and value.is_integer() and least <= value <= most):
            raise self.error(f"{name} must be a whole number from {least} to {most}.")
        return int(value)

    def remembered(self, learn: Callable[[], LearnedT]) -> LearnedT:
        if str(self.expression) not in self.learned:
            self.learned[str(self.expression)] = learn()
        return cast(LearnedT, self.learned[str(self.expression)])

    def curves(self, x: Value, least_values: int, learn: Callable[[Floats], SplineBasis]) -> Floats:
        """The functions of a basis that needs so many distinct training values."""
        column = self.column(x)

        def checked() -> SplineBasis:
            finite = column[np.isfinite(column)]
            if len(np.unique(finite)) < least_values:
                raise self.error(
                    f"This needs {least_values} distinct values, and the rows have "
                    f"{len(np.unique(finite))}. Use a simpler curve, a line, or factor()."
                )
            if not 1e-100 < np.ptp(finite) < 1e100:
                raise self.error("These values span too much or too little. Rescale them.")
            return learn(finite)

        return self.remembered(checked).at(column)


def _as_factor(call: Call, x: Value) -> FactorValues:
    if isinstance(x, FactorValues):
        return x
    column = call.column(x)

    def learn() -> Levels:
        values, counts = np.unique(column[np.isfinite(column)], return_counts=True)
        if not 0 < len(values) <= MOST_COLUMNS:
            raise call.error(f"This has {len(values):,} levels, and may have {MOST_COLUMNS:,}.")
        labels = [int(value) if value.is_integer() else value for value in values.tolist()]
        return Levels(cast(list[object], labels), counts / counts.sum())

    levels = call.remembered(learn)
    memberships = 1.0 * (column[:, None] == np.array(levels.labels, float))
    memberships[~memberships.any(1)] = levels.shares
    memberships[~np.isfinite(column)] = np.nan
    return FactorValues(levels.labels, memberships)


def _factor(
    call: Call, x: Value, levels: Value | None = None, ref: Value | None = None
) -> FactorValues:
    """The ``levels`` that are named come first, and ``ref`` before all."""
    factor = _as_factor(call, x)
    first: list[float | str] = []
    for given in (ref, levels):
        if isinstance(given, float | str | list):
            first += given if isinstance(given, list) else [given]
        elif given is not None:
            raise call.error("A level must be a number or text, as in factor(arm, ref='placebo').")
    order = [*matching(factor, first, call.expression), *range(len(factor.labels))]
    return factor.reordered(list(dict.fromkeys(order)))


def _relevel(call: Call, x: Value, ref: Value) -> FactorValues:
    return _factor(call, x, ref=ref)


def _cut(call: Call, x: Value, breaks: Value) -> FactorValues:
    """Intervals that hold their upper ends. A value outside all of them is missing."""
    edges = [call.numbers(edge) for edge in breaks] if isinstance(breaks, list) else []
    if len(edges) < 3 or not (np.diff(edges) > 0).all():
        raise call.error("cut() needs three or more rising breaks: cut(x, c(-Inf, 0, 5, Inf)).")
    column = call.column(x)
    inside = np.column_stack([(low < column) & (column <= high) for low, high in pairwise(edges)])
    labels: list[object] = [f"({low:g}, {high:g}]" for low, high in pairwise(edges)]
    return FactorValues(labels, np.where(inside.any(1, keepdims=True), inside, np.nan))


def _combine(call: Call, *values: Value) -> list[float | str]:
    if not values or not all(isinstance(value, float | str) for value in values):
        raise call.error("c() lists numbers or text, as in c('low', 'high').")
    return cast(list[float | str], list(values))


def _scale(call: Call, x: Value, center: Value = 1.0, scale: Value = 1.0) -> Floats:
    centres, scales = call.whole("center", center, 0, 1), call.whole("scale", scale, 0, 1)

    def learn(values: Floats) -> SplineBasis:
        centre = centres * values.mean()
        spread = np.sqrt(((values - centre) ** 2).sum() / (len(values) - 1))
        return bases.line(values, centre, spread if scales else 1.0)

    return call.curves(x, 2, learn)[:, 0]


def _poly(call: Call, x: Value, degree: Value = 1.0, raw: Value = 0.0) -> BasisValues:
    order = call.whole("degree", degree, 1, _MOST_DEGREE)
    if call.whole("raw", raw, 0, 1):
        return BasisValues(call.column(x)[:, None] ** np.arange(1, order + 1))
    return BasisValues(call.curves(x, order + 1, lambda x: bases.orthogonal_polynomials(x, order)))


def _bs(call: Call, x: Value, df: Value | None = None, degree: Value = 3.0) -> BasisValues:
    order = call.whole("degree", degree, 1, _MOST_DEGREE)
    count = order if df is None else call.whole("df", df, order, _MOST_KNOTS)
    return BasisValues(call.curves(x, count + 1, lambda x: bases.b_splines(x, count, order)))


def _ns(call: Call, x: Value, df: Value) -> BasisValues:
    count = call.whole("df", df, 1, _MOST_KNOTS)
    return BasisValues(call.curves(x, count + 1, lambda x: bases.natural_splines(x, count)))


def _smooth(call: Call, x: Value, k: Value | None = None) -> Smooth:
    knots = _KNOTS if k is None else call.whole("k", k, 3, _MOST_KNOTS)
    wiggles = call.curves(x, 3, lambda x: bases.wiggles(x, min(knots, len(np.unique(x)))))
    return Smooth(call.column(x), wiggles, _OWN_WIGGLES if k is None else knots)


def _log(call: Call, x: Value, base: Value = np.e) -> Floats:
    return np.log(call.numbers(x)) / np.log(call.numbers(base))


def _round(call: Call, x: Value, digits: Value = 0.0) -> Floats:
    return np.round(call.numbers(x), call.whole("digits", digits, -15, 15))


def _ifelse(call: Call, test: Value, yes: Value, no: Value) -> Floats:
    share, first, second = map(call.numbers, (test, yes, no))
    mixture = share * first + (1 - share) * second
    return np.where(share == 0, second, np.where((share >= 1) | (share < 0), first, mixture))


def _identity(call: Call, x: Value) -> Value:
    return x


def _of_one(function: Callable[[Floats], Floats]) -> Callable[..., Value]:
    def elementwise(call: Call, x: Value) -> Floats:
        return function(call.numbers(x))

    return elementwise


def _of_several(function: Callable[[Floats, Floats], Floats]) -> Callable[..., Value]:
    def elementwise(call: Call, x: Value, *others: Value) -> Floats:
        return reduce(function, map(call.numbers, (x, *others)))

    return elementwise


def _of_training_rows(statistic: Callable[[Floats], float]) -> Callable[..., Value]:
    """A new table gets the training rows' value, and not its own."""

    def constant(call: Call, x: Value) -> float:
        def learn() -> SplineBasis:
            column = call.column(x)
            return SplineBasis(np.array([0.0, 1.0]), 0, np.array([[statistic(column)]]))

        return float(call.remembered(learn).coefficients.item())

    return constant


_ELEMENTWISE: dict[str, Callable[[Floats], Floats]] = {
    "abs": np.abs,
    "as.numeric": np.asarray,
    "asin": np.arcsin,
    "atan": np.arctan,
    "ceiling": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "floor": np.floor,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "offset": np.asarray,
    "plogis": special.expit,
    "qlogis": special.logit,
    "sign": np.sign,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
}
FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{name: _of_one(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(FACTOR_CALLS, _factor),
    "relevel": _relevel,
    "I": _identity,
    "bs": _bs,
    "c": _combine,
    "cut": _cut,
    "ifelse": _ifelse,
    "log": _log,
    "max": _of_training_rows(np.max),
    "mean": _of_training_rows(np.mean),
    "min": _of_training_rows(np.min),
    "ns": _ns,
    "pmax": _of_several(np.maximum),
    "pmin": _of_several(np.minimum),
    "poly": _poly,
    "round": _round,
    "s": _smooth,
    "scale": _scale,
    "sd": _of_training_rows(lambda x: float(np.sqrt(x.var() * len(x) / max(len(x) - 1, 1)))),
}
