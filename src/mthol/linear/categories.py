"""A new category is one more draw from the spread of the known ones' effects."""

from collections.abc import Callable, Iterator

import numpy as np

from mthol.arrays import Floats, Integers
from mthol.fitted.unseen import UnseenEffects
from mthol.rows import Rows
from mthol.tables.schema import NewRows, Schema


def _with_new_labels(new: NewRows, schema: Schema) -> Iterator[tuple[slice, Integers, float]]:
    """For each category of several levels: its cells, the rows' codes, and a variance's factor.

    The prediction is at the known categories' average, which has an error too.
    """
    assert new.categories is not None
    for column, codes in zip(schema.inputs, new.categories.T, strict=True):
        if column.shares is not None and len(column.shares) > 1:
            yield schema.cells[column.name], codes, float(1 + column.shares @ column.shares)


def among_inputs(
    new: NewRows, schema: Schema, coef: Floats, num_points: int
) -> Iterator[UnseenEffects]:
    """From ``(draws, functions, inputs)`` standardised coefficients of the known tasks."""
    for cells, codes, factor in _with_new_labels(new, schema):
        for function, variance in enumerate(factor * coef[..., cells].var(-1, ddof=1).mean(0)):
            spreads = np.full(num_points, np.sqrt(variance))
            yield UnseenEffects.of_intercepts(function, codes, spreads)


def in_formula(
    new: NewRows,
    schema: Schema,
    standardized: Callable[[Rows], Rows],
    population: Floats,
    num_points: int,
) -> Iterator[UnseenEffects]:
    """There its effect depends on the row. ``population`` has each latent function's effects."""
    for cells, codes, factor in _with_new_labels(new, schema):
        if not (is_new := codes < 0).any():
            continue
        rows, count = new.rows.take(is_new), cells.stop - cells.start
        at_levels = np.zeros((len(population), len(codes), count))
        for level, indicators in enumerate(np.eye(count)):
            rows.X[:, cells] = indicators
            at_levels[:, is_new, level] = population[:, :-1] @ standardized(rows).X.T
        at_levels -= at_levels.mean(-1, keepdims=True)
        sizes = np.full(num_points, np.sqrt(factor / (count - 1)))
        for function, design in enumerate(at_levels):
            yield UnseenEffects(function, codes, design, np.eye(count)[None], sizes)
