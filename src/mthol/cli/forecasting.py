"""``mthol forecast``."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mthol.arrays import Floats, Integers
from mthol.cli.console import say
from mthol.cli.using import open_model, show_predictions, source
from mthol.tables.columns import counted, listing
from mthol.tables.files.dates import parse_times
from mthol.tables.files.frames import read_new
from mthol.tables.files.table import key
from mthol.tables.forecast import Forecast, at_times, last_fitted
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema
from mthol.tables.steps import next_times

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def _time(args: Namespace, model: "BaseEstimator", schema: Schema) -> Input:
    if args.time:
        spelled = {key(name): name for name in schema.columns}
        return schema.numeric("--time", spelled.get(key(args.time), args.time))
    if (known := getattr(model, "time_column", None)) is not None:
        return schema.numeric("--time", known)
    dates = [column for column in schema.inputs if column.clock]
    if len(dates) == 1:
        return dates[0]
    numeric = listing([column.name for column in schema.inputs if column.levels is None])
    raise ValueError(
        f"Say which input is the time, with --time. The numeric ones: {numeric or 'none'}."
    )


def _moments(args: Namespace, time: Input) -> pd.Series:
    texts = pd.Series(args.at, dtype=object, name=time.name)
    if time.clock is not None:
        remedy = "Write it as 2024-01-31, or give --date-order."
        return parse_times(
            texts,
            "--at",
            lambda bad: repr(texts[bad].iloc[0]),
            remedy,
            args.date_order,
            time.clock.style,
        ).times
    numbers = pd.to_numeric(texts, errors="coerce")
    if (bad := ~np.isfinite(numbers)).any():
        raise ValueError(
            f"{time.name!r} holds numbers, so --at needs them too, not {texts[bad].iloc[0]!r}."
        )
    return numbers


def _take_in(args: Namespace, model: "BaseEstimator", time: Input) -> None:
    """Condition on the file's rows that are later than all of their task's in the fit."""
    from mthol.estimators.base import fit_of

    if not hasattr(model, "condition"):
        raise ValueError("Only a GP takes newer rows in. Leave out --target, and fit again.")
    schema = fit_of(model).schema
    X, _, y = read_new(
        source(args, args.file),
        schema.known_cells,
        targets=args.target,
        classes=schema.class_names,
        task=schema.task_column,
        size=schema.size,
    )
    times, task = _fitted_times(model, X, time)
    last = np.full(len(X), times.max())
    if schema.task_column is not None:
        by_task = pd.Series(times).groupby(schema.tasks[task]).max()
        last = by_task.reindex(X[schema.task_column], fill_value=-np.inf).to_numpy()
    is_newer = time.values(X[time.name]) > last
    if is_newer.any():
        targets = y.iloc[:, 0] if schema.outputs is None else y
        model.condition(X[is_newer], targets[is_newer])
    say(f"Took in {counted(int(is_newer.sum()), 'newer row')}. The saved model is unchanged.")


def _fitted_times(model: "BaseEstimator", X: pd.DataFrame, time: Input) -> tuple[Floats, Integers]:
    """The time and the task of each training row; or without those, of the file's that could be."""
    from mthol.estimators.base import fit_of
    from mthol.estimators.forecasting import fitted_times
    from mthol.gp.model.fitted.fit import GPFit

    fit = fit_of(model)
    if isinstance(fit, GPFit):
        return fitted_times(fit, time), fit.problem.rows.task
    times, column = time.values(X[time.name]), fit.schema.task_column
    task = np.zeros(len(X), np.intp) if column is None else pd.factorize(X[column])[0]
    last = last_fitted(fit.schema, time)
    is_fitted = times <= last
    if np.isinf(last):
        return times[is_fitted], task[is_fitted]
    return np.append(times[is_fitted], last), np.append(task[is_fitted], -1)


def _warn_of_later_rows(args: Namespace, X: pd.DataFrame, time: Input, last: float) -> None:
    count = int(np.sum(time.values(X[time.name]) > last))
    if count and not args.target:
        shown = f"{last:g}"
        if time.clock is not None:
            shown = time.clock.times(np.array([last])).astype(str)[0]
        warnings.warn(
            f"{args.file} has {counted(count, 'row')} later than any that the model was "
            f"fitted to ({time.name!r} up to {shown}). Their inputs are used, but not their "
            "targets. To take those in, fit again, or give a GP their column with --target.",
            stacklevel=1,
        )


def _explain(schema: Schema, time: Input, ahead: Forecast) -> None:
    """Say what became of each column."""
    grouped = {name for grouping in schema.groups for name in grouping.columns}
    names = [name for name in schema.columns if name not in (schema.task_column, *grouped)]
    names += [grouping.name for grouping in schema.groups]
    moved = (time.name, *ahead.carried, *ahead.estimated, *ahead.renewed)
    lines = {
        "These inputs move with time, and are carried forward": ahead.carried,
        "These inputs vary, so they are estimated, which widens the intervals": ahead.estimated,
        "These labels change with time, so they count as new ones": ahead.renewed,
        "These stay as in each task's latest row": [name for name in names if name not in moved],
    }
    for line, columns in lines.items():
        if columns:
            say(f"{line}: {listing(columns)}.")


def forecast(args: Namespace) -> None:
    model, schema, (X, kept, _) = open_model(args)
    from mthol.estimators.base import fit_of

    time = _time(args, model, schema)
    if args.target:
        _take_in(args, model, time)
        schema = fit_of(model).schema
    times, task = _fitted_times(model, X, time)
    moments = _moments(args, time) if args.at else next_times(times, task, time.clock, args.steps)
    ahead = at_times(schema, X, time, time.values(moments))
    ahead.require_inputs(
        "Add a row to the file for each task at each of those times, with their values; or write "
        "such rows for mthol predict."
    )
    _warn_of_later_rows(args, X, time, times.max(initial=-np.inf))
    _explain(schema, time, ahead)
    labels = kept.loc[ahead.rows.index].reset_index(drop=True)
    rows = ahead.rows.reset_index(drop=True)
    if schema.task_column is not None:
        labels[schema.task_column] = rows[schema.task_column]
    shown = moments if time.clock is None else moments.astype(str)
    labels[time.name] = np.resize(shown, len(rows))
    show_predictions(model, ahead.new, rows, labels, args.level, of_file=False)
