"""Interpret an expression: its names, its arithmetic, and calls of the listed functions."""

import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from inspect import signature

import numpy as np

from mthol.arrays import Floats
from mthol.formulas.functions import FUNCTIONS, Call, as_numbers, matching
from mthol.formulas.syntax import Expression
from mthol.formulas.terms import FACTOR_CALLS
from mthol.formulas.values import FactorValues, Learned, Value
from mthol.tables.columns import listing

CONSTANTS = {"pi": np.pi, "TRUE": 1.0, "FALSE": 0.0, "True": 1.0, "False": 0.0, "Inf": np.inf}
_ARITHMETIC = {
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
_COMPARISONS = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}
_STEP_CALLS = *FACTOR_CALLS, "cut", "floor", "ceiling", "round", "sign"
_STEP_OPERATORS = *_COMPARISONS, "%in%", "%%", "%/%"


def _suggestion(name: str, known: Iterable[str]) -> str:
    spelled = {candidate.strip().lower(): candidate for candidate in known}
    close = difflib.get_close_matches(name.strip().lower(), spelled, 1)
    return f" Did you mean {spelled[close[0]]!r}?" if close else ""


def column_names(expression: Expression, columns: Sequence[str]) -> Iterator[str]:
    """Those that it uses. Any other name or function is refused."""
    for part in expression.walk():
        if part.kind == "call" and part.text not in FUNCTIONS:
            raise part.place.error(
                f"A formula has no function {part.text!r}.{_suggestion(part.text, FUNCTIONS)} "
                f"It has: {', '.join(sorted(FUNCTIONS))}."
            )
        if part.kind == "name" and part.text in columns:
            yield part.text
        elif part.kind == "name" and part.text not in CONSTANTS:
            raise part.place.error(
                f"The table has no column {part.text!r}.{_suggestion(part.text, columns)} "
                f"Columns: {listing(columns)}."
            )


def names_in_steps(expression: Expression) -> set[str]:
    """The names in which it jumps, so that it has no slope in them."""
    steps = (
        x for x in expression.walk() if x.is_call(*_STEP_CALLS) or x.is_operator(*_STEP_OPERATORS)
    )
    return {part.text for step in steps for part in step.walk() if part.kind == "name"}


class Evaluator:
    """``column(name)`` gives a column's value, or None if there is no such column.

    ``learned`` has what each call took from the training rows, by the call's spelling. A call that
    is not there yet learns from the rows at hand.
    """

    def __init__(
        self, column: Callable[[str], Value | None], num_rows: int, learned: dict[str, Learned]
    ) -> None:
        self.column = column
        self.num_rows = num_rows
        self.learned = learned

    def __call__(self, expression: Expression) -> Value:
        # The callers refuse a value that is not finite, and name its row.
        with np.errstate(all="ignore"):
            return self._value(expression.bare)

    def numbers(self, expression: Expression) -> Floats:
        """One for each row."""
        return np.broadcast_to(as_numbers(self(expression), expression), self.num_rows)

    def _value(self, expression: Expression) -> Value:
        if expression.kind == "name":
            value = self.column(expression.text)
            return CONSTANTS[expression.text] if value is None else value
        if expression.kind == "number":
            return float(expression.text)
        if expression.kind == "text":
            return expression.text
        if expression.kind == "call":
            return self._call(expression)
        if expression.is_operator("==", "!=", "%in%"):
            return self._equality(expression)
        operands = [as_numbers(self(x), x) for x in expression.arguments]
        if expression.kind == "sum":
            return _plain(sum(operands[1:], operands[0]))
        if len(operands) == 1:
            return self._unary(expression.text, operands[0])
        return self._binary(expression, *operands)

    def _logical(self, truth: Floats) -> FactorValues:
        return FactorValues.logical(np.broadcast_to(truth, self.num_rows))

    def _unary(self, symbol: str, operand: Floats) -> Value:
        if symbol == "!":
            return self._logical(1 - _truth(operand))
        return _plain(-operand if symbol == "-" else operand)

    def _binary(self, expression: Expression, left: Floats, right: Floats) -> Value:
        symbol = expression.text
        if symbol in _ARITHMETIC:
            return _plain(_ARITHMETIC[symbol](left, right))
        if symbol in _COMPARISONS:
            is_missing = np.isnan(left) | np.isnan(right)
            return self._logical(np.where(is_missing, np.nan, _COMPARISONS[symbol](left, right)))
        if symbol == "&":
            return self._logical(_truth(left) * _truth(right))
        if symbol in ("|", "||"):
            return self._logical(1 - (1 - _truth(left)) * (1 - _truth(right)))
        raise expression.place.error(
            "Within a function, write * for a product, and c() for a list."
        )

    def _equality(self, expression: Expression) -> Value:
        first, second = expression.arguments
        left, right = self(first), self(second)
        if isinstance(left, str) and expression.text != "%in%":
            first, second, left, right = second, first, right, left
        if isinstance(left, FactorValues) and isinstance(right, float | str | list):
            wanted = right if isinstance(right, list) else [right]
            truth = left.memberships[:, sorted(set(matching(left, wanted, second)))].sum(1)
            return self._logical(1 - truth if expression.text == "!=" else truth)
        numbers = as_numbers(left, first)
        if expression.text != "%in%":
            return self._binary(expression, numbers, as_numbers(right, second))
        members = [as_numbers(x, second) for x in (right if isinstance(right, list) else [right])]
        return self._logical(np.where(np.isnan(numbers), np.nan, np.isin(numbers, members)))

    def _call(self, expression: Expression) -> Value:
        function = FUNCTIONS[expression.text]
        given = list(zip(expression.keywords, map(self, expression.arguments), strict=True))
        positional = [value for keyword, value in given if keyword is None]
        named = {keyword: value for keyword, value in given if keyword is not None}
        call = Call(expression, self.learned)
        try:
            signature(function).bind(call, *positional, **named)
        except TypeError:
            _, *parameters = signature(function).parameters
            raise expression.place.error(
                f"The arguments do not suit {expression.text}({', '.join(parameters)})."
            ) from None
        value = function(call, *positional, **named)
        return _plain(value) if isinstance(value, np.ndarray | np.generic) else value


def _plain(numbers: Floats) -> Floats | float:
    return numbers if np.ndim(numbers) else float(numbers)


def _truth(numbers: Floats) -> Floats:
    """A number other than 0 is true. A share between 0 and 1 is that of a mixture of labels."""
    return np.where((numbers < 0) | (numbers > 1), 1.0, numbers)
