"""A file as the table of a formula."""

from collections.abc import Sequence

import pandas as pd

from mthol.formulas.columns import FormulaColumns
from mthol.formulas.evaluation import CONSTANTS
from mthol.formulas.syntax import parse
from mthol.tables.files.frames import Roles, Source, read_targets, require_saved, with_a_target
from mthol.tables.files.notes import FileNotes
from mthol.tables.files.totals import refuse_totals


def _names(formulas: Sequence[str]) -> list[str]:
    """All that may be columns, by which the file's header is known."""
    sides = (side for formula in formulas for side in parse(formula))
    names = (part.text for side in sides for part in side.walk() if part.kind == "name")
    return [name for name in names if name not in CONSTANTS]


def read_formula_table(
    source: Source,
    formulas: Sequence[str],
    roles: Roles,
    numbers: Sequence[str],
    labels: Sequence[str],
) -> tuple[pd.DataFrame, list[str]]:
    """The columns that the formulas use, in the rows that have a target; and any classes.

    Of the ``roles``, it takes those that say what kind a column is, and ``drop`` for a ``.``.
    ``numbers`` and ``labels`` are further columns of each kind.
    """
    with source.open([*_names(formulas), *numbers, *labels]) as values:
        values.table = values.table.respelled(_names(formulas))
        find = values.table.find
        numbers, labels, categories, dropped = (
            list(map(find, names)) for names in (numbers, labels, roles.categories, roles.drop)
        )
        names = [name for name in values.table.cells if name not in dropped]
        used = [FormulaColumns.of(formula, names, [*numbers, *labels]) for formula in formulas]
        left, targets = used[0].formula.target, used[0].targets
        if other := [x.formula.target for x in used if str(x.formula.target) != str(left)]:
            raise other[0].place.error(f"Formulas can be compared only on one target: {left}.")
        classes: list[str] = []
        if left.kind == "name":
            y, classes = read_targets(values, targets, roles.classes, roles.order)
        else:
            y = pd.DataFrame({name: values.input(name) for name in targets})
        values = with_a_target(values, y.mask(y.isna().any(axis=1), axis=0))
        labels = list(dict.fromkeys([*(name for x in used for name in x.labels), *labels]))
        inputs = list(dict.fromkeys(name for x in used for name in x.inputs))
        for name in (*labels, *inputs, *numbers):
            require_saved(values.table, name)
        if not source.keep_totals:
            refuse_totals(values, next(iter(labels), None), targets[:1])
        X = {name: values.labels(name) for name in labels}
        X |= {x: values.categories(x) if x in categories else values.input(x) for x in inputs}
        X |= {name: values.numbers(name) for name in numbers}
        X |= {name: y.loc[values.table.cells.index, name] for name in targets}
        frame = pd.DataFrame(X)[[name for name in names if name in X]]
        FileNotes(values.date_orders, []).attach(frame)
        return frame, classes
