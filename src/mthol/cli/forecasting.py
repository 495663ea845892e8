"""``mthol forecast``."""

import warnings
from argparse import Namespace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mthol.cli.console import say
from mthol.cli.using import open_model, show_predictions
from mthol.tables.columns import listing
from mthol.tables.files.dates import parse_times
from mthol.tables.files.table import key
from mthol.tables.forecast import at_times
from mthol.tables.inputs import Input
from mthol.tables.schema import FILLED, Schema

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator


def _time(args: Namespace, model: "BaseEstimator", schema: Schema) -> Input:
    if args.time:
        return schema.numeric(
            "--time", {key(x): x for x in schema.columns}.get(key(args.time), args.time)
        )
    if (known := getattr(model, "time_column", None)) is not None:
        return schema.numeric("--time", known)
    if len(dates := [column for column in schema.inputs if column.clock]) == 1:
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
            texts, "--at", lambda bad: repr(texts[bad].iloc[0]), remedy, args.date_order
        )
    if (bad := ~np.isfinite(numbers := pd.to_numeric(texts, errors="coerce"))).any():
        raise ValueError(
            f"{time.name!r} holds numbers, so --at needs them too, not {texts[bad].iloc[0]!r}."
        )
    return numbers


def forecast(args: Namespace) -> None:
    model, schema, (X, kept, _) = open_model(args)
    time = _time(args, model, schema)
    rows, unknown = at_times(schema, X, time, time.values(moments := _moments(args, time)))
    if unknown:
        say(
            f"These inputs vary, so they are estimated, which widens the intervals: "
            f"{listing(unknown)}."
        )
    others = (time.name, schema.task_column, *unknown)
    if carried := [name for name in schema.columns if name not in others]:
        say(f"These stay as in each task's latest row: {listing(carried)}.")
    out = kept.loc[rows.index]
    if schema.task_column is not None:
        out[schema.task_column] = rows[schema.task_column]
    shown = moments if time.clock is None else moments.astype(str)
    out[time.name] = np.resize(shown, len(rows))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", FILLED)
        show_predictions(
            model,
            schema,
            rows.reset_index(drop=True),
            out.reset_index(drop=True),
            args.level,
            False,
        )
