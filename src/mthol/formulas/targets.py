"""The left side of a formula: the targets, and their trials."""

import numpy as np
import pandas as pd
from pandas.api import types

from mthol.formulas.coding import subject
from mthol.formulas.evaluation import Evaluator, column_names
from mthol.formulas.syntax import Expression
from mthol.formulas.terms import FACTOR_CALLS
from mthol.formulas.values import FactorValues, Learned, Value
from mthol.tables.columns import place, plain
from mthol.tables.inputs import Input


def split_counts(left: Expression) -> tuple[Expression, Expression | None]:
    """The target; and from ``cbind(successes, failures)``, the trials."""
    if not left.is_call("cbind"):
        return left, None
    if len(left.arguments) != 2:
        raise left.place.error("cbind() takes the successes and the failures: cbind(k, n - k).")
    successes, failures = (argument.bare for argument in left.arguments)
    # In cbind(k, n - k) they are n, so that a new table need not have the successes.
    if failures.kind == "sum" and len(failures.arguments) == 2:
        total, less = failures.arguments
        if less.is_operator("-", operands=1) and str(less.arguments[0].bare) == str(successes):
            return successes, total.bare
    return successes, left._replace(kind="sum", arguments=(successes, failures))


def left_columns(left: Expression, columns: list[str]) -> list[str]:
    parts = [part for part in split_counts(left) if part is not None]
    return list(dict.fromkeys(name for part in parts for name in column_names(part, columns)))


def _evaluator(frame: pd.DataFrame, learned: dict[str, Learned]) -> Evaluator:
    def column(name: str) -> Value | None:
        if name not in frame:
            return None
        cells = frame[name]
        if types.is_numeric_dtype(cells):
            return Input(name).values(cells)
        kind = Input.learn(cells)
        if kind.levels is None:
            return kind.values(cells)
        return FactorValues(list(map(plain, kind.levels)), kind.encode(cells))

    return Evaluator(column, len(frame), learned)


def evaluated(
    expression: Expression, frame: pd.DataFrame, learned: dict[str, Learned], as_classes: bool
) -> pd.Series:
    """Its value in each row. A comparison gives True and False, or else 1 and 0."""
    if expression.kind == "name" and expression.text in frame:
        return frame[expression.text]
    evaluate = _evaluator(frame, learned)
    value = evaluate(expression)
    if isinstance(value, FactorValues) and as_classes:
        is_known = np.isfinite(value.memberships).all(1)
        codes = np.where(is_known, value.memberships.argmax(1), -1)
        labels = pd.Categorical.from_codes(codes, pd.Index(value.labels))
        cells = pd.Series(labels, frame.index, name=str(subject(expression)))
    elif expression.is_call(*FACTOR_CALLS):
        raise expression.place.error(
            "The target is a factor. Set likelihood='bernoulli', likelihood='ordinal' or "
            "likelihood='categorical'."
        )
    else:
        cells = pd.Series(evaluate.numbers(expression), frame.index, name=str(expression))
        is_known = np.isfinite(cells.to_numpy())
    if not is_known.all():
        raise expression.place.error(
            f"{expression} is not a finite number in {place(cells, ~is_known)}. Correct the values "
            "there, or leave those rows out."
        )
    return cells
