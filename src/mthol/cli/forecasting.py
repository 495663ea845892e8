"""``mthol forecast``."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mthol.cli.console import counted, say
from mthol.cli.using import open_model, show_predictions
from mthol.tables.columns import listing
from mthol.tables.files.dates import parse_times
from mthol.tables.files.table import key
from mthol.tables.forecast import Forecast, at_times, last_fitted
from mthol.tables.inputs import Input
from mthol.tables.schema import Schema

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


def _warn_of_later_rows(args: Namespace, schema: Schema, X: pd.DataFrame, time: Input) -> None:
    last = last_fitted(schema, time)
    count = int(np.sum(time.values(X[time.name]) > last))
    if count:
        shown = f"{last:g}"
        if time.clock is not None:
            shown = time.clock.times(np.array([last])).astype(str)[0]
        warnings.warn(
            f"{args.file} has {counted(count, 'row')} later than any that the model was "
            f"fitted to ({time.name!r} up to {shown}). Their inputs are used, but not their "
            "targets: fit again to take those in.",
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
    time = _time(args, model, schema)
    moments = _moments(args, time)
    ahead = at_times(schema, X, time, time.values(moments))
    if ahead.curved:
        raise ValueError(
            f"These inputs follow a curve in time, which cannot be carried that far: "
            f"{listing(ahead.curved)}. Add a row to the file for each task at each of those "
            "times, with their values; or write such rows for mthol predict."
        )
    _warn_of_later_rows(args, schema, X, time)
    _explain(schema, time, ahead)
    labels = kept.loc[ahead.rows.index].reset_index(drop=True)
    rows = ahead.rows.reset_index(drop=True)
    if schema.task_column is not None:
        labels[schema.task_column] = rows[schema.task_column]
    shown = moments if time.clock is None else moments.astype(str)
    labels[time.name] = np.resize(shown, len(rows))
    show_predictions(model, ahead.new, rows, labels, args.level, of_file=False)
