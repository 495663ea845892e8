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


def row_by_row(
    new: NewRows, schema: Schema, latent_means: Callable[[Rows], Floats], num_points: int
) -> Iterator[UnseenEffects]:
    """Where its effect depends on the row. ``latent_means`` gives ``(rows, functions)``."""
    for cells, codes, factor in _with_new_labels(new, schema):
        if not (is_new := codes < 0).any():
            continue
        rows, count = new.rows.take(is_new), cells.stop - cells.start
        at_levels = []
        for indicators in np.eye(count):
            rows.X[:, cells] = indicators
            at_levels.append(latent_means(rows))
        deviations = np.transpose(at_levels - np.mean(at_levels, axis=0))
        sizes = np.full(num_points, np.sqrt(factor / (count - 1)))
        for function, of_function in enumerate(deviations):
            design = np.zeros((len(codes), count))
            design[is_new] = of_function
            yield UnseenEffects(function, codes, design, np.eye(count)[None], sizes)
