"""A GP's forecast for each task, or for their total, as a table."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from mthol.arrays import Floats
from mthol.estimators import settings
from mthol.gp.model.fitted.fit import GPFit
from mthol.tables.cells import is_several, listed
from mthol.tables.columns import Table, listing
from mthol.tables.forecast import at_times
from mthol.tables.inputs import Input, read_times
from mthol.tables.schema import NewRows
from mthol.tables.steps import next_times

# They give the ends of a total's 90% interval to about 3% of its half width.
_TOTAL_DRAWS = 2000


def fitted_times(fit: GPFit, time: Input) -> Floats:
    """Those of the training rows, as numbers."""
    return fit.problem.rows.X[:, fit.schema.cells[time.name].start]


def _latest_rows(fit: GPFit, time: Input) -> pd.DataFrame:
    """A row for each task, where the model has no other column."""
    schema = fit.schema
    if others := [name for name in schema.columns if name not in (time.name, schema.task_column)]:
        raise ValueError(
            f"A forecast needs each task's {listing(others)}. Pass the table of inputs as X."
        )
    last = fitted_times(fit, time).max(keepdims=True)
    row = pd.DataFrame({time.name: last if time.clock is None else time.clock.times(last)})
    if schema.task_column is None:
        return row
    return pd.DataFrame({schema.task_column: schema.tasks}).merge(row, "cross")[schema.columns]


def _moments(fit: GPFit, time: Input, steps: int | None, at: object) -> pd.Series:
    if (steps is None) == (at is None):
        raise ValueError("Say how far to forecast, with either steps=12 or at=[times].")
    if steps is not None:
        count = settings.count("steps", steps)
        return next_times(fitted_times(fit, time), fit.problem.rows.task, time.clock, count)
    moments = pd.Series(at if is_several(at) else [at], name=time.name)
    if not len(moments) or np.isnan(time.values(moments)).any():
        raise ValueError(f"at must hold one or more times of {time.name!r}, with none missing.")
    return moments if time.clock is None else read_times(moments, time.clock.style).times


def _totals(
    fit: GPFit, new: NewRows, labels: pd.MultiIndex, total_over: list[Hashable], tails: Floats
) -> pd.DataFrame:
    draws = fit.sample(new, _TOTAL_DRAWS, np.random.default_rng(0), True)
    mean = fit.moments(new, False)[:1]
    cells = pd.DataFrame(np.vstack([mean.reshape(1, -1), draws.reshape(len(draws), -1)]).T, labels)
    kept = [k for k, name in enumerate(labels.names) if name not in total_over]
    totals = cells.groupby(level=kept, sort=False).sum() if kept else cells.sum().to_frame("all").T
    lower, upper = np.quantile(totals.iloc[:, 1:], tails, axis=1, method="inverted_cdf")
    return pd.DataFrame({"mean": totals[0], "lower": lower, "upper": upper})


def forecast_table(
    fit: GPFit,
    time: Input,
    X: Table,
    steps: int | None,
    at: object,
    tails: Floats,
    total_over: Hashable | Sequence[Hashable] | None,
) -> pd.DataFrame:
    """The arguments are those of `MultiTaskGPRegressor.forecast`."""
    schema = fit.schema
    names = ["task" if schema.task_column is None else schema.task_column, time.name]
    summed = [] if total_over is None else listed(total_over)
    if not all(name in names for name in summed):
        raise ValueError(f"total_over must be {names[0]!r}, {names[1]!r} or a list of both.")
    moments = _moments(fit, time, steps, at)
    frame = _latest_rows(fit, time) if X is None else schema.align(X, "The model")[0]
    ahead = at_times(schema, frame, time, time.values(moments))
    ahead.require_inputs("Add a row to X for each task at each of those times, with their values.")
    new = ahead.new
    task = schema.task_labels(ahead.rows)
    # A wide table has a prediction for each output of each row.
    position = np.arange(len(task)) // (len(task) // len(ahead.rows)) % len(moments)
    labels = pd.MultiIndex.from_arrays([task, moments.iloc[position]], names=names)
    if summed:
        return _totals(fit, new, labels, summed, tails)
    lower, upper = fit.quantiles(new, tails, True)
    columns = {"mean": fit.moments(new, False)[0], "lower": lower, "upper": upper}
    table = pd.DataFrame({name: values.ravel() for name, values in columns.items()}, labels)
    return table.iloc[np.argsort(pd.factorize(task)[0], kind="stable")]
